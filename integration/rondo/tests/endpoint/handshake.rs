//! Opening a session, and being refused one.

use std::time::Duration;

use packet_codec::wire::Frame;
use rondo::{CloseReason, Config, ConnectError, Event, SessionRefusal};
use rondo_netsim::Verdict;

use crate::sim::*;

fn pair() -> Sim {
    Sim::pair(Config::default(), Config::default())
}

#[test]
fn the_first_request_leaves_after_one_round_trip() {
    let mut sim = pair();
    let (tap, line) = (sim.tap(), sim.connect(CLIENT, SERVER));
    assert!(sim.echo(line, 32) < RTT * 2);
    let tap = tap.borrow();
    let frames: Vec<Vec<_>> = tap.iter().map(|seen| seen.frames().collect()).collect();
    let [connect, challenge, confirm, reply] = &frames[..] else { panic!("{frames:#?}") };
    assert!(matches!(connect[..], [Frame::Connect(_)]));
    assert!(matches!(challenge[..], [Frame::Challenge(_)]));
    assert!(matches!(confirm[..], [Frame::Confirm(_), Frame::Whole(_)]));
    assert!(matches!(reply[..], [Frame::Ack(_), Frame::Whole(_)]));
    assert_eq!(sim[CLIENT].app.events, [Event::Connected(line.id)]);
    assert_eq!(sim[SERVER].endpoint.peer(sim.accepted(SERVER).id), Some(sim.addr(CLIENT)));
}

#[test]
fn one_session_results_whatever_befalls_each_handshake_packet() {
    let delays = [us(0), us(10), ms(3), secs(1), secs(30)];
    let fates = delays.map(Verdict::Delay).into_iter().chain(delays.map(Verdict::Duplicate));
    for fate in fates.chain([Verdict::Drop]) {
        for (victim, first_call) in
            (0..4).flat_map(|n| [None, Some(32), Some(9000)].map(|l| (n, l)))
        {
            let (mut sim, mut sent) = (pair(), 0);
            sim.net.set_filter(move |_| {
                sent += 1;
                if sent == victim + 1 { fate } else { Verdict::Pass }
            });
            let line = sim.connect(CLIENT, SERVER);
            let case = format!("{fate:?} of packet {victim}, first call {first_call:?}");
            assert!(sim.echo_together(line, first_call.as_slice()) < ms(5), "{case}");
            sim.run_for(secs(31));
            sim.echo(line, 32);
            assert_eq!(sim[CLIENT].app.events, [Event::Connected(line.id)], "{case}");
            assert!(matches!(sim[SERVER].app.events[..], [Event::Accepted(_)]), "{case}");
            assert_eq!(sim[SERVER].app.runs.len(), 1 + first_call.iter().len(), "{case}");
        }
    }
}

#[test]
fn a_server_that_starts_late_is_reached() {
    let mut sim = pair();
    sim.kill(SERVER);
    let line = sim.connect(CLIENT, SERVER);
    let calls = sim.start_echoes(line, &[32]);
    sim.run_for(secs(1));
    sim.restart(SERVER, Config::default());
    assert!(sim.finish_echoes(&calls) < ms(1200));
}

#[test]
fn an_unreachable_server_fails_the_call_at_the_timeout() {
    let timeout = Duration::from_millis(300);
    let mut sim = Sim::pair(config(|config| config.peer_timeout = timeout), Config::default());
    sim.kill(SERVER);
    // The timeout counts from the connect, not from the last poll before it.
    sim.run_for(secs(5));
    let line = sim.connect(CLIENT, SERVER);
    let call = sim.start(line, ECHO, pattern(10_000, 0));
    assert_eq!(ending(sim.finish(call)), (CloseReason::Unreachable(timeout), false));
    assert!((ms(300)..ms(301)).contains(&sim.took(call)), "{:?}", sim.took(call));
    sim.assert_nothing_held();
}

#[test]
fn an_address_with_no_route_fails_at_once_and_says_why() {
    for (peer, word) in
        [("[fd00::1]:1", "family"), ("0.0.0.0:1", "one host"), ("10.0.0.2:0", "port")]
    {
        let mut sim = pair();
        let id = sim[CLIENT].endpoint.connect(peer.parse().unwrap()).unwrap();
        let (reason, may_have_run) = ending(sim.call(Line { host: CLIENT, id }, ECHO, "lost"));
        assert!(reason.to_string().contains(word) && !may_have_run, "{reason}");
        assert!(sim.net.now().as_nanos() < 1000);
    }
}

#[test]
fn an_endpoint_can_call_itself() {
    let mut sim = pair();
    let line = sim.connect(CLIENT, CLIENT);
    sim.echo_together(line, &[32, 100_000]);
    sim[CLIENT].endpoint.close(line.id);
    sim.assert_nothing_held();
    assert_eq!(sim[CLIENT].endpoint.session_count(), 0);
}

#[test]
fn the_accept_hook_turns_a_peer_away_before_anything_runs() {
    let mut sim = pair();
    let (unwelcome, other) = (sim.addr(CLIENT), sim.add(Config::default()));
    sim[SERVER].app.denied = Some(unwelcome);
    let (tap, line) = (sim.tap(), sim.connect(CLIENT, SERVER));
    let refusal = CloseReason::Refused(SessionRefusal::Denied);
    assert_eq!(ending(sim.call(line, ECHO, "let me in")), (refusal, false));
    assert_eq!(sim[SERVER].app.asked, [unwelcome]);

    // The caller was told that nothing ran, so a late copy must not run either.
    sim[SERVER].app.denied = None;
    sim.replay(&tap.take());
    assert!(sim[SERVER].app.runs.is_empty() && sim[SERVER].app.events.is_empty());

    for host in [other, CLIENT] {
        let line = sim.connect(host, SERVER);
        sim.echo(line, 32);
    }
}

#[test]
fn one_session_past_the_limit_is_refused_by_name() {
    let limited = |most| config(|config| config.max_sessions = most);
    let mut sim = Sim::pair(limited(4), limited(3));
    // All four are challenged while there is room, so one is refused as it confirms.
    let mut lines = [(); 4].map(|()| sim.connect(CLIENT, SERVER));
    let server = sim.addr(SERVER);
    let error = sim[CLIENT].endpoint.connect(server).unwrap_err();
    assert!(error == ConnectError::SessionLimit(4) && error.to_string().contains("max_sessions"));

    let refusal = CloseReason::Refused(SessionRefusal::SessionLimit(3));
    assert!(refusal.to_string().contains("3 sessions (max_sessions)"));
    sim.run_for(ms(1));
    lines.sort_by_key(|line| sim[CLIENT].app.closed(line.id).is_some());
    assert_eq!(sim.end_of(lines[3]), refusal);
    let late = sim.connect(CLIENT, SERVER);
    assert_eq!(ending(sim.call(late, ECHO, "")), (refusal, false));

    sim[CLIENT].endpoint.close(lines[0].id);
    sim.end_of(lines[0]);
    for line in [sim.connect(CLIENT, SERVER), lines[1], lines[2]] {
        sim.echo(line, 32);
    }
}
