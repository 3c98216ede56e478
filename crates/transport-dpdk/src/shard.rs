//! One of the endpoints behind an address: its inbox, its bell, and the choice of shard.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use parking_lot::{Condvar, Mutex};
use rondo_transport::{Report, steering};

use crate::driver::Frame;

/// Any that find no room come again with the next probe.
const MOST_REPORTS: usize = 256;

pub(crate) struct Shard {
    pub(crate) is_open: AtomicBool,
    /// Datagrams that another shard took from the port, or sent to our own address.
    pub(crate) inbox: ArrayQueue<Frame>,
    /// ICMP's errors about its datagrams, whichever shard has read them.
    pub(crate) reports: ArrayQueue<Report>,
    pub(crate) bell: Arc<Bell>,
}

impl Shard {
    pub(crate) fn new(depth: u32) -> Self {
        let inbox = ArrayQueue::new(depth.max(1) as usize);
        Self {
            is_open: AtomicBool::new(false),
            inbox,
            reports: ArrayQueue::new(MOST_REPORTS),
            bell: Arc::default(),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Acquire)
    }

    /// Drops the frame, and says so, if there is no room. Fill gets only the first part of it.
    pub(crate) fn offer(&self, frame: Frame, is_fill: bool) -> bool {
        let refused = is_fill && self.inbox.len() >= self.inbox.capacity() / 4;
        let taken = !refused && self.inbox.push(frame).is_ok();
        self.bell.rouse();
        taken
    }
}

/// Which shard gets this datagram. If it names none that is open, that is `otherwise`, or else one
/// chosen by the sender's address.
#[inline]
pub(crate) fn choose(
    shards: &[Shard],
    from: SocketAddr,
    payload: &[u8],
    otherwise: Option<usize>,
) -> usize {
    let is_open = |&index: &usize| shards.get(index).is_some_and(Shard::is_open);
    let named = payload.get(steering::SHARD_OFFSET).map(|&byte| usize::from(byte));
    named.filter(is_open).or(otherwise).unwrap_or_else(|| {
        let address = match from.ip() {
            IpAddr::V4(ip) => ip.to_bits().into(),
            IpAddr::V6(ip) => ip.to_bits() as u64 ^ (ip.to_bits() >> 64) as u64,
        };
        let hash =
            (address.rotate_left(16) ^ u64::from(from.port())).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let first = (hash >> 32) as usize % shards.len();
        (first..shards.len()).chain(0..first).find(is_open).unwrap_or(first)
    })
}

/// Ends a shard's nap.
#[derive(Default)]
pub(crate) struct Bell {
    rung: Mutex<bool>,
    wakes: Condvar,
}

impl Bell {
    /// Ends the current nap, if there is one. Just missing it costs the sleeper that one nap.
    #[inline]
    pub(crate) fn rouse(&self) {
        self.wakes.notify_one();
    }

    /// Sleeps for at most `span`, unless the waker has fired.
    pub(crate) fn nap(&self, span: Duration) {
        let mut rung = self.rung.lock();
        if !*rung && !span.is_zero() {
            self.wakes.wait_for(&mut rung, span);
        }
        *rung = false;
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        *self.rung.lock() = true;
        self.rouse();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_wake_ends_the_current_nap_or_else_the_next() {
        let (bell, start, long) =
            (Arc::<Bell>::default(), Instant::now(), Duration::from_secs(120));
        bell.wake_by_ref();
        bell.nap(long);
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(5));
                bell.wake_by_ref();
            });
            bell.nap(long);
        });
        assert!(start.elapsed() < long && !*bell.rung.lock());
    }
}
