//! Thousands of sessions that close at once.

use std::boxed::Box;
use std::vec::Vec;

use rtt_clock::Nanos;

use super::app::{ECHO, Outcome};
use super::ms;
use super::net::{CLIENT, Net, SERVER, address};
use crate::hub::SessionId;

fn open_many(net: &mut Net, peer: usize, count: usize) -> Vec<SessionId> {
    let mut sessions = Vec::new();
    for _ in 0..count / 100 {
        sessions.extend((0..100).map(|_| net[CLIENT].hub.connect(address(peer)).unwrap()));
        net.run_for(ms(1));
    }
    net.run_until(|net| net[peer].hub.len() == count);
    net.run_for(net.delay * 4);
    sessions
}

#[test]
fn thousands_of_sessions_close_without_overrunning_their_peer_or_delaying_another() {
    for aborts in [false, true] {
        let mut net: Net = Net::new(3, 1, |_, _| {});
        let other = net.open(CLIENT, 2);
        let sessions = open_many(&mut net, SERVER, 3000);
        // The server's queue holds 250 closes, and it reads one in 10 µs.
        (net.byte_time, net.longest_wait) = (Nanos::from_nanos(135), Nanos::from_micros(2500));
        for session in sessions.into_iter().chain([other]) {
            if aborts { net[CLIENT].hub.abort(session) } else { net[CLIENT].hub.close(session) }
        }
        net.run_for(ms(1));
        assert!(net[2].hub.is_empty() && net[CLIENT].hub.has_unsent_closes());
        net.run_until(|net| net[CLIENT].hub.is_empty());
        assert_eq!((net[SERVER].hub.len(), net[CLIENT].hub.has_unsent_closes()), (0, false));
    }
}

#[test]
fn a_session_that_waits_for_longer_than_its_timeout_still_tells_its_peer() {
    for aborts in [false, true] {
        let mut net: Net = Net::new(2, 1, |_, _| {});
        net.delay = ms(40);
        for session in open_many(&mut net, SERVER, 3000) {
            if aborts { net[CLIENT].hub.abort(session) } else { net[CLIENT].hub.close(session) }
        }
        net.run_until(|net| net[CLIENT].hub.is_empty());
        assert_eq!(net[SERVER].hub.len(), 0);
    }
}

#[test]
fn closes_to_a_dead_peer_delay_neither_their_calls_nor_other_peers() {
    let mut net: Net = Net::new(34, 1, |_, _| {});
    net.delay = Nanos::from_micros(250);
    let dead = open_many(&mut net, SERVER, 3000);
    let live = Vec::from_iter((2..34).map(|peer| net.open(CLIENT, peer)));
    net.filter = Box::new(|packet| packet.to == SERVER);
    let tags = Vec::from_iter(dead.iter().map(|&session| net.start(session, ECHO, 8).0));
    net.run_for(ms(1));
    dead.into_iter().for_each(|session| net[CLIENT].hub.abort(session));
    live.into_iter().for_each(|session| net[CLIENT].hub.close(session));
    net.run_for(ms(100));
    let outcomes = &net[CLIENT].app.outcomes;
    assert!(tags.iter().all(|tag| matches!(outcomes.get(tag), Some(Outcome::Failed { .. }))));
    assert!((2..34).all(|peer| net[peer].hub.is_empty()));
    net.run_for(ms(2100));
    assert!(net[CLIENT].hub.is_empty());
}
