//! Ping in both IP versions (RFC 792, RFC 4443), and IPv6 neighbour discovery (RFC 4861).

use core::net::{IpAddr, Ipv6Addr};

use super::ip::{self, Header};
use super::wire::{Reader, Writer};
use super::{Checksum, Content, IcmpError, Link, MacAddr, ParseError};

const V4_ECHO_REPLY: u8 = 0;
const V4_ECHO_REQUEST: u8 = 8;
const V6_ECHO_REQUEST: u8 = 128;
const V6_ECHO_REPLY: u8 = 129;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;

const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
/// No router forwards a packet and leaves this hop limit, so it proves that the sender is on-link.
const ON_LINK: u8 = 255;

/// A ping or its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Echo<'a> {
    /// The sender.
    pub from: IpAddr,
    /// The receiver.
    pub to: IpAddr,
    /// Whether this is the answer.
    pub is_reply: bool,
    /// The identifier, the sequence number and the data, which the answer repeats.
    pub body: &'a [u8],
}

impl Echo<'_> {
    /// Writes the whole frame at the start of `buffer` and returns it, if it fits and the two
    /// addresses are of one family.
    pub fn write<'b>(&self, link: Link, buffer: &'b mut [u8]) -> Option<&'b mut [u8]> {
        let (protocol, request, reply) = match self.from {
            IpAddr::V4(_) => (ip::ICMP, V4_ECHO_REQUEST, V4_ECHO_REPLY),
            IpAddr::V6(_) => (ip::ICMPV6, V6_ECHO_REQUEST, V6_ECHO_REPLY),
        };
        let hop_limit = ip::DEFAULT_HOP_LIMIT;
        let header = Header { from: self.from, to: self.to, protocol, hop_limit, dscp: 0 };
        write(link, &header, if self.is_reply { reply } else { request }, self.body, buffer)
    }
}

/// "Who has this IPv6 address?"
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Solicitation {
    /// The sender; unspecified in a probe for duplicates.
    pub from: Ipv6Addr,
    /// The target, or its [`solicited_node`] group.
    pub to: Ipv6Addr,
    /// The address asked for.
    pub target: Ipv6Addr,
    /// The sender's Ethernet address, if it gives one.
    pub sender_mac: Option<MacAddr>,
}

impl Solicitation {
    /// Writes the whole frame at the start of `buffer` and returns it, if it fits.
    pub fn write<'b>(&self, link: Link, buffer: &'b mut [u8]) -> Option<&'b mut [u8]> {
        let Self { from, to, target, sender_mac: mac } = *self;
        Discovery { flags: 0, target, mac }.write(SOLICITATION, link, from, to, buffer)
    }
}

/// "This IPv6 address is here."
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advertisement {
    /// The sender.
    pub from: Ipv6Addr,
    /// The one who asked, or all nodes.
    pub to: Ipv6Addr,
    /// The address advertised.
    pub target: Ipv6Addr,
    /// Its Ethernet address, if given.
    pub target_mac: Option<MacAddr>,
    /// Whether this answers a solicitation.
    pub solicited: bool,
    /// Whether it replaces an Ethernet address already known.
    pub overrides: bool,
}

impl Advertisement {
    /// Writes the whole frame at the start of `buffer` and returns it, if it fits.
    pub fn write<'b>(&self, link: Link, buffer: &'b mut [u8]) -> Option<&'b mut [u8]> {
        let Self { from, to, target, target_mac: mac, solicited, overrides } = *self;
        let flags = (u8::from(solicited) * SOLICITED) | (u8::from(overrides) * OVERRIDE);
        Discovery { flags, target, mac }.write(ADVERTISEMENT, link, from, to, buffer)
    }
}

/// The multicast group in which `address` is solicited.
pub const fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    let [.., high, low] = address.segments();
    Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00 | high, low)
}

/// The layout that solicitations and advertisements share.
struct Discovery {
    flags: u8,
    target: Ipv6Addr,
    mac: Option<MacAddr>,
}

impl Discovery {
    fn mac_option(kind: u8) -> u8 {
        if kind == SOLICITATION { SOURCE_MAC_OPTION } else { TARGET_MAC_OPTION }
    }

    fn parse(kind: u8, header: &Header, mut reader: Reader<'_>) -> Result<Self, ParseError> {
        let [flags, _, _, _] = reader.array()?;
        let target = Ipv6Addr::from(reader.array::<16>()?);
        if header.hop_limit != ON_LINK || target.is_multicast() {
            return Err(ParseError::Malformed);
        }
        let mut mac = None;
        while !reader.0.is_empty() {
            let [option, units] = reader.array()?;
            let len = (usize::from(units) * 8).checked_sub(2).ok_or(ParseError::Malformed)?;
            let value = reader.bytes(len)?;
            if option == Self::mac_option(kind) {
                mac = value.try_into().ok().map(MacAddr);
            }
        }
        Ok(Self { flags, target, mac })
    }

    fn write<'b>(
        &self,
        kind: u8,
        link: Link,
        from: Ipv6Addr,
        to: Ipv6Addr,
        buffer: &'b mut [u8],
    ) -> Option<&'b mut [u8]> {
        let mut body = [0; 28];
        let mut writer = Writer::new(&mut body);
        writer.bytes(&[self.flags, 0, 0, 0])?.bytes(&self.target.octets())?;
        if let Some(mac) = self.mac {
            writer.bytes(&[Self::mac_option(kind), 1])?.bytes(&mac.0)?;
        }
        let (from, to) = (from.into(), to.into());
        let header = Header { from, to, protocol: ip::ICMPV6, hop_limit: ON_LINK, dscp: 0 };
        write(link, &header, kind, writer.finish()?, buffer)
    }
}

pub(super) fn parse<'a>(header: &Header, message: &'a [u8]) -> Result<Content<'a>, ParseError> {
    let mut reader = Reader(message);
    let [kind, code, _, _] = reader.array()?;
    if !(pseudo_header(header, message.len() as u16) + Checksum::of(message)).is_right() {
        return Err(ParseError::Checksum);
    }
    let echo = |is_reply| match reader.0 {
        body @ [_, _, _, _, ..] => {
            Ok(Content::Echo(Echo { from: header.from, to: header.to, is_reply, body }))
        }
        _ => Err(ParseError::Truncated),
    };
    match (header.from, header.to, kind, code) {
        (IpAddr::V4(_), _, V4_ECHO_REQUEST, 0) | (IpAddr::V6(_), _, V6_ECHO_REQUEST, 0) => {
            echo(false)
        }
        (IpAddr::V4(_), _, V4_ECHO_REPLY, 0) | (IpAddr::V6(_), _, V6_ECHO_REPLY, 0) => echo(true),
        (IpAddr::V6(from), IpAddr::V6(to), SOLICITATION, 0) => {
            let Discovery { target, mac, .. } = Discovery::parse(kind, header, reader)?;
            Ok(Content::Solicitation(Solicitation { from, to, target, sender_mac: mac }))
        }
        (IpAddr::V6(from), IpAddr::V6(to), ADVERTISEMENT, 0) => {
            let Discovery { flags, target, mac } = Discovery::parse(kind, header, reader)?;
            Ok(Content::Advertisement(Advertisement {
                from,
                to,
                target,
                target_mac: mac,
                solicited: flags & SOLICITED != 0,
                overrides: flags & OVERRIDE != 0,
            }))
        }
        _ => Ok(IcmpError::parse(header, (kind, code), reader)
            .map_or(Content::Other, Content::IcmpError)),
    }
}

/// Only ICMPv6 covers one.
fn pseudo_header(header: &Header, len: u16) -> Checksum {
    match header.from {
        IpAddr::V4(_) => Checksum::default(),
        IpAddr::V6(_) => ip::pseudo_header(header.from, header.to, ip::ICMPV6, len),
    }
}

pub(super) fn write<'b>(
    link: Link,
    header: &Header,
    kind: u8,
    body: &[u8],
    buffer: &'b mut [u8],
) -> Option<&'b mut [u8]> {
    let len = u16::try_from(body.len()).ok()?.checked_add(4)?;
    let sum = pseudo_header(header, len) + Checksum::of(&[kind, 0]) + Checksum::of(body);
    let mut writer = Writer::new(buffer);
    header.write(link, len, &mut writer)?;
    writer.bytes(&[kind, 0])?.bytes(&sum.field())?.bytes(body)?;
    writer.finish()
}
