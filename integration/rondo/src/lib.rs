//! Reliable RPC over UDP for datacenters.
