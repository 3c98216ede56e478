use super::*;
use crate::congestion::{Builtin, RttSample};

const PACKET: u32 = 1500;

/// One sender on a synthetic path, advanced a round trip at a time.
struct Flow {
    timely: Timely,
    now: Instant,
    limited: bool,
    /// Every so many packets, one is lost.
    lose_every: Option<u64>,
    packets: u64,
}

impl Flow {
    fn new(base_micros: u64) -> Self {
        let mut timely = Timely::default();
        timely.on_start(&Path::new(Instant::ZERO, Nanos::from_micros(base_micros), PACKET));
        Self { timely, now: Instant::ZERO, limited: true, lose_every: None, packets: 0 }
    }

    /// Settles a window's worth of packets, up to a credit of 1024, with one acknowledgement.
    fn round(&mut self, sample: RttSample) {
        let count = u64::from(self.timely.window().div_ceil(PACKET).min(1024));
        let (before, after) = (self.packets, self.packets + count);
        let lost = self.lose_every.map_or(0, |every| after / every - before / every);
        let sent_at = self.now;
        self.packets = after;
        self.now += sample.at_most;
        self.timely.on_feedback(&Feedback {
            now: self.now,
            rtt: Some(sample),
            sent_at,
            acked_bytes: (count - lost) as u32 * PACKET,
            lost_bytes: lost as u32 * PACKET,
            in_flight_bytes: 0,
            limited: self.limited && count < 1024,
        });
    }

    fn rounds(&mut self, count: u32, micros: u64) -> &mut Self {
        (0..count).for_each(|_| self.round(RttSample::exact(Nanos::from_micros(micros))));
        self
    }

    fn window_packets(&self) -> u32 {
        self.timely.window() / PACKET
    }

    fn is_at_full_speed(&self) -> bool {
        self.window_packets() >= 1024 && self.timely.rate().is_none()
    }
}

#[test]
fn a_session_spends_under_200_bytes_on_its_controller() {
    assert!(size_of::<Builtin>() <= 200, "{} bytes", size_of::<Builtin>());
}

#[test]
fn slow_start_doubles_each_round_trip_unpaced() {
    for base in [1, 6, 300, 40_000] {
        let mut flow = Flow::new(base);
        for round in 0..8 {
            assert_eq!((flow.window_packets(), flow.timely.rate()), (4 << round, None));
            flow.rounds(1, base);
        }
    }
}

#[test]
fn a_queue_ends_slow_start_and_lowers_the_rate_to_timelys_fixed_point() {
    let mut flow = Flow::new(6);
    flow.rounds(6, 6).rounds(3000, 6 + 36);
    let mbps = flow.timely.state.rate().bits_per_second() / 1e6;
    assert!((245.0..255.0).contains(&mbps), "{mbps} Mbit/s");
    assert!(flow.timely.rate().is_some());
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
    flow.rounds(6, 6).timely.on_idle(Nanos::from_micros(900));
    assert_eq!(flow.window_packets(), 256);
    flow.timely.on_idle(Nanos::from_millis(2));
    assert_eq!(flow.window_packets(), 64);
    flow.timely.on_idle(Nanos::from_secs(3600));
    assert_eq!((flow.window_packets(), flow.timely.rate()), (4, None));
}

#[test]
fn a_short_rest_does_not_free_a_sender_in_a_large_incast() {
    let mut flow = Flow::new(6);
    let before = (flow.rounds(500, 100).timely.window(), flow.timely.rate());
    flow.timely.on_idle(Nanos::from_millis(2));
    assert_eq!((flow.timely.window(), flow.timely.rate()), before);
}

#[test]
fn the_rate_climbs_from_its_floor_to_the_bypass() {
    for base in [5, 60, 300] {
        let mut flow = Flow::new(base);
        flow.rounds(30, 5_000);
        assert_eq!(flow.timely.state.rate(), timely_cc::Rate::from_mbps(1.0));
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
    let sample = RttSample { at_most: Nanos::from_micros(900), at_least: Nanos::from_micros(1) };
    (0..100).for_each(|_| flow.round(sample));
    assert!(flow.is_at_full_speed());
}

#[test]
fn one_wild_sample_costs_little_and_a_second_is_believed() {
    let mut flow = Flow::new(6);
    let mut rate_after = |count, rtt| flow.rounds(count, rtt).timely.state.rate().bits_per_second();
    let settled = rate_after(3000, 6 + 26);
    assert!(rate_after(1, 3_000) > 0.95 * settled);
    assert!(rate_after(1, 3_000) < 0.7 * settled);
}

#[test]
fn slow_start_waits_out_a_passing_burst() {
    let mut flow = Flow::new(50);
    let window = flow.rounds(3, 50).rounds(1, 150).window_packets();
    assert_eq!(flow.rounds(1, 50).window_packets(), window);
    assert_eq!((flow.rounds(1, 50).window_packets(), flow.timely.rate()), (2 * window, None));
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
    let rtts = [Nanos::ZERO, Nanos::from_micros(50), Nanos::MAX];
    let sizes = [0, 1, u32::MAX];
    for (start, packet_bytes) in rtts.into_iter().flat_map(|rtt| sizes.map(|size| (rtt, size))) {
        let mut timely = Timely::default();
        timely.on_start(&Path::new(Instant::ZERO, start, packet_bytes));
        for turn in 0..2000_usize {
            let now = Instant::from_nanos(u64::MAX >> (63 - turn / 32));
            timely.on_feedback(&Feedback {
                now,
                rtt: Some(RttSample::exact(rtts[turn % 3])),
                sent_at: now,
                acked_bytes: sizes[turn / 3 % 3],
                lost_bytes: sizes[turn / 9 % 3],
                in_flight_bytes: 0,
                limited: turn % 7 != 0,
            });
            assert!(timely.window() > 0);
            assert!(timely.rate().is_none_or(|rate| rate.bits_per_second() > 1));
        }
    }
}
