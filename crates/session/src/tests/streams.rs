//! Streams: order, flow control, and each way to end.

use std::vec::Vec;

use packet_codec::wire::{Frame, Headers, RequestKind};

use super::app::{HOLD, Outcome};
use super::headers::block;
use super::net::{CLIENT, Net, SERVER};
use super::talk::Script;
use super::{ms, secs};
use crate::hub::{Cause, Event, Message};
use crate::{CallRefusal, CloseReason};

const MIXED: &[usize] = &[0, 1, 40, 3000, 8191, 8192, 70_000, 9];

fn endless() -> Script {
    Script::of(u64::MAX, &[1000])
}

fn silent() -> Script {
    Script { stays_open: true, ..Script::default() }
}

fn paused() -> Script {
    Script { starts_paused: true, ..Script::default() }
}

#[test]
fn messages_of_any_size_go_both_ways_in_order_with_headers_and_trailers() {
    let mut net = Net::new(2, 1, |_, settings| settings.stream_window = 64 << 10);
    // Before the handshake, and with a message that is longer than the window.
    let session = net[CLIENT].hub.connect(super::net::address(SERVER)).unwrap();
    let (scripts, headers) =
        ([Script::of(400, MIXED), Script::of(9, &[5, 300_000])], block(3, 2000));
    let pair = net.try_talk(session, scripts, (&headers, Some(secs(9)))).unwrap();
    net.assert_completes(pair);
    assert_eq!(net.acceptor(pair).headers, headers);
    assert!(net.acceptor(pair).deadline.is_some());
    net.assert_nothing_held();
}

#[test]
fn short_messages_that_wait_together_share_packets() {
    let (mut net, session) = Net::pair();
    net.log.clear();
    let pair = net.talk(session, Script::of(10_000, &[8]), Script::default());
    net.assert_completes(pair);
    assert!(net.log.iter().filter(|packet| packet.from == CLIENT).count() < 120);
}

#[test]
fn a_slow_reader_holds_back_only_its_stream_in_bounded_memory() {
    let (mut net, session) = Net::pair_with(|_, settings| settings.session.slots = 3);
    let slow = net.talk(session, Script::of(20_000, &[1000]), paused());
    net.run_for(secs(10));
    // Nothing has been read, so the stream still has only its first credit.
    assert!((60..70).contains(&net.opener(slow).sent), "{:?}", net.opener(slow));
    assert!(net[SERVER].hub.usage().unread_bytes < 67_000);

    let accepted = net.accepted(slow).unwrap();
    net[SERVER].hub.set_paused(accepted, false);
    net.run_until(|net| net.acceptor(slow).received > 3000);
    net[SERVER].hub.set_paused(accepted, true);
    net.run_for(secs(10));
    let ahead = net.opener(slow).sent - net.acceptor(slow).received;
    assert!((1500..2200).contains(&ahead), "{ahead} messages wait");
    assert_eq!(net[CLIENT].hub.usage().request_bytes, 0);

    let other = net.talk(session, Script::of(5000, &[1000]), Script::of(100, MIXED));
    net.echo(session, 100_000);
    net.assert_completes(other);
    net[SERVER].hub.set_paused(accepted, false);
    net.assert_completes(slow);
    net.assert_nothing_held();
}

#[test]
fn streams_move_while_they_hold_every_slot_and_leave_calls_theirs() {
    let (mut net, session) = Net::pair_with(|_, settings| settings.session.slots = 400);
    let script = || Script::of(6, &[9000]);
    let pairs: Vec<_> = (0..399).map(|_| net.talk(session, script(), script())).collect();
    net.run_until(|net| net[CLIENT].hub.usage().gauges.calls_pending > 600);
    let (held, _) = net.start(session, HOLD, 8);
    let refused = net.try_talk(session, [script(), script()], (&[], None));
    assert_eq!(refused.err(), Some(CallRefusal::NoSlot));
    pairs.into_iter().for_each(|pair| net.assert_completes(pair));
    net.release(SERVER);
    assert_eq!(net.finish(held), Outcome::Echoed(8));
    net.assert_nothing_held();
}

#[test]
fn streams_that_wait_for_a_slot_can_be_cancelled_and_the_others_keep_their_turns() {
    let (mut net, session) = Net::pair_with(|_, settings| settings.session.slots = 400);
    let script = || Script::of(6, &[9000]);
    let pairs: Vec<_> = (0..400).map(|_| net.talk(session, script(), script())).collect();
    net.run_until(|net| net[CLIENT].hub.usage().gauges.calls_pending > 600);
    let (kept, cancelled): (Vec<_>, Vec<_>) = (0..).zip(pairs).partition(|(at, _)| at % 10 == 0);
    cancelled.into_iter().for_each(|(_, pair)| net[CLIENT].hub.cancel_stream(pair.0));
    kept.into_iter().for_each(|(_, pair)| net.assert_completes(pair));
    net.assert_nothing_held();
}

#[test]
fn the_least_budgets_bound_what_waits_and_lose_nothing() {
    const MAX: usize = 100_000;
    let (mut net, session) = Net::pair_with(|_, settings| {
        (settings.session.max_message, settings.request_budget) = (MAX as u32, 2 * MAX);
    });
    let pairs =
        [(); 8].map(|()| net.talk(session, Script::of(20, &[MAX - 18, 10, 20_000]), paused()));
    net.run_for(secs(1));
    assert!((1..MAX + 300).contains(&net[SERVER].hub.usage().unread_bytes));
    assert!(net[CLIENT].hub.usage().request_bytes <= 2 * MAX);
    for pair in pairs {
        let accepted = net.accepted(pair).unwrap();
        net[SERVER].hub.set_paused(accepted, false);
    }
    pairs.into_iter().for_each(|pair| net.assert_completes(pair));
    net.assert_nothing_held();
}

#[test]
fn a_peers_low_limit_cuts_batches_and_fails_only_a_message_that_is_over_it() {
    let mut net = Net::new(2, 1, |node, settings| {
        settings.session.max_message = if node == SERVER { 100 } else { 1 << 20 };
    });
    let session = net[CLIENT].hub.connect(super::net::address(SERVER)).unwrap();
    let fits = net.talk(session, Script::of(2000, &[82, 1, 30]), Script::default());
    let too_long = net.talk(session, Script::of(1, &[500]), Script::default());
    net.assert_completes(fits);
    net.run_to_end(too_long);
    let end = &net.opener(too_long).end;
    assert!(matches!(end, Some(Err((Cause::RequestTooLarge { limit: 82, .. }, _)))), "{end:?}");

    let open = net.talk(session, silent(), silent());
    let refused = net[CLIENT].hub.send(open.0, Message::Borrowed(&[0; 83])).unwrap_err();
    assert_eq!((refused.reason, refused.request.len()), (CallRefusal::TooLarge(82), 83));
}

#[test]
fn a_segment_that_overtakes_its_streams_opening_is_sent_again() {
    let (mut net, session) = Net::pair_with(|_, settings| settings.session.pack = false);
    net.lose_one(|frame| matches!(frame, Frame::Whole(whole) if RequestKind::of(whole.label) == RequestKind::STREAM));
    let pair = net.talk(session, Script::of(3, &[10]), Script::default());
    net.assert_completes(pair);
}

#[test]
fn the_final_reply_waits_behind_unread_messages_even_past_the_session() {
    let (mut net, session) = Net::pair();
    let answer = Script { finishes_early: true, ..Script::of(50, &[100]) };
    let pair = net.talk(session, Script { starts_paused: true, ..endless() }, answer);
    net.run_for(ms(100));
    assert_eq!(net[CLIENT].hub.check_send(pair.0), Err(CallRefusal::Closing));
    net[SERVER].hub.shut_down();
    net.run_until(|net| net[CLIENT].hub.is_empty());
    assert_eq!((net.opener(pair).received, &net.opener(pair).end), (0, &None));
    net[CLIENT].hub.set_paused(pair.0, false);
    net.run_to_end(pair);
    assert_eq!((net.opener(pair).received, &net.opener(pair).end), (50, &Some(Ok(Vec::new()))));
    net.assert_nothing_held();
}

#[test]
fn either_side_can_cancel_and_the_other_hears_even_if_it_is_paused() {
    for canceller in [CLIENT, SERVER] {
        let (mut net, session) = Net::pair();
        let script = || Script { starts_paused: true, ..endless() };
        let pair = net.talk(session, script(), script());
        net.run_for(ms(1));
        let id = [pair.0, net.accepted(pair).unwrap()][canceller];
        net[canceller].hub.cancel_stream(id);
        net.run_to_end(pair);
        let ends = [&net.opener(pair).end, &net.acceptor(pair).end];
        assert_eq!(*ends[canceller], Some(Err((Cause::Cancelled, true))));
        assert_eq!(*ends[1 - canceller], Some(Err((Cause::StreamCancelled, true))));
        net.assert_nothing_held();
    }
}

#[test]
fn a_stream_that_is_cancelled_before_it_leaves_did_not_run() {
    let (mut net, session) = Net::pair();
    let pair = net.talk(session, endless(), endless());
    net[CLIENT].hub.cancel_stream(pair.0);
    net.assert_nothing_held();
    assert_eq!(
        (&net.opener(pair).end, net.accepted(pair)),
        (&Some(Err((Cause::Cancelled, false))), None)
    );
}

#[test]
fn a_deadline_ends_a_stream_on_both_sides() {
    let (mut net, session) = Net::pair();
    let pair = net.try_talk(session, [silent(), silent()], (&[], Some(ms(30)))).unwrap();
    net.run_to_end(pair);
    assert_eq!(net.opener(pair).end, Some(Err((Cause::DeadlineExceeded, true))));
    assert_eq!(net.acceptor(pair).end, Some(Err((Cause::StreamCancelled, true))));
}

#[test]
fn a_graceful_close_lets_open_streams_finish_and_refuses_new_ones() {
    for closer in [CLIENT, SERVER] {
        let (mut net, session) = Net::pair();
        let pair = net.talk(session, Script::of(300, MIXED), Script::of(300, MIXED));
        net.run_until(|net| net.accepted(pair).is_some());
        net[closer].hub.shut_down();
        match net.try_talk(session, [endless(), endless()], (&[], None)) {
            Ok(late) => {
                net.run_to_end(late);
                let refused = (Cause::SessionEnded(CloseReason::PeerClosed), false);
                assert_eq!((closer, &net.opener(late).end), (SERVER, &Some(Err(refused))));
            }
            Err(refusal) => assert_eq!((closer, refusal), (CLIENT, CallRefusal::Closing)),
        }
        net.assert_completes(pair);
        net.run_until(|net| net[CLIENT].hub.is_empty() && net[SERVER].hub.is_empty());
    }
}

#[test]
fn a_shutdown_can_end_streams_and_still_let_calls_finish() {
    let (mut net, session) = Net::pair();
    let (pair, (call, _)) = (net.talk(session, endless(), endless()), net.start(session, HOLD, 8));
    net.run_for(ms(1));
    net[SERVER].hub.shut_down();
    net[SERVER].hub.end_streams();
    net.run_to_end(pair);
    let ended = |reason| Some(Err((Cause::SessionEnded(reason), true)));
    assert_eq!(net.opener(pair).end, ended(CloseReason::PeerClosed));
    assert_eq!(net.acceptor(pair).end, ended(CloseReason::Closed));
    net.release(SERVER);
    assert_eq!(net.finish(call), Outcome::Echoed(8));
    net.run_until(|net| net[SERVER].hub.is_empty());
}

#[test]
fn a_quiet_stream_lives_for_as_long_as_its_peer() {
    let (mut net, session) = Net::pair();
    let pair = net.talk(session, silent(), silent());
    net.run_for(secs(150));
    assert_eq!(net.opener(pair).end, None);
    net.filter = std::boxed::Box::new(|_| true);
    net.run_to_end(pair);
    let timed_out = Some(Err((Cause::SessionEnded(CloseReason::TimedOut(secs(2).into())), true)));
    assert_eq!((&net.opener(pair).end, &net.acceptor(pair).end), (&timed_out, &timed_out));
    net.assert_nothing_held();
}

#[test]
fn a_slow_handler_of_messages_does_not_silence_its_hub() {
    let (mut net, session) = Net::pair();
    net[SERVER].app.work = ms(5);
    let pair = net.talk(session, Script::of(2000, &[4]), Script::default());
    net.run_for(ms(100));
    let asked_at = net.now;
    net.echo(session, 8);
    assert!(net.now - asked_at < ms(20));
    net.assert_completes(pair);
    assert!(!net[CLIENT].app.events.iter().any(|event| matches!(event, Event::Closed(..))));
}

#[test]
fn a_hub_without_a_heap_opens_no_stream() {
    let (mut net, session) = Net::<super::net::Small>::pair_with(|_, _| {});
    let opened = net[CLIENT].hub.open_stream(session, 0, Headers::default(), None);
    assert_eq!(opened, Err(CallRefusal::Unsupported));
}
