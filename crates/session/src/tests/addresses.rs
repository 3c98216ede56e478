//! Peers that change their address or port.

use std::boxed::Box;
use std::vec::Vec;

use packet_codec::wire::{self, Frame};
use rtt_clock::Nanos;

use super::app::{ECHO, HOLD, Outcome};
use super::net::{CLIENT, ELSEWHERE, Faults, Net, Packet, SERVER, address};
use super::{ms, secs};
use crate::CloseReason;
use crate::hub::{Advice, Dropped, Event};

const OTHER_PORT: usize = 500;

fn peer_of(net: &Net, node: usize) -> std::net::SocketAddr {
    let hub = &net[node].hub;
    hub.peer(hub.ids().next().unwrap()).unwrap()
}

fn moves(net: &Net, node: usize) -> usize {
    net[node].app.events.iter().filter(|event| matches!(event, Event::Moved(_))).count()
}

#[test]
fn a_reply_finds_a_caller_that_moved_while_it_waited() {
    for place in [OTHER_PORT, ELSEWHERE] {
        let (mut net, session) = Net::pair();
        let (tag, _) = net.start(session, HOLD, 100);
        net.run_for(secs(1));
        net[CLIENT].place = place;
        net.release(SERVER);
        let moved_at = net.now;
        assert_eq!(net.finish(tag), Outcome::Echoed(100));
        assert!(net.now - moved_at < ms(130), "the caller's next probe shows the move");
        assert_eq!((peer_of(&net, SERVER), moves(&net, SERVER)), (address(place), 1));
        net.assert_nothing_held();
    }
}

#[test]
fn either_end_can_move_again_and_again_in_mid_message() {
    for (mover, seed) in
        [CLIENT, SERVER].into_iter().flat_map(|mover| (0..10).map(move |seed| (mover, seed)))
    {
        let mut net: Net = Net::new(2, seed, |_, hub| hub.session.crc = seed % 2 == 0);
        let session = net.open(CLIENT, SERVER);
        net.byte_time = Nanos::from_nanos(10);
        net.faults = Faults { loss: 0.03, duplication: 0.03, reordering: 0.01 };
        let (tag, _) = net.start(session, ECHO, 3_000_000);
        for place in [OTHER_PORT, ELSEWHERE, OTHER_PORT, mover, ELSEWHERE + 1] {
            net.run_for(ms(2));
            net[mover].place = place;
            net.run_until(|net| peer_of(net, 1 - mover) == address(place));
        }
        assert_eq!(net.finish(tag), Outcome::Echoed(3_000_000));
        assert_eq!(net[SERVER].app.runs, [tag]);
        // Its owner still knows the session by the address that it dialled.
        assert_eq!(net[CLIENT].hub.reconnect(address(SERVER), Some(session)), Ok(session));
    }
}

#[test]
fn an_address_that_does_not_answer_gets_no_more_than_it_sent_and_changes_nothing() {
    let (mut net, session) = Net::pair();
    // A forger copies the client's datagrams, and sends them first from a victim's address.
    let (tag, _) = net.start(session, ECHO, 1_000_000);
    let (mut seen, mut forged_bytes) = (net.log.len(), 0);
    while !net[CLIENT].app.outcomes.contains_key(&tag) {
        net.run_for(Nanos::from_micros(1));
        let new = net.log[core::mem::replace(&mut seen, net.log.len())..].to_vec();
        for packet in new.into_iter().filter(|packet| packet.from == CLIENT) {
            forged_bytes += packet.bytes.len();
            net.inject(Packet { from: ELSEWHERE, ..packet }, Nanos::ZERO);
        }
    }
    let answers = Vec::from_iter(net.log.iter().filter(|packet| packet.to == ELSEWHERE));
    assert!(answers.iter().all(|packet| packet.bytes.len() == 32
        && packet.has(|frame| matches!(frame, Frame::PathChallenge(_)))));
    assert!((1..forged_bytes / 1000).contains(&answers.len()));
    assert_eq!(
        (peer_of(&net, SERVER), net[CLIENT].hub.usage().counters.retransmits),
        (address(CLIENT), 0)
    );
}

#[test]
fn a_datagram_shorter_than_a_challenge_draws_none() {
    let (mut net, _) = Net::pair();
    let mut short = net.log.iter().rfind(|packet| packet.from == CLIENT).unwrap().clone();
    short.from = ELSEWHERE;
    for (len, answers) in [(31, 0), (32, 1)] {
        short.bytes.truncate(wire::Header::LEN);
        short.bytes.resize(len, 0);
        net.inject(short.clone(), Nanos::ZERO);
        net.run_for(ms(5));
        assert_eq!(net.log.iter().filter(|packet| packet.to == ELSEWHERE).count(), answers);
    }
}

#[test]
fn a_response_counts_only_from_its_own_address_for_its_own_move_and_for_a_while() {
    let (mut net, session) = Net::pair();
    let is_response = |packet: &Packet| packet.has(|frame| matches!(frame, Frame::PathResponse(_)));
    net.filter = Box::new(is_response);
    net[CLIENT].place = OTHER_PORT;
    let (tag, _) = net.start(session, ECHO, 100);
    net.run_for(ms(1));
    let response = net.log.iter().find(|packet| is_response(packet)).unwrap().clone();
    net[CLIENT].place = CLIENT;
    net.finish(tag);

    let mut guess = response.clone();
    *guess.bytes.last_mut().unwrap() ^= 1;
    let elsewhere = Packet { from: OTHER_PORT + 1, ..response.clone() };
    for (packet, delay) in [(guess, ms(1)), (elsewhere, ms(1)), (response, secs(9))] {
        net[SERVER].drops.clear();
        net.inject(packet, delay);
        net.run_for(delay + ms(1));
        assert_eq!(
            (moves(&net, SERVER), &net[SERVER].drops[..]),
            (0, &[Dropped::WrongAddress][..])
        );
    }
}

#[test]
fn the_accept_hook_decides_on_a_new_host_but_not_on_a_new_port() {
    let (mut net, session) = Net::pair();
    net[SERVER].app.refuses_peers = true;
    net[CLIENT].place = OTHER_PORT;
    net.echo(session, 100);
    net[CLIENT].place = ELSEWHERE;
    let (tag, _) = net.start(session, ECHO, 100);
    assert!(matches!(net.finish(tag), Outcome::Failed { .. }));
    assert_eq!((net[SERVER].app.runs.len(), moves(&net, SERVER)), (1, 1));
}

#[test]
fn a_close_from_a_new_port_is_heard() {
    let (mut net, session) = Net::pair();
    net[CLIENT].place = OTHER_PORT;
    net[CLIENT].hub.close(session);
    net.run_for(ms(10));
    assert!(matches!(
        net[SERVER].app.events.last(),
        Some(Event::Closed(_, CloseReason::PeerClosed))
    ));
}

#[test]
fn a_move_to_a_narrower_route_takes_its_size_until_a_probe_finds_more() {
    let (mut net, session) = Net::pair();
    (net[CLIENT].place, net[SERVER].route_limit) = (ELSEWHERE, 1000);
    net.echo(session, 100);
    assert_eq!(net.max_datagram(SERVER), 1000);
    net.echo(session, 500_000);
    assert_eq!(net.max_datagram(SERVER), 1472);
}

#[test]
fn an_initiator_keeps_the_source_address_that_its_cookie_is_for() {
    let (net, _) = Net::pair();
    assert_eq!(
        net[CLIENT].advice,
        [Advice::Connecting, Advice::Source(Some(address(CLIENT).ip()))]
    );
    assert_eq!(net[SERVER].advice, []);
}

#[test]
fn the_device_hears_of_a_connect_that_nothing_answers() {
    let (mut net, _) = Net::pair();
    net[CLIENT].advice.clear();
    let session = net[CLIENT].hub.connect(address(ELSEWHERE)).unwrap();
    net.run_until(|net| net[CLIENT].hub.peer(session).is_none());
    assert_eq!(net[CLIENT].advice, [Advice::Connecting, Advice::Unanswered]);
}
