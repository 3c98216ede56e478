//! The Internet checksum (RFC 1071).

use core::ops::Add;

const LANES: usize = 16;
const BLOCK: usize = LANES * 4;
/// A 32-bit lane can add this many 16-bit words without overflow.
const BLOCKS_PER_RUN: usize = 1 << 16;

/// A ones' complement sum of 16-bit words, not yet folded.
///
/// Sums add in any order, provided that each piece starts at an even offset of the packet. Words
/// are read little-endian, which spares the common machines a swap and gives the same bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum(u64);

impl Checksum {
    /// The sum of `bytes`; an odd last byte is padded with zero.
    ///
    /// The loop vectorises, to the width that the calling function's target features allow.
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Self {
        let (blocks, rest) = bytes.as_chunks::<BLOCK>();
        let mut total = Self(0);
        for run in blocks.chunks(BLOCKS_PER_RUN) {
            // The low halves are recovered from the wrapped sum, which saves masking each word.
            let (mut whole, mut high) = ([0_u32; LANES], [0_u32; LANES]);
            for block in run {
                let lanes = whole.iter_mut().zip(&mut high);
                for ((whole, high), word) in lanes.zip(block.as_chunks::<4>().0) {
                    let word = u32::from_le_bytes(*word);
                    *whole = whole.wrapping_add(word);
                    *high = high.wrapping_add(word >> 16);
                }
            }
            let halves = whole
                .iter()
                .zip(high)
                .map(|(whole, high)| u64::from(whole.wrapping_sub(high << 16)) + u64::from(high));
            total = total + Self(halves.sum());
        }
        let (words, tail) = rest.as_chunks::<4>();
        let words: u64 = words.iter().map(|word| u64::from(u32::from_le_bytes(*word))).sum();
        let tail = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        total + Self(words + tail)
    }

    /// Takes over a plain sum of little-endian words of 16 or 32 bits.
    #[inline]
    pub const fn from_le_sum(sum: u64) -> Self {
        Self(sum)
    }

    /// The sum of one big-endian field.
    #[inline]
    pub const fn of_u16(field: u16) -> Self {
        Self(field.swap_bytes() as u64)
    }

    /// The sum folded to 16 bits, as it stands on the wire, not complemented.
    #[inline]
    pub const fn fold(self) -> [u8; 2] {
        let sum = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        ((sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16).to_le_bytes()
    }

    /// The checksum field for a packet with this sum.
    #[inline]
    pub const fn field(self) -> [u8; 2] {
        (!u16::from_le_bytes(self.fold())).to_le_bytes()
    }

    /// As [`field`](Self::field), but never zero, which in UDP means "no checksum".
    #[inline]
    pub const fn udp_field(self) -> [u8; 2] {
        match u16::from_le_bytes(self.field()) {
            0 => [0xff; 2],
            field => field.to_le_bytes(),
        }
    }

    /// Whether a packet with this sum, its checksum field included, is undamaged.
    #[inline]
    pub const fn is_right(self) -> bool {
        u16::from_le_bytes(self.fold()) == 0xffff
    }
}

impl Add for Checksum {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        let (sum, carry) = self.0.overflowing_add(other.0);
        Self(sum.wrapping_add(u64::from(carry)))
    }
}
