//! Ending calls: with their replies, or with errors of this side's making.

use packet_codec::wire::{Label, Status};
use rondo_session::congestion::Controller;
use rondo_session::{CloseReason, Role, SlotId};
use rondo_transport::Transmit;

use super::Driver;
use crate::budget::Pool;
use crate::context::mark_ready;
use crate::entry::Owner;
use crate::{App, AppError, CallError, Event, Message, Method, Refusal, SessionId};

impl<X: Transmit, C: Controller> Driver<X, C> {
    #[inline(never)]
    pub(super) fn complete(
        &mut self,
        session: SessionId,
        slot: u16,
        label: Label,
        reply: Message<'_>,
        app: &mut impl App,
    ) {
        if label.status != Status::OK || reply.len() > self.cx.settings.max_message as usize {
            return self.complete_with_error(session, slot, label, reply, app);
        }
        let (tag, _) = self.cx.finish_call(session, slot);
        self.active_at = self.cx.now;
        app.on_completion(&mut self.cx, tag, Ok(reply));
    }

    #[cold]
    fn complete_with_error(
        &mut self,
        session: SessionId,
        slot: u16,
        label: Label,
        reply: Message<'_>,
        app: &mut impl App,
    ) {
        let connection = &mut self.cx.table[session];
        let limit = connection.session.max_outgoing() as usize;
        let len = connection.entries.at(SlotId { role: Role::Caller, index: slot }).bytes().len();
        let (tag, method) = self.cx.finish_call(session, slot);
        let error = translate(label, method, reply, len, limit);
        app.on_completion(&mut self.cx, tag, Err(error));
    }

    /// Ends a call without its reply. `error` is told whether any of the request was sent.
    #[cold]
    pub(super) fn fail(
        &mut self,
        session: SessionId,
        slot: u16,
        app: &mut impl App,
        error: impl FnOnce(bool) -> CallError,
    ) {
        let connection = &mut self.cx.table[session];
        let Some(sent) = connection.session.cancel(slot) else { return };
        mark_ready(&mut self.cx.ready, session, connection);
        let (tag, _) = self.cx.finish_call(session, slot);
        app.on_completion(&mut self.cx, tag, Err(error(sent)));
    }

    /// Finds room for a reply that has been announced, or fails its call.
    pub(super) fn admit_reply(
        &mut self,
        session: SessionId,
        slot: SlotId,
        len: usize,
        app: &mut impl App,
    ) -> bool {
        let (connection, budgets) = (&mut self.cx.table[session], &mut self.cx.budgets);
        let limit = self.cx.settings.max_message as usize;
        if budgets.has_room(Pool::RepliesIn, &connection.share, len)
            && connection.session.admit(slot)
        {
            let entry = connection.entries.at(slot);
            entry.clear(budgets, &mut connection.share);
            entry.expect(len, Pool::RepliesIn, budgets, &mut connection.share);
            return true;
        }
        let error =
            if len > limit { CallError::ReplyTooLarge(limit) } else { CallError::ReplyBudget };
        self.fail(session, slot.index, app, |_| error);
        false
    }

    /// Fails the calls, made before the handshake, that the peer's limits turn out to forbid.
    pub(super) fn fail_calls_over_limits(&mut self, session: SessionId, app: &mut impl App) {
        for slot in 0..self.cx.table[session].entries.0[Role::Caller as usize].len() as u16 {
            let connection = &mut self.cx.table[session];
            let limit = connection.session.max_outgoing() as usize;
            let len =
                connection.entries.at(SlotId { role: Role::Caller, index: slot }).bytes().len();
            if len > limit {
                self.fail(session, slot, app, |_| {
                    CallError::Refused(Refusal::TooLarge { len, limit })
                });
            } else if slot >= connection.session.slot_limit() {
                self.fail(session, slot, app, |_| CallError::Refused(Refusal::WouldBlock));
            }
        }
    }

    /// Fails the calls of each session that is over, tells the app, and frees the session.
    #[cold]
    pub(super) fn remove_ended(&mut self, app: &mut impl App) {
        while let Some(id) = self.ended.pop() {
            let Some(reason) = self.cx.table[id].session.closed() else { continue };
            for slot in 0..self.cx.table[id].entries.0[Role::Caller as usize].len() {
                if self.cx.table[id].entries.0[Role::Caller as usize][slot].owner != Owner::Nobody {
                    self.fail(id, slot as u16, app, |sent| CallError::SessionEnded {
                        reason,
                        may_have_run: sent && !reason.nothing_ran(),
                    });
                }
            }
            self.cx.vacate_all(id);
            self.forget(id, reason);
            app.on_event(&mut self.cx, Event::Closed(id, reason));
        }
    }

    fn forget(&mut self, id: SessionId, reason: CloseReason) {
        let cx = &mut self.cx;
        let Some(mut connection) = cx.table.remove(id) else { return };
        match reason {
            CloseReason::Closed
            | CloseReason::PeerClosed
            | CloseReason::Aborted
            | CloseReason::PeerAborted => {
                tracing::debug!(peer = %connection.peer, %reason, "session ended");
            }
            _ => tracing::info!(peer = %connection.peer, %reason, "session failed"),
        }
        cx.timers.cancel(&mut connection.timer);
        self.credits.forget(connection.activity);
        if let Some(issued) = connection.cookie_issued {
            cx.table.spend(connection.session.receive_token(), issued, None, &mut cx.gate, cx.now);
        }
        self.retired += connection.session.counters();
        if let Some(link) = self.links.get_mut(id.index as usize) {
            *link = None;
        }
        if connection.queued.waiting || connection.queued.filling {
            self.waiting.retain(|&other| other != id);
            self.filling.retain(|&other| other != id);
        }
    }
}

fn translate(
    label: Label,
    method: Method,
    reply: Message<'_>,
    len: usize,
    limit: usize,
) -> CallError {
    match label.status {
        Status::APPLICATION => CallError::Application(AppError::new(label.code, reply.into_vec())),
        Status::UNANSWERED => CallError::Unanswered,
        Status::OK | Status::REPLY_TOO_LARGE => CallError::ReplyTooLarge(limit),
        Status::NO_SUCH_METHOD => CallError::NoSuchMethod(method),
        Status::BAD_REQUEST => CallError::BadRequest(String::from_utf8_lossy(&reply).into()),
        Status::BAD_REPLY => CallError::BadReply(String::from_utf8_lossy(&reply).into()),
        Status::OVERLOADED => CallError::Overloaded,
        Status::REQUEST_TOO_LARGE => CallError::Refused(Refusal::TooLarge { len, limit }),
        Status::CLOSING => {
            CallError::SessionEnded { reason: CloseReason::PeerClosed, may_have_run: false }
        }
        Status(other) => CallError::Other(other),
    }
}
