//! What the app does with streams. It follows their scripts, and reports all it sees to their account.

use rondo::{
    AppError, CallError, CallInfo, CallOptions, Context, Headers, Method, Refusal, Reply, Request,
    SessionId, StreamEnd, StreamEvent, StreamId,
};

use super::account::{ANSWERED_BY_STREAM, End, Side};
use crate::cluster::Task;
use crate::ledger::{Number, State};
use crate::mix::StreamScript;
use crate::plan::Answer;
use crate::service::Service;

/// What one end of a stream has put off.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Send,
    Resume,
    Cancel,
}

impl Service<'_> {
    /// Opens a random stream, if the workload has any left.
    pub(crate) fn open_at_random(&mut self, cx: &mut Context, session: Option<SessionId>) {
        if self.world.has_work_left()
            && let Some(session) = session.or_else(|| self.some_session())
        {
            let script = self.world.mix.script(&mut self.world.mix_dice, &self.world.plan);
            self.open_stream(cx, session, script);
        }
    }

    pub(crate) fn open_stream(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        script: StreamScript,
    ) -> Option<Number> {
        let number = self.world.streams.add(script, cx.now());
        let (stream, mut options) = (self.world.streams.get(number), CallOptions::new());
        options.headers = stream.headers();
        options.timeout = stream.script.timeout.map(Into::into);
        let opened = match (stream.request(), number | ANSWERED_BY_STREAM) {
            (None, _) => cx.open_stream(session, Method(number), &options).map(Some),
            (Some(request), marked) => cx
                .call_with(session, Method(marked), request, marked.into(), &options)
                .map(|_| None)
                .map_err(|refused| refused.reason),
        };
        match opened {
            Ok(id) => {
                self.world.ledger.bytes += stream.script.bytes();
                self.begin_end(number, Side::Opener, id);
                id.into_iter().for_each(|id| self.begin_stream(cx, id, number, Side::Opener));
                Some(number)
            }
            Err(refusal) => {
                self.world.tally.add_variant("stream: refused at once,", refusal, "");
                None
            }
        }
    }

    pub(crate) fn accept_stream(&mut self, cx: &mut Context, id: StreamId, call: &CallInfo) {
        let (Method(number), session) = (call.method(), id.session());
        assert!(self.memory.sessions.get(&session) == Some(&true), "{session:?} is not open");
        let stream = self.world.streams.get(number);
        assert!(*call.headers() == stream.headers(), "headers arrived changed: {stream:?}");
        self.begin_end(number, Side::Acceptor, Some(id));
        self.begin_stream(cx, id, number, Side::Acceptor);
    }

    pub(crate) fn answer_with_stream(
        &mut self,
        cx: &mut Context,
        request: Request<'_>,
        body: &[u8],
    ) {
        let number = request.method().0 & !ANSWERED_BY_STREAM;
        let (stream, responder) = (self.world.streams.get(number), cx.defer(request));
        let is_same =
            stream.request() == Some(body) && *responder.call_info().headers() == stream.headers();
        assert!(is_same, "a request arrived changed: {stream:?}");
        match cx.respond_with_stream(responder) {
            Ok(id) => {
                self.begin_end(number, Side::Acceptor, Some(id));
                self.begin_stream(cx, id, number, Side::Acceptor);
            }
            Err(responder) => cx.respond(responder, Reply::overloaded()),
        }
    }

    pub(crate) fn take_reply_stream(&mut self, cx: &mut Context, number: Number, id: StreamId) {
        let end = self.world.streams.get(number).end(Side::Opener);
        assert!(
            end.id.replace(id).is_none() && end.state == State::Pending,
            "answered twice: {end:?}"
        );
        self.world.tally.add("stream: answered a call", 1);
        self.begin_stream(cx, id, number, Side::Opener);
    }

    /// A call that was to be answered with a stream has ended without one.
    pub(crate) fn miss_reply_stream(&mut self, cx: &mut Context, number: Number, error: CallError) {
        let end = self.world.streams.get(number).end(Side::Opener);
        assert!(end.id.is_none() && end.state == State::Pending, "answered twice: {end:?}");
        self.world.tally.add("stream: its call failed first", 1);
        self.world.streams.complete(number, Side::Opener, (Err(error), Headers::new()), cx.now());
        self.improvise(cx, None);
    }

    fn begin_end(&mut self, number: Number, side: Side, id: Option<StreamId>) {
        self.world.streams.begin(number, side, End::new(self.host, id, self.memory.stream_window));
    }

    fn begin_stream(&mut self, cx: &mut Context, id: StreamId, number: Number, side: Side) {
        self.world.tell(self.host, format_args!("begins stream {number} as {side:?}: {id:?}"));
        assert!(self.memory.streams.insert(id, (number, side)).is_none(), "{id:?} began twice");
        let part = &self.world.streams.get(number).script.parts[side as usize];
        let (starts_paused, cancel_after) = (part.starts_paused, part.cancel_after);
        if let Some(delay) = cancel_after {
            self.world.schedule(delay, self.host, Task::Stream(number, side, Step::Cancel));
        }
        if starts_paused {
            self.pause(cx, number, side);
        }
        self.go_on(cx, number, side);
    }

    pub(crate) fn handle_stream_event(
        &mut self,
        cx: &mut Context,
        id: StreamId,
        event: StreamEvent<'_>,
    ) {
        let &(number, side) = self.memory.streams.get(&id).expect("an event came after the end");
        let world = &mut *self.world;
        world.tell(self.host, format_args!("stream {number}, {side:?}: {event:?}"));
        let stream = world.streams.get(number);
        match event {
            StreamEvent::Message(message) => {
                stream.receive(side, &message);
                let size = match message.len() {
                    0 => "message: empty",
                    1..8192 => "message: under 8 KiB",
                    8192..=32_768 => "message: up to 32 KiB",
                    len if len <= self.memory.stream_window => "message: over 32 KiB",
                    _ => "message: over the window",
                };
                world.tally.add(size, 1);
                if world.is_hostile && world.mix_dice.chance(world.mix.pauses) {
                    self.pause(cx, number, side);
                }
                if self.world.mix_dice.chance(0.05) {
                    self.improvise(cx, Some(id.session()));
                }
            }
            StreamEvent::HalfClosed => {
                stream.receive_half_close(side);
                world.tally.add("stream: half-closed", 1);
                self.go_on(cx, number, side);
            }
            StreamEvent::Writable => {
                let was_blocked = std::mem::take(&mut stream.end(side).is_blocked);
                assert_ne!(cx.check_send(id), Err(Refusal::WouldBlock), "{stream:?}");
                world.tally.add("stream: writable again", was_blocked.into());
                self.go_on(cx, number, side);
            }
            StreamEvent::Ended(end) => {
                self.memory.streams.remove(&id);
                self.count_end(number, side, &end);
                self.world.streams.complete(number, side, (end.result, end.trailers), cx.now());
                assert_eq!(cx.check_send(id), Err(Refusal::StreamEnded));
                self.improvise(cx, Some(id.session()));
            }
            other => panic!("the simulation does not know {other:?}"),
        }
    }

    fn count_end(&mut self, number: Number, side: Side, end: &StreamEnd) {
        let (tally, stream) = (&mut self.world.tally, self.world.streams.get(number));
        let prefix = if side == Side::Opener { "opener:" } else { "acceptor:" };
        tally.add("opener: had trailers", (!end.trailers.is_empty()).into());
        match &end.result {
            Ok(_) if side == Side::Opener => tally.add("opener: succeeded", 1),
            Ok(_) if stream.end(side).saw_half_close => tally.add("acceptor: finished", 1),
            Ok(_) => tally.add("acceptor: finished early", 1),
            Err(CallError::Application(_)) => tally.add("opener: Application", 1),
            Err(error) if error.may_have_run() => tally.add_variant(prefix, error, ""),
            Err(error) => tally.add_variant(prefix, error, ", did not run"),
        }
    }

    pub(crate) fn take_step(&mut self, cx: &mut Context, number: Number, side: Side, step: Step) {
        let end = self.world.streams.get(number).end(side);
        if end.state != State::Pending {
            return;
        }
        match step {
            Step::Send => self.go_on(cx, number, side),
            Step::Resume => {
                end.is_paused = false;
                cx.resume_stream(end.id.unwrap());
            }
            Step::Cancel => {
                end.was_cancelled = true;
                cx.cancel_stream(end.id.unwrap());
            }
        }
        self.world.tell(self.host, format_args!("stream {number}, {side:?}: did {step:?}"));
    }

    /// Now and then cancels one of the host's streams, or ends them all. Says whether it did.
    pub(crate) fn meddle_with_streams(&mut self, cx: &mut Context) -> bool {
        let dice = &mut self.world.mix_dice;
        let chosen = dice.maybe(0.4, |dice| dice.one_of(self.memory.streams.values().copied()));
        match chosen.flatten() {
            Some(_) if dice.chance(0.3) => self.end_streams(cx),
            Some((number, side)) => self.take_step(cx, number, side, Step::Cancel),
            None => return false,
        }
        true
    }

    pub(crate) fn end_streams(&mut self, cx: &mut Context) {
        self.world.tell(self.host, format_args!("ends its streams"));
        self.world.tally.add("stream: met end_streams", self.memory.streams.len() as u64);
        for &(number, side) in self.memory.streams.values() {
            self.world.streams.get(number).end(side).was_shut_down = true;
        }
        cx.end_streams();
    }

    /// Only an opener that has paused may still have a stream on a session that has ended.
    pub(crate) fn check_streams_of_ended(&mut self, session: SessionId) {
        for (id, &(number, side)) in &self.memory.streams {
            if id.session() == session {
                let stream = self.world.streams.get(number);
                let may_stay = side == Side::Opener && stream.end(side).is_paused;
                assert!(may_stay, "a session ended before its stream: {stream:?}");
                self.world.tally.add("stream: outlasted its session", 1);
            }
        }
    }

    fn pause(&mut self, cx: &mut Context, number: Number, side: Side) {
        let end = self.world.streams.get(number).end(side);
        end.is_paused = true;
        cx.pause_stream(end.id.unwrap());
        self.world.tally.add("stream: paused", 1);
        self.put_off(number, side, Step::Resume);
    }

    fn put_off(&mut self, number: Number, side: Side, step: Step) {
        let delay = self.world.mix_dice.micros(0, self.world.plan.longest_gap * 10);
        self.world.schedule(delay, self.host, Task::Stream(number, side, step));
    }

    /// Sends what the script has left, as far as the stream takes it, and then closes this side.
    fn go_on(&mut self, cx: &mut Context, number: Number, side: Side) {
        loop {
            let stream = self.world.streams.get(number);
            let &mut End { id, next, is_blocked, is_done, .. } = stream.end(side);
            let id = id.unwrap();
            if is_blocked || is_done {
                return;
            }
            let Some(bytes) = stream.message(side, next) else {
                return self.close_side(cx, number, side);
            };
            if self.world.is_hostile && self.world.mix_dice.chance(self.world.mix.dawdles) {
                return self.put_off(number, side, Step::Send);
            }
            let sent = cx.send(id, self.message(bytes)).map_err(|refused| {
                assert!(*refused.message == *bytes, "a refused message came back changed");
                self.world.tally.add_variant("message: refused,", refused.reason, "");
                refused.reason
            });
            let stream = self.world.streams.get(number);
            match sent {
                Ok(()) => stream.note_sent(side, bytes.len()),
                Err(Refusal::TooLarge { len, limit, .. }) if len == bytes.len() && len > limit => {}
                Err(Refusal::WouldBlock) => return stream.end(side).is_blocked = true,
                Err(Refusal::StreamEnded) => return,
                Err(other) => panic!("a message was refused as {other:?}: {stream:?}"),
            }
            stream.end(side).next += 1;
        }
    }

    fn close_side(&mut self, cx: &mut Context, number: Number, side: Side) {
        let stream = self.world.streams.get(number);
        let &mut End { id, saw_half_close, .. } = stream.end(side);
        let id = id.unwrap();
        if side == Side::Opener {
            stream.end(side).is_done = true;
            return cx.half_close(id);
        } else if !saw_half_close && !stream.script.finishes_early {
            return;
        }
        let (bytes, trailers) = (stream.reply(), stream.trailers());
        let reply: Reply<'_> = match stream.script.answer {
            Answer::Reply => self.message(bytes).into(),
            Answer::Fail => AppError::new(number, bytes).into(),
            Answer::NoSuchMethod => Reply::no_such_method(),
            Answer::Overloaded => Reply::overloaded(),
            Answer::LetGo => return,
        };
        self.world.streams.get(number).end(side).is_done = true;
        cx.finish_stream(id, reply, &trailers);
    }
}
