//! Carrying out what the host has asked of connections through `Sessions`.

use super::Hub;
use crate::congestion::Controller;
use crate::handshake::CloseReason;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::member::Orders;

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Call it before a connection is used, if the host may have run since the last call.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn follow_orders(&mut self) {
        while let Some(id) = self.sessions.ordered.front() {
            self.follow_next_orders(id);
        }
    }

    #[cold]
    #[inline(never)]
    fn follow_next_orders(&mut self, id: SessionId) {
        self.sessions.ordered.pop(&mut self.sessions.table[id].queued);
        self.follow_orders_of(id);
    }

    /// A session that has no flow yet keeps its orders for its first turn.
    pub(super) fn follow_orders_of(&mut self, id: SessionId) {
        let (member, Some(flow)) = (&mut self.sessions.table[id], self.flows.get_mut(id)) else {
            return;
        };
        let Orders { abort, retry_connect, max_rate } =
            member.orders.take().map_or_else(Orders::default, |orders| *orders);
        let now = self.sessions.now;
        flow.connection.end_bypass(now);
        if let Some(rate) = max_rate {
            flow.connection.set_max_rate(rate);
        }
        if retry_connect {
            flow.connection.retry_connect();
        }
        if abort {
            flow.connection.begin_closing(&mut member.calls, CloseReason::Aborted, now);
        }
    }
}
