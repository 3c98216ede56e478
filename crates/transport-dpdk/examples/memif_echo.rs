//! A bare echo between two processes over `net_memif`, which shows what the transport alone costs.
//!
//! ```sh
//! taskset -c 0 memif_echo server & taskset -c 1 memif_echo rate
//! ```
//!
//! `latency` keeps one 118-byte frame in flight and `rate` 128. `bulk` keeps 128 full frames in
//! flight, and each gets a short answer. The server ends when its client does.

use std::error::Error;

use rondo_transport::{Nanos, Priority, Receive, Transmit, Transport};
use rondo_transport_dpdk::{Config, DpdkTransport, Eal};

const SERVER: &str = "10.0.0.1:7000";
const CLIENT: &str = "10.0.0.2:7000";
const SMALL: usize = 76;
const RUN: Nanos = Nanos::from_millis(500);

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> Outcome {
    match std::env::args().nth(1).as_deref() {
        Some("server") => serve(),
        Some("latency") => measure(SMALL, 1),
        Some("rate") => measure(SMALL, 128),
        Some("bulk") => measure(1472, 128),
        _ => Err("usage: memif_echo server|latency|rate|bulk".into()),
    }
}

fn open(role: &str, address: &str) -> Outcome<DpdkTransport> {
    let eal = Eal::init(&format!("--vdev=net_memif0,role={role},socket=rondo-echo"))?;
    Ok(DpdkTransport::open(&eal, &Config::new(address.parse()?, 24))?)
}

fn copy_of(bytes: &[u8]) -> impl FnOnce(&mut [u8]) -> usize {
    |buffer| {
        buffer[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    }
}

fn serve() -> Outcome {
    let mut transport = open("server", SERVER)?;
    let mut route = transport.split().1.route(CLIENT.parse()?, None)?;
    let mut has_answered = false;
    while !has_answered || transport.port().link_is_up() {
        for _ in 0..100_000 {
            let (rx, tx) = transport.split();
            rx.receive(|datagram| {
                let answer = &datagram.payload[..datagram.payload.len().min(SMALL)];
                has_answered |= tx.send(&mut route, Priority::NORMAL, copy_of(answer)).is_ok();
            });
            tx.flush();
        }
    }
    Ok(())
}

fn measure(size: usize, window: usize) -> Outcome {
    let mut transport = open("client", CLIENT)?;
    let (rx, tx) = transport.split();
    let mut route = tx.route(SERVER.parse()?, None)?;
    let (payload, mut round_trips) = (vec![0; size], Vec::with_capacity(4_000_000));
    let (mut sent, mut answered, mut sent_at) = (0, 0, tx.now());
    let end = sent_at + RUN;
    while tx.now() < end {
        let before = answered;
        rx.receive(|_| answered += 1);
        if window == 1 && answered > before {
            round_trips.push(tx.now() - sent_at);
        }
        for _ in 0..(window + answered - sent).min(32) {
            if window == 1 {
                sent_at = tx.now();
            }
            sent += usize::from(tx.send(&mut route, Priority::NORMAL, copy_of(&payload)).is_ok());
        }
        tx.flush();
    }
    round_trips.sort();
    let rate = answered as f64 / RUN.as_secs_f64();
    match round_trips.get(round_trips.len() / 2) {
        Some(median) => println!("{:.3} µs", median.as_micros_f64()),
        None if size == SMALL => println!("{rate:.0} round trips per second"),
        None => println!("{:.1} Gbit/s", rate * (size + 42) as f64 * 8e-9),
    }
    Ok(())
}
