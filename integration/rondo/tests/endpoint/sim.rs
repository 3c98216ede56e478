//! Endpoints on a simulated network, and the steps that the tests are written in.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::time::Duration;

use packet_codec::wire::{self, Frame, Header};
use rondo::transport::Receive;
use rondo::{
    CallError, CallId, CloseReason, Config, Endpoint, Event, Instant, Message, Method, Nanos, Rate,
    Refused, SessionId, Transport,
};
use rondo_netsim::{Faults, Host, HostConfig, HostId, Link, Network, Topology};

pub(crate) use crate::service::*;

pub(crate) const CLIENT: HostId = HostId::from_index(0);
pub(crate) const SERVER: HostId = HostId::from_index(1);
/// A round trip of small packets through the default network, rounded up.
pub(crate) const RTT: Nanos = us(7);
/// Whatever takes longer than this has hung.
const PATIENCE: Nanos = secs(100);

pub(crate) const fn us(count: u64) -> Nanos {
    Nanos::from_micros(count)
}

pub(crate) const fn ms(count: u64) -> Nanos {
    Nanos::from_millis(count)
}

pub(crate) const fn secs(count: u64) -> Nanos {
    Nanos::from_secs(count)
}

/// The default of a settings type, with changes.
pub(crate) fn with<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    change(&mut value);
    value
}

pub(crate) fn config(change: impl FnOnce(&mut Config)) -> Config {
    with(change)
}

/// One switch, at 25 Gbit/s, with this round trip.
pub(crate) fn star(rtt: Nanos) -> Topology {
    Topology::star(Link::new(Rate::from_bits_per_second(25_000_000_000), rtt / 4))
}

/// A tenth each of the packets is lost, duplicated and reordered.
pub(crate) fn rough() -> Faults {
    with(|faults: &mut Faults| {
        (faults.loss, faults.duplication, faults.reordering) = (0.1, 0.1, 0.1)
    })
}

/// Why a call's session ended, and whether the call may have run.
#[track_caller]
pub(crate) fn ending(outcome: Outcome) -> (CloseReason, bool) {
    match outcome.map(|reply| reply.len()) {
        Err(CallError::SessionEnded { reason, may_have_run, .. }) => (reason, may_have_run),
        other => panic!("the session did not end: {other:?}"),
    }
}

pub(crate) struct Node {
    pub(crate) endpoint: Endpoint<Host>,
    pub(crate) app: Service,
}

enum Machine {
    Running(Box<Node>),
    /// It has no endpoint, and discards what it receives.
    Bare(Host),
    Down,
}

/// One end of a session.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    pub(crate) host: HostId,
    pub(crate) id: SessionId,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    host: HostId,
    tag: u64,
    started: Instant,
    pub(crate) id: CallId,
}

/// A datagram that reached a host.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) from: SocketAddr,
    pub(crate) to: HostId,
    pub(crate) sent_at: Instant,
    pub(crate) bytes: Vec<u8>,
}

impl Seen {
    pub(crate) fn header(&self) -> Header {
        wire::parse(&self.bytes).unwrap().0
    }

    pub(crate) fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        wire::parse(&self.bytes).unwrap().1.map(Result::unwrap)
    }
}

pub(crate) type Tap = Rc<RefCell<Vec<Seen>>>;

pub(crate) struct Sim {
    pub(crate) net: Network,
    machines: Vec<(SocketAddr, Machine)>,
    tags: u64,
}

/// Hosts.
impl Sim {
    pub(crate) fn new(topology: Topology, seed: u64) -> Self {
        let net = Network::new(topology, seed);
        Self { net, machines: Vec::new(), tags: 0 }
    }

    /// [`CLIENT`] and [`SERVER`] on the default network.
    pub(crate) fn pair(client: Config, server: Config) -> Self {
        let mut sim = Self::new(Topology::default(), 1);
        sim.add(client);
        sim.add(server);
        sim
    }

    /// The same with an open session.
    pub(crate) fn linked(client: Config, server: Config) -> (Self, Line) {
        let mut sim = Self::pair(client, server);
        let line = sim.open(CLIENT, SERVER);
        (sim, line)
    }

    /// The same with the default settings.
    pub(crate) fn plain() -> (Self, Line) {
        Self::linked(Config::default(), Config::default())
    }

    pub(crate) fn add(&mut self, config: Config) -> HostId {
        self.add_on(HostConfig::default(), config)
    }

    pub(crate) fn add_on(&mut self, host: HostConfig, config: Config) -> HostId {
        let host = self.net.add_host_with(host).unwrap();
        let id = host.id();
        self.machines.push((host.local_addr(), Self::boot(host, config)));
        id
    }

    pub(crate) fn add_bare(&mut self) -> HostId {
        let host = self.net.add_host();
        let id = host.id();
        self.machines.push((host.local_addr(), Machine::Bare(host)));
        id
    }

    fn boot(host: Host, config: Config) -> Machine {
        let endpoint = Endpoint::new(host, config).unwrap();
        Machine::Running(Box::new(Node { endpoint, app: Service::default() }))
    }

    /// Ends a host's process without a goodbye, and starts another on its address.
    pub(crate) fn restart(&mut self, host: HostId, config: Config) {
        let fresh = self.net.restart(host);
        self.machines[host].1 = Self::boot(fresh, config);
    }

    /// Ends a host's process without a goodbye.
    pub(crate) fn kill(&mut self, host: HostId) {
        self.net.restart(host);
        self.machines[host].1 = Machine::Down;
    }

    /// Leaves a host to the caller.
    pub(crate) fn take(&mut self, host: HostId) -> Node {
        match std::mem::replace(&mut self.machines[host].1, Machine::Down) {
            Machine::Running(node) => *node,
            _ => panic!("{host:?} has no endpoint"),
        }
    }

    pub(crate) fn addr(&self, host: HostId) -> SocketAddr {
        self.machines[host].0
    }

    /// Records every datagram that arrives from now on, in place of any earlier tap.
    pub(crate) fn tap(&mut self) -> Tap {
        let tap = Tap::default();
        let log = Rc::clone(&tap);
        self.net.set_observer(move |_, packet| {
            let (from, to, sent_at) = (packet.from(), packet.destination(), packet.sent_at());
            log.borrow_mut().push(Seen { from, to, sent_at, bytes: packet.payload().to_vec() });
        });
        tap
    }

    /// Delivers recorded datagrams again.
    pub(crate) fn replay(&mut self, datagrams: &[Seen]) {
        for seen in datagrams {
            self.net.inject(seen.from, seen.to, &seen.bytes);
            self.run_for(us(1));
        }
        self.run_for(ms(1));
    }
}

/// Time.
impl Sim {
    pub(crate) fn turn(&mut self, host: HostId) {
        match &mut self.machines[host].1 {
            Machine::Running(node) => {
                node.endpoint.poll(&mut node.app);
                node.endpoint.wait(Duration::MAX);
            }
            Machine::Bare(host) => drop(host.split().0.receive(|_| {})),
            Machine::Down => {}
        }
    }

    pub(crate) fn run_for(&mut self, span: Nanos) {
        let until = self.net.now() + span;
        while let Some(host) = self.net.next_ready(until) {
            self.turn(host);
        }
    }

    /// Gives the time that it took.
    #[track_caller]
    pub(crate) fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) -> Nanos {
        let started = self.net.now();
        while !done(self) {
            let host = self.net.next_ready(started + PATIENCE).expect("it never happened");
            self.turn(host);
        }
        self.net.now() - started
    }

    /// Lets the sessions go idle, and checks that no endpoint then holds anything for a call.
    #[track_caller]
    pub(crate) fn assert_nothing_held(&mut self) {
        self.run_for(secs(3));
        for (addr, machine) in &self.machines {
            let Machine::Running(node) = machine else { continue };
            let stats = node.endpoint.stats();
            let gauges = stats.gauges;
            let held =
                stats.request_bytes + stats.reply_bytes + stats.deferred + stats.served_slots;
            let open = gauges.calls_pending + gauges.requests_open + gauges.messages_queued;
            assert_eq!((held, open), (0, 0), "{addr} still has {stats:?}");
        }
    }
}

/// Sessions and calls.
impl Sim {
    pub(crate) fn connect(&mut self, from: HostId, to: HostId) -> Line {
        let peer = self.addr(to);
        Line { host: from, id: self[from].endpoint.connect(peer).unwrap() }
    }

    #[track_caller]
    pub(crate) fn open(&mut self, from: HostId, to: HostId) -> Line {
        let line = self.connect(from, to);
        self.run_until(|sim| sim[from].app.events.last() == Some(&Event::Connected(line.id)));
        line
    }

    /// The session that a host accepted last.
    pub(crate) fn accepted(&self, host: HostId) -> Line {
        Line { host, id: *self[host].app.accepted().last().unwrap() }
    }

    /// Runs until a session has ended.
    #[track_caller]
    pub(crate) fn end_of(&mut self, line: Line) -> CloseReason {
        self.run_until(|sim| sim[line.host].app.closed(line.id).is_some());
        self[line.host].app.closed(line.id).unwrap()
    }

    pub(crate) fn try_start<'a>(
        &mut self,
        line: Line,
        method: Method,
        request: impl Into<Message<'a>>,
        timeout: Option<Nanos>,
    ) -> Result<Call, Refused<'a>> {
        self.tags += 1;
        let (tag, started, endpoint) = (self.tags, self.net.now(), &mut self[line.host].endpoint);
        let id = match timeout {
            Some(span) => endpoint.call_with_timeout(line.id, method, request, tag, span.into()),
            None => endpoint.call(line.id, method, request, tag),
        }?;
        Ok(Call { host: line.host, tag, started, id })
    }

    #[track_caller]
    pub(crate) fn start<'a>(
        &mut self,
        line: Line,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Call {
        self.try_start(line, method, request, None).unwrap()
    }

    /// Starts a call, and runs until `server` holds its responder.
    #[track_caller]
    pub(crate) fn start_held(&mut self, line: Line, server: HostId) -> Call {
        let (before, call) = (self[server].app.held.len(), self.start(line, HOLD, "held"));
        self.run_until(|sim| sim[server].app.held.len() > before);
        call
    }

    pub(crate) fn is_done(&self, call: Call) -> bool {
        self[call.host].app.completions.contains_key(&call.tag)
    }

    #[track_caller]
    pub(crate) fn finish(&mut self, call: Call) -> Outcome {
        self.run_until(|sim| sim.is_done(call));
        self[call.host].app.completions.get_mut(&call.tag).unwrap().1.take().unwrap()
    }

    /// How long a call that has completed took.
    pub(crate) fn took(&self, call: Call) -> Nanos {
        self[call.host].app.completions[&call.tag].0 - call.started
    }

    #[track_caller]
    pub(crate) fn call<'a>(
        &mut self,
        line: Line,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Outcome {
        let call = self.try_start(line, method, request, None)?;
        self.finish(call)
    }

    /// Has `len` bytes echoed, checks them, and gives the time that it took.
    #[track_caller]
    pub(crate) fn echo(&mut self, line: Line, len: usize) -> Nanos {
        self.echo_together(line, &[len])
    }

    /// The same for several calls at once.
    #[track_caller]
    pub(crate) fn echo_together(&mut self, line: Line, lens: &[usize]) -> Nanos {
        let calls = self.start_echoes(line, lens);
        self.finish_echoes(&calls)
    }

    #[track_caller]
    pub(crate) fn start_echoes(&mut self, line: Line, lens: &[usize]) -> Vec<(Call, usize)> {
        lens.iter().map(|&len| (self.start(line, ECHO, pattern(len, self.tags + 1)), len)).collect()
    }

    #[track_caller]
    pub(crate) fn finish_echoes(&mut self, calls: &[(Call, usize)]) -> Nanos {
        let mut longest = Nanos::ZERO;
        for &(call, len) in calls {
            match self.finish(call) {
                Ok(reply) => assert!(reply == pattern(len, call.tag), "{len} bytes were changed"),
                Err(error) => panic!("an echo of {len} bytes failed: {error}"),
            }
            longest = longest.max(self.took(call));
        }
        longest
    }
}

impl Index<HostId> for Sim {
    type Output = Node;

    fn index(&self, host: HostId) -> &Node {
        let Machine::Running(node) = &self.machines[host].1 else { panic!("{host:?} is down") };
        node
    }
}

/// It wakes the host too, which may be given work.
impl IndexMut<HostId> for Sim {
    fn index_mut(&mut self, host: HostId) -> &mut Node {
        self.net.wake(host);
        let Machine::Running(node) = &mut self.machines[host].1 else { panic!("{host:?} is down") };
        node
    }
}
