//! One end of a session: the parts below, and the order in which each event visits them.
//!
//! This is the one state machine. The hub runs many of them, and `Session` is a thin form of one.

mod ack;
mod receive;
mod tidy;
mod timeout;
mod transmit;

use carousel_wheel::Rate;
use packet_codec::wire::{Flags, Header, Parameters, Token};
use rtt_clock::{Instant, Nanos};

pub use self::receive::Discard;
use self::tidy::Tidy;
pub(crate) use self::transmit::Occasion;
pub use self::transmit::{Allow, Transmit};
use crate::calls::{CallRefusal, Calls};
use crate::congestion::{Controller, Path};
use crate::handshake::{Admitted, CloseReason, Lifecycle, Phase};
use crate::recovery::{BlackHoleWatch, Liveness, LossDetector, Received, RoundTrip, SentLog};
use crate::sending::{FillAcks, FillBackOff, HarmWatch, Throttle};
use crate::settings::{Settings, WIRE_OVERHEAD};
use crate::stats::{Counters, Gauges};
use crate::storage::Store;

/// A session's protocol state. `D` is the host's own data in each call's record.
///
/// Its settings are lent to it at each step, so that thousands of sessions share one copy. They
/// must fit `S`, and be the same each time.
pub(crate) struct Connection<S: Store, D: Default> {
    lifecycle: Lifecycle<S>,
    calls: Calls<S, D>,
    sent: SentLog<S>,
    received: Received<S>,
    rtt: RoundTrip,
    loss: LossDetector,
    black_hole: BlackHoleWatch,
    liveness: Liveness,
    tidy: Tidy,
    throttle: Throttle<S>,
    /// How many packets of RC3 fill the peer allows in flight.
    fill_credit: u16,
    fill_acks: FillAcks<S>,
    harm: HarmWatch,
    counters: Counters,
}

impl<S: Store, D: Default> Connection<S, D> {
    fn new(lifecycle: Lifecycle<S>, settings: &Settings, now: Instant) -> Self {
        Self {
            lifecycle,
            calls: Calls::new(settings),
            sent: SentLog::default(),
            received: Received::default(),
            rtt: RoundTrip::new(settings.link_rate),
            loss: LossDetector::default(),
            black_hole: BlackHoleWatch::default(),
            liveness: Liveness::new(now, settings),
            tidy: Tidy::default(),
            throttle: Throttle::new(settings.max_rate),
            fill_credit: 0,
            fill_acks: FillAcks::default(),
            harm: HarmWatch::default(),
            counters: Counters::default(),
        }
    }

    /// The initiator's end. `nonce` must be unguessable.
    pub(crate) fn connect(settings: &Settings, nonce: Token, now: Instant) -> Self {
        let mut connection = Self::new(Lifecycle::connect(settings, nonce), settings, now);
        connection.liveness.request_probe();
        connection
    }

    /// The acceptor's end, for a cookie that has opened no other.
    pub(crate) fn accept(
        settings: &Settings,
        admitted: &Admitted,
        max_datagram: usize,
        now: Instant,
        controller: &mut impl Controller,
    ) -> Self {
        let lifecycle = Lifecycle::accept(settings, admitted, max_datagram);
        let mut connection = Self::new(lifecycle, settings, now);
        let rtt = now - admitted.issued();
        connection.start(&admitted.parameters(), rtt, settings, now, controller);
        connection
    }

    /// Tells each part what the handshake has shown of the peer and the path.
    fn start(
        &mut self,
        peer: &Parameters,
        rtt: Nanos,
        settings: &Settings,
        now: Instant,
        controller: &mut impl Controller,
    ) {
        let max_datagram = self.lifecycle.max_datagram();
        self.calls.agree(peer, max_datagram);
        self.sent.set_credit(peer.credit);
        self.rtt.start(rtt);
        self.liveness.agree(Nanos::from_millis(peer.idle_timeout_millis.into()));
        self.fill_credit = peer.fill_credit;
        self.harm.start(rtt);

        let mut path = Path::new(now, rtt, max_datagram as u32 + WIRE_OVERHEAD);
        (path.link_rate, path.seed) = (settings.link_rate, self.receive_token().reversed().0);
        controller.on_start(&path);
    }

    /// Whether the acceptor may have given the session up because this host stood still for
    /// `pause`, and nothing would be lost by a [`reconnect`](Self::reconnect).
    pub(crate) fn should_reconnect(&self, pause: Nanos) -> bool {
        self.lifecycle.is_initiator()
            && self.is_open()
            && self.liveness.is_outlasted_by(pause)
            && self.calls.can_restart()
    }

    /// Starts a new handshake, keeping the calls that wait, the rate limit and the counters.
    pub(crate) fn reconnect(&mut self, settings: &Settings, nonce: Token, now: Instant) {
        let old = core::mem::replace(self, Self::connect(settings, nonce, now));
        (self.calls, self.throttle, self.counters) = (old.calls, old.throttle, old.counters);
        self.calls.restart();
        self.throttle.restart();
        self.tidy.postpone(now);
    }

    #[inline(always)]
    pub(crate) fn calls(&self) -> &Calls<S, D> {
        &self.calls
    }

    /// The calls, to answer, cancel or drain them.
    #[inline(always)]
    pub(crate) fn calls_mut(&mut self) -> &mut Calls<S, D> {
        &mut self.calls
    }

    /// Starts a call, and gives its slot, a serial that no other call of this side has, and the
    /// host's data in its record.
    #[inline(always)]
    pub(crate) fn call(
        &mut self,
        method: u16,
        len: usize,
    ) -> Result<(u16, u64, &mut D), CallRefusal> {
        let (index, data) = self.calls.call(method, len)?;
        self.counters.calls += 1;
        Ok((index, self.counters.calls, data))
    }

    /// Stops sending messages, and tells the peer that the session is over.
    pub(crate) fn begin_closing(&mut self, reason: CloseReason, now: Instant) {
        self.calls.stop();
        if self.lifecycle.begin_closing(reason) {
            self.liveness.request_probe();
            self.liveness.elicited(now);
            self.rtt.reset_back_off();
        }
    }

    /// Ends the session with no word to the peer.
    pub(crate) fn end(&mut self, reason: CloseReason) {
        self.calls.stop();
        self.lifecycle.end(reason);
    }

    #[inline(always)]
    pub(crate) fn closed(&self) -> Option<CloseReason> {
        self.lifecycle.closed()
    }

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.lifecycle.phase() == Phase::Open
    }

    #[inline(always)]
    pub(crate) fn receive_token(&self) -> Token {
        self.lifecycle.receive_token()
    }

    pub(crate) fn set_max_rate(&mut self, rate: Option<Rate>) {
        self.throttle.set_max_rate(rate);
    }

    #[inline]
    pub(crate) fn share_back_off(&mut self, shared: &mut FillBackOff) {
        self.harm.share(shared);
    }

    pub(crate) fn rtt(&self) -> Nanos {
        self.rtt.smoothed()
    }

    #[inline(always)]
    pub(crate) fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(crate) fn gauges(&self) -> Gauges {
        Gauges {
            calls_pending: self.calls.pending().into(),
            requests_open: self.calls.serving().into(),
            messages_queued: self.calls.messages_queued() as u64,
            bytes_in_flight: self.sent.bytes_in_flight().into(),
            credit: self.sent.credit().into(),
        }
    }

    #[inline(always)]
    fn header(&self, flags: Flags) -> Header {
        self.lifecycle.header(flags, self.sent.next_number())
    }

    /// Goes on as if so many more packets had gone each way.
    #[cfg(test)]
    pub(crate) fn skip_packets(&mut self, count: u64) {
        self.sent.skip(count);
        self.received.skip(count);
    }
}

impl<S: Store, D: Default> core::fmt::Debug for Connection<S, D> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Session")
            .field("phase", &self.lifecycle.phase())
            .field("gauges", &self.gauges())
            .finish_non_exhaustive()
    }
}
