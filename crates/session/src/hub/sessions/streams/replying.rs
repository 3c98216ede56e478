//! Answering a call with a stream.
//!
//! The call then holds the stream open, as an opening would. So a caller need not know in advance
//! which kind of answer it will get, and a call that gets a plain reply pays nothing for the choice.

use packet_codec::wire::{CallRef, Segment};

use crate::calls::SlotId;
use crate::hub::error::Cause;
use crate::hub::host::Host;
use crate::hub::ids::{Deferred, RequestId, SessionId, StreamId};
use crate::hub::record::Watcher;
use crate::hub::sessions::{Handler, Sessions};
use crate::hub::streams::Side;

impl<H: Host> Sessions<H> {
    /// Answers a deferred request with a stream, of which this side is the acceptor. The caller sends
    /// no messages on it. Its deadline and its cancellation are the stream's from now on.
    ///
    /// # Errors
    /// Hands the request back, still to be [answered](Self::respond), if its caller has gone or takes
    /// no streams, or if `max_served_slots` leaves no slot for the stream's credit to arrive in.
    pub fn respond_with_stream(
        &mut self,
        deferred: Deferred,
        method: u16,
    ) -> Result<StreamId, Deferred> {
        let id @ RequestId { session, slot, .. } = deferred.id;
        let member = self.table.get(session).filter(|_| self.is_awaited(id));
        let call = member.and_then(|member| member.calls.streamable(SlotId::callee(slot)));
        match call.map(Segment::stream_of_call) {
            Some(number)
                if self.streams.find(session, (false, number)).is_none()
                    && self.keep_slot_for_segments(session) =>
            {
                let stream = self.insert_accepted(deferred, (number, method));
                // The caller learns of the stream from its first segment. With none, it would take
                // the final reply and its trailers for a plain reply.
                self.streams[stream].outbox.announce();
                self.visit_soon(stream);
                Ok(stream)
            }
            _ => Err(deferred),
        }
    }

    /// A segment has come for a stream that is not known. If that stream answers one of this side's
    /// calls, it begins here.
    ///
    /// It does so even at the limit of streams that this side may open, since the slots bound its calls
    /// already. Made to wait, it could hold the room that the callee needs to end the other streams.
    #[cold]
    pub(super) fn begin_reply_stream(
        &mut self,
        session: SessionId,
        segment: &Segment,
        handler: &mut dyn Handler<H>,
    ) -> Option<StreamId> {
        let call @ CallRef { slot, .. } = segment.answered_call()?;
        let calls = &mut self.table[session].calls;
        if calls.streamable(SlotId::caller(slot)) != Some(call) {
            return None;
        }
        let record = calls.data_mut(SlotId::caller(slot));
        if record.is_for_stream() || matches!(record.watcher(), Watcher::Cancellation(_)) {
            return None;
        }
        let (tag, method) = (record.tag(), record.method());
        let side = Side::Opener { is_half_closed: true };
        let stream = self.streams.insert((session, slot), (segment.stream, method), side);
        if handler.on_reply_stream(self, tag, stream) {
            self.table[session].calls.data_mut(SlotId::caller(slot)).set_for_stream();
            return Some(stream);
        }
        self.streams.end_call(session, slot);
        self.streams.remove(stream);
        self.fail(session, slot, Cause::UnwantedStream, handler);
        None
    }
}
