//! Asking for a message's memory in a way that can fail.
//!
//! Any other allocation that fails aborts the process. So a message is refused while there is still
//! room for those: for its own bookkeeping, and for its refusal.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Once;

/// What must stay free besides the messages.
const HEADROOM: usize = 16 << 20;
/// The headroom is checked once in so many bytes, as that costs two system calls.
const CHECK_EVERY: usize = 1 << 20;

thread_local! {
    static UNCHECKED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// `len` zeros, unless memory is short. Pages that are never written stay uncommitted.
pub(crate) fn try_zeroed(len: usize) -> Option<Vec<u8>> {
    let unchecked = UNCHECKED_BYTES.get().saturating_add(len);
    let is_due = unchecked >= CHECK_EVERY;
    // A message's bitmap takes a 128th of its length.
    let has_room = !is_due || can_map(len.saturating_add(len / 64 + HEADROOM));
    UNCHECKED_BYTES.set(if is_due && has_room { 0 } else { unchecked });
    has_room.then(|| bytemuck::try_zeroed_vec(len).ok())?
}

/// Says once that a message was refused, since its caller hears only of overload.
pub(crate) fn warn_of_shortage(len: usize) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(bytes = len, "out of memory: refusing messages that do not fit")
    });
}

/// Whether the kernel would grant the process so much more, by its limits and its rules of overcommit.
fn can_map(len: usize) -> bool {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, at an address of the kernel's choice, and is removed untouched.
    unsafe {
        let block = libc::mmap(std::ptr::null_mut(), len, access, kind, -1, 0);
        block != libc::MAP_FAILED && libc::munmap(block, len) == 0
    }
}
