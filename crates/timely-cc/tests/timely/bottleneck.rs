//! The default controller in the bottleneck model. Each property's range is one where it holds: the
//! README lists what happens beyond.

use proptest::prelude::*;
use timely_cc::model::{Bottleneck, PACKET_BYTES};
use timely_cc::{Controller, Params, Rate, Span};

use crate::{controller, seeded};

const DEEP_BUFFER: u32 = 12_000_000;

fn link(gbps: f64, buffer_bytes: u32, flows: u32, rtt_micros: u64) -> Bottleneck {
    let mut link = Bottleneck::new(Rate::from_gbps(gbps), buffer_bytes, 1);
    for _ in 0..flows {
        link.add_flow(Controller::default(), Span::from_micros(rtt_micros));
    }
    link
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn flows_that_start_together_converge_on_equal_shares_and_the_predicted_queue(
        gbps in 5.0..=50.0,
        flows in 1..=100_u32,
        rtt_micros in 5..=100_u64,
    ) {
        let mut link = link(gbps, DEEP_BUFFER, flows, rtt_micros);
        link.run(Span::from_millis(50));
        let report = link.run(Span::from_millis(30));
        prop_assert!(report.utilization >= 0.95 && report.fairness >= 0.95, "{report:?}");
        prop_assert_eq!(report.loss, 0.0);
        let predicted = Params::RONDO.fixed_point(Rate::from_gbps(gbps / f64::from(flows)));
        let ratio = report.mean_queue.as_nanos() as f64 / predicted.as_nanos() as f64;
        prop_assert!((0.85..=1.15).contains(&ratio), "{report:?}, not {predicted:?}");
    }

    #[test]
    fn flows_that_join_a_standing_queue_end_with_equal_shares(
        gbps in 5.0..=50.0,
        flows in 2..=20_u32,
        rtt_micros in 10..=100_u64,
        gap_micros in 10..=5000_u64,
    ) {
        let mut link = link(gbps, DEEP_BUFFER, 0, 0);
        for _ in 0..flows {
            link.add_flow(Controller::default(), Span::from_micros(rtt_micros));
            link.run(Span::from_micros(gap_micros));
        }
        link.run(Span::from_millis(100));
        let report = link.run(Span::from_millis(30));
        prop_assert!(report.utilization >= 0.9 && report.fairness >= 0.9, "{report:?}");
    }

    #[test]
    fn a_flow_reaches_its_ceiling_and_never_passes_it(
        mbps in 20.0..=9000.0,
        rtt_micros in 2..=300_u64,
    ) {
        let mut link = link(10.0, DEEP_BUFFER, 0, 0);
        let capped = controller(|settings| settings.timely.max_rate = Rate::from_mbps(mbps));
        link.add_flow(capped, Span::from_micros(rtt_micros));
        let one_packet_mbps = f64::from(PACKET_BYTES) * 8.0 / 10e3;
        for interval in 0..5 {
            // In the middle, a second flow ends the first one's slow start.
            if interval == 2 {
                let other = link.add_flow(Controller::default(), Span::from_micros(rtt_micros));
                link.run(Span::from_millis(10));
                link.stop_flow(other);
                link.run(Span::from_millis(20));
            }
            let measured = link.run(Span::from_millis(10)).rates[0].bits_per_second() / 1e6;
            prop_assert!(measured <= mbps + one_packet_mbps, "{measured} in {interval}");
            prop_assert!(interval == 0 || measured >= 0.99 * mbps - one_packet_mbps, "{measured}");
        }
    }

    #[test]
    fn a_flow_keeps_its_floor_in_a_crowd(mbps in 500.0..=5000.0, rtt_micros in 2..=300_u64) {
        let mut link = link(10.0, DEEP_BUFFER, 40, rtt_micros);
        let floored = controller(|settings| settings.timely.min_rate = Rate::from_mbps(mbps));
        link.add_flow(floored, Span::from_micros(rtt_micros));
        link.run(Span::from_millis(5));
        let measured = link.run(Span::from_millis(30)).rates[40].bits_per_second() / 1e6;
        prop_assert!(measured >= 0.95 * mbps, "{measured}");
    }
}

#[test]
fn the_default_floor_holds_when_the_flows_at_it_overload_the_link() {
    // The floors of 150 flows add up to one and a half times the link, so a third of all is lost.
    let mut link = link(0.1, 100_000, 150, 20);
    link.run(Span::from_millis(2000));
    let report = link.run(Span::from_millis(2000));
    assert!(report.utilization > 0.99 && report.loss >= 0.32, "{report:?}");
}

#[test]
fn the_last_flow_takes_the_link_when_the_others_leave() {
    let mut link = link(25.0, DEEP_BUFFER, 1, 6);
    let others = [(); 9].map(|()| link.add_flow(Controller::default(), Span::from_micros(6)));
    link.run(Span::from_millis(10));
    others.into_iter().for_each(|flow| link.stop_flow(flow));
    link.run(Span::from_millis(1));
    let report = link.run(Span::from_millis(5));
    assert!(report.rates[0] > Rate::from_gbps(24.0), "{report:?}");
    assert_eq!(report.fairness, 1.0);
}

#[test]
fn a_shallow_buffer_stays_full_with_little_loss() {
    let mut link = link(25.0, 128_000, 100, 6);
    assert!(link.run(Span::from_millis(20)).loss > 0.0);
    let report = link.run(Span::from_millis(20));
    assert!(report.utilization > 0.95 && report.loss < 0.05, "{report:?}");
}

#[test]
fn a_run_repeats_exactly_and_depends_on_its_seed() {
    let run = |seed| {
        let mut link = Bottleneck::new(Rate::from_gbps(10.0), 15_000, seed);
        for _ in 0..30 {
            link.add_flow(Controller::default(), Span::from_micros(6));
        }
        link.run(Span::from_millis(10))
    };
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn the_model_delivers_a_window_each_round_trip() {
    // A packet takes 12 µs on the link, so the first four come back at 1012 to 1048 µs.
    let mut link = link(1.0, DEEP_BUFFER, 0, 0);
    let flow = link.add_flow(Controller::default(), Span::from_millis(1));
    let first = link.run(Span::from_micros(1012));
    assert_eq!((first.utilization, first.max_queue), (0.0, Span::from_micros(36)));
    assert!((link.run(Span::from_micros(48)).utilization - 1.0).abs() < 1e-9);
    assert_eq!(link.controller(flow).window(), 8 * PACKET_BYTES);
}
