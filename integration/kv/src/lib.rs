//! An in-memory key-value service on Rondo.

mod error;
mod store;

pub use error::Error;
pub use store::{Store, Usage};
