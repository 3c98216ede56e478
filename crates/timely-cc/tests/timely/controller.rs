//! The whole controller, one round trip at a time.

use std::num::NonZeroU16;

use timely_cc::{Controller, Feedback, Params, Path, Rate, RttSample, Settings, Span, Time};

use crate::flow::{Flow, PACKET};
use crate::{controller, micros};

#[test]
fn slow_start_doubles_each_round_trip_unpaced() {
    for base in [1, 6, 300, 40_000] {
        let mut flow = Flow::new(base);
        for round in 0..8 {
            assert_eq!((flow.window_packets(), flow.timely.pacing_rate()), (4 << round, None));
            flow.rounds(1, base);
        }
    }
}

#[test]
fn a_queue_ends_slow_start_and_lowers_the_rate_to_timelys_fixed_point() {
    let mut flow = Flow::new(6);
    flow.rounds(6, 6).rounds(3000, 6 + 36);
    let mbps = flow.timely.timely_rate().unwrap().bits_per_second() / 1e6;
    assert!((245.0..255.0).contains(&mbps), "{mbps} Mbit/s");
    assert!(flow.timely.pacing_rate().is_some());
}

#[test]
fn an_unused_window_does_not_grow() {
    let mut flow = Flow::new(6);
    flow.limited = false;
    assert_eq!(flow.rounds(100, 6).window_packets(), 4);

    flow.limited = true;
    flow.rounds(4, 6).rounds(30, 30).limited = false;
    let window = flow.timely.window();
    assert!(flow.rounds(100, 6).timely.window() <= window);
}

#[test]
fn the_window_decays_while_idle_down_to_the_initial_one() {
    let mut flow = Flow::new(6);
    flow.rounds(6, 6).timely.on_idle(Span::from_micros(900));
    assert_eq!(flow.window_packets(), 256);
    flow.timely.on_idle(Span::from_millis(2));
    assert_eq!(flow.window_packets(), 64);
    flow.timely.on_idle(Span::from_millis(3_600_000));
    assert_eq!((flow.window_packets(), flow.timely.pacing_rate()), (4, None));
}

#[test]
fn a_short_rest_does_not_free_a_sender_in_a_large_incast() {
    let mut flow = Flow::new(6);
    let before = (flow.rounds(500, 100).timely.window(), flow.timely.pacing_rate());
    flow.timely.on_idle(Span::from_millis(2));
    assert_eq!((flow.timely.window(), flow.timely.pacing_rate()), before);
}

#[test]
fn the_rate_climbs_from_its_floor_to_the_bypass() {
    for base in [5, 60, 300] {
        let mut flow = Flow::new(base);
        flow.rounds(30, 5_000);
        assert_eq!(flow.timely.timely_rate().unwrap(), Rate::from_mbps(1.0));
        assert!(flow.rounds(70, base).is_at_full_speed(), "{base} µs: {:?}", flow.timely);
    }
}

#[test]
fn a_stall_is_soon_forgotten() {
    let mut flow = Flow::new(2);
    assert!(flow.rounds(10, 2).rounds(1, 4_000).rounds(40, 2).is_at_full_speed());
}

#[test]
fn time_spent_waiting_for_a_busy_host_is_not_congestion() {
    let mut flow = Flow::new(2);
    let sample = RttSample::between(Span::from_micros(1), Span::from_micros(900));
    (0..100).for_each(|_| flow.round(sample));
    assert!(flow.is_at_full_speed());
}

#[test]
fn one_wild_sample_costs_little_and_a_second_counts_in_full() {
    let mut flow = Flow::new(6);
    let mut rate_after =
        |count, rtt| flow.rounds(count, rtt).timely.timely_rate().unwrap().bits_per_second();
    let settled = rate_after(3000, 6 + 26);
    assert!(rate_after(1, 3_000) > 0.95 * settled);
    assert!(rate_after(1, 3_000) < 0.7 * settled);
}

#[test]
fn slow_start_waits_out_a_passing_burst() {
    let mut flow = Flow::new(50);
    let window = flow.rounds(3, 50).rounds(1, 150).window_packets();
    assert_eq!(flow.rounds(1, 50).window_packets(), window);
    assert_eq!(
        (flow.rounds(1, 50).window_packets(), flow.timely.pacing_rate()),
        (2 * window, None)
    );
}

#[test]
fn sustained_loss_cuts_the_rate_and_stray_loss_does_not() {
    let after_losing = |every, rtt| {
        let mut flow = Flow::new(6);
        flow.rounds(8, 6).lose_every = Some(every);
        flow.rounds(1000, rtt).window_packets()
    };
    assert!(after_losing(100, 6 + 10) >= 1024);
    assert!(after_losing(20, 6 + 10) < 10, "a shallow buffer that overflows");
    assert!(after_losing(20, 6) >= 1024, "a lossy link with no queue");
    assert!(after_losing(3, 6) < 10, "a bottleneck that drops without queueing");
}

#[test]
fn a_longer_route_becomes_the_new_base() {
    let mut flow = Flow::new(6);
    flow.rounds(100, 6).rounds(100, 300);
    assert!(flow.window_packets() < 4);
    assert!(flow.rounds(2500, 300).is_at_full_speed());
}

#[test]
fn absurd_feedback_leaves_a_usable_window_and_rate() {
    let rtts = [Span::ZERO, Span::from_micros(50), Span::from_nanos(u64::MAX)];
    let sizes = [0, 1, u32::MAX];
    for (start, packet_bytes) in rtts.into_iter().flat_map(|rtt| sizes.map(|size| (rtt, size))) {
        let mut timely = Controller::default();
        timely.on_start(&Path::new(Time::ZERO, start, packet_bytes));
        for turn in 0..2000_usize {
            let now = Time::from_nanos(u64::MAX >> (63 - turn / 32));
            let mut feedback = Feedback::new(now, now);
            feedback.rtt = Some(RttSample::exact(rtts[turn % 3]));
            feedback.acked_bytes = sizes[turn / 3 % 3];
            feedback.lost_bytes = sizes[turn / 9 % 3];
            feedback.limited = turn % 7 != 0;
            timely.on_feedback(&feedback);
            assert!(timely.window() > 0);
            assert!(timely.pacing_rate().is_none_or(|rate| rate.bits_per_second() >= 1_000_000));
        }
    }
}

#[test]
fn a_ceiling_paces_slow_start_and_bounds_its_window() {
    let mut flow = Flow::with(100, |settings| settings.timely.max_rate = Rate::from_gbps(1.0));
    let pace = |flow: &Flow| flow.timely.pacing_rate().map(Rate::from);
    assert_eq!(pace(&flow), Some(Rate::from_gbps(1.0)));
    // Two round trips at the ceiling, and the initial window.
    assert_eq!(flow.rounds(50, 100).timely.window(), 25_000 + 4 * PACKET);
    flow.timely.on_idle(Span::from_millis(100));
    assert_eq!((flow.window_packets(), pace(&flow)), (4, Some(Rate::from_gbps(1.0))));
}

#[test]
fn at_the_ceiling_the_window_covers_the_delay_in_the_hosts() {
    let mut flow = Flow::with(10, |settings| settings.timely.max_rate = Rate::from_gbps(5.0));
    flow.rounds(10, 200).rounds(200, 10);
    let slow_hosts = RttSample::between(Span::from_micros(10), Span::from_micros(310));
    (0..200).for_each(|_| flow.round(slow_hosts));
    assert_eq!(flow.timely.timely_rate(), Some(Rate::from_gbps(5.0)));
    assert!(flow.timely.window() >= 625 * 310, "{} bytes", flow.timely.window());
}

#[test]
fn at_the_floor_the_window_covers_the_delay_in_the_hosts() {
    let mut flow = Flow::with(10, |settings| settings.timely.min_rate = Rate::from_gbps(8.0));
    let queue_and_slow_hosts = RttSample::between(Span::from_micros(400), Span::from_micros(600));
    (0..150).for_each(|_| flow.round(queue_and_slow_hosts));
    assert_eq!(flow.timely.timely_rate(), Some(Rate::from_gbps(8.0)));
    assert!(flow.timely.window() >= 1000 * 595, "{} bytes", flow.timely.window());
}

#[test]
fn the_pacer_is_bypassed_only_where_the_ceiling_is_out_of_reach() {
    let pace = |params: Params, link_gbps: Option<f64>| {
        let mut path = Path::new(Time::ZERO, Span::from_micros(6), PACKET);
        path.link_rate = link_gbps.map(Rate::from_gbps);
        let mut timely = Controller::from(params);
        timely.on_start(&path);
        timely.pacing_rate().map(Rate::from)
    };
    let links = [Some(25.0), Some(100.0), Some(3200.0), None];
    assert_eq!(links.map(|link| pace(Params::RONDO, link)), [None; 4]);
    let ceiling = Some(Rate::from_gbps(100.0));
    assert_eq!(links.map(|link| pace(Params::PATCHED, link)), [None, None, ceiling, ceiling]);
}

#[test]
fn idleness_leaves_the_window_that_the_floor_needs() {
    let mut flow = Flow::with(100, |settings| settings.timely.min_rate = Rate::from_gbps(8.0));
    flow.rounds(5, 100).timely.on_idle(Span::from_millis(100));
    assert_eq!(flow.timely.window(), 100_000);
}

#[test]
fn each_setting_takes_effect() {
    /// The limits after each round of a flow that meets a queue, loss, slow hosts and idleness.
    fn history(change: fn(&mut Settings)) -> Vec<(u32, Option<Rate>)> {
        let mut path = Path::new(Time::ZERO, Span::from_micros(20), PACKET);
        path.link_rate = Some(Rate::from_gbps(10.0));
        let mut flow = Flow::on(&path, controller(change));
        let mut limits = Vec::new();
        for round in 0..700 {
            let (at_least, at_most) = match round {
                5..200 => (50, 50),
                200 => (400, 400),
                400..500 => (45, 300),
                _ => (20, 20),
            };
            flow.lose_every = match round {
                100..200 => Some(20),
                600..620 => Some(12),
                _ => None,
            };
            flow.round(RttSample::between(Span::from_micros(at_least), Span::from_micros(at_most)));
            if round == 699 {
                flow.timely.on_idle(Span::from_millis(2));
            }
            limits.push((flow.timely.window(), flow.timely.pacing_rate().map(Rate::from)));
        }
        flow.rounds(100, 1000).timely.on_idle(Span::from_millis(5));
        limits.push((flow.timely.window(), None));
        limits
    }
    let changes: [fn(&mut Settings); 14] = [
        |s| s.initial_window_packets = NonZeroU16::MIN,
        |s| s.overload_factor = 5,
        |s| s.stretch_beyond_rtt = micros(10),
        |s| s.stretch_beyond_packet_time = micros(1),
        |s| s.stretch_beyond_host_delay = micros(500),
        |s| s.bypass_after_rounds = 30,
        |s| s.bypass_min_packets = 500,
        |s| s.headroom_min_packets = 500,
        |s| s.pacing_headroom = 2.0,
        |s| s.loss_tolerance = 0.1,
        |s| s.loss_weight = 1.0,
        |s| s.mark_gain = 0.5,
        |s| s.idle_half_life = micros(3000),
        |s| s.idle_restart_half_lives = 1,
    ];
    let default = history(|_| ());
    for (index, change) in changes.into_iter().enumerate() {
        assert!(history(change) != default, "change {index} did nothing");
    }
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let refusal = |change: fn(&mut Settings)| {
        let mut settings = Settings::default();
        change(&mut settings);
        Controller::new(&settings).unwrap_err().to_string()
    };
    assert_eq!(refusal(|s| s.pacing_headroom = 0.9), "`pacing_headroom` must be from 1 to 16");
    assert_eq!(refusal(|s| s.loss_tolerance = f64::NAN), "`loss_tolerance` must be from 0 to 1");
    assert_eq!(refusal(|s| s.loss_weight = f64::INFINITY), "`loss_weight` must be from 0 to 1000");
    assert_eq!(refusal(|s| s.idle_half_life = micros(0)), "`idle_half_life` must be above zero");
    assert_eq!(refusal(|s| s.idle_half_life *= 4001), "`idle_half_life` must be at most 4 s");
    assert!(refusal(|s| s.idle_restart_half_lives = 32).contains("idle_restart_half_lives"));
    assert!(refusal(|s| s.overload_factor = 0).contains("overload_factor"));
    assert!(refusal(|s| s.bypass_after_rounds = 0).contains("bypass_after_rounds"));
    assert!(refusal(|s| s.stretch_beyond_rtt = micros(0)).contains("stretch_beyond_rtt"));
    assert!(refusal(|s| s.timely.beta = 2.0).contains("beta"));
}
