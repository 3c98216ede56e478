//! Payloads that can be sent without being written, and checked without a second copy.
//!
//! A pattern is a short cycle of 64-bit words, repeated. Each call sends the window that starts at
//! another word, so a reply that belongs to another call, or a stale buffer, does not pass.

use rondo::{Bytes, Message};

const WORD: usize = 8;
/// A prime, so that no whole number of packets in a message is a whole number of cycles.
const WORDS: usize = 509;
const CYCLE: usize = WORDS * WORD;
/// Above this, counting a reference is cheaper than copying.
const SHARE_ABOVE: usize = 512;
/// Less than any packet, so that a sample touches each one.
const SAMPLE_EVERY: usize = 64 * WORD;

/// Where in the cycle a window starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Phase(u16);

impl Phase {
    #[inline]
    pub(crate) fn of(sequence: u64) -> Self {
        Self((sequence % WORDS as u64) as u16)
    }

    #[inline]
    fn offset(self) -> usize {
        usize::from(self.0) * WORD
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern(Bytes);

fn noise(index: usize) -> u64 {
    (index as u64 + 1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(29)
        .wrapping_mul(0xd129_0d3d_7b43_25a5)
}

/// A word of a request for `reply_len` bytes: that length, the word's index, and noise.
fn asking(reply_len: u32, index: usize) -> u64 {
    u64::from(reply_len) | (index as u64) << 32 | noise(index) << 48
}

impl Pattern {
    /// The shortest request that can name its reply's length.
    pub(crate) const SHORTEST_ASKING: usize = WORD;

    /// Noise, in windows of up to `len` bytes.
    pub(crate) fn plain(len: usize) -> Self {
        Self::repeat(len, noise)
    }

    /// Requests of up to `len` bytes, each of which asks for the plain window of `reply_len` bytes
    /// at its own phase.
    pub(crate) fn asking_for(reply_len: u32, len: usize) -> Self {
        Self::repeat(len, |index| asking(reply_len, index))
    }

    fn repeat(len: usize, word: impl Fn(usize) -> u64) -> Self {
        let cycle: Vec<u8> = (0..WORDS).flat_map(|index| word(index).to_le_bytes()).collect();
        Self(cycle.repeat(len / CYCLE + 2).into())
    }

    /// The longest window.
    pub(crate) fn len(&self) -> usize {
        self.0.len() - CYCLE
    }

    #[inline(always)]
    pub(crate) fn window(&self, phase: Phase, len: usize) -> Message<'_> {
        let range = phase.offset()..phase.offset() + len;
        if len > SHARE_ABOVE { self.0.slice(range).into() } else { self.0[range].into() }
    }

    /// Whether every byte of `bytes` is that of the window at `phase`, of whatever length.
    #[inline(always)]
    pub(crate) fn matches(&self, phase: Phase, bytes: &[u8]) -> bool {
        let cycle = &self.0[phase.offset()..][..CYCLE];
        bytes.chunks(CYCLE).all(|chunk| *chunk == cycle[..chunk.len()])
    }
}

/// The plain windows of one length from 16 to 32 bytes, in an array that needs no bounds checks.
pub(crate) struct ShortWindows {
    bytes: Box<[u8; 2 * 4096]>,
    /// The length, less 16.
    excess: u8,
}

impl ShortWindows {
    pub(crate) fn new(len: usize) -> Option<Self> {
        let excess = len.checked_sub(16).filter(|&excess| excess <= 16)? as u8;
        Some(Self { bytes: Box::new(*Pattern::plain(2 * 4096).0.first_chunk()?), excess })
    }

    #[inline(always)]
    pub(crate) fn at(&self, phase: Phase) -> &[u8] {
        &self.bytes[phase.offset() % 4096..][..16 + usize::from(self.excess.min(16))]
    }

    /// Whether `bytes` is the window at `phase`. Two overlapping comparisons beat a call of `memcmp`.
    #[inline(always)]
    pub(crate) fn matches(&self, phase: Phase, bytes: &[u8]) -> bool {
        let window = self.at(phase);
        bytes.len() == window.len()
            && bytes.first_chunk::<16>() == window.first_chunk()
            && bytes.last_chunk::<16>() == window.last_chunk()
    }
}

/// The phase and length of the reply that `request` asks for, if a word in each of its packets is right.
pub(crate) fn asked_by(request: &[u8]) -> Option<(Phase, usize)> {
    let word_at = |offset: usize| request[offset..].first_chunk().copied().map(u64::from_le_bytes);
    let first = word_at(0)?;
    let (reply_len, start) = (first as u32, usize::from((first >> 32) as u16));
    let is_right = |offset| {
        word_at(offset)
            .is_none_or(|word| word == asking(reply_len, (start + offset / WORD) % WORDS))
    };
    let intact = (0..request.len()).step_by(SAMPLE_EVERY).all(is_right);
    intact.then_some((Phase(start as u16), reply_len as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_wrong_byte_or_phase_is_noticed() {
        let (sent, checker) = (Pattern::plain(10_000), Pattern::plain(0));
        for len in [8, 16, 23, 32, 33, CYCLE, 10_000] {
            let mut window = sent.window(Phase::of(508), len).to_vec();
            assert!(checker.matches(Phase::of(508), &window));
            assert!(!checker.matches(Phase::of(509), &window));
            for index in 0..len {
                window[index] ^= 1;
                assert!(!checker.matches(Phase::of(508), &window));
                assert!(
                    ShortWindows::new(len)
                        .is_none_or(|short| !short.matches(Phase::of(508), &window))
                );
                window[index] ^= 1;
            }
        }
    }

    #[test]
    fn a_request_names_its_reply_unless_a_packet_is_wrong() {
        let mut request = Pattern::asking_for(77, 9_001).window(Phase::of(5), 9_001).to_vec();
        assert_eq!(asked_by(&request), Some((Phase::of(5), 77)));
        request.copy_within(0..1400, 2800);
        assert_eq!(asked_by(&request), None);
        assert_eq!(asked_by(&[0xff; 8]), None);
        assert_eq!(asked_by(&request[..7]), None);
    }
}
