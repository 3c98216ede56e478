//! The workload `stream` with callbacks: streams that send as fast as they take messages.

use rondo::{CallError, CallOptions, Context, Refusal, SessionId, StreamEvent, StreamId};
use rustc_hash::FxHashMap;

use super::generator::Tally;
use super::workload::{Failure, Upload};
use crate::serve::methods;

/// The open streams, and how many messages each has sent.
#[derive(Default)]
pub(super) struct Streamer(FxHashMap<StreamId, u64>);

impl Streamer {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `left` is how many more messages all the streams are to send.
    pub(super) fn open(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        upload: &Upload,
        left: &mut u64,
    ) -> Result<(), Failure> {
        let stream = cx
            .open_stream(session, methods::SIZED, &CallOptions::new())
            .map_err(CallError::Refused)?;
        send(cx, stream, self.0.entry(stream).or_default(), upload, left)
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context,
        (stream, event): (StreamId, StreamEvent<'_>),
        (upload, left): (&Upload, &mut u64),
        tally: &mut Tally,
    ) {
        let Some(sent) = self.0.get_mut(&stream) else { return };
        let outcome = match event {
            StreamEvent::Writable => send(cx, stream, sent, upload, left),
            StreamEvent::Ended(end) => {
                let sent = self.0.remove(&stream).unwrap_or_default();
                Upload::check(sent, end.result).map(|()| tally.calls += sent)
            }
            _ => Ok(()),
        };
        outcome.unwrap_or_else(|failure| tally.fail(failure));
    }
}

fn send(
    cx: &mut Context,
    stream: StreamId,
    sent: &mut u64,
    upload: &Upload,
    left: &mut u64,
) -> Result<(), Failure> {
    while *left > 0 {
        match cx.send(stream, upload.message(*sent)) {
            Ok(()) => (*sent, *left) = (*sent + 1, *left - 1),
            Err(refused)
                if matches!(refused.reason, Refusal::WouldBlock | Refusal::StreamEnded) =>
            {
                return Ok(());
            }
            Err(refused) => {
                cx.cancel_stream(stream);
                return Err(CallError::from(refused).into());
            }
        }
    }
    cx.half_close(stream);
    Ok(())
}
