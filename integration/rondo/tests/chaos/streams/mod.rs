//! Streams: what the apps do with them, and the account that checks it.

mod account;
mod talk;

pub(crate) use self::account::{ANSWERED_BY_STREAM, Side, Streams};
pub(crate) use self::talk::Step;
