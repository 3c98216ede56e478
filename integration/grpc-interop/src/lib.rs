//! The code that tonic generates for the tests' services. The tests are in `tests/grpc`.
//!
//! They have a package of their own so that `rondo-grpc` needs no build script.

#![allow(missing_docs, unreachable_pub, reason = "it is generated")]

#[cfg(doctest)]
#[doc = include_str!("../../../docs/grpc.md")]
pub struct Page;

tonic::include_proto!("grpc.testing");

/// The services' descriptors, for reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
