//! The store, and the service on it.

mod store;
