#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

mod cursor;
mod levels;

pub use cursor::{Cursor, Fill};
pub use levels::{Level, Levels, LevelsError};
