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
use super::nic::{MAX_DATAGRAM, Nic, Sent};
use super::{ms, secs};
use crate::Heap;
use crate::hub::{
    Advice, Bounded, CallId, Datagram, Dropped, Event, Host, Hub, HubSettings, Message, SessionId,
    Trouble, Usage,
};
use crate::protection::Protector;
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

pub(super) trait TestHost: Host<Tag = Tag> + Sized {
    const HOST: Self;

    fn hub(settings: &HubSettings, key: [u8; 16], now: Instant) -> Box<Hub<Self>> {
        boxed_hub(settings, key, now)
    }
}

fn boxed_hub<H: TestHost>(settings: &HubSettings, key: [u8; 16], now: Instant) -> Box<Hub<H>> {
    Box::new(Hub::new(H::HOST, settings, key, now).unwrap())
}

impl TestHost for Heap {
    const HOST: Self = Self;
}

impl TestHost for Small {
    const HOST: Self = Self;

    /// A debug build makes several copies of it on the stack, which a test's 2 MiB may not hold.
    fn hub(settings: &HubSettings, key: [u8; 16], now: Instant) -> Box<Hub<Self>> {
        let (settings, thread) = (*settings, std::thread::Builder::new().stack_size(16 << 20));
        thread.spawn(move || boxed_hub(&settings, key, now)).unwrap().join().unwrap()
    }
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
    /// The places of its two addresses.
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
    /// What its hub has told its device, but for what it says in every turn.
    pub(super) advice: Vec<Advice>,
    /// What its routing table says of every route.
    pub(super) route_limit: usize,
    /// The number of the [`address`] that it has. At first that is its own number.
    pub(super) place: usize,
    settings: HubSettings,
    protector: Option<Protector>,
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
    /// What every packet takes on an empty link.
    pub(super) delay: Nanos,
    /// The time of a byte on the link to each node.
    pub(super) byte_time: Nanos,
    /// Every packet for which it holds arrives with an ECN mark.
    pub(super) marks: fn(&Packet) -> bool,
    /// Drops the packets for which it holds.
    pub(super) filter: Box<dyn FnMut(&Packet) -> bool>,
    /// GSO batches of more bytes than this are dropped.
    pub(super) longest_batch: usize,
    /// A packet that would wait longer than this for a link, with its own time on it, is dropped.
    pub(super) longest_wait: Nanos,
    /// Whether a node reads all the packets that have come before it sends.
    pub(super) reads_bursts: bool,
    /// Every packet that was sent, whatever became of it.
    pub(super) log: Vec<Packet>,
    /// By when each is read, and then by order of sending, with when it reaches its node's queue.
    in_flight: BTreeMap<(Instant, u64), (Packet, Instant)>,
    serial: u64,
    last_tag: Tag,
    rng: Pcg64Mcg,
}

/// The places from here on are on another host.
pub(super) const ELSEWHERE: usize = 1000;

pub(super) fn address(place: usize) -> SocketAddr {
    SocketAddr::from(([10, 0, 0, 1 + u8::from(place >= ELSEWHERE)], 1 + place as u16))
}

/// Nodes.
impl<H: TestHost> Net<H> {
    pub(super) fn new(nodes: usize, seed: u64, change: impl Fn(usize, &mut HubSettings)) -> Self {
        let mut net = Self {
            now: Instant::ZERO,
            nodes: Vec::new(),
            faults: Faults::default(),
            delay: ONE_WAY,
            byte_time: Nanos::ZERO,
            marks: |_| false,
            filter: Box::new(|_| false),
            longest_batch: usize::MAX,
            longest_wait: Nanos::MAX,
            reads_bursts: false,
            log: Vec::new(),
            in_flight: BTreeMap::new(),
            serial: 0,
            last_tag: 0,
            rng: Pcg64Mcg::seed_from_u64(seed),
        };
        for node in 0..nodes {
            let mut settings = HubSettings::for_host::<H>();
            change(node, &mut settings);
            let node = net.boot(settings, node);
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

    fn boot(&mut self, settings: HubSettings, place: usize) -> Node<H> {
        let hub = H::hub(&settings, self.rng.random(), self.now);
        let (app, drops, longest_queue) = Default::default();
        Node {
            hub,
            app,
            drops,
            advice: Vec::new(),
            route_limit: MAX_DATAGRAM,
            place,
            settings,
            protector: None,
            resumes_at: self.now,
            link_free_at: self.now,
            longest_queue,
        }
    }

    /// Replaces a node without a goodbye, and gives what its app had seen.
    pub(super) fn restart(&mut self, node: usize) -> App {
        let fresh = self.boot(self[node].settings, self[node].place);
        let old = std::mem::replace(&mut self[node], fresh);
        old.protector.into_iter().for_each(|protector| self.protect(node, protector));
        old.app
    }

    /// Has a node use TLS, also after a restart.
    pub(super) fn protect(&mut self, node: usize, protector: Protector) {
        let node = &mut self[node];
        node.hub.protect(protector.clone(), address(node.place));
        node.protector = Some(protector);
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
        self.in_flight.insert((self.now + delay, self.serial), (packet, self.now + delay));
    }

    fn send(&mut self, from: usize, Sent { to, bytes, after, batch_len }: Sent) {
        let packet = Packet { from, to: usize::from(to.port() - 1), bytes };
        self.log.push(packet.clone());
        if (self.filter)(&packet)
            || self.rng.random_bool(self.faults.loss)
            || batch_len > self.longest_batch
        {
            return;
        }
        let Some(on_link) = self.cross_link(&packet) else { return };
        for _ in 0..1 + u8::from(self.rng.random_bool(self.faults.duplication)) {
            let is_late = self.rng.random_bool(self.faults.reordering);
            let extra = if is_late { 1 << self.rng.random_range(10..25) } else { 0 };
            self.inject(packet.clone(), after + self.delay + on_link + Nanos::from_nanos(extra));
        }
    }

    fn node_at(&self, place: usize) -> Option<usize> {
        self.nodes.iter().position(|node| node.place == place)
    }

    /// Queues a packet for the link to its receiver, and gives the time until it has crossed.
    fn cross_link(&mut self, packet: &Packet) -> Option<Nanos> {
        let node = self.node_at(packet.to)?;
        let node = &mut self.nodes[node];
        let bytes = packet.bytes.len() as u64 + u64::from(WIRE_OVERHEAD);
        let crossed_at = node.link_free_at.max(self.now) + self.byte_time * bytes;
        (crossed_at - self.now <= self.longest_wait).then_some(())?;
        node.longest_queue = node.longest_queue.max(node.link_free_at - self.now);
        node.link_free_at = crossed_at;
        Some(crossed_at - self.now)
    }

    /// Lets a node use its hub and its device, and then sends what that has been given.
    fn with_nic<T>(&mut self, node: usize, act: impl FnOnce(&mut Node<H>, &mut Nic<'_>) -> T) -> T {
        let (node, now) = (&mut self.nodes[node], self.now);
        let (busy, place) = (node.app.busy.clone(), node.place);
        let mut nic = Nic::new(now, &busy, node.route_limit);
        let outcome = act(node, &mut nic);
        node.resumes_at = node.resumes_at.max(now + busy.take());
        node.advice.append(&mut nic.advice);
        nic.sent.into_iter().for_each(|sent| self.send(place, sent));
        outcome
    }

    /// One pass of a node's loop, with the packet that has come for it, if any.
    fn turn(&mut self, node: usize, packet: Option<(Packet, Instant)>) {
        let (now, is_lone, marks) = (self.now, self.rng.random::<bool>(), self.marks);
        let mut burst = Vec::from_iter(packet);
        while let Some(next) = self.in_flight.first_entry().filter(|_| self.reads_bursts)
            && next.key().0 <= now
            && next.get().0.to == self.nodes[node].place
        {
            burst.push(next.remove());
        }
        let is_lone = is_lone && burst.len() == 1;
        self.with_nic(node, |Node { hub, app, drops, .. }, nic| {
            for (packet, arrived_at) in burst {
                let (from, to) = (address(packet.from), address(packet.to).ip());
                let mut datagram = Datagram::new(&packet.bytes, &from, now);
                (datagram.is_lone, datagram.to) = (is_lone, Some(&to));
                (datagram.arrival.at, datagram.arrival.is_marked) = (arrived_at, marks(&packet));
                drops.extend(hub.handle_datagram(&datagram, nic, app).err());
            }
            hub.handle_timeout(now + app.busy.get(), app);
            hub.poll_transmit(nic, app);
        });
    }

    /// Tells a packet's sender of trouble with it. Says whether that was believed.
    pub(super) fn report(&mut self, packet: &Packet, trouble: Trouble) -> bool {
        let (node, now) = (self.node_at(packet.from).unwrap(), self.now);
        self.with_nic(node, |Node { hub, .. }, nic| {
            hub.handle_time(now);
            hub.handle_trouble((address(packet.to), &packet.bytes), trouble, nic)
        })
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
        } else if let Some(((_, serial), packet)) = self.in_flight.pop_first() {
            match self.node_at(packet.0.to).map(|node| (node, self[node].resumes_at - self.now)) {
                Some((node, Nanos::ZERO)) => self.turn(node, Some(packet)),
                Some((_, wait)) => _ = self.in_flight.insert((self.now + wait, serial), packet),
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
            let held = held + usage.streams + usage.unread_bytes;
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

    /// Drops every datagram of over so many bytes, from now on.
    pub(super) fn narrow_to(&mut self, len: usize) {
        self.filter = Box::new(move |packet| packet.bytes.len() > len);
    }

    /// The largest datagram that a node's only session sends.
    pub(super) fn max_datagram(&self, node: usize) -> usize {
        let hub = &self[node].hub;
        hub.session_usage(hub.ids().next().unwrap()).unwrap().max_datagram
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
