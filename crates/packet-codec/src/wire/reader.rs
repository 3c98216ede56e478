//! Taking a datagram apart.

use super::ack::Ack;
use super::crc::crc32c;
use super::frame::Frame;
use super::header::{Flags, Header};
use super::message::{Fragment, Whole};

/// Why a datagram, or the rest of one, cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// It is shorter than its header and CRC.
    #[error("the datagram is shorter than its header")]
    Truncated,
    /// Its CRC32C does not match.
    #[error("the datagram's CRC does not match its bytes")]
    Crc,
    /// A frame is cut short, contradicts itself, or is of a reserved kind.
    #[error("a frame of kind {0:#04x} is malformed")]
    Frame(u8),
}

/// Reads a datagram's header, and checks its CRC if it has one.
///
/// Compare the header's version with [`VERSION`](super::VERSION) before reading the frames.
///
/// # Errors
/// If the datagram is too short, or its CRC is wrong.
#[inline]
pub fn parse(datagram: &[u8]) -> Result<(Header, Frames<'_>), ParseError> {
    let (block, mut body) = datagram.split_first_chunk().ok_or(ParseError::Truncated)?;
    let header = Header::read(block);
    if header.flags.contains(Flags::CRC) {
        let (frames, crc) = body.split_last_chunk().ok_or(ParseError::Truncated)?;
        let covered = datagram.get(..Header::LEN + frames.len()).unwrap_or_default();
        if crc32c(covered) != u32::from_le_bytes(*crc) {
            return Err(ParseError::Crc);
        }
        body = frames;
    }
    Ok((header, Frames(body)))
}

/// The frames of a datagram. It ends at the padding, or after its first error.
#[derive(Clone, Debug)]
pub struct Frames<'a>(&'a [u8]);

impl<'a> Frames<'a> {
    /// The next frame and those after it, if it is a whole message. It is quicker than
    /// [`next`](Iterator::next) for a run of them.
    #[inline(always)]
    pub fn split_whole(&self) -> Option<(Whole<'a>, Self)> {
        let (whole, rest) = Whole::read(self.0).filter(|_| self.0[0] | 1 == Whole::REPLY)?;
        Some((whole, Self(rest)))
    }

    /// The same for an acknowledgement.
    #[inline(always)]
    pub fn split_ack(&self) -> Option<(Ack<'a>, Self)> {
        self.0.first().filter(|&&kind| kind == Ack::KIND)?;
        Ack::read(self.0).map(|(ack, rest)| (ack, Self(rest)))
    }

    /// The same for a fragment.
    #[inline(always)]
    pub fn split_fragment(&self) -> Option<(Fragment<'a>, Self)> {
        self.0.first().filter(|&&kind| kind | 1 == Fragment::REPLY)?;
        Fragment::read(self.0).map(|(part, rest)| (part, Self(rest)))
    }

    /// Whether no frame is left.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.first().is_none_or(|&kind| kind == 0)
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>, ParseError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let kind = *self.0.first().filter(|&&kind| kind != 0)?;
        Some(match Frame::read(kind, self.0) {
            Some((frame, rest)) => {
                self.0 = rest;
                Ok(frame)
            }
            None => {
                self.0 = &[];
                Err(ParseError::Frame(kind))
            }
        })
    }
}
