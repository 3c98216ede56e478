//! Sharing the hub's time between its run queue of requests and the network.

use super::Hub;
use crate::congestion::Controller;
use crate::hub::device::Device;
use crate::hub::host::Host;
use crate::hub::sessions::{Handler, SLICE};

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Runs a slice of the run queue if it is time to. Says whether it was.
    #[inline(never)]
    pub(super) fn serve_run_queue(
        &mut self,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> bool {
        self.read_clock(device);
        // With no datagram since the last look, none is likely to be waiting.
        if core::mem::take(&mut self.has_read) && self.sessions.owes_the_network() {
            return false;
        }
        let until = self.sessions.now + SLICE;
        while let Some(id) = self.sessions.run_queue.front().filter(|_| self.sessions.now < until) {
            self.follow_orders();
            if self.flows[id].connection.is_open() {
                self.sessions.serve_run_queue(id, device, handler);
            } else {
                // Its callers have gone, and its requests are freed with it.
                self.sessions.run_queue.pop(&mut self.sessions.table[id].queued);
            }
            self.read_clock(device);
        }
        true
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn read_clock(&mut self, device: &mut impl Device<Route = R>) {
        if let Some(now) = device.now() {
            self.handle_time(now);
        }
    }
}
