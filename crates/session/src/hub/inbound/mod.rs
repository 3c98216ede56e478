//! Scheduling the hub's own link: which peer may send next, and when.
//!
//! A peer that has more to send than its standing credit covers says so in a `DEMAND`, and is then
//! granted packets in turn: the fewest bytes left first, and a tenth to the oldest message.

mod claim;
mod pacing;
mod room;

use packet_codec::wire::{Demand, Flags, Header};
use rtt_clock::Instant;

use self::claim::Claim;
use self::pacing::Pacing;
use self::room::{Reservation, Room};
use super::host::{Host, StoreOf};
use super::ids::SessionId;
use super::ranked::{Key, Ranked};
use super::settings::HubSettings;
use crate::calls::OLDEST_TURN;
use crate::congestion::Controller;
use crate::connection::Connection;
use crate::handshake::Phase;
use crate::settings::{Grant, WIRE_OVERHEAD};

/// If none of so many of the oldest can use a grant, their tenth goes to the others.
const OLDEST_TRIED: usize = 8;
/// What is owed outside the order of ranks is granted in lots of this many bytes, and lapses
/// beyond a few lots.
const LOT: u32 = 3 << 10;
const MOST_OWED: u32 = 8 * LOT;
/// The packets that a new peer is taken to send before it hears back.
const FIRST_PACKETS: u32 = 4;

type ConnectionOf<H, C> = Connection<StoreOf<H>, C>;

struct Entry {
    claim: Claim,
    reservation: Reservation,
}

/// Why a peer is granted packets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// It is first by rank, and the link is free.
    Rank,
    /// It has the oldest message.
    Age,
    /// It is first by rank, and peers that take no grants have had more than their share.
    Parity,
}

/// A peer has a claim while it wants packets or has some to come. The claim is queued exactly while
/// the peer wants packets and can use more.
pub(super) struct Inbound<H: Host> {
    claims: Ranked<H, Entry>,
    /// `None` while the link's speed is unknown.
    pacing: Option<Pacing>,
    room: Room,
    /// The most packets that may be granted and still to come.
    most_reserved: u32,
    /// Bytes that are owed for [`Reason::Age`] and [`Reason::Parity`].
    owed_to_oldest: u32,
    owed_for_parity: u32,
}

impl<H: Host> Inbound<H> {
    pub(super) fn new(settings: &HubSettings) -> Self {
        Self {
            claims: Ranked::new(),
            pacing: settings.session.link_rate.map(Pacing::new),
            room: Room::default(),
            most_reserved: (settings.receive_datagrams / 4 * 3).max(1),
            owed_to_oldest: 0,
            owed_for_parity: 0,
        }
    }

    /// Whether any peer has a claim. If none has, datagrams need not be [noted](Self::note_arrival).
    #[inline(always)]
    pub(super) fn is_active(&self) -> bool {
        self.claims.len() > 0
    }

    /// Whether any peer waits for a grant.
    #[inline(always)]
    pub(super) fn is_contended(&self) -> bool {
        self.claims.has_queued()
    }

    /// What a peer without a claim may send unasked, if `share` is its part of the receive queue.
    #[inline(always)]
    pub(super) fn credit_for(
        &mut self,
        connection: &ConnectionOf<H, impl Controller>,
        share: Grant,
        now: Instant,
    ) -> Grant {
        let Some(pacing) = &self.pacing else { return share };
        if !connection.is_scheduled() {
            let is_greeting =
                connection.phase() == Phase::Connecting && connection.controller().takes_grants();
            return if is_greeting {
                Grant { credit: self.first_credit(share.credit, now), ..share }
            } else {
                share
            };
        }
        let most = match pacing.packets_in(connection.unloaded_rtt()) {
            path if !self.is_contended() => 2 * path + 16,
            _ if pacing.is_crowded(now) => 0,
            path => path + 2,
        };
        Grant { credit: most.min(share.credit.into()) as u16, ..share }
    }

    /// The same for a new peer, until its first acknowledgement.
    pub(super) fn first_credit(&mut self, share: u16, now: Instant) -> u16 {
        let has_room = self.pacing.as_mut().is_none_or(|pacing| pacing.offer(FIRST_PACKETS, now));
        if has_room { share } else { 0 }
    }

    /// Takes in the `DEMAND` of packet `number`. The datagram must be noted afterwards.
    pub(super) fn handle_demand(
        &mut self,
        (id, key): (SessionId, &mut Option<Key>),
        demand: &Demand,
        number: u64,
    ) {
        let entry = || Entry { claim: Claim::new(id), reservation: Reservation::default() };
        let key = *key.get_or_insert_with(|| self.claims.insert(entry()));
        if self.claims[key].claim.restate(demand, number) {
            self.claims.make_youngest(key);
        }
    }

    /// Notes a datagram of `len` bytes, once its frames have been read. So many peers are `busy`.
    #[inline(never)]
    pub(super) fn note_arrival(
        &mut self,
        (connection, key): (&mut ConnectionOf<H, impl Controller>, &mut Option<Key>),
        (header, len): (&Header, usize),
        busy: u32,
        now: Instant,
    ) {
        if header.flags.level() > 0 {
            return;
        }
        let (bytes, is_contended) = (len as u32 + WIRE_OVERHEAD, self.is_contended());
        let was_granted = header.flags.contains(Flags::TRACKED)
            && key.is_some_and(|key| self.claims[key].claim.has_paid_for(header.number));
        if let Some(pacing) = &mut self.pacing {
            if !is_contended {
                pacing.note_idle(now);
            }
            if was_granted {
                pacing.refund(connection.packet_bytes().saturating_sub(bytes));
            } else {
                pacing.book_arrival(bytes, connection.unloaded_rtt(), now);
            }
        }
        if is_contended {
            self.owed_to_oldest =
                (self.owed_to_oldest + bytes / u32::from(OLDEST_TURN)).min(MOST_OWED);
            if !connection.is_scheduled() {
                let claims = self.claims.len() as u32;
                let even = bytes.saturating_mul(claims) / busy.saturating_sub(claims).max(1);
                self.owed_for_parity = self.owed_for_parity.saturating_add(even).min(MOST_OWED);
            }
        }
        self.review(connection, key);
    }

    /// Puts a claim where it now belongs, which may be nowhere.
    fn review(
        &mut self,
        connection: &mut ConnectionOf<H, impl Controller>,
        place: &mut Option<Key>,
    ) {
        let Some(key) = *place else { return };
        let (granted, largest) = (connection.granted(), connection.largest_received());
        let Entry { claim, reservation } = &mut self.claims[key];
        let (wanted, outstanding) = (claim.wanted(granted), claim.outstanding(largest));
        let (can_use_more, has_turn) = (claim.room(granted, largest) > 0, claim.has_turn());
        self.room.set(reservation, outstanding);
        connection.set_peer_queued(wanted.is_some());
        match wanted {
            None if outstanding == 0 => self.remove(place),
            Some(wanted) if can_use_more => {
                if self.claims.rank(key) != Some(wanted.rank) {
                    self.claims.enqueue(key, wanted.rank, has_turn);
                }
            }
            _ => self.claims.dequeue(key),
        }
    }

    /// Drops a session's claim, if it has one.
    pub(super) fn remove(&mut self, place: &mut Option<Key>) {
        if let Some(key) = place.take() {
            self.room.set(&mut self.claims[key].reservation, 0);
            self.claims.remove(key);
        }
    }

    /// The session that is to be [granted](Self::grant) packets now, if any.
    pub(super) fn next(&mut self, now: Instant) -> Option<(SessionId, Reason)> {
        self.room.handle_time(now);
        let best = self.claims.best().filter(|_| self.room.reserved() < self.most_reserved)?;
        let session = |key| self.claims[key].claim.session;
        if self.owed_to_oldest >= LOT {
            let mut oldest = self.claims.by_age().take(OLDEST_TRIED);
            if let Some(key) = oldest.find(|&key| self.claims.rank(key).is_some()) {
                return Some((session(key), Reason::Age));
            }
            self.owed_to_oldest = 0;
        }
        if self.pacing.as_ref().is_none_or(|pacing| pacing.free_at() <= now) {
            return Some((session(best), Reason::Rank));
        }
        (self.owed_for_parity >= LOT).then(|| (session(best), Reason::Parity))
    }

    /// Grants packets to the session that [`next`](Self::next) has just named.
    pub(super) fn grant(
        &mut self,
        (connection, place): (&mut ConnectionOf<H, impl Controller>, &mut Option<Key>),
        reason: Reason,
        now: Instant,
    ) {
        let Some(key) = *place else { return };
        let (granted, largest) = (connection.granted(), connection.largest_received());
        let (claim, packet_bytes) = (&mut self.claims[key].claim, connection.packet_bytes());
        let Some(wanted) = claim.wanted(granted) else { return self.review(connection, place) };
        let most = match reason {
            Reason::Rank => {
                self.pacing.as_ref().map_or(u32::MAX, |pacing| pacing.quantum(packet_bytes, now))
            }
            Reason::Age | Reason::Parity => LOT.div_ceil(packet_bytes),
        };
        let room = claim.room(granted, largest).min(self.most_reserved - self.room.reserved());
        let packets = most.min(room).min(wanted.packets);
        let (limit, bytes) = (granted + u64::from(packets), packets * packet_bytes);
        let paid = claim.pay(granted, limit, largest);
        if reason == Reason::Age {
            self.owed_to_oldest = self.owed_to_oldest.saturating_sub(bytes);
        } else {
            claim.take_turn(wanted, packets);
            self.owed_for_parity = self.owed_for_parity.saturating_sub(bytes);
            if !claim.has_turn() {
                self.claims.dequeue(key);
            }
        }
        if let Some(pacing) = &mut self.pacing {
            pacing.book_grant(paid.saturating_mul(packet_bytes), now);
        }
        connection.grant(limit, if reason == Reason::Age { packets as u8 } else { 0 });
        self.review(connection, place);
    }

    /// When a peer that waits can next be granted, if no datagram comes first.
    #[inline(always)]
    pub(super) fn deadline(&self) -> Instant {
        if !self.is_contended() {
            Instant::MAX
        } else if self.room.reserved() >= self.most_reserved {
            self.room.lapses_at()
        } else {
            self.pacing.as_ref().map_or(Instant::ZERO, Pacing::free_at)
        }
    }
}
