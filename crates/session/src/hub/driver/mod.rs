//! The hub itself, which moves datagrams and time between its host and its sessions.

mod chores;
mod ending;
mod flows;
mod orders;
mod paths;
#[cfg(feature = "alloc")]
mod protected;
mod reader;
mod receive;
mod run_queue;
mod strangers;
mod streak;
mod timeout;
mod turns;
mod usage;

use core::net::SocketAddr;
use core::ops::{Deref, DerefMut};

use packet_codec::wire::Features;
use rtt_clock::{Instant, Nanos};

use self::flows::Flows;
pub use self::receive::Handled;
use self::streak::Streak;
use self::turns::Turns;
pub use self::usage::{SessionUsage, Usage};
use super::closing::Closing;
use super::cookies::Cookies;
use super::credit::Credits;
use super::crowd::Crowd;
use super::host::Host;
use super::ids::SessionId;
use super::inbound::Inbound;
use super::member::Probing;
use super::sessions::Sessions;
use super::settings::{HubSettings, HubSettingsError};
use super::storage::Tables;
use super::sweep::Sweep;
use crate::congestion::{Builtin, Controller};
use crate::stats::Counters;

/// A client and a server for many peers, with no I/O and no clock of its own.
///
/// It dereferences to [`Sessions`], which connects, calls and replies. Its owner loops over:
///
/// 1. [`handle_datagram`](Self::handle_datagram), for each datagram that has come, and
///    [`handle_trouble`](Self::handle_trouble) for each error that the network has reported.
/// 2. [`handle_timeout`](Self::handle_timeout).
/// 3. [`poll_transmit`](Self::poll_transmit).
/// 4. A wait for the next datagram, until [`poll_deadline`](Self::poll_deadline) at the latest.
///
/// Any other order, or a step left out, can delay calls or make them fail. It cannot make one run
/// twice.
///
/// Each session has its own clone of the controller `C`, and its own [`Route`](super::Device::Route)
/// `R`.
pub struct Hub<H: Host, C = Builtin, R = SocketAddr> {
    sessions: Sessions<H>,
    flows: Flows<H, C, R>,
    /// What each session's controller is cloned from.
    pattern: C,
    cookies: Cookies<H>,
    credits: Credits,
    inbound: Inbound<H>,
    crowd: Crowd,
    probing: Probing<H>,
    sweep: Sweep<H>,
    turns: Turns<H>,
    closing: Closing<H>,
    streak: Streak,
    #[cfg(feature = "alloc")]
    security: Option<alloc::boxed::Box<protected::Security<R>>>,
    #[cfg(feature = "alloc")]
    max_handshakes: usize,
    /// Whether a datagram has come since the run queue was last looked at.
    has_read: bool,
    /// The value of the last `PATH_CHALLENGE`, and when it was sent.
    last_challenge: (u64, Instant),
    /// How long this host stood still, if it did so since the last timeout. Else zero.
    pause: Nanos,
    /// The totals of the sessions that have ended.
    retired: Counters,
}

impl<H: Host, R> Hub<H, Builtin, R> {
    /// A hub with Timely congestion control.
    ///
    /// `key` signs its cookies. It must be random and secret, and new for each hub: one that had
    /// an earlier hub's key would honour that hub's cookies, with no memory of their use.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn new(
        host: H,
        settings: &HubSettings,
        key: [u8; 16],
        now: Instant,
    ) -> Result<Self, HubSettingsError> {
        Self::with_controller(host, settings, key, now, Builtin::default())
    }
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// The same with any congestion controller.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn with_controller(
        host: H,
        settings: &HubSettings,
        key: [u8; 16],
        now: Instant,
        controller: C,
    ) -> Result<Self, HubSettingsError> {
        settings.validate::<H>()?;
        let offer = |feature, is_on| if is_on { feature } else { Features::NONE };
        let extensions = offer(Features::GRANTS, settings.grants && controller.takes_grants())
            .with(offer(Features::ECN, settings.ecn))
            .with(Features::MIGRATION)
            .with(Features::DEADLINES)
            .with(Features::HEADERS)
            .with(offer(Features::STREAMS, H::Storage::HAS_HEAP));
        Ok(Self {
            sessions: Sessions::new(host, settings, extensions, now),
            inbound: Inbound::new(settings, extensions.contains(Features::GRANTS)),
            flows: Flows::new(),
            pattern: controller,
            cookies: Cookies::new(key),
            crowd: Crowd::default(),
            probing: Probing::default(),
            credits: Credits::new(settings),
            sweep: Sweep::new(),
            turns: Turns::new(settings),
            closing: Closing::new(),
            streak: Streak::none(),
            #[cfg(feature = "alloc")]
            security: None,
            #[cfg(feature = "alloc")]
            max_handshakes: settings.max_handshakes,
            has_read: false,
            last_challenge: (0, now),
            pause: Nanos::ZERO,
            retired: Counters::default(),
        })
    }

    /// A session's congestion controller, unless the session has ended.
    pub fn controller(&self, session: SessionId) -> Option<&C> {
        self.sessions.table.get(session)?;
        Some(self.flows.get(session).map_or(&self.pattern, |flow| flow.connection.controller()))
    }

    #[cfg(test)]
    pub(crate) fn is_bypassed(&self, session: SessionId) -> bool {
        self.flows[session].connection.is_bypassed()
    }

    /// Goes on as if so many more packets had gone each way. The peer must skip as many.
    #[cfg(test)]
    pub(crate) fn skip_packets(&mut self, session: SessionId, count: u64) {
        self.flows[session].connection.skip_packets(count);
    }
}

impl<H: Host, C, R> Deref for Hub<H, C, R> {
    type Target = Sessions<H>;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref(&self) -> &Sessions<H> {
        &self.sessions
    }
}

impl<H: Host, C, R> DerefMut for Hub<H, C, R> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref_mut(&mut self) -> &mut Sessions<H> {
        &mut self.sessions
    }
}

impl<H: Host, C, R> core::fmt::Debug for Hub<H, C, R> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Hub").field("sessions", &self.len()).finish_non_exhaustive()
    }
}
