//! Opening, closing and reopening sessions, and the cookies that must not open one twice.

use std::boxed::Box;
use std::vec::Vec;

use packet_codec::wire::{Frame, Refusal};

use super::app::{ECHO, HOLD, Outcome};
use super::net::{CLIENT, Net, SERVER, Small, TestHost, address};
use super::{ms, secs};
use crate::hub::{Cause, ConnectError, Dropped, Event, HubSettings};
use crate::{CallRefusal, CloseReason, Heap};

/// Makes a call that travels with the cookie, and ends its session.
fn call_and_close<H: TestHost>(net: &mut Net<H>) {
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    net.echo(session, 32);
    net[CLIENT].hub.close(session);
    net.run_until(|net| net[CLIENT].hub.is_empty() && net[SERVER].hub.is_empty());
}

fn replays_run_nothing<H: TestHost>(sessions: usize) {
    let mut net = Net::<H>::new(2, 1, |_, _| {});
    (0..sessions).for_each(|_| call_and_close(&mut net));
    let with_request = |packet: &&super::net::Packet| {
        packet.has(|frame| matches!(frame, Frame::Confirm(_)))
            && packet.has(|frame| matches!(frame, Frame::Whole(_)))
    };
    assert_eq!(net.log.iter().filter(with_request).count(), sessions);
    // Both while the cookies are fresh and once they have expired.
    for wait in [ms(0), secs(19), secs(2)] {
        net.run_for(wait);
        net.replay_all();
        assert_eq!((net[SERVER].app.runs.len(), net[SERVER].hub.len()), (sessions, 0));
    }
    call_and_close(&mut net);
}

#[test]
fn a_replayed_confirmation_runs_nothing() {
    replays_run_nothing::<Heap>(3);
}

#[test]
fn nor_does_it_once_the_memory_of_cookies_has_overflowed() {
    replays_run_nothing::<Small>(11);
}

#[test]
fn nor_after_a_restart() {
    let mut net: Net = Net::new(2, 1, |_, _| {});
    call_and_close(&mut net);
    net.restart(SERVER);
    net.replay_all();
    assert_eq!(net[SERVER].app.runs, []);
    assert!(net[SERVER].drops.contains(&Dropped::BadCookie));
}

#[test]
fn a_cookie_that_was_refused_stays_refused() {
    let mut net: Net = Net::new(2, 1, |_, _| {});
    net[SERVER].app.refuses_peers = true;
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    let (tag, _) = net.start(session, ECHO, 32);
    let cause = Cause::SessionEnded(CloseReason::Refused(Refusal::Denied));
    assert_eq!(net.finish(tag), Outcome::Failed { cause, may_have_run: false });
    net[SERVER].app.refuses_peers = false;
    net.replay_all();
    assert_eq!(net[SERVER].app.runs, []);
}

#[test]
fn a_stranger_costs_no_session_and_draws_no_more_than_it_sent() {
    let mut net: Net = Net::new(2, 1, |_, _| {});
    net.filter = Box::new(|packet| packet.from == SERVER);
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    net.run_until(|net| net[CLIENT].hub.peer(session).is_none());
    let bytes = |node| {
        net.log.iter().filter(|packet| packet.from == node).map(|packet| packet.bytes.len()).sum()
    };
    assert!((1usize..=bytes(CLIENT)).contains(&bytes(SERVER)));
    assert_eq!(net[SERVER].app.events, []);
}

#[test]
fn a_full_hub_refuses_in_both_directions_until_a_session_ends() {
    let mut net = Net::<Small>::new(3, 1, |_, _| {});
    let sessions = [(); 4].map(|()| net.open(CLIENT, SERVER));
    assert_eq!(net[CLIENT].hub.connect(address(2)), Err(ConnectError::SessionLimit(4)));
    let late = net[2].hub.connect(address(SERVER)).unwrap();
    net.run_for(ms(1));
    let refused = CloseReason::Refused(Refusal::SessionLimit(4));
    assert_eq!(net[2].app.events, [Event::Closed(late, refused)]);
    net[CLIENT].hub.close(sessions[0]);
    net.run_for(ms(1));
    net.open(2, SERVER);
    sessions[1..].iter().for_each(|&session| net.echo(session, 32));
}

#[test]
fn closing_lets_open_calls_finish_and_refuses_new_ones() {
    let (mut net, session) = Net::pair();
    let (held, _) = net.start(session, HOLD, 32);
    net.run_for(ms(1));
    net[SERVER].hub.shut_down();
    let (late, _) = net.start(session, ECHO, 32);
    let cause = Cause::SessionEnded(CloseReason::PeerClosed);
    assert_eq!(net.finish(late), Outcome::Failed { cause, may_have_run: false });
    net.release(SERVER);
    assert_eq!(net.finish(held), Outcome::Echoed(32));
    net.run_until(|net| net[SERVER].hub.is_empty());
    assert_eq!(
        net[CLIENT].app.events.last(),
        Some(&Event::Closed(session, CloseReason::PeerClosed))
    );
    assert_eq!(net.try_start((CLIENT, session), ECHO, 32), Err(CallRefusal::Closing));
}

#[test]
fn reconnect_keeps_a_session_that_takes_calls_and_replaces_any_other() {
    let (mut net, first) = Net::pair();
    let reconnect =
        |net: &mut Net, last| net[CLIENT].hub.reconnect(address(SERVER), Some(last)).unwrap();
    assert_eq!(reconnect(&mut net, first), first);
    assert_ne!(net[CLIENT].hub.reconnect(address(2), Some(first)), Ok(first));

    net.restart(SERVER);
    let (tag, _) = net.start(first, ECHO, 32);
    let cause = Cause::SessionEnded(CloseReason::Reset);
    assert_eq!(net.finish(tag), Outcome::Failed { cause, may_have_run: true });
    let second = reconnect(&mut net, first);
    net.echo(second, 32);

    net[CLIENT].hub.close(second);
    let third = reconnect(&mut net, second);
    assert!(third != second && third != first);
    net.echo(third, 32);
}

#[test]
fn an_idle_session_outlives_a_pause_in_which_the_peer_gave_it_up() {
    let (mut net, session) = Net::pair();
    net.echo(session, 32);
    net.pause(CLIENT, secs(100));
    net.run_for(secs(99));
    assert!(net[SERVER].hub.is_empty());
    net.echo(session, 5000);
    assert_eq!(net[CLIENT].app.events, [Event::Connected(session)]);
    net.assert_nothing_held();
}

#[test]
fn many_peers_call_one_hub_and_are_called_back() {
    let mut net: Net = Net::new(41, 1, |_, _| {});
    for client in 1..=40 {
        let session = net[client].hub.connect(address(0)).unwrap();
        net.try_start((client, session), ECHO, 100 * client).unwrap();
    }
    net.run_for(ms(5));
    for session in net[0].hub.ids().collect::<Vec<_>>() {
        net.echo(session, 32);
    }
    for client in 1..=40 {
        let app = &net[client].app;
        assert!(app.outcomes.values().eq([&Outcome::Echoed(100 * client)]) && app.runs.len() == 1);
    }
    net.assert_nothing_held();
}

#[test]
fn a_setting_that_the_storage_cannot_hold_is_named() {
    let check = |change: fn(&mut HubSettings)| {
        let mut settings = HubSettings::for_host::<Small>();
        change(&mut settings);
        std::format!("{}", settings.validate::<Small>().unwrap_err())
    };
    assert_eq!(check(|settings| settings.max_sessions = 5), "max_sessions must be from 1 to 4");
    assert_eq!(check(|settings| settings.session.slots = 5), "slots must be from 1 to 4");
    assert!(
        check(|settings| settings.reply_budget = 1).starts_with("reply_budget must be from 8192")
    );
}

#[test]
fn what_is_asked_of_a_session_before_its_first_turn_holds() {
    let mut net: Net = Net::new(2, 1, |_, _| {});
    let aborted = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    let (tag, _) = net.start(aborted, ECHO, 32);
    net[CLIENT].hub.abort(aborted);
    let cause = Cause::SessionEnded(CloseReason::Aborted);
    assert_eq!(net.finish(tag), Outcome::Failed { cause, may_have_run: false });
    assert!(net.log.is_empty());

    // It takes the index that the first has left, under another handle.
    let (limited, start) = (net[CLIENT].hub.connect(address(SERVER)).unwrap(), net.now);
    let rate = carousel_wheel::Rate::from_bits_per_second(8_000_000);
    net[CLIENT].hub.set_max_rate(limited, Some(rate));
    net[CLIENT].hub.abort(aborted);
    net.echo(limited, 100_000);
    assert!((ms(100)..ms(110)).contains(&(net.now - start)), "{:?}", net.now - start);
}
