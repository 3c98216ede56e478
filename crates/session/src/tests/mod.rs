//! Hubs on a virtual clock and a made-up network. Every time here is simulated.
//!
//! The tests lie inside the crate so that they can move packet and call numbers on by billions.

mod app;
mod net;
mod nic;
mod talk;
mod toy_tls;

mod addresses;
mod budgets;
mod bursts;
mod bypass;
mod calls;
mod crowds;
mod device;
mod handshakes;
mod headers;
mod imports;
mod lone_session;
mod mass_close;
mod mtu;
mod overload;
mod properties;
mod protected;
mod reply_streams;
mod reports;
mod scheduling;
mod sessions;
mod stream_faults;
mod streams;
mod wraps;

use rtt_clock::Nanos;

const fn ms(count: u64) -> Nanos {
    Nanos::from_millis(count)
}

const fn secs(count: u64) -> Nanos {
    Nanos::from_secs(count)
}
