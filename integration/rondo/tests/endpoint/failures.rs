//! Peers that die, restart or are cut off.

use std::time::Duration;

use rondo::{CloseReason, Config, Event};

use crate::sim::*;

const TIMED_OUT: CloseReason = CloseReason::TimedOut(Duration::from_secs(2));

#[test]
fn a_dead_server_fails_each_call_within_the_timeout_and_reconnecting_works() {
    for timeout in [ms(10), secs(2), secs(30)] {
        let patient = || config(|config| config.peer_timeout = timeout.into());
        let (mut sim, line) = Sim::linked(patient(), patient());
        let running = sim.start_held(line, SERVER);
        let replying = sim.start(line, SIZED, ask_for(4 << 20));
        let sending = sim.start(line, ECHO, pattern(4 << 20, 0));
        sim.run_for(us(300));
        sim.kill(SERVER);
        let killed = sim.net.now();
        for call in [running, replying, sending] {
            assert_eq!(ending(sim.finish(call)), (CloseReason::TimedOut(timeout.into()), true));
        }
        assert!((timeout..timeout + ms(1)).contains(&(sim.net.now() - killed)));
        let stats = sim[CLIENT].endpoint.stats();
        assert_eq!((stats.sessions, stats.request_bytes, stats.reply_bytes), (0, 0, 0));

        sim.restart(SERVER, patient());
        let line = sim.connect(CLIENT, SERVER);
        sim.echo(line, 100_000);
    }
}

#[test]
fn new_calls_do_not_put_off_the_notice_of_a_death() {
    for deadline in [None, Some(ms(20))] {
        let (mut sim, line) = Sim::plain();
        sim.kill(SERVER);
        for _ in 0..20 {
            sim.try_start(line, ECHO, "again", deadline).unwrap();
            sim.run_for(ms(100));
        }
        sim.run_for(ms(1));
        assert_eq!(sim[CLIENT].app.closed(line.id), Some(TIMED_OUT));
    }
}

#[test]
fn a_dead_client_frees_the_server_within_the_timeout() {
    for (method, request) in
        [(HOLD, pattern(5000, 0)), (SIZED, ask_for(4 << 20)), (ECHO, pattern(4 << 20, 0))]
    {
        let (mut sim, line) = Sim::plain();
        sim.start(line, method, request);
        sim.run_for(us(300));
        sim.kill(CLIENT);
        let held = sim[SERVER].endpoint.stats();
        assert!(held.request_bytes + held.reply_bytes > 0);
        sim.run_for(secs(2) + ms(1));
        assert_eq!(sim[SERVER].app.closed(sim.accepted(SERVER).id), Some(TIMED_OUT));
        if let Some(responder) = sim[SERVER].app.held.pop() {
            assert!(sim[SERVER].app.events.contains(&Event::Abandoned(responder.id())));
        }
        sim.assert_nothing_held();
    }
}

#[test]
fn an_idle_session_notices_a_death_within_the_idle_timeout() {
    for survivor in [CLIENT, SERVER] {
        let (mut sim, line) = Sim::plain();
        sim.echo(line, 32);
        sim.run_for(secs(100));
        sim.kill(if survivor == CLIENT { SERVER } else { CLIENT });
        let took = sim.run_until(|sim| sim[survivor].endpoint.session_count() == 0);
        assert!((secs(40)..secs(61)).contains(&took), "{took:?}");
    }
}

#[test]
fn an_idle_session_lives_on_eight_small_packets_a_minute() {
    let (mut sim, line) = Sim::plain();
    sim.echo_together(line, &[32, 100_000]);
    sim.echo(sim.accepted(SERVER), 32);
    sim.run_for(secs(5));
    let tap = sim.tap();
    sim.run_for(secs(3600));
    assert!(tap.borrow().len() <= 8 * 60, "{} packets", tap.borrow().len());
    assert!(tap.borrow().iter().all(|seen| seen.bytes.len() <= 64));
    assert!(sim.echo(line, 32) < RTT);
}

#[test]
fn an_idle_session_survives_loss_and_unequal_timeouts() {
    for hasty in [CLIENT, SERVER] {
        let [client, server] = [CLIENT, SERVER].map(|side| {
            config(|config| config.idle_timeout = secs(if side == hasty { 2 } else { 600 }).into())
        });
        let (mut sim, line) = Sim::linked(client, server);
        sim.net.set_faults(rough());
        sim.run_for(secs(3600));
        sim.echo(line, 32);
    }
}

#[test]
fn a_partition_is_survived_if_short_and_noticed_by_both_sides_if_long() {
    for (from, to) in [(CLIENT, SERVER), (SERVER, CLIENT)] {
        let (mut sim, line) = Sim::plain();
        let calls = sim.start_echoes(line, &[2 << 20, 32, 2 << 20]);
        sim.run_for(ms(1));
        sim.net.block(from, to);
        sim.run_for(ms(1700));
        sim.net.heal();
        assert!(sim.finish_echoes(&calls) < secs(2));

        let call = sim.start_held(line, SERVER);
        sim.net.block(from, to);
        // A side that still hears finds out once the other has fallen silent.
        sim.run_for(secs(4) + ms(10));
        assert!(sim.is_done(call) && sim.finish(call).unwrap_err().may_have_run());
        assert_eq!([CLIENT, SERVER].map(|side| sim[side].endpoint.session_count()), [0, 0]);
    }
}

#[test]
fn a_peer_that_talks_but_never_hears_is_given_up() {
    let (mut sim, line) = Sim::linked(
        Config::default(),
        config(|config| {
            (config.peer_timeout, config.idle_timeout) = (secs(50).into(), secs(60).into())
        }),
    );
    sim.start_held(sim.accepted(SERVER), CLIENT);
    sim.net.block(CLIENT, SERVER);
    let call = sim.start(line, ECHO, "unheard");
    assert_eq!(ending(sim.finish(call)), (TIMED_OUT, true));
    assert!(sim.took(call) < secs(2) + ms(1), "{:?}", sim.took(call));
}

#[test]
fn after_a_restart_the_old_session_resets_the_new_one_works_and_nothing_crosses() {
    for restarted in [CLIENT, SERVER] {
        let mut sim = Sim::pair(Config::default(), Config::default());
        let (tap, forth) = (sim.tap(), sim.connect(CLIENT, SERVER));
        sim.echo_together(forth, &[32, 5000]);
        let back = sim.accepted(SERVER);
        sim.echo_together(back, &[32, 5000]);
        let old = if restarted == SERVER { forth } else { back };
        let pending = sim.start_held(old, restarted);

        sim.restart(restarted, Config::default());
        assert_eq!(ending(sim.finish(pending)), (CloseReason::Reset, true));
        assert!(sim.took(pending) < ms(5));

        // The new session's calls have the same slots and numbers as the old one's had.
        let (old_packets, forth) = (tap.take(), sim.open(CLIENT, SERVER));
        let back = sim.accepted(SERVER);
        let waiting = [sim.start_held(forth, SERVER), sim.start_held(back, CLIENT)];
        let counts = |sim: &Sim| {
            [CLIENT, SERVER].map(|side| (sim[side].app.runs.len(), sim[side].app.events.len()))
        };
        let before = counts(&sim);
        sim.replay(&old_packets);
        assert_eq!(counts(&sim), before);
        for (call, holder) in waiting.into_iter().zip([SERVER, CLIENT]) {
            sim[holder].app.held.pop().unwrap().reply("new");
            assert_eq!(sim.finish(call), Ok(b"new".into()));
        }
        sim.assert_nothing_held();
    }
}

#[test]
fn a_server_that_restarts_in_mid_handshake_runs_nothing() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    let line = sim.connect(CLIENT, SERVER);
    let call = sim.start(line, ECHO, "first");
    sim.run_for(RTT);
    sim.restart(SERVER, Config::default());
    assert_eq!(ending(sim.finish(call)).0, CloseReason::Reset);
    assert!(sim[SERVER].app.runs.is_empty() && sim.took(call) < RTT * 2);
}
