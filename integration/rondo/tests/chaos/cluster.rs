//! The hosts on their network, and the loop that runs them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use packet_codec::wire::{self, Frame};
use rondo::{Config, Context, Endpoint, Instant, Nanos, Transport};
use rondo_netsim::{Host, HostId, Network, Packet};

use crate::dice::Dice;
use crate::ledger::{Ledger, Number};
use crate::mix::{FIRST_CREDIT, Mix};
use crate::plan::{Plan, Sessions};
use crate::service::{Memory, Service};
use crate::streams::{Side, Step, Streams};
use crate::tally::Tally;
use crate::tls;

/// Far more than any seed needs between two steps of its streams' scripts: an endpoint that gets here
/// is spinning. A slow script can keep a stream open for a minute, with liveness probes all the while.
const MOST_POLLS: u64 = 1_000_000;
const TAPE_LEN: usize = 200;
/// How many slots a session has beyond its limit, for the segments of its streams.
const SEGMENT_SLOTS: usize = 256;

/// What an app has put off.
pub(crate) enum Task {
    Respond(Number),
    Cancel(Number),
    Stream(Number, Side, Step),
}

/// What all the apps share.
pub(crate) struct World {
    pub(crate) plan: Plan,
    pub(crate) dice: Dice,
    pub(crate) mix: Mix,
    pub(crate) mix_dice: Dice,
    pub(crate) ledger: Ledger,
    pub(crate) streams: Streams,
    pub(crate) tally: Tally,
    pub(crate) is_hostile: bool,
    pub(crate) has_black_holes: bool,
    keys: tls::Shared,
    now: Instant,
    agenda: BTreeMap<(Instant, u64), (HostId, Task)>,
    scheduled: u64,
    tells_story: bool,
}

impl World {
    /// Whether the hostile phase may start another call or stream. A stream counts as four calls.
    pub(crate) fn has_work_left(&self) -> bool {
        let started = self.ledger.calls.len() + 4 * self.streams.len();
        self.is_hostile && started < self.plan.calls && self.ledger.bytes < self.plan.bytes
    }

    pub(crate) fn schedule(&mut self, delay: Nanos, host: HostId, task: Task) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), (host, task));
    }

    pub(crate) fn tell(&self, host: HostId, what: fmt::Arguments<'_>) {
        if self.tells_story {
            tell(self.now, host, what);
        }
    }
}

pub(crate) struct Node {
    pub(crate) endpoint: Endpoint<Host>,
    pub(crate) config: Config,
    pub(crate) memory: Memory,
}

/// A sample of the packets that have arrived, to be played again.
type Tape = Vec<(SocketAddr, HostId, Vec<u8>)>;

pub(crate) struct Cluster {
    pub(crate) net: Network,
    pub(crate) nodes: Vec<Node>,
    pub(crate) world: World,
    tape: Rc<RefCell<Tape>>,
    polls: u64,
    polls_at_last_step: u64,
}

impl Cluster {
    pub(crate) fn new(seed: u64, sessions: Sessions, tells_story: bool) -> Self {
        let mut dice = Dice::new(seed);
        let plan = Plan::draw(&mut dice, sessions);
        let mut mix_dice = Dice::new(!seed);
        let is_pinned = crate::RARE_STATES.iter().any(|&(pinned, ..)| pinned == seed);
        let mix = if is_pinned { Mix::default() } else { Mix::draw(&mut mix_dice, &plan) };
        let mut net = Network::new(plan.topology, seed);
        let tape = Rc::default();
        net.set_observer(recorder(Rc::clone(&tape), Dice::new(dice.bits()), tells_story));
        let mut world = World {
            plan,
            dice,
            mix,
            mix_dice,
            ledger: Ledger::default(),
            streams: Streams::default(),
            tally: Tally::default(),
            is_hostile: true,
            has_black_holes: false,
            keys: tls::Shared::default(),
            now: Instant::ZERO,
            agenda: BTreeMap::new(),
            scheduled: 0,
            tells_story,
        };
        world.tell(HostId::from_index(0), format_args!("{plan:?} {mix:?}"));
        let start = |index| {
            let config = plan.host(&mut world.dice, index);
            world.tell(HostId::from_index(index), format_args!("{config:?}"));
            Node::start(net.add_host_with(config).unwrap(), &mut world)
        };
        let nodes = (0..plan.hosts).map(start).collect();
        Self { net, nodes, world, tape, polls: 0, polls_at_last_step: 0 }
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = HostId> + use<> {
        (0..self.nodes.len()).map(HostId::from_index)
    }

    /// Lets a host's app act between two polls.
    pub(crate) fn act<R>(
        &mut self,
        host: HostId,
        action: impl FnOnce(&mut Service<'_>, &mut Context) -> R,
    ) -> R {
        let Node { endpoint, memory, .. } = &mut self.nodes[host];
        self.net.wake(host);
        action(&mut Service { host, memory, world: &mut self.world }, endpoint)
    }

    /// Starts a host afresh, with new settings. Only one that did not crash says goodbye.
    pub(crate) fn restart(&mut self, host: HostId, crashed: bool) {
        self.world.tell(host, format_args!("restarts, crashed: {crashed}"));
        let old = self.nodes.remove(host.index());
        self.world.tally.add_stats(&old.endpoint.stats());
        self.world.ledger.orphan_calls_of(host);
        self.world.streams.orphan_ends_of(host);
        let _dropped_once_it_cannot_send = Some(old).filter(|_| crashed);
        let node = Node::start(self.net.restart(host), &mut self.world);
        self.nodes.insert(host.index(), node);
    }

    /// Delivers some old packets again.
    pub(crate) fn replay(&mut self, count: usize) {
        let len = self.tape.borrow().len();
        let first = self.world.dice.below(len.saturating_sub(count) + 1);
        let packets = self.tape.borrow()[first..(first + count).min(len)].to_vec();
        for (from, to, payload) in packets {
            self.net.inject(from, to, &payload);
        }
    }

    pub(crate) fn replay_all(&mut self) {
        self.replay(TAPE_LEN);
    }

    pub(crate) fn run_for(&mut self, span: Nanos) {
        self.run_until(span, |_| false);
    }

    /// Says whether `done` came to hold within `span`.
    pub(crate) fn run_until(&mut self, span: Nanos, done: impl Fn(&Self) -> bool) -> bool {
        let end = self.net.now() + span;
        while !done(self) {
            let task_at = self.world.agenda.first_key_value().map(|(&(at, _), _)| at);
            let ready = self.net.next_ready(task_at.map_or(end, |at| at.min(end)));
            self.world.now = self.net.now();
            match ready {
                Some(host) => self.poll(host),
                None if task_at.is_some_and(|at| at <= end) => self.do_next_task(),
                None => return false,
            }
        }
        true
    }

    fn do_next_task(&mut self) {
        match self.world.agenda.pop_first().unwrap().1 {
            (host, Task::Respond(number)) => self.act(host, |app, cx| app.respond(cx, number)),
            (host, Task::Cancel(number)) => self.act(host, |app, cx| app.cancel(cx, number)),
            (host, Task::Stream(number, side, step)) => {
                self.polls_at_last_step = self.polls;
                self.act(host, |app, cx| app.take_step(cx, number, side, step));
            }
        }
    }

    fn poll(&mut self, host: HostId) {
        let node = &mut self.nodes[host];
        node.endpoint.poll(&mut Service { host, memory: &mut node.memory, world: &mut self.world });
        node.endpoint.wait(Duration::MAX);
        self.polls += 1;
        assert!(
            self.polls - self.polls_at_last_step < MOST_POLLS,
            "the cluster never comes to rest: {self}"
        );
        if self.polls.is_multiple_of(4) {
            self.nodes[host].check_bounds(self.world.mix.streamed > 0.0);
        }
    }

    pub(crate) fn finish(mut self) -> Tally {
        let tally = &mut self.world.tally;
        self.nodes.iter().for_each(|node| tally.add_stats(&node.endpoint.stats()));
        tally.add("seeds", 1);
        tally.add("keys: updates", self.world.keys.lock().unwrap().updates);
        tally.add("polls", self.polls);
        tally.add("simulated milliseconds", self.net.now().as_nanos() / 1_000_000);
        self.world.tally
    }
}

impl Node {
    fn start(host: Host, world: &mut World) -> Self {
        let (mut config, controller) = world.plan.endpoint(&mut world.dice, host.id().index());
        if world.plan.sessions == Sessions::Protected {
            config.tls = Some(tls::draw(&mut world.dice, &world.keys));
            config.max_handshakes = world.dice.pick(&[1, 3, 1024, 1024]);
        }
        let small = world.mix_dice.maybe(0.7, |dice| dice.scale(FIRST_CREDIT, 2 * FIRST_CREDIT));
        config.stream_window = small.unwrap_or(config.stream_window);
        world.tell(host.id(), format_args!("at {}: {config:?}", host.local_addr()));
        let endpoint = Endpoint::with_controller(host, config.clone(), controller).unwrap();
        let mut memory = Memory::default();
        memory.stream_window = config.stream_window;
        Self { endpoint, config, memory }
    }

    fn check_bounds(&self, has_streams: bool) {
        let (stats, config) = (self.endpoint.stats(), &self.config);
        let budget = |given: Option<usize>| 2 * given.unwrap_or(1 << 30);
        // An answer is never turned away, so those of the requests that were let in come on top.
        let answers = config.max_deferred.saturating_mul(config.max_message);
        // A stream takes a message while there is any room, and a segment has a trailer besides.
        let (spare, excess) =
            if has_streams { (SEGMENT_SLOTS, config.max_message) } else { (0, 0) };
        let slots = (stats.sessions * (usize::from(config.slots) + spare)) as u64;
        let excess = excess + 16 * spare * stats.sessions;
        let most_unread = stats.streams * (config.stream_window + config.max_message + 256);
        let is_bounded = stats.sessions == self.memory.sessions.len()
            && stats.sessions <= config.max_sessions
            && stats.handshakes <= config.max_handshakes + stats.sessions
            && stats.deferred <= config.max_deferred
            && stats.request_bytes <= budget(config.request_budget) + excess
            && stats.streams == self.memory.streams.len()
            && stats.unread_bytes <= most_unread.min(budget(config.request_budget) / 2 + 512)
            && stats.reply_bytes <= budget(config.reply_budget).saturating_add(answers)
            && stats.served_slots <= config.max_served_slots + 4 * config.max_sessions
            && stats.gauges.calls_pending <= slots
            && stats.gauges.requests_open <= slots
            && stats.gauges.messages_queued <= 6 * slots;
        assert!(is_bounded, "a bound is broken: {stats:?} with {config:?}");
    }
}

/// What is still open, for the message of a failed check.
impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "at {:?}", self.net.now())?;
        self.world.ledger.pending().take(3).try_for_each(|call| writeln!(f, "{call:?}"))?;
        self.world.streams.pending().take(3).try_for_each(|stream| writeln!(f, "{stream:?}"))?;
        self.nodes.iter().try_for_each(|node| writeln!(f, "{:?}", node.endpoint.stats()))
    }
}

fn recorder(
    tape: Rc<RefCell<Tape>>,
    mut dice: Dice,
    tells_story: bool,
) -> impl FnMut(Instant, &Packet) {
    move |now, packet| {
        if tells_story {
            let what = describe(packet.payload());
            tell(now, packet.destination(), format_args!("<- {} {what}", packet.from()));
        }
        let mut tape = tape.borrow_mut();
        let record = || (packet.from(), packet.destination(), packet.payload().to_vec());
        if tape.len() < TAPE_LEN {
            tape.push(record());
        } else if dice.chance(0.05) {
            // The first handshakes stay.
            tape[TAPE_LEN / 4 + dice.below(TAPE_LEN * 3 / 4)] = record();
        }
    }
}

fn tell(now: Instant, host: HostId, what: fmt::Arguments<'_>) {
    println!("{:>14.3} µs  host {} {what}", now.as_nanos() as f64 / 1000.0, host.index());
}

fn describe(datagram: &[u8]) -> String {
    let Ok((header, frames)) = wire::parse(datagram) else { return "unreadable".to_owned() };
    if header.flags.contains(wire::Flags::PROTECTED) {
        return format!("{:04x} {} protected bytes", header.token.0 as u16, datagram.len());
    }
    let frames = frames.flatten().map(|frame| match frame {
        Frame::Whole(whole) => {
            format!("{:?}", (whole.direction, whole.call, whole.label, whole.bytes.len()))
        }
        Frame::Fragment(part) => {
            let range = part.offset..part.offset + part.bytes.len() as u32;
            format!("{:?}", (part.direction, part.call, part.label, range, part.total))
        }
        Frame::Flight(part) => format!("{:?}", wire::FlightPart { bytes: &[], ..part }),
        other => format!("{other:?}"),
    });
    let frames = Vec::from_iter(frames).join(" ");
    format!("{:04x} #{} {:02x?} {frames}", header.token.0 as u16, header.number, header.flags)
}
