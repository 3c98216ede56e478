//! Noticing a path that drops large datagrams and carries small ones.

use rtt_clock::{Instant, Nanos};

use super::SentPacket;
use crate::settings::{MIN_DATAGRAM, WIRE_OVERHEAD};

/// Enough failed tries in a row that chance cannot explain them, even at 30% loss.
const TRIES: u32 = 24;

/// The present run of losses, in which nothing as large as any of the lost packets got through.
#[derive(Debug)]
pub(crate) struct BlackHoleWatch {
    /// `u16::MAX` while there is no run. No packet is that large.
    smallest_wire_bytes: u16,
    /// Packets that were in flight together may have met one fate, and count as one try.
    tries: u32,
    since: Instant,
    last_try: Instant,
}

impl Default for BlackHoleWatch {
    fn default() -> Self {
        let (since, last_try) = (Instant::ZERO, Instant::ZERO);
        Self { smallest_wire_bytes: u16::MAX, tries: 0, since, last_try }
    }
}

impl BlackHoleWatch {
    #[inline(always)]
    pub(crate) fn packet_acked(&mut self, packet: &SentPacket) {
        if packet.wire_bytes >= self.smallest_wire_bytes {
            self.smallest_wire_bytes = u16::MAX;
        }
    }

    /// Gives the size of datagram that the path drops, once the run has lasted for `peer_timeout`.
    pub(crate) fn packet_lost(
        &mut self,
        packet: &SentPacket,
        peer_timeout: Nanos,
        now: Instant,
    ) -> Option<u32> {
        if u32::from(packet.wire_bytes) <= MIN_DATAGRAM as u32 + WIRE_OVERHEAD {
            return None;
        }
        // A run that nobody has tried to continue says nothing of the path as it is now.
        if self.smallest_wire_bytes == u16::MAX || now - self.last_try > peer_timeout / 2 {
            *self = Self { since: now, last_try: now, ..Self::default() };
        }
        self.smallest_wire_bytes = self.smallest_wire_bytes.min(packet.wire_bytes);
        if packet.sent_at >= self.last_try {
            (self.tries, self.last_try) = (self.tries.saturating_add(1), now);
        }
        // The count alone would take a spell of full buffers for a black hole.
        (self.tries >= TRIES && now - self.since >= peer_timeout)
            .then(|| u32::from(self.smallest_wire_bytes) - WIRE_OVERHEAD)
    }
}
