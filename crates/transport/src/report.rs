//! Errors about datagrams that have been sent, from the host or from ICMP.

use std::net::SocketAddr;

/// Enough of a datagram to show whose it was: Rondo's header.
const QUOTE_LEN: usize = 20;

/// Why a datagram was not delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trouble {
    /// The path takes no UDP payload longer than this.
    TooBig(usize),
    /// Nothing listens on the peer's port.
    PortClosed,
    /// This host or a router has no route to the peer, or forbids the way.
    NoRoute,
    /// This host no longer has the address that the datagram was to leave from.
    SourceGone,
}

impl Trouble {
    /// What an ICMP error about a datagram to `peer` means. `mtu` is that of a "fragmentation
    /// needed" or "packet too big".
    ///
    /// "Host unreachable" gives `None`, as other errors do that say nothing lasting: a host that is
    /// starting up draws that one too.
    pub fn of_icmp(peer: SocketAddr, (kind, code): (u8, u8), mtu: u32) -> Option<Self> {
        let too_big = |headers| Some(Self::TooBig((mtu as usize).checked_sub(headers)?));
        match (peer.is_ipv4(), kind, code) {
            // RFC 792, RFC 1191 and RFC 1812.
            (true, 3, 3) => Some(Self::PortClosed),
            (true, 3, 4) => too_big(20 + 8),
            (true, 3, 0 | 6 | 9 | 10 | 13) => Some(Self::NoRoute),
            // RFC 4443.
            (false, 1, 4) => Some(Self::PortClosed),
            (false, 2, _) => too_big(40 + 8),
            (false, 1, 0 | 1 | 2 | 5 | 6) => Some(Self::NoRoute),
            _ => None,
        }
    }
}

/// An error, and the datagram that it is about. Anybody can forge one, so its reader must check
/// that the quote is of a datagram which it has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// Where the datagram was going.
    pub peer: SocketAddr,
    /// What became of it.
    pub trouble: Trouble,
    quote: [u8; QUOTE_LEN],
}

impl Report {
    /// A report about the datagram whose UDP payload starts with `quoted`. Gives `None` if that is
    /// too little to tell whose it was, as from a router that quotes only the UDP header.
    pub fn new(peer: SocketAddr, trouble: Trouble, quoted: &[u8]) -> Option<Self> {
        Some(Self { peer, trouble, quote: *quoted.first_chunk()? })
    }

    /// The start of the datagram's UDP payload.
    pub fn quoted(&self) -> &[u8] {
        &self.quote
    }
}
