//! Removing the sessions that have said their last.

use super::Hub;
use super::flows::Origin;
use crate::congestion::Controller;
use crate::hub::cookies::Spent;
use crate::hub::error::Cause;
use crate::hub::host::{Host, Notice};
use crate::hub::sessions::{Event, Handler};

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Fails the calls of each session that is over, frees the session, and tells the handler.
    #[cold]
    pub(super) fn remove_ended(&mut self, handler: &mut impl Handler<H>) {
        while let Some((id, reason)) = self.turns.ended.pop() {
            let (sessions, turns) = (&mut self.sessions, &mut self.turns);
            let queued = &mut sessions.table[id].queued;
            sessions.ready.bar(id, queued);
            sessions.ordered.bar(id, queued);
            sessions.holding.bar(id, queued);
            self.probing.bar(id, queued);
            turns.filling.bar(id, queued);
            sessions.fail_all(id, Cause::SessionEnded(reason), handler);
            sessions.forget_served(id, handler);

            if let Some(flow) = self.flows.get_mut(id) {
                sessions.timers.stop(&mut flow.alarm);
                turns.waiting.leave(&mut flow.place);
                self.inbound.remove(&mut flow.claim);
                self.credits.forget(flow.activity);
                self.retired += flow.connection.counters();
                if let Origin::Accepted { issued, .. } = flow.origin {
                    let cookie = flow.connection.receive_token();
                    self.cookies.spend(cookie, issued, Spent::Ended, sessions.now);
                }
                self.flows.remove(id);
            }
            self.retired += sessions.table[id].calls.counters();
            let peer = sessions.table[id].peer;
            sessions.table.remove(id);
            sessions.host().log(peer, Notice::Ended(reason));
            handler.on_event(sessions, Event::Closed(id, reason));
        }
    }
}
