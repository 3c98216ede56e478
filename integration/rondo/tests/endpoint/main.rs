//! The endpoint through its public API, on a simulated network. Every time here is simulated, and
//! every payload synthetic.

mod service;
mod sim;

mod handshake;
mod packets;
mod sizes;
