//! Rondo's transport over a DPDK port.
