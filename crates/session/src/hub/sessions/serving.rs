//! Answering requests, now or later.

use packet_codec::wire::{Label, Status};
use rtt_clock::Instant;

use super::{Request, Sessions};
use crate::calls::SlotId;
use crate::hub::budget::Pool;
use crate::hub::host::Host;
use crate::hub::ids::{Deferred, RequestId, SessionId};
use crate::hub::message::Message;
use crate::hub::record::{INLINE, Watcher};

impl<H: Host> Sessions<H> {
    /// Answers the request of the current callback. The default label means success. An answer over
    /// either side's `max_message` reaches the caller as `REPLY_TOO_LARGE`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn reply(&mut self, request: Request<'_>, label: Label, reply: Message<'_, H::Buffer>) {
        self.is_unanswered = false;
        self.answer(request.session, request.slot, label, reply);
    }

    /// When the caller of the current callback's request gives up, if it has said so.
    pub fn deadline(&self, _: &Request<'_>) -> Option<Instant> {
        (self.deadline != Instant::MAX).then_some(self.deadline)
    }

    /// Puts off the answer to the request of the current callback.
    pub fn defer(&mut self, request: Request<'_>) -> Deferred {
        self.is_unanswered = false;
        self.defer_slot(request.session, request.slot)
    }

    pub(super) fn defer_slot(&mut self, session: SessionId, slot: u16) -> Deferred {
        let member = &mut self.table[session];
        // The count has risen since the slot's last request, so that had another.
        let serial = member.calls.counters().requests;
        let record = member.calls.data_mut(SlotId::callee(slot));
        let charged_bytes = record.defer(serial);
        self.budgets.take(Pool::Deferred, &mut member.share, 1);
        Deferred { id: RequestId { session, slot, serial }, charged_bytes }
    }

    /// Answers a deferred request, as [`reply`](Self::reply) would, if its caller still waits.
    pub fn respond(&mut self, deferred: Deferred, label: Label, reply: Message<'_, H::Buffer>) {
        let Deferred { id, charged_bytes } = deferred;
        for (pool, amount) in [(Pool::Deferred, 1), (Pool::RequestsIn, charged_bytes as usize)] {
            let share = self.table.get_mut(id.session).map(|member| &mut member.share);
            self.budgets.give_back(pool, share, amount);
        }
        if self.is_awaited(id) {
            let member = &mut self.table[id.session];
            let record = member.calls.data_mut(SlotId::callee(id.slot));
            record.set_watcher(Watcher::None);
            self.ready.join(id.session, &mut member.queued);
            self.answer(id.session, id.slot, label, reply);
        }
    }

    /// Whether the caller of a deferred request still waits for its answer.
    pub fn is_awaited(&self, request: RequestId) -> bool {
        let calls = self.table.get(request.session).map(|member| &member.calls);
        calls.and_then(|calls| calls.slot(SlotId::callee(request.slot))).is_some_and(|slot| {
            slot.data().watcher() == Watcher::Responder && slot.data().serial() == request.serial
        })
    }

    /// The session must be ready, as it is while one of its datagrams is read.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn answer(
        &mut self,
        id: SessionId,
        slot: u16,
        label: Label,
        reply: Message<'_, H::Buffer>,
    ) {
        self.overloaded += u64::from(label.status == Status::OVERLOADED);
        match reply {
            Message::Borrowed(bytes) if bytes.len() <= INLINE => {
                self.answer_inline(id, slot, label, bytes);
            }
            reply => self.answer_with_buffer(id, slot, label, reply),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn answer_inline(&mut self, id: SessionId, slot: u16, label: Label, bytes: &[u8]) {
        let member = &mut self.table[id];
        match member.calls.reply(slot, label, bytes.len()) {
            Some(record) => {
                record.release(&mut self.budgets, &mut member.share);
                record.copy_in(bytes);
            }
            None => self.decline(id, slot, Status::REPLY_TOO_LARGE),
        }
    }

    #[inline(never)]
    fn answer_with_buffer(
        &mut self,
        id: SessionId,
        slot: u16,
        label: Label,
        reply: Message<'_, H::Buffer>,
    ) {
        let len = reply.len();
        if len <= INLINE {
            return self.answer_inline(id, slot, label, &reply);
        }
        let member = &mut self.table[id];
        if len > member.calls.max_outgoing() as usize {
            return self.decline(id, slot, Status::REPLY_TOO_LARGE);
        }
        let Ok(buffer) = reply.into_buffer() else {
            return self.decline(id, slot, Status::UNANSWERED);
        };
        if let Some(record) = member.calls.reply(slot, label, len) {
            record.release(&mut self.budgets, &mut member.share);
            record.hold(buffer, Pool::RepliesOut, &mut self.budgets, &mut member.share);
        }
    }

    /// Answers with a status alone.
    #[cold]
    pub(super) fn decline(&mut self, id: SessionId, slot: u16, status: Status) {
        self.overloaded += u64::from(status == Status::OVERLOADED);
        let (member, label) = (&mut self.table[id], Label { status, code: 0 });
        if let Some(record) = member.calls.reply(slot, label, 0) {
            record.release(&mut self.budgets, &mut member.share);
        }
    }
}
