//! How a hub carries a TLS handshake, and what bounds that.

use std::boxed::Box;
use std::sync::atomic::Ordering::Relaxed;
use std::vec::Vec;

use packet_codec::wire::{
    self, Features, Flags, Frame, Header, Hello, Refusal, TlsFailure, Writer,
};
use rtt_clock::Nanos;

use super::app::{ECHO, Outcome};
use super::net::{CLIENT, ELSEWHERE, Faults, Net, Packet, SERVER, address};
use super::toy_tls::{Toy, protected_net, toys};
use super::{ms, secs};
use crate::CloseReason;
use crate::hub::{Cause, Dropped, Event};

fn is_clear(packet: &Packet) -> bool {
    Header::peek(&packet.bytes).unwrap().flags.contains(Flags::CONTROL)
}

fn is_flight(packet: &Packet, number: u8) -> bool {
    is_clear(packet) && packet.has(|frame| matches!(frame, Frame::Flight(part) if part.awaited == number + 1 && part.total > 0))
}

/// Makes a first call, which must fail at once, with nothing sent of it. Gives why.
#[track_caller]
fn failure_of(net: &mut Net) -> CloseReason {
    let (session, started) = (net[CLIENT].hub.connect(address(SERVER)).unwrap(), net.now);
    let (tag, _) = net.start(session, ECHO, 32);
    let Outcome::Failed { cause: Cause::SessionEnded(reason), may_have_run: false } =
        net.finish(tag)
    else {
        panic!("{:?}", net.finish(tag));
    };
    assert!(net.now - started < ms(1) && reason.nothing_ran() && net.log.iter().all(is_clear));
    net.run_for(ms(1));
    assert_eq!(net[SERVER].app.events, []);
    assert!(net.nodes.iter().all(|node| node.hub.usage().handshakes + node.hub.len() == 0));
    reason
}

#[test]
fn no_request_leaves_before_both_sides_have_ended_the_handshake() {
    let mut net = protected_net(&toys(), 1, |_| {});
    net.filter = Box::new(|packet| is_flight(packet, 4));
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    let (tag, _) = net.start(session, ECHO, 32);
    net.run_for(ms(500));
    assert!(matches!(net[SERVER].app.events[..], [Event::Accepted(_)]));
    assert!(net.log.iter().all(|packet| packet.from == SERVER || is_clear(packet)));
    assert_eq!((&net[CLIENT].app.events[..], net[CLIENT].hub.identity(session)), (&[][..], None));

    net.filter = Box::new(|_| false);
    assert_eq!(net.finish(tag), Outcome::Echoed(32));
    let accepted = net[SERVER].hub.ids().next().unwrap();
    assert!(net[CLIENT].hub.identity(session).unwrap().has_name("server"));
    assert!(net[SERVER].hub.identity(accepted).unwrap().has_name("client"));
    assert!(net.nodes.iter().all(|node| node.hub.usage().handshakes == 0));
}

#[test]
fn long_flights_cross_a_bad_and_narrow_network_in_two_steps_a_side() {
    for seed in 0..40 {
        let toys =
            toys().map(|toy| Toy { padding: [0, 340, 5000, 26_000][seed as usize % 4], ..toy });
        let mut net = protected_net(&toys, seed, |_| {});
        net.faults = Faults { loss: 0.25, duplication: 0.2, reordering: 0.2 };
        net.narrow_to(534);
        let session = net.open(CLIENT, SERVER);
        net.echo(session, 32);
        net.replay_all();
        assert_eq!(toys.map(|toy| toy.steps.load(Relaxed)), [2, 2], "seed {seed}");
        assert_eq!(net[SERVER].hub.len(), 1);
    }
}

#[test]
fn sides_that_differ_fail_at_once_and_say_so() {
    for (node, reason) in [
        (CLIENT, CloseReason::Tls(TlsFailure::PeerIsPlain)),
        (SERVER, CloseReason::Refused(Refusal::TlsRequired)),
    ] {
        let mut net = Net::new(2, 1, |_, _| {});
        net.protect(node, Toy::new("only").into());
        assert_eq!(failure_of(&mut net), reason);
    }
}

#[test]
fn a_failure_on_either_side_reaches_the_caller() {
    let failing = |node: usize, change: fn(&mut Toy)| {
        let mut toys = toys();
        change(&mut toys[node]);
        failure_of(&mut protected_net(&toys, 1, |_| {}))
    };
    let changes: [(fn(&mut Toy), _); 2] = [
        (|toy| toy.failure = Some(TlsFailure::Expired), TlsFailure::Expired),
        (|toy| toy.padding = 27_000, TlsFailure::TooLong),
    ];
    for (change, failure) in changes {
        assert_eq!(failing(CLIENT, change), CloseReason::Tls(failure));
        assert_eq!(failing(SERVER, change), CloseReason::Refused(Refusal::Tls(failure)));
    }
}

#[test]
fn the_hooks_refuse_by_address_before_any_step_and_then_by_name() {
    for by_name in [false, true] {
        let toys = toys();
        let mut net = protected_net(&toys, 1, |_| {});
        (net[SERVER].app.refuses_peers, net[SERVER].app.refuses_name) = (!by_name, Some("client"));
        assert_eq!(failure_of(&mut net), CloseReason::Refused(Refusal::Denied));
        net.replay_all();
        assert_eq!(toys[SERVER].steps.load(Relaxed), if by_name { 2 } else { 0 });
    }
}

#[test]
fn a_flight_from_an_unproven_address_costs_nothing() {
    let toys = toys();
    let mut net = protected_net(&toys, 1, |_| {});
    net.filter = Box::new(|packet| is_flight(packet, 1));
    net[CLIENT].hub.connect(address(SERVER)).unwrap();
    net.run_for(ms(1));
    let flight: Vec<_> = net.log.iter().filter(|packet| is_flight(packet, 1)).cloned().collect();
    assert_eq!(flight.len(), 3);
    flight.into_iter().for_each(|packet| net.inject(Packet { from: 7, ..packet }, Nanos::ZERO));
    net.run_for(ms(1));
    assert_eq!(net[SERVER].drops, [Dropped::BadCookie; 3]);
    assert_eq!((toys[SERVER].steps.load(Relaxed), net[SERVER].hub.usage().handshakes), (0, 0));
}

/// Runs a connect whose challenge is changed on the way.
fn with_challenge(change: impl Fn(&mut Hello)) -> Net {
    let mut net = protected_net(&toys(), 1, |_| {});
    net.filter = Box::new(|packet| {
        is_clear(packet) && packet.has(|frame| matches!(frame, Frame::Challenge(_)))
    });
    net[CLIENT].hub.connect(address(SERVER)).unwrap();
    net.run_until(|net| net.log.len() == 2);
    let mut packet = net.log[1].clone();
    let (header, mut frames) = wire::parse(&net.log[1].bytes).unwrap();
    let Some(Ok(Frame::Challenge(mut hello))) = frames.next() else { panic!("no challenge") };
    change(&mut hello);
    Writer::single(&mut packet.bytes, &header, &Frame::Challenge(hello));
    net.inject(packet, Nanos::ZERO);
    net.run_for(ms(1));
    net
}

#[test]
fn a_changed_challenge_lowers_no_limit_and_turns_nothing_off() {
    let mut net = with_challenge(|Hello { parameters, .. }| {
        (parameters.max_message, parameters.slots, parameters.max_datagram) = (10, 1, 600);
        parameters.features = Features::TLS.with(Features::CRC);
    });
    let session = net[CLIENT].hub.ids().next().unwrap();
    let tags = [(); 3].map(|()| net.start(session, ECHO, 5000).0);
    assert_eq!(tags.map(|tag| net.finish(tag)), [Outcome::Echoed(5000); 3]);
    assert_eq!(net.max_datagram(CLIENT), 1441);

    let net = with_challenge(|hello| hello.parameters.features = Features::NONE);
    assert!(matches!(
        net[CLIENT].app.events[..],
        [Event::Closed(_, CloseReason::Tls(TlsFailure::PeerIsPlain))]
    ));
}

#[test]
fn a_storm_waits_its_turn_within_the_bound() {
    let toys = toys();
    let mut net = protected_net(&toys, 1, |settings| settings.max_handshakes = 8);
    (0..200).for_each(|_| _ = net[CLIENT].hub.connect(address(SERVER)).unwrap());
    net.run_until(|net| {
        assert!(net[SERVER].hub.usage().handshakes <= 8);
        net[CLIENT].app.events.len() == 200
    });
    assert!(net[CLIENT].app.events.iter().all(|event| matches!(event, Event::Connected(_))));
    assert!(net[SERVER].drops.contains(&Dropped::Held));
    assert_eq!(toys[SERVER].steps.load(Relaxed), 400);
}

#[test]
fn work_that_is_split_or_offloaded_is_done_once_and_may_outlast_the_timeout() {
    // The last takes over two seconds for a flight.
    for (seed, delays, count) in [(1, (5, 0), 100), (2, (1, 3), 100), (3, (0, 45_000), 1)] {
        let toys = toys().map(|toy| Toy { delays, ..toy });
        let mut net = protected_net(&toys, seed, |_| {});
        net.faults = Faults { loss: 0.1, duplication: 0.2, reordering: 0.2 };
        let started = net.now;
        (0..count).for_each(|_| _ = net[CLIENT].hub.connect(address(SERVER)).unwrap());
        net.run_until(|net| net[CLIENT].app.events.len() == count);
        assert!(net[CLIENT].app.events.iter().all(|event| matches!(event, Event::Connected(_))));
        assert_eq!(toys.map(|toy| toy.steps.load(Relaxed)), [2 * count as u64; 2]);
        assert!(net.now - started >= Nanos::from_micros(4 * 50) * delays.1.into(), "it has spun");
    }
}

#[test]
fn stalled_handshakes_make_way_and_none_stays_for_ever() {
    let mut net: Net = Net::new(3, 1, |_, settings| settings.max_handshakes = 4);
    (0..3).for_each(|node| net.protect(node, Toy::new("any").into()));
    net.filter = Box::new(|packet| packet.from == 2 && is_flight(packet, 3));
    (0..4).for_each(|_| _ = net[2].hub.connect(address(SERVER)).unwrap());
    net.run_for(ms(10));
    assert_eq!(net[SERVER].hub.usage().handshakes, 4);
    let started = net.now;
    net.open(CLIENT, SERVER);
    assert!((secs(1)..ms(1500)).contains(&(net.now - started)));

    net[2].hub.connect(address(SERVER)).unwrap();
    net.run_for(ms(10));
    net.restart(2);
    assert_eq!(net[SERVER].hub.usage().handshakes, 1);
    net.run_for(secs(61));
    assert_eq!(net[SERVER].hub.usage().handshakes, 0);
}

#[test]
fn an_initiator_that_is_kept_waiting_asks_seldom_and_outlasts_its_timeout() {
    let mut net = protected_net(&toys(), 1, |settings| settings.max_handshakes = 1);
    // The one place is taken anew as soon as it is free.
    net.filter = Box::new(|packet| is_flight(packet, 3));
    (0..20).for_each(|_| _ = net[CLIENT].hub.connect(address(SERVER)).unwrap());
    net.run_for(secs(3));
    net.log.clear();
    net.run_for(secs(4));
    let ends_burst = |frame: &Frame<'_>| matches!(frame, Frame::Flight(part) if part.is_last);
    let asked = net.log.iter().filter(|packet| is_flight(packet, 1) && packet.has(ends_burst));
    let (asked, waiting) = (asked.count(), net[CLIENT].hub.len());
    // That is about twice a second for each.
    assert!(waiting >= 12 && (waiting * 4..=20 * 4 * 2).contains(&asked), "{waiting}: {asked}");
}

#[test]
fn one_host_cannot_take_the_whole_table() {
    let mut net: Net = Net::new(3, 1, |_, settings| settings.max_handshakes = 40);
    (0..3).for_each(|node| net.protect(node, Toy::new("any").into()));
    net[2].place = ELSEWHERE;
    net.filter = Box::new(|packet| packet.from == ELSEWHERE && is_flight(packet, 3));
    (0..100).for_each(|_| _ = net[2].hub.connect(address(SERVER)).unwrap());
    net.run_for(ms(10));
    assert_eq!(net[SERVER].hub.usage().handshakes, 30);
    let started = net.now;
    net.open(CLIENT, SERVER);
    assert!(net.now - started < ms(100), "it has waited for others to stall");
}

#[test]
fn flights_cross_a_queue_that_drops_the_end_of_every_burst() {
    let mut net = protected_net(&toys().map(|toy| Toy { padding: 9000, ..toy }), 1, |_| {});
    let is_in_burst = std::cell::Cell::new(false);
    net.filter = Box::new(move |packet| {
        is_in_burst.replace(
            is_clear(packet)
                && packet.has(|frame| matches!(frame, Frame::Flight(part) if !part.is_last)),
        )
    });
    let session = net.open(CLIENT, SERVER);
    net.echo(session, 32);
}

#[test]
fn an_initiator_that_gives_up_leaves_nothing_behind() {
    for lost in [2, 4] {
        let mut net = protected_net(&toys(), 1, |_| {});
        net.filter = Box::new(move |packet| is_flight(packet, lost));
        let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
        net.run_for(ms(1));
        assert_eq!(net[SERVER].hub.usage().handshakes, 1);
        net[CLIENT].hub.abort(session);
        net.run_for(ms(200));
        assert!(
            net.nodes.iter().all(|node| node.hub.usage().handshakes + node.hub.len() == 0),
            "{lost}"
        );
    }
}

#[test]
fn an_initiator_that_stands_still_in_its_handshake_starts_again() {
    let mut net = protected_net(&toys(), 1, |_| {});
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    let (tag, _) = net.start(session, ECHO, 32);
    net.run_until(|net| net[SERVER].hub.usage().handshakes == 1);
    net.pause(CLIENT, secs(100));
    assert_eq!(net.finish(tag), Outcome::Echoed(32));
    // And later, past the peer's idle timeout.
    net.pause(CLIENT, secs(100));
    net.run_for(secs(101));
    net.echo(session, 5000);
    assert_eq!(net.max_datagram(CLIENT), 1441);
}
