//! Timing, buffers, priorities and measurements.

use rondo_netsim::{HostId, LinkId, Queueing};

use super::*;

#[test]
fn serialisation_keeps_fractions_of_a_nanosecond() {
    // 125 bytes take 333⅓ ns.
    let fast = Link::new(Rate::from_bits_per_second(3_000_000_000), Nanos::ZERO);
    let mut net = Network::new(Topology::star(fast), 1);
    let (mut a, mut b) = (net.add_host(), net.add_host());
    send(&mut a, &b, NORMAL, [0; 899]);
    let last = arrivals(&mut net, &mut b)[898].1.as_nanos();
    assert!(last.abs_diff(300_000) <= 1, "{last} ns");
}

#[test]
fn only_traffic_between_racks_crosses_the_spine() {
    let mut net = Network::new(Topology::two_tier(2, link(), Link::new(link().rate, us(20))), 1);
    let [mut a, mut near, mut far] = [0, 0, 1].map(|n| host_with(&mut net, |host| host.rack = n));
    send(&mut a, &far, NORMAL, [1]);
    send(&mut a, &near, NORMAL, [2]);
    assert_eq!(arrivals(&mut net, &mut far), [(1, at(6 + 21 + 21 + 6))]);
    assert_eq!(arrivals(&mut net, &mut near), [(2, at(1 + 6 + 6))]);
    assert_eq!(net.link_stats(LinkId::ToRack(1)).sent_bytes, WIRE_BYTES);
}

/// Eight fill packets reach a slow port with room for four, and then three normal ones.
fn overfill(queueing: Queueing, wipe: bool) -> (Network, Vec<u8>) {
    let mut topology = Topology::star(link());
    (topology.buffer_bytes, topology.queueing) = (4 * WIRE_BYTES, queueing);
    let mut net = Network::new(topology, 1);
    let mut a = net.add_host();
    let slow = Link::new(Rate::from_bits_per_second(1_000_000), us(5));
    let mut b = host_with(&mut net, |host| host.link = Some(slow));
    net.update_link(LinkId::FromHost(a.id()), |link| link.faults.wipes_dscp = wipe);
    send(&mut a, &b, Priority::from_level(2), 10..18);
    net.advance(us(20));
    assert_eq!(net.link_stats(LinkId::ToHost(b.id())).queued_fill_bytes, 4 * WIRE_BYTES);
    send(&mut a, &b, NORMAL, 0..3);
    let mut seen = arrivals(&mut net, &mut b);
    seen.sort_by_key(|&(_, time)| time);
    (net, seen.into_iter().map(|(tag, _)| tag).collect())
}

#[test]
fn normal_packets_overtake_fill_and_push_it_out() {
    let (net, order) = overfill(Queueing::Priority, false);
    assert_eq!(order, [10, 0, 1, 2, 11]);
    assert_eq!((net.stats().normal.buffer_drops, net.stats().fill.buffer_drops), (0, 6));
}

#[test]
fn a_fifo_switch_or_a_wiped_dscp_lets_fill_displace_normal_packets() {
    for (queueing, wipe) in [(Queueing::Fifo, false), (Queueing::Priority, true)] {
        let (net, order) = overfill(queueing, wipe);
        assert_eq!(order, [10, 11, 12, 13, 14]);
        assert_eq!(net.stats().normal.buffer_drops, 3);
    }
}

#[test]
fn a_round_trip_counts_queues_but_not_the_time_that_a_host_held_the_packet() {
    let (mut net, [mut a, mut b]) = star(1);
    send(&mut b, &a, NORMAL, [0]);
    net.advance(us(500));
    assert_eq!(net.take_round_trips().quantile(0.5), None);
    send(&mut a, &b, NORMAL, 0..11);
    send(&mut a, &b, Priority::from_level(1), 0..5);
    net.advance(us(500));
    let round_trips = net.take_round_trips();
    let micros = |quantile| round_trips.quantile(quantile).unwrap().as_nanos() / 1000;
    assert_eq!((round_trips.count(), micros(0.0), micros(0.5), micros(1.0)), (11, 24, 29, 34));
}

#[test]
fn a_switch_marks_the_capable_packets_that_find_a_long_queue() {
    let marks = |is_capable, wiped: Option<fn(HostId) -> LinkId>| {
        let mut topology = Topology::star(link());
        topology.ecn_bytes = Some(2 * WIRE_BYTES);
        let mut net = Network::new(topology, 1);
        let mut a = net.add_host();
        let slow = Link::new(Rate::from_bits_per_second(1_000_000), us(5));
        let mut b = host_with(&mut net, |host| host.link = Some(slow));
        for link in wiped.into_iter().flat_map(|link| [a.id(), b.id()].map(link)) {
            net.update_link(link, |link| link.faults.wipes_ecn = true);
        }
        let tx = a.split().1;
        let mut route = tx.route(b.local_addr(), None).unwrap();
        tx.set_ecn(&mut route, is_capable);
        (0..6).for_each(|_| tx.send(&mut route, NORMAL, |_| PAYLOAD).unwrap());
        tx.flush();
        net.advance(Nanos::from_secs(1));
        let mut marks = Vec::new();
        while !b.split().0.receive(|datagram| marks.push(datagram.is_marked)) {}
        marks
    };
    // The first is on the wire, and so in no queue.
    assert_eq!(marks(true, None), [false, false, false, false, true, true]);
    assert_eq!(marks(false, None), [false; 6]);
    assert_eq!(marks(true, Some(LinkId::FromHost)), [false; 6]);
    assert_eq!(marks(true, Some(LinkId::ToHost)), [false; 6]);
}
