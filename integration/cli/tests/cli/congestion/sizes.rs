//! Messages of mixed sizes in shorter runs, with no priorities in the switches.

use super::targets::{DIRECTIONS, assert_both_ways, run};

/// For each size class, the p99 in µs on one link that always serves the fewest bytes left.
const RPC_MIX: [f64; 8] = [0.0, 1.0, 7.0, 31.0, 158.0, 989.0, 6210.0, 53_424.0];
const HADOOP: [f64; 8] = [0.0, 1.0, 4.0, 29.0, 88.0, 439.0, 3175.0, 40_578.0];

/// Each class of `ideal` must finish within `slack` times its bound.
#[track_caller]
fn assert_near_ideal(mix: &str, keys: &str, ideal: &[f64], slack: f64) {
    let sizes = format!("{}/scenarios/{mix}.csv", env!("CARGO_MANIFEST_DIR"));
    let scenario =
        format!("duration = '1s'\nnetwork.queueing = 'fifo'\n[[flow]]\nsizes = '{sizes}'\n{keys}");
    for direction in DIRECTIONS {
        let outcome = run(&scenario, direction);
        let classes = &outcome.flows[0].by_size;
        assert!(classes.len() >= ideal.len(), "{outcome}");
        for (class, ideal) in classes.iter().zip(ideal) {
            assert!(class.times.p99_us <= slack * (50.0 + 3.0 * ideal), "{direction}\n{outcome}");
        }
    }
}

#[test]
fn every_class_of_small_calls_is_near_the_ideal() {
    assert_near_ideal("rpc-mix", "senders = 16\nload = '80%'\nstop = '60ms'", &RPC_MIX, 1.0);
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn every_class_of_large_calls_is_near_the_ideal() {
    assert_near_ideal("hadoop", "senders = 16\nload = '80%'\nstop = '200ms'", &HADOOP, 1.0);
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn all_to_all_is_within_twice_that() {
    let keys = "senders = 32\npattern = 'all-to-all'\nload = '70%'\nstop = '15ms'";
    assert_near_ideal("hadoop", keys, &HADOOP[..6], 2.0);
}

#[test]
fn a_bulk_call_is_not_starved_by_small_ones_that_fill_the_link() {
    for (senders, size) in [(16, "4KB"), (100, "1KB")] {
        let scenario = format!(
            "duration = '12ms'\n[[flow]]\nsize = '60MB'\nin_flight = 1\n\
             [[flow]]\nsenders = {senders}\nsize = '{size}'"
        );
        assert_both_ways(&scenario, |outcome| {
            outcome.flows[0].goodput_gbps >= 0.08 * 25.0 && outcome.utilization >= 0.9
        });
    }
}
