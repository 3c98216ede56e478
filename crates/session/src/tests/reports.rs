//! Errors that the host or ICMP reports about datagrams.

use std::boxed::Box;

use rtt_clock::Nanos;

use super::app::{ECHO, HOLD, Outcome};
use super::net::{CLIENT, ELSEWHERE, Net, Packet, SERVER, address};
use super::{ms, secs};
use crate::CloseReason;
use crate::hub::{Advice, Cause, Event, Trouble};

fn last_from(net: &Net, place: usize) -> Packet {
    net.log.iter().rfind(|packet| packet.from == place).unwrap().clone()
}

/// Runs until a node sends, and has its first datagram draw a report. Hosts limit the rate of their
/// ICMP errors, so no other may follow.
fn report_next(net: &mut Net, node: usize, trouble: Trouble) {
    net.log.clear();
    net.run_until(|net| net.log.iter().any(|packet| packet.from == node));
    let packet = last_from(net, node);
    assert!(net.report(&packet, trouble));
}

#[test]
fn a_closed_port_ends_the_session_soon_and_its_calls_may_have_run() {
    let (mut net, session) = Net::pair();
    let (tag, _) = net.start(session, HOLD, 100);
    net.run_for(secs(1));
    let killed_at = net.now;
    net[SERVER].place = ELSEWHERE;
    net.filter = Box::new(|_| true);
    report_next(&mut net, CLIENT, Trouble::PortClosed);
    let cause = Cause::SessionEnded(CloseReason::PortClosed);
    assert_eq!(net.finish(tag), Outcome::Failed { cause, may_have_run: true });
    assert!(net.now - killed_at <= ms(230), "{:?}", net.now - killed_at);
}

#[test]
fn a_peer_that_answers_outlives_any_report() {
    let (mut net, session) = Net::pair();
    let (tag, _) = net.start(session, HOLD, 100);
    for trouble in [Trouble::PortClosed, Trouble::NoRoute].into_iter().cycle().take(10) {
        // It is slow to answer, too.
        net.pause(SERVER, ms(50));
        report_next(&mut net, CLIENT, trouble);
        net.run_for(ms(500));
    }
    net.release(SERVER);
    assert_eq!(net.finish(tag), Outcome::Echoed(100));
}

#[test]
fn a_report_must_quote_a_datagram_that_was_sent_to_that_peer() {
    let (mut net, session) = Net::pair();
    net.filter = Box::new(|_| true);
    let (tag, _) = net.start(session, ECHO, 100);
    net.run_for(Nanos::from_micros(1));
    let sent = last_from(&net, CLIENT);
    let changed = |at: usize, by: u8| {
        let mut packet = sent.clone();
        packet.bytes[at] ^= by;
        packet
    };
    let (token, direction, number) = (changed(6, 1), changed(4, 1), changed(13, 1));
    let short = Packet { bytes: sent.bytes[..19].into(), ..sent.clone() };
    for packet in [token, direction, number, short, Packet { to: ELSEWHERE, ..sent.clone() }] {
        assert!(
            !net.report(&packet, Trouble::PortClosed) && !net.report(&packet, Trouble::TooBig(600))
        );
    }
    net.run_for(secs(1));
    net.filter = Box::new(|_| false);
    assert_eq!((net.finish(tag), net.max_datagram(CLIENT)), (Outcome::Echoed(100), 1472));
}

#[test]
fn a_report_that_a_later_packet_has_disproved_changes_nothing() {
    let (mut net, session) = Net::pair();
    net.echo(session, 100);
    let old = last_from(&net, CLIENT);
    net.echo(session, 100);
    let (tag, _) = net.start(session, ECHO, 100);
    net.pause(SERVER, secs(1));
    net.run_for(ms(1));
    net.report(&old, Trouble::PortClosed);
    assert_eq!(net.finish(tag), Outcome::Echoed(100));
}

#[test]
fn a_connect_waits_for_a_server_that_starts_late_but_not_for_a_route() {
    for (trouble, succeeds) in [(Trouble::PortClosed, true), (Trouble::NoRoute, false)] {
        let mut net: Net = Net::new(2, 1, |_, _| {});
        net.run_for(ms(1));
        net[SERVER].place = ELSEWHERE;
        let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
        let (tag, _) = net.start(session, ECHO, 100);
        report_next(&mut net, CLIENT, trouble);
        net.run_for(ms(150));
        assert_eq!(net[CLIENT].hub.is_empty(), !succeeds);
        net[SERVER].place = SERVER;
        match net.finish(tag) {
            Outcome::Echoed(_) => assert!(succeeds),
            Outcome::Failed { cause, may_have_run } => {
                assert!(
                    matches!(cause, Cause::SessionEnded(CloseReason::NoRoute(_))) && !may_have_run
                );
            }
        }
    }
}

#[test]
fn an_open_session_waits_for_a_route_to_come_back() {
    let (mut net, session) = Net::pair();
    net.filter = Box::new(|_| true);
    let (tag, _) = net.start(session, ECHO, 100);
    report_next(&mut net, CLIENT, Trouble::NoRoute);
    net.run_for(ms(1500));
    net.filter = Box::new(|_| false);
    assert_eq!(net.finish(tag), Outcome::Echoed(100));
}

#[test]
fn a_server_waits_for_a_client_whose_nat_has_closed_the_old_port() {
    let (mut net, session) = Net::pair();
    let (tag, _) = net.start(session, HOLD, 100);
    net.run_for(secs(1));
    // Just after a probe, so that the client is silent for as long as it can be.
    net.log.clear();
    net.run_until(|net| net.log.iter().any(|packet| packet.from == SERVER));
    net.run_for(ms(1));
    net[CLIENT].place = 500;
    net.release(SERVER);
    report_next(&mut net, SERVER, Trouble::PortClosed);
    assert_eq!(net.finish(tag), Outcome::Echoed(100));
}

#[test]
fn a_server_lets_go_of_a_killed_clients_request_before_its_timeout() {
    let (mut net, session) = Net::pair();
    net.start(session, HOLD, 100);
    net.run_for(secs(1));
    let killed_at = net.now;
    net.filter = Box::new(|_| true);
    report_next(&mut net, SERVER, Trouble::PortClosed);
    net.run_until(|net| net[SERVER].app.abandoned() == 1);
    assert!(net.now - killed_at < ms(1100));
    assert!(matches!(
        net[SERVER].app.events.last(),
        Some(Event::Closed(_, CloseReason::PortClosed))
    ));
}

#[test]
fn a_reported_size_is_taken_at_once_unless_it_is_absurd() {
    let (mut net, session) = Net::pair();
    net.narrow_to(1372);
    let (tag, _) = net.start(session, ECHO, 100_000);
    net.run_for(Nanos::from_micros(1));
    let packet = last_from(&net, CLIENT);
    for (reported, taken) in [(0, 1472), (511, 1472), (9000, 1472), (1372, 1372), (1400, 1372)] {
        net.report(&packet, Trouble::TooBig(reported));
        assert_eq!(net.max_datagram(CLIENT), taken);
    }
    assert_eq!(net.finish(tag), Outcome::Echoed(100_000));
    assert!(net[CLIENT].hub.usage().counters.retransmits <= 4, "only the first window");
}

#[test]
fn a_source_address_that_has_gone_is_given_up_for_the_next_one_that_works() {
    let (mut net, session) = Net::pair();
    net.filter = Box::new(|packet| packet.from == CLIENT);
    net[CLIENT].advice.clear();
    let (tag, _) = net.start(session, ECHO, 100);
    report_next(&mut net, CLIENT, Trouble::SourceGone);
    net[CLIENT].place = ELSEWHERE;
    assert_eq!(net.finish(tag), Outcome::Echoed(100));
    assert_eq!(
        net[CLIENT].advice,
        [Advice::Source(None), Advice::Source(Some(address(ELSEWHERE).ip()))]
    );
}
