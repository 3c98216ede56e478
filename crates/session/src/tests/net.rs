//! A few hubs, and a network between them that queues, marks, loses, duplicates and reorders.

use std::boxed::Box;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::vec::Vec;

use carousel_wheel::Rate;
use packet_codec::wire::{self, Frame};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rtt_clock::{Instant, Nanos};

use super::app::{App, ECHO, Outcome, Tag, request};
use super::{ms, secs};
use crate::Heap;
use crate::hub::{
    Bounded, CallId, Datagram, Dropped, Event, Host, Hub, HubSettings, Message, SendTo, SessionId,
    Usage,
};
use crate::settings::WIRE_OVERHEAD;

pub(super) const CLIENT: usize = 0;
pub(super) const SERVER: usize = 1;
const ONE_WAY: Nanos = Nanos::from_micros(5);
/// A byte in a nanosecond.
pub(super) const LINK_RATE: Rate = Rate::from_bits_per_second(8_000_000_000);
/// Whatever takes longer than this has hung.
const PATIENCE: Nanos = secs(200);

/// Four sessions, each with four calls at once of up to 4 KiB.
pub(super) type Small = Bounded<4, 8, 4>;

pub(super) trait TestHost: Host<Tag = Tag> {
    const HOST: Self;
}

impl TestHost for Heap {
    const HOST: Self = Self;
}

impl TestHost for Small {
    const HOST: Self = Self;
}

/// The chance of each fault, for each datagram.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub(super) loss: f64,
    pub(super) duplication: f64,
    pub(super) reordering: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Packet {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) bytes: Vec<u8>,
}

impl Packet {
    pub(super) fn has(&self, wanted: impl Fn(&Frame<'_>) -> bool) -> bool {
        wire::parse(&self.bytes).unwrap().1.any(|frame| wanted(&frame.unwrap()))
    }
}

pub(super) struct Node<H: Host> {
    pub(super) hub: Box<Hub<H>>,
    pub(super) app: App,
    pub(super) drops: Vec<Dropped>,
    settings: HubSettings,
    /// It does nothing before this time, and its datagrams wait.
    resumes_at: Instant,
    /// When the link to it will have carried all that is queued for it.
    link_free_at: Instant,
    /// The longest that a packet has waited for that link.
    pub(super) longest_queue: Nanos,
}

pub(super) struct Net<H: TestHost = Heap> {
    pub(super) now: Instant,
    pub(super) nodes: Vec<Node<H>>,
    pub(super) faults: Faults,
    /// The time of a byte on the link to each node.
    pub(super) byte_time: Nanos,
    /// Every packet for which it holds arrives with an ECN mark.
    pub(super) marks: fn(&Packet) -> bool,
    /// Drops the packets for which it holds.
    pub(super) filter: Box<dyn FnMut(&Packet) -> bool>,
    /// Every packet that was sent, whatever became of it.
    pub(super) log: Vec<Packet>,
    /// By time of arrival, and then by order of sending.
    in_flight: BTreeMap<(Instant, u64), Packet>,
    serial: u64,
    last_tag: Tag,
    rng: Pcg64Mcg,
}

pub(super) fn address(node: usize) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, 1], 1 + node as u16))
}

/// Nodes.
impl<H: TestHost> Net<H> {
    pub(super) fn new(nodes: usize, seed: u64, change: impl Fn(usize, &mut HubSettings)) -> Self {
        let mut net = Self {
            now: Instant::ZERO,
            nodes: Vec::new(),
            faults: Faults::default(),
            byte_time: Nanos::ZERO,
            marks: |_| false,
            filter: Box::new(|_| false),
            log: Vec::new(),
            in_flight: BTreeMap::new(),
            serial: 0,
            last_tag: 0,
            rng: Pcg64Mcg::seed_from_u64(seed),
        };
        for node in 0..nodes {
            let mut settings = HubSettings::for_host::<H>();
            change(node, &mut settings);
            let node = net.boot(settings);
            net.nodes.push(node);
        }
        net
    }

    /// [`CLIENT`] and [`SERVER`], and the client's end of an open session.
    pub(super) fn pair_with(change: impl Fn(usize, &mut HubSettings)) -> (Self, SessionId) {
        let mut net = Self::new(2, 1, change);
        let session = net.open(CLIENT, SERVER);
        (net, session)
    }

    fn boot(&mut self, settings: HubSettings) -> Node<H> {
        let hub = Box::new(Hub::new(H::HOST, &settings, self.rng.random(), self.now).unwrap());
        let (app, drops, longest_queue) = Default::default();
        Node {
            hub,
            app,
            drops,
            settings,
            resumes_at: self.now,
            link_free_at: self.now,
            longest_queue,
        }
    }

    /// Replaces a node without a goodbye, and gives what its app had seen.
    pub(super) fn restart(&mut self, node: usize) -> App {
        let fresh = self.boot(self[node].settings);
        std::mem::replace(&mut self[node], fresh).app
    }

    pub(super) fn pause(&mut self, node: usize, span: Nanos) {
        self[node].resumes_at = self.now + span;
    }
}

impl Net {
    pub(super) fn pair() -> (Self, SessionId) {
        Self::pair_with(|_, _| {})
    }
}

/// Time.
impl<H: TestHost> Net<H> {
    /// Delivers a packet once, whatever the faults.
    pub(super) fn inject(&mut self, packet: Packet, delay: Nanos) {
        self.serial += 1;
        self.in_flight.insert((self.now + delay, self.serial), packet);
    }

    fn send(&mut self, packet: Packet) {
        self.log.push(packet.clone());
        if (self.filter)(&packet) || self.rng.random_bool(self.faults.loss) {
            return;
        }
        let on_link = self.cross_link(&packet);
        for _ in 0..1 + u8::from(self.rng.random_bool(self.faults.duplication)) {
            let is_late = self.rng.random_bool(self.faults.reordering);
            let extra = if is_late { 1 << self.rng.random_range(10..25) } else { 0 };
            self.inject(packet.clone(), ONE_WAY + on_link + Nanos::from_nanos(extra));
        }
    }

    /// Queues a packet for the link to its receiver, and gives the time until it has crossed.
    fn cross_link(&mut self, packet: &Packet) -> Nanos {
        let Some(node) = self.nodes.get_mut(packet.to) else { return Nanos::ZERO };
        node.longest_queue = node.longest_queue.max(node.link_free_at - self.now);
        let bytes = packet.bytes.len() as u64 + u64::from(WIRE_OVERHEAD);
        node.link_free_at = node.link_free_at.max(self.now) + self.byte_time * bytes;
        node.link_free_at - self.now
    }

    /// One pass of a node's loop, with the packet that has come for it, if any.
    fn turn(&mut self, node: usize, packet: Option<Packet>) {
        let (now, is_lone) = (self.now, self.rng.random());
        let (Node { hub, app, drops, .. }, mut sent) = (&mut self.nodes[node], Vec::new());
        let mut buffer = [0; 1472];
        let mut device = SendTo::new(&mut buffer, |bytes, to| {
            sent.push(Packet { from: node, to: usize::from(to.port() - 1), bytes: bytes.into() });
        });
        if let Some(packet) = packet {
            let from = address(packet.from);
            let mut datagram = Datagram { is_lone, ..Datagram::new(&packet.bytes, &from, now) };
            datagram.arrival.is_marked = (self.marks)(&packet);
            drops.extend(hub.handle_datagram(&datagram, &mut device, app).err());
        }
        hub.handle_timeout(now, app);
        hub.poll_transmit(&mut device, app);
        sent.into_iter().for_each(|packet| self.send(packet));
    }

    /// Runs the next thing that happens by `until`. Says whether there was one.
    fn step(&mut self, until: Instant) -> bool {
        let deadlines =
            self.nodes.iter_mut().map(|node| node.hub.poll_deadline().max(node.resumes_at));
        let (deadline, node) = deadlines.zip(0..).min().unwrap();
        let arrival = self.in_flight.keys().next().map_or(Instant::MAX, |&(at, _)| at);
        if deadline.min(arrival) > until {
            self.now = until;
            return false;
        }
        self.now = self.now.max(deadline.min(arrival));
        if deadline < arrival {
            self.turn(node, None);
        } else if let Some((_, packet)) = self.in_flight.pop_first() {
            match self.nodes.get(packet.to).map(|node| node.resumes_at - self.now) {
                Some(Nanos::ZERO) => self.turn(packet.to, Some(packet)),
                Some(wait) => self.inject(packet, wait),
                None => {}
            }
        }
        true
    }

    pub(super) fn run_for(&mut self, span: Nanos) {
        let until = self.now + span;
        while self.step(until) {}
    }

    #[track_caller]
    pub(super) fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let until = self.now + PATIENCE;
        while !done(self) {
            assert!(self.step(until), "it never happened");
        }
    }

    /// Lets the sessions go idle, and checks that no hub then holds anything for a call.
    #[track_caller]
    pub(super) fn assert_nothing_held(&mut self) {
        self.run_for(secs(5));
        for node in &self.nodes {
            let usage @ Usage { gauges, .. } = node.hub.usage();
            let held =
                usage.request_bytes + usage.reply_bytes + usage.deferred + usage.served_slots;
            let open = gauges.calls_pending + gauges.requests_open + gauges.messages_queued;
            assert_eq!((held, open), (0, 0), "{usage:?}");
        }
    }
}

/// Sessions and calls.
impl<H: TestHost> Net<H> {
    #[track_caller]
    pub(super) fn open(&mut self, from: usize, to: usize) -> SessionId {
        let session = self[from].hub.connect(address(to)).unwrap();
        self.run_until(|net| net[from].app.events.contains(&Event::Connected(session)));
        self.run_for(ms(1));
        session
    }

    pub(super) fn try_start(
        &mut self,
        (node, session): (usize, SessionId),
        method: u16,
        len: usize,
    ) -> Result<(Tag, CallId), crate::CallRefusal> {
        self.last_tag += 1;
        let (tag, bytes) = (self.last_tag, request(self.last_tag, len));
        let started = self[node].hub.call(session, method, Message::Borrowed(&bytes), tag);
        started.map(|call| (tag, call)).map_err(|refused| refused.reason)
    }

    /// Starts a call of [`CLIENT`].
    #[track_caller]
    pub(super) fn start(&mut self, session: SessionId, method: u16, len: usize) -> (Tag, CallId) {
        self.try_start((CLIENT, session), method, len).unwrap()
    }

    /// Runs until a call of [`CLIENT`] has completed.
    #[track_caller]
    pub(super) fn finish(&mut self, tag: Tag) -> Outcome {
        self.run_until(|net| net[CLIENT].app.outcomes.contains_key(&tag));
        self[CLIENT].app.outcomes[&tag]
    }

    #[track_caller]
    pub(super) fn echo(&mut self, session: SessionId, len: usize) {
        let (tag, _) = self.start(session, ECHO, len);
        assert_eq!(self.finish(tag), Outcome::Echoed(len));
    }

    pub(super) fn release(&mut self, node: usize) {
        let Node { hub, app, .. } = &mut self[node];
        app.release(hub);
    }

    /// Drops the next packet that has such a frame.
    pub(super) fn lose_one(&mut self, wanted: fn(&Frame<'_>) -> bool) {
        let mut is_done = false;
        self.filter =
            Box::new(move |packet| packet.has(wanted) && !std::mem::replace(&mut is_done, true));
    }

    /// Delivers every packet that was ever sent once more.
    pub(super) fn replay_all(&mut self) {
        for packet in self.log.clone() {
            self.inject(packet, ONE_WAY);
        }
        self.run_for(ms(10));
    }
}

impl<H: TestHost> Index<usize> for Net<H> {
    type Output = Node<H>;

    fn index(&self, node: usize) -> &Node<H> {
        &self.nodes[node]
    }
}

impl<H: TestHost> IndexMut<usize> for Net<H> {
    fn index_mut(&mut self, node: usize) -> &mut Node<H> {
        &mut self.nodes[node]
    }
}
