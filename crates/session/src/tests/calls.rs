//! One call at a time between a pair: its packets, its repair, and its ending early.

use std::boxed::Box;
use std::vec::Vec;

use packet_codec::wire::{Direction, Frame};

use super::app::{ECHO, HOLD, Outcome, Reaction};
use super::net::{CLIENT, Net, SERVER, Small, address};
use super::{ms, secs};
use crate::CallRefusal;
use crate::hub::Cause;

fn is_reply(frame: &Frame<'_>) -> bool {
    matches!(frame, Frame::Whole(whole) if whole.direction == Direction::Reply)
}

fn is_cancel(frame: &Frame<'_>) -> bool {
    matches!(frame, Frame::Cancel(_))
}

#[test]
fn a_small_call_is_two_packets() {
    let (mut net, session) = Net::pair();
    net.log.clear();
    (0..10).for_each(|_| net.echo(session, 32));
    net.run_for(ms(100));
    assert_eq!(net.log.len(), 20);
}

#[test]
fn messages_of_every_length_near_a_boundary_come_back_on_both_storages() {
    let lens = || (8..=100).chain(1380..1480).chain(4080..=4096);
    let (mut net, session) = Net::pair();
    lens().chain([65_536, 65_537, 1 << 20]).for_each(|len| net.echo(session, len));
    net.assert_nothing_held();

    let (mut net, session) = Net::<Small>::pair_with(|_, _| {});
    lens().for_each(|len| net.echo(session, len));
    assert_eq!(net.try_start((CLIENT, session), ECHO, 4097), Err(CallRefusal::TooLarge(4096)));
    net.assert_nothing_held();
}

#[test]
fn a_lost_reply_is_sent_again_and_its_handler_is_not_run_again() {
    let (mut net, session) = Net::pair();
    net.lose_one(is_reply);
    net.log.clear();
    net.echo(session, 32);
    // The request, the lost reply, a probe each way, the ACK that shows the loss, and the reply.
    let is_ping = |frame: &Frame<'_>| matches!(frame, Frame::Ping { .. });
    let story = net.log.iter().take(6).map(|packet| (packet.from, packet.has(is_ping)));
    let expected =
        [CLIENT, SERVER].into_iter().cycle().zip([false, false, true, true, false, false]);
    assert!(story.eq(expected), "{:?}", net.log);
    assert_eq!(net.log.iter().filter(|packet| packet.has(is_reply)).count(), 2);
    assert_eq!(net[SERVER].app.runs.len(), 1);
}

#[test]
fn a_call_that_is_cancelled_before_it_leaves_never_runs() {
    let (mut net, session) = Net::pair();
    let (tag, call) = net.start(session, ECHO, 32);
    net[CLIENT].hub.cancel(call);
    assert_eq!(net.finish(tag), Outcome::Failed { cause: Cause::Cancelled, may_have_run: false });
    net.assert_nothing_held();
    assert_eq!(net[SERVER].app.runs, []);
}

#[test]
fn a_stale_handle_does_not_touch_the_next_call_in_its_slot() {
    let (mut net, session) = Net::pair();
    let (first, stale) = net.start(session, ECHO, 32);
    net.finish(first);
    let (second, _) = net.start(session, ECHO, 32);
    net[CLIENT].hub.cancel(stale);
    net[CLIENT].hub.set_timeout(stale, ms(0));
    assert_eq!(net.finish(second), Outcome::Echoed(32));
}

#[test]
fn a_deadline_counts_from_when_the_hub_next_hears_the_time_and_tells_the_callee() {
    let (mut net, session) = Net::pair();
    net.run_for(ms(50));
    assert!(net[CLIENT].hub.now() + ms(40) < net.now);
    let (started, (tag, call)) = (net.now, net.start(session, HOLD, 32));
    net[CLIENT].hub.set_timeout(call, ms(10));
    let expired = Outcome::Failed { cause: Cause::DeadlineExceeded, may_have_run: true };
    assert_eq!(net.finish(tag), expired);
    assert!((ms(10)..ms(11)).contains(&(net.now - started)));
    net.run_until(|net| net[SERVER].app.abandoned() == 1);
    net.release(SERVER);
    net.assert_nothing_held();
}

/// Calls take the slot of a cancelled one before its `CANCEL` has left, or after that was lost,
/// and are themselves cancelled before they leave.
#[test]
fn the_callee_hears_of_a_cancellation_whatever_passes_through_the_slot_unsent() {
    for (successors, len, loses_cancel) in
        [(1, 32, false), (3, 32, true), (1, 5000, false), (2, 5000, true)]
    {
        let (mut net, session) = Net::pair();
        let (_, mut call) = net.start(session, HOLD, 32);
        net.run_until(|net| net[SERVER].app.held.len() == 1);
        if loses_cancel {
            net.lose_one(is_cancel);
            net[CLIENT].hub.cancel(call);
            net.run_until(|net| net.log.iter().any(|packet| packet.has(is_cancel)));
        }
        for successor in 0..=successors {
            // With no `poll_transmit` in between.
            let (now, client) = (net.now, &mut net[CLIENT]);
            client.hub.cancel(call);
            client.hub.handle_timeout(now, &mut client.app);
            if successor < successors {
                call = net.start(session, ECHO, len).1;
            }
        }
        assert_eq!(net[CLIENT].app.outcomes.len(), 1 + successors);
        // Well before an idle session would free its slots anyway.
        net.run_for(ms(200));
        assert_eq!((net[SERVER].app.abandoned(), net[SERVER].app.runs.len()), (1, 1));
    }
}

#[test]
fn a_cancellation_that_overtakes_its_request_keeps_it_from_running() {
    let (mut net, session) = Net::pair();
    net.lose_one(|frame| matches!(frame, Frame::Whole(_)));
    let (tag, call) = net.start(session, ECHO, 32);
    net.run_for(ms(0));
    let request = net.log.last().unwrap().clone();
    net[CLIENT].hub.cancel(call);
    assert_eq!(net.finish(tag), Outcome::Failed { cause: Cause::Cancelled, may_have_run: true });
    net.inject(request, ms(1));
    net.assert_nothing_held();
    assert_eq!(net[SERVER].app.runs, []);
}

#[test]
fn calls_made_before_the_handshake_fail_if_the_peers_limits_forbid_them() {
    let mut net: Net = Net::new(2, 1, |node, settings| {
        if node == SERVER {
            (settings.session.slots, settings.session.max_message) = (2, 100);
        }
    });
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    let tags = [32, 101, 32].map(|len| net.start(session, ECHO, len).0);
    let refused = |cause| Outcome::Failed { cause, may_have_run: false };
    let too_large = refused(Cause::RequestTooLarge { len: 101, limit: 100 });
    assert_eq!(
        tags.map(|tag| net.finish(tag)),
        [Outcome::Echoed(32), too_large, refused(Cause::NoSlot)]
    );
}

#[test]
fn a_slow_handler_keeps_its_call_and_a_silent_peer_loses_it() {
    let (mut net, session) = Net::pair();
    let (tag, _) = net.start(session, HOLD, 32);
    net.run_for(secs(100));
    assert!(net[CLIENT].app.outcomes.is_empty());
    net.filter = Box::new(|packet| packet.from == SERVER);
    let cause = Cause::SessionEnded(crate::CloseReason::TimedOut(secs(2).into()));
    assert_eq!(net.finish(tag), Outcome::Failed { cause, may_have_run: true });
}

#[test]
fn calls_that_a_deadlines_completion_cancels_are_not_sent() {
    let (mut net, session) = Net::pair();
    let (_, timed) = net.start(session, HOLD, 32);
    net[CLIENT].hub.set_timeout(timed, ms(10));
    net.run_for(ms(9));
    net.pause(CLIENT, ms(2));
    let (tags, calls): (Vec<_>, _) = (0..8).map(|_| net.start(session, ECHO, 32)).unzip();
    net[CLIENT].app.reaction = Some(Reaction::Cancel(calls));
    for tag in tags {
        assert_eq!(
            net.finish(tag),
            Outcome::Failed { cause: Cause::Cancelled, may_have_run: false }
        );
    }
}

#[test]
fn a_request_does_not_run_if_making_way_for_it_ends_the_session() {
    for len in [32, 5000] {
        let (mut net, session) = Net::pair();
        let (held, call) = net.start(session, HOLD, 32);
        net.run_for(ms(1));
        net[SERVER].app.reaction = Some(Reaction::AbortAll);
        // The next request takes the slot, in place of a `CANCEL`.
        net.filter = Box::new(|packet| packet.has(is_cancel) && packet.bytes.len() < 64);
        net[CLIENT].hub.cancel(call);
        net.finish(held);
        let (next, _) = net.start(session, ECHO, len);
        net.finish(next);
        assert_eq!((&net[SERVER].app.runs[..], net[SERVER].app.abandoned()), (&[held][..], 1));
    }
}
