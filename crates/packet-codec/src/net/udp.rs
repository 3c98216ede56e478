//! UDP datagrams, and the template that writes every header in front of one.

use core::net::SocketAddr;

use super::ip::{self, Header};
use super::wire::{Reader, Writer};
use super::{Checksum, Link, MacAddr, ParseError};

const HEADER_LEN: usize = 8;
const ETHERNET_LEN: usize = 14;
const TAGGED_LEN: usize = 18;
const PLAIN_V4: usize = ETHERNET_LEN + ip::V4_LEN + HEADER_LEN;
const TAGGED_V4: usize = TAGGED_LEN + ip::V4_LEN + HEADER_LEN;
const PLAIN_V6: usize = ETHERNET_LEN + ip::V6_LEN + HEADER_LEN;
const TAGGED_V6: usize = TAGGED_LEN + ip::V6_LEN + HEADER_LEN;

/// A received UDP datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Udp<'a> {
    /// The sender.
    pub from: SocketAddr,
    /// The receiver.
    pub to: SocketAddr,
    /// The packet's DSCP, from 0 to 63.
    pub dscp: u8,
    field: [u8; 2],
    segment: &'a [u8],
}

impl<'a> Udp<'a> {
    pub(super) fn parse(header: &Header, body: &'a [u8]) -> Result<Self, ParseError> {
        let mut reader = Reader(body);
        let from = SocketAddr::new(header.from, reader.u16()?);
        let to = SocketAddr::new(header.to, reader.u16()?);
        let (len, field) = (usize::from(reader.u16()?), reader.array()?);
        if len < HEADER_LEN {
            return Err(ParseError::Malformed);
        }
        Ok(Self { from, to, dscp: header.dscp, field, segment: Reader(body).bytes(len)? })
    }

    /// The payload.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.segment.get(HEADER_LEN..).unwrap_or_default()
    }

    /// Whether the sender gave a checksum at all.
    #[inline]
    pub fn has_checksum(&self) -> bool {
        self.field != [0, 0]
    }

    /// Whether the checksum is present and right.
    pub fn checksum_is_right(&self) -> bool {
        self.has_checksum() && (self.pseudo_header() + Checksum::of(self.segment)).is_right()
    }

    /// Whether the sender left the checksum for a NIC to finish, as Linux does on a veth.
    pub fn checksum_is_unfinished(&self) -> bool {
        self.field == self.pseudo_header().fold()
    }

    fn pseudo_header(&self) -> Checksum {
        ip::pseudo_header(self.from.ip(), self.to.ip(), ip::UDP, self.segment.len() as u16)
    }
}

/// The Ethernet, IP and UDP headers for one peer, with their sums worked out beforehand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdpTemplate {
    /// The headers of an empty datagram with DSCP 0 and an unfinished UDP checksum.
    bytes: [u8; TAGGED_V6],
    len: u8,
    /// The ECN field.
    ecn: u8,
}

impl UdpTemplate {
    /// The longest payload that both IP versions can carry.
    pub const MAX_PAYLOAD: usize = u16::MAX as usize - ip::V4_LEN - HEADER_LEN;

    /// Prepares the headers, if the two addresses are of one family. IPv4 forbids fragmenting.
    pub fn new(link: Link, from: SocketAddr, to: SocketAddr) -> Option<Self> {
        let (protocol, hop_limit, len) = (ip::UDP, ip::DEFAULT_HOP_LIMIT, HEADER_LEN as u16);
        let header = Header { from: from.ip(), to: to.ip(), protocol, hop_limit, dscp: 0 };
        let pseudo_header = ip::pseudo_header(header.from, header.to, protocol, len);
        let mut bytes = [0; TAGGED_V6];
        let mut writer = Writer::new(&mut bytes);
        header.write(link, len, &mut writer)?;
        writer.u16(from.port())?.u16(to.port())?.u16(len)?.bytes(&pseudo_header.fold())?;
        let len = writer.finish()?.len() as u8;
        Some(Self { bytes, len, ecn: 0 })
    }

    /// Where the payload starts in a frame: from 42 to 66.
    #[inline]
    pub const fn header_len(&self) -> usize {
        self.len as usize
    }

    /// Changes the Ethernet address that frames go to.
    #[inline]
    pub fn set_next_hop(&mut self, mac: MacAddr) {
        self.bytes[..6].copy_from_slice(&mac.0);
    }

    /// Says whether frames are ECN-capable, ECT(0), from now on. At first they are not.
    #[inline]
    pub fn set_ecn(&mut self, is_capable: bool) {
        self.ecn = u8::from(is_capable) << 1;
    }

    /// Writes a whole frame at the start of `buffer` and returns it, if it fits.
    pub fn write<'b>(
        &self,
        buffer: &'b mut [u8],
        payload: &[u8],
        dscp: u8,
    ) -> Option<&'b mut [u8]> {
        let frame = buffer.get_mut(..self.header_len() + payload.len())?;
        frame.get_mut(self.header_len()..)?.copy_from_slice(payload);
        self.write_headers(frame, dscp)?;
        let segment = frame.get_mut(self.header_len() - HEADER_LEN..)?;
        let field = Checksum::of(segment).udp_field();
        segment.get_mut(6..HEADER_LEN)?.copy_from_slice(&field);
        Some(frame)
    }

    /// Writes the headers in front of a payload that runs from [`header_len`](Self::header_len)
    /// to the end of `frame`. Fails if there is no room for them, or the payload is too long.
    ///
    /// The UDP checksum is left unfinished, holding the pseudo-header's sum, as a NIC that offloads
    /// it expects. Otherwise replace it with the [`Checksum::udp_field`] of the UDP header and
    /// payload as they stand.
    #[inline]
    pub fn write_headers(&self, frame: &mut [u8], dscp: u8) -> Option<()> {
        if self.header_len() == PLAIN_V4 {
            return self.stamp::<ETHERNET_LEN, PLAIN_V4>(frame, dscp);
        }
        self.write_longer_headers(frame, dscp)
    }

    #[inline(never)]
    fn write_longer_headers(&self, frame: &mut [u8], dscp: u8) -> Option<()> {
        match self.header_len() {
            TAGGED_V4 => self.stamp::<TAGGED_LEN, TAGGED_V4>(frame, dscp),
            PLAIN_V6 => self.stamp::<ETHERNET_LEN, PLAIN_V6>(frame, dscp),
            _ => self.stamp::<TAGGED_LEN, TAGGED_V6>(frame, dscp),
        }
    }

    /// Every offset is a constant, so this comes to a few stores.
    #[inline(always)]
    fn stamp<const IP: usize, const LEN: usize>(&self, frame: &mut [u8], dscp: u8) -> Option<()> {
        let (headers, payload) = frame.split_first_chunk_mut::<LEN>()?;
        if payload.len() > Self::MAX_PAYLOAD {
            return None;
        }
        let added = payload.len() as u16;
        let udp_len = (added + HEADER_LEN as u16).to_be_bytes();
        // Sums come out the same in either byte order, so they are done without swapping.
        let prepared = |at: usize| u16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]);
        headers.copy_from_slice(&self.bytes[..LEN]);
        let mut set = |at: usize, field: [u8; 2]| headers[at..at + 2].copy_from_slice(&field);
        if LEN - IP == ip::V4_LEN + HEADER_LEN {
            let class = dscp << 2 | self.ecn;
            set(IP, [0x45, class]);
            set(IP + 2, (added + (LEN - IP) as u16).to_be_bytes());
            let sum = add(add(!prepared(IP + 10), u16::from(class) << 8), added.swap_bytes());
            set(IP + 10, (!sum).to_le_bytes());
        } else {
            set(IP, (ip::v6_first_word(dscp) | u16::from(self.ecn) << 4).to_be_bytes());
            set(IP + 4, udp_len);
        }
        set(LEN - 4, udp_len);
        set(LEN - 2, add(prepared(LEN - 2), added.swap_bytes()).to_le_bytes());
        Some(())
    }
}

/// Whether a frame with an IP packet bears ECN's "congestion experienced" (RFC 3168). It checks
/// nothing else of the frame.
#[inline]
pub fn is_congestion_marked(frame: &[u8]) -> bool {
    let Some(head) = frame.first_chunk::<{ TAGGED_LEN + 2 }>() else { return false };
    let ip = if head[12] == 0x81 { TAGGED_LEN } else { ETHERNET_LEN };
    // IPv6's traffic class starts four bits earlier than IPv4's TOS byte.
    let field = if head[ip] >> 4 == 4 { 0x03 } else { 0x30 };
    head[ip + 1] & field == field
}

/// Ones' complement addition.
#[inline]
fn add(left: u16, right: u16) -> u16 {
    let (sum, carry) = left.overflowing_add(right);
    sum + u16::from(carry)
}
