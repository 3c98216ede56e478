//! The app on every host. It follows each call's script, and reports all it sees to the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use rondo::{
    App, AppError, Bytes, CallError, CallId, CallInfo, CallOptions, CloseReason, Context, Event,
    Headers, Message, Method, Reply, Request, Responder, SessionId, SessionRefusal, StreamEvent,
    StreamId, Upcoming,
};
use rondo_netsim::HostId;

use crate::cluster::{Task, World};
use crate::ledger::Number;
use crate::plan::{Answer, Script, Sessions, When};
use crate::streams::{ANSWERED_BY_STREAM, Side};

/// What a host's app remembers until it restarts.
#[derive(Default)]
pub(crate) struct Memory {
    /// Sessions that have begun and not ended, and whether each has been announced as open.
    pub(crate) sessions: BTreeMap<SessionId, bool>,
    ended: BTreeSet<SessionId>,
    pub(crate) responders: BTreeMap<Number, Responder>,
    /// The call that waits for each nested one.
    parents: BTreeMap<Number, Number>,
    calls: Vec<(Number, CallId)>,
    /// Streams that have begun and not ended.
    pub(crate) streams: BTreeMap<StreamId, (Number, Side)>,
    pub(crate) stream_window: usize,
    pub(crate) is_shutting_down: bool,
}

pub(crate) struct Service<'a> {
    pub(crate) host: HostId,
    pub(crate) memory: &'a mut Memory,
    pub(crate) world: &'a mut World,
}

impl Service<'_> {
    pub(crate) fn connect(&mut self, cx: &mut Context, peer: SocketAddr) -> Option<SessionId> {
        let session = cx.connect(peer).ok()?;
        self.world.tell(self.host, format_args!("connects {session:?} to {peer}"));
        self.begin(session, false);
        Some(session)
    }

    fn begin(&mut self, session: SessionId, is_open: bool) {
        let is_new = self.memory.sessions.insert(session, is_open).is_none();
        assert!(is_new && !self.memory.ended.contains(&session), "{session:?} began twice");
    }

    /// One of the host's sessions, or now and then one that has ended.
    pub(crate) fn some_session(&mut self) -> Option<SessionId> {
        let dice = &mut self.world.dice;
        if dice.chance(0.02) {
            return dice.one_of(self.memory.ended.iter().copied());
        }
        dice.one_of(self.memory.sessions.keys().copied())
    }

    /// Makes a random call or opens a random stream.
    pub(crate) fn work_at_random(&mut self, cx: &mut Context, session: Option<SessionId>) {
        if self.world.mix_dice.chance(self.world.mix.streamed) {
            self.open_at_random(cx, session);
        } else {
            self.call_at_random(cx, session);
        }
    }

    /// Makes a random call, if the workload has any left.
    fn call_at_random(&mut self, cx: &mut Context, session: Option<SessionId>) -> Option<Number> {
        if !self.world.has_work_left() {
            return None;
        }
        let session = session.or_else(|| self.some_session())?;
        let script = self.world.plan.script(&mut self.world.dice);
        let headers_len = self.world.mix.headers_len(&mut self.world.mix_dice);
        self.call(cx, session, Script { headers_len, ..script })
    }

    pub(crate) fn call(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        script: Script,
    ) -> Option<Number> {
        let number = self.world.ledger.open(self.host, session, script, cx.now());
        let bytes = self.world.ledger.call(number).request();
        let (method, request, tag) = (Method(number), self.message(bytes), number.into());
        let started = match script.timeout {
            timeout if script.headers_len > 0 => {
                let mut options = CallOptions::new();
                options.headers = self.world.ledger.call(number).headers();
                options.timeout = timeout.map(Into::into);
                cx.call_with(session, method, request, tag, &options)
            }
            Some(timeout) => cx.call_with_timeout(session, method, request, tag, timeout.into()),
            None => cx.call(session, method, request, tag),
        };
        match started {
            Ok(call) => {
                self.world.tell(self.host, format_args!("calls {number}: {call:?} {script:?}"));
                self.memory.calls.push((number, call));
                if let Some(delay) = script.cancel_after {
                    self.world.schedule(delay, self.host, Task::Cancel(number));
                }
                Some(number)
            }
            Err(refused) => {
                assert!(*refused.message == *bytes, "a refused request came back changed");
                self.world.tally.add_variant("call: refused at once,", refused.reason, "");
                self.world.ledger.complete(number, self.host, Err(refused.into()), cx.now());
                self.world.ledger.bytes -= script.bytes();
                None
            }
        }
    }

    pub(crate) fn cancel(&mut self, cx: &mut Context, number: Number) {
        if let Ok(index) = self.memory.calls.binary_search_by_key(&number, |&(number, _)| number) {
            self.world.tell(self.host, format_args!("cancels {number}"));
            self.world.ledger.call(number).was_cancelled = true;
            cx.cancel(self.memory.calls[index].1);
        }
    }

    /// Answers a deferred request, on the polling thread or as if from another.
    pub(crate) fn respond(&mut self, cx: &mut Context, number: Number) {
        let Some(responder) = self.memory.responders.remove(&number) else { return };
        self.world.tell(self.host, format_args!("answers {number}"));
        match self.answer(number) {
            Some(reply) if self.world.dice.chance(0.5) => cx.respond(responder, reply),
            Some(reply) => responder.reply(reply),
            None => drop(responder),
        }
    }

    /// Closes or aborts a session, changes its rate limit, or cancels any call, even a past one.
    pub(crate) fn meddle(&mut self, cx: &mut Context) {
        if self.meddle_with_streams(cx) {
            return;
        }
        let Some(session) = self.some_session() else { return };
        match self.world.dice.below(4) {
            0 => {
                self.world.tell(self.host, format_args!("closes {session:?}"));
                cx.close(session);
            }
            1 => {
                self.world.tell(self.host, format_args!("aborts {session:?}"));
                cx.abort(session);
            }
            2 => cx.set_max_rate(session, self.world.dice.maybe(0.5, |d| d.megabits(5, 10_000))),
            _ => {
                if let Some(&(number, _)) = self.world.dice.one_of(&self.memory.calls) {
                    self.cancel(cx, number);
                }
            }
        }
    }

    /// What any callback may do on the side.
    pub(crate) fn improvise(&mut self, cx: &mut Context, session: Option<SessionId>) {
        if self.world.dice.chance(self.world.plan.follows_up) {
            self.work_at_random(cx, session);
        }
        if self.world.is_hostile && self.world.dice.chance(self.world.plan.meddles) {
            self.meddle(cx);
        }
    }

    pub(crate) fn message(&mut self, bytes: &'static [u8]) -> Message<'static> {
        match self.world.dice.below(3) {
            0 => bytes.into(),
            1 => bytes.to_vec().into(),
            _ => Bytes::from_static(bytes).into(),
        }
    }

    fn answer(&mut self, number: Number) -> Option<Reply<'static>> {
        let call = self.world.ledger.call(number);
        let bytes = call.reply();
        match call.script.answer {
            Answer::Reply => Some(self.message(bytes).into()),
            Answer::Fail => Some(AppError::new(number, bytes).into()),
            Answer::LetGo => None,
            Answer::NoSuchMethod => Some(Reply::no_such_method()),
            Answer::Overloaded => Some(Reply::overloaded()),
        }
    }

    fn end(&mut self, session: SessionId, reason: CloseReason) {
        assert!(self.memory.sessions.remove(&session).is_some(), "{session:?} ended twice");
        self.memory.ended.insert(session);
        let mut pending = self.world.ledger.pending();
        let left = pending.find(|call| (call.caller, call.session) == (self.host, session));
        assert!(left.is_none(), "a session ended before its call: {left:?}");
        drop(pending);
        self.check_streams_of_ended(session);
        let is_untrue = match reason {
            CloseReason::TimedOut(_) | CloseReason::Unreachable(_) => self.world.plan.mild,
            CloseReason::Tls(_) | CloseReason::Refused(SessionRefusal::Tls(_)) => {
                self.world.plan.mild
            }
            CloseReason::Mtu(_) => !self.world.has_black_holes,
            _ => false,
        };
        assert!(!is_untrue, "{session:?} gave up without cause: {reason}");
        self.world.tally.add_variant("session:", reason, "");
    }
}

impl App for Service<'_> {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        let (Method(number), session) = (request.method(), request.session());
        self.world.tell(self.host, format_args!("handles {number} on {session:?}"));
        assert!(self.memory.sessions.get(&session) == Some(&true), "{session:?} is not open");
        let is_named = cx.identity(session).is_some_and(|peer| peer.has_name(crate::tls::NAME));
        assert_eq!(is_named, self.world.plan.sessions == Sessions::Protected);
        if number & ANSWERED_BY_STREAM != 0 {
            return self.answer_with_stream(cx, request, &body);
        }
        let info = cx.call_info(&request);
        self.world.ledger.handle(number, &body, info.headers());
        if !info.headers().is_empty() {
            let is_full = self.world.ledger.call(number).script.headers_len == Headers::MAX_BYTES;
            self.world.tally.add("headers: at their limit", is_full.into());
            self.world.tally.add("headers: after over 32 KiB", (body.len() > 32 << 10).into());
            self.world.tally.add("headers: after an empty body", body.is_empty().into());
        }
        if self.world.dice.chance(0.2) {
            self.improvise(cx, Some(session));
        }
        let when = self.world.ledger.call(number).script.when;
        if when == When::AtOnce {
            return self.answer(number).map_or((), |reply| cx.reply(request, reply));
        }
        self.memory.responders.insert(number, cx.defer(request));
        match when {
            When::After(delay) => self.world.schedule(delay, self.host, Task::Respond(number)),
            When::AfterNestedCall => match self.call_at_random(cx, None) {
                Some(nested) => {
                    self.world.tally.add("call: nested", 1);
                    self.memory.parents.insert(nested, number);
                }
                None => self.respond(cx, number),
            },
            When::AtOnce | When::Abandoned => {}
        }
    }

    fn on_completion(
        &mut self,
        cx: &mut Context,
        tag: u64,
        result: Result<Message<'_>, CallError>,
    ) {
        let (number, world) = (Number::try_from(tag).unwrap(), &mut *self.world);
        if number & ANSWERED_BY_STREAM != 0 {
            return self.miss_reply_stream(cx, number & !ANSWERED_BY_STREAM, result.unwrap_err());
        }
        let outcome = result.as_ref().map(|reply| reply.len()).map_err(|error| match error {
            CallError::Application(_) => "application error".to_owned(),
            other => other.to_string(),
        });
        world.tell(self.host, format_args!("completes {number}: {outcome:?}"));
        match &result {
            Ok(reply) if reply.len() > 1 << 20 => world.tally.add("call: over 1 MiB succeeded", 1),
            Ok(_) => world.tally.add("call: succeeded", 1),
            Err(CallError::Application(_)) => world.tally.add("call: Application", 1),
            Err(
                error @ (CallError::Cancelled { .. }
                | CallError::DeadlineExceeded { .. }
                | CallError::SessionEnded { .. }),
            ) => {
                let ran = if error.may_have_run() { ", may have run" } else { ", did not run" };
                world.tally.add_variant("call:", error, ran);
            }
            Err(error) => world.tally.add_variant("call:", error, ""),
        }
        world.ledger.complete(number, self.host, result, cx.now());
        if let Some(parent) = self.memory.parents.remove(&number) {
            self.respond(cx, parent);
        }
        let session = self.world.ledger.call(number).session;
        self.improvise(cx, Some(session));
    }

    fn on_stream_open(&mut self, cx: &mut Context, stream: StreamId, call: CallInfo) {
        self.accept_stream(cx, stream, &call);
    }

    fn on_reply_stream(&mut self, cx: &mut Context, tag: u64, stream: StreamId) -> bool {
        self.take_reply_stream(cx, Number::try_from(tag).unwrap() ^ ANSWERED_BY_STREAM, stream);
        true
    }

    fn on_stream_event(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        self.handle_stream_event(cx, stream, event);
    }

    fn on_event(&mut self, cx: &mut Context, event: Event) {
        self.world.tell(self.host, format_args!("{event:?}"));
        match event {
            Event::Connected(session) => {
                let was_open = self.memory.sessions.insert(session, true);
                assert!(was_open == Some(false), "{session:?} connected out of turn");
            }
            Event::Accepted(session) => self.begin(session, true),
            Event::Closed(session, reason) => self.end(session, reason),
            Event::Abandoned(request) => {
                assert!(!cx.is_awaited(request), "an abandoned request is still awaited");
                self.world.tally.add("request: abandoned", 1);
                for responder in self.memory.responders.values() {
                    assert!(responder.is_awaited() || !cx.is_awaited(responder.id()));
                    assert!(responder.id() != request || !responder.is_awaited());
                }
                // The others get their answer all the same, which must then reach nobody.
                self.memory.responders.retain(|&number, responder| {
                    responder.id() != request
                        || self.world.ledger.call(number).script.when != When::Abandoned
                });
            }
            Event::Moved(session) => {
                assert!(
                    self.memory.sessions.contains_key(&session),
                    "{session:?} moved out of turn"
                );
                self.world.tally.add("session: moved", 1);
            }
            other => panic!("the simulation does not know {other:?}"),
        }
        self.improvise(cx, None);
    }

    fn prefetch(&mut self, upcoming: Upcoming<'_>) {
        for (Method(number), body) in
            upcoming.filter(|(method, _)| method.0 & ANSWERED_BY_STREAM == 0)
        {
            let call = self.world.ledger.call(number);
            assert!(body == call.request(), "a request was foretold that nobody made: {call:?}");
        }
    }

    fn accepts(&mut self, _: SocketAddr) -> bool {
        !(self.world.is_hostile && self.world.dice.chance(0.05))
    }
}
