//! Rondo's frames, and Ethernet, IP and UDP headers.
#![no_std]
#![forbid(unsafe_code)]

pub mod net;
