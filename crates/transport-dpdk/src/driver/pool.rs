//! The pools that packet buffers come from.

use std::ffi::CString;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use arrayvec::ArrayVec;
use rondo_dpdk_sys as sys;

use super::eal::{Control, last_error};
use super::frame::HEADROOM;
use super::{Blank, Frame};
use crate::OpenError;

const CACHE_PER_THREAD: u32 = 256;

/// A pool of packet buffers. It lasts as long as the process, since drivers keep pointers to it
/// while they are stopped; a port that is opened again takes its pool up again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    raw: NonNull<sys::rte_mempool>,
    buffers: u32,
    room: u16,
    /// The node that was asked for, if it had room.
    pub(super) numa_node: Option<u16>,
}

// SAFETY: the pool is of DPDK's multi-producer, multi-consumer kind.
unsafe impl Send for Pool {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pool {}

impl Pool {
    /// Prefers `numa_node`, and takes any other if that one has no room.
    pub(super) fn create(
        _running: &Control,
        buffers: u32,
        room: u16,
        numa_node: Option<u16>,
    ) -> Result<Self, OpenError> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("rondo{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let name = CString::new(name).unwrap_or_default();
        let size = room + HEADROOM;
        let create = |node| {
            // SAFETY: the EAL runs, and `name` outlives the call.
            NonNull::new(unsafe {
                sys::rte_pktmbuf_pool_create(
                    name.as_ptr(),
                    buffers,
                    CACHE_PER_THREAD,
                    0,
                    size,
                    node,
                )
            })
        };
        let local = numa_node.and_then(|node| create(node.into()));
        let numa_node = local.and(numa_node);
        local.or_else(|| create(-1)).map(|raw| Self { raw, buffers, room, numa_node }).ok_or_else(
            || OpenError::Memory {
                mebibytes: (u64::from(buffers) * (u64::from(size) + 256)).div_ceil(1 << 20),
                cause: last_error(),
            },
        )
    }

    pub(super) fn covers(self, buffers: u32, room: u16) -> bool {
        self.buffers >= buffers && self.room >= room
    }

    pub(super) fn raw(self) -> *mut sys::rte_mempool {
        self.raw.as_ptr()
    }

    /// Fills `blanks` up, unless the pool has too few.
    pub(crate) fn allocate<const N: usize>(self, blanks: &mut ArrayVec<Blank, N>) {
        let (len, count) = (blanks.len(), blanks.remaining_capacity() as u16);
        // SAFETY: there is capacity for `count` more, and the shim gives them all or fails.
        unsafe {
            if sys::rondo_allocate(self.raw(), blanks.as_mut_ptr().add(len).cast(), count) == 0 {
                blanks.set_len(len + usize::from(count));
            }
        }
    }

    /// A frame of as many bytes as `write` returns.
    pub(crate) fn frame(self, write: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<Frame> {
        let mut one = ArrayVec::<_, 1>::new();
        self.allocate(&mut one);
        let mut blank = one.pop()?;
        let len = write(blank.room())?;
        Some(blank.into_frame(len))
    }

    pub(crate) fn in_use(self) -> u32 {
        // SAFETY: the pool is alive, and may be counted from any thread.
        unsafe { sys::rte_mempool_in_use_count(self.raw()) }
    }
}
