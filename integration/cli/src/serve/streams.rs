//! The built-in methods' streams.

use rondo::{AppError, CallInfo, Context, Headers, Message, Refusal, Reply, StreamEvent, StreamId};
use rustc_hash::FxHashMap;

use super::methods::{self, BAD_REQUEST, ECHO, SIZED, WHOAMI};
use crate::pattern::{Pattern, Phase};

/// Checks and counts the messages of a stream of `rondo bench`.
pub(super) struct Sink {
    pattern: Pattern,
    count: u64,
    is_wrong: bool,
}

impl Sink {
    pub(super) fn new(pattern: &Pattern) -> Self {
        Self { pattern: pattern.clone(), count: 0, is_wrong: false }
    }

    #[inline]
    pub(super) fn take(&mut self, message: &[u8]) {
        self.is_wrong |= !self.pattern.matches(Phase::of(self.count), message);
        self.count += 1;
    }

    /// The count, in 64 bits.
    pub(super) fn verdict(&self) -> Result<Vec<u8>, AppError> {
        match self.is_wrong {
            true => Err(AppError::new(BAD_REQUEST, "a message's bytes are wrong")),
            false => Ok(self.count.to_le_bytes().into()),
        }
    }
}

enum Served {
    /// With the message that waits for room, while the stream is paused.
    Echo(Option<Message<'static>>),
    Sink(Sink),
}

/// One thread's open streams. A clone has none.
pub(super) struct Streams {
    open: FxHashMap<StreamId, Served>,
    pattern: Pattern,
}

impl Default for Streams {
    fn default() -> Self {
        Self { open: FxHashMap::default(), pattern: Pattern::plain(0) }
    }
}

impl Clone for Streams {
    fn clone(&self) -> Self {
        Self { open: FxHashMap::default(), pattern: self.pattern.clone() }
    }
}

impl Streams {
    pub(super) fn open(&mut self, cx: &mut Context, stream: StreamId, call: &CallInfo) {
        match call.method() {
            ECHO => _ = self.open.insert(stream, Served::Echo(None)),
            SIZED => _ = self.open.insert(stream, Served::Sink(Sink::new(&self.pattern))),
            WHOAMI => cx.finish_stream(stream, methods::whoami(call), &Headers::new()),
            _ => cx.finish_stream(stream, Reply::no_such_method(), &Headers::new()),
        }
    }

    #[inline]
    pub(super) fn handle(&mut self, cx: &mut Context, stream: StreamId, event: StreamEvent<'_>) {
        match (self.open.get_mut(&stream), event) {
            (Some(Served::Sink(sink)), StreamEvent::Message(message)) => sink.take(&message),
            (Some(Served::Sink(sink)), StreamEvent::HalfClosed) => {
                cx.finish_stream(stream, sink.verdict(), &Headers::new());
            }
            (Some(Served::Echo(waiting)), StreamEvent::Message(message)) => {
                *waiting = echo(cx, stream, message)
            }
            (Some(Served::Echo(waiting)), StreamEvent::Writable) => {
                cx.resume_stream(stream);
                *waiting = waiting.take().and_then(|message| echo(cx, stream, message));
            }
            (Some(Served::Echo(_)), StreamEvent::HalfClosed) => {
                cx.finish_stream(stream, (), &Headers::new())
            }
            (_, StreamEvent::Ended(_)) => _ = self.open.remove(&stream),
            _ => {}
        }
    }
}

/// Sends a message back, or else pauses the stream and gives the message to keep.
fn echo(cx: &mut Context, stream: StreamId, message: Message<'_>) -> Option<Message<'static>> {
    let refused = cx.send(stream, message).err()?;
    if refused.reason != Refusal::WouldBlock {
        cx.cancel_stream(stream);
        return None;
    }
    cx.pause_stream(stream);
    Some(refused.message.into_owned())
}
