use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::*;

const A: MacAddr = MacAddr([2, 0, 0, 0, 0, 1]);
const B: MacAddr = MacAddr([2, 0, 0, 0, 0, 2]);
const V4: [Ipv4Addr; 2] = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(192, 168, 255, 254)];
const V6: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1), Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 9, 0xabcd, 2)];

fn noise<const N: usize>(mut seed: u64) -> [u8; N] {
    core::array::from_fn(|_| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 56) as u8
    })
}

/// Both IP versions, tagged and not.
fn paths() -> impl Iterator<Item = (Link, SocketAddr, SocketAddr)> {
    let families = [V4.map(IpAddr::from), V6.map(IpAddr::from)];
    families.into_iter().flat_map(|[from, to]| {
        [None, VlanId::new(4094)]
            .map(|vlan| (Link { from: A, to: B, vlan }, (from, 7).into(), (to, 65535).into()))
    })
}

fn plain_fold(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    let mut sum: u64 = bytes.chunks(2).map(word).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (sum as u16).to_be_bytes()
}

fn solicitation() -> Solicitation {
    Solicitation { from: V6[0], to: solicited_node(V6[1]), target: V6[1], sender_mac: Some(A) }
}

#[test]
fn the_checksum_matches_the_example_of_rfc_1071() {
    assert_eq!(Checksum::of(&[0, 1, 0xf2, 3, 0xf4, 0xf5, 0xf6, 0xf7]).fold(), [0xdd, 0xf2]);
}

#[test]
fn the_checksum_matches_a_plain_sum_at_every_length() {
    for bytes in [noise::<1600>(1), [0xff; 1600], [0; 1600]] {
        for len in 0..bytes.len() {
            assert_eq!(Checksum::of(&bytes[..len]).fold(), plain_fold(&bytes[..len]), "{len}");
        }
    }
}

#[test]
fn datagrams_come_back_as_written() {
    let payload = noise::<1500>(2);
    for (link, from, to) in paths() {
        let template = UdpTemplate::new(link, from, to).unwrap();
        for len in 0..payload.len() {
            let (mut buffer, dscp) = ([0xaa; 1600], len as u8 % 64);
            template.write(&mut buffer, &payload[..len], dscp).unwrap();
            // The rest of the buffer stands for Ethernet's padding.
            let Ok((seen, Content::Udp(udp))) = parse(&buffer) else { panic!("{from} {len}") };
            assert_eq!((seen, udp.from, udp.to, udp.dscp), (link, from, to, dscp));
            assert_eq!(udp.payload(), &payload[..len]);
            assert!(udp.checksum_is_right());
        }
    }
}

#[test]
fn the_ecn_field_is_written_beside_the_dscp_and_only_both_bits_are_a_mark() {
    for (link, from, to) in paths() {
        let mut template = UdpTemplate::new(link, from, to).unwrap();
        let ip = template.header_len() - if from.is_ipv4() { 28 } else { 48 };
        let shift = if from.is_ipv4() { 0 } else { 4 };
        for (is_capable, field) in [(true, 0b10), (false, 0b00)] {
            let mut frame = [0; 100];
            template.set_ecn(is_capable);
            template.write(&mut frame, b"ecn", 63).unwrap();
            let Ok((_, Content::Udp(udp))) = parse(&frame) else { panic!("{from}") };
            assert!(udp.dscp == 63 && udp.checksum_is_right());
            assert_eq!(
                (frame[ip + 1] >> shift & 0b11, is_congestion_marked(&frame)),
                (field, false)
            );
            frame[ip + 1] |= 0b01 << shift;
            assert_eq!(is_congestion_marked(&frame), is_capable);
        }
    }
    assert!(!is_congestion_marked(&[0xff; 15]));
}

#[test]
fn no_payload_gives_a_zero_checksum_and_a_zero_checksum_is_wrong() {
    let (link, from, to) = paths().next().unwrap();
    let template = UdpTemplate::new(link, from, to).unwrap();
    for word in 0..=u16::MAX {
        let mut frame = [0; 44];
        template.write(&mut frame, &word.to_be_bytes(), 0).unwrap();
        assert!(matches!(parse(&frame), Ok((_, Content::Udp(udp))) if udp.checksum_is_right()));
        frame[40..42].fill(0);
        assert!(matches!(parse(&frame), Ok((_, Content::Udp(udp))) if !udp.checksum_is_right()));
    }
}

#[test]
fn headers_alone_leave_the_checksum_unfinished() {
    for (link, from, to) in paths() {
        let mut frame = noise::<100>(3);
        UdpTemplate::new(link, from, to).unwrap().write_headers(&mut frame, 0).unwrap();
        let Ok((_, Content::Udp(udp))) = parse(&frame) else { panic!() };
        assert!(udp.checksum_is_unfinished() && !udp.checksum_is_right());
    }
}

#[test]
fn no_flipped_bit_changes_a_datagram_unnoticed() {
    for (link, from, to) in paths() {
        let (template, mut buffer) = (UdpTemplate::new(link, from, to).unwrap(), [0; 128]);
        let frame = template.write(&mut buffer, b"a payload", 0).unwrap();
        for bit in 0..frame.len() * 8 {
            frame[bit / 8] ^= 1 << (bit % 8);
            if let Ok((_, Content::Udp(udp))) = parse(frame) {
                let same = (udp.from, udp.to, udp.payload()) == (from, to, b"a payload");
                assert!(same || !udp.checksum_is_right(), "bit {bit}");
            }
            frame[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

#[test]
fn control_messages_come_back_as_written_and_never_when_cut_short() {
    let arp = Arp {
        operation: ArpOperation::Reply,
        sender_mac: A,
        sender_ip: V4[0],
        target_mac: B,
        target_ip: V4[1],
    };
    let advertisement = Advertisement {
        from: V6[1],
        to: V6[0],
        target: V6[1],
        target_mac: Some(B),
        solicited: true,
        overrides: false,
    };
    for (link, from, to) in paths() {
        let echo = |is_reply| Echo { from: from.ip(), to: to.ip(), is_reply, body: b"idsq odd." };
        for content in [
            Content::Arp(arp),
            Content::Echo(echo(false)),
            Content::Echo(echo(true)),
            Content::Solicitation(solicitation()),
            Content::Advertisement(advertisement),
        ] {
            let write = |buffer: &mut [u8]| match content {
                Content::Arp(arp) => arp.write(link, buffer).map(|frame| frame.len()),
                Content::Echo(echo) => echo.write(link, buffer).map(|frame| frame.len()),
                Content::Solicitation(ask) => ask.write(link, buffer).map(|frame| frame.len()),
                Content::Advertisement(tell) => tell.write(link, buffer).map(|frame| frame.len()),
                _ => None,
            };
            let mut buffer = [0; 128];
            let len = write(&mut buffer).unwrap();
            assert_eq!(parse(&buffer[..len]), Ok((link, content)));
            for short in 0..len {
                assert_eq!(parse(&buffer[..short]), Err(ParseError::Truncated));
                assert_eq!(write(&mut [0; 128][..short]), None);
            }
        }
    }
}

#[test]
fn a_solicitation_that_crossed_a_router_is_refused() {
    assert_eq!(solicited_node(V6[1]), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xffcd, 2));
    let mut buffer = [0; 128];
    solicitation().write(Link::new(A, B), &mut buffer).unwrap()[14 + 7] = 254;
    assert_eq!(parse(&buffer), Err(ParseError::Malformed));
}

#[test]
fn fragments_are_refused() {
    let (link, from, to) = paths().next().unwrap();
    let mut frame = [0; 46];
    UdpTemplate::new(link, from, to).unwrap().write(&mut frame, b"part", 0).unwrap();
    (frame[20], frame[24], frame[25]) = (0x20, 0, 0);
    [frame[24], frame[25]] = Checksum::of(&frame[14..34]).field();
    assert_eq!(parse(&frame), Err(ParseError::Fragment));
}

#[test]
fn a_template_refuses_mixed_families_and_oversize_payloads() {
    let (link, from, to) = paths().next().unwrap();
    assert_eq!(UdpTemplate::new(link, from, (V6[0], 1).into()), None);
    let template = UdpTemplate::new(link, from, to).unwrap();
    let mut frame = [0; 43 + UdpTemplate::MAX_PAYLOAD];
    assert_eq!(template.write_headers(&mut frame, 0), None);
    assert_eq!(template.write_headers(&mut frame[1..], 0), Some(()));
}

#[test]
fn an_icmp_error_gives_the_datagram_that_it_quotes_however_short_the_quote() {
    for (link, from, to) in paths() {
        let (template, mut sent) = (UdpTemplate::new(link, from, to).unwrap(), [0; 200]);
        let sent = template.write(&mut sent, &noise::<100>(3), 0).unwrap();
        let headers = if from.is_ipv4() { 28 } else { 48 };
        let packet = &sent[template.header_len() - headers..];
        let (kind, protocol) = if from.is_ipv4() { (3, ip::ICMP) } else { (2, ip::ICMPV6) };
        for len in 0..packet.len() {
            let (mut body, mut frame) = ([0; 200], [0; 300]);
            body[..4].copy_from_slice(&1400_u32.to_be_bytes());
            body[4..][..len].copy_from_slice(&packet[..len]);
            let header =
                ip::Header { from: to.ip(), to: from.ip(), protocol, hop_limit: 64, dscp: 0 };
            let frame = icmp::write(link, &header, kind, &body[..4 + len], &mut frame).unwrap();
            let expected = packet.get(headers..len).map_or(Content::Other, |quoted| {
                Content::IcmpError(IcmpError {
                    kind_and_code: (kind, 0),
                    mtu: 1400,
                    from,
                    to,
                    quoted,
                })
            });
            assert_eq!(parse(frame), Ok((link, expected)), "{from} {len}");
        }
    }
}
