//! The checker of streams: an account of both ends of each, kept outside the endpoints.

use rondo::{CallError, Headers, Instant, Message, Refusal, StreamId};
use rondo_netsim::HostId;

use crate::ledger::{Number, State, noise};
use crate::mix::{self, FIRST_CREDIT, StreamScript};
use crate::plan::Answer;

/// Marks the method and the tag of a call that a stream is to answer. The rest is that stream's number.
pub(crate) const ANSWERED_BY_STREAM: Number = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Opener,
    Acceptor,
}

/// One end of a stream.
#[derive(Debug)]
pub(crate) struct End {
    pub(crate) host: HostId,
    /// An opener that has made a call has none until a stream answers that.
    pub(crate) id: Option<StreamId>,
    pub(crate) state: State,
    /// The place in its script of the next message to send.
    pub(crate) next: usize,
    /// The places of those that were taken.
    sent: Vec<usize>,
    sent_bytes: usize,
    received: usize,
    received_bytes: usize,
    window: usize,
    /// Whether it has half-closed, or given its final reply.
    pub(crate) is_done: bool,
    pub(crate) saw_half_close: bool,
    pub(crate) is_paused: bool,
    /// Whether it has been refused, and sends nothing until it hears that it may.
    pub(crate) is_blocked: bool,
    pub(crate) was_cancelled: bool,
    /// Whether its host has called `end_streams` meanwhile.
    pub(crate) was_shut_down: bool,
}

impl End {
    pub(crate) fn new(host: HostId, id: Option<StreamId>, window: usize) -> Self {
        Self {
            host,
            id,
            state: State::Pending,
            next: 0,
            sent: Vec::new(),
            sent_bytes: 0,
            received: 0,
            received_bytes: 0,
            window,
            is_done: false,
            saw_half_close: false,
            is_paused: false,
            is_blocked: false,
            was_cancelled: false,
            was_shut_down: false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Stream {
    number: Number,
    pub(crate) script: StreamScript,
    /// On the opener's clock.
    started_at: Instant,
    ends: [Option<End>; 2],
}

impl Stream {
    pub(crate) fn end(&mut self, side: Side) -> &mut End {
        self.ends[side as usize].as_mut().expect("an end that has not begun")
    }

    fn both(&self, side: Side) -> (&End, Option<&End>) {
        let own = self.ends[side as usize].as_ref().expect("an end that has not begun");
        (own, self.ends[1 - side as usize].as_ref())
    }

    fn salt(&self) -> usize {
        usize::from(self.number) * 131
    }

    /// The message at a place in a side's script.
    pub(crate) fn message(&self, side: Side, place: usize) -> Option<&'static [u8]> {
        let len = *self.script.parts[side as usize].lens.get(place)?;
        Some(noise(self.salt() + 2 * place + side as usize, len))
    }

    pub(crate) fn reply(&self) -> &'static [u8] {
        noise(self.salt() + 1000, self.script.reply_len)
    }

    pub(crate) fn request(&self) -> Option<&'static [u8]> {
        self.script.request_len.map(|len| noise(self.salt() + 2000, len))
    }

    pub(crate) fn headers(&self) -> Headers {
        mix::headers(self.salt(), self.script.headers_len)
    }

    pub(crate) fn trailers(&self) -> Headers {
        mix::headers(self.salt() + 1, self.script.trailers_len)
    }

    /// A side's next message, of `len` bytes, has been taken.
    pub(crate) fn note_sent(&mut self, side: Side, len: usize) {
        let (writer, reader) = self.both(side);
        let (read, window) = reader.map_or((0, FIRST_CREDIT), |r| (r.received_bytes, r.window));
        // An acceptor that has finished gives credit for what it drops.
        let is_dropping = side == Side::Opener && reader.is_some_and(|reader| reader.is_done);
        assert!(writer.sent_bytes - read < window || is_dropping, "a window is overrun: {self:?}");
        let writer = self.end(side);
        writer.sent.push(writer.next);
        writer.sent_bytes += len;
    }

    pub(crate) fn receive(&mut self, side: Side, message: &[u8]) {
        let (reader, writer) = self.both(side);
        let is_finished = side == Side::Acceptor && reader.is_done;
        let is_reading = !(reader.is_paused || reader.was_cancelled || reader.saw_half_close);
        assert!(is_reading && !is_finished, "a message came out of turn: {self:?}");
        let other = if side == Side::Opener { Side::Acceptor } else { Side::Opener };
        let place = writer.and_then(|writer| writer.sent.get(reader.received));
        let due = place.and_then(|&place| self.message(other, place));
        assert!(due == Some(message), "a message is not the next that was sent: {self:?}");
        let reader = self.end(side);
        reader.received += 1;
        reader.received_bytes += message.len();
    }

    pub(crate) fn receive_half_close(&mut self, side: Side) {
        let is_due = side == Side::Acceptor && !self.end(side).saw_half_close && self.has_all(side);
        assert!(is_due, "a half-close came out of turn: {self:?}");
        self.end(side).saw_half_close = true;
    }

    /// Whether the other side is done, and this one has had every message.
    fn has_all(&self, side: Side) -> bool {
        let (reader, writer) = self.both(side);
        writer.is_some_and(|writer| writer.is_done && writer.sent.len() == reader.received)
    }

    /// A handler that turns a stream away has not run it.
    fn check_denial(&self) {
        let (opener, acceptor) = self.both(Side::Opener);
        let State::Failed(error) = &opener.state else { return };
        let is_own = |answer| self.script.answer == answer && acceptor.is_some_and(|a| a.is_done);
        let is_true = match error {
            CallError::NoSuchMethod(_) => is_own(Answer::NoSuchMethod),
            CallError::Overloaded if is_own(Answer::Overloaded) => true,
            _ => error.may_have_run() || acceptor.is_none(),
        };
        assert!(is_true, "an error denied that this stream ran: {self:?}");
    }

    fn check_final_reply(&self, answer: Answer, reply: &[u8], trailers: &Headers) {
        assert!(self.has_all(Side::Opener), "a final reply overtook a message: {self:?}");
        let is_same = self.script.answer == answer && reply == self.reply();
        assert!(is_same && *trailers == self.trailers(), "a final reply arrived changed: {self:?}");
    }

    fn explains(&self, side: Side, error: &CallError, now: Instant) -> bool {
        let ((own, other), script) = (self.both(side), &self.script);
        let is_finished = other.is_some_and(|other| other.is_done);
        match (side, error) {
            (_, CallError::SessionEnded { .. }) => true,
            (_, CallError::Cancelled { .. }) => own.was_cancelled,
            (Side::Opener, CallError::StreamCancelled) => other.is_some_and(|a| a.was_cancelled),
            // However an opener gives up, its acceptor hears of a cancellation.
            (Side::Acceptor, CallError::StreamCancelled) => other.is_some_and(|opener| {
                let may_give_up =
                    opener.was_cancelled || opener.was_shut_down || script.timeout.is_some();
                may_give_up || opener.state != State::Pending
            }),
            (Side::Acceptor, _) => false,
            (_, CallError::Application(error)) => error.code() == self.number,
            (_, CallError::NoSuchMethod(method)) => method.0 & !ANSWERED_BY_STREAM == self.number,
            (_, &CallError::ReplyTooLarge(limit)) => {
                is_finished && script.reply_len + script.trailers_len + 2 > limit
            }
            (_, CallError::ReplyBudget) => is_finished,
            (_, CallError::DeadlineExceeded { .. }) => {
                script.timeout.is_some_and(|timeout| now - self.started_at >= timeout)
            }
            (_, CallError::Refused(Refusal::TooLarge { len, limit, .. })) => len > limit,
            (_, CallError::Refused(Refusal::WouldBlock) | CallError::Overloaded) => true,
            _ => false,
        }
    }
}

#[derive(Default)]
pub(crate) struct Streams {
    all: Vec<Stream>,
    /// How many ends have begun and not ended.
    pub(crate) open_ends: usize,
}

impl Streams {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn add(&mut self, script: StreamScript, started_at: Instant) -> Number {
        let number = Number::try_from(self.all.len()).unwrap();
        self.all.push(Stream { number, script, started_at, ends: [None, None] });
        number
    }

    pub(crate) fn get(&mut self, number: Number) -> &mut Stream {
        self.all.get_mut(usize::from(number)).expect("a stream that nobody opened")
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Stream> {
        let is_open = |end: &End| end.state == State::Pending;
        self.all.iter().filter(move |stream| stream.ends.iter().flatten().any(is_open))
    }

    pub(crate) fn begin(&mut self, number: Number, side: Side, end: End) {
        let stream = self.get(number);
        assert!(stream.ends[side as usize].is_none(), "a stream opened twice: {stream:?}");
        stream.ends[side as usize] = Some(end);
        stream.check_denial();
        self.open_ends += 1;
    }

    pub(crate) fn complete(
        &mut self,
        number: Number,
        side: Side,
        (result, trailers): (Result<Message<'static>, CallError>, Headers),
        now: Instant,
    ) {
        let stream = self.get(number);
        match (side, &result) {
            (Side::Opener, Ok(reply)) => stream.check_final_reply(Answer::Reply, reply, &trailers),
            (Side::Opener, Err(CallError::Application(error))) => {
                stream.check_final_reply(Answer::Fail, error.detail(), &trailers);
            }
            (Side::Acceptor, Ok(reply)) => {
                let is_due = stream.end(side).is_done && reply.is_empty();
                assert!(is_due, "a stream succeeded that was not finished: {stream:?}");
            }
            _ => assert!(trailers.is_empty(), "trailers came with no reply: {stream:?}"),
        }
        if let Err(error) = &result {
            assert!(stream.explains(side, error, now), "{side:?}: {error:?} is untrue: {stream:?}");
        }
        stream.end(side).state = result.map_or_else(State::Failed, |_| State::Succeeded);
        stream.check_denial();
        self.open_ends -= 1;
    }

    pub(crate) fn orphan_ends_of(&mut self, host: HostId) {
        for end in self.all.iter_mut().flat_map(|stream| &mut stream.ends).flatten() {
            if end.host == host && end.state == State::Pending {
                end.state = State::Orphaned;
                self.open_ends -= 1;
            }
        }
    }
}
