//! Packet buffers.

use std::ptr::NonNull;
use std::slice;

use arrayvec::ArrayVec;
use rondo_dpdk_sys as sys;

use super::eal::Control;

/// The most frames that cross to or from the driver at once.
pub(crate) const BURST: usize = sys::RONDO_BURST as usize;
/// Room for a burst from the port, and another from a shard's inbox.
pub(crate) type Burst = ArrayVec<Frame, { sys::RONDO_MAX_SPENT as usize }>;

pub(super) const HEADROOM: u16 = sys::RTE_PKTMBUF_HEADROOM as u16;

/// An owned packet buffer, which returns to its pool when dropped. Pools are never freed, and
/// their memory is mapped zeroed, so its bytes are always there and initialised.
#[repr(transparent)]
struct Mbuf(NonNull<sys::rte_mbuf>);

// SAFETY: nothing else uses the mbuf, and pools take buffers back from any thread.
unsafe impl Send for Mbuf {}

impl Mbuf {
    /// # Safety
    /// The mbuf has a `T` at `offset`.
    #[inline(always)]
    unsafe fn field<T>(&self, offset: u32) -> NonNull<T> {
        // SAFETY: by the caller's promise.
        unsafe { self.0.byte_add(offset as usize).cast() }
    }

    #[inline(always)]
    fn buffer(&self) -> *mut u8 {
        // SAFETY: the offset is that of a pointer.
        unsafe { self.field(sys::RONDO_MBUF_BUF_ADDR).read() }
    }

    #[inline(always)]
    fn flags(&self) -> u64 {
        // SAFETY: the offset is that of a `u64`.
        unsafe { self.field(sys::RONDO_MBUF_OL_FLAGS).read() }
    }

    #[inline(always)]
    fn set_flags(&mut self, flags: u64) {
        // SAFETY: as in `flags`.
        unsafe { self.field(sys::RONDO_MBUF_OL_FLAGS).write(flags) }
    }
}

impl Drop for Mbuf {
    fn drop(&mut self) {
        // SAFETY: the mbuf is owned, and is not used again.
        unsafe { sys::rondo_free(self.0.as_ptr()) }
    }
}

/// A buffer fresh from its pool, which holds whatever an earlier frame left in it.
#[repr(transparent)]
pub(crate) struct Blank(Mbuf);

impl Blank {
    #[inline(always)]
    pub(crate) fn room(&mut self) -> &mut [u8] {
        // SAFETY: the offset is that of a `u16`. Every pool's buffers are longer than the headroom.
        unsafe {
            let len = usize::from(self.0.field::<u16>(sys::RONDO_MBUF_BUF_LEN).read());
            slice::from_raw_parts_mut(
                self.0.buffer().add(HEADROOM.into()),
                len - usize::from(HEADROOM),
            )
        }
    }

    /// The frame made of the first `len` bytes of the room.
    #[inline(always)]
    pub(crate) fn into_frame(mut self, len: usize) -> Frame {
        let len = len.min(self.room().len()) as u16;
        self.0.set_flags(0);
        // SAFETY: the offsets are those of two `u16`s and a `u32`.
        unsafe {
            self.0.field(sys::RONDO_MBUF_DATA_OFF).write(HEADROOM);
            self.0.field(sys::RONDO_MBUF_DATA_LEN).write(len);
            self.0.field(sys::RONDO_MBUF_PKT_LEN).write(u32::from(len));
        }
        Frame(self.0)
    }
}

/// A buffer that holds a frame. One that arrived in several segments looks cut short.
#[repr(transparent)]
pub(crate) struct Frame(Mbuf);

impl Frame {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        // SAFETY: the offset is that of a `u16`.
        unsafe { self.0.field::<u16>(sys::RONDO_MBUF_DATA_LEN).read() }.into()
    }

    #[inline(always)]
    fn data(&self) -> *mut u8 {
        // SAFETY: the offset is that of a `u16`, which lies within the buffer.
        unsafe { self.0.buffer().add(self.0.field::<u16>(sys::RONDO_MBUF_DATA_OFF).read().into()) }
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: drivers and `into_frame` keep the data within the buffer, which is owned.
        unsafe { slice::from_raw_parts(self.data(), self.len()) }
    }

    #[inline(always)]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { slice::from_raw_parts_mut(self.data(), self.len()) }
    }

    /// Whether the port vouches for the UDP checksum, if the sender gave one.
    #[inline(always)]
    pub(crate) fn is_checked(&self) -> bool {
        self.0.flags() & sys::RONDO_RX_CHECKSUM_GOOD != 0
    }

    /// When the port received it, by the port's clock.
    #[inline]
    pub(crate) fn timestamp(&self, field: TimestampField) -> Option<u64> {
        // SAFETY: DPDK gave the offset of a `u64` in every mbuf.
        (self.0.flags() & field.flag != 0).then(|| unsafe { self.0.field(field.offset).read() })
    }

    /// Leaves the UDP checksum for the port to finish.
    #[inline]
    pub(crate) fn offload_checksum(&mut self) {
        self.0.set_flags(sys::RONDO_TX_UDP_CHECKSUM);
    }

    pub(super) fn raw(&mut self) -> *mut sys::rte_mbuf {
        self.0.0.as_ptr()
    }
}

/// Where drivers put receive timestamps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimestampField {
    flag: u64,
    offset: u32,
}

impl TimestampField {
    pub(super) fn find(_running: &Control) -> Option<Self> {
        let mut offset = 0;
        // SAFETY: the EAL runs, and `offset` is writable.
        let flag = unsafe { sys::rondo_timestamp_field(&mut offset) };
        Some(Self { flag, offset: offset.try_into().ok()? }).filter(|_| flag != 0)
    }
}
