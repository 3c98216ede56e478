//! The `rondo` command: serve, call, benchmark and simulate.
//!
//! The binary is [`main`]. Tools that drive it can share its [`units`]:
//!
//! ```
//! use rondo_cli::units::{BitRate, Size};
//!
//! assert_eq!("4MiB".parse::<Size>()?.bytes(), 4 << 20);
//! assert_eq!("25 Gbps".parse::<BitRate>()?.bits_per_second(), 25_000_000_000);
//! # Ok::<(), rondo_cli::units::UnitError>(())
//! ```

mod bench;
mod call;
mod command;
mod demo;
mod doctor;
mod kv;
mod link;
mod logging;
mod os;
mod output;
mod pattern;
mod serve;
pub mod sim;
mod stream;
pub mod units;

pub use command::main;
