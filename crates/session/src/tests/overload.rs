//! Slow inline handlers, and the deadlines that travel with calls.

use std::boxed::Box;
use std::vec::Vec;

use packet_codec::wire::{Frame, Status};
use rtt_clock::{Instant, Nanos};

use super::app::{ECHO, Outcome, SPIN, Tag};
use super::net::{CLIENT, Net, SERVER, Small, address};
use super::{ms, secs};
use crate::hub::{Cause, SessionId, Triage, Waiting};

fn start_timed(net: &mut Net, session: SessionId, method: u16, len: usize, timeout: Nanos) -> Tag {
    let (tag, call) = net.start(session, method, len);
    net[CLIENT].hub.set_timeout(call, timeout);
    tag
}

fn is_refusal(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Failed { cause: Cause::Answered(label), may_have_run: false }
        if label.status == Status::OVERLOADED)
}

#[test]
fn a_long_backlog_silences_nobody_and_runs_in_order() {
    for (work, calls, len) in
        [(ms(10), 500, 8), (ms(500), 12, 8), (ms(100), 50, 1000), (ms(100), 50, 9000)]
    {
        let mut net: Net = Net::new(3, 1, |_, _| {});
        let session = net.open(CLIENT, SERVER);
        net[SERVER].app.work = work;
        let tags = Vec::from_iter((0..calls).map(|_| net.start(session, SPIN, len).0));
        net.run_for(work * 3);

        // A newcomer gets its turn after one or two of the others' requests.
        let (newcomer, started) = (net[2].hub.connect(address(SERVER)).unwrap(), net.now);
        let (tag, _) = net.try_start((2, newcomer), ECHO, 8).unwrap();
        net.run_until(|net| net[2].app.outcomes.contains_key(&tag));
        assert_eq!(net[2].app.outcomes[&tag], Outcome::Echoed(8));
        assert!(net.now - started <= work * 4, "{:?} of {work:?}", net.now - started);

        tags.iter().for_each(|&tag| assert_eq!(net.finish(tag), Outcome::Echoed(len)));
        net[SERVER].app.runs.retain(|&run| run != tag);
        assert_eq!(net[SERVER].app.runs, tags);
        net.assert_nothing_held();
    }
}

#[test]
fn a_method_that_turns_slow_is_noticed_within_sixteen_calls() {
    let (mut net, session) = Net::pair();
    let quick = Vec::from_iter((0..100).map(|_| net.start(session, SPIN, 8).0));
    quick.into_iter().for_each(|tag| _ = net.finish(tag));
    net[SERVER].app.work = ms(100);
    let slow = Vec::from_iter((0..60).map(|_| net.start(session, SPIN, 8).0));
    slow.into_iter().for_each(|tag| assert_eq!(net.finish(tag), Outcome::Echoed(8)));
}

#[test]
fn a_quick_method_does_not_vouch_for_another() {
    let mut net: Net = Net::new(2, 1, |_, _| {});
    let session = net.open(CLIENT, SERVER);
    for method in [SPIN + 32, SPIN + 64, SPIN + 256] {
        let tag = net.start(session, method, 8).0;
        net.finish(tag);
    }
    net[SERVER].app.work = ms(500);
    let slow = Vec::from_iter((0..20).map(|_| net.start(session, SPIN, 8).0));
    slow.into_iter().for_each(|tag| assert_eq!(net.finish(tag), Outcome::Echoed(8)));
}

#[test]
fn a_backlog_works_without_an_allocator() {
    let (mut net, session) = Net::<Small>::pair_with(|_, _| {});
    net[SERVER].app.work = ms(900);
    for (tag, len) in [8, 90, 91, 4000].map(|len| (net.start(session, SPIN, len).0, len)) {
        assert_eq!(net.finish(tag), Outcome::Echoed(len));
    }
    net.assert_nothing_held();
}

#[test]
fn no_request_of_the_backlog_runs_once_its_caller_has_gone() {
    for aborts in [false, true] {
        let (mut net, session) = Net::pair();
        net[SERVER].app.work = ms(10);
        let calls = Vec::from_iter((0..60).map(|index| net.start(session, SPIN, 8 + index * 5).1));
        net.run_for(ms(45));
        let ran = net[SERVER].app.runs.len();
        match aborts {
            true => net[CLIENT].hub.abort(session),
            false => calls.into_iter().for_each(|call| net[CLIENT].hub.cancel(call)),
        }
        net.assert_nothing_held();
        assert!(
            net[SERVER].app.runs.len() <= ran + 1,
            "{} after {ran}",
            net[SERVER].app.runs.len()
        );
    }
}

#[test]
fn a_close_waits_for_the_backlog() {
    let (mut net, session) = Net::pair();
    net[SERVER].app.work = ms(10);
    let tags = Vec::from_iter((0..20).map(|_| net.start(session, SPIN, 8).0));
    net.run_for(ms(15));
    net[SERVER].hub.shut_down();
    tags.into_iter().for_each(|tag| assert_eq!(net.finish(tag), Outcome::Echoed(8)));
}

#[test]
fn a_handler_learns_the_deadline_of_a_request_of_any_size_also_after_a_loss() {
    for len in [8, 1390, 1391, 1398, 1399, 1420, 100_000] {
        for is_open in [false, true] {
            let mut net: Net = Net::new(2, 1, |_, _| {});
            let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
            net.run_for(if is_open { ms(1) } else { Nanos::ZERO });
            net.lose_one(|frame| matches!(frame, Frame::Deadline(_)));
            let (deadline, tag) =
                (net.now + secs(3), start_timed(&mut net, session, ECHO, len, secs(3)));
            assert_eq!(net.finish(tag), Outcome::Echoed(len));
            let told = net[SERVER].app.deadlines[&tag];
            assert!((deadline..deadline + Nanos::from_micros(10)).contains(&told), "{len}");
            // The slot's next call has none.
            net.echo(session, len);
            assert_eq!(net[SERVER].app.deadlines.len(), 1);
        }
    }
}

#[test]
fn a_timeout_too_long_for_the_wire_is_no_deadline() {
    let (mut net, session) = Net::pair();
    let tag = start_timed(&mut net, session, ECHO, 8, secs(100_000));
    assert_eq!(net.finish(tag), Outcome::Echoed(8));
    assert!(net[SERVER].app.deadlines.is_empty());
}

#[test]
fn no_request_starts_that_could_not_end_in_time_even_if_no_cancellation_comes() {
    let (mut net, session) = Net::pair();
    net.filter = Box::new(|packet| packet.has(|frame| matches!(frame, Frame::Cancel(_))));
    net[SERVER].app.work = ms(10);
    let tags = Vec::from_iter((0..50).map(|_| start_timed(&mut net, session, SPIN, 8, ms(95))));
    let outcomes = Vec::from_iter(tags.into_iter().map(|tag| net.finish(tag)));
    net.run_for(secs(1));
    assert_eq!((&outcomes[..9], net[SERVER].app.runs.len()), (&[Outcome::Echoed(8); 9][..], 9));
    assert!(outcomes[9..].iter().all(is_refusal), "{outcomes:?}");
}

#[test]
fn ten_times_the_capacity_keeps_the_goodput_and_leaves_no_queue_behind() {
    for (work, timeout) in [(ms(10), ms(35)), (ms(10), ms(500)), (ms(2), ms(20))] {
        let (mut net, session) = Net::pair();
        net[SERVER].app.work = work;
        for _ in 0..3000 {
            start_timed(&mut net, session, SPIN, 8, timeout);
            net.run_for(work / 10);
        }
        let served =
            net[CLIENT].app.outcomes.values().filter(|&&outcome| outcome == Outcome::Echoed(8));
        let served = served.count();
        assert!(served >= 285, "{served} of 300 with {work:?} and {timeout:?}");
        net.run_for(work * 4 + ms(5));
        let (tag, started) = (net.start(session, SPIN, 8).0, net.now);
        assert!(net.finish(tag) == Outcome::Echoed(8) && net.now - started < work + ms(1));
    }
}

/// A caller that cancels can reuse the slot before the backlog has come to it. That must hide
/// neither the waste nor the stale requests behind it.
#[test]
fn callers_that_give_up_and_call_again_at_once_are_refused_early() {
    for sessions in [1, 4] {
        let mut net: Net = Net::new(2, 1, |_, _| {});
        let sessions = Vec::from_iter((0..sessions).map(|_| net.open(CLIENT, SERVER)));
        net[SERVER].app.work = ms(10);
        for &session in sessions.iter().cycle().take(3000) {
            start_timed(&mut net, session, SPIN, 8, ms(1000));
            net.run_for(ms(1));
        }
        let outcomes = net[CLIENT].app.outcomes.values();
        let refused = outcomes.filter(|outcome| is_refusal(outcome)).count();
        assert!(refused > 2400, "{refused} with {} sessions", sessions.len());
    }
}

fn at(millis: u64) -> Instant {
    Instant::ZERO + ms(millis)
}

const PATIENT: Waiting = Waiting { method: 1, since: Instant::ZERO, deadline: Instant::MAX };

#[test]
fn only_waste_that_lasts_is_overload() {
    let mut triage = Triage::new(4);
    // One caller leaves with all its calls, however slowly that comes to light.
    (0..1000).for_each(|_| triage.note_waste(PATIENT, 40, at(10)));
    assert_eq!(triage.refusal(PATIENT, 1000, at(5000)), None);
    (0..100).for_each(|_| triage.note_served(PATIENT));
    // A fifth of the calls are cancelled, for a long time.
    for millis in 0..1000 {
        triage.note_waste(PATIENT, 40, at(millis));
        (0..4).for_each(|_| triage.note_served(PATIENT));
        assert!(!triage.is_shedding(at(millis)));
    }
    (1000..1101).for_each(|millis| triage.note_waste(PATIENT, 40, at(millis)));
    assert_eq!(triage.refusal(PATIENT, 8, at(1101)), Some(Status::OVERLOADED));
    assert_eq!(triage.refusal(PATIENT, 7, at(1101)), None, "it is among the freshest");
    assert_eq!(triage.refusal(Waiting { since: at(1100), ..PATIENT }, 8, at(1101)), None);

    let mut rested = triage.clone();
    rested.note_idle(at(1300));
    assert!(!rested.is_shedding(at(1300)) && triage.is_shedding(at(1300)));
}

#[test]
fn a_few_cancellations_cost_a_long_queue_nothing() {
    let (mut net, session) = Net::pair();
    net[SERVER].app.work = ms(50);
    let calls = Vec::from_iter((0..200).map(|_| net.start(session, SPIN, 8)));
    for &(_, call) in &calls[180..] {
        net.run_for(ms(30));
        net[CLIENT].hub.cancel(call);
    }
    calls[..180].iter().for_each(|&(tag, _)| assert_eq!(net.finish(tag), Outcome::Echoed(8)));
}

/// Forty callers each wait for one call after another, with this timeout. Meanwhile a crowd comes
/// for a moment, and gives up. Says when the last of the forty was refused, from that moment.
fn last_refusal_after_a_crowd(timeout: Option<Nanos>, crowd_has_deadlines: bool) -> Option<Nanos> {
    let (mut net, session) = Net::pair();
    net[SERVER].app.work = ms(10);
    let start = |net: &mut Net| match timeout {
        Some(timeout) => start_timed(net, session, SPIN, 8, timeout),
        None => net.start(session, SPIN, 8).0,
    };
    let mut open = Vec::from_iter((0..40).map(|_| start(&mut net)));
    let (mut crowd, mut last_refusal) = (Vec::new(), None);
    for millis in 0..7000 {
        if millis < 200 && crowd_has_deadlines {
            start_timed(&mut net, session, SPIN, 8, ms(50));
        } else if millis < 200 {
            crowd.push(net.start(session, SPIN, 8).1);
        }
        if let Some(&call) = crowd.get(usize::wrapping_sub(millis, 50)) {
            net[CLIENT].hub.cancel(call);
        }
        net.run_for(ms(1));
        for tag in &mut open {
            if let Some(outcome) = net[CLIENT].app.outcomes.get(tag) {
                last_refusal = is_refusal(outcome).then(|| ms(millis as u64)).or(last_refusal);
                *tag = start(&mut net);
            }
        }
    }
    last_refusal
}

#[test]
fn shedding_ends_although_those_that_it_refuses_call_again_at_once() {
    for (timeout, has_deadlines) in [(None, false), (Some(secs(1)), true)] {
        let last = last_refusal_after_a_crowd(timeout, has_deadlines).unwrap();
        assert!(last < secs(3), "{last:?} with {timeout:?}");
    }
}

#[test]
fn hasty_callers_get_no_patient_one_refused() {
    assert_eq!(last_refusal_after_a_crowd(None, true), None);
    assert_eq!(last_refusal_after_a_crowd(Some(secs(600)), true), None);
}

#[test]
fn a_request_is_too_late_only_by_its_own_methods_shortest_run() {
    let mut triage = Triage::new(1);
    [500, 50, 900].into_iter().for_each(|millis| triage.note_run_time(1, ms(millis)));
    let request = Waiting { method: 1, since: at(0), deadline: at(100) };
    assert_eq!(triage.refusal(request, 0, at(49)), None);
    assert_eq!(triage.refusal(request, 0, at(51)), Some(Status::OVERLOADED));
    assert_eq!(triage.refusal(request, 0, at(100)), Some(Status::EXPIRED));
    assert_eq!(triage.refusal(Waiting { method: 17, ..request }, 0, at(99)), None);
    assert_eq!(triage.refusal(Waiting { deadline: at(10), ..request }, 0, at(1)), None);
    // The method has become slower for good.
    (0..16).for_each(|_| triage.note_run_time(1, ms(80)));
    assert_eq!(triage.refusal(request, 0, at(21)), Some(Status::OVERLOADED));
}
