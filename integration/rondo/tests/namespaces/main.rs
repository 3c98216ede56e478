//! Endpoints on the kernel's sockets, in networks that are built out of namespaces.
//!
//! They need root, iproute2 and nftables. A namespace has no name, and ends with its test.

mod addresses;
mod failures;
mod mtu;
mod net;
mod peers;
