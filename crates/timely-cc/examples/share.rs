//! Four flows join a 10 Gbit/s link one after another, and then three leave. Each runs the
//! controller of a Rondo endpoint, in the bottleneck model.

use timely_cc::model::Bottleneck;
use timely_cc::{Controller, Rate, Span};

fn main() {
    let mut link = Bottleneck::new(Rate::from_gbps(10.0), 1_000_000, 1);
    let mut flows = Vec::new();
    println!("    ms  queue, µs  fairness  Gbit/s of each flow");
    for millis in (0..100).step_by(10) {
        match millis {
            0 | 20 | 40 | 60 => {
                flows.push(link.add_flow(Controller::default(), Span::from_micros(10)))
            }
            80 => flows[..3].iter().for_each(|&flow| link.stop_flow(flow)),
            _ => {}
        }
        let report = link.run(Span::from_millis(10));
        let queue = report.mean_queue.as_nanos() as f64 / 1e3;
        print!("{:6} {queue:10.1} {:9.3}", millis + 10, report.fairness);
        report.rates.iter().for_each(|rate| print!(" {:5.2}", rate.bits_per_second() / 1e9));
        println!();
    }
}
