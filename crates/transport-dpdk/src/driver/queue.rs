//! The receive and transmit queues of a started port.

use std::sync::Arc;

use rondo_dpdk_sys as sys;

use super::gate::Pass;
use super::{Burst, Device, Frame};

/// The one handle on a queue, which keeps its port started.
pub(super) struct Queue {
    pub(super) raw: sys::rondo_queue,
    pub(super) pass: Option<Pass>,
    pub(super) device: Arc<Device>,
}

// SAFETY: DPDK lets any thread use a queue, one at a time, which `&mut self` ensures.
unsafe impl Send for Queue {}

impl Queue {
    /// `None` while the driver's own thread may be changing the queue, and while a memif client is
    /// stopped for want of a server: DPDK answers a burst on a stopped port with a stack dump.
    #[inline]
    fn enter(&mut self, burst: impl FnOnce(&sys::rondo_queue) -> u16) -> Option<usize> {
        let _inside = match &mut self.pass {
            Some(pass) => Some(pass.enter().filter(|_| self.device.is_started())?),
            None => None,
        };
        Some(burst(&self.raw).into())
    }
}

pub(crate) struct RxQueue(pub(super) Queue);

impl RxQueue {
    /// Frees the frames in `burst`, and puts up to a burst of new ones in their place.
    #[inline]
    pub(crate) fn receive(&mut self, burst: &mut Burst) {
        let (spent, frames) = (burst.len() as u16, burst.as_mut_ptr().cast());
        // SAFETY: the port is started, and `burst` has room for a burst.
        match self.0.enter(|raw| unsafe { sys::rondo_receive(raw, frames, spent) }) {
            // SAFETY: the shim freed the old frames and wrote this many new ones.
            Some(count) => unsafe { burst.set_len(count) },
            None => burst.clear(),
        }
    }
}

pub(crate) struct TxQueue(pub(super) Queue);

impl TxQueue {
    /// Removes from the front of `frames` what the port takes of the first `limit`.
    #[inline]
    pub(crate) fn transmit(&mut self, frames: &mut Vec<Frame>, limit: usize) {
        let count = limit.min(frames.len()).try_into().unwrap_or(u16::MAX);
        if count == 0 {
            return;
        }
        let first = frames.as_mut_ptr();
        // SAFETY: the port is started, and the frames that it takes are forgotten below.
        let sent = self.0.enter(|raw| unsafe { sys::rondo_transmit(raw, first.cast(), count) });
        let sent = sent.unwrap_or(0);
        let kept = frames.len() - sent;
        // SAFETY: the first `sent` frames now belong to the port, and the rest move over them.
        unsafe {
            if kept > 0 {
                first.copy_from(first.add(sent), kept);
            }
            frames.set_len(kept);
        }
    }

    /// Whether the driver would finish this frame's checksum.
    pub(crate) fn accepts(&mut self, frame: &mut Frame) -> bool {
        // SAFETY: the port is started, and the frame stays ours.
        self.0.enter(|raw| unsafe { sys::rondo_can_transmit(raw, frame.raw()) }.into()) == Some(1)
    }
}
