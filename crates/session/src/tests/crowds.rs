//! Thousands of sessions between two hubs.

use std::boxed::Box;
use std::net::{IpAddr, SocketAddr};
use std::vec::Vec;

use packet_codec::wire::{self, Frame};
use rtt_clock::Nanos;

use super::app::{ECHO, Outcome};
use super::ms;
use super::net::{CLIENT, Net, Node, SERVER, address};
use crate::hub::{Blocked, Cause, Device, SessionId};

const RECEIVE_QUEUE: usize = 256;
const PEER_TIMEOUT: Nanos = ms(200);

fn crowd(sessions: usize) -> (Net, Vec<SessionId>) {
    let mut net = Net::new(2, 1, |_, settings| {
        settings.receive_datagrams = RECEIVE_QUEUE as u32;
        (settings.session.peer_timeout, settings.max_sessions) = (PEER_TIMEOUT, sessions);
    });
    let ids = (0..sessions).map(|_| net[CLIENT].hub.connect(address(SERVER)).unwrap()).collect();
    net.run_until(|net| net[CLIENT].app.events.len() == sessions);
    net.run_for(ms(10));
    (net, ids)
}

fn is_ping(frame: &Frame<'_>) -> bool {
    matches!(frame, Frame::Ping { .. })
}

#[test]
fn the_credit_of_all_sessions_fits_the_receive_queue() {
    let (mut net, ids) = crowd(1000);
    // Each has under four datagrams in 10 ms, and so none counts as busy.
    for _ in 0..2 {
        ids.iter().for_each(|&id| _ = net.start(id, ECHO, 32));
        net.run_for(ms(100));
    }
    let tags: Vec<_> = ids.iter().map(|&id| net.start(id, ECHO, 16 << 10).0).collect();
    for _ in 0..5 {
        net.log.clear();
        net.pause(SERVER, ms(1));
        net.run_for(ms(1));
        let is_data = |frame: &Frame<'_>| matches!(frame, Frame::Fragment(_));
        let data = net.log.iter().filter(|packet| packet.to == SERVER && packet.has(is_data));
        let data = data.count();
        assert!(data <= RECEIVE_QUEUE, "{data}");
        net.run_for(Nanos::from_micros(20));
    }
    assert!(tags.into_iter().all(|tag| net.finish(tag) == Outcome::Echoed(16 << 10)));
}

#[test]
fn probes_to_a_stalled_peer_do_not_grow_with_the_sessions() {
    let probes = |sessions| {
        let (mut net, ids) = crowd(sessions);
        net.pause(SERVER, ms(100));
        let tags: Vec<_> = ids.iter().map(|&id| net.start(id, ECHO, 32).0).collect();
        net.log.clear();
        net.run_for(ms(99));
        let probes = net.log.iter().filter(|packet| packet.has(is_ping)).count();
        assert!(tags.into_iter().all(|tag| net.finish(tag) == Outcome::Echoed(32)));
        probes
    };
    // Six a millisecond, and what had been saved up.
    for sessions in [500, 4000] {
        assert!((500..=800).contains(&probes(sessions)), "{}", probes(sessions));
    }
}

#[test]
fn sessions_without_calls_share_that_ration() {
    let (mut net, ids) = crowd(4000);
    ids.iter().for_each(|&id| _ = net.start(id, ECHO, 32));
    net.run_for(ms(10));
    net.filter = Box::new(|_| true);
    // Each frees its tables once it has been idle for a while, and says so in a `PING`.
    net.log.clear();
    net.run_until(|net| net.log.len() > 1);
    net.run_for(ms(200));
    let pings =
        net.log.iter().filter(|packet| packet.from == CLIENT && packet.has(is_ping)).count();
    assert!((ids.len()..ids.len() + 1400).contains(&pings), "{pings}");
}

#[test]
fn a_peer_that_is_far_behind_is_not_given_up() {
    let (mut net, ids) = crowd(8000);
    // At 40 Mbit/s, the last request arrives long after its session's timeout.
    net.byte_time = Nanos::from_nanos(200);
    let tags: Vec<_> = ids.iter().map(|&id| net.start(id, ECHO, 200).0).collect();
    assert!(tags.into_iter().all(|tag| net.finish(tag) == Outcome::Echoed(200)));
    assert!(net[SERVER].longest_queue > PEER_TIMEOUT * 2);
}

#[test]
fn a_dead_peer_is_given_up_in_time_by_every_session() {
    let (mut net, ids) = crowd(2000);
    net.filter = Box::new(|_| true);
    ids.iter().for_each(|&id| _ = net.start(id, ECHO, 32));
    net.run_for(PEER_TIMEOUT + ms(10));
    assert_eq!(net[CLIENT].app.outcomes.len(), ids.len());
}

#[test]
fn a_session_that_alone_goes_unanswered_still_ends() {
    let (mut net, ids) = crowd(2);
    net.log.clear();
    net.echo(ids[0], 32);
    let token = |bytes: &[u8]| wire::parse(bytes).unwrap().0.token;
    let ignored = token(&net.log[0].bytes);
    net.filter = Box::new(move |packet| token(&packet.bytes) == ignored);
    let (tag, _) = net.start(ids[0], ECHO, 32);
    for _ in 0..300 {
        net.echo(ids[1], 32);
        net.run_for(ms(50));
    }
    let outcome = net[CLIENT].app.outcomes[&tag];
    assert!(
        matches!(outcome, Outcome::Failed { cause: Cause::SessionEnded(_), .. }),
        "{outcome:?}"
    );
}

#[test]
fn a_crowd_does_not_take_its_own_queue_for_loss() {
    let (mut net, ids) = crowd(1000);
    // Each request waits far longer than the probe timeout that its handshake suggests.
    net.pause(SERVER, Nanos::from_micros(900));
    let tags: Vec<_> = ids.iter().map(|&id| net.start(id, ECHO, 32).0).collect();
    net.log.clear();
    assert!(tags.into_iter().all(|tag| net.finish(tag) == Outcome::Echoed(32)));
    assert_eq!(net.log.len(), 2000);
}

#[test]
fn a_crowd_with_two_calls_each_needs_no_grants() {
    let (mut net, ids) = crowd(1000);
    for _ in 0..4 {
        net.log.clear();
        ids.iter().chain(&ids).for_each(|&id| _ = net.start(id, ECHO, 32));
        net.run_for(ms(5));
        assert_eq!(net.log.len(), 2000);
    }
    assert_eq!(net[CLIENT].app.outcomes.len(), 8000);
}

#[test]
fn only_a_short_message_goes_without_credit() {
    let (mut net, ids) = crowd(1000);
    for _ in 0..3 {
        ids.iter().for_each(|&id| _ = net.start(id, ECHO, 32));
        net.run_for(ms(5));
    }
    for (id, len, goes) in [(ids[0], 240, true), (ids[1], 300, false)] {
        assert!(net[CLIENT].hub.is_bypassed(id));
        net.log.clear();
        let (tag, _) = net.start(id, ECHO, len);
        assert_eq!(net.finish(tag), Outcome::Echoed(len));
        assert_eq!(net.log[0].has(|frame| matches!(frame, Frame::Whole(_))), goes);
    }
}

#[test]
fn a_call_that_is_lost_in_a_crowd_is_still_repaired() {
    let (mut net, ids) = crowd(1000);
    net.faults.loss = 0.05;
    let (tags, started): (Vec<_>, _) =
        (ids.iter().map(|&id| net.start(id, ECHO, 32).0).collect(), net.now);
    assert!(tags.into_iter().all(|tag| net.finish(tag) == Outcome::Echoed(32)));
    assert!(net.now - started < ms(20), "{:?}", net.now - started);
}

/// Takes so many more datagrams, and then is full.
struct Filling(usize);

impl Device for Filling {
    type Route = SocketAddr;

    fn route(&mut self, peer: SocketAddr, _: Option<IpAddr>) -> Result<SocketAddr, &'static str> {
        Ok(peer)
    }

    fn max_datagram(&self, _: &SocketAddr) -> usize {
        1472
    }

    fn send(
        &mut self,
        _: &mut SocketAddr,
        _: u8,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), Blocked> {
        self.0 = self.0.checked_sub(1).ok_or(Blocked::Full)?;
        write(&mut [0; 1472]);
        Ok(())
    }

    fn flush(&mut self) {}
}

#[test]
fn a_crowd_waits_for_a_full_device_without_spinning_and_still_times_out() {
    let (mut net, ids) = crowd(1000);
    ids.iter().for_each(|&id| _ = net.start(id, ECHO, 32));
    let (started, Node { hub, app, .. }) = (net.now, &mut net[CLIENT]);
    let (mut device, mut polls) = (Filling(10), 0);
    hub.handle_time(started);
    while app.outcomes.len() < ids.len() {
        hub.poll_transmit(&mut device, app);
        let deadline = hub.poll_deadline();
        polls += 1;
        assert!(polls < 1000 && hub.now() - started < PEER_TIMEOUT * 2, "{polls} polls");
        hub.handle_timeout(deadline, app);
    }
}

#[test]
fn a_crowd_is_let_out_no_faster_than_the_host_reads() {
    let (mut net, ids) = crowd(1000);
    ids.iter().for_each(|&id| _ = net.start(id, ECHO, 32));
    let mut sent_after = |datagrams, is_emptied| {
        let (hub, mut device) = (&mut net[CLIENT].hub, Filling(1000));
        hub.handle_burst_end(datagrams, is_emptied);
        hub.poll_transmit(&mut device, &mut ());
        assert_eq!(hub.poll_deadline(), hub.now());
        1000 - device.0
    };
    assert_eq!([sent_after(32, false), sent_after(0, false), sent_after(3, true)], [32, 1, 176]);
}

#[test]
fn a_device_that_was_full_for_a_crowd_holds_no_later_call_back() {
    let (mut net, ids) = crowd(200);
    ids.iter().for_each(|&id| _ = net.start(id, ECHO, 32));
    // The second time, too few are left for a crowd, and all of them are put off.
    for room in [50, 0] {
        net[CLIENT].hub.poll_transmit(&mut Filling(room), &mut ());
    }
    net.start(ids[0], ECHO, 32);
    assert_eq!(net[CLIENT].hub.poll_deadline(), net[CLIENT].hub.now());
}
