//! Keeps DPDK's interrupt thread and memif bursts apart.
//!
//! When a memif peer goes away, the driver unmaps the shared rings from DPDK's interrupt thread,
//! with no regard for a burst that is reading them. So that thread is parked in a callback of ours
//! until it has something to do, and runs only while the gate is shut and no burst is inside.
//!
//! A burst pays two plain stores and a load: the one who shuts the gate supplies the memory barrier
//! for both, through `membarrier`.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering, compiler_fence, fence};
use std::sync::{Arc, LazyLock, Once, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rondo_dpdk_sys as sys;

use super::eal::Control;

const MEMBARRIER_PRIVATE_EXPEDITED: c_int = 1 << 3;
const MEMBARRIER_REGISTER_PRIVATE_EXPEDITED: c_int = 1 << 4;

/// On cache lines of its own, since it is touched on every poll.
#[repr(align(128))]
struct Flag(AtomicBool);

static SHUT: Flag = Flag(AtomicBool::new(false));
static PASSES: Mutex<Vec<Weak<Flag>>> = Mutex::new(Vec::new());
static HAS_MEMBARRIER: LazyLock<bool> =
    LazyLock::new(|| membarrier(MEMBARRIER_REGISTER_PRIVATE_EXPEDITED));
/// An eventfd that calls the interrupt thread back to [`park`] while it is readable.
static RECALL: OnceLock<File> = OnceLock::new();
static GUARDED: Once = Once::new();

fn membarrier(command: c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// One queue's right to go through the gate.
pub(super) struct Pass {
    inside: Arc<Flag>,
    needs_fence: bool,
}

impl Pass {
    pub(super) fn new() -> Self {
        let inside = Arc::new(Flag(AtomicBool::new(false)));
        let mut passes = PASSES.lock();
        passes.retain(|pass| pass.strong_count() > 0);
        passes.push(Arc::downgrade(&inside));
        Self { inside, needs_fence: !*HAS_MEMBARRIER }
    }

    #[inline]
    pub(super) fn enter(&mut self) -> Option<Inside<'_>> {
        self.inside.0.store(true, Ordering::Relaxed);
        if self.needs_fence {
            fence(Ordering::SeqCst)
        } else {
            compiler_fence(Ordering::SeqCst)
        }
        Some(Inside(&self.inside)).filter(|_| !SHUT.0.load(Ordering::Acquire))
    }
}

pub(super) struct Inside<'a>(&'a Flag);

impl Drop for Inside<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(false, Ordering::Release);
    }
}

/// While this lives, its thread is alone in the memif driver.
pub(super) struct Shut {
    _passes: MutexGuard<'static, Vec<Weak<Flag>>>,
}

pub(super) fn shut() -> Shut {
    let passes = PASSES.lock();
    SHUT.0.store(true, Ordering::SeqCst);
    fence(Ordering::SeqCst);
    if *HAS_MEMBARRIER {
        membarrier(MEMBARRIER_PRIVATE_EXPEDITED);
    }
    for inside in passes.iter().filter_map(Weak::upgrade) {
        while inside.0.load(Ordering::Acquire) {
            thread::sleep(Duration::from_micros(10));
        }
    }
    Shut { _passes: passes }
}

impl Drop for Shut {
    fn drop(&mut self) {
        SHUT.0.store(false, Ordering::Release);
    }
}

/// From now on the interrupt thread runs only with the gate shut.
pub(super) fn guard_interrupt_thread(_running: &Control) -> io::Result<()> {
    if GUARDED.is_completed() {
        return Ok(());
    }
    if RECALL.get().is_none() {
        // SAFETY: the call takes no pointer.
        let fd = unsafe { libc::eventfd(1, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        RECALL.get_or_init(|| unsafe { File::from_raw_fd(fd) });
    }
    // SAFETY: the EAL runs, and the descriptor is never closed.
    match unsafe { sys::rondo_on_readable(RECALL.wait().as_raw_fd(), Some(park)) } {
        0 => GUARDED.wait(),
        code => return Err(io::Error::from_raw_os_error(-code)),
    }
    Ok(())
}

/// Runs on the interrupt thread, and returns to DPDK only with the gate shut.
extern "C" fn park(_: *mut c_void) {
    thread_local! {
        static HELD: RefCell<Option<Shut>> = const { RefCell::new(None) };
    }
    GUARDED.call_once(|| HELD.set(Some(shut())));
    let mut recall = RECALL.wait();
    // Neither the read nor the write can fail: the counter goes from 1 to 0 and back.
    let _ = recall.read(&mut [0; 8]);
    let epoll = epoll_of(recall.as_raw_fd());
    if !epoll.is_some_and(|epoll| has_events(epoll, 0)) {
        HELD.set(None);
        match epoll {
            Some(epoll) => drop(has_events(epoll, -1)),
            // Without /proc there is no telling when it has work, so it gets regular turns.
            None => thread::sleep(Duration::from_millis(2)),
        }
        HELD.set(Some(shut()));
    }
    let _ = recall.write(&1_u64.to_ne_bytes());
}

/// The epoll descriptor that watches `watched`. DPDK makes a new one whenever its sources change.
fn epoll_of(watched: RawFd) -> Option<RawFd> {
    static LAST: AtomicI32 = AtomicI32::new(-1);
    let watched = watched.to_string();
    let watches = |fd: &RawFd| {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap_or_default();
        info.lines().any(|line| line.split_whitespace().take(2).eq(["tfd:", &watched]))
    };
    let scan = || {
        let entries = fs::read_dir("/proc/self/fdinfo").ok()?.flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(watches)
    };
    let epoll = Some(LAST.load(Ordering::Relaxed)).filter(watches).or_else(scan)?;
    LAST.store(epoll, Ordering::Relaxed);
    Some(epoll)
}

fn has_events(epoll: RawFd, timeout_ms: c_int) -> bool {
    let mut request = libc::pollfd { fd: epoll, events: libc::POLLIN, revents: 0 };
    // SAFETY: `request` is one valid entry.
    unsafe { libc::poll(&mut request, 1, timeout_ms) > 0 }
}
