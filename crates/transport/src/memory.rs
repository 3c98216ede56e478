//! Two transports joined in memory, for tests, examples and benchmarks.
//!
//! Nothing is lost unless a receive queue overflows. Buffers change hands rather than being copied,
//! and come back for reuse, so a warm pair does not allocate.

use std::collections::VecDeque;
use std::mem;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use rtt_clock::{Clock, Instant, Nanos};

use crate::{
    Counters, Datagram, Limits, Priority, Receive, RouteError, SendError, Transmit, Transport,
};

const BURST: usize = 64;

/// The settings of a pair.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryConfig {
    /// The two addresses. They are only labels. Default: 192.0.2.1 and 192.0.2.2, port 7000.
    pub addresses: [SocketAddr; 2],
    /// The largest datagram. Default: 1472, as in IPv4 at an MTU of 1500.
    pub max_datagram: usize,
    /// How many normal datagrams can wait at each end. Default: 1024.
    pub receive_datagrams: u32,
    /// How many fill datagrams can wait at each end, in a queue of their own. Default: 1024.
    pub fill_datagrams: u32,
    /// A clock to use in place of the real one. With it, `wait` returns at once.
    pub clock: Option<ManualClock>,
}

impl Default for MemoryConfig {
    fn default() -> Self {
        Self {
            addresses: [1, 2].map(|host| (Ipv4Addr::new(192, 0, 2, host), 7000).into()),
            max_datagram: 1472,
            receive_datagrams: 1024,
            fill_datagrams: 1024,
            clock: None,
        }
    }
}

/// A clock that moves only when told to. Its clones show the same time.
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// The time.
    #[inline]
    pub fn now(&self) -> Instant {
        Instant::from_nanos(self.0.load(Ordering::Relaxed))
    }

    /// Lets `span` pass.
    pub fn advance(&self, span: Nanos) {
        let later = |nanos: u64| nanos.saturating_add(span.as_nanos());
        self.0.update(Ordering::Relaxed, Ordering::Relaxed, later);
    }
}

/// One end of a pair. The two may live on different threads.
pub struct MemoryTransport {
    address: SocketAddr,
    limits: Limits,
    rx: MemoryRx,
    tx: MemoryTx,
}

impl MemoryTransport {
    /// A pair with the default settings, on the real clock.
    pub fn pair() -> (Self, Self) {
        Self::pair_with(&MemoryConfig::default())
    }

    /// A pair with the default settings, on a clock that the caller drives.
    pub fn pair_on(clock: &ManualClock) -> (Self, Self) {
        Self::pair_with(&MemoryConfig { clock: Some(clock.clone()), ..MemoryConfig::default() })
    }

    /// A pair with the given settings.
    pub fn pair_with(config: &MemoryConfig) -> (Self, Self) {
        let inboxes: [Arc<Inbox>; 2] = Default::default();
        let mut limits = Limits::new(config.receive_datagrams);
        limits.fill_datagrams = config.fill_datagrams;
        limits.fill_is_isolated = true;
        limits.flush_is_cheap = true;
        limits.spinning_passes_time = config.clock.is_none();
        let end = |own: usize, other: usize| Self {
            address: config.addresses[own],
            limits,
            rx: MemoryRx {
                inbox: inboxes[own].clone(),
                peer: config.addresses[other],
                lent: Vec::new(),
            },
            tx: MemoryTx {
                inbox: inboxes[other].clone(),
                peer: config.addresses[other],
                capacity: [config.receive_datagrams as usize, config.fill_datagrams as usize],
                max_datagram: config.max_datagram,
                time: config.clock.clone().map_or_else(|| Time::Real(Clock::new()), Time::Manual),
                staged: Default::default(),
                unreachable: 0,
            },
        };
        (end(0, 1), end(1, 0))
    }
}

impl Transport for MemoryTransport {
    type Rx = MemoryRx;
    type Tx = MemoryTx;

    #[inline]
    fn split(&mut self) -> (&mut MemoryRx, &mut MemoryTx) {
        (&mut self.rx, &mut self.tx)
    }

    fn local_addr(&self) -> SocketAddr {
        self.address
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn counters(&self) -> Counters {
        Counters {
            rx_overflow: self.rx.inbox.lock().overflow,
            tx_failed: self.tx.unreachable,
            tx_queued: self.tx.staged.iter().map(|batch| batch.len as u64).sum(),
            ..Counters::default()
        }
    }

    fn wait(&mut self, timeout: Nanos) {
        if matches!(self.tx.time, Time::Manual(_)) {
            return;
        }
        let inbox = &self.rx.inbox;
        let mut queues = inbox.lock();
        if !queues.woken && !inbox.has_mail.load(Ordering::Relaxed) {
            queues.asleep = true;
            let woken = inbox.arrival.wait_timeout(queues, timeout.into());
            queues = woken.unwrap_or_else(PoisonError::into_inner).0;
            queues.asleep = false;
        }
        queues.woken = false;
    }

    fn waker(&self) -> Waker {
        self.rx.inbox.clone().into()
    }
}

/// Up to a burst of datagrams that change hands together. The packets from `len` on are spare.
/// It has none until it is first used.
#[derive(Default)]
struct Batch {
    packets: Box<[Packet]>,
    len: usize,
}

struct Packet {
    buffer: Box<[u8]>,
    len: usize,
}

/// The datagrams of one priority that wait to be received: `len` in all.
#[derive(Default)]
struct Lane {
    batches: VecDeque<Batch>,
    len: usize,
}

impl Lane {
    /// Takes all of `staged`, and leaves an empty batch in its place.
    fn push(&mut self, staged: &mut Batch, used: &mut Vec<Batch>) {
        self.len += staged.len;
        match self.batches.back_mut() {
            // Else many small batches could each hold a burst's worth of spare buffers.
            Some(last) if last.len + staged.len <= BURST => {
                let spare = &mut last.packets[last.len..][..staged.len];
                spare.swap_with_slice(&mut staged.packets[..staged.len]);
                last.len += staged.len;
            }
            _ => self.batches.push_back(mem::replace(staged, used.pop().unwrap_or_default())),
        }
        staged.len = 0;
    }
}

#[derive(Default)]
struct Inbox {
    queues: Mutex<Queues>,
    /// Written under the lock. It spares an idle poll the lock.
    has_mail: AtomicBool,
    arrival: Condvar,
}

#[derive(Default)]
struct Queues {
    /// Normal, then fill.
    lanes: [Lane; 2],
    /// Batches on their way back to the sender.
    used: Vec<Batch>,
    overflow: u64,
    woken: bool,
    asleep: bool,
}

impl Inbox {
    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for Inbox {
    fn wake(self: Arc<Self>) {
        self.lock().woken = true;
        self.arrival.notify_one();
    }
}

/// The receiving half of a [`MemoryTransport`].
pub struct MemoryRx {
    inbox: Arc<Inbox>,
    peer: SocketAddr,
    lent: Vec<Batch>,
}

impl Receive for MemoryRx {
    #[inline]
    fn receive(&mut self, mut deliver: impl FnMut(&Datagram<'_>)) -> bool {
        if !self.inbox.has_mail.load(Ordering::Relaxed) {
            return true;
        }
        let emptied = self.take_burst();
        let mut datagram = Datagram::new(&[], self.peer);
        for batch in &self.lent {
            for packet in &batch.packets[..batch.len] {
                datagram.payload = &packet.buffer[..packet.len];
                deliver(&datagram);
            }
        }
        emptied
    }
}

impl MemoryRx {
    fn take_burst(&mut self) -> bool {
        let mut queues = self.inbox.lock();
        while let Some(batch) = self.lent.pop() {
            queues.used.push(batch);
        }
        let mut room = BURST;
        for lane in &mut queues.lanes {
            while let Some(batch) = lane.batches.pop_front_if(|batch| batch.len <= room) {
                (room, lane.len) = (room - batch.len, lane.len - batch.len);
                self.lent.push(batch);
            }
            if lane.len > 0 {
                break;
            }
        }
        let emptied = queues.lanes.iter().all(|lane| lane.len == 0);
        self.inbox.has_mail.store(!emptied, Ordering::Relaxed);
        emptied
    }
}

enum Time {
    Real(Clock),
    Manual(ManualClock),
}

/// The transmitting half of a [`MemoryTransport`].
pub struct MemoryTx {
    inbox: Arc<Inbox>,
    peer: SocketAddr,
    capacity: [usize; 2],
    max_datagram: usize,
    time: Time,
    /// Normal, then fill.
    staged: [Batch; 2],
    unreachable: u64,
}

/// A route of a [`MemoryTransport`]. What is sent to any address but the other end's is lost.
#[derive(Debug)]
pub struct MemoryRoute {
    reaches_peer: bool,
}

impl MemoryTx {
    #[cold]
    fn make_room(&mut self, lane: usize) {
        if self.staged[lane].len == BURST {
            self.flush();
        }
        if self.staged[lane].packets.is_empty() {
            let spare = |_| Packet { buffer: vec![0; self.max_datagram].into(), len: 0 };
            self.staged[lane].packets = (0..BURST).map(spare).collect();
        }
    }
}

impl Transmit for MemoryTx {
    type Route = MemoryRoute;

    #[inline]
    fn now(&mut self) -> Instant {
        match &mut self.time {
            Time::Real(clock) => clock.now(),
            Time::Manual(clock) => clock.now(),
        }
    }

    fn route(&mut self, peer: SocketAddr, _: Option<IpAddr>) -> Result<MemoryRoute, RouteError> {
        RouteError::check_unicast(peer)?;
        if peer.is_ipv4() != self.peer.is_ipv4() {
            return Err(RouteError::AddressFamily);
        }
        Ok(MemoryRoute { reaches_peer: peer == self.peer })
    }

    #[inline]
    fn max_datagram(&self, _: &MemoryRoute) -> usize {
        self.max_datagram
    }

    #[inline(always)]
    fn send(
        &mut self,
        route: &mut MemoryRoute,
        priority: Priority,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        let lane = usize::from(priority.is_fill());
        if self.staged[lane].len >= self.staged[lane].packets.len() {
            self.make_room(lane);
        }
        let batch = &mut self.staged[lane];
        let packet = &mut batch.packets[batch.len];
        packet.len = write(&mut packet.buffer).min(self.max_datagram);
        match (packet.len, route.reaches_peer) {
            (0, _) => {}
            (_, true) => batch.len += 1,
            (_, false) => self.unreachable += 1,
        }
        Ok(())
    }

    fn flush(&mut self) {
        if self.staged.iter().all(|batch| batch.len == 0) {
            return;
        }
        let queues = &mut *self.inbox.lock();
        for ((staged, lane), capacity) in
            self.staged.iter_mut().zip(&mut queues.lanes).zip(self.capacity)
        {
            let excess = (lane.len + staged.len).saturating_sub(capacity);
            (staged.len, queues.overflow) = (staged.len - excess, queues.overflow + excess as u64);
            if staged.len > 0 {
                lane.push(staged, &mut queues.used);
            }
        }
        self.inbox.has_mail.store(true, Ordering::Relaxed);
        if queues.asleep {
            self.inbox.arrival.notify_one();
        }
    }
}
