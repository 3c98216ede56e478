//! Removing the sessions that have said their last.

use super::Hub;
use super::flows::Origin;
use crate::congestion::Controller;
use crate::handshake::CloseReason;
use crate::hub::closing::CloseTurn;
use crate::hub::cookies::Spent;
use crate::hub::device::{Advice, Device};
use crate::hub::error::Cause;
use crate::hub::host::{Host, Notice};
use crate::hub::sessions::{Event, Handler};

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Whether sessions wait for their turn to tell their peers that they are over. Only so many
    /// do that at a time, or the peers would lose most of the news.
    pub fn has_unsent_closes(&self) -> bool {
        self.closing.has_waiting()
    }

    /// Lets them all go in the next [`poll_transmit`](Self::poll_transmit), and any later ones at
    /// once. It is for a host that is about to drop the hub, and can wait no longer.
    pub fn hurry_closes(&mut self) {
        self.closing.lift_limit();
        self.handle_burst_end(0, true);
        let (sessions, mut cursor) = (&mut self.sessions, 0);
        while let Some(id) = sessions.table.next_from(&mut cursor) {
            sessions.ready.join(id, &mut sessions.table[id].queued);
        }
    }

    /// Gives an ended session's turn at closing to the next that waits.
    fn pass_on_close_turn(&mut self, turn: CloseTurn) {
        let (sessions, flows) = (&mut self.sessions, &mut self.flows);
        let admit = |id, turn| {
            let flow = sessions.table.get(id).and(flows.get_mut(id));
            let flow = flow.filter(|flow| matches!(flow.close_turn, CloseTurn::Waiting(_)));
            flow.map(|flow| flow.close_turn = turn).is_some()
        };
        if let Some(id) = self.closing.pass_on(turn, admit) {
            sessions.ready.join(id, &mut sessions.table[id].queued);
        }
    }

    /// Fails the calls of the aborted sessions that wait for their turn at closing.
    pub(super) fn fail_aborted(&mut self, handler: &mut impl Handler<H>) {
        while let Some(id) = self.turns.aborted.front() {
            self.turns.aborted.pop(&mut self.sessions.table[id].queued);
            let reason = self.flows[id].connection.reason_for_closing();
            self.sessions.fail_all(id, Cause::SessionEnded(reason), handler);
        }
    }

    /// Fails the calls of each session that is over, frees the session, and tells the handler.
    #[cold]
    pub(super) fn remove_ended(
        &mut self,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) {
        while let Some((id, reason)) = self.turns.ended.pop() {
            #[cfg(feature = "alloc")]
            self.end_handshake_of(id, device);
            let (sessions, turns) = (&mut self.sessions, &mut self.turns);
            sessions.forget_run_queue(id);
            let queued = &mut sessions.table[id].queued;
            sessions.ready.bar(id, queued);
            sessions.ordered.bar(id, queued);
            sessions.holding.bar(id, queued);
            turns.aborted.bar(id, queued);
            self.probing.bar(id, queued);
            self.sweep.sessions.bar(id, queued);
            turns.filling.bar(id, queued);
            #[cfg(feature = "alloc")]
            sessions.end_accepted_streams(id, reason);
            sessions.fail_all(id, Cause::SessionEnded(reason), handler);
            sessions.forget_served(id, handler);
            #[cfg(feature = "alloc")]
            sessions.report_streams_of(id, handler);

            let mut close_turn = CloseTurn::NotAsked;
            if let Some(flow) = self.flows.get_mut(id) {
                close_turn = flow.close_turn;
                if let CloseReason::Unreachable(_) = reason {
                    device.advise(&mut flow.route, Advice::Unanswered);
                }
                sessions.timers.stop(&mut flow.alarm);
                turns.waiting.leave(&mut flow.place);
                self.inbound.remove(&mut flow.claim);
                self.credits.forget(flow.activity);
                self.retired += flow.connection.counters();
                if let Origin::Accepted = flow.origin {
                    let (cookie, issued) =
                        (flow.connection.receive_token(), flow.connection.cookie_issued());
                    self.cookies.spend(cookie, issued, Spent::Ended, sessions.now);
                }
                self.flows.remove(id);
            }
            self.retired += sessions.table[id].calls.counters();
            let peer = sessions.table[id].peer;
            #[cfg(feature = "alloc")]
            sessions.set_identity(id, None);
            sessions.table.remove(id);
            sessions.host().log(peer, Notice::Ended(reason));
            handler.on_event(sessions, Event::Closed(id, reason));
            self.pass_on_close_turn(close_turn);
        }
    }
}
