//! The wheel alone as a rate limiter: two clients offer 100 jobs each at once, and are held to
//! 500 and 2000 jobs a second. The thread sleeps from one deadline to the next.

use std::error::Error;
use std::thread::sleep;
use std::time::Instant;

use carousel_wheel::{Config, Horizon, Policy, Span, Time, Wheel};

const JOBS_PER_SECOND: [u64; 2] = [500, 2000];
const JOBS: u32 = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let origin = Instant::now();
    let now = || Time::ZERO + Span::from(origin.elapsed());

    // A limit is hard, so a job that would wait over a second is refused rather than run early.
    let config = Config::new(Span::from_micros(100), 10_000, Horizon::Refuse)?;
    let mut wheel = Wheel::new(config, 1000);

    for (client, rate) in JOBS_PER_SECOND.into_iter().enumerate() {
        let mut limit = Policy::UNLIMITED.with_packet_rate(rate);
        for job in 1..=JOBS {
            let now = now();
            wheel.insert(now, limit.stamp(now, 0, Span::ZERO), (client, job))?;
        }
    }

    while let Some(deadline) = wheel.next_deadline() {
        sleep((deadline - now()).into());
        while let Some((client, job)) = wheel.pop(now()) {
            if job == JOBS {
                let rate = f64::from(JOBS - 1) / origin.elapsed().as_secs_f64();
                let limit = JOBS_PER_SECOND[client];
                println!("client {client}: {rate:.0} jobs a second, limit {limit}");
            }
        }
    }
    Ok(())
}
