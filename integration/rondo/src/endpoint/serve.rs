//! Taking requests in, and running their handlers.

use packet_codec::wire::{Label, Status};
use rondo_session::congestion::Controller;
use rondo_session::{Role, SlotId};
use rondo_transport::Transmit;
use rtt_clock::Nanos;

use super::Driver;
use crate::budget::Pool;
use crate::context::mark_ready;
use crate::{App, Message, Method, SessionId};

/// When the budget runs short, a peer that has not sent this much in this long loses its place.
const PROGRESS: (usize, Nanos) = (64 << 10, Nanos::from_millis(100));
/// Looking for such peers visits every session, so it is done no more often than this.
const EVICTION_INTERVAL: Nanos = Nanos::from_millis(10);

impl<X: Transmit, C: Controller> Driver<X, C> {
    #[inline(never)]
    pub(super) fn run(
        &mut self,
        session: SessionId,
        slot: u16,
        method: Method,
        body: Message<'_>,
        app: &mut impl App,
    ) {
        let cx = &mut self.cx;
        if !cx.budgets.can_serve(&cx.table[session].share) {
            return cx.decline(session, slot, Status::OVERLOADED);
        }
        self.active_at = cx.now;
        cx.serve(session, slot, method, body, app);
    }

    /// Stores a fragment, and delivers the message if that completes it.
    #[inline]
    pub(super) fn store(
        &mut self,
        session: SessionId,
        slot: SlotId,
        offset: u32,
        bytes: &[u8],
        completes: Option<Label>,
        app: &mut impl App,
    ) {
        self.active_at = self.cx.now;
        let connection = &mut self.cx.table[session];
        connection.progress.1 += bytes.len();
        if connection.progress.1 >= PROGRESS.0 {
            connection.progress = (self.cx.now, 0);
        }
        let entry = connection.entries.at(slot);
        entry.store(offset as usize, bytes);
        if let Some(label) = completes {
            let message = entry.take_message();
            self.deliver(session, slot, label, message, app);
        }
    }

    #[inline(never)]
    fn deliver(
        &mut self,
        session: SessionId,
        slot: SlotId,
        label: Label,
        message: Message<'_>,
        app: &mut impl App,
    ) {
        match slot.role {
            Role::Callee => self.run(session, slot.index, Method(label.code), message, app),
            Role::Caller => self.complete(session, slot.index, label, message, app),
        }
    }

    /// Finds room for a request that has been announced, or answers that there is none.
    pub(super) fn admit_request(&mut self, session: SessionId, slot: SlotId, len: usize) -> bool {
        self.cx.vacate(session, slot.index);
        let has_room = |driver: &Self| {
            driver.cx.budgets.has_room(Pool::RequestsIn, &driver.cx.table[session].share, len)
        };
        if !has_room(self) {
            self.evict_stalled_requests();
        }
        if !has_room(self) || !self.cx.table[session].session.admit(slot) {
            self.cx.decline(session, slot.index, Status::OVERLOADED);
            return false;
        }
        let connection = &mut self.cx.table[session];
        if connection.share[Pool::RequestsIn] == 0 {
            connection.progress = (self.cx.now, 0);
        }
        connection.entries.at(slot).expect(
            len,
            Pool::RequestsIn,
            &mut self.cx.budgets,
            &mut connection.share,
        );
        true
    }

    fn evict_stalled_requests(&mut self) {
        let cx = &mut self.cx;
        if cx.now - self.evicted_at < EVICTION_INTERVAL {
            return;
        }
        self.evicted_at = cx.now;
        let stalled = cx.table.select(|connection| {
            connection.share[Pool::RequestsIn] > 0 && cx.now - connection.progress.0 > PROGRESS.1
        });
        for session in stalled {
            mark_ready(&mut cx.ready, session, &mut cx.table[session]);
            for slot in 0..cx.table[session].entries.0[Role::Callee as usize].len() {
                if cx.table[session].entries.0[Role::Callee as usize][slot].is_arriving_request() {
                    tracing::debug!(peer = %cx.table[session].peer, "evicting a stalled request");
                    cx.decline(session, slot as u16, Status::OVERLOADED);
                }
            }
        }
    }
}
