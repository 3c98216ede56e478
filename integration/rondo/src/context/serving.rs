//! Answering requests, now or later.

use std::marker::PhantomData;
use std::sync::Arc;

use packet_codec::wire::{Label, Status};
use rondo_session::{Role, SlotId};

use super::{Context, Errand, mark_ready};
use crate::budget::Pool;
use crate::entry::Owner;
use crate::{App, Message, Method, Reply, Request, RequestId, Responder, SessionId};

const CALLEE: usize = Role::Callee as usize;

impl Context {
    /// Answers the request of the current callback. An answer over either side's `max_message`
    /// reaches the caller as [`ReplyTooLarge`](crate::CallError::ReplyTooLarge).
    #[inline(always)]
    pub fn reply<'a>(&mut self, request: Request<'_>, reply: impl Into<Reply<'a>>) {
        self.unanswered = false;
        self.answer(request.session, request.slot, reply.into());
    }

    /// Puts off the answer to the request of the current callback.
    pub fn defer(&mut self, request: Request<'_>) -> Responder {
        self.unanswered = false;
        let Request { session, slot, .. } = request;
        let connection = &mut self.table[session];
        connection.serial += 1;
        let entry = connection.entries.at(SlotId { role: Role::Callee, index: slot });
        (entry.owner, entry.tag) = (Owner::Responder, connection.serial);
        self.budgets.take(Pool::Deferred, &mut connection.share, 1);
        let id = RequestId { session, slot, ticket: connection.serial };
        Responder { id, charge: entry.take_charge(), mailbox: Some(Arc::clone(&self.mailbox)) }
    }

    /// Answers a deferred request, with no hand-off between threads.
    pub fn respond<'a>(&mut self, mut responder: Responder, reply: impl Into<Reply<'a>>) {
        match responder.mailbox.take_if(|mailbox| Arc::ptr_eq(mailbox, &self.mailbox)) {
            Some(_) => self.answer_deferred(responder.id, responder.charge, reply.into()),
            None => responder.reply(reply),
        }
    }

    /// Whether the caller of a deferred request still waits for its answer.
    pub fn is_awaited(&self, request: RequestId) -> bool {
        let entry = self
            .table
            .get(request.session)
            .and_then(|connection| connection.entries.0[CALLEE].get(usize::from(request.slot)));
        entry.is_some_and(|entry| entry.owner == Owner::Responder && entry.tag == request.ticket)
    }

    /// Runs a request's handler, and answers for one that does not.
    #[inline(always)]
    pub(crate) fn serve(
        &mut self,
        session: SessionId,
        slot: u16,
        method: Method,
        body: Message<'_>,
        app: &mut impl App,
    ) {
        self.unanswered = true;
        app.on_request(self, Request { session, slot, method, callback: PhantomData }, body);
        if self.unanswered {
            self.decline(session, slot, Status::UNANSWERED);
        }
    }

    pub(crate) fn answer_deferred(&mut self, id: RequestId, charge: u32, reply: Reply<'_>) {
        for (pool, amount) in [(Pool::Deferred, 1), (Pool::RequestsIn, charge as usize)] {
            self.budgets.used[pool] -= amount;
            if let Some(connection) = self.table.get_mut(id.session) {
                connection.share[pool] -= amount;
            }
        }
        if self.is_awaited(id) {
            let connection = &mut self.table[id.session];
            connection.entries.0[CALLEE][usize::from(id.slot)].owner = Owner::Nobody;
            mark_ready(&mut self.ready, id.session, connection);
            self.answer(id.session, id.slot, reply);
        }
    }

    /// The session must be marked as ready, as it is while one of its datagrams is read.
    #[inline(always)]
    pub(crate) fn answer(&mut self, session: SessionId, slot: u16, reply: Reply<'_>) {
        let connection = &mut self.table[session];
        let entry = connection.entries.at(SlotId { role: Role::Callee, index: slot });
        entry.clear(&mut self.budgets, &mut connection.share);
        self.overloaded += u64::from(reply.label.status == Status::OVERLOADED);
        if connection.session.reply(slot, reply.label, reply.message.len()) {
            entry.hold(reply.message, Pool::RepliesOut, &mut self.budgets, &mut connection.share);
        } else {
            connection.session.reply(slot, Label { status: Status::REPLY_TOO_LARGE, code: 0 }, 0);
        }
    }

    /// Answers with a status alone.
    #[cold]
    pub(crate) fn decline(&mut self, session: SessionId, slot: u16, status: Status) {
        self.answer(session, slot, Reply::bare(status));
    }

    /// Lets go of whatever a served slot held.
    #[inline(always)]
    pub(crate) fn vacate(&mut self, session: SessionId, slot: u16) {
        let connection = &mut self.table[session];
        let entry = connection.entries.at(SlotId { role: Role::Callee, index: slot });
        entry.clear(&mut self.budgets, &mut connection.share);
        if entry.owner == Owner::Responder {
            entry.owner = Owner::Nobody;
            self.errands.push_back(Errand::Abandoned(RequestId {
                session,
                slot,
                ticket: entry.tag,
            }));
        }
    }

    /// Lets go of every served slot, and of their table.
    #[cold]
    pub(crate) fn vacate_all(&mut self, session: SessionId) {
        let slots = self.table[session].entries.0[CALLEE].len();
        (0..slots).for_each(|slot| self.vacate(session, slot as u16));
        let connection = &mut self.table[session];
        connection.entries.0[CALLEE] = Vec::new();
        self.budgets.give_back(Pool::ServedSlots, &mut connection.share, slots);
    }
}
