//! What the controller makes of noise, of ECN marks, and of a rival that fills the buffer.

use timely_cc::{Feedback, Settings, Span, Time};

use crate::flow::{Flow, PACKET};

/// Each packet is held for anything up to 100 µs, whatever became of the one before.
fn noisy(place: u64) -> u64 {
    20 + (place.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).pow(2) % 101
}

#[test]
fn a_delay_that_leaps_is_noise_and_one_that_stands_is_a_queue() {
    let mut flow = Flow::scheduled(20, |_| ());
    let noise = flow.stream(50_000, noisy).timely.noise();
    assert!((Span::from_micros(85)..=Span::from_micros(110)).contains(&noise), "{noise:?}");
    assert!(flow.mbps() > 10_000.0 && !flow.timely.sees_queue(), "{}", flow.mbps());

    let mut flow = Flow::scheduled(20, |_| ());
    flow.stream(1000, |_| 20).stream(50_000, |_| 120);
    assert_eq!(flow.timely.noise(), Span::ZERO);
    assert!(flow.mbps() < 1000.0 && flow.timely.sees_queue(), "{}", flow.mbps());
}

#[test]
fn noise_that_has_ended_is_forgotten() {
    let mut flow = Flow::scheduled(20, |_| ());
    let noise = flow.stream(50_000, noisy).stream(5_000, |_| 20).timely.noise();
    assert!(noise < Span::from_micros(1), "{noise:?}");
}

#[test]
fn the_lag_of_a_packet_that_was_overtaken_is_noise() {
    let noise_after = |sent_at| {
        let (mut flow, at) =
            (Flow::scheduled(20, |_| ()), |micros| Time::ZERO + Span::from_micros(micros));
        // The last of these leaves at 50 µs.
        flow.stream(50, |_| 20);
        let mut late = Feedback::new(at(sent_at + 120), at(sent_at));
        late.acked_bytes = PACKET;
        flow.timely.on_feedback(&late);
        flow.timely.noise().as_nanos() / 1000
    };
    assert!((100..=110).contains(&noise_after(40)));
    assert_eq!(noise_after(60), 0, "it was only acknowledged late");
}

#[test]
fn the_settings_for_scheduled_flows_take_effect() {
    let after_noise =
        |change: fn(&mut Settings)| Flow::scheduled(20, change).stream(50_000, noisy).mbps();
    assert!(after_noise(|s| s.noise_margin = 0.0) < after_noise(|_| ()) / 2.0);
    let after_queue =
        |change: fn(&mut Settings)| Flow::scheduled(6, change).rounds(6, 6).rounds(900, 86).mbps();
    assert!(after_queue(|s| s.scheduled_stretch = 1.0) < after_queue(|_| ()) / 2.0);
}

#[test]
fn a_share_of_marks_sets_one_rate_whatever_the_round_trip() {
    for (marked, mbps) in [(0.5, 200.0), (0.2, 3200.0)] {
        for base in [20, 100, 400] {
            let mut flow = Flow::scheduled(base, |_| ());
            flow.marked = 1.0;
            flow.rounds(5, base).marked = marked;
            let settled = flow.rounds(2000, base).mbps();
            assert!((0.9..1.1).contains(&(settled / mbps)), "{settled} Mbit/s at {base} µs");
            flow.marked = 0.0;
            assert!(flow.rounds(300, base).is_at_full_speed());
        }
    }
}

#[test]
fn under_noise_some_marks_are_put_down_to_its_bursts() {
    let mbps = |marked| {
        let mut flow = Flow::scheduled(20, |_| ());
        flow.stream(20_000, noisy).marked = marked;
        flow.stream(20_000, noisy).mbps()
    };
    assert!(mbps(0.25) > 10_000.0 && mbps(1.0) < 1000.0, "{}, {}", mbps(0.25), mbps(1.0));
}

/// As beside CUBIC: the round trip climbs to a full buffer, a packet is lost, and it falls again.
fn saw_tooth(flow: &mut Flow) {
    (14..20).for_each(|millis| _ = flow.rounds(4, millis * 1000));
    flow.lose_every = Some(flow.window_packets().into());
    flow.rounds(1, 20_000).lose_every = None;
}

#[test]
fn beside_a_flow_that_fills_the_buffer_the_window_holds_until_that_flow_leaves() {
    let mut flow = Flow::scheduled(100, |_| ());
    flow.rounds(4, 100);
    (0..20).for_each(|_| saw_tooth(&mut flow));
    for _ in 0..20 {
        saw_tooth(&mut flow);
        let window = flow.window_packets();
        assert!((20..80).contains(&window) && !flow.timely.sees_queue(), "{window} packets");
    }
    // Once the buffer has emptied, a queue is the flow's own again.
    assert!(flow.rounds(2, 100).rounds(2, 3000).timely.sees_queue());
}
