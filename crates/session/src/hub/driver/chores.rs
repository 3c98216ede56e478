//! What a hub does before it sends, on the rare occasions when there is something: resuming the
//! replies that wait for room, and visiting streams. One flag spares plain calls the look at either.

use rtt_clock::Instant;

use super::Hub;
use crate::congestion::Controller;
use crate::hub::device::Device;
use crate::hub::host::Host;
use crate::hub::sessions::Handler;

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    #[inline(never)]
    pub(super) fn do_chores(
        &mut self,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) {
        if self.sessions.may_resume_replies() {
            self.sessions.resume_replies(handler);
        }
        #[cfg(feature = "alloc")]
        if self.sessions.streams.deadline() <= self.sessions.now && !self.reads_first() {
            self.sessions.visit_streams(&mut || device.now(), handler);
            self.read_clock(device);
        }
        #[cfg(not(feature = "alloc"))]
        let _ = device;
        self.sessions.has_chores =
            !self.sessions.holding.is_empty() || self.chores_deadline() != Instant::MAX;
    }

    /// Whether the datagrams that may be waiting should be read before slow handlers run again.
    #[cfg(feature = "alloc")]
    fn reads_first(&mut self) -> bool {
        let reads_first = self.has_read && self.sessions.owes_the_network();
        // A run queue asks the same later in this poll, and then forgets the datagram itself.
        self.has_read &= !self.sessions.run_queue.is_empty();
        reads_first
    }

    pub(super) fn chores_deadline(&self) -> Instant {
        match self.sessions.may_resume_replies() {
            true => Instant::ZERO,
            #[cfg(feature = "alloc")]
            false => self.sessions.streams.deadline(),
            #[cfg(not(feature = "alloc"))]
            false => Instant::MAX,
        }
    }
}
