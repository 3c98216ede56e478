//! Rondo's sans-IO protocol: handshake, calls, loss recovery and liveness.
#![no_std]
#![forbid(unsafe_code)]

pub mod congestion;
