//! What a session is told when it is made.

use carousel_wheel::Rate;
use packet_codec::wire::{Features, Parameters};
use rc3_fill::Levels;
use rtt_clock::Nanos;

use crate::storage::Store;

/// The smallest datagram limit that a session works with.
pub const MIN_DATAGRAM: usize = 512;
/// The largest datagram that a session sends.
pub const MAX_DATAGRAM: usize = 16_384;

/// The Ethernet, IPv4 and UDP headers of a datagram. IPv6 adds 20 bytes, which windows and rates
/// leave out.
pub(crate) const WIRE_OVERHEAD: u32 = 42;

/// What packet protection adds to a datagram: a byte of flags, a tag, and a masked number. A
/// connection counts the datagram without it.
pub(crate) const PROTECTION_OVERHEAD: usize = 22;

/// An acceptor that is short of room drops a TLS handshake which has made no progress for this long.
pub(crate) const HANDSHAKE_STALL: Nanos = Nanos::from_secs(1);

/// A session's limits and options. Check them once with [`validate`](Self::validate).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The longest message in either direction. Default: 64 MiB.
    pub max_message: u32,
    /// How many calls may be open at once in each direction. Default: 4096.
    pub slots: u16,
    /// How long the peer may be silent while calls are open. Default: 2 s.
    pub peer_timeout: Nanos,
    /// How long it may be silent otherwise. Default: 60 s.
    pub idle_timeout: Nanos,
    /// Whether a datagram carries several messages. Default: yes.
    pub pack: bool,
    /// Whether to ask for a CRC32C on every datagram. Default: no.
    pub crc: bool,
    /// The levels at which to send RC3 fill, if at all. Default: none.
    pub rc3: Option<Levels>,
    /// A hard limit on what the session sends, headers and fill included. Default: none.
    pub max_rate: Option<Rate>,
    /// The speed of the local link, where it is known.
    pub link_rate: Option<Rate>,
    /// Replies up to this long cost the host nothing to keep until their slot is reused, so it need
    /// not be told when they are acknowledged. Default: 0.
    pub kept_reply_len: u16,
    /// Which of the endpoints behind the local address this is. Default: 0.
    pub shard: u8,
    /// The extensions that the host takes part in. Only a hub has any.
    pub(crate) extensions: Features,
    /// Whether the host's device joins datagrams into batches, and can be told not to.
    pub(crate) sends_batches: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_message: 64 << 20,
            slots: 4096,
            peer_timeout: Nanos::from_secs(2),
            idle_timeout: Nanos::from_secs(60),
            pack: true,
            crc: false,
            rc3: None,
            max_rate: None,
            link_rate: None,
            kept_reply_len: 0,
            shard: 0,
            extensions: Features::NONE,
            sends_batches: false,
        }
    }
}

/// A setting that is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// `max_message` is over what the storage can describe.
    #[error("max_message must be at most {0} bytes")]
    MaxMessage(u32),
    /// `slots` is zero, or over what the storage holds.
    #[error("slots must be from 1 to {0}")]
    Slots(usize),
    /// `peer_timeout` is too short.
    #[error("peer_timeout must be at least 1 ms")]
    PeerTimeout,
    /// `idle_timeout` is below `peer_timeout`, or too long to tell the peer.
    #[error("idle_timeout must be at least peer_timeout, and at most 49 days")]
    IdleTimeout,
}

impl Settings {
    /// Checks the settings for use with the storage `S`.
    ///
    /// # Errors
    /// Names the first setting that is out of range.
    pub fn validate<S: Store>(&self) -> Result<(), SettingsError> {
        if self.max_message > S::MAX_MESSAGE {
            Err(SettingsError::MaxMessage(S::MAX_MESSAGE))
        } else if self.slots == 0 || self.slots > most_slots::<S>() {
            Err(SettingsError::Slots(most_slots::<S>().into()))
        } else if self.peer_timeout < Nanos::from_millis(1) {
            Err(SettingsError::PeerTimeout)
        } else if self.idle_timeout < self.peer_timeout
            || self.idle_timeout > Nanos::from_millis(u32::MAX.into())
        {
            Err(SettingsError::IdleTimeout)
        } else {
            Ok(())
        }
    }

    /// Cuts the limits to what `S` holds, so that unchecked settings cannot overrun a table.
    pub(crate) fn fitted<S: Store>(mut self) -> Self {
        self.max_message = self.max_message.min(S::MAX_MESSAGE);
        self.slots = self.slots.min(most_slots::<S>());
        // Settings may have been copied from a hub's.
        (self.extensions, self.sends_batches) = (Features::NONE, false);
        self
    }

    /// Whether both this side and a peer that has these features take part in an extension.
    pub(crate) fn shares(&self, extension: Features, peer: Features) -> bool {
        self.extensions.contains(extension) && peer.contains(extension)
    }

    pub(crate) fn is_protected(&self) -> bool {
        self.extensions.contains(Features::TLS)
    }

    /// How much longer each datagram of a session is on the wire than as it is written.
    pub(crate) fn overhead(&self) -> usize {
        if self.is_protected() { PROTECTION_OVERHEAD } else { 0 }
    }

    /// What the handshake tells the peer.
    pub(crate) fn parameters(&self, max_datagram: usize, grant: Grant) -> Parameters {
        Parameters {
            features: self.extensions.with(if self.crc { Features::CRC } else { Features::NONE }),
            max_message: self.max_message,
            idle_timeout_millis: u32::try_from(self.idle_timeout.as_nanos() / 1_000_000)
                .unwrap_or(u32::MAX),
            slots: self.slots,
            max_datagram: max_datagram.min(MAX_DATAGRAM) as u16,
            credit: grant.credit,
            fill_credit: grant.fill_credit,
        }
    }
}

/// A send queue can hold every slot of both sides at once.
fn most_slots<S: Store>() -> u16 {
    u16::try_from(S::ENTRIES / 2).unwrap_or(u16::MAX)
}

/// The peer's share of this host's receive queues, in packets. The host may change it at any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// For normal packets. The peer takes zero as one.
    pub credit: u16,
    /// For RC3 fill. Zero refuses it.
    pub fill_credit: u16,
}
