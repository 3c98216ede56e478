//! The endpoint through its public API, on a simulated network. Every time here is simulated, and
//! every payload synthetic.

mod puppet;
mod service;
mod sim;

mod budgets;
mod calls;
mod closing;
mod failures;
mod full_queue;
mod handshake;
mod packets;
mod regressions;
mod settings;
mod sizes;
mod stats;
mod strangers;
mod timing;
