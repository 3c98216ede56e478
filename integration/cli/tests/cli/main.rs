//! The `rondo` command, as its users run it.

mod bench;
mod call;
mod congestion;
mod kv;
mod limits;
mod rc3;
mod serve;
mod several;
mod sim;
mod stream;
mod support;
mod tls;
mod usage;
