//! Full queues refuse, and no peer can take what the others need.

use packet_codec::wire::{Frame, Status};
use rondo::{CallError, Config, DropReason, Refusal};

use crate::puppet::*;
use crate::sim::*;

const MIB: usize = 1 << 20;

/// Messages of up to 1 MiB, and 8 MiB for each budget.
fn tight() -> Config {
    config(|config| {
        config.max_message = MIB;
        (config.request_budget, config.reply_budget) = (Some(8 * MIB), Some(8 * MIB));
    })
}

fn statuses(answers: &[Seen]) -> Vec<Status> {
    let status =
        |frame| if let Frame::Whole(reply) = frame { Some(reply.label.status) } else { None };
    answers.iter().flat_map(Seen::frames).filter_map(status).collect()
}

#[test]
fn sending_to_a_stalled_peer_ends_in_would_block_and_level_memory() {
    for (len, taken) in [(32, 4096), (100_000, 41), (MIB, 4)] {
        let (mut sim, line) = Sim::linked(tight(), Config::default());
        sim.net.pause(SERVER, secs(1));
        let request = pattern(len, 0);
        let calls: Vec<_> =
            (0..).map_while(|_| sim.try_start(line, ECHO, &request, None).ok()).collect();
        assert_eq!(calls.len(), taken);
        let held = sim[CLIENT].endpoint.stats().request_bytes;
        for _ in 0..100 {
            let refused = sim.try_start(line, ECHO, &request, None).unwrap_err();
            assert!(
                refused.reason == Refusal::WouldBlock
                    && refused.message.as_ptr() == request.as_ptr()
            );
            sim.run_for(ms(9));
            assert_eq!(sim[CLIENT].endpoint.stats().request_bytes, held);
        }
        assert!(calls.into_iter().all(|call| sim.finish(call).unwrap() == request));
        sim.echo(line, len);
        sim.assert_nothing_held();
    }
}

#[test]
fn a_stalled_peer_does_not_block_calls_to_the_others() {
    let (mut sim, stalled) = Sim::linked(tight(), Config::default());
    let other = sim.add(Config::default());
    sim.net.pause(SERVER, secs(1));
    while sim.try_start(stalled, ECHO, pattern(MIB, 0), None).is_ok() {}
    let line = sim.connect(CLIENT, other);
    assert!(sim.echo(line, MIB) < ms(2));
}

#[test]
fn the_lower_number_of_slots_holds_even_for_calls_made_before_the_handshake() {
    let mut sim = Sim::pair(Config::default(), config(|config| config.slots = 3));
    let line = sim.connect(CLIENT, SERVER);
    let calls = sim.start_echoes(line, &[32; 5]);
    sim.finish_echoes(&calls[..3]);
    for &(call, _) in &calls[3..] {
        assert_eq!(sim.finish(call), Err(CallError::Refused(Refusal::WouldBlock)));
    }
    let calls = sim.start_echoes(line, &[32; 3]);
    assert_eq!(sim.call(line, ECHO, ""), Err(CallError::Refused(Refusal::WouldBlock)));
    sim.finish_echoes(&calls);
    sim.assert_nothing_held();
    assert_eq!(sim[SERVER].app.runs.len(), 6);
}

#[test]
fn a_greedy_client_gets_half_of_the_deferred_requests_or_of_the_bytes() {
    let few_deferred = config(|config| config.max_deferred = 40);
    for (server, len, share) in [(few_deferred, 8, 20), (tight(), 200_000, 20)] {
        let (mut sim, greedy) = Sim::linked(Config::default(), server);
        let calls: Vec<_> = (0..50).map(|_| sim.start(greedy, HOLD, pattern(len, 0))).collect();
        for &call in &calls[share..] {
            assert_eq!(sim.finish(call), Err(CallError::Overloaded));
        }
        assert_eq!(
            (sim[SERVER].app.runs.len(), sim[SERVER].endpoint.stats().overloaded),
            (share, 30)
        );

        let other = sim.add(Config::default());
        let line = sim.connect(other, SERVER);
        sim.start_held(line, SERVER);
        sim.echo(line, len);
        sim[SERVER].app.held.clear();
        sim.assert_nothing_held();
        sim.echo(greedy, len);
    }
}

#[test]
fn a_greedy_client_cannot_take_every_slot() {
    let server = config(|config| (config.slots, config.max_served_slots) = (100, 200));
    let mut sim = Sim::pair(Config::default(), server);
    let lines = [(); 10].map(|()| sim.open(CLIENT, SERVER));
    for line in lines {
        while sim.try_start(line, HOLD, "mine", None).is_ok() {}
    }
    sim.run_for(ms(100));
    let stats = sim[SERVER].endpoint.stats();
    // Each session has four slots of its own, outside the limit.
    assert!((190..=200 + 4 * lines.len()).contains(&stats.served_slots), "{stats:?}");
    assert!(stats.drops.get(DropReason::NoSlot) > 0);

    let other = sim.add(Config::default());
    let line = sim.connect(other, SERVER);
    assert!(sim.echo_together(line, &[32; 4]) < us(100));

    // Each call ran or was refused, and none waits for a slot.
    let refused =
        |(_, outcome): &(_, Option<Outcome>)| *outcome == Some(Err(CallError::Overloaded));
    assert!(sim[CLIENT].app.completions.values().all(refused));
    assert_eq!(sim[CLIENT].app.completions.len() + sim[SERVER].app.held.len(), 1000);
    sim[SERVER].app.held.clear();
    sim.assert_nothing_held();
    sim.echo_together(lines[9], &[32; 100]);
}

#[test]
fn a_call_refused_for_want_of_a_slot_never_runs() {
    for (len, faults) in [(32, Default::default()), (32, rough()), (3000, rough())] {
        let server = config(|config| (config.slots, config.max_served_slots) = (50, 100));
        let (mut sim, hog) = Sim::linked(Config::default(), server);
        let line = sim.open(CLIENT, SERVER);
        (0..50).for_each(|_| _ = sim.start_held(hog, SERVER));
        sim.net.set_faults(faults);
        let tap = sim.tap();
        // This keeps the session from settling its calls, which would shut the copies out too.
        sim.start_held(line, SERVER);
        let calls: Vec<_> = (1..50).map(|seed| sim.start(line, ECHO, pattern(len, seed))).collect();
        let outcomes: Vec<_> = calls.into_iter().map(|call| sim.finish(call)).collect();
        assert!(outcomes.contains(&Err(CallError::Overloaded)));

        // Now there is room, and late copies of the requests come.
        sim[CLIENT].endpoint.abort(hog.id);
        sim.end_of(hog);
        sim.run_for(ms(100));
        sim.replay(&tap.take());
        for (outcome, seed) in outcomes.into_iter().zip(1..) {
            let runs = sim[SERVER].app.runs.iter().filter(|&&run| run == seed).count();
            assert_eq!(runs, usize::from(outcome.is_ok()), "{outcome:?}");
        }
    }
}

#[test]
fn a_slot_or_a_size_beyond_the_limits_costs_the_server_nothing() {
    let mut sim = Sim::pair(Config::default(), tight());
    let mut puppet = Puppet::challenged(&mut sim);
    assert!(puppet.send(&mut sim, &[request(4096)]).is_empty());
    assert_eq!(sim[SERVER].endpoint.stats().drops.get(DropReason::Malformed), 1);
    let answers = puppet.send(&mut sim, &[part(0, MIB as u32 + 1, 0), part(1, u32::MAX, 0)]);
    assert_eq!(statuses(&answers), [Status::REQUEST_TOO_LARGE; 2]);
    let stats = sim[SERVER].endpoint.stats();
    assert_eq!((stats.request_bytes, stats.served_slots, stats.counters.requests), (0, 2, 0));
}

#[test]
fn peers_that_announce_huge_messages_and_go_silent_starve_nobody() {
    for trickles in [false, true] {
        let (mut sim, line) = Sim::linked(Config::default(), tight());
        let mut puppets: Vec<_> = (0..20).map(|_| Puppet::challenged(&mut sim)).collect();
        let claims = |offset| (0..16).map(move |slot| part(slot, MIB as u32 >> (slot / 4), offset));
        for puppet in &mut puppets {
            puppet.send(&mut sim, &claims(0).collect::<Vec<_>>());
        }
        assert!((7 * MIB..8 * MIB).contains(&sim[SERVER].endpoint.stats().request_bytes));
        assert!(sim.echo(line, 1000) < RTT * 2);

        for step in 1..=11 {
            sim.run_for(ms(10));
            for puppet in puppets.iter_mut().filter(|_| trickles) {
                puppet.send(&mut sim, &claims(16 * step).collect::<Vec<_>>());
            }
        }
        sim.echo_together(line, &[MIB; 2]);
        sim.run_for(secs(60));
        sim.assert_nothing_held();
        assert_eq!(sim[SERVER].endpoint.session_count(), 1);
    }
}

#[test]
fn a_client_that_takes_no_replies_cannot_fill_the_reply_budget() {
    let (mut sim, deaf) = Sim::linked(Config::default(), tight());
    let other = sim.add(Config::default());
    for _ in 0..100 {
        sim.start(deaf, SIZED, ask_for(MIB));
    }
    sim.net.block(SERVER, CLIENT);
    sim.run_for(ms(100));
    // A reply's size is unknown until its handler has run, so the last may go over the half.
    assert_eq!(sim[SERVER].endpoint.stats().reply_bytes, 5 * MIB);
    let line = sim.connect(other, SERVER);
    sim.echo(line, MIB);
    sim.assert_nothing_held();
}

#[test]
fn replies_beyond_the_budget_wait_their_turn() {
    let tight = config(|c| (c.max_message, c.reply_budget) = (4 * MIB, Some(16 * MIB)));
    let mut sim = Sim::pair(tight, Config::default());
    let mut servers = vec![SERVER];
    servers.extend((1..24).map(|_| sim.add(Config::default())));
    let lines: Vec<_> = servers.into_iter().map(|server| sim.open(CLIENT, server)).collect();
    let calls: Vec<_> =
        lines.iter().map(|&line| sim.start(line, SIZED, ask_for(4 * MIB))).collect();
    let expected = pattern(4 * MIB, 0);
    for call in calls {
        assert!(sim.finish(call).unwrap() == expected);
    }
    sim.assert_nothing_held();
}

#[test]
fn without_grants_a_reply_that_finds_no_room_fails_its_call_alone() {
    let mut sim = Sim::pair(
        config(|c| (c.max_message, c.reply_budget, c.grants) = (MIB, Some(2 * MIB), false)),
        Config::default(),
    );
    let other = sim.add(Config::default());
    let lines = [SERVER, other].map(|peer| sim.open(CLIENT, peer));
    let calls = lines.map(|line| sim.start(line, SIZED, ask_for(MIB)));
    let outcomes = calls.map(|call| sim.finish(call).map(|reply| reply == pattern(MIB, 0)));
    assert!(outcomes.contains(&Ok(true)) && outcomes.contains(&Err(CallError::ReplyBudget)));
    sim.assert_nothing_held();
    for line in lines {
        sim.echo(line, MIB);
    }
}

#[test]
fn nested_calls_finish_when_requests_have_taken_their_budget() {
    let (mut sim, line) = Sim::linked(Config::default(), tight());
    let calls: Vec<_> = (0..20).map(|_| sim.start(line, RELAY, pattern(MIB, 0))).collect();
    let outcomes: Vec<_> =
        calls.into_iter().map(|call| sim.finish(call).map(|reply| reply.len())).collect();
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(MIB) | Err(CallError::Overloaded))));
    assert!(outcomes.iter().filter(|outcome| outcome.is_ok()).count() >= 4);
    sim.assert_nothing_held();
}

#[test]
fn replies_in_shared_buffers_count_against_the_budget_like_any_others() {
    let ran = [SIZED, SHARED].map(|method| {
        let (mut sim, line) = Sim::linked(Config::default(), tight());
        let calls: Vec<_> = (0..100).map(|_| sim.start(line, method, ask_for(MIB))).collect();
        sim.run_for(RTT);
        let ran = sim[SERVER].app.runs.len();
        assert_eq!(sim[SERVER].endpoint.stats().reply_bytes, ran * MIB);
        let is_refused = |&call: &Call| sim.finish(call) == Err(CallError::Overloaded);
        assert_eq!(calls.into_iter().filter(is_refused).count(), 100 - ran);
        sim.assert_nothing_held();
        ran
    });
    // A request runs while the session holds no more than half of the budget.
    assert_eq!(ran, [5, 5]);
}
