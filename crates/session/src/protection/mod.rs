//! Encrypted and authenticated sessions: what a [`Hub`](crate::hub::Hub) needs of a TLS library.
//!
//! The library does all the cryptography, behind three traits that follow RFC 9001's split between
//! TLS and QUIC. This crate carries the handshake's flights, numbers the datagrams, drops replays,
//! and decides when keys change. `rondo-tls` implements the traits with rustls.

mod channel;
mod exchange;
mod identity;
mod replay;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::panic::{RefUnwindSafe, UnwindSafe};

pub use packet_codec::wire::TlsFailure;

pub(crate) use self::channel::{Channel, NOTE_LEN, Unopened, longest_unsealed};
pub(crate) use self::exchange::Exchange;
pub use self::identity::Identity;

/// One side's certificates and trust, from which handshakes start.
///
/// `parameters` are the hub's own bytes. The handshake must authenticate them, must keep the
/// acceptor's secret, and gives them to the peer in [`Secured`].
pub trait Protection: Send + Sync {
    /// Starts the initiator's side. Its first step is given an empty flight.
    ///
    /// # Errors
    /// If this side cannot connect.
    fn connect(
        &self,
        peer: SocketAddr,
        parameters: &[u8],
    ) -> Result<Box<dyn Handshake>, TlsFailure>;

    /// Starts the acceptor's side.
    ///
    /// # Errors
    /// If this side cannot accept.
    fn accept(&self, peer: SocketAddr, parameters: &[u8])
    -> Result<Box<dyn Handshake>, TlsFailure>;

    /// A keyed hash of `subject`. If its key outlasts a restart, peers notice that restart at once.
    /// It is asked for each stray datagram, so it must be quick.
    fn reset_proof(&self, subject: &[u8]) -> [u8; 16];
}

/// One side of a handshake, in which the two take turns and the initiator ends first.
pub trait Handshake: Send + Sync {
    /// Works on the peer's `flight`, which it is given again and again until it has appended this
    /// side's next to `answer`. Calls wait during a step, so each should be short.
    ///
    /// # Errors
    /// If the handshake has failed.
    fn step(&mut self, flight: &[u8], answer: &mut Vec<u8>) -> Result<Progress, TlsFailure>;
}

/// How far a step has come with a flight.
#[non_exhaustive]
pub enum Progress {
    /// It has done a part of the work.
    Partial,
    /// Another thread has the work, and has not finished.
    Offloaded,
    /// It has answered, and needs another flight.
    Answered,
    /// It has answered for the last time, and the peer has been authenticated.
    Secured(Secured),
}

/// What a handshake ends with.
#[non_exhaustive]
pub struct Secured {
    /// The session's keys.
    pub keys: Box<dyn PacketKeys>,
    /// Who the peer has proved to be.
    pub identity: Identity,
    /// The peer's `parameters`.
    pub parameters: Vec<u8>,
}

impl Secured {
    /// Puts the three together.
    pub fn new(keys: Box<dyn PacketKeys>, identity: Identity, parameters: Vec<u8>) -> Self {
        Self { keys, identity, parameters }
    }
}

/// The keys of a session, in both directions (RFC 9001, sections 5 and 6).
pub trait PacketKeys: Send + Sync {
    /// Encrypts `payload` in place with the current key, and gives the tag. No `number` is given
    /// twice. `None` means that the datagram must not be sent.
    fn seal(&mut self, number: u64, header: &[u8], payload: &mut [u8]) -> Option<[u8; 16]>;

    /// Decrypts `sealed`, which ends with its tag, in place. Says whether it is authentic. It should
    /// take as long with a key that has been discarded.
    fn open(&self, phase: KeyPhase, number: u64, header: &[u8], sealed: &mut [u8]) -> bool;

    /// The header protection for a datagram to send, of whose first byte the low five bits count.
    fn sealing_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]>;

    /// The same for one that has come.
    fn opening_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]>;

    /// Moves on to the next keys in both directions, and keeps the last one for opening.
    fn update(&mut self);

    /// Drops that one.
    fn discard_previous(&mut self);

    /// How far the keys may be used.
    fn limits(&self) -> KeyLimits;
}

/// Which key opens a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPhase {
    /// The one before the last update.
    Previous,
    /// The one in use.
    Current,
    /// The one after the next update.
    Next,
}

/// A cipher's limits, in datagrams (RFC 9001, 6.6).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyLimits {
    /// After so many with one key, the keys are updated.
    pub update_after: u64,
    /// No more are ever sealed with one key.
    pub confidentiality: u64,
    /// After so many forgeries, over all its keys, a session opens no more.
    pub integrity: u64,
}

impl KeyLimits {
    /// These limits, with updates at half of the first, which leaves the peer time to follow.
    pub fn new(confidentiality: u64, integrity: u64) -> Self {
        Self { update_after: confidentiality / 2, confidentiality, integrity }
    }
}

/// A [`Protection`] that endpoints share.
#[derive(Clone)]
pub struct Protector(pub(crate) Arc<dyn Protection>);

impl<P: Protection + 'static> From<P> for Protector {
    fn from(protection: P) -> Self {
        Self(Arc::new(protection))
    }
}

// It is `Sync`, so whatever it changes lies behind a lock or is atomic.
impl UnwindSafe for Protector {}
impl RefUnwindSafe for Protector {}

impl core::fmt::Debug for Protector {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Protector").finish_non_exhaustive()
    }
}
