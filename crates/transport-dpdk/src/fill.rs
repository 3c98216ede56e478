//! Keeps RC3 fill to a small part of the transmit ring.
//!
//! A ring is first in, first out, so fill that has entered it delays the normal frames behind it.
//! Drivers have no common way to say how full their ring is, so that is estimated from the bytes
//! handed over and the link's speed.

use rtt_clock::{Instant, Nanos};

/// Fill may bring the ring up to this many frames.
const FILL_FRAMES: u64 = 32;
/// For a link that does not say. Guessing low holds back only fill.
const ASSUMED_BITS_PER_SECOND: u64 = 10_000_000_000;

#[derive(Debug)]
pub(crate) struct Backlog {
    bytes: u64,
    as_of: Instant,
    bits_per_second: u64,
    frame_len: u64,
    ring_len: u64,
}

impl Backlog {
    pub(crate) fn new(bits_per_second: Option<u64>, frame_len: usize, ring_len: u16) -> Self {
        Self {
            bytes: 0,
            as_of: Instant::ZERO,
            bits_per_second: bits_per_second.unwrap_or(ASSUMED_BITS_PER_SECOND),
            frame_len: frame_len as u64,
            ring_len: ring_len.into(),
        }
    }

    /// Counts frames of any priority. It reads no clock, since normal traffic pays for it.
    #[inline]
    pub(crate) fn add(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
    }

    /// How many frames of fill may enter the ring now.
    pub(crate) fn room_for_fill(&mut self, now: Instant) -> usize {
        let elapsed: Nanos = now - std::mem::replace(&mut self.as_of, now);
        let drained =
            u128::from(elapsed.as_nanos()) * u128::from(self.bits_per_second) / 8_000_000_000;
        let left = self.bytes.saturating_sub(drained.try_into().unwrap_or(u64::MAX));
        self.bytes = left.min(self.ring_len * self.frame_len);
        FILL_FRAMES.saturating_sub(self.bytes.div_ceil(self.frame_len)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fill_follows_the_link_and_yields_to_normal_traffic() {
        // One frame takes a microsecond.
        let mut backlog = Backlog::new(Some(8_000_000_000), 1000, 1024);
        let at = |micros| Instant::ZERO + Nanos::from_micros(micros);
        let mut sent = 0;
        for micros in 0..=1000 {
            let room = backlog.room_for_fill(at(micros));
            backlog.add(room * 1000);
            sent += room;
        }
        assert_eq!(sent, 1000 + 32);
        backlog.add(100 * 1000);
        assert_eq!(backlog.room_for_fill(at(1100)), 0);
        assert_eq!(backlog.room_for_fill(at(1110)), 10);
    }
}
