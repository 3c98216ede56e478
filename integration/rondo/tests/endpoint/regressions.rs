//! Faults that the seeded simulation and the fuzzers found, each in its smallest form.

use std::cell::Cell;
use std::rc::Rc;

use packet_codec::wire::{self, Frame};
use rondo::{Config, DropReason};
use rondo_netsim::{HostConfig, Packet, Verdict};

use crate::puppet::{Puppet, request};
use crate::sim::*;

/// Drops as many of the matching packets as the cell says, and counts it down.
fn drop_next(sim: &mut Sim, count: u32, matches: fn(&Packet) -> bool) -> Rc<Cell<u32>> {
    let left = Rc::new(Cell::new(count));
    let shared = Rc::clone(&left);
    sim.net.set_filter(move |packet| {
        if shared.get() == 0 || !matches(packet) {
            return Verdict::Pass;
        }
        shared.set(shared.get() - 1);
        Verdict::Drop
    });
    left
}

#[test]
fn served_slots_come_back_though_the_settling_ping_is_lost() {
    let (mut sim, line) = Sim::plain();
    // The side that accepted sends no keepalives, which would repeat the news.
    sim.echo(sim.accepted(SERVER), 8);
    let left = drop_next(&mut sim, 1, |packet| {
        let mut frames = wire::parse(packet.payload()).unwrap().1;
        frames.any(|frame| matches!(frame, Ok(Frame::Ping { settled: 1.. })))
    });
    sim.run_until(|_| left.get() == 0);
    // Later packets from the server are acknowledged, so that its timer sees no silence.
    sim.echo(line, 3000);
    sim.assert_nothing_held();
}

#[test]
fn a_request_that_arrives_after_settling_takes_no_slot() {
    let (mut sim, line) = Sim::plain();
    let mut is_first = true;
    sim.net.set_filter(move |_| match std::mem::take(&mut is_first) {
        true => Verdict::Delay(secs(2)),
        false => Verdict::Pass,
    });
    sim.echo(line, 8);
    sim.assert_nothing_held();
}

#[test]
fn pings_on_a_slow_path_leave_the_credit_to_messages() {
    let mut sim = Sim::new(star(ms(1)), 1);
    // Its probes are a sixteenth of this apart, so several are always on their way.
    sim.add(config(|c| c.peer_timeout = ms(4).into()));
    sim.add_on(with(|host: &mut HostConfig| host.receive_ring = 2), Config::default());
    let line = sim.open(CLIENT, SERVER);
    assert!(sim.echo(line, 20_000) < ms(100));
}

#[test]
fn one_lost_burst_and_stray_losses_are_not_taken_for_a_narrow_path() {
    let (mut sim, line) = Sim::plain();
    sim.echo(line, 1 << 20);
    let left = drop_next(&mut sim, u32::MAX, |packet| packet.payload().len() > 600);
    let call = sim.start(line, ECHO, pattern(1 << 20, 1));
    sim.run_until(|_| u32::MAX - left.get() >= 14);
    sim[CLIENT].endpoint.cancel(call.id);
    // Nothing as large follows for longer than the peer timeout, but for a rare one that is lost.
    for _ in 0..4 {
        sim.run_for(ms(700));
        left.set(1);
        let call = sim.start(line, ECHO, pattern(1400, 1));
        sim.run_until(|_| left.get() == 0);
        sim[CLIENT].endpoint.cancel(call.id);
    }
    sim.echo(line, 1400);
}

#[test]
fn a_peer_cannot_make_call_numbers_overflow() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    let mut puppet = Puppet::challenged(&mut sim);
    puppet.send(&mut sim, &[Frame::Ping { settled: u64::MAX }]);
    assert_eq!(sim[SERVER].endpoint.stats().drops.get(DropReason::Malformed), 1);
    puppet.send(&mut sim, &[request(0)]);
    assert_eq!(sim[SERVER].app.runs.len(), 1);
}

#[test]
fn a_call_number_that_repeats_inherits_no_packets() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    let mut puppet = Puppet::challenged(&mut sim);
    let (Frame::Whole(small), asking) = (request(0), ask_for(2000)) else { panic!() };
    let label = wire::Label { code: SIZED.0, ..small.label };
    let sized = Frame::Whole(wire::Whole { label, bytes: &asking, ..small });
    let ack = |largest| {
        let (held_nanos, waited, credit) = (0, 0, 64);
        Frame::Ack(wire::Ack { largest, run: 2, bitmap: &[], held_nanos, waited, credit })
    };
    // Each reply takes two packets. The second call is 2³² numbers after the first.
    puppet.send(&mut sim, &[sized]);
    puppet.send(&mut sim, &[Frame::Ping { settled: 2 << 32 }, sized]);
    assert_eq!(sim[SERVER].app.runs.len(), 2);
    puppet.send(&mut sim, &[ack(2)]);
    assert_eq!(sim[SERVER].endpoint.stats().reply_bytes, 2000);
    puppet.send(&mut sim, &[ack(4)]);
    assert_eq!(sim[SERVER].endpoint.stats().reply_bytes, 0);
}

#[test]
fn a_call_that_waited_out_a_reconnect_has_its_losses_repaired() {
    let (mut sim, line) = Sim::plain();
    sim.echo(line, 100_000);
    sim.net.pause(CLIENT, secs(3600));
    sim.run_for(secs(3599));
    drop_next(&mut sim, 1, |packet| packet.payload().len() > 1000);
    let calls = sim.start_echoes(line, &[20_000]);
    assert!(sim.finish_echoes(&calls) < secs(2));
}
