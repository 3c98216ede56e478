//! A wrapper that makes any transport as bad as a real network can be.

mod delay_line;
mod faults;

use std::net::{IpAddr, SocketAddr};
use std::task::Waker;

use rtt_clock::{Instant, Nanos};

use self::delay_line::{DelayLine, Envelope, Held};
use self::faults::Dice;
pub use self::faults::{Faults, FaultsError, Injected};
use crate::halves::{self, RxHalf, TxHalf};
use crate::wrapper::{LatestTime, WrappedRoute};
use crate::{
    Advice, Counters, Datagram, Limits, Priority, Receive, Report, RouteError, SendError, Transmit,
    Transport, steering,
};

/// How many held datagrams one `receive` lets go.
const RELEASE_BURST: usize = 256;

/// Injects seeded loss, duplication, reordering, corruption and delay, in both directions.
///
/// With only loss set, no datagram is copied, and the batches of the wrapped transport stay whole.
/// With no fault set it costs a few branches.
///
/// ```
/// use rondo_transport::memory::MemoryTransport;
/// use rondo_transport::{Faults, Faulty, Nanos};
///
/// let mut faults = Faults::default();
/// faults.loss = 0.1;
/// faults.delay = Nanos::from_millis(5);
/// let (client, _server) = MemoryTransport::pair();
/// let client = Faulty::new(client, faults)?;
/// assert_eq!(client.injected().lost, 0);
/// # Ok::<(), rondo_transport::FaultsError>(())
/// ```
pub struct Faulty<T: Transport> {
    rx: FaultyRx<T>,
    tx: FaultyTx<T>,
}

impl<T: Transport> Faulty<T> {
    /// Wraps `inner`.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn new(inner: T, faults: Faults) -> Result<Self, FaultsError> {
        let (rx_dice, tx_dice) = Dice::pair(&faults)?;
        let (rx, tx) = halves::divide(inner);
        let time = LatestTime::default();
        let line = || DelayLine::new(faults.queue_datagrams);
        Ok(Self {
            rx: FaultyRx {
                inner: rx,
                dice: rx_dice,
                line: line(),
                time: time.clone(),
                overflow: 0,
            },
            tx: FaultyTx {
                inner: tx,
                dice: tx_dice,
                line: line(),
                time,
                staged: Vec::new(),
                blocked: false,
                failed: 0,
            },
        })
    }

    /// Changes the faults from now on. Datagrams already held keep their times.
    ///
    /// # Errors
    /// If a setting is out of range. Nothing has then changed.
    pub fn set_faults(&mut self, faults: Faults) -> Result<(), FaultsError> {
        let (mut rx, mut tx) = Dice::pair(&faults)?;
        (rx.injected, tx.injected) = (self.rx.dice.injected, self.tx.dice.injected);
        (self.rx.dice, self.tx.dice) = (rx, tx);
        self.rx.line.capacity = faults.queue_datagrams;
        self.tx.line.capacity = faults.queue_datagrams;
        Ok(())
    }

    /// How many faults it has injected.
    pub fn injected(&self) -> Injected {
        let (rx, tx) = (self.rx.dice.injected, self.tx.dice.injected);
        Injected {
            lost: rx.lost + tx.lost,
            duplicated: rx.duplicated + tx.duplicated,
            reordered: rx.reordered + tx.reordered,
            corrupted: rx.corrupted + tx.corrupted,
        }
    }

    /// The wrapped transport.
    pub fn inner(&self) -> &T {
        halves::whole(&self.rx.inner, &self.tx.inner)
    }

    /// The wrapped transport.
    pub fn inner_mut(&mut self) -> &mut T {
        halves::whole_mut(&mut self.rx.inner, &mut self.tx.inner)
    }

    /// How long until a datagram that is held back is to go on.
    fn time_to_next_due(&mut self) -> Nanos {
        let (rx, tx) = self.split();
        // When the wrapped queue is full, the wrapped `wait` ends as soon as it has room.
        let tx_due = if tx.blocked { Instant::MAX } else { tx.line.next_due() };
        tx_due.min(rx.line.next_due()) - tx.now()
    }
}

impl<T: Transport> Transport for Faulty<T> {
    type Rx = FaultyRx<T>;
    type Tx = FaultyTx<T>;

    #[inline]
    fn split(&mut self) -> (&mut Self::Rx, &mut Self::Tx) {
        halves::renew(&mut self.rx.inner, &mut self.tx.inner);
        if self.rx.dice.meddles || !self.rx.line.is_idle() {
            self.tx.now();
        }
        (&mut self.rx, &mut self.tx)
    }

    fn local_addr(&self) -> SocketAddr {
        self.inner().local_addr()
    }

    fn limits(&self) -> Limits {
        self.inner().limits()
    }

    fn counters(&self) -> Counters {
        let mut counters = self.inner().counters();
        counters.rx_overflow += self.rx.overflow;
        counters.tx_failed += self.tx.failed;
        // Held datagrams count too: whoever waits for the queue to drain before exiting needs them sent.
        counters.tx_queued += self.tx.line.len() as u64;
        counters
    }

    #[inline]
    fn take_report(&mut self) -> Option<Report> {
        self.inner_mut().take_report()
    }

    fn wait(&mut self, timeout: Nanos) {
        if self.rx.line.is_idle() && self.tx.line.is_idle() {
            return self.inner_mut().wait(timeout);
        }
        let timeout = timeout.min(self.time_to_next_due());
        self.inner_mut().wait(timeout);
        self.split().1.flush();
    }

    #[cfg(unix)]
    fn descriptor(&mut self) -> std::io::Result<std::os::fd::BorrowedFd<'_>> {
        self.inner_mut().descriptor()
    }

    fn arm(&mut self, timeout: Nanos) -> bool {
        let timeout = timeout.min(self.time_to_next_due());
        self.inner_mut().arm(timeout)
    }

    fn waker(&self) -> Waker {
        self.inner().waker()
    }

    fn entropy(&mut self) -> std::io::Result<[u8; 16]> {
        self.inner_mut().entropy()
    }
}

/// The receiving half of a [`Faulty`].
pub struct FaultyRx<T: Transport> {
    inner: RxHalf<T>,
    dice: Dice,
    line: DelayLine,
    time: LatestTime,
    overflow: u64,
}

impl<T: Transport> Receive for FaultyRx<T> {
    #[inline]
    fn receive(&mut self, mut deliver: impl FnMut(&Datagram<'_>)) -> bool {
        if self.dice.meddles || !self.line.is_idle() {
            return self.receive_through_line(&mut deliver);
        }
        self.inner.get_mut().receive(|datagram| {
            if !self.dice.loses() {
                deliver(datagram);
            }
        })
    }
}

impl<T: Transport> FaultyRx<T> {
    /// Every datagram takes the line, even with no delay, so that only reordering changes the order.
    #[inline(never)]
    fn receive_through_line(&mut self, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        let Self { inner, dice, line, overflow, .. } = self;
        let mut now = self.time.get();
        let emptied = inner.get_mut().receive(|datagram| {
            if dice.loses() {
                return;
            }
            let priority = steering::priority(datagram.payload);
            if !line.has_room(priority) {
                *overflow += 1;
                return;
            }
            let arrival = datagram.timestamp.unwrap_or(now);
            now = now.max(arrival);
            let fate = dice.fate(datagram.payload.len());
            let envelope = Envelope {
                peer: datagram.from,
                local: datagram.to,
                priority,
                is_stamped: datagram.timestamp.is_some(),
                ecn: datagram.is_marked,
            };
            for _ in 0..=u8::from(fate.duplicate) {
                let mut held = line.copy(datagram.payload, envelope);
                fate.corrupt(&mut held.payload);
                line.hold(held, arrival + fate.delay);
            }
        });
        let mut lend = |held: &Held, due| {
            let Envelope { peer: from, local: to, is_stamped, ecn, .. } = held.envelope;
            deliver(&Datagram {
                payload: &held.payload,
                from,
                to,
                timestamp: is_stamped.then_some(due),
                is_marked: ecn,
            });
            true
        };
        for _ in 0..RELEASE_BURST {
            if !line.release(now, &mut lend) {
                break;
            }
        }
        emptied && line.next_due() > now
    }
}

/// The transmitting half of a [`Faulty`].
pub struct FaultyTx<T: Transport> {
    inner: TxHalf<T>,
    dice: Dice,
    line: DelayLine,
    time: LatestTime,
    /// Datagrams whose delay starts at the next flush.
    staged: Vec<(Held, Nanos)>,
    /// Whether a datagram is due, and the wrapped transport has no room for it.
    blocked: bool,
    failed: u64,
}

impl<T: Transport> Transmit for FaultyTx<T> {
    type Route = WrappedRoute<<T::Tx as Transmit>::Route>;

    #[inline]
    fn now(&mut self) -> Instant {
        self.time.set(self.inner.get_mut().now())
    }

    fn route(
        &mut self,
        peer: SocketAddr,
        local: Option<IpAddr>,
    ) -> Result<Self::Route, RouteError> {
        WrappedRoute::new(self.inner.get_mut(), peer, local)
    }

    #[inline]
    fn max_datagram(&self, route: &Self::Route) -> usize {
        self.inner.with(|inner| inner.max_datagram(&route.inner))
    }

    fn look_up(&mut self, route: &mut Self::Route) -> Result<usize, RouteError> {
        self.inner.get_mut().look_up(&mut route.inner)
    }

    #[inline]
    fn advise(&mut self, route: &mut Self::Route, advice: Advice) {
        // A datagram that has been held back no longer shows which port it came to, so the
        // transport could not tell whether a fresh one had helped.
        if advice != Advice::Unanswered {
            route.advise(self.inner.get_mut(), advice);
        }
    }

    #[inline]
    fn set_ecn(&mut self, route: &mut Self::Route, is_capable: bool) {
        route.set_ecn(self.inner.get_mut(), is_capable);
    }

    #[inline]
    fn send(
        &mut self,
        route: &mut Self::Route,
        priority: Priority,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        let Self { inner, dice, line, staged, .. } = self;
        if dice.meddles && !line.has_room(priority) {
            return Err(SendError::Full);
        }
        // Even a datagram to be held is written in the wrapped transport's buffer, so that a full
        // queue or an unresolved route there reaches the caller.
        inner.get_mut().send(&mut route.inner, priority, |buffer| {
            let len = write(buffer).min(buffer.len());
            if len == 0 || dice.loses() {
                return 0;
            }
            if !dice.meddles {
                return len;
            }
            let fate = dice.fate(len);
            fate.corrupt(&mut buffer[..len]);
            let envelope = Envelope {
                peer: route.peer,
                local: route.local,
                priority,
                is_stamped: false,
                ecn: route.is_ecn_capable,
            };
            for _ in 0..=u8::from(fate.duplicate) {
                staged.push((line.copy(&buffer[..len], envelope), fate.delay));
            }
            0
        })
    }

    #[inline]
    fn flush(&mut self) {
        if !self.line.is_idle() {
            self.release();
        }
        self.inner.get_mut().flush();
    }
}

impl<T: Transport> FaultyTx<T> {
    #[inline(never)]
    fn release(&mut self) {
        let now = self.now();
        self.staged.sort_by_key(|(held, _)| held.envelope.priority.is_fill());
        for (held, delay) in self.staged.drain(..) {
            self.line.hold(held, now + delay);
        }
        let inner = self.inner.get_mut();
        let mut pass_on = |held: &Held, _| {
            let Envelope { peer, local, priority, ecn, .. } = held.envelope;
            let sent = inner.route(peer, local).ok().map(|mut route| {
                inner.set_ecn(&mut route, ecn);
                inner.send(&mut route, priority, |buffer| {
                    let len = held.payload.len().min(buffer.len());
                    buffer[..len].copy_from_slice(&held.payload[..len]);
                    len
                })
            });
            // Fill, or a peer whose next hop went away, must not hold up the rest.
            let keep = sent == Some(Err(SendError::Full)) && !priority.is_fill();
            self.failed += u64::from(!keep && sent != Some(Ok(())));
            !keep
        };
        while self.line.release(now, &mut pass_on) {}
        self.blocked = self.line.next_due() <= now;
    }
}
