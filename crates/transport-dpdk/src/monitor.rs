//! A thread for each open port that does its slow chores, so that polling never has to.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rtt_clock::Clock;

use crate::port::Shared;

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_AGEING: u64 = 10;

/// Stops its thread when dropped.
pub(crate) struct Monitor(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Monitor {
    pub(crate) fn start(shared: Arc<Shared>) -> io::Result<Self> {
        let (running, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("rondo-dpdk".into()).spawn(move || {
            let mut clock = Clock::new();
            for tick in 1_u64.. {
                if stopped.recv_timeout(TICK) != Err(mpsc::RecvTimeoutError::Timeout) {
                    break;
                }
                if !watch_link(&shared, &mut clock) {
                    shared.device.dial();
                }
                if tick.is_multiple_of(TICKS_PER_AGEING) {
                    shared.age_neighbors(clock.now());
                }
            }
        })?;
        Ok(Self(Some((running, thread))))
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            // It has already reported its own panic.
            let _ = thread.join();
        }
    }
}

/// Acts on a change of the link, and says whether it is up.
pub(crate) fn watch_link(shared: &Shared, clock: &mut Clock) -> bool {
    let ((is_up, megabits), port) = (shared.device.link(), &shared.device.info.name);
    match (shared.link_is_up.swap(is_up, Ordering::Relaxed), is_up) {
        (false, true) => {
            tracing::info!(port, megabits, "the link is up");
            // The device's settings keep the speed that the driver accepted.
            let accepted = &shared.device.settings;
            if accepted.speed_was_ignored(megabits) {
                tracing::warn!(
                    port,
                    asked = accepted.link_megabits,
                    megabits,
                    "the link does not report the fixed speed that its driver accepted: \
                     set the speed on the switch or the host"
                );
            }
            shared.rejoin_link(clock.now());
        }
        // For memif that only means that the peer has left.
        (true, false) if shared.device.kind().is_memif() => {
            tracing::info!(port, "the link is down")
        }
        (true, false) => tracing::warn!(port, "the link is down"),
        _ => {}
    }
    is_up
}
