//! Making calls, and ending them.

use std::time::Duration;

use rondo_session::{CallRefusal, Role, SlotId};

use super::{Context, Errand, mark_ready};
use crate::budget::Pool;
use crate::entry::{self, Entry, Owner};
use crate::{Message, Method, Refusal, Refused, SessionId};

/// Names a call that has been started, to [cancel](Context::cancel) it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId {
    pub(crate) session: SessionId,
    pub(crate) slot: u16,
    serial: u32,
}

impl Context {
    /// Starts a call. It ends in one [`on_completion`](crate::App::on_completion) with `tag`.
    ///
    /// # Errors
    /// If it cannot start. The request is handed back, and no completion follows.
    #[inline(always)]
    pub fn call<'a>(
        &mut self,
        session: SessionId,
        method: Method,
        request: impl Into<Message<'a>>,
        tag: u64,
    ) -> Result<CallId, Refused<'a>> {
        let message = request.into();
        let len = message.len();
        self.table.warm_unless_recent(session);
        let Some(connection) = self.table.get_mut(session) else {
            return Err(Refused { reason: Refusal::Closed, message });
        };
        if !Entry::fits(len)
            && len <= connection.session.max_outgoing() as usize
            && !self.budgets.has_room(Pool::RequestsOut, &connection.share, message.cost())
        {
            return Err(Refused { reason: Refusal::WouldBlock, message });
        }
        let slot = match connection.session.call(method.0, len) {
            Ok(slot) => slot,
            Err(refusal) => return Err(Refused { reason: translate(refusal, len), message }),
        };
        let entries = &mut connection.entries.0[Role::Caller as usize];
        if usize::from(slot) >= entries.len() {
            entry::grow(entries, usize::from(slot) + 1);
        }
        connection.serial += 1;
        let serial = connection.serial as u32;
        let entry = &mut entries[usize::from(slot)];
        (entry.tag, entry.serial, entry.method, entry.owner) = (tag, serial, method.0, Owner::Call);
        entry.hold(message, Pool::RequestsOut, &mut self.budgets, &mut connection.share);
        mark_ready(&mut self.ready, session, connection);
        Ok(CallId { session, slot, serial })
    }

    /// Starts a call that fails with [`DeadlineExceeded`](crate::CallError::DeadlineExceeded) unless
    /// it completes within `timeout`. That counts from the end of the current poll, or from the next.
    ///
    /// # Errors
    /// As for [`call`](Self::call).
    pub fn call_with_timeout<'a>(
        &mut self,
        session: SessionId,
        method: Method,
        request: impl Into<Message<'a>>,
        tag: u64,
        timeout: Duration,
    ) -> Result<CallId, Refused<'a>> {
        let call = self.call(session, method, request, tag)?;
        self.errands.push_back(Errand::StartDeadline(call, timeout));
        Ok(call)
    }

    /// Gives a call up, and tells the peer. It completes as [`Cancelled`](crate::CallError::Cancelled),
    /// unless its reply comes first. For a call that has ended, this does nothing.
    pub fn cancel(&mut self, call: CallId) {
        if self.pending(call).is_some_and(|entry| entry.owner != Owner::CancelledCall) {
            self.disown(call.session, call.slot, Owner::CancelledCall);
            self.errands.push_back(Errand::Cancel(call));
        }
    }

    pub(crate) fn pending(&mut self, call: CallId) -> Option<&mut Entry> {
        let entries = &mut self.table.get_mut(call.session)?.entries.0[Role::Caller as usize];
        let entry = entries.get_mut(usize::from(call.slot))?;
        (entry.serial == call.serial && entry.owner != Owner::Nobody).then_some(entry)
    }

    /// Frees the entry of a call that the session has ended, and gives the call's tag and method.
    #[inline(always)]
    pub(crate) fn finish_call(&mut self, session: SessionId, slot: u16) -> (u64, Method) {
        let connection = &mut self.table[session];
        let entry = connection.entries.at(SlotId { role: Role::Caller, index: slot });
        entry.clear(&mut self.budgets, &mut connection.share);
        if std::mem::replace(&mut entry.owner, Owner::Nobody) == Owner::TimedCall {
            self.timers.cancel(&mut connection.deadlines[usize::from(slot)]);
        }
        (entry.tag, Method(entry.method))
    }

    /// Replaces a call's owner, and stops its deadline.
    fn disown(&mut self, session: SessionId, slot: u16, owner: Owner) {
        let connection = &mut self.table[session];
        connection.entries.at(SlotId { role: Role::Caller, index: slot }).owner = owner;
        if let Some(deadline) = connection.deadlines.get_mut(usize::from(slot)) {
            self.timers.cancel(deadline);
        }
    }
}

#[cold]
fn translate(refusal: CallRefusal, len: usize) -> Refusal {
    match refusal {
        CallRefusal::NoSlot => Refusal::WouldBlock,
        CallRefusal::TooLarge(limit) => Refusal::TooLarge { len, limit: limit as usize },
        _ => Refusal::Closed,
    }
}
