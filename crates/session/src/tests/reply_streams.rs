//! Calls that are answered with a stream.

use std::vec::Vec;

use packet_codec::wire::{Frame, RequestKind};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::app::{HOLD, Outcome, Reaction, Tag};
use super::headers::block;
use super::net::{CLIENT, Faults, Net, SERVER, Small, TestHost};
use super::talk::{Script, Talk};
use super::{ms, secs};
use crate::hub::{CallId, Cause, Message, SessionId, StreamId};
use crate::{CloseReason, Heap};

/// A call that the server holds.
#[derive(Clone, Copy)]
struct Held(Tag, CallId);

fn sending(count: u64, lens: &[usize]) -> Script {
    Script { finishes_early: true, ..Script::of(count, lens) }
}

fn silent() -> Script {
    Script { stays_open: true, ..Script::default() }
}

impl<H: TestHost> Net<H> {
    /// Its caller takes a stream.
    fn hold_call(&mut self, session: SessionId, len: usize) -> Held {
        let (tag, call) = self.start(session, HOLD, len);
        self[CLIENT].app.talks.replies.insert(tag, None);
        self.run_until(|net| net[SERVER].app.runs.contains(&tag));
        Held(tag, call)
    }

    /// Answers the newest held call. If that cannot have a stream, it is held again.
    fn stream_back(&mut self, script: Script) -> Option<StreamId> {
        let node = &mut self[SERVER];
        let (deferred, body) = node.app.held.pop().unwrap();
        let answered = node.hub.respond_with_stream(deferred, HOLD);
        let stream = answered.map_err(|deferred| node.app.held.push((deferred, body))).ok()?;
        let talk = Talk { script, headers: block(1, 20), ..Talk::default() };
        node.app.talks.begin(&mut node.hub, stream, talk);
        Some(stream)
    }

    fn reader(&self, Held(tag, _): Held) -> Option<&Talk> {
        let talks = &self[CLIENT].app.talks;
        talks.replies[&tag].map(|stream| &talks.all[&stream])
    }

    #[track_caller]
    fn read_to_end(&mut self, call: Held) -> &Talk {
        self.run_until(|net| net.reader(call).is_some_and(|talk| talk.end.is_some()));
        assert_eq!(self[CLIENT].app.outcomes.get(&call.0), None, "the call ended twice");
        self.reader(call).unwrap()
    }

    #[track_caller]
    fn assert_reads(&mut self, call: Held, count: u64) {
        let talk = self.read_to_end(call);
        assert_eq!((talk.received, &talk.end), (count, &Some(Ok(block(1, 20)))));
    }
}

#[test]
fn the_messages_and_the_trailers_come_in_place_of_the_reply() {
    for (len, count) in [(8, 0), (8, 1), (8, 3000), (200_000, 50)] {
        let (mut net, session) = Net::pair();
        let call = net.hold_call(session, len);
        net.stream_back(sending(count, &[0, 40, 9000, 70_000])).unwrap();
        net.assert_reads(call, count);
        net.assert_nothing_held();
    }
}

#[test]
fn each_call_gets_its_own_messages_once_whatever_the_network_does() {
    for seed in 0..60 {
        let rng = &mut Pcg64Mcg::seed_from_u64(seed);
        let mut net = Net::<Heap>::new(2, seed, |_, settings| settings.session.slots = 4);
        let session = net.open(CLIENT, SERVER);
        let [loss, duplication, reordering] = [(); 3].map(|()| rng.random_range(0.0..0.15));
        net.faults = Faults { loss, duplication, reordering };
        // Each round reuses the slots of the last, whose late segments must find no call.
        for _ in 0..3 {
            let mut calls = Vec::new();
            for _ in 0..4 {
                let (call, count) =
                    (net.hold_call(session, 8 << (seed % 12)), rng.random_range(0..20));
                net.stream_back(sending(count, &[(1 << rng.random_range(0..15)) - 1])).unwrap();
                calls.push((call, count));
            }
            let (cancelled, _) = calls.pop().unwrap();
            net[CLIENT].hub.cancel(cancelled.1);
            calls.into_iter().for_each(|(call, count)| net.assert_reads(call, count));
            net.run_until(|net| {
                let has_completed = net[CLIENT].app.outcomes.contains_key(&cancelled.0);
                has_completed != net.reader(cancelled).is_some_and(|talk| talk.end.is_some())
            });
        }
        net.replay_all();
        net.faults = Faults::default();
        net.assert_nothing_held();
    }
}

#[test]
fn a_caller_that_takes_no_stream_gets_one_failure_and_the_callee_is_told() {
    let (mut net, session) = Net::pair();
    let call = net.hold_call(session, 8);
    net[CLIENT].app.talks.replies.clear();
    let stream = net.stream_back(sending(u64::MAX, &[1000])).unwrap();
    assert_eq!(
        net.finish(call.0),
        Outcome::Failed { cause: Cause::UnwantedStream, may_have_run: true }
    );
    net.assert_nothing_held();
    assert_eq!(net[SERVER].app.talks.all[&stream].end, Some(Err((Cause::StreamCancelled, true))));
}

#[test]
fn the_calls_deadline_and_its_cancellation_are_the_streams() {
    for cause in [Cause::DeadlineExceeded, Cause::Cancelled] {
        let (mut net, session) = Net::pair();
        let call = net.hold_call(session, 8);
        net[CLIENT].hub.set_timeout(call.1, ms(30));
        let stream = net.stream_back(silent()).unwrap();
        net.run_until(|net| net.reader(call).is_some());
        if cause == Cause::Cancelled {
            net[CLIENT].hub.cancel(call.1);
        }
        assert_eq!(net.read_to_end(call).end, Some(Err((cause, true))));
        net.assert_nothing_held();
        assert_eq!(
            net[SERVER].app.talks.all[&stream].end,
            Some(Err((Cause::StreamCancelled, true)))
        );
    }
}

#[test]
fn a_cancellation_that_overtakes_the_first_segment_completes_the_call() {
    let (mut net, session) = Net::<Heap>::pair_with(|_, settings| settings.session.pack = false);
    let call = net.hold_call(session, 8);
    net.lose_one(|frame| matches!(frame, Frame::Whole(whole) if RequestKind::of(whole.label) == RequestKind::SEGMENT));
    let stream = net.stream_back(silent()).unwrap();
    net.run_for(rtt_clock::Nanos::from_micros(1));
    net[SERVER].hub.cancel_stream(stream);
    assert_eq!(
        net.finish(call.0),
        Outcome::Failed { cause: Cause::StreamCancelled, may_have_run: true }
    );
    net.replay_all();
    assert!(net.reader(call).is_none());
    net.assert_nothing_held();
}

#[test]
fn a_session_that_is_closing_still_lets_a_stream_answer_its_last_call() {
    for closer in [CLIENT, SERVER] {
        let (mut net, session) = Net::pair();
        let call = net.hold_call(session, 8);
        net[closer].hub.shut_down();
        net.run_for(secs(1));
        net.stream_back(sending(300, &[5000])).unwrap();
        net.assert_reads(call, 300);
        net.run_until(|net| net[CLIENT].hub.is_empty() && net[SERVER].hub.is_empty());
    }
}

#[test]
fn the_handler_may_abort_the_session_as_the_stream_begins() {
    let (mut net, session) = Net::pair();
    let call = net.hold_call(session, 8);
    net[CLIENT].app.reaction = Some(Reaction::AbortAll);
    net.stream_back(sending(5, &[10])).unwrap();
    assert_eq!(
        net.read_to_end(call).end,
        Some(Err((Cause::SessionEnded(CloseReason::Aborted), true)))
    );
    net.assert_nothing_held();
}

#[test]
fn the_caller_sends_nothing() {
    let (mut net, session) = Net::pair();
    let call = net.hold_call(session, 8);
    net.stream_back(silent()).unwrap();
    net.run_until(|net| net.reader(call).is_some());
    let stream = net[CLIENT].app.talks.replies[&call.0].unwrap();
    assert!(net[CLIENT].hub.send(stream, Message::Borrowed(b"more")).is_err());
}

#[test]
fn a_caller_at_its_limit_of_streams_still_takes_the_answers_to_its_calls() {
    let (mut net, session) = Net::<Heap>::pair_with(|node, settings| {
        settings.max_deferred = if node == CLIENT { 2 } else { 10 };
    });
    for _ in 0..2 {
        net.hold_call(session, 8);
        net.stream_back(silent()).unwrap();
    }
    let third = net.hold_call(session, 8);
    net.stream_back(sending(3, &[10])).unwrap();
    net.assert_reads(third, 3);
}

#[test]
fn a_caller_that_has_gone_or_has_no_streams_gets_none() {
    let (mut net, session) = Net::pair();
    let call = net.hold_call(session, 8);
    net[CLIENT].hub.cancel(call.1);
    net.run_for(ms(1));
    assert_eq!(net.stream_back(silent()), None);
    net.release(SERVER);
    net.assert_nothing_held();

    let (mut net, session) = Net::<Small>::pair_with(|_, _| {});
    let call = net.hold_call(session, 8);
    assert_eq!(net.stream_back(silent()), None);
    net.release(SERVER);
    assert_eq!(net.finish(call.0), Outcome::Echoed(8));
}
