//! The frames that report what arrived.

use super::fields::{Get, Put};
use super::message::{CallRef, Direction};

/// Which packets arrived, how long the newest was held, and how many more the peer may send.
///
/// It says nothing of a packet older than its `run` or `bitmap` reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack<'a> {
    /// The low 32 bits of the highest packet number received.
    pub largest: u32,
    /// With no bitmap: this many packets, up to and including `largest`, all arrived.
    pub run: u16,
    /// Little-endian words, newest first. Packet `n` arrived if bit `n % 64` is set in word
    /// `largest / 64 - n / 64`. At most 255.
    pub bitmap: &'a [[u8; 8]],
    /// Nanoseconds from picking up packet `largest` to sending this. The maximum means "longer".
    pub held_nanos: u32,
    /// The longest that packet can have waited to be picked up, in units of
    /// [`WAITED_UNIT_NANOS`](Self::WAITED_UNIT_NANOS). The maximum means "longer".
    pub waited: u16,
    /// How many packets the peer may have in flight.
    pub credit: u16,
}

impl<'a> Ack<'a> {
    /// The size on the wire, without the bitmap.
    pub const OVERHEAD: usize = 16;
    /// The unit of [`waited`](Self::waited).
    pub const WAITED_UNIT_NANOS: u64 = 256;
    pub(super) const KIND: u8 = 0x01;

    /// Whether the packet `behind` numbers before `largest` is reported as received.
    #[inline]
    pub fn covers(&self, behind: u64) -> bool {
        if self.bitmap.is_empty() {
            return behind < self.run.into();
        }
        let from_top = behind.saturating_add(63 - u64::from(self.largest % 64));
        let word = usize::try_from(from_top / 64).ok().and_then(|index| self.bitmap.get(index));
        word.is_some_and(|word| u64::from_le_bytes(*word) >> (63 - from_top % 64) & 1 == 1)
    }

    #[inline(always)]
    pub(super) fn read(input: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (block, rest) = input.split_first_chunk::<16>()?;
        let mut get = Get::new(block);
        let [_kind, words] = get.bytes();
        let (bitmap, rest) = rest.split_at_checked(usize::from(words) * 8)?;
        let ack = Self {
            credit: get.u16(),
            largest: get.u32(),
            held_nanos: get.u32(),
            waited: get.u16(),
            run: get.u16(),
            bitmap: bitmap.as_chunks().0,
        };
        Some((ack, rest))
    }

    #[inline(always)]
    pub(super) fn write(&self, output: &mut [u8]) -> Option<usize> {
        let words = u8::try_from(self.bitmap.len()).ok()?;
        let bitmap = self.bitmap.as_flattened();
        let (block, rest) = output.split_first_chunk_mut::<16>()?;
        if words > 0 {
            rest.get_mut(..bitmap.len())?.copy_from_slice(bitmap);
        }
        Put::new(block)
            .bytes([Self::KIND, words])
            .u16(self.credit)
            .u32(self.largest)
            .u32(self.held_nanos)
            .u16(self.waited)
            .u16(self.run);
        Some(Self::OVERHEAD + bitmap.len())
    }
}

/// A range of a message that arrived as RC3 fill. It travels at the fill's own priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FillAck {
    /// Whether the fill was of a request or of a reply.
    pub direction: Direction,
    /// The call.
    pub call: CallRef,
    /// Where the range starts.
    pub offset: u32,
    /// Its length.
    pub len: u32,
    /// How many fill packets the peer may have in flight.
    pub credit: u16,
}

impl FillAck {
    /// The size on the wire.
    pub const LEN: usize = 18;
    pub(super) const KIND: u8 = 0x06;

    pub(super) fn read(input: &[u8]) -> Option<(Self, &[u8])> {
        let (block, rest) = input.split_first_chunk::<18>()?;
        let mut get = Get::new(block);
        let [_kind, direction] = get.bytes();
        let ack = Self {
            direction: Direction::from_low_bit(direction),
            call: CallRef { slot: get.u16(), number: get.u32() },
            offset: get.u32(),
            len: get.u32(),
            credit: get.u16(),
        };
        Some((ack, rest))
    }

    pub(super) fn write(&self, output: &mut [u8]) -> Option<usize> {
        Put::new(output.first_chunk_mut::<18>()?)
            .bytes([Self::KIND, self.direction as u8])
            .u16(self.call.slot)
            .u32(self.call.number)
            .u32(self.offset)
            .u32(self.len)
            .u16(self.credit);
        Some(Self::LEN)
    }
}
