//! What a hub is told when it is made.

use carousel_wheel::Rate;
use packet_codec::wire::Segment;

use super::host::{Host, StoreOf};
use super::storage::Tables;
use crate::settings::{Settings, SettingsError};

const MOST_BYTES: usize = usize::MAX / 4;
const MOST_ENTRIES: usize = 1 << 30;

/// A hub's limits. Start from [`for_host`](Self::for_host) and assign to the fields.
///
/// The budgets are bounds, not reservations. No session can take more than half of what the others
/// leave of one, so a greedy peer cannot starve them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HubSettings {
    /// What every session has. The hub sets `kept_reply_len` itself.
    pub session: Settings,
    /// How many sessions it holds. Default: 65,536.
    pub max_sessions: usize,
    /// How many TLS handshakes peers may have under way with it. Others wait. Default: 1024.
    pub max_handshakes: usize,
    /// How many slots all peers together may make it hold, besides four for each session. A call
    /// that needs one more is answered as overloaded. Default: 2,097,152.
    pub max_served_slots: usize,
    /// How many requests may be deferred at once; more are answered as overloaded. Default: 65,536.
    pub max_deferred: usize,
    /// How many bytes of requests may be held for sending, and as many again for serving. At least
    /// twice `max_message`. Default: 1 GiB.
    pub request_budget: usize,
    /// The same for replies. They are apart so that nested calls cannot deadlock.
    pub reply_budget: usize,
    /// How many bytes of a stream's messages may wait for its reader, besides one message. At least
    /// 64 KiB, which is also what a stream starts with. Default: 2 MiB.
    pub stream_window: usize,
    /// A hard limit on the messages that all sessions send, with their headers. Default: none.
    pub max_rate: Option<Rate>,
    /// How many full datagrams can wait for the host to read them. The busy peers share seven
    /// eighths of this as credit, but each gets at least two. Default: 64, which fits the receive buffer that Linux gives a new UDP socket.
    pub receive_datagrams: u32,
    /// How many datagrams of RC3 fill can wait besides. Default: 0, which refuses fill.
    pub fill_datagrams: u32,
    /// Whether fill waits in a queue of its own, where it cannot displace normal traffic, so that
    /// each peer may use all of it. Default: no.
    pub fill_is_isolated: bool,
    /// Whether sessions with peers that agree send ECN-capable packets, and react to marks.
    /// Default: yes.
    pub ecn: bool,
    /// Whether the hub and the peers that agree schedule each other. If not, credit only keeps
    /// the receive queues from overflowing. Default: yes.
    pub grants: bool,
    /// Whether the device joins datagrams into batches, and follows
    /// [`Advice::Batching`](super::Advice::Batching). Default: no.
    pub sends_batches: bool,
}

/// A setting that is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HubSettingsError {
    /// One of those that each session has.
    #[error(transparent)]
    Session(#[from] SettingsError),
    /// One of the hub's own.
    #[error("{name} must be from {least} to {most}")]
    OutOfRange {
        /// The field.
        name: &'static str,
        /// Its lowest value, given the other settings.
        least: usize,
        /// Its highest.
        most: usize,
    },
}

impl HubSettings {
    /// The defaults, cut to what the storage of `H` holds.
    pub fn for_host<H: Host>() -> Self {
        Self {
            session: Settings::default().fitted::<StoreOf<H>>(),
            max_sessions: H::Storage::SESSIONS.min(1 << 16),
            max_handshakes: 1024,
            max_served_slots: 1 << 21,
            max_deferred: 1 << 16,
            request_budget: MOST_BYTES.min(1 << 30),
            reply_budget: MOST_BYTES.min(1 << 30),
            stream_window: 2 << 20,
            max_rate: None,
            receive_datagrams: 64,
            fill_datagrams: 0,
            fill_is_isolated: false,
            ecn: true,
            grants: true,
            sends_batches: false,
        }
    }

    /// Checks the settings for use with `H`. Making a hub does so too.
    ///
    /// # Errors
    /// Names the first that is out of range.
    pub fn validate<H: Host>(&self) -> Result<(), HubSettingsError> {
        self.session.validate::<StoreOf<H>>()?;
        // A session may take only half of a budget, and must be able to use its own limits.
        let (slots, bytes) = (usize::from(self.session.slots), self.session.max_message as usize);
        let bounds = [
            ("max_sessions", self.max_sessions, 1, H::Storage::SESSIONS),
            ("max_handshakes", self.max_handshakes, 1, MOST_ENTRIES),
            ("max_served_slots", self.max_served_slots, 2 * slots, MOST_ENTRIES),
            ("max_deferred", self.max_deferred, 2, MOST_ENTRIES),
            ("request_budget", self.request_budget, 2 * bytes, MOST_BYTES),
            ("reply_budget", self.reply_budget, 2 * bytes, MOST_BYTES),
            ("stream_window", self.stream_window, Segment::FIRST_CREDIT as usize, MOST_ENTRIES),
        ];
        match bounds.into_iter().find(|&(_, value, least, most)| value < least || value > most) {
            Some((name, _, least, most)) => Err(HubSettingsError::OutOfRange { name, least, most }),
            None => Ok(()),
        }
    }
}
