//! Which bytes of a message go at which low priority under RC3.
#![no_std]
#![forbid(unsafe_code)]

mod cursor;
mod levels;

pub use cursor::{Cursor, Fill};
pub use levels::{Level, Levels, LevelsError};
