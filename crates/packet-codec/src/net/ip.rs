//! IPv4 and IPv6 headers.

use core::net::IpAddr;

use super::wire::{Reader, Writer};
use super::{Checksum, Link, ParseError, ethernet};

pub(super) const ICMP: u8 = 1;
pub(super) const UDP: u8 = 17;
pub(super) const ICMPV6: u8 = 58;
const HOP_BY_HOP: u8 = 0;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

pub(super) const V4_LEN: usize = 20;
pub(super) const V6_LEN: usize = 40;
pub(super) const DEFAULT_HOP_LIMIT: u8 = 64;
const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS_OR_OFFSET: u16 = 0x3fff;

/// What the two versions have in common.
pub(super) struct Header {
    pub(super) from: IpAddr,
    pub(super) to: IpAddr,
    pub(super) protocol: u8,
    pub(super) hop_limit: u8,
    pub(super) dscp: u8,
}

pub(super) fn parse_v4(packet: &[u8]) -> Result<(Header, &[u8]), ParseError> {
    let mut reader = Reader(packet);
    let [version_and_len, class] = reader.array()?;
    let (total_len, _id, fragment) = (usize::from(reader.u16()?), reader.u16()?, reader.u16()?);
    let [hop_limit, protocol, _, _] = reader.array()?;
    let (from, to) = (reader.array::<4>()?.into(), reader.array::<4>()?.into());
    let header_len = usize::from(version_and_len & 0x0f) * 4;
    if version_and_len >> 4 != 4 || header_len < V4_LEN || total_len < header_len {
        return Err(ParseError::Malformed);
    }
    let mut reader = Reader(packet);
    if !Checksum::of(reader.bytes(header_len)?).is_right() {
        return Err(ParseError::Checksum);
    }
    if fragment & MORE_FRAGMENTS_OR_OFFSET != 0 {
        return Err(ParseError::Fragment);
    }
    let header = Header { from, to, protocol, hop_limit, dscp: class >> 2 };
    Ok((header, reader.bytes(total_len - header_len)?))
}

pub(super) fn parse_v6(packet: &[u8]) -> Result<(Header, &[u8]), ParseError> {
    let mut reader = Reader(packet);
    let (first, _flow, body_len) = (reader.u16()?, reader.u16()?, reader.u16()?);
    let [mut protocol, hop_limit] = reader.array()?;
    let (from, to) = (reader.array::<16>()?.into(), reader.array::<16>()?.into());
    if first >> 12 != 6 {
        return Err(ParseError::Malformed);
    }
    let mut body = Reader(reader.bytes(body_len.into())?);
    while matches!(protocol, HOP_BY_HOP | DESTINATION_OPTIONS) {
        let [next, extra_units] = body.array()?;
        body.bytes(6 + usize::from(extra_units) * 8)?;
        protocol = next;
    }
    if protocol == FRAGMENT {
        return Err(ParseError::Fragment);
    }
    Ok((Header { from, to, protocol, hop_limit, dscp: (first >> 6) as u8 & 0x3f }, body.0))
}

/// The sum of the pseudo-header that UDP and ICMPv6 checksums cover.
pub(super) fn pseudo_header(from: IpAddr, to: IpAddr, protocol: u8, len: u16) -> Checksum {
    let of = |address| match address {
        IpAddr::V4(address) => Checksum::of(&address.octets()),
        IpAddr::V6(address) => Checksum::of(&address.octets()),
    };
    of(from) + of(to) + Checksum::of_u16(protocol.into()) + Checksum::of_u16(len)
}

impl Header {
    /// Writes the Ethernet and IP headers. Fails if the two addresses differ in family.
    pub(super) fn write(&self, link: Link, body_len: u16, writer: &mut Writer<'_>) -> Option<()> {
        match (self.from, self.to) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let mut header = [0; V4_LEN];
                let total_len = body_len.checked_add(V4_LEN as u16)?;
                Writer::new(&mut header)
                    .bytes(&[0x45, self.dscp << 2])?
                    .u16(total_len)?
                    .u16(0)?
                    .u16(DONT_FRAGMENT)?
                    .bytes(&[self.hop_limit, self.protocol, 0, 0])?
                    .bytes(&from.octets())?
                    .bytes(&to.octets())?;
                [header[10], header[11]] = Checksum::of(&header).field();
                link.write(writer, ethernet::IPV4)?;
                writer.bytes(&header).map(drop)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                link.write(writer, ethernet::IPV6)?;
                writer.u16(v6_first_word(self.dscp))?.u16(0)?.u16(body_len)?;
                writer.bytes(&[self.protocol, self.hop_limit])?;
                writer.bytes(&from.octets())?.bytes(&to.octets()).map(drop)
            }
            _ => None,
        }
    }
}

/// The version and the traffic class.
#[inline]
pub(super) fn v6_first_word(dscp: u8) -> u16 {
    0x6000 | u16::from(dscp & 0x3f) << 6
}
