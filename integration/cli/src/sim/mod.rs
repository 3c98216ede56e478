//! `rondo sim`: the endpoint on a simulated network.

use crate::output::{Format, usage};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(_args: Args) -> anyhow::Result<()> {
    Err(usage("name a simulation"))
}
