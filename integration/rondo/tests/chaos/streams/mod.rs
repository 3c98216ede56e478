//! Streams: what the apps do with them, and the account that checks it.

mod account;
mod talk;

pub(crate) use self::account::{Side, Streams};
pub(crate) use self::talk::Step;
