//! Socket addresses and control messages, in the kernel's layout.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use libc::c_int;

const WORD: usize = size_of::<usize>();
/// A control message starts with its length, its level and its type.
const HEADER_LEN: usize = WORD + 8;

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// A `sockaddr_in` or `sockaddr_in6`.
#[derive(Clone, Copy, Default)]
#[repr(align(4))]
pub(super) struct Name {
    pub(super) bytes: [u8; 28],
    pub(super) len: libc::socklen_t,
}

impl Name {
    /// Linux takes a plain IPv4 address on a dual-stack socket too.
    #[inline]
    pub(super) fn new(address: SocketAddr) -> Self {
        let mut bytes = [0; 28];
        let (family, len) = match address {
            SocketAddr::V4(address) => {
                bytes[4..8].copy_from_slice(&address.ip().octets());
                (libc::AF_INET, 16)
            }
            SocketAddr::V6(address) => {
                bytes[8..24].copy_from_slice(&address.ip().octets());
                bytes[24..].copy_from_slice(&address.scope_id().to_ne_bytes());
                (libc::AF_INET6, 28)
            }
        };
        bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
        Self { bytes, len }
    }

    #[inline]
    pub(super) fn address(&self) -> Option<SocketAddr> {
        let bytes = &self.bytes;
        let port = u16::from_be_bytes(field(bytes, 2)?);
        match c_int::from(u16::from_ne_bytes(field(bytes, 0)?)) {
            libc::AF_INET => Some((field::<4>(bytes, 4)?, port).into()),
            libc::AF_INET6 => {
                let ip = Ipv6Addr::from(field::<16>(bytes, 8)?);
                let scope = u32::from_ne_bytes(field(bytes, 24)?);
                let unmapped = ip.to_ipv4_mapped().map(|ip| (ip, port).into());
                unmapped.or(Some(SocketAddrV6::new(ip, port, 0, scope).into()))
            }
            _ => None,
        }
    }
}

/// Room for a segment size, a local address, a TOS byte and a timestamp.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Control {
    pub(super) bytes: [u8; 128],
    pub(super) len: usize,
}

/// What the kernel said about a received message.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Notes {
    /// The size of the datagrams that GRO joined.
    pub(crate) segment: Option<usize>,
    pub(crate) to: Option<IpAddr>,
    /// The time of arrival, by `CLOCK_REALTIME`.
    pub(crate) unix_nanos: Option<u64>,
    /// The TOS byte or traffic class. GRO joins only datagrams that have the same.
    pub(crate) tos: u8,
}

impl Notes {
    const ECN_FIELD: u8 = 0b11;

    /// Whether the sender asked for marks, or got one.
    #[inline]
    pub(crate) fn uses_ecn(&self) -> bool {
        self.tos & Self::ECN_FIELD != 0
    }

    #[inline]
    pub(crate) fn is_marked(&self) -> bool {
        self.tos & Self::ECN_FIELD == Self::ECN_FIELD
    }
}

impl Control {
    pub(super) const EMPTY: Self = Self { bytes: [0; 128], len: 0 };

    #[inline]
    fn push(&mut self, level: c_int, kind: c_int, data: &[u8]) {
        let len = HEADER_LEN + data.len();
        let message = &mut self.bytes[self.len..][..len];
        message[..WORD].copy_from_slice(&len.to_ne_bytes());
        message[WORD..WORD + 4].copy_from_slice(&level.to_ne_bytes());
        message[WORD + 4..HEADER_LEN].copy_from_slice(&kind.to_ne_bytes());
        message[HEADER_LEN..].copy_from_slice(data);
        self.len += len.next_multiple_of(WORD);
    }

    pub(super) fn push_segment(&mut self, size: u16) {
        self.push(libc::SOL_UDP, libc::UDP_SEGMENT, &size.to_ne_bytes());
    }

    /// The level follows the packet's family, which need not be the socket's.
    pub(super) fn push_tos(&mut self, peer: SocketAddr, tos: u8) {
        let (level, kind) = match peer {
            SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_TOS),
            SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_TCLASS),
        };
        self.push(level, kind, &c_int::from(tos).to_ne_bytes());
    }

    pub(super) fn push_source(&mut self, source: IpAddr) {
        let mut info = [0; 20];
        match source {
            IpAddr::V4(ip) => {
                info[4..8].copy_from_slice(&ip.octets());
                self.push(libc::IPPROTO_IP, libc::IP_PKTINFO, &info[..12]);
            }
            IpAddr::V6(ip) => {
                info[..16].copy_from_slice(&ip.octets());
                self.push(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, &info);
            }
        }
    }

    #[inline]
    pub(super) fn notes(&self) -> Option<Notes> {
        let mut notes = Notes::default();
        let mut rest = self.bytes.get(..self.len)?;
        while !rest.is_empty() {
            let (name, data) = split_message(&mut rest)?;
            let int = || field(data, 0).map(c_int::from_ne_bytes);
            match name {
                (libc::SOL_UDP, libc::UDP_GRO) => notes.segment = int()?.try_into().ok(),
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    notes.to = Some(Ipv4Addr::from(field::<4>(data, 4)?).into());
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    notes.to = Some(Ipv6Addr::from(field::<16>(data, 0)?).to_canonical());
                }
                (libc::SOL_SOCKET, libc::SO_TIMESTAMPNS) => notes.unix_nanos = timespec(data),
                (libc::IPPROTO_IP, libc::IP_TOS) => notes.tos = *data.first()?,
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => notes.tos = int()? as u8,
                _ => {}
            }
        }
        Some(notes)
    }
}

/// Takes the first control message off `rest`. Gives its level and type, and its data.
#[inline]
fn split_message<'a>(rest: &mut &'a [u8]) -> Option<((c_int, c_int), &'a [u8])> {
    let len = usize::from_ne_bytes(field(rest, 0)?);
    let int = |at| field(rest, at).map(c_int::from_ne_bytes);
    let message = ((int(WORD)?, int(WORD + 4)?), rest.get(HEADER_LEN..len)?);
    *rest = rest.get(len.next_multiple_of(WORD)..).unwrap_or_default();
    Some(message)
}

/// An ICMP error, as a `sock_extended_err` holds it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Icmp {
    pub(crate) kind_and_code: (u8, u8),
    pub(crate) mtu: u32,
}

impl Icmp {
    /// Finds it among the control messages of an entry of the error queue. An error of the host's
    /// own gives `None`: it quotes nothing, and the send that caused it has failed already.
    pub(super) fn find(mut control: &[u8]) -> Option<Self> {
        const NAMES: [(c_int, c_int); 2] =
            [(libc::IPPROTO_IP, libc::IP_RECVERR), (libc::IPPROTO_IPV6, libc::IPV6_RECVERR)];
        let mut messages = std::iter::from_fn(|| split_message(&mut control));
        let (_, error) = messages.find(|(name, _)| NAMES.contains(name))?;
        let ([origin, kind, code], mtu) = (field(error, 4)?, u32::from_ne_bytes(field(error, 8)?));
        matches!(origin, libc::SO_EE_ORIGIN_ICMP | libc::SO_EE_ORIGIN_ICMP6)
            .then_some(Self { kind_and_code: (kind, code), mtu })
    }
}

fn timespec(data: &[u8]) -> Option<u64> {
    let long = |at: usize| match data.len() {
        8 => field(data, at * 4).map(|bytes| u32::from_ne_bytes(bytes).into()),
        _ => field(data, at * 8).map(u64::from_ne_bytes),
    };
    long(0)?.checked_mul(1_000_000_000)?.checked_add(long(1)?)
}
