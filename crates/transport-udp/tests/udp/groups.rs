use std::net::{SocketAddr, UdpSocket};
use std::time::Instant;

use rondo_transport::steering::ANY_SHARD;
use rondo_transport::{Transmit, Transport};
use rondo_transport_udp::UdpTransport;

use crate::{PATIENCE, V4, V6, bind, config, has_ipv6, payloads, plain, queue, receive, waiting};

fn group(address: &str, count: usize, fill: bool) -> Vec<UdpTransport> {
    UdpTransport::bind_group(address.parse().unwrap(), count, &config(|c| c.fill = fill)).unwrap()
}

/// The shard that receives `bytes`.
fn receiver_of(group: &mut [UdpTransport], client: &UdpSocket, bytes: &[u8]) -> u8 {
    let to = SocketAddr::new(client.local_addr().unwrap().ip(), group[0].local_addr().port());
    client.send_to(bytes, to).unwrap();
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(member) = group.iter_mut().find_map(|m| waiting(m).pop().map(|_| m.limits())) {
            return member.shard;
        }
    }
    panic!("{bytes:?} reached nobody");
}

/// The shards that 100 clients reach, each of which must always reach the same.
fn spread(group: &mut [UdpTransport], client: &str, shard_bytes: &[u8]) -> Vec<u8> {
    let mut shards: Vec<_> = (0..100)
        .map(|_| {
            let client = plain(client);
            let shard = receiver_of(group, &client, &[0, 0, ANY_SHARD]);
            for &byte in shard_bytes {
                assert_eq!(receiver_of(group, &client, &[0, 2, byte]), shard);
            }
            shard
        })
        .collect();
    shards.sort_unstable();
    shards.dedup();
    shards
}

#[test]
fn the_shard_byte_steers_and_the_source_spreads_the_rest() {
    let mut cases = vec![(V4, V4, false), (V4, V4, true)];
    if has_ipv6() {
        cases.extend([(V6, V6, true), ("[::]:0", V4, true)]);
    }
    for (address, client, fill) in cases {
        let mut group = group(address, 3, fill);
        for (shard, level) in [(0, 0), (1, 0), (2, 0xf8), (0, 1), (1, 4), (2, 2)] {
            assert_eq!(receiver_of(&mut group, &plain(client), &[0, level, shard]), shard);
        }
        assert_eq!(spread(&mut group, client, &[ANY_SHARD, 3]), [0, 1, 2]);
    }
}

#[test]
fn steering_stays_right_as_members_are_dropped() {
    let mut group = group(V4, 5, true);
    group.retain(|member| ![0, 2].contains(&member.limits().shard));
    for shard in [1, 3, 4] {
        assert_eq!(receiver_of(&mut group, &plain(V4), &[0, 0, shard]), shard);
    }
    assert_eq!(spread(&mut group, V4, &[0, 2]), [1, 3, 4]);
    for too_short in [&[][..], &[0, 1]] {
        assert_eq!(receiver_of(&mut group, &plain(V4), too_short), 1);
    }
}

#[test]
fn a_large_group_steers_to_its_last_survivor() {
    let mut group = group(V4, 128, false);
    assert_eq!(receiver_of(&mut group, &plain(V4), &[0, 0, 127]), 127);
    group.retain(|member| member.limits().shard == 100);
    assert_eq!(spread(&mut group, V4, &[0, 100, 127]), [100]);
}

#[test]
fn one_flush_reaches_several_shards() {
    let (mut group, mut client) = (group(V4, 2, false), bind(V4));
    for (tag, shard) in [(1, 0), (2, 0), (3, 1), (4, 1), (5, 0)] {
        queue(&mut client, group[0].local_addr(), None, &[tag, 0, shard]);
    }
    client.split().1.flush();
    assert_eq!(payloads(receive(&mut group[0], 3)), [[1, 0, 0], [2, 0, 0], [5, 0, 0]]);
    assert_eq!(payloads(receive(&mut group[1], 2)), [[3, 0, 1], [4, 0, 1]]);
}

#[test]
fn each_shard_gets_its_own_datagrams_of_a_merged_batch() {
    use nix::sys::socket::{setsockopt, sockopt};
    let (mut group, peer) = (group(V4, 3, false), plain(V4));
    // Loopback delivers a GSO batch whole, as a NIC's GRO would have merged it.
    setsockopt(&peer, sockopt::UdpGsoSegment, &4).unwrap();
    let datagrams = [[1, 0, 0, 1], [1, 0, 1, 2], [1, 0, 2, 3], [1, 0, 1, 4], [1, 0, 9, 5]];
    peer.send_to(datagrams.as_flattened(), group[0].local_addr()).unwrap();
    for (member, own) in group.iter_mut().zip([&[0, 4][..], &[1, 3], &[2]]) {
        assert_eq!(
            payloads(receive(member, own.len())),
            Vec::from_iter(own.iter().map(|&at| datagrams[at]))
        );
    }
}
