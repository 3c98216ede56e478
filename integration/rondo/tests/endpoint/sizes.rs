//! Messages of every size arrive whole, or are refused.

use rondo::{CallError, Config, Refusal};
use rondo_netsim::{Faults, HostConfig, Topology};

use crate::sim::*;

const LIMIT: usize = 64 << 20;

/// Around each length at which a message is held, cut, queued or let go differently.
fn edges() -> Vec<usize> {
    let centres = [1, 16, 32, 90, 436, 1396, 1432, 1472, 2848, 4 * 1424, 10 * 1424, 64 << 10];
    centres.into_iter().flat_map(|len| [len - 1, len, len + 1]).chain([300_000]).collect()
}

fn on_network(seed: u64, faults: Faults) -> (Sim, Line) {
    let mut sim = Sim::new(Topology::default(), seed);
    sim.net.set_faults(faults);
    sim.add(Config::default());
    sim.add(Config::default());
    let line = sim.connect(CLIENT, SERVER);
    (sim, line)
}

#[test]
fn every_length_up_to_three_packets_is_echoed() {
    let (mut sim, line) = Sim::plain();
    for len in 0..4500 {
        sim.echo(line, len);
    }
    assert_eq!(sim[SERVER].app.runs.len(), 4500);
    assert_eq!(sim[CLIENT].endpoint.stats().counters.retransmits, 0);
    sim.assert_nothing_held();
}

#[test]
fn each_edge_works_as_the_first_call_of_a_session() {
    for len in edges() {
        let (mut sim, line) = on_network(len as u64, rough());
        sim.echo(line, len);
        sim.assert_nothing_held();
        assert_eq!(sim[SERVER].app.runs.len(), 1);
    }
}

#[test]
fn pipelined_sizes_survive_loss_duplication_and_reordering() {
    for seed in 0..20 {
        let (mut sim, line) = on_network(seed, rough());
        for _ in 0..3 {
            sim.echo_together(line, &edges());
        }
        sim.assert_nothing_held();
        assert_eq!(sim[SERVER].app.runs.len(), 3 * edges().len());
        assert!(sim[CLIENT].endpoint.stats().counters.retransmits > 0);
    }
}

#[test]
fn the_largest_message_survives_loss_duplication_and_reordering() {
    let (mut sim, line) = on_network(1, rough());
    sim.echo(line, LIMIT);
    sim.assert_nothing_held();
    assert_eq!(sim[SERVER].app.runs.len(), 1);
}

#[test]
fn a_hundred_thousand_calls_run_once_each() {
    let mut faults = rough();
    (faults.straggling, faults.straggling_delay) = (0.01, ms(20));
    let (mut sim, line) = on_network(1, faults);
    for depth in [1, 7, 992, 4000].repeat(20) {
        sim.echo_together(line, &vec![32; depth]);
    }
    sim.assert_nothing_held();
    sim[SERVER].app.runs.sort_unstable();
    assert!(sim[SERVER].app.runs.iter().copied().eq(1..=100_000));
}

#[test]
fn calls_finish_when_three_packets_in_ten_are_lost() {
    for seed in 0..10 {
        let (mut sim, line) = on_network(seed, Faults::lossy(0.3));
        for len in [0, 32, 1400, 5000, 200_000] {
            sim.echo_together(line, &[len; 4]);
        }
        sim.assert_nothing_held();
    }
}

#[test]
fn one_byte_over_the_limit_is_handed_back_with_the_limit_named() {
    let (mut sim, line) = Sim::plain();
    let request = vec![0; LIMIT + 1];
    let address = request.as_ptr();
    let refused = sim.try_start(line, ECHO, request, None).unwrap_err();
    assert!(refused.to_string().contains("64 MiB"), "{refused}");
    assert_eq!((refused.message.as_ptr(), refused.message.len()), (address, LIMIT + 1));
    sim.echo(line, 1);
}

#[test]
fn the_lower_of_two_limits_holds_in_both_directions() {
    for limit in [0, 100, 1396, 50_000] {
        for (lower_side, is_open) in [(CLIENT, true), (SERVER, true), (SERVER, false)] {
            let [client, server] = [CLIENT, SERVER].map(|side| {
                config(|config| config.max_message = if side == lower_side { limit } else { LIMIT })
            });
            let mut sim = Sim::pair(client, server);
            let line = if is_open { sim.open(CLIENT, SERVER) } else { sim.connect(CLIENT, SERVER) };

            let error = sim.call(line, ECHO, pattern(limit + 1, 0)).unwrap_err();
            let CallError::Refused(Refusal::TooLarge { len, limit: named, .. }) = error else {
                panic!("{error}");
            };
            assert_eq!((len, named, error.may_have_run()), (limit + 1, limit, false));
            assert!(sim[SERVER].app.runs.is_empty());
            sim.echo(line, limit);

            if limit >= 8 {
                let error = sim.call(line, SIZED, ask_for(limit + 1)).unwrap_err();
                assert_eq!((error.may_have_run(), error), (true, CallError::ReplyTooLarge(limit)));
                assert_eq!(sim.call(line, SIZED, ask_for(limit)), Ok(pattern(limit, 0)));
            }
            sim.assert_nothing_held();
        }
    }
}

#[test]
fn a_small_call_passes_a_large_one() {
    let (mut sim, line) = Sim::plain();
    let large = sim.start_echoes(line, &[8 << 20]);
    // Once while the request is on its way, and once while the reply is.
    for pause in [ms(1), ms(3)] {
        sim.run_for(pause);
        assert!(sim.echo(line, 32) < us(100) && !sim.is_done(large[0].0));
    }
    sim.finish_echoes(&large);
}

#[test]
fn a_transmit_queue_or_receive_ring_that_runs_dry_in_mid_message_does_no_harm() {
    for (send_queue, receive_ring) in [(1, 8192), (1024, 2), (2, 3)] {
        let host = with(|host: &mut HostConfig| {
            (host.send_queue, host.receive_ring) = (send_queue, receive_ring);
            host.packet_cost = us(1);
        });
        let mut sim = Sim::new(Topology::default(), 1);
        sim.add_on(host, Config::default());
        sim.add_on(host, Config::default());
        let lines = [(); 3].map(|()| sim.connect(CLIENT, SERVER));
        for calls in lines.map(|line| sim.start_echoes(line, &edges())) {
            sim.finish_echoes(&calls);
        }
        sim.assert_nothing_held();
        assert_eq!(sim[SERVER].app.runs.len(), 3 * edges().len());
    }
}
