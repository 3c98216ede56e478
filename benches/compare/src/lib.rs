//! What every yardstick shares: its load, its two pinned processes, and how it reports.

pub mod load;
pub mod pair;
