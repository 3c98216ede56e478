//! The store, and the service on it.

mod service;
mod store;
