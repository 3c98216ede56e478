//! The quiet and uniform cases of docs/congestion.md in shorter runs, all with the default settings.

use rondo_cli::sim::{Outcome, Scenario};

pub(super) const DIRECTIONS: [&str; 2] = ["requests", "replies"];

/// Runs `scenario` with every flow in one `direction`. No call may fail.
pub(super) fn run(scenario: &str, direction: &str) -> Outcome {
    let scenario = scenario.replace("[[flow]]", &format!("[[flow]]\ndirection = '{direction}'"));
    let outcome = scenario.parse::<Scenario>().unwrap().run().unwrap();
    assert!(outcome.flows.iter().all(|flow| flow.errors == 0), "{scenario}\n{outcome}");
    outcome
}

#[track_caller]
pub(super) fn assert_both_ways(scenario: &str, holds: impl Fn(&Outcome) -> bool) {
    for direction in DIRECTIONS {
        let outcome = run(scenario, direction);
        assert!(holds(&outcome), "{direction} of\n{scenario}\n{outcome}");
    }
}

pub(super) fn incast(senders: u32, duration: &str, network: &str) -> String {
    format!("duration = '{duration}'\nnetwork = {{ {network} }}\n[[flow]]\nsenders = {senders}\n")
}

fn meets_the_incast_target(outcome: &Outcome) -> bool {
    outcome.utilization >= 0.97
        && outcome.rtt_p99_us <= 60.0
        && outcome.jain >= 0.98
        && outcome.drop_fraction == 0.0
}

#[test]
fn up_to_100_senders_fill_the_link_fairly_with_a_short_queue() {
    for senders in [20, 50, 100] {
        assert_both_ways(&incast(senders, "21ms", ""), meets_the_incast_target);
    }
}

#[test]
fn so_they_do_with_a_receiver_that_gives_no_grants() {
    for senders in [20, 100] {
        assert_both_ways(
            &(incast(senders, "21ms", "") + "grants = false"),
            meets_the_incast_target,
        );
    }
}

#[test]
fn other_rates_and_round_trips_do_as_well() {
    assert_both_ways(&incast(64, "30ms", "link_rate = '10Gbit'"), meets_the_incast_target);
    let fast = "link_rate = '100Gbit', rtt = '12us'";
    assert_both_ways(&incast(40, "12ms", fast), meets_the_incast_target);
}

#[test]
fn without_congestion_control_the_incast_target_is_missed() {
    assert_both_ways(&(incast(50, "15ms", "") + "cc = 'none'"), |outcome| {
        outcome.rtt_p99_us > 1000.0 && !meets_the_incast_target(outcome)
    });
    let shallow = incast(100, "9ms", "buffer = '128KB'") + "cc = 'none'";
    assert_both_ways(&shallow, |outcome| outcome.drop_fraction > 0.05);
}

#[test]
fn a_thousand_senders_share_below_one_packet_per_round_trip() {
    assert_both_ways(&format!("warmup = '10ms'\n{}", incast(1000, "120ms", "")), |outcome| {
        outcome.utilization >= 0.92
            && outcome.rtt_p99_us <= 250.0
            && outcome.jain >= 0.95
            && outcome.drop_fraction < 0.001
    });
}

#[test]
fn a_shallow_buffer_drops_little() {
    assert_both_ways(&incast(100, "21ms", "buffer = '128KB'"), |outcome| {
        outcome.utilization >= 0.90 && outcome.drop_fraction < 0.05
    });
}

#[test]
fn jitter_is_not_taken_for_congestion() {
    let scenario =
        incast(100, "15ms", "") + "name = 'all'\n[[fault]]\nhosts = 'all'\njitter = '20us'";
    assert_both_ways(&scenario, |outcome| outcome.utilization >= 0.90);
}

#[test]
fn the_last_of_ten_senders_has_the_link_within_10_ms() {
    let scenario =
        "warmup = '14ms'\nduration = '15ms'\n[[flow]]\n[[flow]]\nsenders = 9\nstop = '5ms'";
    assert_both_ways(scenario, |outcome| {
        outcome.utilization >= 0.90 && outcome.flows[1].goodput_gbps == 0.0
    });
}

#[test]
fn senders_that_join_a_standing_queue_get_a_fair_share_and_no_more() {
    for stagger in ["0", "200us"] {
        let scenario = format!(
            "warmup = '25ms'\nduration = '30ms'\n[[flow]]\nsenders = 10\n\
             [[flow]]\nsenders = 10\nstart = '5ms'\nstagger = '{stagger}'"
        );
        assert_both_ways(&scenario, |outcome| {
            let rates = || outcome.flows.iter().flat_map(|flow| &flow.senders_gbps);
            let squares: f64 = rates().map(|rate| rate * rate).sum();
            rates().sum::<f64>().powi(2) / (20.0 * squares) >= 0.95
        });
    }
}

#[test]
fn one_sender_fills_a_short_or_a_long_path() {
    for (rtt, duration) in [("5us", "6ms"), ("60us", "15ms"), ("300us", "45ms")] {
        let scenario = incast(1, duration, &format!("rtt = '{rtt}'"));
        assert_both_ways(&scenario, |outcome| outcome.utilization >= 0.95);
    }
}

#[test]
fn a_slow_links_own_serialisation_is_not_taken_for_a_queue() {
    for senders in [1, 8] {
        let scenario = incast(senders, "3s", "link_rate = '100Mbit'");
        assert_both_ways(&scenario, |outcome| outcome.utilization >= 0.95 && outcome.jain >= 0.98);
    }
}

#[test]
fn random_loss_costs_little_at_100_gbit() {
    for direction in DIRECTIONS {
        let goodput = |loss: f64| {
            let flow = "[[flow]]\nsize = '8MB'\ncalls = 8\nin_flight = 1";
            let scenario = format!(
                "warmup = '0'\nnetwork.link_rate = '100Gbit'\n{flow}\n[[fault]]\nloss = {loss}"
            );
            run(&scenario, direction).goodput_gbps
        };
        let [lossless, light, heavy] = [0.0, 0.001, 0.01].map(goodput);
        assert!(lossless > 85.0, "{direction}: {lossless}");
        assert!(light >= 0.95 * lossless, "{direction}: {light} of {lossless}");
        assert!(heavy >= 0.80 * lossless, "{direction}: {heavy} of {lossless}");
    }
}

#[test]
fn paced_bursts_do_not_overrun_a_slow_link_behind_a_fast_one() {
    let scenario = "duration = '150ms'\nnetwork = { link_rate = '100Gbit', buffer = '32KB' }\n\
                    [[receiver]]\nname = 'slow'\nlink_rate = '1Gbit'\n[[flow]]\nto = 'slow'";
    assert_both_ways(scenario, |outcome| {
        outcome.utilization >= 0.95 && outcome.drop_fraction < 0.001
    });
}
