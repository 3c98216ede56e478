//! What lies below Rondo's frames where no kernel helps: Ethernet with an optional VLAN tag, IPv4,
//! IPv6, UDP, ARP, ping, ICMP's errors and IPv6 neighbour discovery.
//!
//! [`parse`] borrows from the frame. Nothing here panics, whatever the bytes or the size of a
//! buffer: a writer answers `None` when its frame does not fit.
//!
//! ```
//! use packet_codec::net::{self, Content, Link, MacAddr, UdpTemplate};
//!
//! let link = Link::new(MacAddr([2, 0, 0, 0, 0, 1]), MacAddr([2, 0, 0, 0, 0, 2]));
//! let (from, to) = ("10.0.0.1:7000".parse()?, "10.0.0.2:7000".parse()?);
//! let template = UdpTemplate::new(link, from, to).expect("both are IPv4");
//!
//! let mut buffer = [0; 128];
//! let frame = template.write(&mut buffer, b"hello", 0).expect("it fits");
//!
//! let Ok((_, Content::Udp(udp))) = net::parse(frame) else { panic!() };
//! assert!(udp.checksum_is_right());
//! assert_eq!((udp.from, udp.payload()), (from, &b"hello"[..]));
//! # Ok::<(), core::net::AddrParseError>(())
//! ```

mod arp;
mod checksum;
mod ethernet;
mod icmp;
mod icmp_error;
mod ip;
#[cfg(test)]
mod tests;
mod udp;
mod wire;

pub use arp::{Arp, ArpOperation};
pub use checksum::Checksum;
pub use ethernet::{Link, MacAddr, VlanId};
pub use icmp::{Advertisement, Echo, Solicitation, solicited_node};
pub use icmp_error::IcmpError;
pub use udp::{Udp, UdpTemplate, is_congestion_marked};

/// What an Ethernet frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Content<'a> {
    /// A UDP datagram. Its checksum is left for the caller to check, since a NIC may have.
    Udp(Udp<'a>),
    /// An ARP request or reply.
    Arp(Arp),
    /// A ping or its answer, in either IP version.
    Echo(Echo<'a>),
    /// An IPv6 neighbour solicitation.
    Solicitation(Solicitation),
    /// An IPv6 neighbour advertisement.
    Advertisement(Advertisement),
    /// Another protocol, or another kind of ICMP message.
    Other,
    /// An ICMP error about a UDP datagram, in either IP version.
    IcmpError(IcmpError<'a>),
}

/// Why a frame cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParseError {
    /// It is shorter than its headers say.
    Truncated,
    /// A field holds what its protocol forbids.
    Malformed,
    /// The IPv4 header's checksum, or an ICMP message's, is wrong.
    Checksum,
    /// It is a piece of a fragmented IP packet, which is never reassembled here.
    Fragment,
}

impl core::fmt::Display for ParseError {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.write_str(match self {
            Self::Truncated => "the frame is shorter than its headers say",
            Self::Malformed => "a header of the frame is malformed",
            Self::Checksum => "the IPv4 or ICMP checksum is wrong",
            Self::Fragment => "the frame is an IP fragment: lower the sender's MTU",
        })
    }
}

impl core::error::Error for ParseError {}

/// Reads an Ethernet frame that has no frame check sequence. Padding at its end is ignored.
///
/// # Errors
/// If a header of a protocol named in [`Content`] is cut short, malformed or damaged.
pub fn parse(frame: &[u8]) -> Result<(Link, Content<'_>), ParseError> {
    let (link, ether_type, rest) = Link::parse(frame)?;
    let (header, body) = match ether_type {
        ethernet::IPV4 => ip::parse_v4(rest)?,
        ethernet::IPV6 => ip::parse_v6(rest)?,
        ethernet::ARP => return Ok((link, Arp::parse(rest)?.map_or(Content::Other, Content::Arp))),
        _ => return Ok((link, Content::Other)),
    };
    let content = match (header.protocol, header.from.is_ipv4()) {
        (ip::UDP, _) => Content::Udp(Udp::parse(&header, body)?),
        (ip::ICMP, true) | (ip::ICMPV6, false) => icmp::parse(&header, body)?,
        _ => Content::Other,
    };
    Ok((link, content))
}
