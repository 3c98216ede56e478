//! What each call asks, and how its reply is checked.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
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

enum Request<'a, 'b> {
    Bytes(Method, Message<'a>),
    Store(Operation<'b>),
}

#[repr(u8)] // A plain tag is quicker to test than a niche.
pub(super) enum Workload {
    /// `Bytes` for the shortest echoes, where the generator's own cost would show.
    ShortEcho(ShortWindows),
    Bytes(Windows),
    Incr {
        highest: AtomicI64,
        /// With several servers there are as many counters, and no order among their values.
        is_one_counter: bool,
    },
    /// Writes record after record.
    Load,
    Ycsb(Mix),
    /// `sleep` or `spin`, for a time.
    Work(Method, [u8; 8]),
    Stream(Upload),
}

/// The messages of a stream, which its server checks and counts.
pub(super) struct Upload(Pattern, usize);

impl Upload {
    pub(super) fn new(len: usize) -> Self {
        Self(Pattern::plain(len), len)
    }

    /// That which follows so many others on its stream.
    #[inline]
    pub(super) fn message(&self, earlier: u64) -> Message<'_> {
        self.0.window(Phase::of(earlier), self.1)
    }

    pub(super) fn check(sent: u64, reply: Result<Message<'_>, CallError>) -> Result<(), Failure> {
        if *reply? == sent.to_le_bytes() { Ok(()) } else { Err(Failure::WrongReply) }
    }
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
        self.with_request(sequence, |request, expected| {
            let call = match request {
                Request::Bytes(method, bytes) => {
                    cx.call(session, method, bytes, tag).map_err(CallError::from)?
                }
                Request::Store(operation) => operation.start(cx, session, tag)?,
            };
            Ok((call, expected))
        })
    }

    /// The call that has this sequence number, for an async client.
    #[inline(always)]
    pub(super) fn request(
        &self,
        sequence: u64,
    ) -> Result<(Method, Message<'_>, Expected), Failure> {
        self.with_request(sequence, |request, expected| {
            let (method, bytes) = match request {
                Request::Bytes(method, bytes) => (method, bytes),
                Request::Store(operation) => operation.to_request()?,
            };
            Ok((method, bytes, expected))
        })
    }

    #[inline(always)]
    fn with_request<'a, T>(
        &'a self,
        sequence: u64,
        make: impl FnOnce(Request<'a, '_>, Expected) -> T,
    ) -> T {
        let (key, value);
        let phase = Phase::of(sequence);
        let window = |method, bytes| (Request::Bytes(method, bytes), Expected::Window(phase));
        let (request, expected) = match self {
            Self::ShortEcho(windows) => window(methods::ECHO, windows.at(phase).into()),
            Self::Bytes(Windows { method, requests, request_len, .. }) => {
                window(*method, requests.window(phase, *request_len))
            }
            Self::Stream(_) => unreachable!("a stream's messages are not calls"),
            Self::Work(method, time) => (Request::Bytes(*method, time.into()), Expected::Request),
            Self::Incr { highest, is_one_counter } => {
                let seen = if *is_one_counter { highest.load(Relaxed) } else { i64::MIN };
                (Request::Store(Operation::Incr(COUNTER, 1)), Expected::CountAbove(seen))
            }
            Self::Ycsb(_) | Self::Load => {
                let ycsb::Operation { record, is_update } = match self {
                    Self::Ycsb(mix) => mix.operation(sequence),
                    _ => ycsb::Operation { record: sequence as u32, is_update: true },
                };
                key = ycsb::key(record);
                if is_update {
                    value = ycsb::value(record, sequence);
                    (Request::Store(Operation::Put(&key, &value)), Expected::Stored)
                } else {
                    (Request::Store(Operation::Get(&key)), Expected::ValueOf(record))
                }
            }
        };
        make(request, expected)
    }

    #[inline(always)]
    pub(super) fn check(
        &self,
        expected: Expected,
        result: Result<Message<'_>, CallError>,
    ) -> Result<(), Failure> {
        if let (Expected::Window(phase), Self::ShortEcho(windows)) = (expected, self) {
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
        &self,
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
            (Expected::CountAbove(seen), Self::Incr { highest, .. }) => {
                let count = decode::incr(result)?;
                highest.fetch_max(count, Relaxed);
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
    let wrong = |workload: Workload, expected, reply: &[u8]| {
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
    assert!(wrong(
        Workload::Incr { highest: 7.into(), is_one_counter: true },
        Expected::CountAbove(7),
        &7_i64.to_le_bytes()
    ));
    assert!(wrong(Workload::Work(methods::SPIN, [1; 8]), Expected::Request, &[2; 8]));
}
