//! What a round's RTT sample says of the path.

use super::loss::Loss;
use super::settings::Tuning;

/// The delay inside the hosts is averaged over this many rounds...
const HOST_DELAY_MEMORY: f32 = 32.0;
/// ...each counted up to 1 ms, so that one stall of a host does not stretch the thresholds for long.
const MAX_HOST_DELAY: f32 = 1e6;

/// One round's measurement, in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) base: f32,
    pub(super) queue: f32,
    /// The factor on Timely's thresholds, at least 1.
    pub(super) stretch: f32,
    /// The queue as Timely is to see it: divided by `stretch`, and magnified by loss.
    pub(super) delay: u64,
}

impl Reading {
    pub(super) fn new(tuning: &Tuning, base: f32, queue: f32, hosts: &Hosts, loss: &Loss) -> Self {
        let stretch =
            base / tuning.stretch_beyond_rtt + hosts.delay / tuning.stretch_beyond_host_delay;
        let stretch = stretch.max(hosts.packet_time / tuning.stretch_beyond_packet_time).max(1.0);
        Self { base, queue, stretch, delay: loss.magnify(tuning, queue / stretch) as u64 }
    }

    /// The round trip in the network. It is never zero, so it can be divided by.
    pub(super) fn rtt(&self) -> f32 {
        (self.base + self.queue).max(1.0)
    }
}

/// The part of a round trip that RTT samples leave out, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hosts {
    /// A full packet's time on the local link, or zero if that is unknown.
    packet_time: f32,
    /// The usual time between sending and feedback that is not spent in the network.
    delay: f32,
}

impl Hosts {
    pub(super) fn new(packet_time: f32) -> Self {
        Self { packet_time, delay: 0.0 }
    }

    pub(super) fn delay(&self) -> f32 {
        self.delay
    }

    pub(super) fn observe(&mut self, delay: f32) {
        self.delay += (delay.clamp(0.0, MAX_HOST_DELAY) - self.delay) / HOST_DELAY_MEMORY;
    }
}
