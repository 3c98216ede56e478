//! Each fault does what it says, and a seed decides everything.

use rondo_netsim::{Faults, Stats, Verdict};

use super::*;

fn through(seed: u64, change: impl FnOnce(&mut Faults)) -> (Vec<(u8, Instant)>, Stats) {
    let mut net = Network::new(Topology::star(link()), seed);
    let mut faults = Faults::default();
    change(&mut faults);
    net.set_faults(faults);
    let (mut a, mut b) = (net.add_host(), net.add_host());
    send(&mut a, &b, NORMAL, (0..1000).map(|number| (number / 4) as u8));
    (arrivals(&mut net, &mut b), net.stats())
}

#[test]
fn loss_and_duplication_come_at_their_rates() {
    let lossy = through(1, |faults| faults.loss = 0.2).0.len();
    let doubled = through(1, |faults| faults.duplication = 0.2).0.len();
    assert!(lossy.abs_diff(800) < 50 && doubled.abs_diff(1200) < 50, "{lossy}, {doubled}");
}

#[test]
fn jitter_keeps_the_order_and_reordering_does_not() {
    let in_order = |seen: &[(u8, Instant)]| seen.is_sorted_by_key(|&(tag, _)| tag);
    let (jittered, _) = through(1, |faults| faults.jitter = us(50));
    assert!(in_order(&jittered) && (at(1012)..=at(1061)).contains(&jittered[999].1));
    let (reordered, _) = through(1, |faults| faults.reordering = 0.1);
    assert!(!in_order(&reordered) && reordered[999].1 < at(1050));
    let (straggled, _) = through(1, |faults| faults.straggling = 0.1);
    assert!(straggled[999].1 > at(500_000));
}

#[test]
fn a_hidden_mtu_counts_the_ip_and_udp_headers() {
    let delivered = |mtu| through(1, |faults| faults.mtu = Some(mtu)).0.len();
    assert_eq!((delivered(PAYLOAD + 28), delivered(PAYLOAD + 27)), (1000, 0));
}

#[test]
fn fill_loss_spares_normal_packets_and_corruption_changes_one_byte() {
    let (mut net, [mut a, mut b]) = star(1);
    let mut faults = Faults::default();
    (faults.fill_loss, faults.corruption) = (1.0, 1.0);
    net.set_faults(faults);
    send(&mut a, &b, Priority::from_level(1), [0; 5]);
    send(&mut a, &b, NORMAL, [0; 3]);
    net.advance(us(100));
    let mut changed = Vec::new();
    b.split().0.receive(|got| changed.push(got.payload.iter().filter(|&&byte| byte != 0).count()));
    assert_eq!(changed, [1, 1, 1]);
}

#[test]
fn one_seed_gives_one_result_and_every_packet_is_accounted_for() {
    let hostile = |seed| {
        through(seed, |faults| {
            (faults.loss, faults.duplication, faults.corruption) = (0.1, 0.1, 0.1);
            (faults.reordering, faults.straggling, faults.jitter) = (0.1, 0.01, us(3));
        })
    };
    let (seen, stats) = hostile(5);
    assert_eq!((seen.clone(), stats), hostile(5));
    assert_ne!(seen, hostile(6).0);
    let traffic = stats.normal;
    assert_eq!(traffic.sent + traffic.duplicated, seen.len() as u64 + traffic.dropped());
}

#[test]
fn a_block_is_one_way_until_healed() {
    let (mut net, [mut a, mut b]) = star(1);
    let mut exchange = |net: &mut Network| {
        send(&mut a, &b, NORMAL, [0]);
        send(&mut b, &a, NORMAL, [0]);
        (tags(net, &mut a).len(), tags(net, &mut b).len())
    };
    let [first, second] = [0, 1].map(rondo_netsim::HostId::from_index);
    net.block(first, second);
    assert_eq!(exchange(&mut net), (1, 0));
    net.partition(first, second);
    assert_eq!(exchange(&mut net), (0, 0));
    net.unblock(first, second);
    assert_eq!(exchange(&mut net), (0, 1));
    net.set_faults(Faults::lossy(1.0));
    net.heal();
    assert_eq!(exchange(&mut net), (1, 1));
}

#[test]
fn the_filter_picks_packets_and_a_stranger_can_inject() {
    let (mut net, [mut a, mut b]) = star(1);
    net.set_filter(|packet| match packet.payload()[0] {
        0 => Verdict::Drop,
        1 => Verdict::Delay(us(100)),
        2 => Verdict::Duplicate(us(200)),
        _ => {
            packet.payload_mut()[0] = 7;
            Verdict::Pass
        }
    });
    send(&mut a, &b, NORMAL, 0..4);
    net.inject("192.0.2.1:9".parse().unwrap(), b.id(), &[9]);
    let expected = [(9, at(0)), (2, at(14)), (7, at(15)), (1, at(113)), (2, at(214))];
    assert_eq!(arrivals(&mut net, &mut b), expected);
}
