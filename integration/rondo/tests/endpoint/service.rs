//! The app on every simulated host: a few methods, and a record of each callback.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use rondo::{
    App, AppError, CallError, CloseReason, Context, Event, Instant, Message, Method, Reply,
    Request, Responder, SessionId,
};

pub(crate) const ECHO: Method = Method(1);
/// Answers with the [`pattern`] whose length is in the request's first eight bytes.
pub(crate) const SIZED: Method = Method(2);
/// Defers, and leaves the responder in [`Service::held`].
pub(crate) const HOLD: Method = Method(3);
/// Answers with application error 7, whose detail is the request.
pub(crate) const FAIL: Method = Method(4);
/// Returns without an answer.
pub(crate) const IGNORE: Method = Method(5);
/// Has [`Service::next_hop`] echo the request, and answers with the outcome.
pub(crate) const RELAY: Method = Method(6);
/// As [`SIZED`], from a buffer that has a second owner while it is handed over.
pub(crate) const SHARED: Method = Method(7);

pub(crate) type Outcome = Result<Vec<u8>, CallError>;

/// Bytes that differ with the position and with `seed`, so that a misplaced part shows.
pub(crate) fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 8);
    let mut word = seed;
    while bytes.len() < len {
        bytes.extend_from_slice(&word.to_le_bytes());
        word = word.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    }
    bytes.truncate(len);
    bytes
}

/// A request for [`SIZED`].
pub(crate) fn ask_for(len: usize) -> Vec<u8> {
    (len as u64).to_le_bytes().to_vec()
}

#[derive(Default)]
pub(crate) struct Service {
    /// The first eight bytes of each request that ran, which for a [`pattern`] are its seed.
    pub(crate) runs: Vec<u64>,
    pub(crate) held: Vec<Responder>,
    /// By tag. The outcome is taken when a test reads it.
    pub(crate) completions: BTreeMap<u64, (Instant, Option<Outcome>)>,
    pub(crate) events: Vec<Event>,
    pub(crate) next_hop: Option<SessionId>,
    pub(crate) denied: Option<SocketAddr>,
    /// Whom the accept hook was asked about.
    pub(crate) asked: Vec<SocketAddr>,
    relayed: BTreeMap<u64, Responder>,
}

impl Service {
    pub(crate) fn accepted(&self) -> Vec<SessionId> {
        let accepted = |event: &Event| match *event {
            Event::Accepted(session) => Some(session),
            _ => None,
        };
        self.events.iter().filter_map(accepted).collect()
    }

    pub(crate) fn closed(&self, session: SessionId) -> Option<CloseReason> {
        self.events.iter().rev().find_map(|event| match *event {
            Event::Closed(id, reason) if id == session => Some(reason),
            _ => None,
        })
    }

    fn relay(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        let tag = u64::MAX - self.runs.len() as u64;
        match cx.call(self.next_hop.unwrap_or(request.session()), ECHO, body, tag) {
            Ok(_) => drop(self.relayed.insert(tag, cx.defer(request))),
            Err(_) => cx.reply(request, Reply::overloaded()),
        }
    }
}

impl App for Service {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        let first = body.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        self.runs.push(first);
        match request.method() {
            ECHO => cx.reply(request, body),
            SIZED => cx.reply(request, pattern(first as usize, 0)),
            SHARED => {
                let shared = Message::from(pattern(first as usize, 0)).into_shared();
                cx.reply(request, shared.clone());
            }
            HOLD => self.held.push(cx.defer(request)),
            FAIL => cx.reply(request, AppError::new(7, body.into_vec())),
            IGNORE => {}
            RELAY => self.relay(cx, request, body),
            _ => cx.reply(request, Reply::no_such_method()),
        }
    }

    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        if let Some(responder) = self.relayed.remove(&tag) {
            let reply = result.map_err(|error| AppError::new(1, error.to_string()));
            return cx.respond(responder, reply);
        }
        let earlier = self.completions.insert(tag, (cx.now(), Some(result.map(Message::into_vec))));
        assert!(earlier.is_none(), "call {tag} completed twice");
    }

    fn on_event(&mut self, _: &mut Context, event: Event) {
        self.events.push(event);
    }

    fn accepts(&mut self, peer: SocketAddr) -> bool {
        self.asked.push(peer);
        self.denied != Some(peer)
    }
}
