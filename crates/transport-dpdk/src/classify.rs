//! Tells our datagrams from everything else that arrives.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use packet_codec::net::{self, Checksum, Content, Link, ParseError, UdpTemplate};

use crate::driver::{Frame, Summer, Summing};
use crate::interface::Interface;

const HEADERS: usize = 42;
const IP: usize = 14;
const SOURCE: usize = 26;
const UDP: usize = 34;

/// What a frame turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class<'a> {
    Datagram(SocketAddr, &'a [u8]),
    /// Not UDP, but perhaps something to answer.
    Control(Link, Content<'a>),
    BadChecksum {
        is_unfinished: bool,
    },
    Malformed,
    NotOurs,
}

#[derive(Clone, Debug)]
pub(crate) struct Classifier {
    interface: Interface,
    summer: Summer,
    usual: Option<Pattern>,
}

/// The header of an untagged IPv4 datagram for us, with no options.
#[derive(Clone, Copy, Debug)]
struct Pattern {
    /// The first 40 bytes, and which of their bits are the same in every such header.
    words: [u64; 5],
    fixed: [u64; 5],
    /// The part of the pseudo-header that never changes.
    destination_and_protocol: u64,
}

#[inline(always)]
fn words(headers: &[u8; HEADERS]) -> [u64; 5] {
    std::array::from_fn(|at| u64::from_ne_bytes(headers.as_chunks().0[at]))
}

#[inline(always)]
fn field<const N: usize>(headers: &[u8; HEADERS], at: usize) -> [u8; N] {
    std::array::from_fn(|byte| headers[at + byte])
}

impl Pattern {
    fn new(interface: &Interface) -> Option<Self> {
        let (own, mut headers, mut fixed) = (interface.address, [0; HEADERS], [0; HEADERS]);
        // With a tag or IPv6 the headers do not fit.
        UdpTemplate::new(interface.link_to(interface.mac), own, own)?
            .write_headers(&mut headers, 0)?;
        // The Ethernet destination, type and version, fragment fields, protocol, address and port.
        for range in [0..6, 12..15, 20..22, 23..24, 30..34, 36..38] {
            fixed[range].fill(0xff);
        }
        // Only "don't fragment" may vary.
        fixed[20] = 0xbf;
        let destination_and_protocol =
            u64::from(u32::from_le_bytes(field(&headers, 30))) + (17 << 8);
        Some(Self { words: words(&headers), fixed: words(&fixed), destination_and_protocol })
    }

    /// The IP packet, if the headers match and have a checksum.
    #[inline(always)]
    fn packet<'a>(&self, frame: &'a [u8]) -> Option<&'a [u8]> {
        let headers = frame.first_chunk::<HEADERS>()?;
        let seen = words(headers);
        let differs = |at: usize| (seen[at] ^ self.words[at]) & self.fixed[at];
        let len = |at| usize::from(u16::from_be_bytes(field(headers, at)));
        let matches = differs(0) | differs(1) | differs(2) | differs(3) == 0 && differs(4) == 0;
        if !matches
            || len(IP + 2) != len(UDP + 4) + (UDP - IP)
            || len(UDP + 4) < 8
            || len(UDP + 6) == 0
        {
            return None;
        }
        frame.get(IP..IP + len(IP + 2))
    }

    /// One sum checks both the IP header and the datagram: if each is right, so is their total.
    /// The UDP checksum covers every field that is used.
    #[inline(always)]
    fn admits(&self, frame: &[u8], is_checked: bool, sum: impl Fn(&[u8]) -> Checksum) -> bool {
        let (Some(packet), Some(headers)) = (self.packet(frame), frame.first_chunk()) else {
            return false;
        };
        let source = u64::from(u32::from_le_bytes(field(headers, SOURCE)));
        let len = u64::from(u16::from_le_bytes(field(headers, UDP + 4)));
        let pseudo_header = Checksum::from_le_sum(self.destination_and_protocol + source + len);
        is_checked || (sum(packet) + pseudo_header).is_right()
    }
}

impl Classifier {
    pub(crate) fn new(interface: Interface) -> Self {
        Self { usual: Pattern::new(&interface), interface, summer: Summer::best() }
    }

    /// How many frames at the start are *usual*: they match the pattern and have nothing wrong.
    /// [`open_usual`] reads those, and [`classify`](Self::classify) any other.
    #[inline]
    pub(crate) fn count_usual(&self, frames: &[Frame]) -> usize {
        self.usual.as_ref().map_or(0, |usual| self.summer.run(CountUsual(usual, frames)))
    }

    /// `is_checked` says that the UDP checksum need not be computed.
    pub(crate) fn classify<'a>(&self, frame: &'a [u8], is_checked: bool) -> Class<'a> {
        let own = self.interface.address;
        match net::parse(frame) {
            Err(ParseError::Checksum) => Class::BadChecksum { is_unfinished: false },
            Err(_) => Class::Malformed,
            Ok((link, _)) if !self.interface.admits(link) => Class::NotOurs,
            Ok((link, Content::Udp(udp))) => {
                if (link.to, udp.to.ip(), udp.to.port())
                    != (self.interface.mac, own.ip(), own.port())
                {
                    Class::NotOurs
                } else if matches!(udp.from.ip(), IpAddr::V6(ip) if ip.to_ipv4_mapped().is_some()) {
                    Class::Malformed
                } else if is_checked && udp.has_checksum() || udp.checksum_is_right() {
                    Class::Datagram(udp.from, udp.payload())
                } else {
                    Class::BadChecksum { is_unfinished: udp.checksum_is_unfinished() }
                }
            }
            Ok((link, content)) => Class::Control(link, content),
        }
    }

    /// The sender and payload of a datagram for us, whatever its UDP checksum.
    #[inline]
    pub(crate) fn peek<'a>(&self, frame: &'a [u8]) -> Option<(SocketAddr, &'a [u8])> {
        if self.usual.as_ref().is_some_and(|usual| usual.packet(frame).is_some()) {
            return open_usual(frame);
        }
        match self.classify(frame, true) {
            Class::Datagram(from, payload) => Some((from, payload)),
            _ => None,
        }
    }
}

struct CountUsual<'a>(&'a Pattern, &'a [Frame]);

impl Summing for CountUsual<'_> {
    type Output = usize;

    #[inline(always)]
    fn run(self, sum: impl Fn(&[u8]) -> Checksum) -> usize {
        let Self(&pattern, frames) = self;
        for (at, frame) in frames.iter().enumerate() {
            if !pattern.admits(frame.bytes(), frame.is_checked(), &sum) {
                return at;
            }
        }
        frames.len()
    }
}

/// The sender and payload of a usual frame.
#[inline(always)]
pub(crate) fn open_usual(frame: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let headers = frame.first_chunk::<HEADERS>()?;
    let [port, len] = [UDP, UDP + 4].map(|at| u16::from_be_bytes(field(headers, at)));
    let from = SocketAddr::new(Ipv4Addr::from(field::<4>(headers, SOURCE)).into(), port);
    Some((from, frame.get(HEADERS..UDP + usize::from(len))?))
}

#[cfg(test)]
mod tests {
    use packet_codec::net::MacAddr;

    use super::*;
    use crate::Config;

    fn sample(payload: &[u8]) -> (Classifier, SocketAddr, Vec<u8>) {
        let (own, from) = ("10.0.0.1:7000".parse().unwrap(), "10.0.0.2:9".parse().unwrap());
        let interface = Interface::new(&Config::new(own, 24), MacAddr([2, 0, 0, 0, 0, 1]));
        let template = UdpTemplate::new(Link::new(MacAddr([2; 6]), interface.mac), from, own);
        let mut frame = vec![0; (HEADERS + payload.len()).max(60)];
        template.unwrap().write(&mut frame, payload, 5).unwrap();
        (Classifier::new(interface), from, frame)
    }

    #[test]
    fn the_usual_header_takes_the_fast_path() {
        for len in 0..200 {
            let payload = vec![0xa5; len];
            let (classifier, from, frame) = sample(&payload);
            assert!(classifier.usual.unwrap().admits(&frame, false, Checksum::of));
            assert_eq!(open_usual(&frame), Some((from, &payload[..])));
        }
    }

    #[test]
    fn the_fast_path_takes_nothing_that_the_full_parser_refuses() {
        let (classifier, _, intact) = sample(b"thirty bytes of payload, or so");
        for (at, value) in (0..intact.len()).flat_map(|at| (0..=255).map(move |value| (at, value)))
        {
            let mut frame = intact.clone();
            frame[at] = value;
            let mut mended = frame.clone();
            mended[24..26].fill(0);
            [mended[24], mended[25]] = Checksum::of(&mended[14..34]).field();
            for frame in [&frame, &mended, &intact[..at]] {
                if classifier.usual.unwrap().admits(frame, false, Checksum::of) {
                    let (from, payload) = open_usual(frame).unwrap();
                    assert_eq!(classifier.classify(frame, false), Class::Datagram(from, payload));
                }
            }
        }
    }

    #[test]
    fn a_missing_checksum_is_bad_even_if_the_port_passes_it() {
        let (classifier, _, mut frame) = sample(b"payload");
        frame[40..42].fill(0);
        assert!(!classifier.usual.unwrap().admits(&frame, true, Checksum::of));
        assert_eq!(classifier.classify(&frame, true), Class::BadChecksum { is_unfinished: false });
    }
}
