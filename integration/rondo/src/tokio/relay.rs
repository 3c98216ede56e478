//! The clients' calls and sessions, as a node's thread holds them.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use hashbrown::{HashMap, HashSet};

use super::orders::{Call, ClientId, Outcome, Promise};
use crate::{
    App, CallError, CallId, CloseReason, Context, Event, Identity, Message, Refusal, Refused,
    Request, SessionId, Upcoming,
};

/// The lowest tag of a client's call. Those below are the app's.
pub(super) const FIRST_TAG: u64 = 3 << 62;

/// A client's session.
struct Line {
    client: ClientId,
    is_open: bool,
    is_used: bool,
    /// The calls that wait for room, by tag, and so in the order that they were made.
    backlog: BTreeMap<u64, Call>,
}

/// Makes the clients' calls, and passes everything else on to the user's app.
pub(super) struct Relay<A> {
    app: A,
    sessions: HashMap<ClientId, SessionId>,
    lines: HashMap<SessionId, Line>,
    /// The lines that have a backlog, or had one at the last look.
    blocked: HashSet<SessionId>,
    started: HashMap<u64, (CallId, Promise<Outcome>)>,
    /// Waking a task can cost a system call, so results wait until the poll has sent what it has.
    finished: Vec<(Promise<Outcome>, Outcome)>,
    /// Whether a call has ended or a session opened since the backlogs were last tried.
    may_have_room: bool,
    /// While shutting down, the peers' sessions that are still to finish.
    draining: Option<HashSet<SessionId>>,
}

impl<A> Relay<A> {
    pub(super) fn new(app: A) -> Self {
        Self {
            app,
            sessions: HashMap::new(),
            lines: HashMap::new(),
            blocked: HashSet::new(),
            started: HashMap::new(),
            finished: Vec::new(),
            may_have_room: false,
            draining: None,
        }
    }

    pub(super) fn session(&self, client: ClientId) -> Option<SessionId> {
        self.sessions.get(&client).copied()
    }

    pub(super) fn call(
        &mut self,
        cx: &mut Context,
        (client, peer): (ClientId, SocketAddr),
        tag: u64,
        call: Call,
    ) {
        let last = self.session(client);
        let session = match cx.reconnect(peer, last) {
            Ok(session) => session,
            Err(error) => return call.promise.keep(Err(CallError::Connect(error))),
        };
        let old = last.filter(|&last| last != session).and_then(|last| self.lines.remove(&last));
        let line = self.lines.entry(session).or_insert_with(|| {
            self.sessions.insert(client, session);
            // None of the calls that waited on a closing session was sent, so they move over.
            let backlog = old.map(|line| line.backlog).unwrap_or_default();
            Line { client, is_open: false, is_used: false, backlog }
        });
        // Until the handshake tells the peer's limit, only one slot is sure to exist.
        let may_start = line.backlog.is_empty() && (line.is_open || !line.is_used);
        line.is_used = true;
        let left =
            if may_start { start(cx, &mut self.started, session, tag, call) } else { Some(call) };
        if let Some(call) = left {
            line.backlog.insert(tag, call);
            self.blocked.insert(session);
        }
    }

    pub(super) fn cancel(&mut self, cx: &mut Context, client: ClientId, tag: u64) {
        if let Some(&(call, _)) = self.started.get(&tag) {
            cx.cancel(call);
        } else if let Some(line) = self.session(client).and_then(|id| self.lines.get_mut(&id))
            && let Some(call) = line.backlog.remove(&tag)
        {
            // A smaller call behind it may fit.
            self.may_have_room = true;
            call.promise.keep(Err(CallError::Cancelled { may_have_run: false }));
        }
    }

    /// Hands out the results of the last poll, and starts the calls that there is now room for.
    pub(super) fn settle(&mut self, cx: &mut Context) {
        for (promise, outcome) in self.finished.drain(..) {
            promise.keep(outcome);
        }
        if !std::mem::take(&mut self.may_have_room) || self.blocked.is_empty() {
            return;
        }
        self.blocked.retain(|&session| {
            let Some(line) = self.lines.get_mut(&session) else { return false };
            while line.is_open
                && let Some((tag, call)) = line.backlog.pop_first()
            {
                if let Some(call) = start(cx, &mut self.started, session, tag, call) {
                    line.backlog.insert(tag, call);
                    break;
                }
            }
            !line.backlog.is_empty()
        });
    }

    /// Closes the sessions that peers have opened. This side's stay, for the handlers that still run.
    pub(super) fn drain(&mut self, cx: &mut Context) {
        let accepted = cx.sessions().filter(|id| cx.0.is_accepted(id.0)).collect::<Vec<_>>();
        for &session in &accepted {
            cx.close(session);
        }
        self.draining = Some(accepted.into_iter().collect());
    }

    pub(super) fn is_drained(&self) -> bool {
        self.draining.as_ref().is_some_and(HashSet::is_empty)
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Fails every call, because the endpoint is about to be dropped.
    pub(super) fn abort(&mut self) {
        let reason = CloseReason::Aborted;
        for (_, (_, promise)) in self.started.drain() {
            promise.keep(Err(CallError::SessionEnded { reason, may_have_run: true }));
        }
        for call in self.lines.drain().flat_map(|(_, line)| line.backlog.into_values()) {
            call.promise.keep(Err(CallError::SessionEnded { reason, may_have_run: false }));
        }
    }

    fn end(&mut self, session: SessionId, reason: CloseReason) {
        if let Some(draining) = &mut self.draining {
            draining.remove(&session);
        }
        self.blocked.remove(&session);
        let Some(line) = self.lines.remove(&session) else { return };
        self.sessions.remove(&line.client);
        let error = CallError::SessionEnded { reason, may_have_run: false };
        self.finished
            .extend(line.backlog.into_values().map(|call| (call.promise, Err(error.clone()))));
    }
}

/// Starts a call or fails it, or else gives it back to wait. One that its client has withdrawn is
/// dropped.
fn start(
    cx: &mut Context,
    started: &mut HashMap<u64, (CallId, Promise<Outcome>)>,
    session: SessionId,
    tag: u64,
    call: Call,
) -> Option<Call> {
    if call.deadline.as_ref().is_some_and(|deadline| !deadline.claim()) {
        return None;
    }
    match cx.call(session, call.method, call.request, tag) {
        Ok(id) => {
            if let Some(deadline) = call.deadline {
                cx.set_timeout(id, deadline.time_left());
            }
            started.insert(tag, (id, call.promise));
        }
        // A session that is closing soon ends, and then the call fails with the reason.
        Err(Refused { reason: Refusal::WouldBlock | Refusal::Closed, message }) => {
            call.deadline.iter().for_each(|deadline| deadline.release());
            return Some(Call { request: message, ..call });
        }
        Err(refused) => call.promise.keep(Err(refused.into())),
    }
    None
}

impl<A: App> App for Relay<A> {
    #[inline]
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        self.app.on_request(cx, request, body);
    }

    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        self.may_have_room = true;
        match self.started.remove(&tag) {
            Some((_, promise)) => self.finished.push((promise, result.map(Message::into_owned))),
            None => self.app.on_completion(cx, tag, result),
        }
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        match event {
            Event::Connected(session) => {
                if let Some(line) = self.lines.get_mut(&session) {
                    (line.is_open, self.may_have_room) = (true, true);
                }
            }
            Event::Accepted(session) if self.draining.is_some() => cx.close(session),
            Event::Closed(session, reason) => self.end(session, reason),
            _ => {}
        }
        self.app.on_event(cx, event);
    }

    fn accepts(&mut self, peer: SocketAddr) -> bool {
        self.app.accepts(peer)
    }

    fn accepts_identity(&mut self, peer: SocketAddr, identity: &Identity) -> bool {
        self.app.accepts_identity(peer, identity)
    }

    #[inline]
    fn prefetch(&mut self, upcoming: Upcoming<'_>) {
        self.app.prefetch(upcoming);
    }
}
