//! One session by itself, for a host that does what the hub would.
//!
//! Every function here is a thin form over the state machine that the hub runs.

mod receive;
mod relay;
mod verdict;

use core::ops::Range;

use carousel_wheel::Rate;
use packet_codec::wire::{Label, Token};
use rtt_clock::{Instant, Nanos};

use self::relay::Relay;
pub use self::verdict::Verdict;
use crate::calls::{CallRefusal, Calls, Role, SlotId, Source};
use crate::congestion::Controller;
use crate::connection::{Allow, Connection, Occasion, Transmit};
use crate::handshake::{Admitted, CloseReason};
use crate::sending::FillBackOff;
use crate::settings::{Grant, Settings};
use crate::stats::{Counters, Gauges};
use crate::storage::Store;

/// One end of one session. It reads no clock, does no I/O and holds no payload.
///
/// Prefer a [`Hub`](crate::hub::Hub), which runs the same code and leaves nothing to the host that
/// at-most-once execution depends on.
///
/// Make one with [`connect`](Self::connect), or with a [`Gate`](crate::Gate) and
/// [`accept`](Self::accept). Then, in any order:
///
/// - For a datagram that bears [`receive_token`](Self::receive_token) and comes from the peer's
///   address: [`handle_header`](Self::handle_header), [`handle_frame`](Self::handle_frame) for each
///   frame, acting on each [`Verdict`], then [`handle_end`](Self::handle_end).
/// - [`call`](Self::call), [`cancel`](Self::cancel), [`reply`](Self::reply) and
///   [`close`](Self::close), also between two frames.
/// - At the deadline, [`handle_timeout`](Self::handle_timeout).
///
/// After any of these, alternate [`poll_transmit`](Self::poll_transmit) and
/// [`write`](Self::write) until the first gives nothing, and then ask
/// [`poll_deadline`](Self::poll_deadline) and [`closed`](Self::closed).
pub struct Session<S: Store> {
    calls: Calls<S, ()>,
    connection: Connection<S, Relay>,
    settings: Settings,
}

/// Where the host keeps the messages that it has given to [`Session::call`] and [`Session::reply`].
pub trait Payloads {
    /// The message that is being sent from a slot. It must be at least as long as the host said.
    fn message(&self, id: SlotId) -> &[u8];

    /// A part of that message. Parts are mostly asked for in order, so a host can prefetch here.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn part(&self, id: SlotId, range: Range<usize>) -> &[u8] {
        &self.message(id)[range]
    }
}

struct BySlot<'a, P>(&'a P);

impl<P: Payloads> Source<()> for BySlot<'_, P> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn whole<'a>(&'a self, id: SlotId, (): &'a (), len: usize) -> &'a [u8] {
        &self.0.message(id)[..len]
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn range<'a>(&'a self, id: SlotId, (): &'a (), range: Range<usize>) -> &'a [u8] {
        self.0.part(id, range)
    }
}

impl<S: Store> Session<S> {
    /// Starts to connect. `nonce` must be unguessable. Calls can be made at once, and travel with
    /// the cookie's echo.
    pub fn connect(settings: &Settings, nonce: Token, now: Instant) -> Self {
        let settings = settings.fitted::<S>();
        let connection = Connection::connect(Relay::default(), &settings, nonce, now);
        Self { calls: Calls::new(&settings), connection, settings }
    }

    /// Opens the session of a confirmation that a [`Gate`](crate::Gate) has admitted. Feed it the
    /// same datagram next. `max_datagram` is the largest UDP payload on the way to the peer.
    #[deprecated = "serve through `hub::Hub`: a host that forgets a used cookie runs requests twice"]
    pub fn accept(
        settings: &Settings,
        admitted: &Admitted,
        max_datagram: usize,
        now: Instant,
        controller: &mut impl Controller,
    ) -> Self {
        let settings = settings.fitted::<S>();
        let (mut calls, relay) = (Calls::new(&settings), Relay::default());
        let mut connection =
            Connection::accept(&mut calls, relay, &settings, (admitted, max_datagram), now);
        connection.controller_mut().pass_on(controller);
        Self { calls, connection, settings }
    }

    /// Whether the acceptor may have given the session up because this host stood still for
    /// `pause`, and nothing would be lost by a [`reconnect`](Self::reconnect).
    pub fn should_reconnect(&self, pause: Nanos) -> bool {
        self.connection.should_reconnect(&self.calls, pause)
    }

    /// Starts over with a new handshake, keeping the calls that wait, none of which has been sent.
    /// It needs a fresh controller, and the callee's slots are gone.
    pub fn reconnect(&mut self, nonce: Token, now: Instant) {
        self.connection.reconnect(&mut self.calls, Relay::default(), &self.settings, nonce, now);
    }

    /// Starts a call with a request of `len` bytes, and gives its slot. The host keeps the request
    /// until a [`Verdict`] names the slot, it cancels the call, or the session closes.
    ///
    /// # Errors
    /// If the call cannot start. Nothing has changed then.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn call(&mut self, method: u16, len: usize) -> Result<u16, CallRefusal> {
        self.calls.call(method, len).map(|(index, ..)| index)
    }

    /// Ends the call in a slot, and tells the peer. Says whether the request may have run, or
    /// `None` if the slot holds no call.
    pub fn cancel(&mut self, index: u16) -> Option<bool> {
        self.calls.cancel(index)
    }

    /// Answers the request in a slot with `len` bytes, at most [`max_outgoing`](Self::max_outgoing),
    /// which the host keeps until the slot is released or reused. A request that is only announced,
    /// or still arriving, can be answered too, to refuse it.
    ///
    /// Says whether the reply was taken: not if it is too long, or the slot awaits none.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn reply(&mut self, index: u16, label: Label, len: usize) -> bool {
        self.calls.reply(index, label, len).is_some()
    }

    /// Refuses new calls in both directions, lets the open ones finish, and then tells the peer.
    pub fn close(&mut self) {
        self.calls.drain();
    }

    /// Tells the peer at once that the session is over.
    pub fn abort(&mut self, now: Instant) {
        self.connection.begin_closing(&mut self.calls, CloseReason::Aborted, now);
    }

    /// Ends a session for which the host has no route, and which has therefore sent nothing.
    pub fn give_up(&mut self, why: &'static str) {
        self.connection.end(&mut self.calls, CloseReason::NoRoute(why));
    }

    /// Why the session is over, if it is. Its pending calls get no reply:
    /// [`cancel`](Self::cancel) each to learn whether it was sent.
    #[inline]
    pub fn closed(&self) -> Option<CloseReason> {
        self.connection.closed()
    }

    /// The datagram that should go next, if any. Asking commits to nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_transmit(
        &mut self,
        now: Instant,
        allow: Allow,
        controller: &mut impl Controller,
    ) -> Option<Transmit> {
        // The controller may lower its window for an idle spell, so it hears of that first.
        self.connection.resume(&self.calls, allow, now);
        self.connection.controller_mut().pass_on(controller);
        self.connection.controller_mut().read(controller);
        self.connection.poll_transmit(&mut self.calls, allow, &self.settings, now)
    }

    /// Writes the datagram that [`poll_transmit`](Self::poll_transmit) has just given, and returns
    /// its length. That is zero where the messages that it was for have ended.
    ///
    /// `buffer` is as long as the path allows: the same each time, and at least
    /// [`MIN_DATAGRAM`](crate::MIN_DATAGRAM).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn write(
        &mut self,
        transmit: Transmit,
        buffer: &mut [u8],
        now: Instant,
        grant: Grant,
        controller: &impl Controller,
        payloads: &impl Payloads,
    ) -> usize {
        let occasion = Occasion { settings: &self.settings, now, grant, shares_link: false };
        self.connection.controller_mut().read(controller);
        self.connection.write(&mut self.calls, transmit, buffer, occasion, &BySlot(payloads))
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed. Calling it sooner is harmless.
    #[inline]
    pub fn poll_deadline(&mut self, now: Instant) -> Instant {
        self.connection.poll_deadline(&self.calls, &self.settings, now)
    }

    /// Acts on whatever is due.
    pub fn handle_timeout(&mut self, now: Instant, controller: &mut impl Controller) {
        self.connection.handle_timeout(&mut self.calls, &self.settings, now);
        self.connection.controller_mut().pass_on(controller);
    }

    /// Whether messages wait, so that a host that withheld [`Allow::Data`] should ask again.
    #[inline]
    pub fn has_data(&self) -> bool {
        self.calls.has_data()
    }

    /// The same for [`Allow::Fill`].
    #[inline]
    pub fn has_fill(&self) -> bool {
        self.connection.has_fill(&self.calls)
    }

    /// Whether so much has arrived that it should be acknowledged before more is read.
    #[inline]
    pub fn should_acknowledge(&self) -> bool {
        self.connection.should_acknowledge()
    }

    /// Sets or lifts the session's hard rate limit.
    pub fn set_max_rate(&mut self, rate: Option<Rate>) {
        self.connection.set_max_rate(rate);
    }

    /// Gives both the session and `shared` the later of their two back-offs. Call it before asking
    /// for fill, and after acknowledgements have been read.
    #[inline]
    pub fn share_back_off(&mut self, shared: &mut FillBackOff) {
        self.connection.share_back_off(shared);
    }

    /// The token that the peer's datagrams bear. An initiator's changes once, with the challenge.
    #[inline]
    pub fn receive_token(&self) -> Token {
        self.connection.receive_token()
    }

    /// Whether the peer has opened its end, and neither has begun to end the session.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    /// The longest message that this side may send: the lower of the two sides' limits.
    #[inline]
    pub fn max_outgoing(&self) -> u32 {
        self.calls.max_outgoing()
    }

    /// Slots from here up are beyond the peer's limit. Calls made before the handshake may lie
    /// there: [`cancel`](Self::cancel) them on [`Verdict::Challenged`].
    pub fn slot_limit(&self) -> u16 {
        self.calls.slot_limit()
    }

    /// How many slots a side has allocated. It falls to zero when the side has long been idle, and
    /// the host can then free whatever it keeps for each slot.
    #[inline]
    pub fn slots_allocated(&self, role: Role) -> usize {
        self.calls.slots_allocated(role).into()
    }

    /// The smoothed round-trip time, which includes the peer's delay in answering.
    pub fn rtt(&self) -> Nanos {
        self.connection.rtt()
    }

    /// The running totals.
    #[inline]
    pub fn counters(&self) -> Counters {
        let mut counters = self.calls.counters();
        counters += self.connection.counters();
        counters
    }

    /// The present amounts.
    pub fn gauges(&self) -> Gauges {
        let mut gauges = self.calls.gauges();
        gauges += self.connection.gauges();
        gauges
    }
}

impl<S: Store> core::fmt::Debug for Session<S> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Session")
            .field("phase", &self.connection.phase())
            .field("gauges", &self.gauges())
            .finish_non_exhaustive()
    }
}
