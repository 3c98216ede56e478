//! Jitter and fairness in shorter runs, on a receiver's own link and on a rack's uplink.

use rondo_cli::sim::Outcome;

use super::targets::{DIRECTIONS, assert_both_ways, run};

const RECEIVERS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bottleneck {
    Receiver,
    Uplink,
    UplinkWithEcn,
}

use Bottleneck::{Receiver, Uplink, UplinkWithEcn};

impl Bottleneck {
    /// Each group is a count of senders, and the other keys of their flow. Behind an uplink, they
    /// are dealt out among the receivers.
    fn scenario(self, head: &str, network: &str, groups: &[(u32, &str)]) -> String {
        let mut text = format!("{head}\n[network]\n{network}\n");
        let receivers = if self == Receiver { 1 } else { RECEIVERS };
        text += match self {
            Receiver => "",
            Uplink => "racks = 2\n",
            UplinkWithEcn => "racks = 2\necn = '64KB'\n",
        };
        for receiver in 0..receivers {
            text += &format!(
                "[[receiver]]\nname = 'r{receiver}'\nrack = {}\n",
                u8::from(self != Receiver)
            );
            for (index, (senders, keys)) in groups.iter().enumerate() {
                let name = format!("f{index}-{receiver}");
                let (senders, keys) = (senders / receivers, keys.replace("NAME", &name));
                text += &format!(
                    "[[flow]]\nname = '{name}'\nto = 'r{receiver}'\nsenders = {senders}\n{keys}\n"
                );
            }
        }
        text
    }

    fn is_full_and_fair(self, outcome: &Outcome) -> bool {
        let (least_used, least_jain) = if self == Uplink { (0.85, 0.85) } else { (0.95, 0.9) };
        let used = outcome.uplink_utilization.unwrap_or(outcome.utilization);
        used >= least_used && outcome.jain >= least_jain
    }

    #[track_caller]
    fn assert_shared(self, head: &str, network: &str, groups: &[(u32, &str)]) {
        assert_both_ways(&self.scenario(head, network, groups), |outcome| {
            self.is_full_and_fair(outcome)
        });
    }
}

fn jitter(micros: u32) -> String {
    format!("[[fault]]\nhosts = 'NAME'\njitter = '{micros}us'")
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn jitter_costs_little_of_a_receivers_link() {
    for (senders, rtt, noise) in [(1, 6, 100), (1, 100, 200), (8, 6, 20), (8, 100, 100)] {
        for direction in DIRECTIONS {
            let [timely, none] = ["timely", "none"].map(|cc| {
                let keys = format!("cc = '{cc}'\n{}", jitter(noise));
                let network = format!("rtt = '{rtt}us'");
                run(
                    &Receiver.scenario("duration = '100ms'", &network, &[(senders, &keys)]),
                    direction,
                )
            });
            let is_short = timely.rtt_p99_us <= f64::from(rtt + 3 * noise + 40);
            assert!(timely.utilization >= 0.9 * none.utilization && is_short, "{timely}\n{none}");
        }
    }
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn jitter_costs_little_of_an_uplink() {
    for bottleneck in [Uplink, UplinkWithEcn] {
        for (rtt, noise) in [("rtt = '6us'", 100), ("rtt = '100us'", 50)] {
            bottleneck.assert_shared("duration = '60ms'", rtt, &[(8, &jitter(noise))]);
        }
    }
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn a_buffer_of_ten_microseconds_is_shared_evenly() {
    for bottleneck in [Receiver, Uplink, UplinkWithEcn] {
        let network = "link_rate = '100Gbit'\nbuffer = '128KB'";
        bottleneck.assert_shared("duration = '30ms'", network, &[(100, "")]);
    }
    // So many leave the queue no moment in which to show the base RTT, unless they pause.
    Uplink.assert_shared(
        "duration = '30ms'",
        "link_rate = '100Gbit'\nbuffer = '128KB'",
        &[(280, "")],
    );
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn a_long_stream_of_newcomers_ends_in_equal_shares() {
    for (bottleneck, stagger) in [(Receiver, 200), (Uplink, 800), (UplinkWithEcn, 800)] {
        let later = format!("start = '10ms'\nstagger = '{stagger}us'");
        bottleneck.assert_shared(
            "warmup = '60ms'\nduration = '75ms'",
            "",
            &[(20, ""), (100, &later)],
        );
    }
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn near_and_far_senders_get_the_same() {
    for bottleneck in [Receiver, Uplink, UplinkWithEcn] {
        bottleneck.assert_shared("duration = '150ms'", "", &[(4, ""), (4, "extra_rtt = '300us'")]);
    }
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn five_thousand_senders_share_a_receivers_link() {
    let network = "link_rate = '50Gbit'\nrtt = '10us'";
    let scenario = Receiver.scenario("warmup = '20ms'\nduration = '140ms'", network, &[(5000, "")]);
    assert_both_ways(&scenario, |outcome| {
        Receiver.is_full_and_fair(outcome)
            && outcome.rtt_p99_us <= 200.0
            && outcome.drop_fraction < 0.001
    });
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn five_thousand_senders_share_an_uplink() {
    let network = "link_rate = '50Gbit'\nrtt = '10us'";
    for bottleneck in [Uplink, UplinkWithEcn] {
        // One direction only, as these are the longest runs here.
        let scenario = bottleneck.scenario("duration = '300ms'", network, &[(5000, "")]);
        let outcome = run(&scenario, "requests");
        assert!(bottleneck.is_full_and_fair(&outcome), "{bottleneck:?}\n{outcome}");
    }
}

#[test]
#[ignore = "a long simulation, which .ci/run runs"]
fn a_crowd_on_a_slow_link_is_slow_and_does_not_fail() {
    let network = "link_rate = '1Gbit'\nbuffer = '128KB'";
    let scenario = Receiver.scenario("duration = '2500ms'", network, &[(5000, "size = '16KiB'")]);
    assert!(run(&scenario, "requests").utilization >= 0.8);
}

#[test]
fn so_is_one_whose_least_rates_add_up_to_more_than_its_uplink() {
    let network = "uplink_rate = '100Mbit'\nbuffer = '128KB'";
    let scenario = Uplink.scenario("duration = '5s'", network, &[(500, "size = '16KiB'")]);
    assert_both_ways(&scenario, |outcome| {
        outcome.uplink_utilization >= Some(0.5) && outcome.drop_fraction < 0.1
    });
}

#[test]
fn marks_shorten_an_uplinks_queue_and_cleared_bits_do_no_harm() {
    let senders = [(40, "")];
    let scenario = |bottleneck: Bottleneck| bottleneck.scenario("duration = '30ms'", "", &senders);
    let wiping = [(40, "[[fault]]\nhosts = 'NAME'\nwipe_ecn = true")];
    let wiped = UplinkWithEcn.scenario("duration = '30ms'", "", &wiping);
    let [plain, marked, wiped] =
        [scenario(Uplink), scenario(UplinkWithEcn), wiped].map(|text| run(&text, "requests"));
    assert!(marked.rtt_p99_us < 0.7 * plain.rtt_p99_us, "{marked}\n{plain}");
    assert_eq!((wiped.jain, wiped.rtt_p99_us), (plain.jain, plain.rtt_p99_us));
}
