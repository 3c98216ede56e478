//! Scheduling the hub's own link: which peer may send next, and when.
//!
//! A peer that has more to send than its standing credit covers says so in a `DEMAND`, and is then
//! granted packets in turn: the fewest bytes left first, and a tenth to the oldest message.

mod claim;
mod meter;
mod pacing;
mod room;
mod shares;

use carousel_wheel::Rate;
use packet_codec::wire::{Demand, Flags};
use rtt_clock::Instant;

use self::claim::Claim;
use self::meter::Meter;
use self::pacing::Pacing;
use self::room::{Reservation, Room};
use self::shares::Shares;
use super::credit::{Activity, Credits};
use super::host::{Host, StoreOf};
use super::ids::SessionId;
use super::ranked::{Key, Ranked};
use super::settings::HubSettings;
use crate::congestion::Controller;
use crate::connection::Connection;
use crate::handshake::Phase;
use crate::recovery::Arrival;
use crate::settings::{Grant, WIRE_OVERHEAD};

/// If none of so many of the oldest can use a grant, their tenth goes to the others.
const OLDEST_TRIED: usize = 8;
/// The packets of standing credit that a peer has on the shortest path. It is halved while others wait.
const STANDING_CREDIT: u64 = 16;
/// The packets that a new peer is taken to send before it hears back.
const FIRST_PACKETS: u32 = 4;
/// While a peer has credit for this many packets, its claim is reviewed at only one in so many.
const AMPLE_CREDIT: u64 = 128;
const REVIEW_EVERY: u64 = 16;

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
    /// That speed, if the host has told it.
    link_rate: Option<Rate>,
    meter: Meter,
    room: Room,
    /// Datagrams must be noted from so many busy peers on. It follows from the fields above.
    active_from: u32,
    /// Whether the link's speed is known or is being measured, or several peers have claims.
    is_counting: bool,
    /// If the datagram that is being read has brought a demand, whether its sender sees a queue.
    report: Option<bool>,
    /// Whether the hub's hello offers grants.
    is_offered: bool,
    /// The most packets that the peers with claims may have credit for.
    most_reserved: u32,
    shares: Shares,
}

impl<H: Host> Inbound<H> {
    pub(super) fn new(settings: &HubSettings, is_offered: bool) -> Self {
        Self {
            claims: Ranked::new(),
            pacing: settings.session.link_rate.map(Pacing::new),
            link_rate: settings.session.link_rate,
            meter: Meter::new(settings.session.link_rate.is_some()),
            room: Room::default(),
            active_from: if settings.session.link_rate.is_some() { 2 } else { u32::MAX },
            most_reserved: (settings.receive_datagrams - settings.receive_datagrams / 8).max(1),
            is_counting: settings.session.link_rate.is_some(),
            report: None,
            is_offered,
            shares: Shares::default(),
        }
    }

    fn update_activity(&mut self) {
        let (is_known, is_measuring) = (self.link_rate.is_some(), self.meter.is_running());
        self.is_counting = self.claims.len() > 1 || is_known || is_measuring;
        self.active_from = match is_known {
            _ if self.claims.len() > 0 || is_measuring => 0,
            true => 2,
            false => u32::MAX,
        };
    }

    /// Whether any peer waits for a grant.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_contended(&self) -> bool {
        self.claims.has_queued()
    }

    /// What a peer without a claim may send unasked. That is at most its part of the receive queue.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn credit_for(
        &mut self,
        connection: &ConnectionOf<H, impl Controller>,
        (credits, activity): (&Credits, &Activity),
        now: Instant,
    ) -> Grant {
        let share = credits.grant(activity, connection.is_scheduled());
        let Some(pacing) = &self.pacing else { return share };
        let busy = credits.busy();
        if !connection.is_scheduled() {
            let is_greeting = connection.phase() == Phase::Connecting && self.is_offered;
            return if is_greeting { self.first_credit(share, now) } else { share };
        }
        // The busy peers may fill the path between them. A lone one may have what it can use.
        let path = pacing.packets_in(connection.unloaded_rtt());
        let part = if busy > 1 {
            path / u64::from(busy)
        } else {
            (2 * path).max(connection.peer_window().into())
        };
        let most = match self.is_contended() {
            _ if pacing.is_saturated(now) => 0,
            false => part + STANDING_CREDIT,
            true if pacing.is_crowded(now) => 0,
            true => part + STANDING_CREDIT / 2,
        };
        let fill_credit = if pacing.is_full(now) { 0 } else { share.fill_credit };
        Grant { credit: most.min(share.credit.into()) as u16, fill_credit }
    }

    /// The same for a new peer, until its first acknowledgement.
    pub(super) fn first_credit(&mut self, share: Grant, now: Instant) -> Grant {
        let Some(pacing) = &mut self.pacing else { return share };
        let credit = if pacing.offer(FIRST_PACKETS, now) { share.credit } else { 0 };
        // In a hello, no fill credit would refuse fill for good.
        let most_fill = if pacing.is_full(now) { 1 } else { u16::MAX };
        Grant { credit, fill_credit: share.fill_credit.min(most_fill) }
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
            self.shares.forget_lead(key);
        }
        self.report = Some(demand.sees_queue);
        self.update_activity();
    }

    /// Whether packet `number` must be [noted](Self::note_arrival), while so many peers are `busy`.
    /// A lone peer without a claim is left to its controller.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn must_note(
        &self,
        connection: &ConnectionOf<H, impl Controller>,
        number: u64,
        busy: u32,
    ) -> bool {
        busy >= self.active_from
            && (self.is_counting || busy > 1 || self.is_review_due(connection, number))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn is_review_due(&self, connection: &ConnectionOf<H, impl Controller>, number: u64) -> bool {
        self.report.is_some()
            || number.is_multiple_of(REVIEW_EVERY)
            || connection.granted() < number + AMPLE_CREDIT
    }

    /// Notes packet `number`, of `len` bytes, once its frames have been read. So many peers are `busy`.
    #[inline(never)]
    pub(super) fn note_arrival(
        &mut self,
        (connection, key): (&mut ConnectionOf<H, impl Controller>, &mut Option<Key>),
        (flags, number, len): (Flags, u64, usize),
        busy: u32,
        arrival: Arrival,
    ) {
        let is_review_due = self.is_review_due(connection, number);
        if let Some(sees_queue) = self.report.take()
            && self.meter.wants_reports(busy.max(self.claims.len() as u32))
        {
            self.meter.note_report(sees_queue, arrival.now);
            self.update_activity();
        }
        if flags.level() == 0 && (self.is_counting || busy > 1) {
            self.count((connection, *key), (flags, number, len), busy, arrival);
        }
        if is_review_due {
            self.review(connection, key);
        }
    }

    /// Charges a datagram to the link, and to the shares that are owed.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn count(
        &mut self,
        (connection, key): (&mut ConnectionOf<H, impl Controller>, Option<Key>),
        (flags, number, len): (Flags, u64, usize),
        busy: u32,
        Arrival { now, at, .. }: Arrival,
    ) {
        let (bytes, is_contended) = (len as u32 + WIRE_OVERHEAD, self.is_contended());
        let was_granted = flags.contains(Flags::TRACKED)
            && key.is_some_and(|key| self.claims[key].claim.has_paid_for(number));
        let senders = busy.max(self.claims.len() as u32);
        if self.meter.is_running()
            && self.meter.count(bytes, connection.unloaded_rtt(), senders, now)
        {
            self.follow_meter();
        }
        if let Some(pacing) = &mut self.pacing {
            if !is_contended {
                pacing.note_idle(now);
            }
            // Gaps show whether a queue stands only against the link's true speed.
            if self.link_rate.is_none() || self.meter.rate().is_some() {
                pacing.stop_draining();
            } else {
                pacing.watch_link(bytes, connection.unloaded_rtt(), at);
                // A lone sender whose link is as fast leaves no gaps, and yet no queue.
                if senders < 2 {
                    pacing.stop_draining();
                }
                if connection.is_scheduled() && flags.contains(Flags::TRACKED) {
                    connection.note_link_wait(number, pacing.longest_wait(at));
                }
            }
            if was_granted {
                pacing.refund(connection.largest_packet_bytes().saturating_sub(bytes));
            } else {
                pacing.book_arrival(bytes, connection.unloaded_rtt(), now);
            }
        }
        if is_contended {
            // With no pacing, packets are counted as they are granted, as few arrivals come here.
            if self.pacing.is_some() || !was_granted {
                self.shares.note_carried(bytes);
            }
            if !connection.is_scheduled() {
                let claims = self.claims.len() as u32;
                let even = bytes.saturating_mul(claims) / busy.saturating_sub(claims).max(1);
                self.shares.owe_for_parity(even);
            }
        }
    }

    /// Grants at the measured rate, or at the link's own if that is lower.
    #[cold]
    fn follow_meter(&mut self) {
        let rate = self.meter.rate().into_iter().chain(self.link_rate).min();
        self.pacing =
            rate.map(|rate| self.pacing.take().unwrap_or(Pacing::measured(rate)).at_rate(rate));
        self.update_activity();
    }

    /// Puts a claim where it now belongs, which may be nowhere.
    #[inline(never)]
    fn review(
        &mut self,
        connection: &mut ConnectionOf<H, impl Controller>,
        place: &mut Option<Key>,
    ) {
        let Some(key) = *place else { return };
        let (granted, largest) = (connection.granted(), connection.largest_received());
        let Entry { claim, reservation } = &mut self.claims[key];
        let (wanted, outstanding) = (claim.wanted(granted), claim.outstanding(largest));
        let (can_use_more, has_turn) =
            (claim.room(granted, largest) > 0, wanted.is_some_and(|wanted| claim.has_turn(wanted)));
        self.room.set(reservation, (granted - largest) as u32);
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
            self.shares.forget_lead(key);
            self.update_activity();
        }
    }

    /// The session that is to be [granted](Self::grant) packets now, if any.
    pub(super) fn next(&mut self, now: Instant) -> Option<(SessionId, Reason)> {
        self.room.handle_time(now);
        let best = self.claims.best().filter(|_| self.room.reserved() < self.most_reserved)?;
        let session = |key| self.claims[key].claim.session;
        if let Some(owed) = self.shares.for_age() {
            let mut oldest = self.claims.by_age().take(OLDEST_TRIED);
            if let Some(key) = oldest.find(|&key| self.claims.rank(key).is_some()) {
                return Some((session(key), Reason::Age));
            }
            self.shares.pay_for_age(owed);
        }
        if self.pacing.as_ref().is_none_or(|pacing| pacing.free_at() <= now) {
            return Some((session(best), Reason::Rank));
        }
        self.shares.for_parity().map(|_| (session(best), Reason::Parity))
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
        let (claim, packet_bytes) =
            (&mut self.claims[key].claim, connection.largest_packet_bytes());
        let Some(wanted) = claim.wanted(granted) else { return self.review(connection, place) };
        let most = match reason {
            Reason::Rank => {
                self.pacing.as_ref().map_or(u32::MAX, |pacing| pacing.quantum(packet_bytes, now))
            }
            Reason::Age => self.shares.for_age().unwrap_or(0) / packet_bytes,
            Reason::Parity => self.shares.for_parity().unwrap_or(0) / packet_bytes,
        };
        let room = claim.room(granted, largest).min(self.most_reserved - self.room.reserved());
        let packets = most.max(1).min(room).min(if reason == Reason::Age {
            u32::MAX
        } else {
            wanted.packets
        });
        let (limit, bytes) = (granted + u64::from(packets), packets * packet_bytes);
        let paid = claim.pay(granted, limit, largest);
        if reason == Reason::Age {
            self.shares.pay_for_age(bytes);
        } else {
            let is_over = claim.take_turn(wanted, packets);
            if self.claims.by_age().next() == Some(key) {
                self.shares.note_lead(key, bytes, wanted.packets);
            }
            if self.pacing.is_none() {
                self.shares.note_carried_for_others(bytes);
            }
            self.shares.pay_for_parity(bytes);
            if is_over {
                self.claims.dequeue(key);
            }
        }
        if let Some(pacing) = &mut self.pacing {
            pacing.book_grant(paid.saturating_mul(packet_bytes), now);
        }
        connection.grant(limit, if reason == Reason::Age { packets.min(255) as u8 } else { 0 });
        self.review(connection, place);
    }

    /// When a peer that waits can next be granted, if no datagram comes first.
    #[cfg_attr(not(debug_assertions), inline(always))]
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
