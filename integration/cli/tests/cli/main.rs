//! The `rondo` command, as its users run it.

mod rc3;
mod sim;
