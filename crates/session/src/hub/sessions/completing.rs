//! Ending calls: with their replies, or with failures of this side's making.

use packet_codec::wire::{Label, RequestKind, Status, Whole};
use rtt_clock::Nanos;

use super::{Handler, Sessions};
use crate::calls::{Rejection, Role, SlotId};
use crate::hub::error::{Cause, Failure};
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::message::Message;
use crate::hub::record::{Record, Watcher};

impl<H: Host> Sessions<H> {
    /// A reply in one frame.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::hub) fn handle_reply(
        &mut self,
        id: SessionId,
        reply: &Whole<'_>,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        let record = self.table[id].calls.handle_reply(reply)?.data();
        let (tag, is_clear) = (record.tag(), record.is_clear());
        let mut label = reply.label;
        if !is_clear {
            if label.status == Status::EXPIRED && self.has_time_left(id, reply.call.slot) {
                // The callee's clock has jumped, or the timeout was lengthened. It is a refusal.
                label.status = Status::OVERLOADED;
            }
            #[cfg(feature = "alloc")]
            if self.is_for_stream(id, reply.call.slot) {
                self.handle_stream_reply(
                    (id, reply.call.slot),
                    label,
                    Message::Borrowed(reply.bytes),
                );
                return Ok(());
            }
            self.clear_call(id, reply.call.slot);
        }
        self.complete((id, reply.call.slot), tag, label, Message::Borrowed(reply.bytes), handler);
        Ok(())
    }

    #[cfg(feature = "alloc")]
    #[inline]
    fn is_for_stream(&mut self, id: SessionId, slot: u16) -> bool {
        self.table[id].calls.data_mut(SlotId::caller(slot)).is_for_stream()
    }

    #[cold]
    fn has_time_left(&mut self, id: SessionId, slot: u16) -> bool {
        let watcher = self.table[id].calls.data_mut(SlotId::caller(slot)).watcher();
        matches!(watcher, Watcher::Deadline(timer) if self.timers.time_left(timer, self.now) > Nanos::ZERO)
    }

    /// The last fragment of a reply has been stored.
    #[inline(never)]
    pub(super) fn handle_reassembled_reply(
        &mut self,
        (id, slot): (SessionId, u16),
        label: Label,
        reply: H::Buffer,
        handler: &mut impl Handler<H>,
    ) {
        #[cfg(feature = "alloc")]
        if self.is_for_stream(id, slot) {
            return self.handle_stream_reply((id, slot), label, Message::Owned(reply));
        }
        let tag = self.clear_call(id, slot).tag();
        self.complete((id, slot), tag, label, Message::Owned(reply), handler);
    }

    /// Hands a reply to the handler. Its slot has just been freed, and its record cleared.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn complete(
        &mut self,
        call: (SessionId, u16),
        tag: H::Tag,
        label: Label,
        reply: Message<'_, H::Buffer>,
        handler: &mut impl Handler<H>,
    ) {
        if label.status == Status::OK && reply.len() <= self.settings.max_message as usize {
            handler.on_completion(self, tag, Ok(reply));
        } else {
            self.complete_unsuccessful(call, label, reply, handler);
        }
    }

    #[cold]
    fn complete_unsuccessful(
        &mut self,
        (id, slot): (SessionId, u16),
        label: Label,
        detail: Message<'_, H::Buffer>,
        handler: &mut impl Handler<H>,
    ) {
        let calls = &self.table[id].calls;
        let Some(slot) = calls.slot(SlotId::caller(slot)) else { return };
        let cause = Cause::of_reply(label, slot.len(), calls.max_outgoing());
        let detail = if matches!(cause, Cause::Answered(_)) { detail } else { Message::default() };
        let (tag, method) = (slot.data().tag(), slot.data().method());
        let failure = Failure { cause, may_have_run: !label.status.is_refusal(), method, detail };
        handler.on_completion(self, tag, Err(failure));
    }

    /// Lets go of the buffer and the timer of a call that has ended.
    #[inline(never)]
    pub(super) fn clear_call(&mut self, id: SessionId, slot: u16) -> &Record<H> {
        let member = &mut self.table[id];
        let record = member.calls.data_mut(SlotId::caller(slot));
        record.release(&mut self.budgets, &mut member.share);
        if let Watcher::Deadline(timer) | Watcher::Cancellation(timer) =
            record.set_watcher(Watcher::None)
        {
            self.timers.cancel(timer);
        }
        record
    }

    /// Ends the call in a slot without its reply, if the slot holds one.
    #[cold]
    pub(super) fn fail(
        &mut self,
        id: SessionId,
        slot: u16,
        cause: Cause,
        handler: &mut (impl Handler<H> + ?Sized),
    ) {
        let member = &mut self.table[id];
        let Some(was_sent) = member.calls.cancel(slot) else { return };
        self.ready.join(id, &mut member.queued);
        let nothing_ran = matches!(cause, Cause::SessionEnded(reason) if reason.nothing_ran());
        let may_have_run = was_sent && !nothing_ran;
        #[cfg(feature = "alloc")]
        if self.is_for_stream(id, slot) {
            return self.handle_stream_failure((id, slot), cause, may_have_run);
        }
        let record = self.clear_call(id, slot);
        let (tag, method, detail) = (record.tag(), record.method(), Message::default());
        let failure = Failure { cause, may_have_run, method, detail };
        handler.on_completion(self, tag, Err(failure));
    }

    /// Fails every call of a session that has ended.
    pub(in crate::hub) fn fail_all(
        &mut self,
        id: SessionId,
        cause: Cause,
        handler: &mut impl Handler<H>,
    ) {
        for slot in 0..self.table[id].calls.slots_allocated(Role::Caller) {
            self.fail(id, slot, cause, handler);
        }
    }

    /// Fails the calls, made before the handshake, that the peer's limits and features turn out to forbid.
    pub(in crate::hub) fn fail_calls_over_limits(
        &mut self,
        id: SessionId,
        handler: &mut impl Handler<H>,
    ) {
        for slot in 0..self.table[id].calls.slots_allocated(Role::Caller) {
            let calls = &self.table[id].calls;
            let Some(call) = calls.slot(SlotId::caller(slot)) else { break };
            let (len, limit) = (call.len(), calls.max_outgoing());
            if calls.check_kind(RequestKind::of(call.label())).is_err() {
                self.fail(id, slot, Cause::Unsupported, handler);
            } else if len > limit {
                self.fail(id, slot, Cause::RequestTooLarge { len, limit }, handler);
            } else if slot >= calls.slot_limit() {
                self.fail(id, slot, Cause::NoSlot, handler);
            }
        }
        #[cfg(feature = "alloc")]
        self.start_streams_of(id);
    }
}
