//! Ethernet II, with an optional 802.1Q tag.

use core::fmt;
use core::net::Ipv6Addr;

use super::ParseError;
use super::wire::{Reader, Writer};

pub(super) const IPV4: u16 = 0x0800;
pub(super) const ARP: u16 = 0x0806;
pub(super) const IPV6: u16 = 0x86dd;
const TAGGED: u16 = 0x8100;

/// An Ethernet address.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct MacAddr(pub [u8; 6]);

impl MacAddr {
    /// Every station on the link.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The address that carries an IPv6 multicast group.
    pub const fn of_ipv6_group(group: Ipv6Addr) -> Self {
        let [.., a, b, c, d] = group.octets();
        Self([0x33, 0x33, a, b, c, d])
    }

    /// Whether this names one station: it is neither a group nor all zeros.
    pub fn is_unicast(self) -> bool {
        self.0[0] & 1 == 0 && self.0 != [0; 6]
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(formatter, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for MacAddr {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// The number of a VLAN, from 1 to 4094.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VlanId(u16);

impl VlanId {
    /// The VLAN numbered `id`, if that is from 1 to 4094.
    pub const fn new(id: u16) -> Option<Self> {
        if matches!(id, 1..=4094) { Some(Self(id)) } else { None }
    }

    /// The number.
    pub const fn get(self) -> u16 {
        self.0
    }
}

/// The Ethernet header of a frame, less its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The sender.
    pub from: MacAddr,
    /// The receiver.
    pub to: MacAddr,
    /// The VLAN. A tag that carries only a priority counts as none.
    pub vlan: Option<VlanId>,
}

impl Link {
    /// An untagged header.
    pub const fn new(from: MacAddr, to: MacAddr) -> Self {
        Self { from, to, vlan: None }
    }

    /// The header's length on the wire: 14 bytes, or 18 with a tag.
    #[inline]
    pub const fn header_len(&self) -> usize {
        if self.vlan.is_some() { 18 } else { 14 }
    }

    pub(super) fn parse(frame: &[u8]) -> Result<(Self, u16, &[u8]), ParseError> {
        let mut reader = Reader(frame);
        let (to, from) = (MacAddr(reader.array()?), MacAddr(reader.array()?));
        let mut link = Self::new(from, to);
        let mut ether_type = reader.u16()?;
        if ether_type == TAGGED {
            link.vlan = match reader.u16()? & 0x0fff {
                0 => None,
                id => Some(VlanId::new(id).ok_or(ParseError::Malformed)?),
            };
            ether_type = reader.u16()?;
        }
        Ok((link, ether_type, reader.0))
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>, ether_type: u16) -> Option<()> {
        writer.bytes(&self.to.0)?.bytes(&self.from.0)?;
        if let Some(vlan) = self.vlan {
            writer.u16(TAGGED)?.u16(vlan.0)?;
        }
        writer.u16(ether_type).map(drop)
    }
}
