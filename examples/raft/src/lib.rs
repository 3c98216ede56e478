//! A replicated key-value store on openraft and generated gRPC code.
//!
//! Only [`transport`] knows whether Rondo or HTTP/2 carries the calls.

pub mod client;
pub mod cluster;
pub mod failover;
pub mod load;
mod log;
mod machine;
mod network;
pub mod node;
pub mod transport;
mod types;

/// The generated code.
pub mod pb {
    tonic::include_proto!("rondo.raft");
}
