//! Safe handles on DPDK. All of this crate's `unsafe` code is in here.

mod checksum;
mod device;
mod dial;
mod eal;
mod filters;
mod frame;
mod gate;
mod pool;
mod queue;
mod setup;

pub(crate) use checksum::{Summer, Summing};
pub(crate) use device::Device;
pub use eal::{Eal, PortInfo};
pub(crate) use frame::{BURST, Blank, Burst, Frame, TimestampField};
pub(crate) use pool::Pool;
pub(crate) use queue::{RxQueue, TxQueue};
