//! Four flows that start at unequal rates share a 10 Gbit/s link, in a fluid model of its queue.

use std::time::Duration;

use timely_cc::{Params, Rate, Sample, State, step};

fn main() {
    const CAPACITY: f64 = 10e9;
    const BASE_RTT: f64 = 10e-6;
    let params = Params::PATCHED;
    let mut flows = [0.5, 1.5, 3.0, 5.0].map(|gbps| State::new(Rate::from_gbps(gbps)));
    let mut rtt = BASE_RTT;

    for round in 0..=2400 {
        if round % 300 == 0 {
            let rates = flows.map(|flow| flow.rate().to_string()).join("  ");
            println!("round {round:4}: RTT {:5.1} µs  {rates}", rtt * 1e6);
        }
        let offered: f64 = flows.iter().map(|flow| flow.rate().bits_per_second()).sum();
        rtt = (rtt * offered / CAPACITY).max(BASE_RTT);
        let sample = Sample::new(Duration::from_secs_f64(rtt));
        flows = flows.map(|flow| step(&params, flow, sample));
    }
    let share = Rate::from_bits_per_second(CAPACITY / flows.len() as f64);
    println!("predicted: RTT {:.1?} at {share} each", params.fixed_point(share));
}
