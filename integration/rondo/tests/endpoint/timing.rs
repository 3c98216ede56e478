//! Nothing makes a call slower than it need be: not a slow handler, a pause or a crowd.

use std::time::Duration;

use rondo::{App, Config, Context, Message, Nanos, Rate, Request};
use rondo_netsim::{Faults, Link, LinkId, Topology};

use crate::sim::*;

/// An inline handler that takes time: the rest of the simulation runs on meanwhile.
struct Slow<'a>(&'a mut Sim, Nanos, usize);

impl App for Slow<'_> {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        let Self(sim, span, runs) = self;
        sim.net.pause(SERVER, *span + Nanos::from_nanos(1));
        sim.run_for(*span);
        *runs += 1;
        cx.reply(request, body);
    }
}

const HANDLER_TIMES: [Nanos; 6] = [us(0), us(20), us(150), ms(1), ms(11), ms(50)];

#[test]
fn a_slow_inline_handler_adds_only_its_own_time_and_runs_once() {
    for len in [32, 100_000] {
        let (mut sim, line) = Sim::plain();
        let usual = sim.echo(line, len);
        let mut server = sim.take(SERVER);
        for span in HANDLER_TIMES.repeat(3) {
            let calls = sim.start_echoes(line, &[len]);
            let mut slow = Slow(&mut sim, span, 0);
            while !slow.0.is_done(calls[0].0) {
                match slow.0.net.next_ready(rondo::Instant::MAX).unwrap() {
                    SERVER => {
                        server.endpoint.poll(&mut slow);
                        server.endpoint.wait(Duration::MAX);
                    }
                    host => slow.0.turn(host),
                }
            }
            assert_eq!(slow.2, 1);
            let took = sim.finish_echoes(&calls);
            assert!(took <= span + usual + us(2), "{span:?} made {usual:?} into {took:?}");
        }
        let stats = [&sim[CLIENT].endpoint, &server.endpoint].map(|endpoint| endpoint.stats());
        assert_eq!(stats.map(|stats| stats.counters.retransmits), [0, 0]);
    }
}

#[test]
fn a_slow_deferred_handler_adds_only_its_own_time_and_runs_once() {
    for len in [32, 100_000] {
        let (mut sim, line) = Sim::plain();
        let usual = sim.echo(line, len);
        for (span, earlier) in HANDLER_TIMES.repeat(3).into_iter().zip(1..) {
            let call = sim.start(line, HOLD, pattern(len, 0));
            sim.run_until(|sim| !sim[SERVER].app.held.is_empty());
            sim.run_for(span);
            sim[SERVER].app.held.pop().unwrap().reply(pattern(len, 0));
            sim.finish(call).unwrap();
            let took = sim.took(call);
            assert!(took <= span + usual + us(2), "{span:?} made {usual:?} into {took:?}");
            assert_eq!(sim[SERVER].app.runs.len(), earlier + 1);
        }
        assert_eq!(
            [CLIENT, SERVER].map(|side| sim[side].endpoint.stats().counters.retransmits),
            [0, 0]
        );
    }
}

#[test]
fn a_pause_in_polling_does_not_slow_the_next_call() {
    for len in [32, 100_000] {
        for pause in [ms(1), ms(100), secs(5), secs(40), secs(3600)] {
            for sides in [&[CLIENT][..], &[CLIENT, SERVER]] {
                let (mut sim, line) = Sim::plain();
                let usual = sim.echo(line, len);
                sides.iter().for_each(|&side| sim.net.pause(side, pause));
                sim.run_for(pause - Nanos::from_nanos(1));
                // A session that the server may have given up costs one handshake.
                let allowed = usual + if pause > secs(30) { RTT * 2 } else { us(2) };
                let took = sim.echo(line, len);
                assert!(took <= allowed, "{pause:?} of {sides:?} made {usual:?} into {took:?}");
                assert_eq!(sim[CLIENT].app.events.len(), 1);
                sim.run_for(secs(60));
                sim.assert_nothing_held();
            }
        }
    }
}

#[test]
fn a_server_that_pauses_for_less_than_the_idle_timeout_keeps_its_sessions() {
    for pause in [ms(1), ms(100), secs(5), secs(50)] {
        let (mut sim, line) = Sim::plain();
        let usual = sim.echo(line, 100_000);
        sim.net.pause(SERVER, pause);
        sim.run_for(pause);
        let took = sim.echo(line, 100_000);
        assert!(took <= usual + RTT, "{pause:?} made {usual:?} into {took:?}");
    }
}

#[test]
fn a_reply_that_came_during_a_pause_is_taken() {
    for pause in [ms(1), ms(100), secs(3600)] {
        let (mut sim, line) = Sim::plain();
        let calls = sim.start_echoes(line, &[32]);
        sim.run_for(us(1));
        sim.net.pause(CLIENT, pause);
        sim.run_for(pause);
        sim.finish_echoes(&calls);
        assert!(sim.echo(line, 32) < RTT * 3, "after {pause:?}");
    }
}

#[test]
fn a_clock_step_is_no_timeout() {
    for side in [CLIENT, SERVER] {
        let (mut sim, line) = Sim::plain();
        let calls = sim.start_echoes(line, &[1 << 20]);
        sim.run_for(us(100));
        sim.net.step_clock(side, secs(3600));
        let stepped = sim.net.now();
        sim.finish_echoes(&calls);
        assert!(sim.net.now() - stepped < ms(2), "{:?}", sim.net.now() - stepped);
    }
}

#[test]
fn two_ends_that_share_a_core_retransmit_nothing() {
    for slice in [us(50), ms(1), ms(4), ms(30)] {
        let (mut sim, line) = Sim::plain();
        let calls = sim.start_echoes(line, &[32, 1400, 300_000].repeat(10));
        for waiting in [CLIENT, SERVER].repeat(100) {
            sim.net.pause(waiting, slice);
            sim.run_for(slice);
        }
        assert!(calls.iter().all(|&(call, _)| sim.is_done(call)), "in slices of {slice:?}");
        sim.finish_echoes(&calls);
        let counters = [CLIENT, SERVER].map(|side| sim[side].endpoint.stats().counters);
        assert_eq!(counters.map(|counters| counters.retransmits), [0, 0]);
    }
}

#[test]
fn false_retransmissions_are_counted_and_become_rare() {
    let (mut sim, line) = Sim::plain();
    sim.net.set_faults(with(|faults: &mut Faults| faults.reordering = 0.1));
    sim.echo(line, 8 << 20);
    let counters = sim[CLIENT].endpoint.stats().counters;
    assert!(counters.false_losses > 0 && counters.false_losses <= counters.retransmits);
    assert!(counters.retransmits < counters.datagrams_sent / 100, "{counters:?}");
}

#[test]
fn bursts_follow_the_rate_and_spare_a_shallow_queue() {
    let mut topology = Topology::default();
    topology.buffer_bytes = 32_000;
    let mut sim = Sim::new(topology, 1);
    let [client, server] = [(); 2].map(|()| sim.add(Config::default()));
    let slow = Link::new(Rate::from_bits_per_second(1_000_000_000), Link::default().delay);
    sim.net.update_link(LinkId::ToHost(server), |link| *link = slow);
    let line = sim.connect(client, server);
    sim.call(line, IGNORE, pattern(1 << 20, 0)).unwrap_err();

    let (tap, drops) = (sim.tap(), sim.net.stats().normal.buffer_drops);
    let call = sim.start(line, IGNORE, pattern(4 << 20, 0));
    sim.finish(call).unwrap_err();
    let tap = tap.borrow();
    let sent: Vec<_> =
        tap.iter().filter(|seen| seen.to == server).map(|seen| seen.sent_at).collect();
    let burst = sent.chunk_by(|&a, &b| b - a < us(1)).map(<[_]>::len).max().unwrap();
    // A full GSO batch is 44 datagrams, which is twice what the queue holds.
    assert!(burst <= 10 && sim.net.stats().normal.buffer_drops == drops, "a burst of {burst}");
    assert!(sim.took(call) < ms(40), "{:?}", sim.took(call));
}

#[test]
fn a_busy_session_is_no_slower_beside_twenty_thousand_idle_ones() {
    let [alone, crowded] = [0, 20_000].map(|idle| {
        let (mut sim, line) = Sim::plain();
        let crowd = sim.add(Config::default());
        for _ in 0..idle {
            sim.connect(crowd, SERVER);
        }
        sim.run_until(|sim| sim[SERVER].endpoint.session_count() == idle + 1);
        // Their keepalives fall due during the work.
        sim.run_for(secs(15) - ms(5));
        (0..20).fold(Nanos::ZERO, |total, _| {
            total + sim.echo_together(line, &[32; 1000]) + sim.echo(line, 1 << 20)
        })
    });
    assert!(crowded <= alone + alone / 10, "{crowded:?} against {alone:?}");
}
