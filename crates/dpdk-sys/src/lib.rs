//! Raw bindings to the system's DPDK, 22.11 or later: what Rondo's port driver needs, and no more.
//!
//! The `rte_` functions are DPDK's own. The `rondo_` ones come from a small C shim, documented in
//! `shim/shim.h`, which runs DPDK's inline functions a burst at a time and hides the structures
//! whose layout changes between releases. For a safe interface, use `rondo-transport-dpdk`.
//!
//! ```
//! // SAFETY: DPDK returns a static string, and needs no start-up for it.
//! let version = unsafe { std::ffi::CStr::from_ptr(rondo_dpdk_sys::rte_version()) };
//! assert!(version.to_string_lossy().starts_with("DPDK "));
//! ```
#![no_std]
#![allow(non_camel_case_types)]

pub use bindings::*;

/// A packet buffer. The `RONDO_MBUF_` constants give the offsets of its fields.
#[repr(C)]
pub struct rte_mbuf([u8; 0]);

/// A pool of packet buffers. Only DPDK looks inside.
#[repr(C)]
pub struct rte_mempool([u8; 0]);

#[allow(missing_docs, clippy::undocumented_unsafe_blocks, reason = "generated")]
mod bindings {
    use super::{rte_mbuf, rte_mempool};

    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
