//! ICMP's errors about UDP datagrams (RFC 792, RFC 1191, RFC 4443).

use core::net::{IpAddr, SocketAddr};

use super::ip::{self, Header};
use super::wire::Reader;

const V4_UNREACHABLE: u8 = 3;
const V6_UNREACHABLE: u8 = 1;
const V6_TOO_BIG: u8 = 2;
const FRAGMENT_OFFSET: u16 = 0x1fff;

/// "Destination unreachable" or "packet too big", and the datagram that it quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IcmpError<'a> {
    /// Its type and code.
    pub kind_and_code: (u8, u8),
    /// The next hop's MTU, if it is about a datagram that was too big.
    pub mtu: u32,
    /// The quoted datagram's sender.
    pub from: SocketAddr,
    /// Its destination.
    pub to: SocketAddr,
    /// As much of its payload as was quoted, which may be nothing.
    pub quoted: &'a [u8],
}

impl<'a> IcmpError<'a> {
    /// Reads what follows the checksum. The quote is cut short, so its lengths are not checked.
    pub(super) fn parse(
        header: &Header,
        kind_and_code: (u8, u8),
        mut reader: Reader<'a>,
    ) -> Option<Self> {
        let word = u32::from_be_bytes(reader.array().ok()?);
        let ((from, to), mtu) = match (header.from, kind_and_code.0) {
            (IpAddr::V4(_), V4_UNREACHABLE) => (quoted_v4(&mut reader)?, word & 0xffff),
            (IpAddr::V6(_), V6_UNREACHABLE | V6_TOO_BIG) => (quoted_v6(&mut reader)?, word),
            _ => return None,
        };
        let (from, to) = ((from, reader.u16().ok()?).into(), (to, reader.u16().ok()?).into());
        let _length_and_checksum = reader.array::<4>().ok()?;
        Some(Self { kind_and_code, mtu, from, to, quoted: reader.0 })
    }
}

/// Takes the IP header of a UDP datagram off `reader`, and gives its addresses.
fn quoted_v4(reader: &mut Reader<'_>) -> Option<(IpAddr, IpAddr)> {
    let [version_and_len, _, _, _, _, _, high, low, _, protocol, _, _] = reader.array().ok()?;
    let (from, to) = (reader.array::<4>().ok()?.into(), reader.array::<4>().ok()?.into());
    reader.bytes((usize::from(version_and_len & 0x0f) * 4).checked_sub(ip::V4_LEN)?).ok()?;
    let has_udp_header =
        protocol == ip::UDP && u16::from_be_bytes([high, low]) & FRAGMENT_OFFSET == 0;
    (version_and_len >> 4 == 4 && has_udp_header).then_some((from, to))
}

fn quoted_v6(reader: &mut Reader<'_>) -> Option<(IpAddr, IpAddr)> {
    let [version, _, _, _, _, _, protocol, _] = reader.array().ok()?;
    let (from, to) = (reader.array::<16>().ok()?.into(), reader.array::<16>().ok()?.into());
    (version >> 4 == 6 && protocol == ip::UDP).then_some((from, to))
}
