//! When hosts run, and what their rings and queues hold.

use rondo_netsim::{HostError, HostId};

use super::*;

/// Every turn until nothing is left to happen. Each host receives in its turn.
fn turns(net: &mut Network, hosts: &mut [Host]) -> Vec<(usize, Instant)> {
    let mut turns = Vec::new();
    while let Some(host) = net.next_ready(Instant::MAX) {
        hosts[host].split().0.receive(|_| {});
        turns.push((host.index(), net.now()));
    }
    turns
}

#[test]
fn a_host_runs_when_new_and_then_for_a_timeout_a_packet_or_a_waker() {
    let (mut net, mut hosts) = star::<2>(1);
    assert_eq!(turns(&mut net, &mut hosts), [(0, at(0)), (1, at(0))]);
    let [a, b] = &mut hosts;
    a.wait(us(100));
    b.wait(us(50));
    send(a, b, NORMAL, [0]);
    assert_eq!(turns(&mut net, &mut hosts), [(1, at(12)), (0, at(100))]);
    let waker = hosts[1].waker();
    std::thread::spawn(|| waker.wake()).join().unwrap();
    assert_eq!(turns(&mut net, &mut hosts), [(1, at(100))]);
    assert_eq!((net.next_ready(at(150)), net.now()), (None, at(150)));
}

#[test]
fn time_passes_for_a_host_that_never_sleeps() {
    let (mut net, mut hosts) = star::<1>(1);
    let spins = (0..10_000).take_while(|_| {
        hosts[0].wait(Nanos::ZERO);
        net.next_ready(at(1)).is_some()
    });
    assert_eq!(spins.count(), 51);
}

#[test]
fn a_full_queue_refuses_and_wakes_the_host_when_half_empty() {
    let (mut net, mut hosts) = star::<2>(1);
    turns(&mut net, &mut hosts);
    let peer = hosts[1].local_addr();
    assert_eq!(try_send(&mut hosts[0], peer, Priority::from_level(3), 0..17), Err(SendError::Full));
    assert_eq!((net.next_ready(Instant::MAX), net.now()), (Some(hosts[0].id()), at(7)));
}

#[test]
fn a_paused_host_overflows_its_ring_and_runs_afterwards() {
    let (mut net, [mut a]) = star(1);
    let b = host_with(&mut net, |host| host.receive_ring = 3);
    net.pause(b.id(), us(900));
    send(&mut a, &b, NORMAL, 0..5);
    let mut hosts = [a, b];
    assert_eq!(turns(&mut net, &mut hosts), [(0, at(0)), (1, at(900))]);
    assert_eq!((hosts[1].counters().rx_overflow, net.stats().normal.ring_drops), (2, 2));
}

#[test]
fn each_packet_costs_the_host_time() {
    let (mut net, [mut a]) = star(1);
    let b = host_with(&mut net, |host| host.packet_cost = us(10));
    send(&mut a, &b, NORMAL, 0..3);
    let turns = turns(&mut net, &mut [a, b]);
    assert_eq!(turns[2..], [(1, at(12)), (1, at(22) + Nanos::from_nanos(20))]);
}

#[test]
fn a_restart_keeps_the_address_and_nothing_else() {
    let (mut net, [mut a, mut old]) = star(1);
    let secret = old.entropy().unwrap();
    assert_eq!(star::<2>(1).1[1].entropy().unwrap(), secret);
    send(&mut a, &old, NORMAL, 0..2);
    net.advance(us(12));
    let mut new = net.restart(old.id());
    assert_eq!(new.local_addr(), old.local_addr());
    assert_ne!(new.entropy().unwrap(), secret);
    assert_eq!(try_send(&mut old, a.local_addr(), NORMAL, [9]), Err(SendError::Full));
    drop(old);
    assert_eq!(tags(&mut net, &mut new), [1]);

    let addr = new.local_addr();
    drop(new);
    try_send(&mut a, addr, NORMAL, [2]).unwrap();
    try_send(&mut a, "10.9.9.9:9".parse().unwrap(), NORMAL, [3]).unwrap();
    net.advance(us(100));
    assert_eq!(net.stats().normal.unreachable_drops, 2);
}

#[test]
fn a_clock_step_moves_one_hosts_time_and_timestamps() {
    let (mut net, [mut a, mut b]) = star(1);
    net.step_clock(b.id(), us(1000));
    assert_eq!((a.split().1.now(), b.split().1.now()), (at(0), at(1000)));
    send(&mut a, &b, NORMAL, [0]);
    assert_eq!(arrivals(&mut net, &mut b), [(0, at(1012))]);
}

#[test]
fn a_bad_host_is_refused_by_cause() {
    let (mut net, [a]) = star(1);
    let mut refusal = |change: &dyn Fn(&mut HostConfig)| {
        let mut config = HostConfig::default();
        change(&mut config);
        net.add_host_with(config).unwrap_err()
    };
    let taken = a.local_addr();
    assert_eq!(refusal(&|host| host.rack = 1), HostError::NoSuchRack { rack: 1, racks: 1 });
    assert_eq!(refusal(&|host| host.addr = Some(taken)), HostError::AddressInUse(taken));
    assert_eq!(refusal(&|host| host.mtu = 20), HostError::Mtu(20));
    assert_eq!(refusal(&|host| host.send_queue = 0), HostError::EmptyQueue);
    assert_eq!(net.add_host().id(), HostId::from_index(1));
}

#[test]
fn a_host_that_is_given_another_address_is_reached_only_there() {
    let (mut net, [mut a, mut b]) = star::<2>(1);
    let (old, new) = (b.local_addr(), "10.7.0.1:1".parse().unwrap());
    assert!(net.set_address(b.id(), a.local_addr()).is_err());
    net.set_address(b.id(), new).unwrap();
    try_send(&mut a, old, NORMAL, [1]).unwrap();
    try_send(&mut a, net.address(b.id()), NORMAL, [2]).unwrap();
    assert_eq!(tags(&mut net, &mut b), [2]);

    send(&mut b, &a, NORMAL, [3]);
    net.advance(us(100));
    let mut senders = Vec::new();
    a.split().0.receive(|datagram| senders.push(datagram.from));
    assert_eq!(senders, [new]);
}
