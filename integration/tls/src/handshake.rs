//! rustls's QUIC handshake, a flight at a time.
//!
//! A flight is a 16-bit length, so many bytes of what QUIC would put in Initial packets, and then
//! what it would put in Handshake packets. That part is sealed as one packet, with the handshake key.

use std::net::SocketAddr;

use rondo_session::protection::{self, Secured, TlsFailure};
use rustls::quic::{Connection, KeyChange, PacketKey, Space};

use crate::error::failure_of;
use crate::flight::{check_chain, is_one_message};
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
}

/// The messages that this side is to send, by how they are protected.
#[derive(Default)]
struct Messages {
    clear: Vec<u8>,
    secret: Vec<u8>,
}

impl Handshake {
    pub(crate) fn new(connection: Connection, peer: SocketAddr, update_after: u64) -> Self {
        let (sealing, opening, has_handshake_keys, keys) = Default::default();
        Self { connection, peer, sealing, opening, has_handshake_keys, keys, update_after }
    }

    fn read_flight(&mut self, flight: &[u8], answer: &mut Messages) -> Result<(), TlsFailure> {
        let (len, rest) = flight.split_first_chunk().ok_or(TlsFailure::Invalid)?;
        let (clear, sealed) =
            rest.split_at_checked(u16::from_le_bytes(*len).into()).ok_or(TlsFailure::Invalid)?;
        // Only a hello may come in the clear (RFC 9001, 4.1.3).
        let is_in_order = match self.has_handshake_keys {
            false => is_one_message(clear),
            true => clear.is_empty() && !sealed.is_empty(),
        };
        if !is_in_order {
            return Err(TlsFailure::Invalid);
        } else if !clear.is_empty() {
            self.read(clear, Space::Initial, answer)?;
        }
        if !sealed.is_empty() {
            let (key, mut sealed) =
                (self.opening.take().ok_or(TlsFailure::Invalid)?, sealed.to_vec());
            let messages =
                key.decrypt_in_place(0, &[], &mut sealed).map_err(|_| TlsFailure::Invalid)?;
            check_chain(messages)?;
            self.read(messages, Space::Handshake, answer)?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        messages: &[u8],
        space: Space,
        answer: &mut Messages,
    ) -> Result<(), TlsFailure> {
        self.connection.read_hs_in_space(messages, space).map_err(|error| {
            tracing::info!(peer = %self.peer, %error, "the TLS handshake failed");
            failure_of(&error)
        })?;
        self.collect(answer);
        Ok(())
    }

    /// Takes what rustls has to send, and the keys that it has made.
    fn collect(&mut self, answer: &mut Messages) {
        while self.keys.is_none() {
            let messages =
                if self.has_handshake_keys { &mut answer.secret } else { &mut answer.clear };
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

    fn write_flight(
        &mut self,
        Messages { clear, mut secret }: Messages,
        flight: &mut Vec<u8>,
    ) -> Result<(), TlsFailure> {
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
    fn step(&mut self, flight: &[u8], answer: &mut Vec<u8>) -> Result<Option<Secured>, TlsFailure> {
        // A client's hello is ready before anything has been read.
        let mut messages = Messages::default();
        self.collect(&mut messages);
        if messages.clear.is_empty() {
            self.read_flight(flight, &mut messages)?;
        }
        let is_stuck = messages.clear.is_empty() && messages.secret.is_empty();
        self.write_flight(messages, answer)?;
        if self.connection.is_handshaking() {
            // A flight that draws no answer was incomplete, and no more of it will come.
            return if is_stuck { Err(TlsFailure::Invalid) } else { Ok(None) };
        }
        let keys = self.keys.take().ok_or(TlsFailure::Invalid)?;
        let parameters = self.connection.quic_transport_parameters().ok_or(TlsFailure::Invalid)?;
        let identity = identity_of(self.connection.peer_certificates().unwrap_or_default());
        Ok(Some(Secured::new(Box::new(keys), identity, parameters.into())))
    }
}
