//! Taking requests in, running their handlers, and letting go of them.

use core::marker::PhantomData;

use packet_codec::wire::{CallRef, RequestKind, Status, Whole};
use rtt_clock::{Instant, Nanos};

use super::{Event, Handler, Request, Sessions};
use crate::calls::{Rejection, Role, SlotId, State};
use crate::hub::budget::Pool;
use crate::hub::device::Device;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::{RequestId, SessionId};
use crate::hub::message::{Buffer, Message};
use crate::hub::record::Watcher;

/// Looking for stalled requests visits every session, so it is done no more often than this.
const EVICTION_INTERVAL: Nanos = Nanos::from_millis(10);

/// A request that has arrived whole, and has taken its slot.
pub(super) struct Arrived<'a, H: Host> {
    pub(super) call: (SessionId, u16),
    pub(super) kind: RequestKind,
    pub(super) method: u16,
    pub(super) body: Message<'a, H::Buffer>,
    /// `Instant::MAX` unless a `DEADLINE` came with it.
    pub(super) deadline: Instant,
}

impl<H: Host> Sessions<H> {
    /// A request in one frame. `device` lends its clock.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::hub) fn handle_request(
        &mut self,
        id: SessionId,
        (request, deadline): (&Whole<'_>, Instant),
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        let (member, slot) = (&mut self.table[id], request.call.slot);
        let Some(record) = member.calls.handle_routine_request(request) else {
            // A copy, so that the usual request can stay in registers.
            return self.handle_other_request(id, (&{ *request }, deadline), device, handler);
        };
        let (method, body) = (request.label.code, Message::Borrowed(request.bytes));
        if record.is_clear()
            && deadline == Instant::MAX
            && self.budgets.can_serve(&member.share)
            && self.stopwatch.may_skip(method, &self.now, device)
        {
            self.run((id, slot), method, body, handler);
        } else {
            core::hint::cold_path();
            let kind = RequestKind::PLAIN;
            let arrived = Arrived { call: (id, slot), kind, method, body, deadline };
            self.vacate_and_serve(arrived, None, device, handler);
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn handle_other_request(
        &mut self,
        id: SessionId,
        (request, deadline): (&Whole<'_>, Instant),
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        let (member, slot) = (&mut self.table[id], request.call.slot);
        let may_grow = |more| self.budgets.take_slots(&mut member.share, slot, more);
        let refusal = member.calls.handle_request(request, may_grow)?;
        let (method, body) = (request.label.code, Message::Borrowed(request.bytes));
        let kind = RequestKind::of(request.label);
        let arrived = Arrived { call: (id, slot), kind, method, body, deadline };
        self.vacate_and_serve(arrived, refusal, device, handler);
        Ok(())
    }

    #[inline(never)]
    fn vacate_and_serve(
        &mut self,
        request: Arrived<'_, H>,
        refusal: Option<Status>,
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) {
        let (id, slot) = request.call;
        match self.make_way(request.call, request.kind, refusal, handler) {
            Some(status) => self.decline(id, slot, status),
            None => self.serve(request, device, handler),
        }
    }

    /// Runs a request now or later, unless the budgets could not hold its answer.
    #[inline(never)]
    pub(super) fn serve(
        &mut self,
        request: Arrived<'_, H>,
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) {
        let ((id, slot), is_plain) = (request.call, request.kind == RequestKind::PLAIN);
        let request =
            if is_plain { Some(request) } else { self.serve_without_handler(request, handler) };
        let Some(request) = request else { return };
        if !self.budgets.can_serve(&self.table[id].share) {
            self.decline(id, slot, Status::OVERLOADED);
        } else if is_plain
            && request.deadline == Instant::MAX
            && self.stopwatch.may_skip(request.method, &self.now, device)
        {
            self.run(request.call, request.method, request.body, handler);
        } else {
            self.serve_by_the_clock(request, device, handler);
        }
    }

    /// Runs a request's handler, which can ask for its deadline.
    #[inline(never)]
    pub(super) fn run_arrived(&mut self, request: Arrived<'_, H>, handler: &mut impl Handler<H>) {
        self.deadline = request.deadline;
        match request.kind {
            RequestKind::PLAIN => self.run(request.call, request.method, request.body, handler),
            _ => self.run_extended(request, handler),
        }
        self.deadline = Instant::MAX;
    }

    /// Runs a request's handler, and answers for one that does not.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn run(
        &mut self,
        (session, slot): (SessionId, u16),
        method: u16,
        body: Message<'_, H::Buffer>,
        handler: &mut (impl Handler<H> + ?Sized),
    ) {
        self.is_unanswered = true;
        handler.on_request(self, Request { session, slot, method, callback: PhantomData }, body);
        if self.is_unanswered {
            self.decline(session, slot, Status::UNANSWERED);
        }
    }

    /// Finds room for a request that has been announced, or refuses it. Says which.
    pub(super) fn admit_request(
        &mut self,
        (id, slot): (SessionId, u16),
        (kind, len): (RequestKind, u32),
        refusal: Option<Status>,
        handler: &mut impl Handler<H>,
    ) -> bool {
        let refusal = self.make_way((id, slot), kind, refusal, handler);
        let has_room = |sessions: &Self| {
            sessions.budgets.has_room(Pool::RequestsIn, &sessions.table[id].share, len as usize)
        };
        if refusal.is_none() && !has_room(self) {
            self.evict_stalled_requests();
        }
        if refusal.is_none()
            && has_room(self)
            && let Some(buffer) = H::Buffer::with_len(len as usize)
            && let member = &mut self.table[id]
            && member.calls.admit(SlotId::callee(slot))
        {
            if member.share.of(Pool::RequestsIn) == 0 {
                member.progress.start(self.now);
            }
            let record = member.calls.data_mut(SlotId::callee(slot));
            record.expect(buffer, Pool::RequestsIn, &mut self.budgets, &mut member.share);
            return true;
        }
        self.decline(id, slot, refusal.unwrap_or(Status::OVERLOADED));
        false
    }

    /// Refuses the requests that hold room in the budget and have stopped arriving.
    fn evict_stalled_requests(&mut self) {
        if self.now < self.next_eviction {
            return;
        }
        self.next_eviction = self.now + EVICTION_INTERVAL;
        let mut cursor = 0;
        while let Some(id) = self.table.next_from(&mut cursor) {
            let member = &mut self.table[id];
            if member.share.of(Pool::RequestsIn) == 0 || !member.progress.has_stalled(self.now) {
                continue;
            }
            self.ready.join(id, &mut member.queued);
            for index in 0..member.calls.slots_allocated(Role::Callee) {
                let member = &self.table[id];
                let slot = member.calls.slot(SlotId::callee(index));
                if slot.is_some_and(|slot| slot.state() == State::Receiving) {
                    self.host.log(member.peer, Notice::Evicted);
                    self.decline(id, index, Status::OVERLOADED);
                }
            }
        }
    }

    /// A `CANCEL`.
    pub(in crate::hub) fn handle_cancel(
        &mut self,
        id: SessionId,
        call: CallRef,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        let member = &mut self.table[id];
        let may_grow = |more| self.budgets.take_slots(&mut member.share, call.slot, more);
        match member.calls.handle_cancel(call, may_grow) {
            Ok(()) => self.vacate(id, call.slot, handler),
            // The call can never run now, which is all that its cancellation needs.
            Err(Rejection::NoRoom) => {}
            Err(rejection) => return Err(rejection),
        }
        Ok(())
    }

    /// The `settled` field of a `PING`.
    pub(in crate::hub) fn handle_settled(
        &mut self,
        id: SessionId,
        settled: u64,
        handler: &mut impl Handler<H>,
    ) -> Result<(), Rejection> {
        if self.table[id].calls.handle_settled(settled)? {
            self.forget_served(id, handler);
        }
        Ok(())
    }

    /// Clears a slot's record for a new request, and gives the status to refuse that with, if any.
    fn make_way(
        &mut self,
        (id, slot): (SessionId, u16),
        kind: RequestKind,
        refusal: Option<Status>,
        handler: &mut impl Handler<H>,
    ) -> Option<Status> {
        self.vacate(id, slot, handler);
        // On hearing that the slot's last request was abandoned, the handler may end the session.
        refusal.or(self.table[id].calls.is_closed_to(kind).then_some(Status::CLOSING))
    }

    /// Clears the record of a served slot whose call is over.
    #[inline(never)]
    fn vacate(&mut self, session: SessionId, slot: u16, handler: &mut impl Handler<H>) {
        let member = &mut self.table[session];
        let record = member.calls.data_mut(SlotId::callee(slot));
        record.release(&mut self.budgets, &mut member.share);
        match record.set_watcher(Watcher::None) {
            Watcher::Responder => {
                let request = RequestId { session, slot, serial: record.serial() };
                #[cfg(feature = "alloc")]
                if self.abandon_stream(session, slot) {
                    return;
                }
                handler.on_event(self, Event::Abandoned(request));
            }
            Watcher::RunQueue { stay, .. } => {
                let request = stay.waiting(record.method(), self.now);
                self.triage.note_waste(request, self.run_queue_len, self.now);
            }
            _ => {}
        }
    }

    /// Frees every served slot. Only a raised floor, or the end of the peer's session, makes that
    /// safe.
    #[cold]
    pub(in crate::hub) fn forget_served(&mut self, id: SessionId, handler: &mut impl Handler<H>) {
        let slots = self.table[id].calls.slots_allocated(Role::Callee);
        (0..slots).for_each(|slot| self.vacate(id, slot, handler));
        let member = &mut self.table[id];
        member.calls.forget_served();
        self.budgets.give_back(Pool::ServedSlots, Some(&mut member.share), slots.into());
    }
}
