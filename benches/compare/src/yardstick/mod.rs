//! The yardsticks that need no heavy dependency. Each prints one JSON object.

mod redis;
mod stream;
mod tcp;
mod udp;
#[path = "../../../../integration/cli/src/bench/ycsb.rs"]
mod ycsb;

use rondo_compare::load::Load;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    Udp,
    Tcp,
    Redis,
}

#[derive(clap::Args)]
pub struct Args {
    name: Name,
    #[command(flatten)]
    load: Load,
}

pub fn run(Args { name, load }: Args) -> anyhow::Result<()> {
    match name {
        Name::Udp => udp::run(load),
        Name::Tcp => tcp::run(load),
        Name::Redis => redis::run(load),
    }
}
