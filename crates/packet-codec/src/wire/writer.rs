//! Putting a datagram together.

use super::CRC_LEN;
use super::crc::crc32c;
use super::frame::Frame;
use super::header::{Flags, Header};
use super::message::{CallRef, Direction, Label, Whole};

/// Writes frames into a buffer. The header comes last, when its flags are known.
#[derive(Debug, Default)]
pub struct Writer<'a> {
    /// The header and the frames.
    body: &'a mut [u8],
    at: usize,
    /// The room kept for the CRC: empty without one.
    trailer: &'a mut [u8],
}

impl<'a> Writer<'a> {
    /// Starts a datagram that may fill `buffer`, and that ends with a CRC if `crc` is set.
    #[inline]
    pub fn new(buffer: &'a mut [u8], crc: bool) -> Self {
        let end = buffer.len().saturating_sub(if crc { CRC_LEN } else { 0 });
        let (body, trailer) = buffer.split_at_mut(end);
        Self { body, at: Header::LEN, trailer }
    }

    /// Writes a datagram of one frame, and gives its length, or zero if it does not fit.
    pub fn single(buffer: &'a mut [u8], header: &Header, frame: &Frame<'_>) -> usize {
        let mut writer = Self::new(buffer, header.flags.contains(Flags::CRC));
        if writer.push(frame) { writer.finish(header) } else { 0 }
    }

    /// How many more bytes of frames fit.
    #[inline]
    pub fn room(&self) -> usize {
        self.body.len().saturating_sub(self.at)
    }

    /// Whether it holds no frame yet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.at == Header::LEN
    }

    /// Adds a frame, and says whether it fitted.
    #[inline(always)]
    pub fn push(&mut self, frame: &Frame<'_>) -> bool {
        let written = self.body.get_mut(self.at..).and_then(|rest| frame.write(rest));
        self.at += written.unwrap_or(0);
        written.is_some()
    }

    /// Adds a whole message, the first `len` bytes of a `block`, and says whether there was room for
    /// all of the block. Copying a fixed length takes no loop and no call.
    #[inline(always)]
    #[doc(hidden)]
    pub fn push_short<const N: usize>(
        &mut self,
        (direction, call, label): (Direction, CallRef, Label),
        block: &[u8; N],
        len: u8,
    ) -> bool {
        let frame = self.body.get_mut(self.at..).and_then(<[u8]>::split_first_chunk_mut);
        let Some((head, rest)) = frame.filter(|_| usize::from(len) <= N) else { return false };
        let Some(room) = rest.first_chunk_mut() else { return false };
        *room = *block;
        Whole { direction, call, label, bytes: &[] }.write_head(head, len.into());
        self.at += Whole::OVERHEAD + usize::from(len);
        true
    }

    /// Fills the remaining room with padding. Datagrams of one size can share a GSO batch.
    #[inline]
    pub fn pad(&mut self) {
        if let Some(rest) = self.body.get_mut(self.at..) {
            rest.fill(0);
            self.at = self.body.len();
        }
    }

    /// Writes the header and the CRC, and gives the datagram's length, or zero if the buffer is
    /// too short for them. [`Flags::CRC`] is added where the writer was made with one.
    #[inline(always)]
    pub fn finish(self, header: &Header) -> usize {
        let crc = !self.trailer.is_empty() || header.flags.contains(Flags::CRC);
        let flags = header.flags | if crc { Flags::CRC } else { Flags::NONE };
        let Some((body, rest)) = self.body.split_at_mut_checked(self.at) else { return 0 };
        let Some(block) = body.first_chunk_mut() else { return 0 };
        Header { flags, ..*header }.write(block);
        if crc { append_crc(body, rest, self.trailer) } else { self.at }
    }
}

/// Writes the CRC of `body` into the bytes that follow it, and gives the length of the two.
#[inline(never)]
fn append_crc(body: &[u8], rest: &mut [u8], trailer: &mut [u8]) -> usize {
    if rest.len() + trailer.len() < CRC_LEN {
        return 0;
    }
    for (place, byte) in rest.iter_mut().chain(trailer).zip(crc32c(body).to_le_bytes()) {
        *place = byte;
    }
    body.len() + CRC_LEN
}
