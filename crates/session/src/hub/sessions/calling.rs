//! Starting calls, and setting the timers that end them early.

use rtt_clock::{Instant, Nanos};

use super::{Handler, Sessions};
use crate::calls::{CallRefusal, SlotId};
use crate::hub::budget::Pool;
use crate::hub::error::{Cause, Refused};
use crate::hub::host::Host;
use crate::hub::ids::{CallId, SessionId};
use crate::hub::message::Message;
use crate::hub::record::{INLINE, Record, Watcher};
use crate::hub::timers::{CallTimer, Timer};

impl<H: Host> Sessions<H> {
    /// Starts a call. It ends in one [`on_completion`](Handler::on_completion) with `tag`.
    ///
    /// # Errors
    /// If it cannot start. The request is handed back, and no completion follows.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn call<'a>(
        &mut self,
        session: SessionId,
        method: u16,
        request: Message<'a, H::Buffer>,
        tag: H::Tag,
    ) -> Result<CallId, Refused<'a, H::Buffer>> {
        self.table.warm(session);
        match request {
            Message::Borrowed(bytes) if bytes.len() <= INLINE => self
                .call_inline(session, method, bytes, tag)
                .map_err(|reason| Refused { reason, request: Message::Borrowed(bytes) }),
            request => self.call_with_buffer(session, method, request, tag),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn call_inline(
        &mut self,
        session: SessionId,
        method: u16,
        bytes: &[u8],
        tag: H::Tag,
    ) -> Result<CallId, CallRefusal> {
        let member = self.table.get_mut(session).ok_or(CallRefusal::Closing)?;
        let (slot, serial, record) = member.calls.call(method, bytes.len())?;
        record.begin_call(tag, serial, method);
        record.copy_in(bytes);
        self.ready.join(session, &mut member.queued);
        Ok(CallId { session, slot, serial })
    }

    #[inline(never)]
    fn call_with_buffer<'a>(
        &mut self,
        session: SessionId,
        method: u16,
        request: Message<'a, H::Buffer>,
        tag: H::Tag,
    ) -> Result<CallId, Refused<'a, H::Buffer>> {
        let (len, no_room) = (request.len(), CallRefusal::NoRoom);
        if len <= INLINE {
            let started = self.call_inline(session, method, &request, tag);
            return started.map_err(|reason| Refused { reason, request });
        }
        let Some(member) = self.table.get_mut(session) else {
            return Err(Refused { reason: CallRefusal::Closing, request });
        };
        if let Err(reason) = member.calls.check_call(len) {
            return Err(Refused { reason, request });
        }
        if !self.budgets.has_room_for(Pool::RequestsOut, &member.share, &request) {
            return Err(Refused { reason: no_room, request });
        }
        let buffer =
            request.into_buffer().map_err(|request| Refused { reason: no_room, request })?;
        let (slot, serial, record) = match member.calls.call(method, len) {
            Ok(started) => started,
            Err(reason) => return Err(Refused { reason, request: Message::Owned(buffer) }),
        };
        record.begin_call(tag, serial, method);
        record.hold(buffer, Pool::RequestsOut, &mut self.budgets, &mut member.share);
        self.ready.join(session, &mut member.queued);
        Ok(CallId { session, slot, serial })
    }

    /// Makes a call fail with [`Cause::DeadlineExceeded`] unless it completes within `timeout`.
    /// That counts from the next [`handle_timeout`](crate::hub::Hub::handle_timeout), which is due
    /// at once. For a call that has ended or been cancelled, this does nothing.
    ///
    /// If the request has yet to leave, the peer is told, and does not start it once it is too late.
    /// It is told only once, so it may refuse a call, as overloaded, by a timeout that has since
    /// been lengthened.
    pub fn set_timeout(&mut self, call: CallId, timeout: Nanos) {
        if self.act_soon(call, CallTimer::StartDeadline(timeout)) {
            self.table[call.session].calls.send_with_deadline(call.slot);
        }
    }

    /// Gives a call up, and tells the peer. It completes as [`Cause::Cancelled`], unless its reply
    /// comes first. For a call that has ended, this does nothing.
    pub fn cancel(&mut self, call: CallId) {
        self.act_soon(call, CallTimer::Cancel);
    }

    /// Says whether the call was still pending.
    fn act_soon(&mut self, call: CallId, what: CallTimer) -> bool {
        let slot = self.table.get(call.session).and_then(|member| {
            member.calls.slot(SlotId::caller(call.slot)).filter(|slot| slot.is_open())
        });
        let is_pending = |record: &Record<H>| {
            record.serial() == call.serial && !matches!(record.watcher(), Watcher::Cancellation(_))
        };
        let is_pending = slot.is_some_and(|slot| is_pending(slot.data()));
        if is_pending {
            self.set_call_timer((call.session, call.slot), what, self.now);
        }
        is_pending
    }

    /// Sets an open call's one timer, in place of any that it has.
    fn set_call_timer(&mut self, (session, slot): (SessionId, u16), what: CallTimer, at: Instant) {
        let record = self.table[session].calls.data_mut(SlotId::caller(slot));
        if let Watcher::Deadline(old) = record.set_watcher(Watcher::None) {
            self.timers.cancel(old);
        }
        if let Some(handle) = self.timers.insert(Timer::Call(session, slot, what), at, self.now) {
            record.set_watcher(match what {
                CallTimer::StartDeadline(_) | CallTimer::Deadline(_) => Watcher::Deadline(handle),
                CallTimer::Cancel => Watcher::Cancellation(handle),
            });
        }
    }

    pub(in crate::hub) fn handle_call_timer(
        &mut self,
        (session, slot): (SessionId, u16),
        what: CallTimer,
        handler: &mut impl Handler<H>,
    ) {
        match what {
            CallTimer::StartDeadline(timeout) => {
                let at = self.now + timeout;
                self.set_call_timer((session, slot), CallTimer::Deadline(at), at);
            }
            CallTimer::Deadline(_) => self.fail(session, slot, Cause::DeadlineExceeded, handler),
            CallTimer::Cancel => self.fail(session, slot, Cause::Cancelled, handler),
        }
    }
}
