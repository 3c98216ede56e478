//! Carrying the flights of a handshake, in chunks that may be lost, repeated or reordered.

use alloc::vec::Vec;

use packet_codec::wire::FlightPart;

const CHUNK: usize = FlightPart::CHUNK;
/// So many chunks go before the peer is heard again: about an initial window's bytes.
const BURST: usize = 16;

/// One side's last flight, and the peer's answer to it as far as that has come.
///
/// `incoming` is empty, or as long as the awaited flight. `received` has a bit for each chunk of it
/// that has arrived, and `acked` one for each chunk of `outgoing`.
#[derive(Debug, Default)]
pub(crate) struct Exchange {
    awaited: u8,
    incoming: Vec<u8>,
    received: u64,
    outgoing: Vec<u8>,
    acked: u64,
}

impl Exchange {
    /// The initiator's side, which goes first, as if in answer to an empty flight.
    pub(crate) fn initiator() -> Self {
        Self::default()
    }

    pub(crate) fn acceptor() -> Self {
        Self { awaited: 1, ..Self::default() }
    }

    /// Whether this side has yet to read a flight.
    pub(crate) fn is_at_start(&self) -> bool {
        self.awaited <= 1
    }

    /// Takes in a frame, and says whether it brought any news.
    pub(crate) fn handle_part(&mut self, part: &FlightPart<'_>) -> bool {
        let before = (self.received, self.acked);
        if Some(part.awaited) == self.awaited.checked_sub(1) {
            self.acked |= part.received & all_of(&self.outgoing);
        } else if part.awaited == self.awaited + 1 && self.store(part).is_some() {
            self.acked = all_of(&self.outgoing);
        }
        before != (self.received, self.acked)
    }

    fn store(&mut self, part: &FlightPart<'_>) -> Option<()> {
        let (total, start) = (usize::from(part.total), usize::from(part.index) * CHUNK);
        let is_valid = total <= FlightPart::LONGEST_FLIGHT
            && (self.incoming.is_empty() || self.incoming.len() == total)
            && !part.bytes.is_empty()
            && part.bytes.len() == total.checked_sub(start)?.min(CHUNK);
        (is_valid && self.received >> part.index & 1 == 0).then_some(())?;
        self.incoming.resize(total, 0);
        self.incoming[start..][..part.bytes.len()].copy_from_slice(part.bytes);
        self.received |= 1 << part.index;
        Some(())
    }

    /// The peer's flight, once it is whole.
    pub(crate) fn flight(&self) -> Option<&[u8]> {
        let is_whole = self.received == all_of(&self.incoming);
        (self.awaited == 0 || (is_whole && self.received != 0)).then_some(&self.incoming)
    }

    /// Answers that with a flight which is not empty, and no longer than the longest.
    pub(crate) fn answer(&mut self, flight: Vec<u8>) {
        *self = Self {
            awaited: self.awaited.saturating_add(2).min(u8::MAX - 1),
            outgoing: flight,
            ..Self::default()
        };
    }

    /// Whether `part` has a chunk of the flight that is arriving, to which the answer is no more than
    /// a report.
    pub(crate) fn only_reports_after(&self, part: &FlightPart<'_>) -> bool {
        part.awaited == self.awaited + 1
            && !part.bytes.is_empty()
            && self.acked == all_of(&self.outgoing)
    }

    /// Whether a chunk is known to be missing on either side.
    pub(crate) fn has_gap(&self) -> bool {
        self.acked != all_of(&self.outgoing) || self.received != all_of(&self.incoming)
    }

    /// What to send now: the first chunks that the peer is not known to have, or else a report.
    pub(crate) fn parts(&self) -> impl Iterator<Item = FlightPart<'_>> {
        let Self { awaited, received, .. } = *self;
        let report = FlightPart { awaited, received, is_last: true, ..FlightPart::default() };
        let count = ((all_of(&self.outgoing) & !self.acked).count_ones() as usize).min(BURST);
        let missing =
            self.outgoing.chunks(CHUNK).zip(0..).filter(|(_, index)| self.acked >> index & 1 == 0);
        let total = self.outgoing.len() as u16;
        let chunks = missing.zip(1..=count).map(move |((bytes, index), place)| FlightPart {
            is_last: place == count,
            total,
            index,
            bytes,
            ..report
        });
        chunks.chain((count == 0).then_some(report))
    }
}

/// A bit for each chunk of a flight.
fn all_of(flight: &[u8]) -> u64 {
    u64::MAX.unbounded_shr(64 - flight.len().div_ceil(CHUNK) as u32)
}
