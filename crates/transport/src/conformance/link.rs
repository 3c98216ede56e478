//! One direction between two transports under test, and the synthetic datagrams sent along it.

use std::net::SocketAddr;

use rtt_clock::{Instant, Nanos};

use crate::steering::{ANY_SHARD, LEVEL_OFFSET, SHARD_OFFSET};
use crate::{Priority, Receive, Transmit, Transport};

const STEP: Nanos = Nanos::from_micros(100);
/// How many steps something that must happen may take: ten seconds.
const PATIENCE: usize = 100_000;
/// How many steps without news show that nothing more is coming.
const QUIET: usize = 200;

pub(super) type Route<T> = <<T as Transport>::Tx as Transmit>::Route;

/// `len` bytes that differ with `tag`, and that steer as a datagram of this priority would.
pub(super) fn pattern(tag: usize, len: usize, priority: Priority) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..len.max(8)).map(|at| (at * 31 + tag * 7) as u8).collect();
    bytes[LEVEL_OFFSET] = priority.level();
    bytes[SHARD_OFFSET] = ANY_SHARD;
    bytes[4..8].copy_from_slice(&(tag as u32).to_le_bytes());
    bytes.truncate(len);
    bytes
}

pub(super) fn copy_of(bytes: &[u8]) -> impl FnOnce(&mut [u8]) -> usize {
    |buffer| {
        buffer[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    }
}

pub(super) struct Arrival {
    pub(super) payload: Vec<u8>,
    pub(super) from: SocketAddr,
    pub(super) timestamp: Option<Instant>,
}

pub(super) struct Link<'a, S: Transport, R: Transport> {
    pub(super) sender: &'a mut S,
    pub(super) receiver: &'a mut R,
    pub(super) route: Route<S>,
    pub(super) max_datagram: usize,
    pub(super) arrived: Vec<Arrival>,
    pub(super) pass_time: &'a mut dyn FnMut(Nanos),
}

impl<'a, S: Transport, R: Transport> Link<'a, S, R> {
    pub(super) fn new(
        sender: &'a mut S,
        receiver: &'a mut R,
        pass_time: &'a mut dyn FnMut(Nanos),
    ) -> Self {
        let tx = sender.split().1;
        let route = tx.route(receiver.local_addr(), None).expect("a route to the other transport");
        let max_datagram = tx.max_datagram(&route);
        Self { sender, receiver, route, max_datagram, arrived: Vec::new(), pass_time }
    }

    /// Flushes and lets time pass, while the receiver reads nothing.
    pub(super) fn step_unread(&mut self) {
        self.sender.split().1.flush();
        (self.pass_time)(STEP);
    }

    /// Flushes, lets time pass and polls both ends. Resolving an address takes all of that.
    pub(super) fn step(&mut self) {
        self.step_unread();
        self.sender.split().0.receive(|_| panic!("a datagram arrived that nobody sent"));
        let (rx, tx) = self.receiver.split();
        let arrived = &mut self.arrived;
        while !rx.receive(|datagram| {
            let payload = datagram.payload.to_vec();
            arrived.push(Arrival { payload, from: datagram.from, timestamp: datagram.timestamp });
        }) {}
        tx.flush();
    }

    pub(super) fn try_send(&mut self, bytes: &[u8], priority: Priority) -> bool {
        let mut written = false;
        let taken = self.sender.split().1.send(&mut self.route, priority, |buffer| {
            assert_eq!(buffer.len(), self.max_datagram, "`write` gets `max_datagram` bytes");
            written = true;
            copy_of(bytes)(buffer)
        });
        assert_eq!(taken.is_ok(), written, "`write` is called exactly when `send` succeeds");
        written
    }

    pub(super) fn send(&mut self, bytes: &[u8], priority: Priority) {
        self.until("`send` takes a datagram", |link| link.try_send(bytes, priority));
    }

    /// Sends up to `count` full datagrams that nobody reads, until the sender stays full.
    pub(super) fn flood(&mut self, count: usize, priority: Priority) -> Vec<Vec<u8>> {
        let mut sent = Vec::new();
        let mut refusals = 0;
        while sent.len() < count && refusals < QUIET {
            let bytes = pattern(sent.len(), self.max_datagram, priority);
            if self.try_send(&bytes, priority) {
                sent.push(bytes);
                refusals = 0;
            } else {
                refusals += 1;
            }
            if refusals > 0 || sent.len() % 128 == 0 {
                self.step_unread();
            }
        }
        self.step_unread();
        sent
    }

    pub(super) fn until(&mut self, what: &str, mut done: impl FnMut(&mut Self) -> bool) {
        for _ in 0..PATIENCE {
            if done(self) {
                return;
            }
            self.step();
        }
        panic!("gave up waiting until {what}; {} datagrams had arrived", self.arrived.len());
    }

    /// Takes all that arrives, until nothing more does.
    pub(super) fn drain(&mut self) -> Vec<Arrival> {
        self.until("the sender's queue is empty", |link| link.sender.counters().tx_queued == 0);
        let mut quiet = 0;
        while quiet < QUIET {
            let before = self.arrived.len();
            self.step();
            quiet = if self.arrived.len() == before { quiet + 1 } else { 0 };
        }
        std::mem::take(&mut self.arrived)
    }

    /// Checks that exactly these payloads arrive next, in this order, from the sender's address.
    pub(super) fn expect(&mut self, payloads: &[Vec<u8>]) -> Vec<Arrival> {
        let count = payloads.len();
        self.until(&format!("{count} datagrams arrive"), |link| link.arrived.len() >= count);
        let arrived = std::mem::take(&mut self.arrived);
        assert_eq!(arrived.len(), count, "more datagrams arrived than were sent");
        for (at, (arrival, payload)) in arrived.iter().zip(payloads).enumerate() {
            let len = payload.len();
            assert!(arrival.payload == *payload, "datagram {at}, of {len} B, changed or moved");
            assert_eq!(arrival.from, self.sender.local_addr(), "the sender's address");
        }
        arrived
    }
}
