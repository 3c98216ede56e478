//! Tells our datagrams from everything else that arrives.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use packet_codec::net::{self, Checksum, Content, Link, ParseError};

use crate::driver::Summer;
use crate::interface::Interface;

const HEADERS: usize = 42;
/// The addresses run straight into the UDP header, so one sum from here covers both.
const ADDRESSES: usize = 26;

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
    /// What [`fixed_fields`] gives for the usual header.
    usual: [u64; 3],
}

/// The Ethernet destination; the type, version, fragment fields and protocol; the destination.
#[inline(always)]
fn fixed_fields(headers: &[u8; HEADERS]) -> [u64; 3] {
    let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| headers[at + byte]));
    [
        word(0) & 0xffff_ffff_ffff,
        (word(12) & 0x00ff_ffff) | (word(16) & 0xff00_ff3f_0000_0000),
        word(30) & 0xffff_0000_ffff_ffff,
    ]
}

impl Classifier {
    pub(crate) fn new(interface: Interface) -> Self {
        let mut headers = [0; HEADERS];
        let usual = net::UdpTemplate::new(
            interface.link_to(interface.mac),
            interface.address,
            interface.address,
        )
        .and_then(|template| template.write_headers(&mut headers, 0))
        // With a tag or IPv6 the headers are longer, and nothing matches.
        .map_or([u64::MAX; 3], |()| fixed_fields(&headers));
        Self { interface, summer: Summer::best(), usual }
    }

    /// The sender and payload of an untagged IPv4 datagram for us with no options and nothing
    /// wrong. For any other frame, ask [`classify`](Self::classify).
    #[inline(always)]
    pub(crate) fn usual<'a>(
        &self,
        frame: &'a [u8],
        is_checked: bool,
    ) -> Option<(SocketAddr, &'a [u8])> {
        let headers = frame.first_chunk::<HEADERS>()?;
        let field = |at: usize| u16::from_be_bytes([headers[at], headers[at + 1]]);
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| headers[at + byte]));
        let ([a, b, c], udp_len) = (fixed_fields(headers), field(38));
        let lengths = (usize::from(udp_len) + 20) ^ usize::from(field(16));
        let difference =
            (a ^ self.usual[0]) | (b ^ self.usual[1]) | (c ^ self.usual[2]) | lengths as u64;
        let ip_sum =
            Checksum::from_le_sum([14, 18, 22, 26, 30].map(|at| u64::from(word(at))).iter().sum());
        if difference != 0 || !ip_sum.is_right() || field(40) == 0 {
            return None;
        }
        let covered = frame.get(ADDRESSES..34 + usize::from(udp_len))?;
        let payload = covered.get(HEADERS - ADDRESSES..)?;
        let protocol_and_len = Checksum::of_u16(udp_len.wrapping_add(17));
        let from = SocketAddr::new(Ipv4Addr::from(word(26).to_le_bytes()).into(), field(34));
        (is_checked || (self.summer.sum(covered) + protocol_and_len).is_right())
            .then_some((from, payload))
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
        self.usual(frame, true).or_else(|| match self.classify(frame, true) {
            Class::Datagram(from, payload) => Some((from, payload)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use packet_codec::net::{MacAddr, UdpTemplate};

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
            assert_eq!(classifier.usual(&frame, false), Some((from, &payload[..])));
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
                for is_checked in [false, true] {
                    if let Some((from, payload)) = classifier.usual(frame, is_checked) {
                        assert_eq!(
                            classifier.classify(frame, is_checked),
                            Class::Datagram(from, payload)
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn a_missing_checksum_is_bad_even_if_the_port_passes_it() {
        let (classifier, _, mut frame) = sample(b"payload");
        frame[40..42].fill(0);
        assert_eq!(classifier.classify(&frame, true), Class::BadChecksum { is_unfinished: false });
    }
}
