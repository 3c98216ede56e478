//! The requests that open a stream, and those that bring its segments.

use packet_codec::wire::{Headers, Segment, SegmentKind, Status};
use rtt_clock::Instant;

use crate::hub::budget::Pool;
use crate::hub::error::Cause;
use crate::hub::host::Host;
use crate::hub::ids::{Deferred, RequestId, SessionId, StreamId};
use crate::hub::message::{Message, shortened};
use crate::hub::sessions::{Handler, Opening, Sessions};
use crate::hub::streams::{Arrival, Side};

impl<H: Host> Sessions<H> {
    /// Makes the stream that a request opens, and hands it to the handler.
    pub(in crate::hub::sessions) fn accept_stream(
        &mut self,
        (session, slot): (SessionId, u16),
        (method, deadline): (u16, Instant),
        message: &[u8],
        handler: &mut dyn Handler<H>,
    ) {
        let opening = Headers::split(message)
            .and_then(|(number, headers)| {
                Some((u64::from_le_bytes(*number.first_chunk()?), headers))
            })
            .filter(|&(number, _)| self.streams.find(session, (false, number)).is_none());
        let Some((number, headers)) = opening else {
            return self.decline(session, slot, Status::BAD_REQUEST);
        };
        if !self.keep_slot_for_segments(session) {
            return self.decline(session, slot, Status::OVERLOADED);
        }
        let deferred = self.defer_slot(session, slot);
        let stream = self.insert_accepted(deferred, (number, method));
        let deadline = (deadline != Instant::MAX).then_some(deadline);
        handler.on_stream_open(self, Opening { stream, method, headers, deadline });
    }

    /// Whether one more of the peer's calls may hold a stream open. Streams that took every slot
    /// which the budget gives their session could never move.
    pub(super) fn keep_slot_for_segments(&mut self, session: SessionId) -> bool {
        let (held, member) = (self.streams.accepted_len(session) + 1, &mut self.table[session]);
        let may_add = |index| self.budgets.take_slots(&mut member.share, index, 1);
        member.calls.keep_slot_for_segments(held, may_add)
    }

    /// Makes the stream, with this number and method, that a deferred request holds open.
    pub(super) fn insert_accepted(&mut self, mut deferred: Deferred, name: (u64, u16)) -> StreamId {
        let RequestId { session, slot, .. } = deferred.id;
        // The request is not kept, and its charge could keep the stream's own segments out for good.
        let charged = core::mem::take(&mut deferred.charged_bytes) as usize;
        self.budgets.give_back(Pool::RequestsIn, Some(&mut self.table[session].share), charged);
        let side = Side::Acceptor { deferred: Some(deferred), last: None };
        self.streams.insert((session, slot), name, side)
    }

    /// Stores a segment, and gives the status to answer it with. The answer says only that it has
    /// arrived. If it waited for the reader, a slow one would hold the session's slots.
    pub(in crate::hub::sessions) fn handle_segment(
        &mut self,
        session: SessionId,
        code: u16,
        message: Message<'_, H::Buffer>,
        handler: &mut dyn Handler<H>,
    ) -> Status {
        let Some((segment, payload)) = Segment::split(code, &message) else {
            return Status::BAD_REQUEST;
        };
        let (len, key) = (payload.len(), (!segment.is_from_opener, segment.stream));
        let id = self.streams.find(session, key);
        let id = id.or_else(|| self.begin_reply_stream(session, &segment, handler));
        let Some(id) = id.filter(|&id| self.streams[id].end.is_none()) else {
            // The stream has ended, which its sender will learn, or this has overtaken its opening.
            // Unlike other answers, `CLOSING` does not keep a session from closing.
            let is_draining = self.table[session].calls.is_draining();
            return if is_draining { Status::CLOSING } else { Status::NO_SUCH_STREAM };
        };
        self.visit_soon(id);
        if segment.kind == SegmentKind::Credit {
            self.streams[id].outbox.raise_limit(segment.offset);
            return Status::OK;
        }
        let is_allowed = segment.kind != SegmentKind::HalfClose || segment.is_from_opener;
        let (Arrival::Adds(bytes), true) =
            (self.streams[id].inbox.judge(&segment, len), is_allowed)
        else {
            self.fail_stream(id, Cause::BrokenStream);
            return Status::BAD_REQUEST;
        };
        match shortened(message, len).and_then(|payload| payload.into_buffer().ok()) {
            Some(payload) if self.streams.take_unread(session, bytes) => {
                self.streams[id].inbox.insert(&segment, len, payload);
                Status::OK
            }
            _ => Status::OVERLOADED,
        }
    }
}
