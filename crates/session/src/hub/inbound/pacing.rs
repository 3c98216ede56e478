//! Granting no faster than the link can carry.
//!
//! Grants leave at the link's rate, so the packets that they draw arrive at that rate, a round trip
//! later. That holds however long and however noisy each peer's round trip is.

use carousel_wheel::Rate;
use rtt_clock::{Instant, Nanos};

use crate::hub::link::LinkClock;

/// Grants leave out one part in so many of the link, so that a queue drains in the end.
const SPARE: u64 = 128;
/// How late the host may come to its grants and still catch up.
const SLACK: Nanos = Nanos::from_micros(50);
/// One grant covers about this much of the link's time.
const QUANTUM: Nanos = Nanos::from_micros(2);
/// Packets that came without a grant put grants off by no more than this.
const MOST_DEBT: Nanos = Nanos::from_micros(50);
/// Such packets may run this far ahead of half the link before standing credit is withheld.
const UNSCHEDULED_BURST: Nanos = Nanos::from_micros(16);
/// The size by which standing credit is worked out.
const FULL_PACKET: u32 = 1514;

pub(super) struct Pacing {
    link: LinkClock,
    /// Booked twice for each packet that came without a grant while the link was busy.
    unscheduled: LinkClock,
    /// Booked for the first packets of the peers that have just been offered a session.
    offered: LinkClock,
    /// When the link was last left unbooked for want of demand.
    idle_at: Instant,
    /// Full packets in a nanosecond, times 2³².
    packet_rate: u64,
}

impl Pacing {
    pub(super) fn new(rate: Rate) -> Self {
        let link = LinkClock::new(rate);
        let mut pacing =
            Self { link, unscheduled: link, offered: link, idle_at: Instant::ZERO, packet_rate: 0 };
        pacing.set_rate(rate);
        pacing
    }

    pub(super) fn set_rate(&mut self, rate: Rate) {
        let bits = rate.bits_per_second();
        let rate = Rate::from_bits_per_second(bits - bits / SPARE);
        [&mut self.link, &mut self.unscheduled, &mut self.offered]
            .into_iter()
            .for_each(|clock| clock.set_rate(rate));
        self.packet_rate = (1 << 32) / self.link.time_of(FULL_PACKET).as_nanos().max(1);
    }

    /// When the next grant may go.
    pub(super) fn free_at(&self) -> Instant {
        self.link.free_at()
    }

    /// How many packets of this size to grant at once.
    pub(super) fn quantum(&self, packet_bytes: u32, now: Instant) -> u32 {
        let bytes = self.link.bytes_in(QUANTUM + (now - self.free_at()).min(SLACK));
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
        self.link.book(bytes, now - SLACK);
    }

    /// A packet that was granted has come, so many bytes short of a full one.
    pub(super) fn refund(&mut self, bytes: u32) {
        self.link.refund(bytes);
    }

    /// A packet has come without a grant, from a peer that is `rtt` away.
    pub(super) fn book_arrival(&mut self, bytes: u32, rtt: Nanos, now: Instant) {
        // Within a round trip of an idle spell, no granted packet can have wanted its place.
        if now > self.idle_at + rtt {
            if self.free_at() < now + MOST_DEBT {
                self.link.book(bytes, now - SLACK);
            }
            self.unscheduled.book(2 * bytes, now);
            self.unscheduled.cut_off(now + self.burst() * 2);
        }
    }

    fn burst(&self) -> Nanos {
        UNSCHEDULED_BURST.max(self.link.time_of(16 * FULL_PACKET))
    }

    /// How many packets fill a round trip.
    #[inline(always)]
    pub(super) fn packets_in(&self, rtt: Nanos) -> u64 {
        rtt.as_nanos().saturating_mul(self.packet_rate) >> 32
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
