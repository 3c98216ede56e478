//! The network's side of a host: its rings, its clock, and when it runs.

use std::collections::VecDeque;
use std::net::SocketAddr;

use rondo_transport::Priority;

use crate::packet::Boxed;
use crate::{HostConfig, Instant, Nanos};

#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) config: HostConfig,
    pub(crate) addr: SocketAddr,
    /// Counts restarts. A handle of an earlier life does nothing.
    pub(crate) life: u64,
    pub(crate) up: bool,
    pub(crate) ring: VecDeque<Boxed>,
    pub(crate) fill_ring: VecDeque<Boxed>,
    pub(crate) overflows: u64,
    pub(crate) unflushed: u64,
    /// Which priorities answered `Full`, and are owed a wake-up.
    pub(crate) refused: [bool; Priority::COUNT],
    /// Whether something happened since it last ran, so that its next `wait` ends at once.
    pub(crate) woken: bool,
    /// When its `wait` times out.
    pub(crate) deadline: Instant,
    pub(crate) busy_until: Instant,
    pub(crate) paused_until: Instant,
    /// Its place in the run queue, or `Instant::MAX` if it has none.
    pub(crate) runs_at: Instant,
}

impl Machine {
    pub(crate) fn new(config: HostConfig, addr: SocketAddr, life: u64) -> Self {
        Self {
            config,
            addr,
            life,
            up: true,
            ring: VecDeque::new(),
            fill_ring: VecDeque::new(),
            overflows: 0,
            unflushed: 0,
            refused: [false; Priority::COUNT],
            woken: true,
            deadline: Instant::MAX,
            busy_until: Instant::ZERO,
            paused_until: Instant::ZERO,
            runs_at: Instant::MAX,
        }
    }

    pub(crate) fn has_packets(&self) -> bool {
        !(self.ring.is_empty() && self.fill_ring.is_empty())
    }

    pub(crate) fn queue_limit(&self, priority: Priority) -> usize {
        (if priority.is_fill() { self.config.fill_queue } else { self.config.send_queue }) as usize
    }

    pub(crate) fn charge(&mut self, now: Instant, cost: Nanos) {
        self.busy_until = self.busy_until.max(now) + cost;
    }

    /// When it should run next.
    pub(crate) fn due(&self, now: Instant) -> Instant {
        if !self.up {
            return Instant::MAX;
        }
        let wanted = if self.woken || self.has_packets() { now } else { self.deadline };
        wanted.max(self.busy_until).max(self.paused_until)
    }
}
