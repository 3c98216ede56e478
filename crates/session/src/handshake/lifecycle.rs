//! The phases of a session, and the datagrams that move it from one to the next.

use packet_codec::wire::{
    self, Features, Flags, Frame, Header, Hello, Parameters, TlsFailure, Token, Writer,
};
use rtt_clock::Instant;

use super::close_reason::CloseReason;
use super::gate::{Admitted, COOKIE_LIFETIME, is_usable};
use crate::settings::{Grant, MAX_DATAGRAM, MIN_DATAGRAM, Settings};
use crate::storage::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The initiator repeats `CONNECT` until it gets a cookie.
    Connecting,
    /// In place of `Confirming` under TLS: the hub runs the handshake, and no data leaves.
    Securing,
    /// The initiator sends data, with `CONFIRM` in every datagram, until the acceptor is heard.
    Confirming,
    Open,
    /// This side repeats `CLOSE` until the peer answers with `RESET`.
    Closing,
    Closed,
}

/// What a control frame did.
pub(crate) enum Control {
    /// It brought the cookie, in answer to the `CONNECT` that left at `sent_at`.
    Challenged {
        peer: Parameters,
        sent_at: Instant,
    },
    /// It ends the session.
    Ends(CloseReason),
    Ignored,
    /// It makes no sense in this phase.
    Invalid,
}

/// A session's phase, and the framing that its handshake agreed on.
///
/// The phase only moves forwards, and the first reason for closing is the one that stays.
pub(crate) struct Lifecycle<S: Store> {
    phase: Phase,
    initiator: bool,
    crc: bool,
    shard: u8,
    peer_shard: u8,
    /// The largest datagram to send. Until the handshake has ended, the largest to offer.
    max_datagram: u16,
    /// What outgoing datagrams bear.
    token: Token,
    /// What the initiator repeats, from its first `CONNECT` until the session is open.
    hello: Option<S::Boxed<Hello>>,
    /// Meaningful from `Phase::Closing` on.
    reason: CloseReason,
}

/// The initiator's part in a TLS handshake.
#[cfg(feature = "alloc")]
impl<S: Store> Lifecycle<S> {
    /// What echoes the cookie.
    pub(crate) fn confirmation(&self) -> Option<Hello> {
        self.hello.as_deref().copied()
    }

    /// The handshake has told of the session's own token.
    pub(crate) fn set_token(&mut self, token: Token) {
        self.token = token;
    }

    /// It has ended on both sides. `max_datagram` leaves room for the protection.
    pub(crate) fn secured(&mut self, peer_shard: u8, max_datagram: usize) {
        self.peer_shard = peer_shard;
        self.set_max_datagram(max_datagram);
        self.confirmed();
    }
}

impl<S: Store> Lifecycle<S> {
    pub(crate) fn connect(settings: &Settings, nonce: Token) -> Self {
        Self {
            phase: Phase::Connecting,
            initiator: true,
            crc: settings.crc,
            shard: settings.shard,
            peer_shard: Header::ANY_SHARD,
            max_datagram: MAX_DATAGRAM as u16,
            token: nonce,
            hello: None,
            reason: CloseReason::Closed,
        }
    }

    pub(crate) fn accept(settings: &Settings, admitted: &Admitted, max_datagram: usize) -> Self {
        let mut lifecycle = Self {
            phase: Phase::Open,
            initiator: false,
            peer_shard: admitted.peer_shard,
            ..Self::connect(settings, admitted.token.reversed())
        };
        lifecycle.agree(admitted.parameters(), max_datagram);
        lifecycle
    }

    fn agree(&mut self, peer: Parameters, max_datagram: usize) {
        self.crc |= peer.features.contains(Features::CRC);
        self.set_max_datagram(max_datagram.min(peer.max_datagram.into()));
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_initiator(&self) -> bool {
        self.initiator
    }

    /// The endpoint behind the peer's address, or `ANY_SHARD` until it has answered.
    pub(crate) fn peer_shard(&self) -> u8 {
        self.peer_shard
    }

    /// Whether every datagram must have a CRC.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_crc(&self) -> bool {
        self.crc
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn max_datagram(&self) -> usize {
        self.max_datagram.into()
    }

    pub(crate) fn set_max_datagram(&mut self, len: usize) {
        self.max_datagram = len.clamp(MIN_DATAGRAM, MAX_DATAGRAM) as u16;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn receive_token(&self) -> Token {
        self.token.reversed()
    }

    /// Meaningful from `Phase::Closing` on.
    pub(crate) fn reason(&self) -> CloseReason {
        self.reason
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn closed(&self) -> Option<CloseReason> {
        (self.phase == Phase::Closed).then_some(self.reason)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn header(&self, flags: Flags, number: u64) -> Header {
        Header {
            version: wire::VERSION,
            flags,
            to_shard: self.peer_shard,
            from_shard: self.shard,
            token: self.token,
            number,
        }
    }

    /// Starts a datagram in `buffer`, no longer than the peer takes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn writer<'a>(&self, buffer: &'a mut [u8]) -> Writer<'a> {
        let most = buffer.len().min(self.max_datagram());
        Writer::new(&mut buffer[..most], self.crc)
    }

    /// Starts a datagram that is to be padded to `len` bytes, whatever the path is known to take.
    pub(crate) fn writer_of<'a>(&self, len: usize, buffer: &'a mut [u8]) -> Writer<'a> {
        let len = len.min(buffer.len());
        Writer::new(&mut buffer[..len], self.crc)
    }

    /// The length of a datagram that holds a `PATH_CHALLENGE`, or its response.
    pub(crate) fn path_challenge_len(&self) -> usize {
        Header::LEN + Frame::PATH_CHALLENGE_LEN + if self.crc { wire::CRC_LEN } else { 0 }
    }

    #[cold]
    pub(crate) fn write_connect(
        &mut self,
        buffer: &mut [u8],
        settings: &Settings,
        grant: Grant,
        now: Instant,
    ) -> usize {
        // The cookie covers these limits, so every attempt must state the same ones.
        let hello = self.hello.get_or_insert_default();
        if hello.parameters.max_datagram == 0 {
            hello.parameters =
                settings.parameters(buffer.len().min(self.max_datagram.into()), grant);
        }
        let connect = Frame::Connect(**hello);
        // The challenge echoes the packet number, so a time in it dates the attempt that is answered.
        Writer::single(buffer, &self.header(Flags::CONTROL | Flags::CRC, now.as_nanos()), &connect)
    }

    /// Adds the `CONFIRM` frame, for as long as the acceptor may not have opened its end.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn write_confirm(&self, writer: &mut Writer<'_>) {
        if self.phase == Phase::Confirming
            && let Some(hello) = self.hello.as_deref()
        {
            writer.push(&Frame::Confirm(*hello));
        }
    }

    #[cold]
    pub(crate) fn write_close(&self, buffer: &mut [u8], number: u64) -> usize {
        // A peer challenges a new address only with as many bytes as have come from it.
        let mut writer = self.writer_of(self.path_challenge_len(), buffer);
        writer.push(&Frame::Close(self.reason.to_code()));
        writer.pad();
        writer.finish(&self.header(Flags::NONE, number))
    }

    /// Reads a frame of a control datagram.
    pub(crate) fn handle_control(
        &mut self,
        header: &Header,
        frame: &Frame<'_>,
        now: Instant,
    ) -> Control {
        match (*frame, self.phase) {
            (Frame::Challenge(challenge), Phase::Connecting)
                if is_usable(&challenge.parameters) =>
            {
                let sent_at = Instant::from_nanos(header.number);
                // A challenge that lay unread for long may hold a cookie that has expired.
                if now - sent_at > COOKIE_LIFETIME / 4 {
                    return Control::Ignored;
                }
                let Some(own) = self.hello.as_deref_mut() else { return Control::Invalid };
                (own.secret, own.issued) = (self.token.0, challenge.issued);
                let Parameters { features, max_datagram, .. } = own.parameters;
                let wants_tls = features.contains(Features::TLS);
                if wants_tls && !challenge.parameters.features.contains(Features::TLS) {
                    return Control::Ends(CloseReason::Tls(TlsFailure::PeerIsPlain));
                }
                (self.token, self.peer_shard) = (Token(challenge.secret), header.from_shard);
                if wants_tls {
                    // Anybody could have changed these limits. The handshake brings them again.
                    self.phase = Phase::Securing;
                } else {
                    self.phase = Phase::Confirming;
                    self.agree(challenge.parameters, max_datagram.into());
                }
                Control::Challenged { peer: challenge.parameters, sent_at }
            }
            (Frame::Refuse(refusal), Phase::Connecting | Phase::Securing | Phase::Confirming) => {
                Control::Ends(CloseReason::Refused(refusal))
            }
            (Frame::Reset, Phase::Securing | Phase::Confirming | Phase::Open | Phase::Closing) => {
                Control::Ends(CloseReason::Reset)
            }
            _ => Control::Invalid,
        }
    }

    /// The acceptor has sent a datagram of the session, so its end is open.
    #[cold]
    pub(crate) fn confirmed(&mut self) {
        (self.phase, self.hello) = (Phase::Open, None);
    }

    /// Starts to close, and says whether a `CLOSE` is now to be sent. None is before the cookie
    /// has come, as the acceptor holds nothing until then, nor without the keys to seal it.
    pub(crate) fn begin_closing(&mut self, reason: CloseReason) -> bool {
        match self.phase {
            Phase::Connecting | Phase::Securing => self.end(reason),
            Phase::Confirming | Phase::Open => {
                (self.phase, self.reason) = (Phase::Closing, reason);
                return true;
            }
            Phase::Closing | Phase::Closed => {}
        }
        false
    }

    /// Ends the session with no word to the peer.
    pub(crate) fn end(&mut self, reason: CloseReason) {
        if !matches!(self.phase, Phase::Closing | Phase::Closed) {
            self.reason = reason;
        }
        self.phase = Phase::Closed;
    }
}
