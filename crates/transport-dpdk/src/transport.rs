//! One shard's two halves, and how it sleeps.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::{fmt, mem};

use rondo_transport::{Counters, Instant, Limits, Nanos, Report, Transmit, Transport};

use crate::shard::Shard;
use crate::{Config, DpdkRx, DpdkTx, Eal, OpenError, Port};

/// A port raises no interrupt, so `wait` takes one nap and lets its caller poll again. A nap is a
/// fraction of the time since the last frame: a busy endpoint answers soon, and an idle one costs
/// next to nothing.
const IDLE_PER_NAP: u64 = 8;
const SHORTEST_NAP: Nanos = Nanos::from_micros(10);
const LONGEST_NAP: Nanos = Nanos::from_millis(2);

/// UDP datagrams over one shard of a DPDK [`Port`].
pub struct DpdkTransport {
    rx: DpdkRx,
    tx: DpdkTx,
    limits: Limits,
    idle_since: Instant,
    missed_before: u64,
    /// Last, so that the shard is released after the halves have given their queues back.
    lease: Lease,
}

struct Lease {
    port: Port,
    shard: usize,
}

impl Lease {
    fn shard(&self) -> &Shard {
        &self.port.shared().shards[self.shard]
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let shard = self.shard();
        shard.is_open.store(false, Ordering::Release);
        (0..shard.inbox.len()).for_each(|_| drop(shard.inbox.pop()));
    }
}

impl DpdkTransport {
    /// Opens a port and its first shard. For several shards, use [`Port`].
    ///
    /// # Errors
    /// As [`Port::open`].
    pub fn open(eal: &Eal, config: &Config) -> Result<Self, OpenError> {
        Port::open(eal, config)?.transport(0)
    }

    pub(crate) fn new(port: Port, shard: u8) -> Self {
        let (shared, index) = (port.shared(), usize::from(shard));
        let (device, kind) = (&shared.device, shared.device.kind());
        // The last eighth is for acknowledgements and handshakes, which no credit covers.
        let depth = shared.settings.shard_depth(kind, shared.config.shards);
        let mut limits = Limits::new(depth / 4 * 3);
        limits.fill_datagrams = depth / 8;
        limits.link_bits_per_second =
            device.link().1.map(|megabits| u64::from(megabits) * 1_000_000);
        limits.flush_is_cheap = !kind.makes_system_calls();
        limits.wakes_on_arrival = false;
        limits.shard = shard;
        let mut tx = DpdkTx::new(shared.clone(), index, limits.link_bits_per_second);
        Self {
            rx: DpdkRx::new(shared.clone(), index),
            idle_since: tx.now(),
            tx,
            limits,
            missed_before: device.missed(),
            lease: Lease { port, shard: index },
        }
    }

    /// The port that this is a shard of.
    pub fn port(&self) -> &Port {
        &self.lease.port
    }
}

impl Transport for DpdkTransport {
    type Rx = DpdkRx;
    type Tx = DpdkTx;

    #[inline]
    fn split(&mut self) -> (&mut DpdkRx, &mut DpdkTx) {
        self.tx.flush_outbox();
        (&mut self.rx, &mut self.tx)
    }

    fn local_addr(&self) -> SocketAddr {
        self.port().local_addr()
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn counters(&self) -> Counters {
        let mut counters = self.rx.rare.counters;
        // The port has one count for all its queues.
        if self.limits.shard == 0 {
            counters.rx_overflow +=
                self.port().shared().device.missed().saturating_sub(self.missed_before);
        }
        counters.tx_failed = self.tx.failed;
        counters.tx_queued = self.tx.queued() as u64;
        counters
    }

    #[inline]
    fn take_report(&mut self) -> Option<Report> {
        let reports = &self.lease.shard().reports;
        // Unlike `pop`, this look needs no fence.
        if reports.is_empty() { None } else { reports.pop() }
    }

    fn wait(&mut self, timeout: Nanos) {
        let queued = self.tx.queued();
        self.tx.flush();
        let has_news = self.tx.queued() < queued || self.rx.peek();
        let now = self.tx.now();
        if mem::take(&mut self.rx.was_busy) | mem::take(&mut self.tx.was_busy) {
            self.idle_since = now;
        }
        let nap = ((now - self.idle_since) / IDLE_PER_NAP).clamp(SHORTEST_NAP, LONGEST_NAP);
        self.lease.shard().bell.nap(if has_news { Nanos::ZERO } else { nap.min(timeout) }.into());
    }

    fn waker(&self) -> Waker {
        self.lease.shard().bell.clone().into()
    }
}

impl fmt::Debug for DpdkTransport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "DpdkTransport(shard {} of {:?})", self.limits.shard, self.port())
    }
}
