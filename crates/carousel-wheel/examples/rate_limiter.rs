//! The wheel alone as a rate limiter. Two clients are held to 500 and 2000 jobs a second, and each
//! offers twice that for a second. A job that would wait over 50 ms is dropped.

use std::error::Error;
use std::thread::sleep;
use std::time::Instant;

use carousel_wheel::{Config, Horizon, Policy, Span, Time, Wheel};

const JOBS_PER_SECOND: [u64; 2] = [500, 2000];
const MILLIS: u64 = 1000;
const MAX_WAIT_MILLIS: u64 = 50;

fn main() -> Result<(), Box<dyn Error>> {
    // A limit is hard, so a job beyond the horizon is refused rather than run early.
    let config = Config::new(Span::from_micros(100), MAX_WAIT_MILLIS as u32 * 10, Horizon::Refuse)?;
    let mut wheel = Wheel::new(config, 1000);
    let mut limits = JOBS_PER_SECOND.map(|rate| Policy::UNLIMITED.with_packet_rate(rate));
    let mut jobs_run = [0; 2];

    let origin = Instant::now();
    for millis in 0..MILLIS {
        // The schedule gives the time, so a slow machine delays the result and does not change it.
        let now = Time::ZERO + Span::from_millis(millis);
        sleep((now - (Time::ZERO + Span::from(origin.elapsed()))).into());

        for (client, limit) in limits.iter_mut().enumerate() {
            for _ in 0..2 * JOBS_PER_SECOND[client] / 1000 {
                // Book a job only once the wheel has taken it. Booking refused jobs too would push
                // `ready_at` beyond the horizon for good, and every later job would be refused.
                if wheel.insert(now, limit.ready_at(), client).is_ok() {
                    limit.stamp(now, 0, Span::ZERO);
                }
            }
        }
        while let Some(client) = wheel.pop(now) {
            jobs_run[client] += 1;
        }
    }

    for (client, limit) in JOBS_PER_SECOND.into_iter().enumerate() {
        let rate = jobs_run[client] * 1000 / MILLIS;
        println!("client {client}: offered {} jobs a second, ran {rate}, limit {limit}", 2 * limit);
        assert!((limit * 99 / 100..=limit).contains(&rate), "the limit was not held");
    }
    Ok(())
}
