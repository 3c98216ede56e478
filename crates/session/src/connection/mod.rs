//! The transport under one end of a session: the parts below, the controller, and the order in
//! which each event visits them.
//!
//! This is the one state machine. The hub runs many of them, and `Session` is a thin form of one.

mod ack;
mod bypass;
mod cold;
mod fragment_run;
mod grants;
mod path;
mod receive;
#[cfg(feature = "alloc")]
mod securing;
mod tidy;
mod timeout;
mod transmit;
mod write;

use carousel_wheel::Rate;
use packet_codec::wire::{Features, Flags, Header, Parameters, Token};
use rtt_clock::{Instant, Nanos};

pub(crate) use self::bypass::BypassRun;
use self::bypass::HoldOff;
use self::cold::Cold;
use self::path::Health;
pub use self::receive::Discard;
use self::tidy::Tidy;
pub(crate) use self::transmit::Occasion;
pub use self::transmit::{Allow, Transmit};
use crate::calls::Calls;
use crate::congestion::{Controller, Path};
use crate::handshake::{Admitted, CloseReason, Lifecycle, Phase};
use crate::recovery::{Liveness, LossDetector, Marks, Received, RoundTrip, SentLog, Tally};
use crate::sending::{Asking, FillAcks, FillBackOff, Granting, Throttle};
use crate::settings::{HANDSHAKE_STALL, Settings};
use crate::stats::{Counters, Gauges};
use crate::storage::Store;

/// Carries a session's [`Calls`] in packets, at the pace of its own controller `C`.
///
/// The calls are lent to it at each step, since callbacks change those while a datagram is being
/// read. So are its settings, so that thousands of sessions share one copy. They must fit `S`, and
/// both must be the same each time.
// The order is fixed so that what a bypass touches lies together, at the front.
#[repr(C)]
pub(crate) struct Connection<S: Store, C> {
    /// It stands in for `sent` during a bypass.
    tally: Tally,
    hold_off: HoldOff,
    /// Whether the peer reports ECN marks.
    uses_ecn: bool,
    /// What `cold.trouble` holds, as far as every packet needs to know it.
    health: Health,
    /// Whether the device may join the next datagram with its neighbours.
    may_batch: bool,
    marks: Marks,
    traffic: Traffic,
    fill_acks: FillAcks<S>,
    granting: Granting,
    liveness: Liveness,
    lifecycle: Lifecycle<S>,
    received: Received<S>,
    rtt: RoundTrip,
    sent: SentLog<S>,
    loss: LossDetector,
    tidy: Tidy,
    throttle: Throttle<S>,
    asking: Asking,
    cold: S::Boxed<Cold<S>>,
    controller: C,
}

/// The counters that every datagram moves.
#[derive(Default)]
struct Traffic {
    datagrams_sent: u64,
    datagrams_received: u64,
    wire_bytes_sent: u64,
}

impl<S: Store, C: Controller> Connection<S, C> {
    fn new(lifecycle: Lifecycle<S>, controller: C, settings: &Settings, now: Instant) -> Self {
        Self {
            lifecycle,
            sent: SentLog::default(),
            tally: Tally::default(),
            hold_off: HoldOff::NONE,
            received: Received::default(),
            rtt: RoundTrip::new(settings.link_rate),
            loss: LossDetector::default(),
            liveness: Liveness::new(now, settings),
            tidy: Tidy::default(),
            controller,
            throttle: Throttle::new(settings.max_rate),
            asking: Asking::default(),
            granting: Granting::default(),
            marks: Marks::default(),
            uses_ecn: false,
            fill_acks: FillAcks::default(),
            traffic: Traffic::default(),
            health: Health::Well,
            may_batch: true,
            cold: Default::default(),
        }
    }

    /// The initiator's end. `nonce` must be unguessable.
    pub(crate) fn connect(controller: C, settings: &Settings, nonce: Token, now: Instant) -> Self {
        let lifecycle = Lifecycle::connect(settings, nonce);
        let mut connection = Self::new(lifecycle, controller, settings, now);
        connection.liveness.request_probe();
        connection
    }

    /// The acceptor's end, for a cookie that has opened no other.
    pub(crate) fn accept(
        calls: &mut Calls<S, impl Default>,
        controller: C,
        settings: &Settings,
        (admitted, max_datagram): (&Admitted, usize),
        now: Instant,
    ) -> Self {
        let lifecycle = Lifecycle::accept(settings, admitted, max_datagram);
        let mut connection = Self::new(lifecycle, controller, settings, now);
        connection.cold.cookie_issued = admitted.issued();
        connection.start(calls, &admitted.parameters(), now - admitted.issued(), settings, now);
        connection
    }

    /// Tells each part what the handshake has shown of the peer and the path.
    fn start(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        peer: &Parameters,
        rtt: Nanos,
        settings: &Settings,
        now: Instant,
    ) {
        let max_datagram = self.lifecycle.max_datagram();
        calls.agree(peer, max_datagram, settings);
        (self.cold.ceiling, self.cold.peer_features) = (max_datagram as u16, peer.features);
        self.sent.start(peer.credit, settings.shares(Features::GRANTS, peer.features));
        self.uses_ecn = settings.shares(Features::ECN, peer.features);
        self.rtt.start(rtt);
        self.liveness.agree(Nanos::from_millis(peer.idle_timeout_millis.into()));
        self.cold.fill_credit = peer.fill_credit;
        if settings.rc3.is_some() {
            self.cold.harm.get_or_insert_default().start(rtt);
        }
        self.controller.on_start(&self.describe_path(rtt, settings, now));
    }

    fn describe_path(&self, rtt: Nanos, settings: &Settings, now: Instant) -> Path {
        let mut path = Path::new(now, rtt, self.largest_packet_bytes());
        (path.link_rate, path.seed) = (settings.link_rate, self.receive_token().reversed().0);
        path.is_scheduled = self.sent.is_scheduled();
        path
    }

    /// Whether the acceptor may have given the session up because this host stood still for
    /// `pause`, and nothing would be lost by a [`reconnect`](Self::reconnect).
    pub(crate) fn should_reconnect(&self, calls: &Calls<S, impl Default>, pause: Nanos) -> bool {
        let is_outlasted = match self.phase() {
            Phase::Open => self.liveness.is_outlasted_by(pause),
            Phase::Securing => pause > HANDSHAKE_STALL / 2,
            _ => false,
        };
        self.lifecycle.is_initiator() && is_outlasted && calls.can_restart()
    }

    /// Starts a new handshake with a fresh controller. It keeps the calls that wait, the rate limit
    /// and the counters.
    pub(crate) fn reconnect(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        controller: C,
        settings: &Settings,
        nonce: Token,
        now: Instant,
    ) {
        let old = core::mem::replace(self, Self::connect(controller, settings, nonce, now));
        (self.throttle, self.traffic) = (old.throttle, old.traffic);
        self.cold.rare = old.cold.rare;
        calls.restart();
        self.throttle.restart();
        self.tidy.postpone(now);
    }

    pub(crate) fn retry_connect(&mut self) {
        if self.phase() == Phase::Connecting {
            self.liveness.request_probe();
        }
    }

    /// Stops sending messages, and tells the peer that the session is over.
    pub(crate) fn begin_closing(
        &mut self,
        calls: &mut Calls<S, impl Default>,
        reason: CloseReason,
        now: Instant,
    ) {
        calls.stop();
        if self.lifecycle.begin_closing(reason) {
            self.liveness.request_probe();
            self.liveness.elicited(now);
            self.rtt.reset_back_off();
        }
    }

    /// Ends the session with no word to the peer.
    pub(crate) fn end(&mut self, calls: &mut Calls<S, impl Default>, reason: CloseReason) {
        calls.stop();
        self.lifecycle.end(reason);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn closed(&self) -> Option<CloseReason> {
        self.lifecycle.closed()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_open(&self) -> bool {
        self.lifecycle.phase() == Phase::Open
    }

    pub(crate) fn set_max_rate(&mut self, rate: Option<Rate>) {
        self.throttle.set_max_rate(rate);
    }

    #[inline]
    pub(crate) fn share_back_off(&mut self, shared: &mut FillBackOff) {
        if let Some(harm) = &mut self.cold.harm {
            harm.share(shared);
        }
    }

    pub(crate) fn rtt(&self) -> Nanos {
        self.rtt.smoothed()
    }

    /// The counters that concern packets. The rest are zero.
    pub(crate) fn counters(&self) -> Counters {
        let Traffic { datagrams_sent, datagrams_received, wire_bytes_sent } = self.traffic;
        let rare = self.cold.rare.counters();
        Counters { datagrams_sent, datagrams_received, wire_bytes_sent, ..rare }
    }

    /// The same for gauges.
    pub(crate) fn gauges(&self) -> Gauges {
        let (bytes, credit) = match self.is_bypassed() {
            true => (self.tally.bytes(), self.tally.credit().into()),
            false => (self.sent.bytes_in_flight(), self.sent.credit()),
        };
        Gauges { bytes_in_flight: bytes.into(), credit: credit.into(), ..Gauges::default() }
    }

    /// When the cookie of a session that this side has accepted was made.
    pub(crate) fn cookie_issued(&self) -> Instant {
        self.cold.cookie_issued
    }

    pub(crate) fn peer_shard(&self) -> u8 {
        self.lifecycle.peer_shard()
    }

    pub(crate) fn phase(&self) -> Phase {
        self.lifecycle.phase()
    }

    pub(crate) fn controller(&self) -> &C {
        &self.controller
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn controller_mut(&mut self) -> &mut C {
        &mut self.controller
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn header(&self, flags: Flags) -> Header {
        self.lifecycle.header(flags, self.sent.next_number())
    }

    /// Goes on as if so many more packets had gone each way.
    #[cfg(test)]
    pub(crate) fn skip_packets(&mut self, count: u64) {
        self.end_bypass(self.tally.sent_at());
        self.sent.skip(count);
        self.received.skip(count);
    }
}

impl<S: Store, C> Connection<S, C> {
    /// How many bytes, from its start, a bypass touches.
    pub(crate) const HOT_BYTES: usize = core::mem::offset_of!(Self, loss);

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn receive_token(&self) -> Token {
        self.lifecycle.receive_token()
    }
}
