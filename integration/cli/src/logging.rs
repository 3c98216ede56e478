//! Logs, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::usage;

/// Logs what `RONDO_LOG` asks for, or else warnings, and a level more for each `-v`.
pub(crate) fn start(verbosity: u8) -> anyhow::Result<()> {
    let filter = match std::env::var("RONDO_LOG") {
        Ok(text) if !text.is_empty() => text.parse::<Targets>().map_err(|error| {
            usage(format!("RONDO_LOG={text}: {error}; try `debug` or `warn,rondo=debug`"))
        })?,
        _ => Targets::new().with_default(match verbosity {
            0 => LevelFilter::WARN,
            1 => LevelFilter::INFO,
            2 => LevelFilter::DEBUG,
            _ => LevelFilter::TRACE,
        }),
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    Ok(tracing_subscriber::registry().with(lines).with(filter).try_init()?)
}
