//! The shaper, with a wheel of its own or a shared one, with and without a policy.

use std::iter::from_fn;
use std::sync::Mutex;
use std::thread;

use carousel_wheel::{Flow, Horizon, Policy, Rate, Reason, Shaper, Span, Time, Wheel};

use crate::{at, config};

const SECOND: u64 = 1_000_000_000;

fn shaper<T>(policy: Policy, beyond: Horizon) -> Shaper<T> {
    Shaper::new(Wheel::new(config(2000, 1_000_000, beyond), 10_000), policy)
}

fn megabits(rate: u64) -> Rate {
    Rate::from_bits_per_second(rate * 1_000_000)
}

/// The times at which everything queued leaves.
fn releases<T>(shaper: &mut Shaper<T>) -> Vec<u64> {
    from_fn(|| {
        let now = shaper.next_deadline()?;
        shaper.pop(now).map(|_| now.as_nanos())
    })
    .collect()
}

/// Runs flows that always have a 1250-byte packet to send for a second, and checks their Mbit/s.
fn assert_shares(policy: Policy, paced: &[Option<u64>], expected: &[f64]) {
    let mut shaper = shaper(policy, Horizon::Refuse);
    let mut flows: Vec<_> = (0..paced.len() as u32).map(|id| Flow::new(id, 2)).collect();
    let mut sent = vec![0; flows.len()];
    let mut now = Time::ZERO;
    while now < at(SECOND) {
        for ((flow, rate), sent) in flows.iter_mut().zip(paced).zip(&sent) {
            while flow.has_room() {
                let number = sent + flow.queued();
                shaper.enqueue(now, flow, rate.map(megabits), 1250, number).unwrap();
            }
        }
        assert_eq!(shaper.len(), 2 * flows.len());
        now = shaper.next_deadline().unwrap();
        while let Some(shaped) = shaper.pop(now) {
            let id = shaped.completion.flow() as usize;
            assert_eq!(shaped.packet, sent[id], "flow {id} was reordered");
            sent[id] += 1;
            flows[id].complete(shaped.completion).unwrap();
        }
    }
    for (&sent, expected) in sent.iter().zip(expected) {
        let rate = f64::from(sent) / 100.0;
        assert!((rate / expected - 1.0).abs() < 0.002, "{rate} Mbit/s for {expected}");
    }
}

#[test]
fn own_wheel_without_a_policy() {
    assert_shares(Policy::UNLIMITED, &[Some(777)], &[777.0]);
}

#[test]
fn shared_wheel_without_a_policy() {
    assert_shares(Policy::UNLIMITED, &[Some(10), Some(333), Some(3000)], &[10.0, 333.0, 3000.0]);
}

#[test]
fn own_wheel_with_a_policy() {
    let policy = Policy::UNLIMITED.with_byte_rate(Rate::from_bytes_per_second(50_000));
    let mut shaper = shaper(policy, Horizon::Refuse);
    let mut flow = Flow::new(0, 4);
    for (kilobytes, megabytes_per_second) in [(30, 5), (40, 1), (1, 7), (16, 10)] {
        let rate = Some(megabits(megabytes_per_second * 8));
        shaper.enqueue(Time::ZERO, &mut flow, rate, kilobytes * 1000, ()).unwrap();
    }
    // The second packet's own gap, 40 ms, is long over when the policy lets the third go.
    assert_eq!(releases(&mut shaper), [0, 600_000_000, 1_400_000_000, 1_420_000_000]);
}

#[test]
fn shared_wheel_with_a_policy() {
    let bytes = Policy::UNLIMITED.with_byte_rate(megabits(900));
    assert_shares(bytes, &[Some(1000), Some(5000), None], &[300.0; 3]);
    let packets = Policy::UNLIMITED.with_packet_rate(60_000);
    assert_shares(packets, &[Some(1000), None], &[300.0; 2]);
}

#[test]
fn a_slow_flow_holds_up_no_other() {
    let policy = Policy::UNLIMITED.with_byte_rate(megabits(1000));
    assert_shares(policy, &[Some(20), None, None], &[20.0, 490.0, 490.0]);
}

#[test]
fn threads_share_a_shaper_behind_a_mutex() {
    let policy = Policy::UNLIMITED.with_packet_rate(1000);
    let shaper = Mutex::new(shaper(policy, Horizon::Refuse));
    thread::scope(|scope| {
        for id in 0..4 {
            let shaper = &shaper;
            scope.spawn(move || {
                let mut flow = Flow::new(id, 100);
                while shaper.lock().unwrap().enqueue(Time::ZERO, &mut flow, None, 1, ()).is_ok() {}
            });
        }
    });
    let expected: Vec<_> = (0..400).map(|packet| packet * 1_000_000).collect();
    assert_eq!(releases(&mut shaper.into_inner().unwrap()), expected);
}

#[test]
fn room_comes_back_only_with_the_flows_own_completion() {
    let mut shaper = shaper(Policy::UNLIMITED, Horizon::Clamp);
    let (mut flow, mut other) = (Flow::new(1, 1), Flow::new(2, 1));
    let handle = shaper.enqueue(Time::ZERO, &mut flow, None, 100, 'a').unwrap();
    shaper.enqueue(Time::ZERO, &mut other, None, 100, 'b').unwrap();
    let shaped = shaper.cancel(handle).unwrap();
    let refused = shaper.enqueue(Time::ZERO, &mut flow, None, 100, 'c').unwrap_err();
    assert_eq!((refused.entry, refused.reason), ('c', Reason::FlowLimit));
    let completion = other.complete(shaped.completion).unwrap_err();
    flow.complete(completion).unwrap();
    assert!(flow.has_room() && !other.has_room());
}

#[test]
fn a_policy_is_never_clamped_and_a_refusal_books_nothing() {
    let mut shaper = shaper(Policy::UNLIMITED.with_packet_rate(1), Horizon::Clamp);
    let mut flow = Flow::new(0, 100);
    let mut offer = |now| shaper.enqueue(at(now), &mut flow, None, 1, ()).err().map(|no| no.reason);
    assert_eq!([0; 3].map(&mut offer), [None; 3]);
    assert_eq!([0; 5].map(&mut offer), [Some(Reason::BeyondHorizon); 5]);
    assert_eq!(offer(SECOND), None);
    assert_eq!(releases(&mut shaper).last(), Some(&(3 * SECOND)));
}

#[test]
fn a_clamped_flow_recovers_when_its_rate_does() {
    let mut shaper = shaper(Policy::UNLIMITED, Horizon::Clamp);
    let mut flow = Flow::new(0, 100);
    let (crawl, fast) = (Some(Rate::from_bits_per_second(1)), Some(megabits(1000)));
    for rate in [crawl, crawl, fast] {
        shaper.enqueue(Time::ZERO, &mut flow, rate, 1250, ()).unwrap();
    }
    shaper.enqueue(at(SECOND), &mut flow, fast, 1250, ()).unwrap();
    assert_eq!(releases(&mut shaper)[1..], [2 * SECOND, 2 * SECOND, 2 * SECOND + 10_000]);
}

/// The pattern of `examples/rate_limiter.rs`.
#[test]
fn a_limiter_that_drops_refused_jobs_holds_its_rate_when_offered_twice_that() {
    let mut wheel = Wheel::new(config(100_000, 10_000, Horizon::Refuse), 1000);
    let mut limit = Policy::UNLIMITED.with_packet_rate(500);
    let (mut run_each_second, mut dropped) = ([0; 10], 0);
    for millis in 0..10_000 {
        let now = at(millis * 1_000_000);
        match wheel.insert(now, limit.ready_at(), ()) {
            Ok(_) => _ = limit.stamp(now, 0, Span::ZERO),
            Err(_) => dropped += 1,
        }
        run_each_second[millis as usize / 1000] += std::iter::from_fn(|| wheel.pop(now)).count();
    }
    assert_eq!(run_each_second, [500; 10]);
    assert_eq!(dropped + wheel.len(), 5000);
}
