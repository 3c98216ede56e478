//! Packet buffers, and the pools that they come from.

use std::ffi::CString;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};

use arrayvec::ArrayVec;
use rondo_dpdk_sys as sys;

use super::eal::{Control, last_error};
use crate::OpenError;

/// The most frames that cross to or from the driver at once.
pub(crate) const BURST: usize = sys::RONDO_BURST as usize;
/// Room for a burst from the port, and another from a shard's inbox.
pub(crate) type Burst = ArrayVec<Frame, { sys::RONDO_MAX_SPENT as usize }>;

const CACHE_PER_THREAD: u32 = 256;

/// One packet buffer, which returns to its pool when dropped.
///
/// `data` points to `room` bytes that nothing else uses, and `len` is at most `room`.
#[repr(transparent)]
pub(crate) struct Frame(pub(super) sys::rondo_frame);

// SAFETY: a frame owns its mbuf, and pools take buffers back from any thread.
unsafe impl Send for Frame {}

impl Frame {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len.into()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: by the type's invariant. Pools are never freed.
        unsafe { slice::from_raw_parts(self.0.data, self.len()) }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { slice::from_raw_parts_mut(self.0.data, self.len()) }
    }

    /// The whole buffer, with whatever an earlier frame left in it.
    #[inline]
    pub(crate) fn room(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`. A pool's memory is mapped zeroed, so it is never uninitialised.
        unsafe { slice::from_raw_parts_mut(self.0.data, self.0.room.into()) }
    }

    #[inline]
    pub(crate) fn set_len(&mut self, len: usize) {
        self.0.len = len.min(self.0.room.into()) as u16;
    }

    /// Whether the port vouches for the UDP checksum, if the sender gave one.
    #[inline]
    pub(crate) fn is_checked(&self) -> bool {
        self.0.flags & sys::RONDO_FRAME_CHECKED != 0
    }

    /// When the port received it, by the port's clock.
    #[inline]
    pub(crate) fn timestamp(&self) -> Option<u64> {
        (self.0.flags & sys::RONDO_FRAME_TIMESTAMP != 0).then_some(self.0.timestamp)
    }

    /// Leaves the UDP checksum for the port to finish.
    #[inline]
    pub(crate) fn offload_checksum(&mut self) {
        self.0.flags |= sys::RONDO_FRAME_OFFLOAD;
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // SAFETY: the frame owns its mbuf, which is not used again.
        unsafe { sys::rondo_free(&self.0) }
    }
}

/// A pool of packet buffers. It lasts as long as the process, since drivers keep pointers to it
/// while they are stopped; a port that is opened again takes its pool up again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    raw: NonNull<sys::rte_mempool>,
    buffers: u32,
    room: u16,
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
        let size = room + sys::RTE_PKTMBUF_HEADROOM as u16;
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
        let raw = numa_node.and_then(|node| create(node.into())).or_else(|| create(-1));
        raw.map(|raw| Self { raw, buffers, room }).ok_or_else(|| OpenError::Memory {
            mebibytes: (u64::from(buffers) * (u64::from(size) + 256)).div_ceil(1 << 20),
            cause: last_error(),
        })
    }

    pub(super) fn covers(self, buffers: u32, room: u16) -> bool {
        self.buffers >= buffers && self.room >= room
    }

    pub(super) fn raw(self) -> *mut sys::rte_mempool {
        self.raw.as_ptr()
    }

    /// Adds `count` empty frames, at most a burst, unless the pool or `frames` has no room.
    pub(crate) fn allocate<const N: usize>(self, frames: &mut ArrayVec<Frame, N>, count: usize) {
        let (len, count) = (frames.len(), count.min(BURST).min(frames.remaining_capacity()));
        // SAFETY: there is capacity for `count` more, and the shim fills them all or fails.
        unsafe {
            if sys::rondo_allocate(self.raw(), frames.as_mut_ptr().add(len).cast(), count as u16)
                == 0
            {
                frames.set_len(len + count);
            }
        }
    }

    /// A frame of as many bytes as `write` returns.
    pub(crate) fn frame(self, write: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<Frame> {
        let mut one = ArrayVec::<_, 1>::new();
        self.allocate(&mut one, 1);
        let mut frame = one.pop()?;
        let len = write(frame.room())?;
        frame.set_len(len);
        Some(frame)
    }

    pub(crate) fn in_use(self) -> u32 {
        // SAFETY: the pool is alive, and may be counted from any thread.
        unsafe { sys::rte_mempool_in_use_count(self.raw()) }
    }
}
