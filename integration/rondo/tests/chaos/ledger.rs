//! The checker: an account of every call, kept outside the endpoints and across their restarts.

use std::sync::LazyLock;

use rondo::{CallError, Headers, Instant, Message, Refusal, SessionId};
use rondo_netsim::HostId;

use crate::dice::Dice;
use crate::mix;
use crate::plan::{Answer, LONGEST_MESSAGE, Script, When};

/// A call's place in the ledger. It travels as the method, so that even an empty request names it.
pub(crate) type Number = u16;

/// Every message is its own stretch of this, so a byte from any other place is most likely wrong.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut dice = Dice::new(0);
    (0..(LONGEST_MESSAGE + (1 << 20)) / 8).flat_map(|_| dice.bits().to_le_bytes()).collect()
});

pub(crate) fn noise(offset: usize, len: usize) -> &'static [u8] {
    &NOISE[offset % (1 << 20)..][..len]
}

#[derive(Debug)]
pub(crate) struct Call {
    number: Number,
    pub(crate) script: Script,
    pub(crate) caller: HostId,
    pub(crate) session: SessionId,
    pub(crate) state: State,
    pub(crate) was_cancelled: bool,
    /// On the caller's clock.
    started_at: Instant,
    was_handled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum State {
    Pending,
    Succeeded,
    Failed(CallError),
    /// Its caller went down first.
    Orphaned,
}

impl Call {
    pub(crate) fn request(&self) -> &'static [u8] {
        noise(usize::from(self.number) * 14, self.script.request_len)
    }

    pub(crate) fn reply(&self) -> &'static [u8] {
        noise(usize::from(self.number) * 14 + 7, self.script.reply_len)
    }

    pub(crate) fn headers(&self) -> Headers {
        mix::headers(self.number.into(), self.script.headers_len)
    }

    /// A handler that turns a request away has not run it.
    fn has_run(&self) -> bool {
        self.was_handled && !matches!(self.script.answer, Answer::NoSuchMethod | Answer::Overloaded)
    }

    fn check_denial(&self) {
        let was_denied = matches!(&self.state, State::Failed(error) if !error.may_have_run());
        assert!(!(was_denied && self.has_run()), "an error denied that this ran: {self:?}");
    }

    fn explains(&self, error: &CallError, now: Instant) -> bool {
        let Script { request_len, headers_len, reply_len, answer, when, timeout, .. } = self.script;
        let whole_len = request_len + if headers_len > 0 { headers_len + 2 } else { 0 };
        let answered = |expected| self.was_handled && answer == expected;
        let has_reply = answered(Answer::Reply) || answered(Answer::Fail);
        match *error {
            CallError::Application(ref error) => {
                answered(Answer::Fail)
                    && (error.code(), error.detail()) == (self.number, self.reply())
            }
            CallError::Refused(Refusal::TooLarge { len, limit, .. }) => {
                (len == request_len || len == whole_len) && len > limit
            }
            CallError::Refused(Refusal::TooLargeWithHeaders { limit, .. }) => {
                (request_len..whole_len).contains(&limit)
            }
            CallError::Refused(Refusal::Unsupported) => false,
            CallError::NoSuchMethod(method) => {
                answered(Answer::NoSuchMethod) && method.0 == self.number
            }
            CallError::Unanswered => answered(Answer::LetGo) && when != When::Abandoned,
            CallError::ReplyTooLarge(limit) => has_reply && reply_len > limit,
            CallError::ReplyBudget => has_reply,
            CallError::DeadlineExceeded { .. } => {
                timeout.is_some_and(|timeout| now - self.started_at >= timeout)
            }
            CallError::Cancelled { .. } => self.was_cancelled,
            CallError::Refused(_) | CallError::Overloaded | CallError::SessionEnded { .. } => true,
            _ => false,
        }
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) calls: Vec<Call>,
    pub(crate) pending: usize,
    pub(crate) bytes: usize,
}

impl Ledger {
    pub(crate) fn open(
        &mut self,
        caller: HostId,
        session: SessionId,
        script: Script,
        started_at: Instant,
    ) -> Number {
        let number = Number::try_from(self.calls.len()).unwrap();
        let (state, was_cancelled, was_handled) = (State::Pending, false, false);
        self.calls.push(Call {
            number,
            script,
            caller,
            session,
            state,
            was_cancelled,
            started_at,
            was_handled,
        });
        self.pending += 1;
        self.bytes += script.bytes();
        number
    }

    pub(crate) fn call(&mut self, number: Number) -> &mut Call {
        self.calls.get_mut(usize::from(number)).expect("a call that nobody made")
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.state == State::Pending)
    }

    pub(crate) fn handle(&mut self, number: Number, body: &[u8], headers: &Headers) {
        let call = self.call(number);
        assert!(!call.was_handled, "a handler ran twice: {call:?}");
        assert!(body == call.request(), "a request arrived changed: {call:?}");
        assert!(*headers == call.headers(), "headers arrived changed: {call:?}");
        call.was_handled = true;
        call.check_denial();
    }

    pub(crate) fn complete(
        &mut self,
        number: Number,
        caller: HostId,
        result: Result<Message<'_>, CallError>,
        now: Instant,
    ) {
        let call = self.call(number);
        assert!(call.state == State::Pending, "a call completed twice: {call:?}, {result:?}");
        assert!(call.caller == caller, "a call completed on another host: {call:?}");
        call.state = match result {
            Ok(reply) => {
                let is_due = call.was_handled && call.script.answer == Answer::Reply;
                assert!(is_due, "a reply came that no handler gave: {call:?}");
                assert!(*reply == *call.reply(), "a reply arrived changed: {call:?}");
                State::Succeeded
            }
            Err(error) => {
                assert!(call.explains(&error, now), "an error is untrue: {error:?}, {call:?}");
                State::Failed(error)
            }
        };
        call.check_denial();
        self.pending -= 1;
    }

    pub(crate) fn orphan_calls_of(&mut self, host: HostId) {
        for call in &mut self.calls {
            if call.caller == host && call.state == State::Pending {
                call.state = State::Orphaned;
                self.pending -= 1;
            }
        }
    }
}
