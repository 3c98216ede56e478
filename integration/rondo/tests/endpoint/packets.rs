//! What goes on the wire: how many packets, how full, and how large.

use packet_codec::wire::{Flags, Frame};
use rondo::{Config, DropReason};
use rondo_netsim::{Faults, HostConfig, HostId, Topology};

use crate::sim::*;

fn messages_in(seen: &Seen) -> usize {
    seen.frames().filter(|frame| matches!(frame, Frame::Whole(_) | Frame::Fragment(_))).count()
}

fn count_to(tap: &Tap, host: HostId) -> usize {
    tap.borrow().iter().filter(|seen| seen.to == host).count()
}

fn on_hosts(hosts: [HostConfig; 2]) -> (Sim, Line) {
    let mut sim = Sim::new(Topology::default(), 1);
    for host in hosts {
        sim.add_on(host, Config::default());
    }
    let line = sim.connect(CLIENT, SERVER);
    (sim, line)
}

#[test]
fn a_one_packet_call_costs_one_packet_each_way() {
    for (len, pause) in [(0, us(0)), (32, us(0)), (1396, us(0)), (32, ms(1)), (1396, ms(100))] {
        let (mut sim, line) = Sim::plain();
        let tap = sim.tap();
        for _ in 0..100 {
            assert!(sim.echo(line, len) < RTT + us(2));
            sim.run_for(pause);
        }
        let counts = (count_to(&tap, SERVER), count_to(&tap, CLIENT));
        assert_eq!(counts, (100, 100), "{len} bytes every {pause:?}");
    }
}

#[test]
fn waiting_calls_share_datagrams() {
    let (mut sim, line) = Sim::plain();
    let tap = sim.tap();
    sim.echo_together(line, &[32; 1000]);
    // At best, 33 fit in one.
    let carriers = tap.borrow().iter().filter(|seen| messages_in(seen) > 0).count();
    assert!(carriers < 2 * 1000 / 20, "{carriers} datagrams");
}

#[test]
fn without_packing_a_datagram_carries_one_message() {
    let unpacked = || config(|config| config.pack = false);
    let (mut sim, line) = Sim::linked(unpacked(), unpacked());
    let tap = sim.tap();
    sim.echo_together(line, &[32, 0, 5000, 32, 1500].repeat(50));
    assert_eq!(tap.borrow().iter().map(messages_in).max(), Some(1));
    sim.net.set_faults(rough());
    sim.echo_together(line, &[32, 0, 5000, 32, 1500].repeat(50));
    sim.assert_nothing_held();
}

#[test]
fn ipv6_carries_every_size() {
    let (mut sim, line) = on_hosts(
        ["[fd00::1]:7000", "[fd00::2]:7000"]
            .map(|addr| with(|host: &mut HostConfig| host.addr = addr.parse().ok())),
    );
    let tap = sim.tap();
    sim.net.set_faults(rough());
    sim.echo_together(line, &[0, 32, 1376, 1377, 1452, 500_000]);
    assert_eq!(tap.borrow().iter().map(|seen| seen.bytes.len()).max(), Some(1500 - 48));
}

#[test]
fn both_sides_keep_to_the_lower_mtu() {
    for mtus in [[9000, 1500], [1500, 9000], [576, 9000], [9000, 576], [9000, 9000]] {
        let (mut sim, line) =
            on_hosts(mtus.map(|mtu| with(|host: &mut HostConfig| host.mtu = mtu)));
        let tap = sim.tap();
        sim.net.set_faults(rough());
        for _ in 0..2 {
            sim.echo_together(line, &[0, 430, 480, 1400, 8000, 8900, 200_000]);
        }
        for side in [CLIENT, SERVER] {
            let tap = tap.borrow();
            let largest = tap.iter().filter(|seen| seen.to == side).map(|seen| seen.bytes.len());
            assert_eq!(largest.max(), Some(mtus[0].min(mtus[1]) - 28), "{mtus:?}");
        }
    }
}

#[test]
fn the_crc_is_on_if_either_side_asks() {
    for asks in [[false, false], [true, false], [false, true], [true, true]] {
        let [client, server] = asks.map(|crc| config(|config| config.crc = crc));
        let mut sim = Sim::pair(client, server);
        let (tap, line) = (sim.tap(), sim.connect(CLIENT, SERVER));
        sim.echo_together(line, &[0, 1396, 10_000]);
        for flags in tap.borrow().iter().map(|seen| seen.header().flags) {
            let expected = asks.contains(&true) || flags.contains(Flags::CONTROL);
            assert_eq!(flags.contains(Flags::CRC), expected, "{asks:?}");
        }
    }
}

#[test]
fn the_crc_catches_what_the_udp_checksum_misses() {
    for asker in [CLIENT, SERVER] {
        let [client, server] = [CLIENT, SERVER].map(|side| config(|c| c.crc = side == asker));
        let mut sim = Sim::pair(client, server);
        sim.net.set_faults(with(|faults: &mut Faults| faults.corruption = 0.2));
        for _ in 0..20 {
            let line = sim.connect(CLIENT, SERVER);
            sim.echo_together(line, &[0, 32, 1396, 50_000]);
            for _ in 0..50 {
                sim.echo(line, 8);
            }
        }
        for side in [CLIENT, SERVER] {
            assert!(sim[side].endpoint.stats().drops.get(DropReason::Crc) > 100);
        }
        assert_eq!(sim[SERVER].app.runs.len(), 20 * 54);
    }
}
