//! What a round's RTT sample says of the path.

use super::Controller;
use crate::Params;

/// The delay inside the hosts is averaged over this many rounds...
const HOST_DELAY_MEMORY: f32 = 32.0;
/// ...each counted up to 1 ms, so that one stall of a host does not stretch the thresholds for long.
const MAX_HOST_DELAY: f32 = 1e6;

/// Flows disagree on the noise by a share of it. The further the thresholds stretch with the noise,
/// the less that matters to their rates, and the longer the queue is.
const NOISE_STRETCH: f32 = 2.8;
/// From so many nanoseconds of noise, the usual delay counts as noise does, up to a limit that keeps
/// the queue from feeding on itself.
const PLAIN_NOISE: f32 = 15e3;
const MOST_COMMON_DELAY: f32 = 150e3;
/// Timely keeps a slower flow's queue longer. Below so many bits per second, the stretch for noise
/// shrinks to make up for that.
const SLOW_FLOW: f32 = 1e9;

/// One round's measurement, in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) base: f32,
    pub(super) queue: f32,
    /// The queue that Timely is to take for its reference delay.
    reference: f32,
    /// Beyond that, so much queue counts as one nanosecond of delay. At least 1.
    pub(super) stretch: f32,
    /// The queue as Timely is to see it.
    pub(super) delay: u64,
}

impl Reading {
    pub(super) fn new(controller: &Controller, base: f32, queue: f32) -> Self {
        let Controller { tuning, hosts, params, noise, .. } = controller;
        // Where the receiver keeps its own link's queue short, the thresholds can leave room for
        // the bursts that it does not schedule, and be the same on longer paths.
        let (least, stretch_beyond_rtt) = match controller.is_scheduled {
            true => {
                (tuning.scheduled_stretch, tuning.scheduled_stretch * tuning.stretch_beyond_rtt)
            }
            false => (1.0, tuning.stretch_beyond_rtt),
        };
        let stretch = base / stretch_beyond_rtt + hosts.delay / tuning.stretch_beyond_host_delay;
        let stretch = stretch.max(hosts.packet_time / tuning.stretch_beyond_packet_time).max(least);
        let margin = tuning.noise_margin * noise.level();
        let reference = (params.reference * stretch).max(margin);
        let slowness = libm::sqrtf((noise.delivery_rate() / SLOW_FLOW).min(1.0));
        // Flows that meet noise have one thing in common, the delay, so it sets their least stretch.
        let has_noise = noise.level() > PLAIN_NOISE;
        let common = if has_noise { noise.usual_delay().min(MOST_COMMON_DELAY) } else { 0.0 };
        let excess = (margin.max(common) / params.reference - least).max(0.0);
        // Slight noise is the hardest to measure, and fits under the least reference anyway.
        let stretch = stretch + NOISE_STRETCH * excess * slowness;
        let delay = if queue < reference {
            queue * params.reference / reference
        } else {
            params.reference + (queue - reference) / stretch
        };
        Self { base, queue, reference, stretch, delay: delay as u64 }
    }

    /// The queue that Timely would see as `delay`.
    pub(super) fn queue_for(&self, params: &Params, delay: f32) -> f32 {
        if delay < params.reference {
            delay * self.reference / params.reference
        } else {
            self.reference + (delay - params.reference) * self.stretch
        }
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

    pub(super) fn know_link(&self) -> bool {
        self.packet_time > 0.0
    }

    pub(super) fn delay(&self) -> f32 {
        self.delay
    }

    pub(super) fn observe(&mut self, delay: f32) {
        self.delay += (delay.clamp(0.0, MAX_HOST_DELAY) - self.delay) / HOST_DELAY_MEMORY;
    }
}
