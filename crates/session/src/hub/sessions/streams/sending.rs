//! Sending a stream's segments as calls, and reading their answers.

use packet_codec::wire::{Segment, Status};

use super::longest_message;
use crate::calls::CallRefusal;
use crate::hub::budget::Pool;
use crate::hub::error::Cause;
use crate::hub::host::Host;
use crate::hub::ids::{SessionId, StreamId};
use crate::hub::message::joined;
use crate::hub::sessions::Sessions;
use crate::hub::streams::{Purpose, Sealed};

impl<H: Host> Sessions<H> {
    /// Starts a call for each segment that may go now.
    pub(super) fn send_segments(&mut self, id: StreamId) {
        while let Some(member) = self.table.get_mut(id.session).filter(|m| m.calls.has_streams()) {
            let stream = &mut self.streams[id];
            let has_segment = stream.owes_credit || stream.outbox.has_segment();
            if !has_segment || stream.end.is_some() || stream.is_backing_off {
                return;
            }
            match member.calls.check_segment() {
                Ok(()) => {}
                Err(CallRefusal::NoSlot) => return self.streams.await_slot(id),
                Err(_) => return self.streams.back_off(id, self.now),
            }
            if core::mem::take(&mut stream.wants_low_slot) {
                // The slot that was freed last is the very one that was refused.
                member.calls.prefer_low_slots();
            }
            let (credit, limit) = (stream.credit(), member.calls.max_outgoing());
            let next = if stream.owes_credit {
                let (code, len, offset) = (credit.code(), Segment::TRAILER_LEN, credit.offset);
                let buffer = joined(&[&credit.trailer()]);
                stream.owes_credit = buffer.is_none();
                buffer.map(|buffer| (Purpose::Credit, Sealed { code, len, offset, buffer }))
            } else {
                let before = stream.outbox.held();
                let sealed = stream.outbox.next_segment(credit, limit as usize);
                let freed = before - stream.outbox.held();
                self.budgets.give_back(Pool::RequestsOut, Some(&mut member.share), freed);
                sealed.map(|sealed| {
                    (Purpose::Data { len: sealed.len, offset: sealed.offset }, sealed)
                })
            };
            let Some((purpose, Sealed { code, len, buffer, .. })) = next else {
                return self.streams.back_off(id, self.now);
            };
            if len > limit as usize {
                // The limit has no room even for a trailer.
                return self.fail_stream(id, Cause::BrokenStream);
            }
            let (slot, serial, record) = member.calls.call_segment(code, len);
            record.begin_call(H::Tag::default(), serial, code);
            record.hold(buffer, Pool::RequestsOut, &mut self.budgets, &mut member.share);
            record.set_for_stream();
            self.ready.join(id.session, &mut member.queued);
            self.streams.note_call(id, slot, purpose);
        }
    }

    /// A segment's call has ended with `status`. `sent` is its code and its request, if the record
    /// still held that.
    pub(super) fn handle_segment_answer(
        &mut self,
        (id, purpose): (StreamId, Purpose),
        status: Status,
        (code, sent): (u16, Option<H::Buffer>),
    ) {
        let (stream, member) = (&mut self.streams[id], &mut self.table[id.session]);
        member.calls.end_segment();
        // A refusal means that the segment was not stored, so sending it again cannot repeat it.
        let may_repeat = status.is_refusal() && status != Status::BAD_REQUEST && sent.is_some();
        let repeats = may_repeat && stream.end.is_none();
        if let Purpose::Data { len, offset } = purpose {
            let refused =
                sent.filter(|_| repeats).map(|buffer| Sealed { code, len, offset, buffer });
            self.budgets.take(Pool::RequestsOut, &mut member.share, if repeats { len } else { 0 });
            stream.outbox.handle_answer(refused);
        } else {
            stream.owes_credit |= repeats;
        }
        if status == Status::OK {
            stream.reset_pause();
        } else if repeats {
            stream.wants_low_slot |= status == Status::OVERLOADED;
            self.streams.back_off(id, self.now);
        } else if stream.end.is_none() {
            self.fail_stream(id, Cause::BrokenStream);
        }
        self.offer_slot(id.session);
        self.visit_soon(id);
    }

    /// Lets the streams that wait for a slot have those that are free, in turn.
    fn offer_slot(&mut self, session: SessionId) {
        while self.table[session].calls.check_segment() != Err(CallRefusal::NoSlot)
            && let Some(id) = self.streams.next_awaiting_slot(session)
        {
            self.send_segments(id);
            self.visit_soon(id);
        }
    }

    /// The handshake has ended, so segments can go. A stream with a message that proves to be over the
    /// peer's limit fails here, before its opening leaves: that cause says that nothing ran.
    pub(in crate::hub::sessions) fn start_streams_of(&mut self, session: SessionId) {
        let limit = longest_message(self.table[session].calls.max_outgoing());
        for id in self.streams.ids(Some(session)) {
            let len = self.streams[id].outbox.longest_message() as u32;
            if len > limit {
                for slot in self.streams.calls_of(id) {
                    self.fail(session, slot, Cause::RequestTooLarge { len, limit }, &mut ());
                }
            }
            self.visit_soon(id);
        }
    }
}
