//! The ways in which a call is answered, passed on or given up.

use rondo::{AppError, Bytes, CallError, Config, Event, Method, Reply};
use rondo_netsim::Verdict;

use crate::sim::*;

#[test]
fn deferred_replies_complete_in_any_order() {
    let (mut sim, line) = Sim::plain();
    let calls = [(); 3].map(|()| sim.start_held(line, SERVER));
    // A handler may take far longer than the peer timeout, so long as its endpoint is polled.
    sim.run_for(secs(90));
    assert!(!calls.iter().any(|&call| sim.is_done(call)));

    let server = &mut sim[SERVER];
    server.endpoint.respond(server.app.held.pop().unwrap(), "third");
    let (second, first) = (server.app.held.pop().unwrap(), server.app.held.pop().unwrap());
    assert_eq!(sim.finish(calls[2]), Ok(b"third".into()));
    // This one has to wake the endpoint by itself.
    let sent = sim.net.now();
    std::thread::spawn(|| first.reply(pattern(100_000, 1))).join().unwrap();
    assert_eq!(sim.finish(calls[0]), Ok(pattern(100_000, 1)));
    assert!(sim.net.now() - sent < ms(1));
    second.reply("second");
    assert_eq!(sim.finish(calls[1]), Ok(b"second".into()));
    assert_eq!(sim[SERVER].app.runs.len(), 3);
    sim.assert_nothing_held();
}

#[test]
fn a_deferred_reply_that_is_lost_is_sent_again() {
    for seed in 0..50 {
        let (mut sim, line) = Sim::plain();
        sim.net.set_faults(rough());
        sim.echo_together(line, &vec![8; seed]);
        let call = sim.start_held(line, SERVER);
        sim.run_for(us(10 * seed as u64));
        sim[SERVER].app.held.pop().unwrap().reply("late");
        assert_eq!(sim.finish(call), Ok(b"late".into()));
        assert!(sim.took(call) < ms(20));
    }
}

#[test]
fn a_responder_given_to_another_endpoint_still_answers_its_own_caller() {
    let (mut sim, line) = Sim::plain();
    let call = sim.start_held(line, SERVER);
    let responder = sim[SERVER].app.held.pop().unwrap();
    sim[CLIENT].endpoint.respond(responder, "astray");
    assert_eq!(sim.finish(call), Ok(b"astray".into()));
    sim.assert_nothing_held();
}

#[test]
fn a_dropped_responder_or_an_ignored_request_fails_its_call() {
    let (mut sim, line) = Sim::plain();
    let call = sim.start_held(line, SERVER);
    sim[SERVER].app.held.clear();
    assert_eq!(sim.finish(call), Err(CallError::Unanswered));
    for len in [8, 50_000] {
        assert_eq!(sim.call(line, IGNORE, pattern(len, 0)), Err(CallError::Unanswered));
    }
    assert!(CallError::Unanswered.may_have_run());
    sim.assert_nothing_held();
}

#[test]
fn application_errors_are_apart_from_the_others() {
    let (mut sim, line) = Sim::plain();
    for detail in [0, 20, 50_000].map(|len| pattern(len, 0)) {
        let error = sim.call(line, FAIL, &detail).unwrap_err();
        assert!(error.may_have_run() && error == CallError::Application(AppError::new(7, detail)));
    }
    let error = sim.call(line, Method(999), pattern(5000, 0)).unwrap_err();
    assert!(!error.may_have_run() && error == CallError::NoSuchMethod(Method(999)));

    let call = sim.start_held(line, SERVER);
    sim[SERVER].app.held.pop().unwrap().reply(Reply::overloaded());
    let error = sim.finish(call).unwrap_err();
    assert!(!error.may_have_run() && error == CallError::Overloaded);
    sim.assert_nothing_held();
}

#[test]
fn a_nested_call_goes_onward_or_back_to_its_caller() {
    let (mut sim, line) = Sim::plain();
    let third = sim.add(Config::default());
    sim.net.set_faults(rough());
    for (next_hop, runner) in [(None, CLIENT), (Some(sim.connect(SERVER, third).id), third)] {
        sim[SERVER].app.next_hop = next_hop;
        let requests = [0, 32, 5000, 300_000].map(|len| pattern(len, len as u64));
        let calls = requests.each_ref().map(|request| sim.start(line, RELAY, request));
        assert!(calls.map(|call| sim.finish(call)) == requests.map(Ok));
        assert_eq!(sim[runner].app.runs.len(), 4);
    }
    sim.assert_nothing_held();
}

#[test]
fn both_ends_of_one_session_call_at_once() {
    for faults in [Default::default(), rough()] {
        let (mut sim, forth) = Sim::plain();
        let back = sim.accepted(SERVER);
        sim.net.set_faults(faults);
        for lens in [[32].repeat(500), [0, 1400, 9000, 400_000].repeat(5), vec![8]] {
            for calls in [forth, back].map(|line| sim.start_echoes(line, &lens)) {
                sim.finish_echoes(&calls);
            }
        }
        sim.assert_nothing_held();
        assert_eq!([CLIENT, SERVER].map(|side| sim[side].app.runs.len()), [521; 2]);
    }
}

#[test]
fn one_shared_buffer_goes_to_several_peers_without_a_copy() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    let peers = [SERVER, sim.add(Config::default()), sim.add(Config::default())];
    let shared = Bytes::from(pattern(500_000, 0));
    let calls = peers.map(|peer| {
        let line = sim.connect(CLIENT, peer);
        sim.start(line, ECHO, shared.clone())
    });
    assert!(!shared.is_unique() && sim[CLIENT].endpoint.stats().request_bytes <= shared.len());
    for call in calls {
        assert!(sim.finish(call).unwrap() == shared);
    }
    assert!(shared.is_unique());
}

#[test]
fn a_deadline_ends_its_call_on_time_and_the_server_is_told() {
    for timeout in [us(50), us(1100), ms(30), ms(600), secs(70)] {
        let (mut sim, line) = Sim::plain();
        // It counts from the call, not from the last poll before it.
        sim.run_for(ms(700));
        let call = sim.try_start(line, HOLD, "slow", Some(timeout)).unwrap();
        let error = sim.finish(call).unwrap_err();
        assert!(matches!(error, CallError::DeadlineExceeded { may_have_run: true, .. }));
        assert!((timeout..timeout + us(1)).contains(&sim.took(call)), "{:?}", sim.took(call));

        sim.run_for(RTT);
        let responder = sim[SERVER].app.held.pop().unwrap();
        assert_eq!(sim[SERVER].app.events.last(), Some(&Event::Abandoned(responder.id())));
        assert!(!sim[SERVER].endpoint.is_awaited(responder.id()));
        responder.reply("too late");
        sim.assert_nothing_held();
    }
}

#[test]
fn a_deadline_that_passes_before_anything_is_sent_says_so() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    sim.net.pause(SERVER, ms(10));
    let line = sim.connect(CLIENT, SERVER);
    let call = sim.try_start(line, ECHO, "early", Some(ms(1))).unwrap();
    let error = sim.finish(call).unwrap_err();
    assert!(matches!(error, CallError::DeadlineExceeded { may_have_run: false, .. }));
    sim.assert_nothing_held();
    assert!(sim[SERVER].app.runs.is_empty());
}

#[test]
fn a_stale_deadline_cancellation_or_responder_spares_the_next_call_in_the_slot() {
    let (mut sim, line) = Sim::plain();
    let met = sim.try_start(line, ECHO, "quick", Some(ms(1))).unwrap();
    sim.finish(met).unwrap();
    let cancelled = sim.start_held(line, SERVER);
    sim[CLIENT].endpoint.cancel(cancelled.id);
    sim.finish(cancelled).unwrap_err();

    let next = sim.start_held(line, SERVER);
    sim[CLIENT].endpoint.cancel(met.id);
    sim[CLIENT].endpoint.cancel(cancelled.id);
    sim[SERVER].app.held.remove(0).reply("stale");
    sim.run_for(ms(10));
    sim[SERVER].app.held.remove(0).reply("fresh");
    assert_eq!(sim.finish(next), Ok(b"fresh".into()));
    sim.assert_nothing_held();
}

#[test]
fn a_call_cancelled_at_any_moment_completes_once_and_frees_both_sides() {
    for (len, faults) in [(32, Default::default()), (60_000, Default::default()), (60_000, rough())]
    {
        let (mut sim, line) = Sim::plain();
        sim.net.set_faults(faults);
        let mut kinds = [0; 3];
        for moment in (0..100).map(|step| us(step * step / 4)) {
            let (request, ran) = (pattern(len, 0), sim[SERVER].app.runs.len());
            let call = sim.start(line, ECHO, &request);
            if moment > us(0) {
                sim.run_for(moment);
            }
            sim[CLIENT].endpoint.cancel(call.id);
            sim[CLIENT].endpoint.cancel(call.id);
            let outcome = sim.finish(call);
            sim.run_for(ms(100));
            let (runs, stats) = (sim[SERVER].app.runs.len() - ran, sim[SERVER].endpoint.stats());
            assert_eq!((stats.request_bytes, stats.reply_bytes), (0, 0), "at {moment:?}");
            match outcome {
                Ok(reply) if reply == request && runs == 1 => kinds[0] += 1,
                Err(CallError::Cancelled { may_have_run, .. }) if runs <= may_have_run.into() => {
                    kinds[1 + usize::from(may_have_run)] += 1;
                }
                other => panic!("at {moment:?}, {runs} runs and {other:?}"),
            }
        }
        assert!(!kinds.contains(&0), "{kinds:?}");
        sim.assert_nothing_held();
    }
}

#[test]
fn a_cancellation_that_overtakes_its_request_keeps_it_from_running() {
    let (mut sim, line) = Sim::plain();
    let mut fate = Some(Verdict::Delay(us(50)));
    sim.net.set_filter(move |_| fate.take().unwrap_or(Verdict::Pass));
    let call = sim.start(line, ECHO, "overtaken");
    sim.run_for(us(1));
    sim[CLIENT].endpoint.cancel(call.id);
    assert!(sim.finish(call).unwrap_err().may_have_run());
    sim.assert_nothing_held();
    assert!(sim[SERVER].app.runs.is_empty());
}
