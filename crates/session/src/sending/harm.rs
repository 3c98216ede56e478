//! Noticing that the network does not honour RC3's priorities, and backing off.
//!
//! Delay alone proves nothing, as normal packets also queue behind each other. But a port with
//! strict priorities serves no fill while a normal packet waits. So the sign of a FIFO queue, or of
//! a wiped DSCP, is fill that gets through during the very time that a normal packet was delayed.

use rtt_clock::{Instant, Nanos};

use crate::congestion::{Feedback, RttSample};

/// Fill must get through in three separate groups of this many packets. The strictest port may
/// finish a packet of fill, and a host that stalls delays everything and then releases it at once.
const GROUP: u32 = 4;
/// Shorter delays are noise, as are those below an eighth of the base RTT.
const LEAST_DELAY: Nanos = Nanos::from_micros(5);
/// Losses count as harm once they are this many bytes beyond an eighth of what arrived.
const HARMFUL_LOSS: u32 = 6_000;
const SHORTEST_PAUSE: Nanos = Nanos::from_millis(100);
const LONGEST_PAUSE: Nanos = Nanos::from_secs(10);
const GROWTH: u64 = 4;
/// A peer whose link was full is tried again, with one packet, after this long.
const REST: Nanos = Nanos::from_millis(10);

/// How long RC3 fill is suspended for having harmed normal traffic.
///
/// A hub shares one among its sessions, so that each new session does not do the harm again to
/// learn of it. A host with no hub can [do the same](crate::Session::share_back_off).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FillBackOff {
    until: Instant,
    pause: Nanos,
}

impl FillBackOff {
    /// The pause grows while harm comes back soon after each, and else shrinks, so that a rare
    /// false alarm stays cheap.
    fn extend(&mut self, now: Instant, base_rtt: Nanos) {
        let came_back = now - self.until < self.pause;
        let pause = if came_back { self.pause * GROWTH } else { self.pause / GROWTH };
        self.pause = pause.max(SHORTEST_PAUSE).max(base_rtt * 16).min(LONGEST_PAUSE);
        self.until = now + self.pause;
    }
}

/// Compares the times at which fill got through with those at which normal packets were delayed.
#[derive(Debug)]
pub(crate) struct HarmWatch {
    base_rtt: Nanos,
    back_off: FillBackOff,
    /// This session alone sends no fill until then, as its peer has no room for any.
    rests_until: Instant,
    /// When each of the last groups had been acknowledged, the oldest first.
    groups: [Instant; 3],
    ungrouped: u32,
    excess_loss: u32,
}

impl Default for HarmWatch {
    fn default() -> Self {
        Self {
            base_rtt: Nanos::MAX,
            back_off: FillBackOff::default(),
            rests_until: Instant::ZERO,
            groups: [Instant::ZERO; 3],
            ungrouped: 0,
            excess_loss: 0,
        }
    }
}

impl HarmWatch {
    pub(crate) fn start(&mut self, handshake_rtt: Nanos) {
        self.base_rtt = handshake_rtt;
    }

    /// Gives both this watch and `shared` the later of their two back-offs.
    #[inline]
    pub(crate) fn share(&mut self, shared: &mut FillBackOff) {
        *shared = self.back_off.max(*shared);
        self.back_off = *shared;
    }

    #[inline]
    pub(crate) fn is_backing_off(&self, now: Instant) -> bool {
        now < self.back_off.until
    }

    /// The peer's link is full.
    pub(crate) fn rest(&mut self, now: Instant) {
        self.rests_until = now + REST;
    }

    #[inline]
    pub(crate) fn allows_fill(&self, now: Instant) -> bool {
        !self.is_backing_off(now) && now >= self.rests_until
    }

    fn noise(&self) -> Nanos {
        LEAST_DELAY.max(self.base_rtt / 8)
    }

    pub(crate) fn fill_acknowledged(&mut self, packets: u32, at: Instant) {
        self.ungrouped = self.ungrouped.saturating_add(packets);
        if self.ungrouped >= GROUP && at - self.groups[2] >= self.noise() / 2 {
            (self.groups, self.ungrouped) = ([self.groups[1], self.groups[2], at], 0);
        }
    }

    /// Looks at what became of normal packets. Says whether it began a back-off.
    pub(crate) fn judge(&mut self, feedback: &Feedback) -> bool {
        let delayed = feedback.rtt.is_some_and(|rtt| self.waited_behind_fill(rtt, feedback));
        let harmed = (delayed | self.lost_to_fill(feedback)) && !self.is_backing_off(feedback.now);
        if harmed {
            self.back_off.extend(feedback.now, self.base_rtt);
            self.excess_loss = 0;
        }
        harmed
    }

    fn waited_behind_fill(&mut self, rtt: RttSample, feedback: &Feedback) -> bool {
        self.base_rtt = self.base_rtt.min(rtt.at_most);
        let delay = rtt.at_least - self.base_rtt - self.noise();
        // The longer a host held the packet, the less is known of when it waited.
        let held = feedback.now - feedback.sent_at - rtt.at_least;
        held < delay && feedback.now - self.groups[0] < delay
    }

    /// A FIFO too shallow to show a delay drops normal packets while it passes fill.
    fn lost_to_fill(&mut self, feedback: &Feedback) -> bool {
        let beside_fill = self.groups[2] > feedback.sent_at;
        let lost = if beside_fill { feedback.lost_bytes } else { 0 };
        self.excess_loss =
            self.excess_loss.saturating_add(lost).saturating_sub(feedback.acked_bytes / 8);
        lost > 0 && self.excess_loss >= HARMFUL_LOSS
    }
}
