use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex};

use packet_codec::net::{self, Content};
use rondo_transport::memory::{ManualClock, MemoryConfig, MemoryTransport};
use rondo_transport::{Capture, DscpMap, Nanos, Pcap, Priority, Transmit, Transport, conformance};

use crate::{numbered, numbers, send, try_send};

/// A disk with room for so many bytes.
#[derive(Clone)]
struct Disk(Arc<Mutex<Vec<u8>>>, usize);

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.0.lock().unwrap();
        if file.len() + bytes.len() > self.1 {
            return Err(ErrorKind::StorageFull.into());
        }
        file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn conforms_recording_or_not() {
    let clock = ManualClock::default();
    let (a, b) = MemoryTransport::pair_on(&clock);
    let pcap = Pcap::new(io::sink(), DscpMap::default()).unwrap();
    let (mut a, mut b) = (Capture::new(a, Some(pcap.clone())), Capture::new(b, None));
    conformance::run(&mut a, &mut b, |span| clock.advance(span));
    pcap.flush().unwrap();
}

#[test]
fn both_directions_are_written_with_headers_and_times() {
    for (hosts, ether_type) in [
        (["192.0.2.1:1", "192.0.2.2:2"], 0x0800_u16),
        (["[2001:db8::1]:1", "[2001:db8::2]:2"], 0x86dd),
    ] {
        let (clock, disk) = (ManualClock::default(), Disk(Arc::default(), usize::MAX));
        let [here, there] = hosts.map(|host| host.parse().unwrap());
        let mut config = MemoryConfig::default();
        (config.clock, config.addresses) = (Some(clock.clone()), [here, there]);
        let (a, mut b) = MemoryTransport::pair_with(&config);
        let dscp = DscpMap::new(46, [10, 11, 2, 3]).unwrap();
        let mut a = Capture::new(a, Some(Pcap::new(disk.clone(), dscp).unwrap()));

        let fill = Priority::from_level(2);
        try_send(&mut a, there, 1, Priority::NORMAL).unwrap();
        try_send(&mut b, here, 2, fill).unwrap();
        b.split().1.flush();
        clock.advance(Nanos::from_nanos(1_000_000_007));
        assert_eq!(numbers(&mut a), [2]);
        drop(a);

        let file = disk.0.lock().unwrap();
        let word = |at: usize| u64::from(u32::from_le_bytes(file[at..at + 4].try_into().unwrap()));
        assert_eq!((word(0), word(20)), (0xa1b2_3c4d, 101));
        let mut at = 24;
        let sent = (here, there, 46, numbered(1, Priority::NORMAL));
        let times =
            [sent, (there, here, 11, numbered(2, fill))].map(|(from, to, dscp, payload)| {
                let (time, len) = (word(at) * 1_000_000_000 + word(at + 4), word(at + 8) as usize);
                let frame =
                    [&[2; 12], &ether_type.to_be_bytes()[..], &file[at + 16..][..len]].concat();
                let Ok((_, Content::Udp(udp))) = net::parse(&frame) else { panic!("not UDP") };
                assert!(udp.checksum_is_right());
                assert_eq!(
                    (udp.from, udp.to, udp.dscp, udp.payload()),
                    (from, to, dscp, &payload[..])
                );
                at += 16 + len;
                time
            });
        assert_eq!((times[1] - times[0], at), (1_000_000_007, file.len()));
    }
}

#[test]
fn a_full_disk_is_reported_and_the_traffic_goes_on() {
    let pcap = Pcap::new(Disk(Arc::default(), 100), DscpMap::default()).unwrap();
    let (a, mut b) = MemoryTransport::pair();
    let mut a = Capture::new(a, Some(pcap.clone()));
    for _ in 0..3 {
        send(&mut a, b.local_addr(), 0..1000);
        assert_eq!(numbers(&mut b).len(), 1000);
        assert_eq!(pcap.flush().unwrap_err().kind(), ErrorKind::StorageFull);
    }
}

#[test]
fn a_bad_path_is_named() {
    let error = Pcap::create("no/such/folder/a.pcap", DscpMap::default()).err().unwrap();
    assert!(error.to_string().contains("no/such/folder/a.pcap"), "{error}");
}
