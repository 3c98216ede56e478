//! What each call asks, and how its reply is checked.

use std::time::Duration;

use rondo::{CallError, CallId, Context, Message, Method, SessionId};
use rondo_kv::{ClientError, Operation, decode};

use super::ycsb::{self, Mix};
use crate::pattern::{Pattern, Phase, ShortWindows};
use crate::serve::methods;

const COUNTER: &[u8] = b"counter";

/// Why a call does not count.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Call(ClientError),
    #[error("a reply has the wrong bytes")]
    WrongReply,
}

impl Failure {
    pub(super) fn call_error(&self) -> Option<&CallError> {
        if let Self::Call(ClientError::Call(error)) = self { Some(error) } else { None }
    }
}

impl<E: Into<ClientError>> From<E> for Failure {
    #[cold]
    fn from(error: E) -> Self {
        Self::Call(error.into())
    }
}

/// What must be remembered of a call to check its reply.
#[derive(Clone, Copy, Debug)]
pub(super) enum Expected {
    Window(Phase),
    ValueOf(u32),
    Stored,
    /// A counter only grows, so it passes whatever was seen before the call began.
    CountAbove(i64),
    Request,
}

#[repr(u8)] // A plain tag is quicker to test than a niche.
pub(super) enum Workload {
    /// `Bytes` for the shortest echoes, where the generator's own cost would show.
    ShortEcho(ShortWindows),
    Bytes(Windows),
    Incr {
        highest: i64,
    },
    /// Writes record after record.
    Load,
    Ycsb(Mix),
    /// `sleep` or `spin`, for a time.
    Work(Method, [u8; 8]),
}

pub(super) struct Windows {
    method: Method,
    requests: Pattern,
    request_len: usize,
    replies: Pattern,
    reply_len: usize,
}

impl Workload {
    pub(super) fn bytes(request_len: usize, reply_len: usize) -> Self {
        if let Some(windows) = ShortWindows::new(request_len).filter(|_| request_len == reply_len) {
            return Self::ShortEcho(windows);
        }
        let (method, requests) = if request_len == reply_len {
            (methods::ECHO, Pattern::plain(request_len))
        } else {
            (methods::SIZED, Pattern::asking_for(reply_len as u32, request_len))
        };
        Self::Bytes(Windows {
            method,
            requests,
            request_len,
            replies: Pattern::plain(0),
            reply_len,
        })
    }

    /// Starts the call that has this sequence number, and notes what it expects. That is written in
    /// place, because returning it beside a `Failure` costs a tenth of a small call.
    #[inline(always)]
    pub(super) fn start(
        &self,
        cx: &mut Context,
        session: SessionId,
        (sequence, tag): (u64, u64),
        timeout: Option<Duration>,
        expected: &mut Expected,
    ) -> Result<(), Failure> {
        if let (Self::ShortEcho(windows), None) = (self, timeout) {
            let phase = Phase::of(sequence);
            *expected = Expected::Window(phase);
            cx.call(session, methods::ECHO, windows.at(phase), tag).map_err(CallError::from)?;
        } else {
            let call;
            (call, *expected) = self.start_other(cx, session, sequence, tag)?;
            timeout.into_iter().for_each(|timeout| cx.set_timeout(call, timeout));
        }
        Ok(())
    }

    #[inline(never)]
    fn start_other(
        &self,
        cx: &mut Context,
        session: SessionId,
        sequence: u64,
        tag: u64,
    ) -> Result<(CallId, Expected), Failure> {
        let phase = Phase::of(sequence);
        let mut call = |method, request: Message<'_>, expected| {
            Ok((cx.call(session, method, request, tag).map_err(CallError::from)?, expected))
        };
        let ycsb::Operation { record, is_update } = match self {
            Self::Ycsb(mix) => mix.operation(sequence),
            Self::Incr { highest } => {
                let call = Operation::Incr(COUNTER, 1).start(cx, session, tag)?;
                return Ok((call, Expected::CountAbove(*highest)));
            }
            Self::Work(method, time) => return call(*method, time.into(), Expected::Request),
            Self::Bytes(Windows { method, requests, request_len, .. }) => {
                return call(
                    *method,
                    requests.window(phase, *request_len),
                    Expected::Window(phase),
                );
            }
            Self::ShortEcho(windows) => {
                return call(methods::ECHO, windows.at(phase).into(), Expected::Window(phase));
            }
            Self::Load => ycsb::Operation { record: sequence as u32, is_update: true },
        };
        let key = ycsb::key(record);
        if is_update {
            let call =
                Operation::Put(&key, &ycsb::value(record, sequence)).start(cx, session, tag)?;
            return Ok((call, Expected::Stored));
        }
        Ok((Operation::Get(&key).start(cx, session, tag)?, Expected::ValueOf(record)))
    }

    #[inline(always)]
    pub(super) fn check(
        &mut self,
        expected: Expected,
        result: Result<Message<'_>, CallError>,
    ) -> Result<(), Failure> {
        if let (Expected::Window(phase), Self::ShortEcho(windows)) = (expected, &*self) {
            return if windows.matches(phase, &result?) {
                Ok(())
            } else {
                Err(Failure::WrongReply)
            };
        }
        // Taken apart and put together again, so that the arm above can keep it in registers.
        match result {
            Ok(reply) => self.check_other(expected, Ok(reply)),
            Err(error) => self.check_other(expected, Err(error)),
        }
    }

    #[inline(never)]
    fn check_other(
        &mut self,
        expected: Expected,
        result: Result<Message<'_>, CallError>,
    ) -> Result<(), Failure> {
        let is_right = match (expected, self) {
            (Expected::Window(phase), Self::Bytes(Windows { replies, reply_len, .. })) => {
                let reply = result?;
                reply.len() == *reply_len && replies.matches(phase, &reply)
            }
            (Expected::ValueOf(record), _) => {
                decode::get(result)?.is_some_and(|value| ycsb::is_value_of(record, &value))
            }
            (Expected::Stored, _) => decode::put(result).map(|()| true)?,
            (Expected::CountAbove(seen), Self::Incr { highest }) => {
                let count = decode::incr(result)?;
                *highest = count.max(*highest);
                count > seen
            }
            (Expected::Request, Self::Work(_, time)) => *result? == *time,
            _ => false,
        };
        if is_right { Ok(()) } else { Err(Failure::WrongReply) }
    }
}

#[test]
fn a_wrong_reply_fails_every_workload() {
    let wrong = |mut workload: Workload, expected, reply: &[u8]| {
        matches!(workload.check(expected, Ok(reply.into())), Err(Failure::WrongReply))
    };
    let window = Pattern::plain(0).window(Phase::of(3), 32).to_vec();
    assert!(!wrong(Workload::bytes(32, 32), Expected::Window(Phase::of(3)), &window));
    assert!(wrong(Workload::bytes(32, 32), Expected::Window(Phase::of(4)), &window));
    assert!(wrong(Workload::bytes(32, 32), Expected::Window(Phase::of(3)), &window[..31]));
    let long = Pattern::plain(100).window(Phase::of(3), 100).to_vec();
    assert!(!wrong(Workload::bytes(100, 100), Expected::Window(Phase::of(3)), &long));
    assert!(wrong(Workload::bytes(100, 100), Expected::Window(Phase::of(4)), &long));
    assert!(wrong(Workload::bytes(100, 100), Expected::Window(Phase::of(3)), &long[..99]));
    assert!(wrong(Workload::Load, Expected::ValueOf(1), &ycsb::value(2, 0)));
    assert!(wrong(Workload::Incr { highest: 7 }, Expected::CountAbove(7), &7_i64.to_le_bytes()));
    assert!(wrong(Workload::Work(methods::SPIN, [1; 8]), Expected::Request, &[2; 8]));
}
