//! The patterns of loss that congestion seldom makes. Each raises a suspicion, and proves nothing.

use rtt_clock::{Instant, Nanos};

use crate::recovery::Written;

/// A path is suspected once so many tries in a row have failed.
const SUSPECT_FROM: u32 = 3;
/// Enough failed tries in a row that chance cannot explain them, even at 30% loss.
const BEYOND_CHANCE: u32 = 24;
/// Losses take the controller to its lowest rate, where tries of 9000 bytes come 72 ms apart. A run
/// outlives such gaps, however short the session's timeout is.
const LONGEST_GAP: Nanos = Nanos::from_millis(200);
/// A datagram up to this long is no larger than the acknowledgements that still get through.
const SMALL: u16 = 256;

/// The present run of lost datagrams, in which nothing as large as any of them got through.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LargeLosses {
    /// Zero while there is no run.
    smallest: u16,
    /// Datagrams that were in flight together may have met one fate, and count as one try.
    tries: u32,
    since: Instant,
    last_try: Instant,
}

impl LargeLosses {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn note_acked(&mut self, len: u16) {
        if len >= self.smallest {
            (self.smallest, self.tries) = (0, 0);
        }
    }

    pub(super) fn note_lost(&mut self, len: u16, sent_at: Instant, timeout: Nanos, now: Instant) {
        if len <= SMALL {
            return;
        }
        // A run that nobody has tried to continue says nothing of the path as it is now.
        if self.smallest == 0 || now - self.last_try > LONGEST_GAP.max(timeout / 2) {
            *self = Self { smallest: len, tries: 1, since: now, last_try: now };
        } else if sent_at >= self.last_try {
            (self.tries, self.last_try) = (self.tries.saturating_add(1), now);
        }
        self.smallest = self.smallest.min(len);
    }

    /// The size of datagram that the path may be dropping.
    pub(super) fn suspect(&self) -> Option<u16> {
        (self.tries >= SUSPECT_FROM).then_some(self.smallest)
    }

    /// Whether the run is too long to be chance, and has lasted for `timeout`.
    pub(super) fn has_outlasted(&self, timeout: Nanos) -> bool {
        self.tries >= BEYOND_CHANCE && self.last_try - self.since >= timeout
    }
}

/// Consecutive packets that were written in one go, and that a device may have sent as one.
#[derive(Clone, Copy, Debug, Default)]
struct Burst {
    next_number: u64,
    bytes: u32,
}

impl Burst {
    /// Adds a packet, and says whether it continues the burst. If not, it begins another.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn extend(&mut self, number: u64, len: u16, written: Written) -> bool {
        let continues = number == self.next_number && written == Written::Following;
        let bytes = if continues { self.bytes } else { 0 }.saturating_add(len.into());
        *self = Self { next_number: number + 1, bytes };
        continues
    }
}

/// The present run of lost bursts, in which no burst as large as the largest of them got through.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BurstLosses {
    acked: Burst,
    lost: Burst,
    /// Whether `lost` has grown to two packets, and so is in `count`.
    is_counted: bool,
    count: u32,
    largest_bytes: u32,
    /// How often a suspicion has proved false. Each time doubles the run that is needed.
    false_alarms: u8,
}

impl BurstLosses {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn has_run(&self) -> bool {
        self.count > 0
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn note_acked(&mut self, number: u64, len: u16, written: Written) {
        if self.has_run()
            && self.acked.extend(number, len, written)
            && self.acked.bytes >= self.largest_bytes
        {
            self.end_run();
        }
    }

    pub(super) fn note_lost(&mut self, number: u64, len: u16, written: Written) {
        let is_burst = self.lost.extend(number, len, written);
        let was_counted = core::mem::replace(&mut self.is_counted, is_burst);
        if is_burst {
            self.count += u32::from(!was_counted);
            self.largest_bytes = self.largest_bytes.max(self.lost.bytes);
        }
    }

    /// The bytes of a batch that the path may be dropping.
    pub(super) fn suspect(&self) -> Option<u32> {
        (self.count >= SUSPECT_FROM << self.false_alarms).then_some(self.largest_bytes)
    }

    pub(super) fn note_false_alarm(&mut self) {
        self.false_alarms = (self.false_alarms + 1).min(5);
        self.end_run();
    }

    pub(super) fn end_run(&mut self) {
        *self = Self { false_alarms: self.false_alarms, ..Self::default() };
    }
}
