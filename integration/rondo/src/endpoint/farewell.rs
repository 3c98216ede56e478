//! Telling an endpoint's peers that it is being dropped, so that they need not wait for a timeout.

use ref_cast::RefCast;
use rondo_session::congestion::Controller;
use rondo_transport::{Receive, Transmit, Transport};
use rtt_clock::Nanos;

use crate::Endpoint;
use crate::host::{Device, Handler};

/// Peers that have answered no `CLOSE` for this long are not waited for.
const PATIENCE: Nanos = Nanos::from_millis(250);

impl<T: Transport, C: Controller> Endpoint<T, C> {
    /// Sends the closes that wait for their turn, as fast as the peers answer the earlier ones.
    fn pace_closes(&mut self) {
        let mut heard_at = self.read_clock();
        while self.driver.hub.has_unsent_closes() && self.now() - heard_at < PATIENCE {
            self.transport.wait(Nanos::from_millis(1));
            let (rx, tx) = self.transport.split();
            let (driver, device, app) = (&mut self.driver, &mut Device(tx), &mut ());
            let handler = Handler::ref_cast_mut(app);
            let (now, sessions) = (device.0.now(), driver.hub.len());
            let mut has_heard = false;
            rx.receive(|datagram| {
                has_heard = true;
                let burst = &mut driver.begin_burst(now);
                driver.receive(datagram, burst, device, handler);
            });
            driver.hub.handle_timeout(now, handler);
            while driver.hub.poll_transmit(device, handler) {}
            if has_heard && driver.hub.len() < sessions {
                heard_at = now;
            }
        }
    }

    fn send_what_waits(&mut self) {
        while self.driver.hub.poll_transmit(&mut Device(self.transport.split().1), &mut ()) {}
    }
}

impl<T: Transport, C: Controller> Drop for Endpoint<T, C> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.0.host().mailbox().close();
        for session in self.sessions().collect::<Vec<_>>() {
            self.abort(session);
        }
        self.shut_down();
        // The closes must not wait for datagrams that the last poll left unread.
        self.driver.hub.handle_burst_end(0, true);
        self.send_what_waits();
        // In a simulation no time passes here.
        if self.driver.limits.spinning_passes_time {
            self.pace_closes();
        }
        self.driver.hub.hurry_closes();
        self.send_what_waits();
    }
}
