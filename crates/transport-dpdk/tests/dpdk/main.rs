//! The transport on DPDK's virtual drivers. All tests share one EAL, and attach their own devices.

#[cfg(feature = "kernel-tests")]
mod kernel;
mod memif;
mod opening;
mod shards;
mod support;
mod virtio;
