//! gRPC over Rondo. Where HTTP/2 can do the same, a test runs over both and demands one result.

#[macro_use]
mod rig;
mod frames;
mod interop_server;
mod scripted;

mod calls;
mod endings;
mod failures;
mod interop;
mod middleware;
mod peers;
mod standard_services;
mod wire;
