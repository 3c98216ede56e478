//! A queue, and the link that it feeds.

use std::collections::VecDeque;

use rondo_transport::Priority;

use crate::faults::Dice;
use crate::packet::Boxed;
use crate::{Instant, Link, LinkId, LinkStats, Nanos, Packet, Queueing};

#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) id: LinkId,
    pub(crate) link: Link,
    pub(crate) dice: Dice,
    pub(crate) stats: LinkStats,
    /// When the packet on the wire has been serialised.
    pub(crate) free_at: Instant,
    /// Whether an event will serve the queue at `free_at`.
    pub(crate) scheduled: bool,
    /// When the newest packet in order reaches the far end. Jitter lets none arrive before it.
    pub(crate) last_arrival: Instant,
    queueing: Queueing,
    queues: [VecDeque<Boxed>; Priority::COUNT],
    /// The part of a nanosecond, times the rate, that serialisation has not yet been charged.
    remainder: u64,
}

impl Port {
    pub(crate) fn new(id: LinkId, link: Link, queueing: Queueing, dice: Dice) -> Self {
        Self {
            id,
            link,
            dice,
            stats: LinkStats::default(),
            free_at: Instant::ZERO,
            scheduled: false,
            last_arrival: Instant::ZERO,
            queueing,
            queues: Default::default(),
            remainder: 0,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.stats.queued_bytes == 0
    }

    pub(crate) fn packets_at(&self, priority: Priority) -> usize {
        self.queues[usize::from(priority.level())].len()
    }

    fn class(&self, packet: &Packet) -> usize {
        match self.queueing {
            Queueing::Priority => usize::from(packet.head.dscp.level()),
            Queueing::Fifo => 0,
        }
    }

    pub(crate) fn push(&mut self, packet: Boxed) {
        self.stats.enqueue(&packet);
        self.queues[self.class(&packet)].push_back(packet);
    }

    pub(crate) fn pop(&mut self) -> Option<Boxed> {
        let packet = self.queues.iter_mut().find_map(VecDeque::pop_front)?;
        self.stats.dequeue(&packet);
        Some(packet)
    }

    /// Removes the newest packet of the lowest priority below that of `arrival`.
    pub(crate) fn push_out(&mut self, arrival: &Packet) -> Option<Boxed> {
        let below = self.class(arrival) + 1;
        let packet = self.queues[below..].iter_mut().rev().find_map(VecDeque::pop_back)?;
        self.stats.dequeue(&packet);
        Some(packet)
    }

    /// Occupies the wire with `bytes` from `now`.
    pub(crate) fn serialise(&mut self, now: Instant, bytes: u64) {
        let rate = self.link.rate.bits_per_second();
        let scaled = (bytes * 8 * 1_000_000_000).saturating_add(self.remainder);
        self.remainder = scaled % rate;
        self.free_at = now + Nanos::from_nanos(scaled / rate);
        self.stats.sent_bytes += bytes;
    }
}
