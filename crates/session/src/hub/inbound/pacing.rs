//! Granting no faster than the link can carry.
//!
//! Grants leave at the link's rate, so the packets that they draw arrive at that rate, a round trip
//! later. That holds however long and however noisy each peer's round trip is.

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};

use crate::hub::link::LinkClock;

/// Grants leave out one part in so many of the link, so that a queue drains in the end.
const SPARE: u64 = 256;
/// While a queue stands, each grant is booked for longer: by so many more 256ths for each round trip
/// that it has stood, up to twice its time. From the first such step, the link counts as saturated.
const DRAIN_STEP: u64 = 16;
const MOST_DRAIN: u64 = 256;
/// The longest round trip fades over so many packets.
const RTT_MEMORY: u64 = 1024;
/// How late the host may come to its grants and still catch up.
const SLACK: Nanos = Nanos::from_micros(50);
/// The same at a measured rate. Such a host is mostly on a socket, and may lose its core for a while.
const MEASURED_SLACK: Nanos = Nanos::from_millis(5);
/// No more of a packet's delay than this is put down to the link. Beyond it, the senders'
/// controllers step in.
const LONGEST_WAIT: Nanos = Nanos::from_micros(100);
/// One grant covers about this much of the link's time.
const QUANTUM: Nanos = Nanos::from_micros(2);
/// Packets that came without a grant put grants off by no more than this.
const MOST_DEBT: Nanos = Nanos::from_micros(50);
/// Such packets may run this far ahead of half the link before standing credit is withheld.
const UNSCHEDULED_BURST: Nanos = Nanos::from_micros(16);
/// After so long without an idle moment, the link counts as having nothing to spare.
const LONG_BOOKED: Nanos = Nanos::from_millis(2);
/// The size by which standing credit is worked out.
const FULL_PACKET: u32 = 1514;

pub(super) struct Pacing {
    link: LinkClock,
    /// Booked twice for each packet that came without a grant while the link was busy.
    unscheduled: LinkClock,
    /// Booked for the first packets of the peers that have just been offered a session.
    offered: LinkClock,
    /// Booked for every arrival at the link's full rate. It falls behind only if the link has gaps.
    arrivals: LinkClock,
    gap_at: Instant,
    /// The longest round trip among the peers that have lately sent.
    longest_rtt: Nanos,
    /// Grants are booked for so many 256ths longer than they take.
    drain: u32,
    slack: Nanos,
    /// When the link was last left unbooked for want of demand.
    idle_at: Instant,
    /// Full packets in a nanosecond, times 2³².
    packet_rate: u64,
}

impl Pacing {
    pub(super) fn new(rate: Rate) -> Self {
        let link = LinkClock::new(rate);
        let pacing = Self {
            link,
            unscheduled: link,
            offered: link,
            arrivals: link,
            gap_at: Instant::ZERO,
            longest_rtt: Nanos::ZERO,
            drain: 0,
            slack: SLACK,
            idle_at: Instant::ZERO,
            packet_rate: 0,
        };
        pacing.at_rate(rate)
    }

    /// For a rate that was measured.
    pub(super) fn measured(rate: Rate) -> Self {
        Self { slack: MEASURED_SLACK, ..Self::new(rate) }
    }

    pub(super) fn at_rate(mut self, rate: Rate) -> Self {
        let bits = rate.bits_per_second();
        // A little slow, so that the drift between two clocks never passes for a gap.
        self.arrivals.set_rate(Rate::from_bits_per_second(bits - bits / 1024));
        let rate = Rate::from_bits_per_second(bits - bits / SPARE);
        [&mut self.link, &mut self.unscheduled, &mut self.offered]
            .into_iter()
            .for_each(|clock| clock.set_rate(rate));
        self.packet_rate = (1 << 32) / self.link.time_of(FULL_PACKET).as_nanos().max(1);
        self
    }

    /// When the next grant may go.
    pub(super) fn free_at(&self) -> Instant {
        self.link.free_at()
    }

    /// How many packets of this size to grant at once.
    pub(super) fn quantum(&self, packet_bytes: u32, now: Instant) -> u32 {
        let bytes = self.link.bytes_in(QUANTUM + (now - self.free_at()).min(self.slack));
        (bytes / u64::from(packet_bytes)).clamp(1, 1024) as u32
    }

    /// Nobody has waited for a grant up to now, so the time that went unused is not to be caught up.
    pub(super) fn note_idle(&mut self, now: Instant) {
        if self.free_at() <= now {
            self.link.book(0, now);
            self.idle_at = now;
        }
    }

    pub(super) fn book_grant(&mut self, bytes: u32, now: Instant) {
        self.link.book(bytes.saturating_add(bytes / 256 * self.drain), now - self.slack);
    }

    /// Any packet has come `at` a time, from a peer that is `rtt` away.
    ///
    /// Grants that were used late leave a queue at the switch. The sign of one is a link without
    /// gaps, and the longer that lasts, the more the grants slow down.
    pub(super) fn watch_link(&mut self, bytes: u32, rtt: Nanos, at: Instant) {
        self.arrivals.book(bytes, Instant::ZERO);
        // A packet arrives when its last bit does, so one that follows another is never early.
        if self.arrivals.free_at() + Nanos::from_nanos(2) < at {
            self.arrivals.book(0, at);
            self.gap_at = at;
        }
        self.longest_rtt = rtt.max(self.longest_rtt - self.longest_rtt / RTT_MEMORY);
        // A change in the grants shows only a round trip later, so the drain must not outrun that.
        let period = self.longest_rtt.max(self.link.time_of(32 * FULL_PACKET));
        let overdue = (at - self.gap_at - period * 2).as_nanos();
        self.drain =
            (overdue.saturating_mul(DRAIN_STEP) / period.as_nanos().max(1)).min(MOST_DRAIN) as u32;
    }

    pub(super) fn stop_draining(&mut self) {
        self.drain = 0;
    }

    /// A packet that was granted has come, so many bytes short of a full one.
    pub(super) fn refund(&mut self, bytes: u32) {
        self.link.refund(bytes);
    }

    /// A packet has come without a grant, from a peer that is `rtt` away.
    pub(super) fn book_arrival(&mut self, bytes: u32, rtt: Nanos, now: Instant) {
        // Within a round trip of an idle spell, no granted packet can have wanted its place.
        if now > self.idle_at + rtt {
            if self.free_at() < now + MOST_DEBT.max(self.burst()) {
                self.link.book(bytes, now - self.slack);
            }
            self.unscheduled.book(2 * bytes, now);
            self.unscheduled.cut_off(now + self.burst() * 2);
        }
    }

    fn burst(&self) -> Nanos {
        UNSCHEDULED_BURST.max(self.link.time_of(16 * FULL_PACKET))
    }

    /// How many packets fill a round trip.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn packets_in(&self, rtt: Nanos) -> u64 {
        rtt.as_nanos().saturating_mul(self.packet_rate) >> 32
    }

    /// The longest that the last packet can have queued for this link: since the link's last gap.
    pub(super) fn longest_wait(&self, at: Instant) -> Nanos {
        (at - self.gap_at).min(LONGEST_WAIT)
    }

    /// Whether the link has been without a gap for so long that a queue stands before it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_saturated(&self, now: Instant) -> bool {
        u64::from(self.drain) >= DRAIN_STEP && now < self.arrivals.free_at() + SLACK
    }

    /// Whether the link has long been fully booked. It then has nothing to spare for RC3 fill, which
    /// a switch that ignores priorities would let past the schedule.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_full(&self, now: Instant) -> bool {
        now > self.idle_at + LONG_BOOKED && now < self.free_at() + self.slack
    }

    /// Whether packets without a grant take over half of the link.
    pub(super) fn is_crowded(&self, now: Instant) -> bool {
        self.unscheduled.free_at() > now + self.burst()
    }

    /// Whether the link has room for the first `packets` of one more new peer.
    pub(super) fn offer(&mut self, packets: u32, now: Instant) -> bool {
        let has_room = self.offered.free_at() <= now + self.burst();
        if has_room {
            self.offered.book(packets * FULL_PACKET, now);
        }
        has_room
    }
}
