//! The last step in writing a session's datagram: its protection, if it has any.

use packet_codec::wire::Header;

use crate::handshake::write_reset;

/// A plain session's does nothing. Nor does any without an allocator, as there is no TLS then.
#[derive(Default)]
pub(super) struct Sealer {
    #[cfg(feature = "alloc")]
    pub(super) channel: Option<alloc::boxed::Box<crate::protection::Channel>>,
}

#[cfg_attr(not(feature = "alloc"), expect(unused_variables))]
impl Sealer {
    /// Finishes the datagram of `len` bytes that `buffer` starts with, and gives the length to send.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn seal(&mut self, buffer: &mut [u8], len: usize) -> usize {
        #[cfg(feature = "alloc")]
        if let Some(channel) = &mut self.channel {
            core::hint::cold_path();
            return seal(channel, buffer, len);
        }
        len
    }

    /// Writes a datagram and finishes it.
    pub(super) fn write(
        &mut self,
        buffer: &mut [u8],
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> usize {
        let len = write(buffer);
        self.seal(buffer, len)
    }

    pub(super) fn is_wearing_out(&self) -> bool {
        #[cfg(feature = "alloc")]
        if let Some(channel) = &self.channel {
            return channel.is_wearing_out();
        }
        false
    }

    /// Writes the reset that answers the peer's `CLOSE`, and gives its length.
    pub(super) fn write_reset(&self, buffer: &mut [u8], close: &Header, shard: u8) -> usize {
        #[cfg(feature = "alloc")]
        if let Some(channel) = &self.channel {
            return write_proven_reset(buffer, close, shard, channel.own_proof());
        }
        write_reset(buffer, close, shard)
    }
}

#[cfg(feature = "alloc")]
#[inline(never)]
fn seal(channel: &mut crate::protection::Channel, buffer: &mut [u8], len: usize) -> usize {
    channel.seal(buffer, len).unwrap_or(0)
}

/// The reset of a protected session. It echoes no packet number, as that is secret.
#[cfg(feature = "alloc")]
pub(super) fn write_proven_reset(
    buffer: &mut [u8],
    header: &Header,
    shard: u8,
    proof: [u8; 16],
) -> usize {
    use packet_codec::wire::{Frame, Writer};
    Writer::single(
        buffer,
        &Header { number: 0, ..header.answer(shard) },
        &Frame::ProvenReset(proof),
    )
}
