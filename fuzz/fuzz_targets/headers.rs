//! Any bytes as an Ethernet frame. What can be read must be written and read back the same.
#![no_main]

use libfuzzer_sys::fuzz_target;
use packet_codec::net::{self, Content, UdpTemplate};

fuzz_target!(|frame: &[u8]| {
    check(frame);
    let mut mended = frame.to_vec();
    mend_checksums(&mut mended);
    check(&mended);
});

fn check(frame: &[u8]) {
    let Ok((link, content)) = net::parse(frame) else { return };
    let mut buffer = vec![0; frame.len() + 128];
    let written = match content {
        Content::Udp(udp) => {
            std::hint::black_box((udp.checksum_is_right(), udp.checksum_is_unfinished()));
            let template = UdpTemplate::new(link, udp.from, udp.to).expect("one family");
            let frame = template.write(&mut buffer, udp.payload(), udp.dscp).expect("it fits");
            let Ok((_, Content::Udp(again))) = net::parse(frame) else { panic!("unreadable") };
            assert!(again.has_checksum() && again.checksum_is_right());
            assert_eq!((again.from, again.to, again.dscp), (udp.from, udp.to, udp.dscp));
            return assert_eq!(again.payload(), udp.payload());
        }
        Content::Arp(arp) => arp.write(link, &mut buffer),
        Content::Echo(echo) => echo.write(link, &mut buffer),
        Content::Solicitation(solicitation) => solicitation.write(link, &mut buffer),
        Content::Advertisement(advertisement) => advertisement.write(link, &mut buffer),
        _ => return,
    };
    assert_eq!(net::parse(written.expect("it fits")), Ok((link, content)));
}

/// Sets the IPv4 and ICMP checksums of an untagged frame, which a fuzzer would rarely get past.
fn mend_checksums(frame: &mut [u8]) -> Option<()> {
    let (ethernet, ip) = frame.split_first_chunk_mut::<14>()?;
    let word = |bytes: &[u8], at: usize| Some(sum(bytes.get(at..at + 2)?) as usize);
    if ethernet[12..] == [0x08, 0x00] {
        let (header_len, total) = (usize::from(ip.first()? & 0xf) * 4, word(ip, 2)?);
        mend(ip.get_mut(..header_len)?, 10, 0)?;
        (ip[9] == 1).then(|| mend(ip.get_mut(header_len..total)?, 2, 0))?
    } else {
        let len = word(ip, 4)?;
        let pseudo_header = sum(ip.get(8..40)?) + len as u64 + 58;
        (ip[6] == 58).then(|| mend(ip.get_mut(40..40 + len)?, 2, pseudo_header))?
    }
}

fn mend(bytes: &mut [u8], at: usize, pseudo_header: u64) -> Option<()> {
    bytes.get_mut(at..at + 2)?.fill(0);
    let checksum = (0xffff - (sum(bytes) + pseudo_header) % 0xffff) as u16;
    bytes[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
    Some(())
}

fn sum(bytes: &[u8]) -> u64 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    bytes.chunks(2).map(word).sum()
}
