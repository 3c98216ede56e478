//! The memory of used cookies, on which at-most-once execution rests across sessions.

use core::net::SocketAddr;

use packet_codec::wire::{Header, Hello, Refusal, Token};
use rtt_clock::Instant;

use super::host::{Host, MapOf, QueueOf};
use super::storage::{Map, Queue, Tables};
use crate::handshake::{Admitted, COOKIE_LIFETIME, Gate};

/// How many spent cookies are remembered, where the storage holds so many.
const REMEMBERED: usize = 1 << 16;

/// What a cookie was used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spent {
    /// It opened a session, which has ended.
    Ended,
    /// Its session was refused. The peer takes it that nothing ran, so every copy of the
    /// confirmation must be refused too.
    Refused(Refusal),
}

/// A gate, and the cookies that it would still honour although they have been used.
///
/// A used cookie is a live session's token, or is in `spent`, or has been voided by the gate.
pub(super) struct Cookies<H: Host> {
    gate: Gate,
    spent: MapOf<H, Token, Spent>,
    /// The keys of `spent`, the first spent first, and when each was made.
    order: QueueOf<H, (Token, Instant)>,
}

impl<H: Host> Cookies<H> {
    pub(super) fn new(key: [u8; 16]) -> Self {
        Self { gate: Gate::new(key), spent: Default::default(), order: Default::default() }
    }

    pub(super) fn gate(&self) -> &Gate {
        &self.gate
    }

    pub(super) fn nonce(&mut self) -> Token {
        self.gate.nonce()
    }

    pub(super) fn spent(&self, token: Token) -> Option<Spent> {
        self.spent.get(&token).copied()
    }

    /// Checks a confirmation whose token names no live session. If it passes, the token must go
    /// to a new session or be [spent](Self::spend).
    pub(super) fn admit(
        &self,
        from: SocketAddr,
        header: &Header,
        confirm: &Hello,
        now: Instant,
    ) -> Option<Admitted> {
        self.gate.admit(from, header, confirm, now).filter(|_| self.spent(header.token).is_none())
    }

    /// Remembers a used cookie for as long as the gate would honour it. To make room, the gate
    /// voids the one that was spent first, and with it all that were made earlier.
    pub(super) fn spend(&mut self, token: Token, issued: Instant, how: Spent, now: Instant) {
        while let Some(&(oldest, issued)) = self.order.front()
            && (self.order.len() >= REMEMBERED.min(H::Storage::SESSIONS)
                || now - issued >= COOKIE_LIFETIME)
        {
            self.order.pop_front();
            self.spent.remove(&oldest);
            self.gate.retire(issued);
        }
        self.order.push_back((token, issued));
        self.spent.insert(token, how);
    }
}
