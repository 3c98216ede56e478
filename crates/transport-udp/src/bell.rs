//! Ends a wait from another thread.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::Wake;

use crate::sys;

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

/// Ringing costs a system call only when the transport is asleep.
pub(crate) struct Bell {
    state: AtomicU8,
    event: File,
}

impl Bell {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { state: AtomicU8::new(AWAKE), event: sys::event_fd()? }))
    }

    /// Calls `sleep` with the event to wait for, unless the bell has rung already. `sleep` returns
    /// that event.
    pub(crate) fn unless_rung(&self, sleep: impl FnOnce(libc::pollfd) -> libc::pollfd) {
        let event = libc::pollfd { fd: self.event.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        if self.state.swap(ASLEEP, Ordering::AcqRel) != RUNG && sleep(event).revents != 0 {
            self.clear();
        }
        self.state.swap(AWAKE, Ordering::AcqRel);
    }

    /// The same for a sleep that follows elsewhere. Says whether the bell has not rung since the last.
    pub(crate) fn arm(&self) -> bool {
        let has_rung = self.state.swap(ASLEEP, Ordering::AcqRel) == RUNG;
        if has_rung {
            self.state.swap(AWAKE, Ordering::AcqRel);
        }
        !has_rung
    }

    pub(crate) fn clear(&self) {
        // Reading an eventfd fails only if there is nothing to clear.
        let _ = (&self.event).read(&mut [0; 8]);
    }
}

impl AsRawFd for Bell {
    fn as_raw_fd(&self) -> RawFd {
        self.event.as_raw_fd()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            // Writing an eventfd fails only if it is already readable.
            let _ = (&self.event).write(&1_u64.to_ne_bytes());
        }
    }
}
