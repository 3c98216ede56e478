//! What a seed draws: the network, the settings, the faults and the calls.
//!
//! Each seed leaves many kinds of trouble out altogether, so that the others get to run deep.

use rondo::congestion::{Builtin, Unlimited};
use rondo::{Config, Levels, Nanos};
use rondo_netsim::{Faults, HostConfig, Link, Queueing, Topology};

use crate::dice::Dice;

/// A path that carries this much can carry any session, in IPv6 too.
pub(crate) const LEAST_MTU: usize = 560;
pub(crate) const HOST_MTUS: [usize; 6] = [576, 1280, 1500, 1500, 1500, 9000];
pub(crate) const LONGEST_MESSAGE: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sessions {
    Plain,
    Protected,
}

/// What holds for the whole of a seed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) sessions: Sessions,
    pub(crate) hosts: usize,
    pub(crate) topology: Topology,
    /// The faults are mild enough that no session may give its peer up.
    pub(crate) mild: bool,
    pub(crate) corrupts: bool,
    /// The chance that a link, when its faults change, drops packets over some size.
    pub(crate) narrows: f64,
    pub(crate) tiny_pools: bool,
    pub(crate) uses_ipv6: bool,
    pub(crate) steps: usize,
    /// The longest time between two steps, in microseconds.
    pub(crate) longest_gap: usize,
    pub(crate) longest_message: usize,
    pub(crate) longest_burst: usize,
    /// How many calls, and how many bytes of messages, the hostile phase starts at most.
    pub(crate) calls: usize,
    pub(crate) bytes: usize,
    /// The chances that a call has a deadline, that it is cancelled, and that it is deferred.
    pub(crate) timed: f64,
    pub(crate) cancelled: f64,
    pub(crate) deferred: f64,
    /// The chance that a callback makes a further call, and that it ends a session.
    pub(crate) follows_up: f64,
    pub(crate) meddles: f64,
}

/// What a handler does with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Reply,
    Fail,
    LetGo,
    NoSuchMethod,
    Overloaded,
}

/// When it does so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    AtOnce,
    /// As a worker thread would.
    After(Nanos),
    AfterNestedCall,
    /// Not until it hears that the caller has lost interest.
    Abandoned,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Script {
    pub(crate) request_len: usize,
    pub(crate) headers_len: usize,
    pub(crate) reply_len: usize,
    pub(crate) answer: Answer,
    pub(crate) when: When,
    pub(crate) timeout: Option<Nanos>,
    pub(crate) cancel_after: Option<Nanos>,
}

impl Script {
    pub(crate) fn plain(len: usize) -> Self {
        let (answer, when) = (Answer::Reply, When::AtOnce);
        let (request_len, reply_len) = (len, len);
        Self {
            request_len,
            headers_len: 0,
            reply_len,
            answer,
            when,
            timeout: None,
            cancel_after: None,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.request_len + self.headers_len + self.reply_len
    }
}

impl Plan {
    pub(crate) fn draw(dice: &mut Dice, sessions: Sessions) -> Self {
        let mut link = || Link::new(dice.megabits(1000, 100_000), dice.micros(1, 100));
        let (host_link, rack_link) = (link(), link());
        let mut topology = Topology::two_tier(dice.pick(&[1, 1, 2, 3]), host_link, rack_link);
        let mild = dice.chance(0.25);
        if !mild {
            topology.buffer_bytes = dice.scale(20_000, 12_000_000) as u64;
        }
        topology.queueing = dice.pick(&[Queueing::Priority, Queueing::Priority, Queueing::Fifo]);
        topology.ecn_bytes = dice.maybe(0.3, |dice| dice.scale(0, 100_000) as u64);
        let huge = dice.chance(0.02);
        let longest_message =
            if huge { LONGEST_MESSAGE } else { dice.pick(&[100, 3000, 20_000, 200_000]) };
        Self {
            sessions,
            hosts: dice.pick(&[2, 2, 2, 3, 3, 4, 6]),
            topology,
            mild,
            corrupts: dice.chance(if sessions == Sessions::Plain { 0.25 } else { 0.6 }),
            narrows: dice.pick(&[0.0, 0.0, 0.2, 0.7]),
            tiny_pools: dice.chance(0.4),
            uses_ipv6: dice.chance(0.1),
            steps: dice.scale(10, 150),
            longest_gap: dice.scale(10, 400_000),
            longest_message,
            longest_burst: dice.pick(&[1, 8, 30, 200]),
            calls: if huge { 5000 } else { 500 },
            bytes: if huge { 12 << 20 } else { 1 << 20 },
            timed: dice.percent(50),
            cancelled: dice.percent(50),
            deferred: dice.pick(&[0.0, 0.1, 0.5, 0.9]),
            follows_up: dice.pick(&[0.0, 0.3, 0.8]),
            meddles: dice.percent(2),
        }
    }

    /// What every path must carry besides, for the same sessions to work.
    pub(crate) fn overhead(&self) -> usize {
        if self.sessions == Sessions::Protected { 22 } else { 0 }
    }

    pub(crate) fn host(&self, dice: &mut Dice, index: usize) -> HostConfig {
        let mut host = HostConfig::default();
        host.addr = self.uses_ipv6.then(|| format!("[fd00::{}]:7", index + 1).parse().unwrap());
        host.rack = dice.below(self.topology.racks);
        host.mtu = dice.pick(&HOST_MTUS) + self.overhead();
        if self.tiny_pools && !self.mild {
            host.receive_ring = dice.scale(2, 512) as u32;
            host.fill_ring = dice.scale(0, 512) as u32;
            host.send_queue = dice.scale(1, 256) as u32;
            host.fill_queue = dice.scale(1, 16) as u32;
        }
        host.packet_cost = Nanos::from_nanos(dice.scale(0, 3000) as u64);
        let offset = dice.pick(&[0, 0, (1 << 32) - 100_000, 1 << 50, (1 << 63) - 100_000]);
        host.clock_offset = Nanos::from_nanos(offset);
        host.timestamps = dice.chance(0.5);
        host.knows_link_rate = dice.chance(0.6);
        host
    }

    pub(crate) fn endpoint(&self, dice: &mut Dice, index: usize) -> (Config, Builtin) {
        let mut config = Config::default();
        if self.tiny_pools {
            config.max_message = dice.scale(self.longest_message / 2, self.longest_message * 2);
            config.slots = dice.scale(1, 64) as u16;
            let mut at_least = |least: usize| dice.maybe(0.6, |dice| dice.scale(least, least * 4));
            config.request_budget = at_least(2 * config.max_message);
            config.reply_budget = at_least(2 * config.max_message);
            config.max_sessions = at_least(2).unwrap_or(config.max_sessions);
            config.max_deferred = at_least(2).unwrap_or(config.max_deferred);
            config.max_served_slots =
                at_least(2 * usize::from(config.slots)).unwrap_or(config.max_served_slots);
        }
        if !self.mild && dice.chance(0.7) {
            config.peer_timeout = dice.micros(2000, 2_000_000).into();
            config.idle_timeout =
                config.peer_timeout + std::time::Duration::from(dice.micros(50_000, 60_000_000));
        }
        config.pack = dice.chance(0.8);
        (config.grants, config.ecn) = (dice.chance(0.85), dice.chance(0.85));
        // One side's asking must be enough.
        config.crc = (self.corrupts && index > 0) || dice.chance(0.2);
        let levels = [Levels::PUBLISHED, Levels::SINGLE, Levels::new(&[2, 5, 9]).unwrap()];
        config.rc3 = dice.maybe(0.4, |dice| dice.pick(&levels));
        config.max_rate = dice.maybe(0.15, |dice| dice.megabits(5, 10_000));
        config.session_max_rate = dice.maybe(0.15, |dice| dice.megabits(5, 10_000));
        (config, if dice.chance(0.2) { Unlimited.into() } else { Builtin::default() })
    }

    pub(crate) fn faults(&self, dice: &mut Dice) -> Faults {
        let mut faults = Faults::default();
        faults.fill_loss = dice.percent(100);
        faults.duplication = dice.percent(30);
        faults.jitter = dice.maybe(0.3, |dice| dice.micros(1, 50)).unwrap_or_default();
        faults.reordering = dice.percent(50);
        faults.reordering_delay = dice.micros(1, 2000);
        faults.straggling_delay = dice.micros(1000, 40_000_000);
        (faults.wipes_dscp, faults.wipes_ecn) = (dice.chance(0.1), dice.chance(0.1));
        let most = if self.mild { 2 } else { 10 };
        faults.straggling = dice.percent(most);
        faults.corruption = if self.corrupts { dice.percent(most) } else { 0.0 };
        let heavy = dice.chance(0.2).then_some(3.0 * most as f64 / 100.0);
        faults.loss = heavy.unwrap_or_else(|| dice.percent(3 * most));
        let least = if !self.mild && dice.chance(0.1) { 300 } else { LEAST_MTU };
        faults.mtu = dice.maybe(self.narrows, |dice| dice.pick(&[1500, 1500, 9000]));
        faults.mtu = faults.mtu.map(|most| dice.scale(least, most) + self.overhead());
        faults
    }

    pub(crate) fn script(&self, dice: &mut Dice) -> Script {
        use Answer::{Fail, LetGo, NoSuchMethod, Overloaded, Reply};
        let timeout = dice.maybe(self.timed, |dice| dice.micros(0, self.longest_gap * 10));
        let cancel_after = dice.maybe(self.cancelled, |dice| dice.micros(0, 2000));
        let when = match dice.maybe(self.deferred, |dice| dice.below(4)) {
            None => When::AtOnce,
            Some(0) => When::AfterNestedCall,
            Some(1) if timeout.or(cancel_after).is_some() => When::Abandoned,
            Some(_) => When::After(dice.micros(0, self.longest_gap * 10)),
        };
        let unusual = dice.maybe(0.1, |dice| dice.pick(&[Fail, LetGo, NoSuchMethod, Overloaded]));
        let (request_len, reply_len) = (self.len(dice), self.len(dice));
        let answer = unusual.unwrap_or(Reply);
        Script { request_len, headers_len: 0, reply_len, answer, when, timeout, cancel_after }
    }

    fn len(&self, dice: &mut Dice) -> usize {
        let len = match dice.below(8) {
            // Around where a message stops fitting a slot, a packet, two packets, and a send queue.
            0 => dice.pick(&[130, 548, 1232, 1472, 2944, 8972, 65_600]) - dice.below(128),
            1 | 2 => dice.scale(self.longest_message / 8, self.longest_message),
            _ => dice.scale(0, self.longest_message),
        };
        len.min(self.longest_message)
    }
}
