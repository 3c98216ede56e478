//! A bounded store of datagrams, each held until its time.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use rtt_clock::Instant;

use crate::Priority;

pub(super) struct Held {
    pub(super) payload: Vec<u8>,
    pub(super) envelope: Envelope,
}

#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub(super) peer: SocketAddr,
    pub(super) local: Option<IpAddr>,
    pub(super) priority: Priority,
    /// Whether the wrapped transport said when it came. If not, its time is only the last reading of
    /// the clock, which must not pass for a timestamp.
    pub(super) is_stamped: bool,
    /// Whether it came with a congestion mark, or is to leave as ECN-capable.
    pub(super) ecn: bool,
}

#[derive(Default)]
pub(super) struct DelayLine {
    /// By time, and then in order of arrival.
    held: BTreeMap<(Instant, u64), Held>,
    arrivals: u64,
    /// Copies made and not yet released, whether or not they have a time yet.
    copies: usize,
    spare: Vec<Vec<u8>>,
    pub(super) capacity: usize,
}

impl DelayLine {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.copies
    }

    /// Whether a datagram and its duplicate would fit.
    #[inline]
    pub(super) fn has_room(&self, priority: Priority) -> bool {
        self.copies + 2 <= if priority.is_fill() { self.capacity / 2 } else { self.capacity }
    }

    pub(super) fn copy(&mut self, bytes: &[u8], envelope: Envelope) -> Held {
        let mut payload = self.spare.pop().unwrap_or_default();
        payload.clear();
        payload.extend_from_slice(bytes);
        self.copies += 1;
        Held { payload, envelope }
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.copies == 0
    }

    pub(super) fn hold(&mut self, held: Held, until: Instant) {
        self.arrivals += 1;
        self.held.insert((until, self.arrivals), held);
    }

    pub(super) fn next_due(&self) -> Instant {
        self.held.first_key_value().map_or(Instant::MAX, |((due, _), _)| *due)
    }

    /// Offers the next datagram that is due, with its time. Says whether there was one and `take`
    /// took it.
    pub(super) fn release(
        &mut self,
        now: Instant,
        take: impl FnOnce(&Held, Instant) -> bool,
    ) -> bool {
        let Some(first) = self.held.first_entry() else { return false };
        let due = first.key().0;
        if due > now || !take(first.get(), due) {
            return false;
        }
        self.spare.push(first.remove().payload);
        self.copies -= 1;
        true
    }
}
