//! Paths that drop large datagrams, or GSO batches, and full queues that only seem to.

use std::boxed::Box;
use std::vec::Vec;

use packet_codec::wire::Frame;
use rc3_fill::Levels;
use rtt_clock::Nanos;

use super::app::{ECHO, HOLD, Outcome};
use super::net::{CLIENT, Faults, Net, Packet, SERVER, Small};
use super::nic::MAX_DATAGRAM;
use super::{ms, secs};
use crate::CloseReason;
use crate::hub::{Cause, SessionId};

fn is_padded_probe(packet: &Packet) -> bool {
    packet.bytes.len() > 300
        && !packet.has(|frame| matches!(frame, Frame::Whole(_) | Frame::Fragment(_)))
}

fn retransmits(net: &Net) -> u64 {
    net.nodes.iter().map(|node| node.hub.usage().counters.retransmits).sum()
}

/// Echoes for so long, with a short rest after each call.
fn keep_busy(net: &mut Net, session: SessionId, span: Nanos) {
    let until = net.now + span;
    while net.now < until {
        net.echo(session, 50_000);
        net.run_for(span / 50);
    }
}

#[test]
fn a_session_starts_from_what_either_route_allows() {
    for narrow in [CLIENT, SERVER] {
        let mut net: Net = Net::new(2, 1, |_, _| {});
        net[narrow].route_limit = 1422;
        net.narrow_to(1422);
        let session = net.open(CLIENT, SERVER);
        net.echo(session, 100_000);
        assert_eq!([CLIENT, SERVER].map(|node| net.max_datagram(node)), [1422; 2]);
        assert_eq!(retransmits(&net), 0);
    }
}

#[test]
fn a_black_hole_is_found_to_the_byte_and_fails_no_call() {
    for limit in [512, 513, 777, 1252, 1344, 1471] {
        for grants in [true, false] {
            let (mut net, session) = Net::<crate::Heap>::pair_with(|_, hub| hub.grants = grants);
            net.narrow_to(limit);
            let started = net.now;
            net.echo(session, 1_000_000);
            assert!(net.now - started < ms(20), "{limit}: {:?}", net.now - started);
            assert_eq!([CLIENT, SERVER].map(|node| net.max_datagram(node)), [limit; 2]);
            net.assert_nothing_held();
        }
    }
}

#[test]
fn each_direction_has_a_size_of_its_own() {
    let (mut net, session) = Net::pair();
    net.filter = Box::new(|packet| packet.from == SERVER && packet.bytes.len() > 1000);
    net.echo(session, 1_000_000);
    assert_eq!([CLIENT, SERVER].map(|node| net.max_datagram(node)), [MAX_DATAGRAM, 1000]);
}

#[test]
fn a_message_that_went_whole_goes_again_in_fragments_and_runs_once() {
    // The first call of a session goes with its `CONFIRM`.
    for is_open in [false, true] {
        let mut net = Net::<Small>::new(2, 1, |_, _| {});
        let session = net[CLIENT].hub.connect(super::net::address(SERVER)).unwrap();
        net.run_for(if is_open { ms(1) } else { Nanos::ZERO });
        net.narrow_to(900);
        net.echo(session, 1300);
        // The whole request and the whole reply turn up after all.
        net.replay_all();
        assert_eq!(net[SERVER].app.runs.len(), 1);
        net.assert_nothing_held();
    }
}

#[test]
fn the_path_can_narrow_in_mid_message_with_fill_on_its_way() {
    let (mut net, session) = Net::<crate::Heap>::pair_with(|_, hub| {
        (hub.session.rc3, hub.fill_datagrams) = (Some(Levels::default()), 32);
    });
    net.byte_time = Nanos::from_nanos(1);
    let calls = [2_000_000, 1300, 700, 32].map(|len| (net.start(session, ECHO, len).0, len));
    for limit in [1300, 1000, 600] {
        net.run_for(Nanos::from_micros(300));
        net.narrow_to(limit);
        net.run_until(|net| net.max_datagram(CLIENT) <= limit);
    }
    for (tag, len) in calls {
        assert_eq!(net.finish(tag), Outcome::Echoed(len));
    }
    assert!(net[CLIENT].hub.usage().counters.fill_sent > 0);
    net.assert_nothing_held();
}

#[test]
fn a_close_that_sends_a_reply_again_cuts_it_to_the_new_size() {
    let (mut net, session) = Net::pair();
    let (tag, _) = net.start(session, HOLD, 1300);
    net.run_for(ms(1));
    net.narrow_to(800);
    net.release(SERVER);
    net[SERVER].hub.shut_down();
    assert_eq!(net.finish(tag), Outcome::Echoed(1300));
    net.run_until(|net| net[SERVER].hub.is_empty());
}

#[test]
fn a_black_hole_is_found_through_heavy_loss() {
    for seed in 0..20 {
        let mut net: Net = Net::new(2, seed, |_, _| {});
        let session = net.open(CLIENT, SERVER);
        net.faults = Faults { loss: 0.2, duplication: 0.05, reordering: 0.05 };
        net.narrow_to(1200);
        net.echo(session, 100_000);
        net.faults = Faults::default();
        keep_busy(&mut net, session, secs(3));
        assert_eq!([CLIENT, SERVER].map(|node| net.max_datagram(node)), [1200; 2], "seed {seed}");
    }
}

#[test]
fn the_size_goes_up_again_once_the_path_has_widened() {
    let (mut net, session) = Net::pair();
    net.narrow_to(1000);
    net.echo(session, 1_000_000);
    // While nothing changes, a try costs one probe and its escorts, and comes ever more seldom.
    net.log.clear();
    keep_busy(&mut net, session, secs(100));
    let tries = net.log.iter().filter(|packet| packet.from == CLIENT && packet.bytes.len() > 1000);
    assert!((4..=7).contains(&tries.count()));
    for limit in [1300, MAX_DATAGRAM] {
        net.narrow_to(limit);
        keep_busy(&mut net, session, secs(70));
        assert_eq!([CLIENT, SERVER].map(|node| net.max_datagram(node)), [limit; 2]);
    }
}

#[test]
fn an_idle_session_sends_no_probe() {
    let (mut net, session) = Net::pair();
    net.narrow_to(1000);
    net.echo(session, 3000);
    net.run_for(ms(10));
    net.log.clear();
    net.run_for(secs(100));
    assert!(!net.log.iter().any(is_padded_probe));
}

#[test]
fn a_full_queue_is_not_taken_for_a_black_hole() {
    // Whatever else stands in the queue leaves room for a short datagram, and not for a full one.
    for room in [200, 600, 1100, 1450] {
        let (mut net, session) = Net::pair();
        (net.byte_time, net.longest_wait) = (Nanos::from_nanos(1), Nanos::from_nanos(room));
        let (tag, _) = net.start(session, ECHO, 100_000);
        for _ in 0..100 {
            net.run_for(ms(10));
            assert_eq!(net.max_datagram(CLIENT), MAX_DATAGRAM, "{room}");
        }
        assert!(net.log.iter().any(is_padded_probe), "it was never even suspected");
        net.longest_wait = Nanos::MAX;
        assert_eq!(net.finish(tag), Outcome::Echoed(100_000));
    }
}

#[test]
fn a_queue_that_stays_too_short_for_a_full_datagram_fails_no_call() {
    let (mut net, session) = Net::pair();
    (net.byte_time, net.longest_wait) = (Nanos::from_nanos(1), Nanos::from_nanos(1100));
    net.echo(session, 20_000);
}

#[test]
fn a_path_too_narrow_for_the_smallest_size_ends_the_session_by_name() {
    for narrow in [CLIENT, SERVER] {
        let (mut net, session) = Net::pair();
        net.filter = Box::new(move |packet| packet.from == narrow && packet.bytes.len() > 400);
        let (tag, started) = (net.start(session, ECHO, 100_000).0, net.now);
        let outcome = net.finish(tag);
        let Outcome::Failed { cause: Cause::SessionEnded(CloseReason::Mtu(401..=512)), .. } =
            outcome
        else {
            panic!("{outcome:?}");
        };
        assert!(net.now - started < secs(5), "{:?}", net.now - started);
        net.assert_nothing_held();
    }
}

fn batching() -> (Net, SessionId) {
    Net::pair_with(|_, hub| hub.sends_batches = true)
}

#[test]
fn a_path_that_drops_batches_gets_single_datagrams_of_the_full_size() {
    for longest in [0, 1500, 9000, 30_000] {
        let (mut net, session) = batching();
        net.longest_batch = longest;
        (0..3).for_each(|_| net.echo(session, 2_000_000));
        let before = retransmits(&net);
        net.echo(session, 2_000_000);
        assert_eq!(retransmits(&net), before, "{longest}");
        assert_eq!([CLIENT, SERVER].map(|node| net.max_datagram(node)), [MAX_DATAGRAM; 2]);
    }
}

#[test]
fn batches_of_small_calls_are_stopped_too() {
    let (mut net, session) = Net::<crate::Heap>::pair_with(|_, hub| {
        (hub.sends_batches, hub.session.pack) = (true, false);
    });
    net.echo(session, 1_000_000);
    net.longest_batch = 1500;
    let round = |net: &mut Net| {
        let (before, tags) =
            (retransmits(net), Vec::from_iter((0..200).map(|_| net.start(session, ECHO, 80).0)));
        tags.into_iter().for_each(|tag| assert_eq!(net.finish(tag), Outcome::Echoed(80)));
        retransmits(net) - before
    };
    let resent = Vec::from_iter((0..20).map(|_| round(&mut net)));
    assert!(resent[0] > 0 && resent[15..] == [0; 5], "{resent:?}");
}

#[test]
fn batches_come_back_once_they_pass_and_random_loss_does_not_stop_them() {
    let has_batches = |net: &mut Net, session| {
        let (before, longest) = (retransmits(net), core::mem::replace(&mut net.longest_batch, 0));
        let (tag, _) = net.start(session, ECHO, 50_000);
        net.run_for(Nanos::from_micros(1));
        net.longest_batch = longest;
        net.finish(tag);
        retransmits(net) > before
    };
    let (mut net, session) = batching();
    net.faults.loss = 0.1;
    (0..10).for_each(|_| net.echo(session, 1_000_000));
    net.faults.loss = 0.0;
    net.echo(session, 1_000_000);
    assert!(has_batches(&mut net, session));
    net.longest_batch = 1500;
    (0..5).for_each(|_| net.echo(session, 1_000_000));
    assert!(!has_batches(&mut net, session));
    net.longest_batch = usize::MAX;
    keep_busy(&mut net, session, secs(5));
    assert!(has_batches(&mut net, session));
}
