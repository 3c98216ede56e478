//! The TLS handshakes that are under way, and when each may have its next step of public-key work.
//!
//! A step takes as long as dozens of calls, and nothing else moves meanwhile. So a poll runs one at
//! most, and while calls are moving, steps get only a small share of the time.

use alloc::boxed::Box;
use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use packet_codec::wire::{Header, Hello, Parameters, Token};
use rtt_clock::{Instant, Nanos};

use super::ids::SessionId;
use crate::protection::{Exchange, Handshake, Identity};
use crate::settings::HANDSHAKE_STALL;

/// While calls are moving, each step is followed by so many times its length without one.
const REST: u64 = 31;
/// No rest is longer, or a step that was preempted would hold up all the others.
const LONGEST_REST: Nanos = Nanos::from_millis(50);
/// Calls count as moving for this long after the last message.
const MOVING_FOR: Nanos = Nanos::from_millis(10);
/// A handshake is given up after this long, which lets a full table through at that share.
const LIFETIME: Nanos = Nanos::from_secs(60);
/// A host that has so many handshakes gets no room in the last quarter of the table, so that it
/// cannot keep the others out.
const MANY: usize = 4;
/// No more are with other threads at once. The rest wait here, where later steps can go first.
const MOST_OFFLOADED: usize = 32;
/// After one of those was found unfinished, the next is looked at so much later.
const LOOK_AGAIN: Nanos = Nanos::from_micros(50);
const SCAN_INTERVAL: Nanos = Nanos::from_millis(250);

/// One side of one handshake.
pub(super) struct Pending<R> {
    pub(super) peer: SocketAddr,
    /// The local address that the peer's datagrams come to.
    pub(super) local: Option<IpAddr>,
    /// What this side's datagrams bear: the cookie, in one direction or the other.
    pub(super) header: Header,
    /// The initiator's, which the cookie covers.
    pub(super) confirmation: Hello,
    pub(super) rtt: Nanos,
    pub(super) exchange: Exchange,
    /// From the first step to the last.
    pub(super) tls: Option<Box<dyn Handshake>>,
    pub(super) stage: Stage<R>,
    /// Whether there has been news since this side last sent.
    pub(super) has_news: bool,
    /// When the peer answered what this side sent last, if it has.
    pub(super) answered_at: Option<Instant>,
    pub(super) is_queued: bool,
    pub(super) started_at: Instant,
    pub(super) progress_at: Instant,
}

pub(super) enum Stage<R> {
    /// The initiator of this session has yet to authenticate its peer.
    Connecting(SessionId),
    /// It has, and has sent its last flight. The acceptor may still refuse.
    Finishing(SessionId, Box<Accepted>),
    /// The acceptor has no session yet. It will have this `token`.
    Accepting { route: R, max_datagram: usize, token: Token },
    /// It has opened this one, and keeps its last flight until the initiator is heard there.
    Open(SessionId),
}

/// What the initiator has learnt of the acceptor.
pub(super) struct Accepted {
    pub(super) parameters: Parameters,
    pub(super) shard: u8,
    pub(super) identity: Identity,
}

impl<R> Pending<R> {
    pub(super) fn session(&self) -> Option<SessionId> {
        match self.stage {
            Stage::Connecting(id) | Stage::Finishing(id, _) | Stage::Open(id) => Some(id),
            Stage::Accepting { .. } => None,
        }
    }

    /// Whether an initiator should leave its peer alone for now. One that answers and yet makes no
    /// progress has a queue, and a storm's repeats would cost it more than the steps do.
    pub(super) fn is_kept_waiting(&self, now: Instant) -> bool {
        let patience = ((now - self.progress_at) / 4).min(HANDSHAKE_STALL / 2);
        self.answered_at.is_some_and(|at| now - at < patience)
    }

    pub(super) fn is_initiator(&self) -> bool {
        matches!(self.stage, Stage::Connecting(_) | Stage::Finishing(..))
    }
}

/// Each is filed under the token that its peer's datagrams bear. `accepting` counts the acceptors,
/// and `by_host` those of each host. One that `is_queued` is in one of the queues, which may also
/// name some that have gone.
pub(super) struct Handshakes<R> {
    pending: BTreeMap<u64, Box<Pending<R>>>,
    of_sessions: BTreeMap<SessionId, Token>,
    accepting: usize,
    by_host: BTreeMap<IpAddr, usize>,
    most_accepting: usize,
    /// Later steps, and then first ones: work that has been done is not left to go stale.
    queues: [VecDeque<Token>; 2],
    /// A third queue, of those that other threads are working on, and when to look at its first.
    offloaded: VecDeque<Token>,
    look_at: Instant,
    rests_until: Instant,
    scan_at: Instant,
}

impl<R> Handshakes<R> {
    pub(super) fn new(most_accepting: usize) -> Self {
        let (pending, of_sessions, by_host, queues, offloaded) = Default::default();
        let (look_at, rests_until, scan_at) = Default::default();
        Self {
            pending,
            of_sessions,
            accepting: 0,
            by_host,
            most_accepting,
            queues,
            offloaded,
            look_at,
            rests_until,
            scan_at,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn may_accept(&self, peer: IpAddr) -> bool {
        let has_many = || self.by_host.get(&host_of(peer)).is_some_and(|&count| count >= MANY);
        self.accepting < self.most_accepting && !(self.is_short_of_room() && has_many())
    }

    fn is_short_of_room(&self) -> bool {
        self.accepting >= self.most_accepting - self.most_accepting / 4
    }

    pub(super) fn get_mut(&mut self, key: Token) -> Option<&mut Pending<R>> {
        self.pending.get_mut(&key.0).map(|pending| &mut **pending)
    }

    pub(super) fn key_of(&self, session: SessionId) -> Option<Token> {
        self.of_sessions.get(&session).copied()
    }

    /// Files a handshake, whose key must be free, and queues its next step if that can run.
    pub(super) fn insert(&mut self, mut pending: Box<Pending<R>>) {
        let key = pending.header.token.reversed();
        let needs_step = matches!(pending.stage, Stage::Connecting(_) | Stage::Accepting { .. })
            && pending.exchange.flight().is_some();
        if needs_step && !core::mem::replace(&mut pending.is_queued, true) {
            let queue = &mut self.queues[usize::from(pending.exchange.is_at_start())];
            // Peers that give up and start anew must not make it grow for ever.
            if queue.len() > 2 * self.pending.len() {
                queue.retain(|key| self.pending.contains_key(&key.0));
            }
            queue.push_back(key);
        }
        self.of_sessions.extend(pending.session().map(|id| (id, key)));
        if !pending.is_initiator() {
            self.accepting += 1;
            *self.by_host.entry(host_of(pending.peer.ip())).or_default() += 1;
        }
        self.pending.insert(key.0, pending);
    }

    /// Files one whose step has left the work with another thread.
    pub(super) fn insert_offloaded(&mut self, mut pending: Box<Pending<R>>, now: Instant) {
        self.offloaded.push_back(pending.header.token.reversed());
        (pending.is_queued, self.look_at) = (true, now + LOOK_AGAIN);
        self.insert(pending);
    }

    pub(super) fn remove(&mut self, key: Token) -> Option<Box<Pending<R>>> {
        let pending = self.pending.remove(&key.0)?;
        pending.session().map(|id| self.of_sessions.remove(&id));
        if !pending.is_initiator()
            && let Entry::Occupied(mut count) = self.by_host.entry(host_of(pending.peer.ip()))
        {
            self.accepting -= 1;
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(pending)
    }

    /// When the next step may run, given when a message last moved.
    fn step_at(&self, active_at: Instant) -> Instant {
        let rested_at = self.rests_until.min(active_at + MOVING_FOR);
        if self.may_begin_step() {
            rested_at
        } else if self.offloaded.is_empty() {
            Instant::MAX
        } else {
            rested_at.max(self.look_at)
        }
    }

    fn may_begin_step(&self) -> bool {
        self.offloaded.len() < MOST_OFFLOADED && !self.queues.iter().all(VecDeque::is_empty)
    }

    #[inline]
    pub(super) fn deadline(&self, active_at: Instant) -> Instant {
        if self.pending.is_empty() {
            Instant::MAX
        } else {
            self.step_at(active_at).min(self.scan_at)
        }
    }

    /// Takes out the handshake whose step is next, if one may run now.
    pub(super) fn take_next(
        &mut self,
        active_at: Instant,
        now: Instant,
    ) -> Option<Box<Pending<R>>> {
        while now >= self.step_at(active_at) {
            let key = match now >= self.look_at && !self.offloaded.is_empty() {
                true => self.offloaded.pop_front()?,
                false => self.queues.iter_mut().find_map(VecDeque::pop_front)?,
            };
            if self.get_mut(key).is_some_and(|pending| core::mem::take(&mut pending.is_queued)) {
                return self.remove(key);
            }
        }
        None
    }

    pub(super) fn note_step(&mut self, started: Instant, ended: Instant) {
        self.rests_until = ended + ((ended - started) * REST).min(LONGEST_REST);
    }

    /// Now and then, takes out those that have lasted too long, or that have stalled and are in the
    /// way of others.
    pub(super) fn take_expired(&mut self, now: Instant) -> Vec<Pending<R>> {
        if now < self.scan_at {
            return Vec::new();
        }
        self.scan_at = now + SCAN_INTERVAL;
        let is_short = self.is_short_of_room();
        let has_expired = |pending: &Pending<R>| {
            let has_stalled = !(pending.is_initiator() || pending.is_queued)
                && now - pending.progress_at > HANDSHAKE_STALL;
            now - pending.started_at > LIFETIME || (is_short && has_stalled)
        };
        let expired = self.pending.iter().filter(|(_, pending)| has_expired(pending));
        let keys: Vec<_> = expired.map(|(&key, _)| Token(key)).collect();
        keys.into_iter().filter_map(|key| self.remove(key).map(|pending| *pending)).collect()
    }
}

/// One IPv6 host may have a whole /64 to itself.
fn host_of(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pending(key: u64) -> Box<Pending<()>> {
        let header = Header { token: Token(key), ..Header::peek(&[0; Header::LEN]).unwrap() };
        Box::new(Pending {
            peer: SocketAddr::from(([10, 0, 0, 1], 1)),
            local: None,
            header,
            confirmation: Hello::default(),
            rtt: Nanos::ZERO,
            exchange: Exchange::initiator(),
            tls: None,
            stage: Stage::Connecting(SessionId { index: key as u32, generation: 1 }),
            has_news: false,
            answered_at: None,
            is_queued: false,
            started_at: Instant::ZERO,
            progress_at: Instant::ZERO,
        })
    }

    #[test]
    fn other_threads_get_a_bounded_number_and_each_is_looked_at_in_turn() {
        let (mut handshakes, mut now) = (Handshakes::new(1), Instant::from_nanos(1 << 40));
        (0..100).for_each(|key| handshakes.insert(pending(2 * key)));
        let mut step = |handshakes: &mut Handshakes<()>, is_finished: bool| {
            now = now.max(handshakes.step_at(Instant::ZERO));
            let pending = handshakes.take_next(Instant::ZERO, now).unwrap();
            let key = pending.header.token.0 / 2;
            if !is_finished {
                handshakes.insert_offloaded(pending, now);
            }
            key
        };
        let keys: Vec<_> = (0..96).map(|_| step(&mut handshakes, false)).collect();
        assert!(keys.into_iter().eq((0..32).cycle().take(96)));
        let keys: Vec<_> = (0..100).map(|_| step(&mut handshakes, true)).collect();
        assert!(keys.into_iter().eq(0..100));
    }

    #[test]
    fn steps_take_a_small_share_of_the_time_while_calls_move_and_all_of_it_otherwise() {
        const STEP: Nanos = Nanos::from_micros(200);
        for (is_moving, expected) in [(true, 25), (false, 800)] {
            let mut handshakes = Handshakes::new(1);
            (0..1000).for_each(|key| handshakes.insert(pending(2 * key)));
            let (start, mut steps) = (Instant::from_nanos(1 << 40), 0);
            let mut now = start;
            while now < start + STEP * 800 {
                let active_at = if is_moving { now } else { Instant::ZERO };
                if handshakes.take_next(active_at, now).is_some() {
                    handshakes.note_step(now, now + STEP);
                    steps += 1;
                }
                now += STEP;
            }
            assert_eq!(steps, expected);
        }
    }
}
