//! Keeping the hub responsive behind slow handlers.
//!
//! A handler normally runs while its datagram is read. Once handlers have kept the hub from its
//! peers for a [`SLICE`], at a stretch or by taking most of its time, further requests are only
//! stored and acknowledged. They then run a slice at a time, a request of each session in turn,
//! with the network served in between.

use packet_codec::wire::Status;
use rtt_clock::{Instant, Nanos};

use super::requests::Arrived;
use super::{Handler, Sessions};
use crate::calls::SlotId;
use crate::hub::budget::Pool;
use crate::hub::device::Device;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::message::Message;
use crate::hub::record::{INLINE, Stay, Watcher};
use crate::hub::triage::Waiting;

/// How long handlers may run before the network has its turn. One that has started is not stopped.
pub(in crate::hub) const SLICE: Nanos = Nanos::from_millis(1);
/// A method that has once run within this time is not timed at each call.
const QUICK: Nanos = Nanos::from_micros(20);
/// How many calls of such methods run between two readings of the clock.
const UNTIMED_CALLS: u8 = 15;

/// Says which handlers to time, as reading the clock would be a large part of a small call.
#[derive(Debug, Default)]
pub(super) struct Stopwatch {
    /// Each quick method as `method | 31`, at `method % 32`. None counts as quick while there is a
    /// run queue.
    quick: [u16; 32],
    untimed_left: u8,
    /// Slow handlers have lately taken over half of the time, by as much as this lies ahead.
    even_at: Instant,
}

impl Stopwatch {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_quick(&self, method: u16) -> bool {
        self.quick[usize::from(method % 32)] == method | 31
    }

    /// Whether a handler may run at once and untimed, in a burst that was picked up at `since`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn may_skip(
        &mut self,
        method: u16,
        since: &Instant,
        device: &mut impl Device,
    ) -> bool {
        if !self.is_quick(method) {
            return false;
        } else if self.untimed_left == 0 {
            return self.count_anew(*since, device);
        }
        self.untimed_left -= 1;
        true
    }

    #[cold]
    fn count_anew(&mut self, since: Instant, device: &mut impl Device) -> bool {
        let has_time = self.has_time(since, device.now().unwrap_or(since));
        self.untimed_left = if has_time { UNTIMED_CALLS } else { 0 };
        has_time
    }

    /// Whether handlers may go on before the network has its turn.
    fn has_time(&self, since: Instant, now: Instant) -> bool {
        now - since <= SLICE && self.even_at - now <= SLICE
    }

    fn note_run(&mut self, method: u16, started: Instant, ended: Instant) {
        if ended - started < QUICK {
            self.quick[usize::from(method % 32)] = method | 31;
        } else {
            self.charge(started, ended);
        }
    }

    /// A slow handler has run, so the network is owed as much time. Old debts lapse.
    pub(super) fn charge(&mut self, started: Instant, ended: Instant) {
        let took = ended - started;
        self.even_at = (self.even_at.max(started) + took * 2).min(ended + took.max(SLICE * 2));
    }
}

impl<H: Host> Sessions<H> {
    /// Runs a request if there is still time for that, and else adds it to the run queue.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn serve_by_the_clock(
        &mut self,
        request: Arrived<'_, H>,
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) {
        let (started, method) = (device.now().unwrap_or(self.now), request.method);
        if started >= request.deadline {
            self.decline(request.call.0, request.call.1, Status::EXPIRED);
        } else if !self.stopwatch.has_time(self.now, started) || !self.run_queue.is_empty() {
            self.put_in_run_queue(request, started);
        } else {
            self.run_arrived(request, handler);
            if !self.stopwatch.is_quick(method) {
                self.stopwatch.note_run(method, started, device.now().unwrap_or(started));
            }
        }
    }

    #[cold]
    fn put_in_run_queue(&mut self, request: Arrived<'_, H>, now: Instant) {
        let Arrived { call: (id, slot), kind, method, body, deadline } = request;
        let (member, len) = (&mut self.table[id], body.len());
        let record = member.calls.data_mut(SlotId::callee(slot));
        match body {
            // It came in fragments, and is charged already.
            Message::Owned(buffer) => record.restore_buffer(buffer),
            Message::Borrowed(bytes) if len <= INLINE => record.copy_in(bytes),
            Message::Borrowed(_) => {
                let has_room = self.budgets.has_room(Pool::RequestsIn, &member.share, len);
                let Some(Ok(buffer)) = has_room.then(|| body.into_buffer()) else {
                    let request = Waiting { method, since: now, deadline };
                    self.triage.note_waste(request, self.run_queue_len, now);
                    return self.decline(id, slot, Status::OVERLOADED);
                };
                record.expect(buffer, Pool::RequestsIn, &mut self.budgets, &mut member.share);
            }
        }
        let is_in_turn = member.calls.push_waiting(slot, len as u32);
        let record = member.calls.data_mut(SlotId::callee(slot));
        record.begin_waiting((kind, method), Stay::new(now, deadline), is_in_turn);
        if self.run_queue.is_empty() {
            self.triage.note_idle(now);
            self.run_queue_len = 0;
        }
        self.run_queue_len += usize::from(is_in_turn);
        self.run_queue.join(id, &mut member.queued);
        self.stopwatch.quick = Default::default();
    }

    /// Takes a session's requests out of the count, as they will never run.
    pub(in crate::hub) fn forget_run_queue(&mut self, id: SessionId) {
        let member = &mut self.table[id];
        self.run_queue_len = self.run_queue_len.saturating_sub(member.calls.waiting_len());
        self.run_queue.bar(id, &mut member.queued);
    }

    /// Whether the datagrams that wait should be read before more of the run queue runs. They have as
    /// long as the last handlers took, so neither a run queue nor a flood keeps the other waiting.
    pub(in crate::hub) fn owes_the_network(&self) -> bool {
        self.now < self.stopwatch.even_at
    }

    /// Runs the next request of the first session in the run queue, after refusing those before it
    /// that are not worth running. The session then goes to the back.
    pub(in crate::hub) fn serve_run_queue(
        &mut self,
        id: SessionId,
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) {
        self.run_queue.pop(&mut self.table[id].queued);
        while let Some((slot, len)) = self.table[id].calls.pop_waiting() {
            if self.serve_waiting((id, slot), len as usize, device, handler) {
                break;
            }
        }
        let member = &mut self.table[id];
        if member.calls.waiting_len() > 0 {
            self.run_queue.join(id, &mut member.queued);
        }
        self.ready.join(id, &mut member.queued);
    }

    /// Says whether a handler ran.
    fn serve_waiting(
        &mut self,
        call @ (id, slot): (SessionId, u16),
        len: usize,
        device: &mut impl Device,
        handler: &mut impl Handler<H>,
    ) -> bool {
        let (member, now) = (&mut self.table[id], self.now);
        self.run_queue_len = self.run_queue_len.saturating_sub(1);
        let others = self.run_queue_len;
        let record = member.calls.data_mut(SlotId::callee(slot));
        // A request that was cancelled leaves its entry behind.
        let Watcher::RunQueue { stay, is_in_turn, kind } = record.watcher() else { return false };
        if !is_in_turn && self.triage.is_shedding(now) {
            // If it ran now, the stale requests behind it would not be refused.
            record.set_watcher(Watcher::RunQueue { stay, is_in_turn: true, kind });
            member.calls.push_waiting(slot, len as u32);
            self.run_queue_len += 1;
            return false;
        }
        record.set_watcher(Watcher::None);
        let request @ Waiting { method, deadline, .. } = stay.waiting(record.method(), now);
        let refusal = self.triage.refusal(request, others, now);
        let lacks_room = !self.budgets.can_serve(&member.share);
        if let Some(status) = refusal.or(lacks_room.then_some(Status::OVERLOADED)) {
            self.decline(id, slot, status);
            return false;
        }
        let inline = record.inline();
        let body = match &inline {
            Some(bytes) => Message::Borrowed(&bytes[..len]),
            None => Message::Owned(record.take_buffer()),
        };
        self.run_arrived(Arrived { call, kind, method, body, deadline }, handler);
        let ended = device.now().unwrap_or(now);
        self.triage.note_run_time(method, ended - now);
        if ended - now >= QUICK {
            self.stopwatch.charge(now, ended);
        }
        if ended < deadline {
            self.triage.note_served(request);
        } else {
            self.triage.note_waste(request, others, deadline);
        }
        self.active_at = ended;
        true
    }
}
