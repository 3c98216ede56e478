//! An O(1) timing wheel with pacers and rate policies.
#![no_std]
#![forbid(unsafe_code)]

mod rate;

pub use rate::Rate;
