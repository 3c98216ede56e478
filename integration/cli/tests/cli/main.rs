//! The `rondo` command, as its users run it.

mod congestion;
mod rc3;
mod sim;
