//! The round trip: smoothed for the probe timeout, and stripped of host delay for the controller.

use carousel_wheel::Rate;
use packet_codec::wire::Ack;
use rtt_clock::{Nanos, RttEstimator, TimeoutBounds, round_trip};

use super::{Arrival, SentPacket};
use crate::congestion::RttSample;

/// A probe is only a ping, so an early one costs little.
const SHORTEST_PROBE_TIMEOUT: Nanos = Nanos::from_micros(100);
/// The first wait for a cookie, before anything is known of the path.
const CONNECT_TIMEOUT: Nanos = Nanos::from_millis(2);
/// Past this, the drift between two hosts' clocks over the time held could pass for queueing.
const LONGEST_USEFUL_HOLD: Nanos = Nanos::from_millis(10);

/// What is known of the time that the peer takes to answer.
#[derive(Debug)]
pub(crate) struct RoundTrip {
    /// Fed by ack-eliciting packets only, since others wait for the peer's next data.
    estimator: RttEstimator,
    /// Stands in for the estimator until it has a sample. `None` before the handshake.
    handshake: Option<u32>,
    /// The last round trip, without the time that the peer held the packet.
    network: Nanos,
    /// The local link's time for a byte, in 65,536ths of a nanosecond.
    byte_time: u64,
}

impl RoundTrip {
    pub(crate) fn new(link_rate: Option<Rate>) -> Self {
        Self {
            estimator: RttEstimator::new(),
            handshake: None,
            network: Nanos::ZERO,
            byte_time: link_rate.map_or(0, |rate| (8_000_000_000 << 16) / rate.bits_per_second()),
        }
    }

    pub(crate) fn start(&mut self, handshake_rtt: Nanos) {
        self.handshake = Some(u32::try_from(handshake_rtt.as_nanos()).unwrap_or(u32::MAX));
        self.network = handshake_rtt;
        self.reset_back_off();
    }

    /// The smoothed round trip, which includes the peer's delay in answering.
    #[inline]
    pub(crate) fn smoothed(&self) -> Nanos {
        if self.estimator.has_sample() {
            self.estimator.smoothed()
        } else {
            Nanos::from_nanos(self.handshake.unwrap_or(0).into())
        }
    }

    /// How many bytes the local link carries in `span`, if its speed is known.
    pub(crate) fn bytes_in(&self, span: Nanos) -> Option<u64> {
        span.as_nanos().saturating_mul(1 << 16).checked_div(self.byte_time)
    }

    /// The lower of the handshake's round trip and the last one, which leaves out most queueing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn unloaded(&self) -> Nanos {
        self.network.min(Nanos::from_nanos(self.handshake.unwrap_or(0).into()))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn network(&self) -> Nanos {
        self.network
    }

    /// How long to wait for an answer before probing, with back-off, and at most `longest`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn probe_timeout(&self, longest: Nanos) -> Nanos {
        let initial =
            self.handshake.map_or(CONNECT_TIMEOUT, |rtt| Nanos::from_nanos(3 * u64::from(rtt)));
        self.estimator.timeout(TimeoutBounds { initial, min: SHORTEST_PROBE_TIMEOUT, max: longest })
    }

    /// How many probes in a row have gone unanswered.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn back_offs(&self) -> u32 {
        self.estimator.back_offs()
    }

    pub(crate) fn back_off(&mut self) {
        self.estimator.back_off();
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn reset_back_off(&mut self) {
        self.estimator.reset_back_off();
    }

    /// Takes the round trip of the newest packet that `ack` reports. Gives a sample for the
    /// controller, unless the times are implausible, as those over `peer_timeout` are.
    #[inline]
    pub(crate) fn measure(
        &mut self,
        packet: &SentPacket,
        ack: &Ack<'_>,
        arrival: &Arrival,
        peer_timeout: Nanos,
    ) -> Option<RttSample> {
        let elapsed = arrival.at - packet.sent_at;
        let held = Nanos::from_nanos(ack.held_nanos.into());
        if packet.ack_eliciting {
            // One stall of either host must not lengthen the probe timeout for long.
            let cap = self.smoothed() * 4 + Nanos::from_micros(200);
            // The timer must also outlast the wait in this host's own receive queue.
            self.estimator.update((arrival.now - packet.sent_at).min(cap));
        }
        if held > LONGEST_USEFUL_HOLD || held >= elapsed || elapsed > peer_timeout {
            return None;
        }
        self.network = elapsed - held;
        let serialisation = self.byte_time.saturating_mul(packet.wire_bytes.into()) >> 16;
        let at_most =
            round_trip(packet.sent_at + held, arrival.at, Nanos::from_nanos(serialisation));
        let waited = match ack.waited {
            u16::MAX => Nanos::MAX,
            units => Nanos::from_nanos(u64::from(units) * Ack::WAITED_UNIT_NANOS),
        };
        Some(RttSample { at_most, at_least: at_most - waited - arrival.doubt })
    }
}
