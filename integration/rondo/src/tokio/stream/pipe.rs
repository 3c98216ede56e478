//! What a stream's halves share with the endpoint that carries it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};

use super::spool::{SHORT, Spool};
use crate::mailbox::{Mail, Mailbox, Work, lock};
use crate::{
    CallError, CloseReason, Context, Headers, Message, Refusal, Reply, StreamEnd, StreamEvent,
    StreamId,
};

/// The last thing that this side has to say. It follows the messages, unless it is `Cancel`.
pub(in crate::tokio) enum Last {
    HalfClose,
    Finish(Reply<'static>),
    Cancel,
}

#[derive(Default)]
struct State {
    stream: Option<StreamId>,
    max_message: usize,
    /// Whether the pipe is in the endpoint's mailbox.
    is_posted: bool,

    outbound: Spool,
    writer: Option<Waker>,
    last: Option<Last>,
    /// Whether the stream takes no more messages from this side.
    is_closed: bool,
    /// What this side will finish with, or the peer has finished with.
    trailers: Headers,

    inbound: Spool,
    reader: Option<Waker>,
    /// Whether the endpoint delivers messages. It does not before the reader has first asked, so
    /// that those which nobody reads stay within the stream's first credit and the endpoint's budget.
    is_flowing: bool,
    is_reader_gone: bool,
    /// Whether the final reply has come. No more can then arrive than is waiting already.
    is_answered: bool,
    is_half_closed: bool,
    end: Option<Result<Message<'static>, CallError>>,
}

/// It holds one spool of messages in each direction, and the reader a third.
pub(in crate::tokio) struct Pipe {
    state: Mutex<State>,
    mailbox: Arc<Mailbox>,
    pub(super) is_opener: bool,
}

/// What the reader has found.
pub(super) enum Read {
    Messages,
    /// No more will come, and the stream has not failed.
    End,
}

/// For the halves.
impl Pipe {
    pub(in crate::tokio) fn new(mailbox: Arc<Mailbox>, is_opener: bool) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), mailbox, is_opener })
    }

    /// Has the endpoint look at the pipe.
    #[inline]
    fn post(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if !std::mem::replace(&mut state.is_posted, true) {
            drop(state);
            self.mailbox.post(Mail::Work(Arc::clone(self) as _));
        }
    }

    /// Waits for room, and then sends the message if there is one.
    #[inline]
    pub(super) fn poll_send(
        self: &Arc<Self>,
        message: &mut Option<Message<'_>>,
        waker: Option<&Waker>,
    ) -> Poll<Result<(), CallError>> {
        // A long copy would keep the endpoint waiting for the lock.
        if let Some(long) = message.take_if(|message| message.len() >= SHORT) {
            *message = Some(long.try_into_owned().ok_or(CallError::Refused(Refusal::WouldBlock))?);
        }
        let mut state = lock(&self.state);
        if state.is_closed {
            return Poll::Ready(Err(state.refusal()));
        } else if let Some(waker) = waker.filter(|_| state.outbound.is_full()) {
            state.writer = Some(waker.clone());
            return Poll::Pending;
        }
        let Some(message) = message.take() else { return Poll::Ready(Ok(())) };
        let (len, limit) = (message.len(), state.max_message);
        if len > limit {
            return Poll::Ready(Err(CallError::Refused(Refusal::TooLarge { len, limit })));
        }
        state.outbound.push(message);
        self.post(state);
        Poll::Ready(Ok(()))
    }

    /// Waits until the stream takes no more messages.
    pub(super) fn poll_closed(&self, waker: &Waker) -> Poll<()> {
        let mut state = lock(&self.state);
        state.writer = Some(waker.clone());
        if state.is_closed { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Waits until the reader can lose no message. Meanwhile a spool of them may arrive unasked.
    pub(super) fn poll_all_received(self: &Arc<Self>, waker: &Waker) -> Poll<()> {
        let mut state = lock(&self.state);
        if state.is_half_closed || state.is_reader_gone || state.end.is_some() {
            return Poll::Ready(());
        }
        state.writer = Some(waker.clone());
        if !state.inbound.is_full() && !std::mem::replace(&mut state.is_flowing, true) {
            self.post(state);
        }
        Poll::Pending
    }

    /// Only the first counts, but a cancellation can still follow a half-close.
    pub(in crate::tokio) fn say_last(self: &Arc<Self>, last: Last) {
        let mut state = lock(&self.state);
        let overrides = matches!(last, Last::Cancel) && self.is_opener;
        if state.end.is_none() && (overrides || !state.is_closed) {
            (state.last, state.is_closed) = (Some(last), true);
            self.post(state);
        }
    }

    /// The opener's sender is gone. Unless it was closed, what it has sent must not pass for all.
    pub(super) fn drop_sender(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if !std::mem::replace(&mut state.is_closed, true) {
            state.last = Some(Last::Cancel);
            self.post(state);
        }
    }

    pub(super) fn set_trailers(&self, trailers: Headers) {
        lock(&self.state).trailers = trailers;
    }

    /// Swaps the messages that have come into `empty`.
    pub(super) fn poll_read(
        self: &Arc<Self>,
        empty: &mut Spool,
        waker: &Waker,
    ) -> Poll<Result<Read, CallError>> {
        let mut state = lock(&self.state);
        let outcome = match &state.end {
            _ if !state.inbound.is_empty() => {
                std::mem::swap(&mut state.inbound, empty);
                Poll::Ready(Ok(Read::Messages))
            }
            _ if state.is_half_closed => return Poll::Ready(Ok(Read::End)),
            Some(Ok(_)) if self.is_opener => return Poll::Ready(Ok(Read::End)),
            // The handler has returned, and some of the opener's messages may have been dropped.
            Some(Ok(_)) => return Poll::Ready(Err(CallError::StreamEnded)),
            Some(Err(error)) => return Poll::Ready(Err(error.clone())),
            None => {
                state.reader = Some(waker.clone());
                Poll::Pending
            }
        };
        if !std::mem::replace(&mut state.is_flowing, true) {
            self.post(state);
        }
        outcome
    }

    /// The final reply, which only one asker gets, and the trailers.
    pub(super) fn take_end(&self) -> (Message<'static>, Headers) {
        let state = &mut *lock(&self.state);
        let reply = state.end.as_mut().and_then(|end| end.as_mut().ok()).map(std::mem::take);
        (reply.unwrap_or_default(), std::mem::take(&mut state.trailers))
    }

    pub(super) fn drop_reader(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        (state.is_reader_gone, state.is_flowing, state.inbound) = (true, true, Spool::default());
        if state.end.is_none() {
            self.post(state);
        }
    }

    /// Joins the pipe to its stream, whose events must go to the result.
    pub(in crate::tokio) fn attach(
        self: &Arc<Self>,
        cx: &mut Context,
        stream: StreamId,
    ) -> Attached {
        let mut state = lock(&self.state);
        (state.stream, state.max_message) = (Some(stream), cx.0.max_stream_message(stream.0));
        serve(state, cx);
        Attached(Arc::clone(self))
    }
}

impl State {
    /// Why a message cannot be sent.
    #[cold]
    fn refusal(&self) -> CallError {
        self.end
            .as_ref()
            .and_then(|end| end.as_ref().err())
            .cloned()
            .unwrap_or(CallError::StreamEnded)
    }

    fn follow_halves(&mut self, cx: &mut Context) {
        let Some(stream) = self.stream else { return };
        if self.is_flowing || self.is_answered {
            cx.resume_stream(stream);
        } else {
            cx.pause_stream(stream);
        }
        if matches!(self.last, Some(Last::Cancel)) {
            return cx.cancel_stream(stream);
        }
        while let Some(sent) = self.outbound.offer_first(|message| cx.send(stream, message)) {
            match sent {
                Ok(()) => {}
                Err(Refusal::WouldBlock) => return,
                // The stream has ended, and its last event is about to say how.
                Err(Refusal::StreamEnded) => return,
                // The peer must not get the later messages without this one.
                Err(_) => return cx.cancel_stream(stream),
            }
        }
        match self.last.take() {
            Some(Last::HalfClose) => cx.half_close(stream),
            Some(Last::Finish(reply)) => cx.finish_stream(stream, reply, &self.trailers),
            _ => {}
        }
    }
}

/// Does at the endpoint what the halves have asked for.
fn serve(mut state: MutexGuard<'_, State>, cx: &mut Context) {
    state.follow_halves(cx);
    let writer = if state.outbound.is_empty() { state.writer.take() } else { None };
    drop(state);
    writer.into_iter().for_each(Waker::wake);
}

fn end(mut state: MutexGuard<'_, State>, result: Result<Message<'static>, CallError>) {
    state.end.get_or_insert(result);
    (state.is_closed, state.outbound, state.stream) = (true, Spool::default(), None);
    wake_both(state);
}

fn wake_both(mut state: MutexGuard<'_, State>) {
    let waiting = [state.writer.take(), state.reader.take()];
    drop(state);
    waiting.into_iter().flatten().for_each(Waker::wake);
}

impl Work for Pipe {
    fn run(self: Arc<Self>, cx: &mut Context) {
        let mut state = lock(&self.state);
        state.is_posted = false;
        serve(state, cx);
    }
}

/// The endpoint's hold on a pipe. If the endpoint goes away first, the stream ends as aborted.
pub(in crate::tokio) struct Attached(Arc<Pipe>);

impl Attached {
    #[inline]
    pub(in crate::tokio) fn handle(&self, cx: &mut Context, event: StreamEvent<'_>) {
        let mut state = lock(&self.0.state);
        let Some(stream) = state.stream else { return };
        match event {
            StreamEvent::Message(_) if state.is_reader_gone => {}
            StreamEvent::Message(message) => {
                state.inbound.push(message);
                if state.inbound.is_full() && !state.is_answered {
                    state.is_flowing = false;
                    cx.pause_stream(stream);
                }
            }
            StreamEvent::HalfClosed => {
                state.is_half_closed = true;
                return wake_both(state);
            }
            StreamEvent::Writable => {
                state.is_answered =
                    self.0.is_opener && cx.check_send(stream) == Err(Refusal::StreamEnded);
                return serve(state, cx);
            }
            StreamEvent::Ended(StreamEnd { result, trailers }) => {
                state.trailers = trailers;
                return end(state, result);
            }
        }
        if let Some(reader) = state.reader.take() {
            drop(state);
            reader.wake();
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let aborted = CallError::SessionEnded { reason: CloseReason::Aborted, may_have_run: true };
        end(lock(&self.0.state), Err(aborted));
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").field("is_opener", &self.is_opener).finish_non_exhaustive()
    }
}
