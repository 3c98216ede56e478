//! Small calls that skip the log and the controller, and what brings those back.

use std::boxed::Box;
use std::vec::Vec;

use carousel_wheel::Rate;
use packet_codec::wire::{self, Frame};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rtt_clock::Nanos;

use super::app::{ECHO, HOLD, Outcome, Tag};
use super::net::{CLIENT, Faults, Net, Packet, SERVER, Small, TestHost};
use super::{ms, secs};
use crate::congestion::Controller;
use crate::hub::{Cause, SessionId};
use crate::{CloseReason, Heap};

/// Whether the client's and the server's end of their only session are in a bypass.
fn bypassed<H: TestHost>(net: &Net<H>) -> [bool; 2] {
    [CLIENT, SERVER].map(|node| net[node].hub.is_bypassed(net[node].hub.ids().next().unwrap()))
}

#[track_caller]
fn pair_in_bypass() -> (Net, SessionId) {
    let (mut net, session) = Net::pair();
    (0..3).for_each(|_| net.echo(session, 32));
    assert_eq!(bypassed(&net), [true; 2]);
    net.log.clear();
    (net, session)
}

fn start_many(net: &mut Net, session: SessionId, count: usize) -> Vec<Tag> {
    (0..count).map(|_| net.start(session, ECHO, 32).0).collect()
}

fn wholes_in(packet: &Packet) -> usize {
    let frames = wire::parse(&packet.bytes).unwrap().1;
    frames.filter(|frame| matches!(frame, Ok(Frame::Whole(_)))).count()
}

#[test]
fn a_calm_session_stays_in_its_bypass_and_a_call_is_two_packets() {
    let (mut net, session) = pair_in_bypass();
    // Past many samples, and past the time at which a session at rest frees its tables.
    for _ in 0..1000 {
        net.echo(session, 32);
        assert_eq!(bypassed(&net), [true; 2]);
        net.run_for(ms(3));
    }
    assert_eq!(net.log.len(), 2000);
    net.assert_nothing_held();
    assert_eq!(bypassed(&net), [false; 2]);
}

#[test]
fn a_lost_packet_sends_its_own_messages_again_and_no_others() {
    for (to, nth) in [CLIENT, SERVER].into_iter().flat_map(|to| [0, 1, 3].map(|nth| (to, nth))) {
        let (mut net, session) = pair_in_bypass();
        let mut seen = 0;
        net.filter = Box::new(move |packet| {
            let counts = packet.to == to && wholes_in(packet) > 0;
            seen += usize::from(counts);
            counts && seen == nth + 1
        });
        let (tags, started) = (start_many(&mut net, session, 120), net.now);
        assert!(tags.iter().all(|&tag| net.finish(tag) == Outcome::Echoed(32)));
        assert!(net.now - started < ms(3), "{:?}", net.now - started);

        let sent = net.log.iter().filter(|packet| packet.to == to).map(wholes_in);
        let sent: Vec<_> = sent.filter(|&wholes| wholes > 0).collect();
        assert_eq!(sent.iter().sum::<usize>(), 120 + sent[nth], "{sent:?}");
        assert_eq!(net[SERVER].app.runs.len(), 3 + 120);
    }
}

#[test]
fn a_lost_lone_packet_is_found_by_the_sweep_and_the_bypass_returns() {
    for to in [SERVER, CLIENT] {
        let (mut net, session) = pair_in_bypass();
        let mut is_lost = false;
        net.filter =
            Box::new(move |packet| packet.to == to && !std::mem::replace(&mut is_lost, true));
        let started = net.now;
        net.echo(session, 32);
        assert!(net.now - started < Nanos::from_micros(400), "{:?}", net.now - started);
        assert!(!bypassed(&net)[1 - to], "the sender needs its log for a while");
        (0..60).for_each(|_| net.echo(session, 32));
        assert_eq!((bypassed(&net), net[SERVER].app.runs.len()), ([true; 2], 64));
    }
}

#[test]
fn a_queue_or_a_mark_reaches_the_controller_with_the_first_answer() {
    let troubles: [fn(&mut Net); 2] =
        [|net| net.delay = Nanos::from_micros(40), |net| net.marks = |packet| packet.to == SERVER];
    for trouble in troubles {
        let (mut net, session) = pair_in_bypass();
        trouble(&mut net);
        net.echo(session, 32);
        assert!(!bypassed(&net)[CLIENT]);
    }
}

#[test]
fn the_window_and_the_credit_hold_in_a_bypass() {
    for receive_datagrams in [8, 4096] {
        let (mut net, session) = Net::<Heap>::pair_with(|_, settings| {
            (settings.receive_datagrams, settings.session.pack) = (receive_datagrams, false);
        });
        (0..3).for_each(|_| net.echo(session, 32));
        assert!(bypassed(&net)[CLIENT]);
        net.pause(SERVER, ms(1));
        let tags: Vec<_> = (0..500).map(|_| net.start(session, ECHO, 1000).0).collect();
        net.log.clear();
        net.run_for(Nanos::from_micros(50));
        let sent = net.log.iter().map(wholes_in).sum::<usize>() as u32;
        let window = net[CLIENT].hub.controller(session).unwrap().window();
        assert!(
            (2..=receive_datagrams.min(window / 1000 + 1)).contains(&sent),
            "{sent} in {window}"
        );
        assert!(tags.iter().all(|&tag| net.finish(tag) == Outcome::Echoed(1000)));
    }
}

#[test]
fn a_rate_limit_that_is_set_in_a_bypass_holds() {
    let (mut net, session) = pair_in_bypass();
    net[CLIENT].hub.set_max_rate(session, Some(Rate::from_bits_per_second(8_000_000)));
    let started = net.now;
    (0..200).for_each(|_| net.echo(session, 1000));
    assert!(net.now - started > ms(180), "{:?}", net.now - started);
}

#[test]
fn a_probe_is_answered_while_the_first_reply_waits_for_a_rate_limit() {
    let mut net = Net::<Heap>::new(3, 1, |node, settings| match node {
        SERVER => settings.max_rate = Some(Rate::from_bits_per_second(80_000)),
        _ => settings.session.peer_timeout = ms(50),
    });
    let (other, session) = (net.open(2, SERVER), net.open(CLIENT, SERVER));
    // Its reply uses the limit up for 100 ms.
    net.try_start((2, other), ECHO, 1000).unwrap();
    net.run_for(ms(1));
    let started = net.now;
    net.echo(session, 32);
    assert!(net.now - started > ms(50), "{:?}", net.now - started);
}

#[test]
fn a_peer_that_dies_in_a_bypass_is_given_up_on_time() {
    // Before it has acknowledged the request, and after.
    for heard_for in [Nanos::ZERO, ms(1)] {
        let (mut net, session) = pair_in_bypass();
        let (tag, _) = net.start(session, HOLD, 32);
        net.run_for(heard_for);
        net.filter = Box::new(|_| true);
        let (started, outcome) = (net.now, net.finish(tag));
        let Outcome::Failed { cause: Cause::SessionEnded(CloseReason::TimedOut(limit)), .. } =
            outcome
        else {
            panic!("{outcome:?}");
        };
        assert!((net.now - started).as_nanos().abs_diff(Nanos::from(limit).as_nanos()) < 5_000_000);
    }
}

#[test]
fn a_session_that_rests_in_a_bypass_is_kept_alive() {
    let (mut net, session) = pair_in_bypass();
    net.run_for(secs(150));
    net.echo(session, 32);
    assert_eq!(net[SERVER].app.events.len(), 1, "{:?}", net[SERVER].app.events);
}

/// Gives the number of times that the client's bypass ended.
fn run_with_rare_faults<H: TestHost>(seed: u64, most_in_flight: usize) -> usize {
    let mut rng = Pcg64Mcg::seed_from_u64(seed);
    let pack = rng.random();
    let mut net = Net::<H>::new(2, seed, |_, settings| settings.session.pack = pack);
    let session = net.open(CLIENT, SERVER);
    let chance = [0.001, 0.01, 0.03][rng.random_range(0..3)];
    net.faults = Faults { loss: chance, duplication: chance, reordering: chance };
    let (mut tags, mut ends) = (Vec::new(), 0);
    for _ in 0..400 {
        let was_bypassed = bypassed(&net)[CLIENT];
        let count = if rng.random_bool(0.8) { 1 } else { rng.random_range(1..=most_in_flight) };
        for _ in 0..count {
            let len = if rng.random_bool(0.002) { 3000 } else { rng.random_range(8..90) };
            let Ok((tag, call)) = net.try_start((CLIENT, session), ECHO, len) else { break };
            if rng.random_bool(0.003) {
                net.run_for(Nanos::from_micros(rng.random_range(0..8)));
                net[CLIENT].hub.cancel(call);
            }
            tags.push(tag);
        }
        net.run_for(Nanos::from_nanos(1 << rng.random_range(11..21)));
        ends += usize::from(was_bypassed && !bypassed(&net)[CLIENT]);
    }
    net.assert_nothing_held();
    let mut runs = net[SERVER].app.runs.clone();
    runs.sort_unstable();
    assert!(runs.is_sorted_by(|a, b| a < b), "seed {seed}: a handler ran twice");
    for tag in tags {
        match net[CLIENT].app.outcomes.get(&tag) {
            Some(Outcome::Echoed(_) | Outcome::Failed { cause: Cause::Cancelled, .. }) => {}
            other => panic!("seed {seed}: call {tag} ended as {other:?}"),
        }
    }
    ends
}

#[test]
fn calls_run_once_however_often_a_bypass_begins_and_ends() {
    let on_heap: usize = (0..60).map(|seed| run_with_rare_faults::<Heap>(seed, 100)).sum();
    let bounded: usize = (0..30).map(|seed| run_with_rare_faults::<Small>(seed, 4)).sum();
    assert!(on_heap > 200 && bounded > 100, "only {on_heap} and {bounded} bypasses ended");
}
