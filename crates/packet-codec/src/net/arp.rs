//! ARP for IPv4 over Ethernet (RFC 826).

use core::net::Ipv4Addr;

use super::wire::{Reader, Writer};
use super::{Link, MacAddr, ParseError, ethernet};

/// The hardware and protocol types, and the lengths of their addresses.
const IPV4_OVER_ETHERNET: [u8; 6] = [0, 1, 8, 0, 6, 4];

/// Whether an ARP packet asks or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArpOperation {
    /// "Who has the target address?"
    Request = 1,
    /// "The sender has."
    Reply = 2,
}

/// An ARP packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arp {
    /// Whether it asks or answers.
    pub operation: ArpOperation,
    /// The sender's Ethernet address.
    pub sender_mac: MacAddr,
    /// The sender's address; unspecified in a probe for duplicates.
    pub sender_ip: Ipv4Addr,
    /// In a reply, the Ethernet address of the one who asked.
    pub target_mac: MacAddr,
    /// The address asked for or, in a reply, that of the one who asked.
    pub target_ip: Ipv4Addr,
}

impl Arp {
    pub(super) fn parse(packet: &[u8]) -> Result<Option<Self>, ParseError> {
        let mut reader = Reader(packet);
        let operation = match (reader.array()?, reader.u16()?) {
            (IPV4_OVER_ETHERNET, 1) => ArpOperation::Request,
            (IPV4_OVER_ETHERNET, 2) => ArpOperation::Reply,
            _ => return Ok(None),
        };
        Ok(Some(Self {
            operation,
            sender_mac: MacAddr(reader.array()?),
            sender_ip: reader.array::<4>()?.into(),
            target_mac: MacAddr(reader.array()?),
            target_ip: reader.array::<4>()?.into(),
        }))
    }

    /// Writes the whole frame at the start of `buffer` and returns it, if it fits.
    pub fn write<'b>(&self, link: Link, buffer: &'b mut [u8]) -> Option<&'b mut [u8]> {
        let mut writer = Writer::new(buffer);
        link.write(&mut writer, ethernet::ARP)?;
        writer.bytes(&IPV4_OVER_ETHERNET)?.u16(self.operation as u16)?;
        writer.bytes(&self.sender_mac.0)?.bytes(&self.sender_ip.octets())?;
        writer.bytes(&self.target_mac.0)?.bytes(&self.target_ip.octets())?;
        writer.finish()
    }
}
