//! Writing and reading Rondo's datagrams, and the Ethernet frames around them.

use std::hint::black_box;

use criterion::Criterion;
use packet_codec::net::{self, Content, Link, MacAddr, UdpTemplate};
use packet_codec::wire::{
    self, CallRef, Direction, Flags, Frame, Header, Label, Status, Token, Whole, Writer,
};

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    let mut buffer = [0; 1514];
    for calls in [1, 32] {
        group.bench_function(format!("write {calls} calls of 32 B"), |bencher| {
            bencher.iter(|| write_calls(black_box(&mut buffer), black_box(calls)));
        });
        let len = write_calls(&mut buffer, calls);
        assert_eq!(read_calls(&buffer[..len]), usize::from(calls));
        group.bench_function(format!("read {calls} calls of 32 B"), |bencher| {
            bencher.iter(|| read_calls(black_box(&buffer[..len])));
        });
    }

    let link = Link::new(MacAddr([2, 0, 0, 0, 0, 1]), MacAddr([2, 0, 0, 0, 0, 2]));
    let (from, to) = ("192.0.2.1:7000".parse().unwrap(), "192.0.2.2:7000".parse().unwrap());
    let template = UdpTemplate::new(link, from, to).unwrap();
    for len in [64, 1472] {
        let payload = vec![7; len];
        group.bench_function(format!("wrap {len} B in UDP, with checksums"), |bencher| {
            bencher.iter(|| template.write(black_box(&mut buffer), &payload, 0).unwrap().len());
        });
        let frame = template.write(&mut buffer, &payload, 0).unwrap();
        group.bench_function(format!("unwrap {len} B from UDP, with checksums"), |bencher| {
            bencher.iter(|| {
                let parsed = net::parse(black_box(frame));
                assert!(matches!(parsed, Ok((_, Content::Udp(udp))) if udp.checksum_is_right()));
            });
        });
    }
}

fn write_calls(buffer: &mut [u8], calls: u16) -> usize {
    let mut writer = Writer::new(buffer, false);
    for slot in 0..calls {
        assert!(writer.push(&Frame::Whole(Whole {
            direction: Direction::Request,
            call: CallRef { slot, number: 1 },
            label: Label { status: Status::OK, code: 1 },
            bytes: black_box(&[7; 32]),
        })));
    }
    writer.finish(&Header {
        version: wire::VERSION,
        flags: Flags::TRACKED,
        to_shard: 0,
        from_shard: 0,
        token: Token(7),
        number: 1,
    })
}

fn read_calls(datagram: &[u8]) -> usize {
    let (header, frames) = wire::parse(datagram).unwrap();
    black_box(header);
    frames.map(black_box).filter(Result::is_ok).count()
}
