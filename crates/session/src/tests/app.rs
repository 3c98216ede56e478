//! The handler that the tests run. It writes down everything that it is told.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::vec::Vec;

use packet_codec::wire::Label;
use rtt_clock::{Instant, Nanos};

use super::talk::Talks;
use crate::hub::{
    CallId, Cause, Deferred, Event, Failure, Handler, Host, Message, Opening, Request, Sessions,
    StreamEvent, StreamId,
};
use crate::protection::Identity;

pub(super) const ECHO: u16 = 0;
/// Defers the request until the test releases it.
pub(super) const HOLD: u16 = 1;
/// Echoes after keeping its node busy for the app's `work`.
pub(super) const SPIN: u16 = 2;

/// A call's tag, which is also the start of its request.
pub(super) type Tag = u64;

/// A request of at least 8 bytes, in which each byte depends on the tag and on its place.
pub(super) fn request(tag: Tag, len: usize) -> Vec<u8> {
    let rest = (8..len as u64).map(|at| ((at + 1).wrapping_mul(tag * 2 + 0x9e37_79b9) >> 11) as u8);
    tag.to_le_bytes().into_iter().chain(rest).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The request came back whole, and was this long.
    Echoed(usize),
    Failed {
        cause: Cause,
        may_have_run: bool,
    },
}

#[derive(Default)]
pub(super) struct App {
    /// The tag of each request that ran, in order.
    pub(super) runs: Vec<Tag>,
    pub(super) outcomes: BTreeMap<Tag, Outcome>,
    pub(super) events: Vec<Event>,
    pub(super) held: Vec<(Deferred, Vec<u8>)>,
    pub(super) refuses_peers: bool,
    pub(super) refuses_name: Option<&'static str>,
    /// The deadline of each request that came with one.
    pub(super) deadlines: BTreeMap<Tag, Instant>,
    /// The block of headers of each request that had any.
    pub(super) headers: BTreeMap<Tag, Vec<u8>>,
    pub(super) talks: Talks,
    pub(super) work: Nanos,
    /// How long handlers have taken in the node's present turn.
    pub(super) busy: Rc<Cell<Nanos>>,
    /// Done within the next completion or event, in the midst of the hub's own work.
    pub(super) reaction: Option<Reaction>,
}

#[derive(Clone, Debug)]
pub(super) enum Reaction {
    Cancel(Vec<CallId>),
    Release,
    CloseAll,
    AbortAll,
}

impl App {
    /// Echoes every request that is held.
    pub(super) fn release<H: Host>(&mut self, sessions: &mut Sessions<H>) {
        for (deferred, body) in self.held.drain(..) {
            sessions.respond(deferred, Label::default(), Message::Borrowed(&body));
        }
    }

    fn react<H: Host>(&mut self, sessions: &mut Sessions<H>) {
        let all: Vec<_> = sessions.ids().collect();
        match self.reaction.take() {
            Some(Reaction::Cancel(calls)) => {
                calls.into_iter().for_each(|call| sessions.cancel(call))
            }
            Some(Reaction::Release) => self.release(sessions),
            Some(Reaction::CloseAll) => all.into_iter().for_each(|id| sessions.close(id)),
            Some(Reaction::AbortAll) => all.into_iter().for_each(|id| sessions.abort(id)),
            None => {}
        }
    }

    pub(super) fn abandoned(&self) -> usize {
        self.events.iter().filter(|event| matches!(event, Event::Abandoned(_))).count()
    }
}

impl<H: Host<Tag = Tag>> Handler<H> for App {
    fn on_request(
        &mut self,
        sessions: &mut Sessions<H>,
        call: Request<'_>,
        body: Message<'_, H::Buffer>,
    ) {
        let tag = Tag::from_le_bytes(*body.first_chunk().unwrap());
        assert!(*body == request(tag, body.len()), "request {tag} arrived changed");
        self.runs.push(tag);
        self.deadlines.extend(sessions.deadline(&call).map(|deadline| (tag, deadline)));
        if let block @ [_, ..] = sessions.headers(&call).as_bytes() {
            self.headers.insert(tag, block.to_vec());
        }
        if call.method() == SPIN {
            self.busy.set(self.busy.get() + self.work);
        }
        match call.method() {
            HOLD => self.held.push((sessions.defer(call), body.to_vec())),
            _ => sessions.reply(call, Label::default(), body),
        }
    }

    fn on_completion(
        &mut self,
        sessions: &mut Sessions<H>,
        tag: Tag,
        result: Result<Message<'_, H::Buffer>, Failure<'_, H::Buffer>>,
    ) {
        let outcome = match result {
            Ok(reply) => {
                assert!(
                    reply.is_empty() || *reply == request(tag, reply.len()),
                    "reply {tag} arrived changed"
                );
                Outcome::Echoed(reply.len())
            }
            Err(Failure { cause, may_have_run, .. }) => Outcome::Failed { cause, may_have_run },
        };
        assert_eq!(self.outcomes.insert(tag, outcome), None, "call {tag} completed twice");
        self.react(sessions);
    }

    fn on_stream_open(&mut self, sessions: &mut Sessions<H>, opening: Opening<'_>) {
        self.talks.accept(sessions, opening);
    }

    fn on_reply_stream(&mut self, sessions: &mut Sessions<H>, tag: Tag, stream: StreamId) -> bool {
        assert!(!self.outcomes.contains_key(&tag), "call {tag} had completed");
        let is_taken = self.talks.take_reply(sessions, tag, stream);
        self.react(sessions);
        is_taken
    }

    fn on_stream_event(
        &mut self,
        sessions: &mut Sessions<H>,
        stream: StreamId,
        event: StreamEvent<'_, H::Buffer>,
    ) {
        if matches!(event, StreamEvent::Message(_)) {
            self.busy.set(self.busy.get() + self.work);
        }
        self.talks.handle(sessions, stream, event);
    }

    fn on_event(&mut self, sessions: &mut Sessions<H>, event: Event) {
        self.events.push(event);
        self.react(sessions);
    }

    fn accepts(&mut self, _: SocketAddr) -> bool {
        !self.refuses_peers
    }

    fn accepts_identity(&mut self, _: SocketAddr, identity: &Identity) -> bool {
        self.refuses_name.is_none_or(|name| !identity.has_name(name))
    }
}
