//! Advice to the processor and the kernel about memory. None of it changes a byte.
#![allow(unsafe_code)]

/// How far ahead of a copy the memory is asked for: a few packets.
const AHEAD: usize = 4096;

/// Asks for the bytes that a copy of `message[offset..][..len]` will reach a few packets later. A
/// large message is not in the near caches, and a packet is too short to start the hardware's own
/// prefetcher.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn prefetch_after(message: &[u8], offset: usize, len: usize) {
    // In blocks of a usual packet, for which the compiler unrolls the loop.
    let (mut at, end) = (offset + AHEAD, offset + AHEAD + len);
    while at < end
        && let Some(block) = message.get(at..).and_then(<[u8]>::first_chunk::<1472>)
    {
        prefetch(block, block.len());
        at += block.len();
    }
}

/// Asks for the cache lines of a value's first `bytes`, all at once.
#[cfg_attr(not(debug_assertions), inline(always))]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch<T>(value: &T, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..bytes.div_ceil(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let address = std::ptr::from_ref(value).cast::<i8>().wrapping_add(line * 64);
        // SAFETY: every x86-64 has SSE, and a prefetch reads and writes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address) };
    }
}

/// Asks for transparent huge pages where whole ones fit, which spares page faults and TLB misses.
pub(crate) fn prefer_huge_pages(buffer: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = buffer.as_ptr().align_offset(HUGE_PAGE).min(buffer.len());
    let len = (buffer.len() - start) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range lies within `buffer`, and this advice changes none of its bytes. A
        // kernel that refuses it keeps small pages.
        unsafe { libc::madvise(buffer[start..].as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    }
}
