//! Ending sessions on purpose.

use rondo::{CallError, CloseReason, Config, ConnectError, Event, Refusal, SessionRefusal};

use crate::sim::*;

#[test]
fn a_graceful_close_lets_open_calls_finish_and_refuses_new_ones() {
    for closer in [CLIENT, SERVER] {
        let (mut sim, forth) = Sim::plain();
        let back = sim.accepted(SERVER);
        let (near, far) = if closer == CLIENT { (forth, back) } else { (back, forth) };
        let incoming = sim.start_held(far, near.host);
        let outgoing = sim.start_echoes(near, &[32, 500_000]);
        sim[closer].endpoint.close(near.id);

        assert_eq!(sim.call(near, ECHO, "new"), Err(CallError::Refused(Refusal::Closed)));
        for len in [8, 50_000] {
            let outcome = sim.call(far, ECHO, pattern(len, 0));
            assert_eq!(ending(outcome), (CloseReason::PeerClosed, false));
        }
        sim.finish_echoes(&outgoing);
        sim.run_for(secs(10));
        sim[closer].app.held.pop().unwrap().reply("last");
        assert_eq!(sim.finish(incoming), Ok(b"last".into()));

        let started = sim.net.now();
        assert_eq!(
            [sim.end_of(near), sim.end_of(far)],
            [CloseReason::Closed, CloseReason::PeerClosed]
        );
        assert!(sim.net.now() - started < ms(1));
        assert_eq!(sim[closer].app.runs.len(), 1);
        assert_eq!(sim[CLIENT].endpoint.session_count() + sim[SERVER].endpoint.session_count(), 0);
        assert_eq!(sim.call(near, ECHO, "gone"), Err(CallError::Refused(Refusal::Closed)));
        sim.assert_nothing_held();
    }
}

#[test]
fn a_close_under_loss_tells_the_truth_about_each_call() {
    let mut refused = 0;
    for moment in 0..200 {
        let (mut sim, line) = Sim::plain();
        sim.net.set_faults(rough());
        let calls: Vec<_> = (0..30)
            .map(|seed| sim.start(line, ECHO, pattern(8 + 300 * seed, seed as u64)))
            .collect();
        sim.run_for(us(moment));
        sim[SERVER].endpoint.shut_down();
        let outcomes: Vec<_> = calls.into_iter().map(|call| sim.finish(call)).collect();
        sim.assert_nothing_held();
        for (outcome, seed) in outcomes.into_iter().zip(0..) {
            assert_eq!(outcome.is_ok(), sim[SERVER].app.runs.contains(&seed), "{outcome:?}");
            refused += usize::from(outcome.is_err_and(|error| !error.may_have_run()));
        }
        assert_eq!(sim[SERVER].endpoint.session_count(), 0);
    }
    assert!((100..5900).contains(&refused), "{refused}");
}

#[test]
fn both_sides_can_close_at_once() {
    let (mut sim, forth) = Sim::plain();
    for line in [forth, sim.accepted(SERVER)] {
        sim[line.host].endpoint.close(line.id);
    }
    sim.run_for(RTT * 2);
    assert_eq!([sim.end_of(forth), sim.end_of(sim.accepted(SERVER))], [CloseReason::Closed; 2]);
}

#[test]
fn a_session_closed_before_it_opens_still_carries_its_calls() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    for lens in [&[][..], &[32, 50_000]] {
        let line = sim.connect(CLIENT, SERVER);
        let calls = sim.start_echoes(line, lens);
        sim[CLIENT].endpoint.close(line.id);
        sim.finish_echoes(&calls);
        assert_eq!(sim.end_of(line), CloseReason::Closed);
        assert_eq!(sim[SERVER].endpoint.session_count(), 0);
    }
}

#[test]
fn a_close_ends_even_if_the_peer_is_dead() {
    let (mut sim, line) = Sim::plain();
    sim.kill(SERVER);
    sim[CLIENT].endpoint.close(line.id);
    assert!(sim.run_until(|sim| sim[CLIENT].endpoint.session_count() == 0) < ms(100));
}

#[test]
fn an_abort_fails_the_open_calls_of_both_sides() {
    let (mut sim, forth) = Sim::plain();
    let back = sim.accepted(SERVER);
    let (running, incoming) = (sim.start_held(forth, SERVER), sim.start_held(back, CLIENT));
    let unsent = sim.start(forth, ECHO, "unsent");
    sim[CLIENT].endpoint.abort(forth.id);
    assert_eq!(ending(sim.finish(running)), (CloseReason::Aborted, true));
    assert_eq!(ending(sim.finish(unsent)), (CloseReason::Aborted, false));
    assert_eq!(ending(sim.finish(incoming)), (CloseReason::PeerAborted, true));
    sim.run_for(RTT);
    for side in [CLIENT, SERVER] {
        let responder = sim[side].app.held.pop().unwrap();
        assert!(sim[side].app.events.contains(&Event::Abandoned(responder.id())));
    }
    sim.assert_nothing_held();
    assert_eq!(sim[SERVER].app.runs.len(), 1);
}

#[test]
fn an_endpoint_that_shuts_down_takes_no_new_session() {
    let (mut sim, line) = Sim::plain();
    let call = sim.start_held(line, SERVER);
    sim[SERVER].endpoint.shut_down();
    let client = sim.addr(CLIENT);
    assert_eq!(sim[SERVER].endpoint.connect(client), Err(ConnectError::ShuttingDown));
    let late = sim.connect(CLIENT, SERVER);
    assert_eq!(sim.end_of(late), CloseReason::Refused(SessionRefusal::Closing));
    sim[SERVER].app.held.pop().unwrap().reply("done");
    sim.finish(call).unwrap();
    sim.run_until(|sim| sim[SERVER].endpoint.session_count() == 0);
}

#[test]
fn a_dropped_endpoint_tells_its_peers() {
    let (mut sim, line) = Sim::plain();
    let call = sim.start_held(line, SERVER);
    drop(sim.take(SERVER));
    assert_eq!(ending(sim.finish(call)), (CloseReason::PeerAborted, true));
    assert!(sim.took(call) < RTT * 2);
}
