//! rustls's QUIC handshake, a message at a time.
//!
//! A flight is a 16-bit length, so many bytes of what QUIC would put in Initial packets, and then
//! what it would put in Handshake packets. That part is sealed as one packet, with the handshake key.
//!
//! A step reads one message. A chain and a signature are then verified in different polls, and calls
//! are answered between them.

use std::net::SocketAddr;

use rondo_session::protection::{self, Progress, Secured, TlsFailure};
use rustls::quic::{Connection, KeyChange, PacketKey, Space};

use crate::error::failure_of;
use crate::flight::{check_chain, first_message};
use crate::keys::Keys;
use crate::names::identity_of;

pub(crate) struct Handshake {
    connection: Connection,
    peer: SocketAddr,
    /// Each side has one sealed flight. Its key is dropped with its one use, so no nonce repeats.
    sealing: Option<Box<dyn PacketKey>>,
    opening: Option<Box<dyn PacketKey>>,
    has_handshake_keys: bool,
    /// A server has these a flight before it has authenticated its client.
    keys: Option<Keys>,
    update_after: u64,
    /// What is left of the peer's present flight, and what there is so far of the answer.
    unread: Vec<u8>,
    unsent: Messages,
}

/// The messages that this side is to send, by how they are protected.
#[derive(Default)]
struct Messages {
    clear: Vec<u8>,
    secret: Vec<u8>,
}

impl Handshake {
    pub(crate) fn new(connection: Connection, peer: SocketAddr, update_after: u64) -> Self {
        let (sealing, opening, has_handshake_keys, keys, unread, unsent) = Default::default();
        Self {
            connection,
            peer,
            sealing,
            opening,
            has_handshake_keys,
            keys,
            update_after,
            unread,
            unsent,
        }
    }

    /// Reads a flight's hello, if it has one, and decrypts the messages after that.
    fn begin_flight(&mut self, flight: &[u8]) -> Result<(), TlsFailure> {
        let (len, rest) = flight.split_first_chunk().ok_or(TlsFailure::Invalid)?;
        let (clear, sealed) =
            rest.split_at_checked(u16::from_le_bytes(*len).into()).ok_or(TlsFailure::Invalid)?;
        // Only a hello may come in the clear (RFC 9001, 4.1.3).
        let is_in_order = match self.has_handshake_keys {
            false => first_message(clear) == Some(clear),
            true => clear.is_empty() && !sealed.is_empty(),
        };
        if !is_in_order {
            return Err(TlsFailure::Invalid);
        } else if !clear.is_empty() {
            self.read(clear, Space::Initial)?;
        }
        if !sealed.is_empty() {
            let (key, mut sealed) =
                (self.opening.take().ok_or(TlsFailure::Invalid)?, sealed.to_vec());
            let messages =
                key.decrypt_in_place(0, &[], &mut sealed).map_err(|_| TlsFailure::Invalid)?;
            check_chain(messages)?;
            self.unread = messages.into();
        }
        Ok(())
    }

    fn read_next_message(&mut self) -> Result<(), TlsFailure> {
        let len = first_message(&self.unread).ok_or(TlsFailure::Invalid)?.len();
        let rest = self.unread.split_off(len);
        let message = std::mem::replace(&mut self.unread, rest);
        self.read(&message, Space::Handshake)
    }

    fn read(&mut self, message: &[u8], space: Space) -> Result<(), TlsFailure> {
        self.connection.read_hs_in_space(message, space).map_err(|error| {
            tracing::info!(peer = %self.peer, %error, "the TLS handshake failed");
            failure_of(&error)
        })?;
        self.collect();
        Ok(())
    }

    /// Takes what rustls has to send, and the keys that it has made.
    fn collect(&mut self) {
        while self.keys.is_none() {
            let Messages { clear, secret } = &mut self.unsent;
            let messages = if self.has_handshake_keys { secret } else { clear };
            match self.connection.write_hs(messages) {
                Some(KeyChange::Handshake { keys }) => {
                    (self.sealing, self.opening) =
                        (Some(keys.local.packet), Some(keys.remote.packet));
                    self.has_handshake_keys = true;
                }
                Some(KeyChange::OneRtt { keys, next }) => {
                    self.keys = Some(Keys::new(keys, next, self.update_after))
                }
                None => return,
            }
        }
    }

    fn write_flight(&mut self, flight: &mut Vec<u8>) -> Result<(), TlsFailure> {
        let Messages { clear, mut secret } = std::mem::take(&mut self.unsent);
        flight.extend(u16::try_from(clear.len()).map_err(|_| TlsFailure::TooLong)?.to_le_bytes());
        flight.extend(clear);
        if !secret.is_empty() {
            let key = self.sealing.take().ok_or(TlsFailure::Invalid)?;
            let tag = key.encrypt_in_place(0, &[], &mut secret).map_err(|_| TlsFailure::Invalid)?;
            flight.extend(secret.iter().chain(tag.as_ref()));
        }
        Ok(())
    }
}

impl protection::Handshake for Handshake {
    fn step(&mut self, flight: &[u8], answer: &mut Vec<u8>) -> Result<Progress, TlsFailure> {
        // A client's hello is ready before anything has been read.
        self.collect();
        if !self.unread.is_empty() {
            self.read_next_message()?;
        } else if self.unsent.clear.is_empty() {
            self.begin_flight(flight)?;
        }
        if !self.unread.is_empty() {
            return Ok(Progress::Partial);
        }
        let is_stuck = self.unsent.clear.is_empty() && self.unsent.secret.is_empty();
        self.write_flight(answer)?;
        if self.connection.is_handshaking() {
            // A flight that draws no answer was incomplete, and no more of it will come.
            return if is_stuck { Err(TlsFailure::Invalid) } else { Ok(Progress::Answered) };
        }
        let keys = self.keys.take().ok_or(TlsFailure::Invalid)?;
        let parameters = self.connection.quic_transport_parameters().ok_or(TlsFailure::Invalid)?;
        let identity = identity_of(self.connection.peer_certificates().unwrap_or_default());
        Ok(Progress::Secured(Secured::new(Box::new(keys), identity, parameters.into())))
    }
}
