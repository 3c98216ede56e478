//! The state of one session. Each protocol event has a file of its own.

use packet_codec::wire::{self, Flags, Header, Hello, Token};
use rtt_clock::{Instant, Nanos};

use crate::callee::Served;
use crate::caller::Calls;
use crate::close::CloseReason;
use crate::fill::SessionFill;
use crate::liveness::Liveness;
use crate::loss::LossDetector;
use crate::outbox::Outbox;
use crate::pacing::Pacing;
use crate::received::Received;
use crate::sent::SentLog;
use crate::settings::{MIN_DATAGRAM, Settings};
use crate::slot::{Role, Side};
use crate::stats::Counters;
use crate::storage::Store;
use crate::transmit::whole_limit;

/// One end of a session. It reads no clock, does no I/O and holds no payload.
///
/// Make one with [`connect`](Self::connect), or with a [`Gate`](crate::Gate) and
/// [`accept`](Self::accept). Then, in any order:
///
/// - For a datagram that bears [`receive_token`](Self::receive_token) and comes from the peer's
///   address: [`handle_header`](Self::handle_header), [`handle_frame`](Self::handle_frame) for each
///   frame, acting on each [`Verdict`](crate::Verdict), then [`handle_end`](Self::handle_end).
/// - [`call`](Self::call), [`cancel`](Self::cancel), [`reply`](Self::reply) and
///   [`close`](Self::close), also between two frames.
/// - At the deadline, [`handle_timeout`](Self::handle_timeout).
///
/// After any of these, alternate [`poll_transmit`](Self::poll_transmit) and
/// [`write`](Self::write) until the first gives nothing, and then ask
/// [`poll_deadline`](Self::poll_deadline) and [`closed`](Self::closed).
pub struct Session<S: Store> {
    pub(crate) phase: Phase,
    /// Whether [`close`](Self::close) was called.
    pub(crate) draining: bool,
    pub(crate) initiator: bool,
    pub(crate) crc: bool,
    pub(crate) peer_shard: u8,
    /// What outgoing datagrams bear.
    pub(crate) token: Token,
    pub(crate) max_datagram: usize,
    /// The longest message that goes in one frame.
    pub(crate) whole_limit: u32,
    /// The longest message that both sides allow.
    pub(crate) max_outgoing: u32,
    /// Indexed by [`Role`].
    pub(crate) sides: [Side<S>; 2],
    pub(crate) calls: Calls,
    pub(crate) served: Served,
    pub(crate) outbox: Outbox<S>,
    pub(crate) sent: SentLog<S>,
    pub(crate) loss: LossDetector,
    pub(crate) received: Received<S>,
    pub(crate) liveness: Liveness,
    pub(crate) pacing: Pacing,
    pub(crate) fill: SessionFill,
    pub(crate) counters: Counters,
    pub(crate) settings: Settings,
    /// What the initiator's confirmation repeats, from its first connect until the session is open.
    pub(crate) hello: Option<S::Boxed<Hello>>,
    /// Meaningful from `Phase::Closing` on.
    pub(crate) reason: CloseReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Waiting for a cookie.
    Connecting,
    /// Sending, with the cookie in every datagram, and waiting to hear from the acceptor.
    Confirming,
    Open,
    /// Telling the peer that the session is over.
    Closing,
    Closed,
}

impl<S: Store> Session<S> {
    pub(crate) fn new(settings: &Settings, token: Token, now: Instant) -> Self {
        let settings = settings.fitted::<S>();
        Self {
            phase: Phase::Connecting,
            draining: false,
            initiator: true,
            crc: settings.crc,
            peer_shard: Header::ANY_SHARD,
            token,
            max_datagram: MIN_DATAGRAM,
            whole_limit: whole_limit(MIN_DATAGRAM),
            max_outgoing: settings.max_message,
            sides: Default::default(),
            calls: Calls::new(settings.slots),
            served: Served::default(),
            outbox: Outbox::default(),
            sent: SentLog::new(settings.link_rate),
            loss: LossDetector::default(),
            received: Received::default(),
            liveness: Liveness::new(now, &settings),
            pacing: Pacing::new(settings.max_rate),
            fill: SessionFill::default(),
            counters: Counters::default(),
            settings,
            hello: None,
            reason: CloseReason::Closed,
        }
    }

    /// The token that the peer's datagrams bear. An initiator's changes once, with the challenge.
    #[inline]
    pub fn receive_token(&self) -> Token {
        self.token.reversed()
    }

    /// Whether the peer has opened its end, and neither has begun to say goodbye.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// The longest message that this side may send: the lower of the two sides' limits.
    #[inline]
    pub fn max_outgoing(&self) -> u32 {
        self.max_outgoing
    }

    /// How many slots a side has allocated. It falls to zero when the side has long been idle, and
    /// the host can then free whatever it keeps for each slot.
    #[inline]
    pub fn slots_allocated(&self, role: Role) -> usize {
        self.sides[role as usize].slots.len()
    }

    /// The smoothed round-trip time, which includes the peer's delay in answering.
    pub fn rtt(&self) -> Nanos {
        self.sent.smoothed_rtt()
    }

    #[inline(always)]
    pub(crate) fn header(&self, flags: Flags) -> Header {
        Header {
            version: wire::VERSION,
            flags,
            to_shard: self.peer_shard,
            from_shard: self.settings.shard,
            token: self.token,
            number: self.sent.next_number(),
        }
    }
}

impl<S: Store> core::fmt::Debug for Session<S> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Session")
            .field("phase", &self.phase)
            .field("gauges", &self.gauges())
            .finish_non_exhaustive()
    }
}
