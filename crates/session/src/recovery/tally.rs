//! The packets in flight as a few sums, for a session that logs none of them.

use packet_codec::wire::Ack;
use rtt_clock::{Instant, Nanos};

use super::Arrival;

/// After so many round trips, one goes to the controller and the probe timer, which keeps the base
/// RTT and the timeout current.
const SAMPLES_SKIPPED: u8 = 128;

/// The controller is not told of a pause in sending of under so many nanoseconds.
const SHORT_PAUSE: u32 = 500_000;

/// What a [`Tally`] holds a sender to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bounds {
    /// The controller's window, in bytes.
    pub(crate) window: u32,
    /// The nanoseconds of a round trip from which the controller must see it.
    pub(crate) rtt: u32,
    /// The probe timeout, in nanoseconds.
    pub(crate) timeout: u32,
}

/// Why an acknowledgement needs the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unpredicted {
    /// The controller or the probe timer is due a sample.
    SampleDue,
    /// It shows a gap or a queue, or nothing new.
    Trouble,
}

/// The newest `packets` that a session has sent are in flight, and all before them have arrived.
///
/// The other counts of packets start from the oldest of those, and are no higher than `packets`.
/// `probe_at` is `Instant::MAX` exactly while `through_eliciting` is zero.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// When the last packet was sent, or the controller was last told of a pause.
    sent_at: Instant,
    /// When the packets from `before_timed` up to `through_timed` were.
    timed_at: Instant,
    probe_at: Instant,
    bounds: Bounds,
    /// After an acknowledgement of only some packets, this takes them to have been of one size.
    bytes: u32,
    acked_bytes: u32,
    /// The nanoseconds of the longest pause that is known to leave the window as it is.
    harmless_pause: u32,
    packets: u16,
    /// How many may be in flight.
    credit: u16,
    before_timed: u16,
    /// Zero while no packet is being timed.
    through_timed: u16,
    /// Up to the last that bore `ACK_NOW`.
    through_eliciting: u16,
    /// Zero while the tally does not run.
    samples_left: u8,
}

impl Tally {
    /// Takes over `packets` of so many `bytes`, which the log holds as well.
    pub(crate) fn start(
        (packets, bytes): (u16, u32),
        awaits_ack: bool,
        credit: u16,
        bounds: Bounds,
        now: Instant,
    ) -> Self {
        Self {
            sent_at: now,
            timed_at: now,
            probe_at: if awaits_ack { now + nanos(bounds.timeout) } else { Instant::MAX },
            bounds,
            bytes,
            acked_bytes: 0,
            harmless_pause: SHORT_PAUSE,
            packets,
            credit,
            // The newest packet has just left, so its time is known.
            before_timed: packets.saturating_sub(1),
            through_timed: packets,
            through_eliciting: if awaits_ack { packets } else { 0 },
            samples_left: SAMPLES_SKIPPED,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_running(&self) -> bool {
        self.samples_left > 0
    }

    pub(crate) fn stop(&mut self) {
        (self.samples_left, self.probe_at) = (0, Instant::MAX);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn packets(&self) -> u16 {
        self.packets
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn bytes(&self) -> u32 {
        self.bytes
    }

    pub(crate) fn acked_bytes(&self) -> u32 {
        self.acked_bytes
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn credit(&self) -> u16 {
        self.credit
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn window(&self) -> u32 {
        self.bounds.window
    }

    /// Whether nothing has been sent for so long that the controller may want to know.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_paused(&self, now: Instant) -> bool {
        now > self.sent_at + nanos(self.harmless_pause)
    }

    /// The controller has been told of a pause up to `now`, and has answered with this `window`.
    pub(crate) fn end_pause(&mut self, window: u32, now: Instant) {
        if core::mem::replace(&mut self.bounds.window, window) == window {
            // With a margin, or every other pause of a steady caller would be a new record.
            let pause = (now - self.sent_at).as_nanos();
            self.harmless_pause = u32::try_from(pause + pause / 2).unwrap_or(u32::MAX);
        }
        // While a packet is in flight that `timed_at` does not date, `sent_at` must.
        if self.through_timed == self.packets {
            self.sent_at = now;
        }
    }

    /// Makes the next round trip due for the controller.
    pub(crate) fn sample_next(&mut self) {
        self.samples_left = 1;
    }

    /// The controller and the probe timer have had their sample, and now give these bounds.
    pub(crate) fn renew(&mut self, bounds: Bounds) {
        (self.bounds, self.samples_left) = (bounds, SAMPLES_SKIPPED);
    }

    /// Every packet has arrived. Gives the bytes that the controller has yet to be told of.
    pub(crate) fn take_all_as_acked(&mut self, credit: u16) -> u32 {
        self.drop_all();
        (self.credit, self.through_timed) = (credit, 0);
        core::mem::take(&mut self.acked_bytes)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn sent_at(&self) -> Instant {
        self.sent_at
    }

    /// When an acknowledgement will be overdue, or `Instant::MAX` if none was asked for.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn probe_at(&self) -> Instant {
        self.probe_at
    }

    /// Counts `packets` that have just been sent, of so many `bytes` in all. If any of them was
    /// `ack_eliciting`, they all count as such.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn add(&mut self, (packets, bytes): (u16, u32), ack_eliciting: bool, now: Instant) {
        let before = self.packets;
        (self.packets, self.bytes, self.sent_at) = (before + packets, self.bytes + bytes, now);
        if self.through_timed == 0 {
            (self.before_timed, self.through_timed, self.timed_at) = (before, self.packets, now);
        }
        if ack_eliciting {
            self.through_eliciting = self.packets;
            self.probe_at = self.probe_at.min(now + nanos(self.bounds.timeout));
        }
    }

    /// Takes in an acknowledgement that reports the oldest packets, all of them, after a round trip
    /// within bounds. Any other changes nothing. `newest` is the number of the last packet sent.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn handle_ack(
        &mut self,
        ack: &Ack<'_>,
        newest: u64,
        arrival: &Arrival,
    ) -> Result<(), Unpredicted> {
        let left = (newest as u32).wrapping_sub(ack.largest);
        if left >= self.packets.into() || !ack.bitmap.is_empty() {
            return Err(Unpredicted::Trouble);
        }
        let (left, arrived) = (left as u16, self.packets - left as u16);
        if ack.run < arrived {
            return Err(Unpredicted::Trouble);
        }
        if arrival.now > self.probe_at {
            return Err(Unpredicted::SampleDue);
        }
        if self.through_timed > 0 && arrived > self.before_timed {
            // If `largest` left after the timed packets, this errs on the long side.
            let in_hosts = u64::from(ack.held_nanos)
                + u64::from(ack.waited) * Ack::WAITED_UNIT_NANOS
                + u64::from(self.bounds.rtt);
            let allowed = arrival.doubt + Nanos::from_nanos(in_hosts);
            if self.samples_left == 1 {
                return Err(Unpredicted::SampleDue);
            } else if arrival.at - self.timed_at >= allowed && ack.waited != u16::MAX {
                return Err(Unpredicted::Trouble);
            }
            (self.samples_left, self.through_timed) = (self.samples_left - 1, 0);
        }
        self.credit = ack.credit;
        if left == 0 {
            self.drop_all();
        } else {
            self.drop_oldest(arrived, arrival.now);
        }
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn drop_all(&mut self) {
        self.acked_bytes = self.acked_bytes.saturating_add(self.bytes);
        (self.packets, self.bytes) = (0, 0);
        (self.through_eliciting, self.probe_at) = (0, Instant::MAX);
    }

    #[inline(never)]
    fn drop_oldest(&mut self, arrived: u16, now: Instant) {
        let bytes = self.bytes / u32::from(self.packets) * u32::from(arrived);
        self.acked_bytes = self.acked_bytes.saturating_add(bytes);
        (self.packets, self.bytes) = (self.packets - arrived, self.bytes - bytes);
        for count in [&mut self.before_timed, &mut self.through_timed, &mut self.through_eliciting]
        {
            *count = count.saturating_sub(arrived);
        }
        let awaits_ack = self.through_eliciting > 0;
        self.probe_at = if awaits_ack { now + nanos(self.bounds.timeout) } else { Instant::MAX };
    }

    /// The latest time at which the packet so many places after the oldest can have been sent, and
    /// whether that is its true time.
    pub(crate) fn sending_time(&self, place: u16) -> (Instant, bool) {
        if place < self.through_timed {
            (self.timed_at, place >= self.before_timed)
        } else {
            (self.sent_at, place + 1 == self.packets)
        }
    }

    /// Whether that packet, or a later one, bore `ACK_NOW`.
    pub(crate) fn is_ack_elicited(&self, place: u16) -> bool {
        place < self.through_eliciting
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn nanos(nanos: u32) -> Nanos {
    Nanos::from_nanos(nanos.into())
}
