//! An endpoint's settings.

use std::time::Duration;

use carousel_wheel::Rate;
use rc3_fill::Levels;
use rondo_session::SettingsError;
use rondo_session::hub::{HubSettings, HubSettingsError};
use rondo_session::protection::Protector;
use rondo_transport::Limits;

use crate::host::Host;

/// An endpoint's settings. Start from the default and assign to the fields.
///
/// The budgets are bounds, not reservations. No session can take more than half of what the others
/// leave of one, so a greedy peer cannot starve them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The longest request or reply, up to 1 GiB. The lower of two peers' limits holds.
    /// Default: 64 MiB.
    pub max_message: usize,
    /// How many calls a session may have open in each direction. A slot takes 160 bytes, from
    /// its first use until the session has been idle for a second. Default: 4096.
    pub slots: u16,
    /// How many sessions the endpoint holds. An idle one takes under 2 KiB. Default: 65,536.
    pub max_sessions: usize,
    /// How many slots all peers together may make this endpoint hold, besides four for each session.
    /// A call that needs one more is answered as overloaded. Default: 2,097,152.
    pub max_served_slots: usize,
    /// How many requests may be deferred at once, with the streams that peers have opened; more are
    /// answered as overloaded. This side can open as many streams. Default: 65,536.
    pub max_deferred: usize,
    /// How many bytes of requests may be held for sending, as many again for serving, and as many
    /// again of streams' unread messages. At least twice `max_message`. Default (`None`): 1 GiB, or four times `max_message` if that is more.
    pub request_budget: Option<usize>,
    /// The same for replies. They are apart so that nested calls cannot deadlock.
    pub reply_budget: Option<usize>,
    /// How many bytes of a stream's messages may wait for its reader, besides one message. A stream
    /// starts with 64 KiB, and gets this once its reader has taken half of that. It should cover a
    /// round trip at the stream's rate. Default: 2 MiB.
    pub stream_window: usize,
    /// How long a peer may be silent while calls are open, or while connecting. A peer that does
    /// not poll is silent. Default: 2 s.
    pub peer_timeout: Duration,
    /// How long a peer may be silent otherwise. An idle session exchanges two small packets four
    /// times in this period. Default: 60 s.
    pub idle_timeout: Duration,
    /// Whether a datagram carries all the messages that wait for its session. It never waits for
    /// more, so this costs no latency. Default: yes.
    pub pack: bool,
    /// Whether datagrams carry a CRC32C, which catches what the UDP checksum misses. It is on for
    /// a session if either side asks. Default: no.
    pub crc: bool,
    /// Whether receivers schedule their own links, with peers that agree: shortest message first.
    /// If not, congestion control alone shares them out. Default: yes.
    pub grants: bool,
    /// Whether busy sessions send ECN-capable packets, to peers that report marks. Turn it off
    /// only for a network that drops such packets. Default: yes.
    pub ecn: bool,
    /// Sends RC3 fill at these levels, to peers whose transport takes it. Default: off, because it
    /// is harmless only where the network honours priorities.
    pub rc3: Option<Levels>,
    /// A hard limit on the messages that the whole endpoint sends, with their headers.
    /// Default: none.
    pub max_rate: Option<Rate>,
    /// The same for each session. Default: none.
    pub session_max_rate: Option<Rate>,
    /// Has TLS protect every session, in both directions: `Some(tls.into())`, for a `Tls` of the crate
    /// `rondo-tls`. The endpoint then opens no plain session. Default: none.
    pub tls: Option<Protector>,
    /// How many TLS handshakes peers may have under way with it. Others wait. Each holds two flights
    /// of up to 26 KiB, and the state of the TLS library. Default: 1024.
    pub max_handshakes: usize,
    /// How [`Endpoint::wait`](crate::Endpoint::wait) passes idle time. Default: adaptively.
    pub wait: Wait,
}

/// How an endpoint passes idle time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// Never sleep: the lowest latency, for a whole core.
    Spin,
    /// Sleep at once.
    Sleep,
    /// Spin for 200 µs after the last message, then sleep.
    #[default]
    Adaptive,
}

impl Default for Config {
    fn default() -> Self {
        let hub @ HubSettings { session, .. } = HubSettings::for_host::<Host>();
        Self {
            max_message: session.max_message as usize,
            slots: session.slots,
            max_sessions: hub.max_sessions,
            max_served_slots: hub.max_served_slots,
            max_deferred: hub.max_deferred,
            request_budget: None,
            reply_budget: None,
            stream_window: hub.stream_window,
            peer_timeout: session.peer_timeout.into(),
            idle_timeout: session.idle_timeout.into(),
            pack: session.pack,
            crc: session.crc,
            grants: hub.grants,
            ecn: hub.ecn,
            rc3: None,
            max_rate: None,
            session_max_rate: None,
            tls: None,
            max_handshakes: hub.max_handshakes,
            wait: Wait::default(),
        }
    }
}

/// A setting that is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// One of those that each session has.
    #[error(transparent)]
    Session(#[from] SettingsError),
    /// One of the endpoint's bounds.
    #[error("{name} must be from {least} to {most}")]
    #[non_exhaustive]
    OutOfRange {
        /// The field.
        name: &'static str,
        /// Its lowest value, given the other settings.
        least: usize,
        /// Its highest.
        most: usize,
    },
}

impl ConfigError {
    pub(crate) fn of(error: HubSettingsError) -> Self {
        match error {
            HubSettingsError::Session(error) => Self::Session(error),
            HubSettingsError::OutOfRange { name, least, most } => {
                Self::OutOfRange { name, least, most }
            }
        }
    }
}

impl Config {
    /// Checks every setting. Making an endpoint does so too.
    ///
    /// # Errors
    /// Names the first that is out of range.
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.hub_settings(&Limits::new(0)).validate::<Host>().map_err(ConfigError::of)
    }

    pub(crate) fn hub_settings(&self, limits: &Limits) -> HubSettings {
        let mut hub = HubSettings::for_host::<Host>();
        let default_budget = hub.request_budget.max(self.max_message.saturating_mul(4));
        hub.max_sessions = self.max_sessions;
        hub.max_handshakes = self.max_handshakes;
        hub.max_served_slots = self.max_served_slots;
        hub.max_deferred = self.max_deferred;
        hub.request_budget = self.request_budget.unwrap_or(default_budget);
        hub.reply_budget = self.reply_budget.unwrap_or(default_budget);
        hub.stream_window = self.stream_window;
        hub.max_rate = self.max_rate;
        (hub.grants, hub.ecn) = (self.grants, self.ecn);
        hub.receive_datagrams = limits.receive_datagrams;
        hub.fill_datagrams = limits.fill_datagrams;
        hub.fill_is_isolated = limits.fill_is_isolated;
        hub.sends_batches = limits.sends_batches;

        let session = &mut hub.session;
        session.max_message = u32::try_from(self.max_message).unwrap_or(u32::MAX);
        session.slots = self.slots;
        session.peer_timeout = self.peer_timeout.into();
        session.idle_timeout = self.idle_timeout.into();
        session.pack = self.pack;
        session.crc = self.crc;
        session.rc3 = self.rc3;
        session.max_rate = self.session_max_rate;
        session.link_rate = limits.link_bits_per_second.map(Rate::from_bits_per_second);
        session.shard = limits.shard;
        hub
    }
}
