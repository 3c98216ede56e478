//! Datagrams that belong to no session: connects, confirmations, and strays.
//!
//! Until a cookie proves its address, a stranger costs no memory and draws no more than it sent.

use core::net::{IpAddr, SocketAddr};

use packet_codec::wire::{self, Features, Flags, Frame, Frames, Header, Hello, Refusal};

use super::Hub;
use super::flows::Origin;
use crate::congestion::Controller;
use crate::connection::Connection;
use crate::handshake::{write_refusal, write_reset};
use crate::hub::cookies::Spent;
use crate::hub::device::{Advice, Device};
use crate::hub::error::{ConnectError, Dropped};
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::sessions::{Event, Handler};
use crate::settings::{Grant, MIN_DATAGRAM, Settings};

/// The size of a reset, and of a refusal.
pub(super) const RESET_LEN: usize = Header::LEN + 4 + wire::CRC_LEN;
const REFUSAL_LEN: usize = RESET_LEN + 4;

/// A datagram that no session has claimed: its header, its addresses and its length.
#[derive(Clone, Copy)]
pub(super) struct Stranger {
    pub(super) header: Header,
    pub(super) from: SocketAddr,
    pub(super) to: Option<IpAddr>,
    pub(super) len: usize,
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Gives the session that the datagram is to be read by, if there now is one.
    #[cold]
    pub(super) fn handle_stranger(
        &mut self,
        stranger: Stranger,
        mut frames: Frames<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Option<SessionId>, Dropped> {
        let (stranger, header) = (&stranger, &stranger.header);
        let is_control = header.flags.contains(Flags::CONTROL);
        if is_control && !header.flags.contains(Flags::CRC) {
            return Err(Dropped::Crc);
        }
        let is_connect = is_control && header.to_shard == Header::ANY_SHARD;
        let first = frames.next().and_then(Result::ok);
        if header.version != wire::VERSION {
            // A refusal reads the same in every version.
            if is_control && matches!(first, Some(Frame::Refuse(Refusal::Version(_)))) {
                return self.flows.find(header.token).map(Some).ok_or(Dropped::Version);
            }
            if is_connect && stranger.len > REFUSAL_LEN {
                self.refuse(stranger, Refusal::Version(wire::VERSION), device);
            }
            return Err(Dropped::Version);
        }
        let is_for_this_shard = header.to_shard == self.sessions.settings.shard;
        match (first, self.cookies.spent(header.token)) {
            (Some(Frame::Connect(hello)), _) if is_connect => {
                self.challenge(stranger, &hello, device).map(|()| None)
            }
            // No stray is answered if the answer could start a loop, harm a session that is about
            // to open, or speak for another shard's session.
            _ if is_control || header.flags.level() > 0 || !is_for_this_shard => {
                Err(Dropped::UnknownSession)
            }
            (Some(Frame::Confirm(_)), Some(Spent::Refused(refusal))) => {
                self.refuse(stranger, refusal, device);
                Err(Dropped::BadCookie)
            }
            (Some(Frame::Confirm(hello)), None) => self.accept(stranger, &hello, device, handler),
            _ => {
                if stranger.len >= RESET_LEN {
                    send_reset(
                        stranger.from,
                        stranger.to,
                        header,
                        self.sessions.settings.shard,
                        device,
                    );
                }
                Err(Dropped::UnknownSession)
            }
        }
    }

    fn challenge(
        &mut self,
        stranger: &Stranger,
        connect: &Hello,
        device: &mut impl Device<Route = R>,
    ) -> Result<(), Dropped> {
        let (is_protected, features) =
            (self.sessions.settings.is_protected(), connect.parameters.features);
        let is_plain =
            (is_protected && !features.contains(Features::TLS)).then_some(Refusal::TlsRequired);
        if let Some(refusal) = is_plain.or_else(|| self.reason_to_refuse()) {
            #[cfg(feature = "alloc")]
            if is_plain.is_some() {
                self.log_plain_peer(stranger.from);
            }
            self.refuse(stranger, refusal, device);
            return Ok(());
        }
        // Under TLS the credit that counts comes with the handshake.
        let grant = if is_protected {
            Grant { credit: 0, fill_credit: 0 }
        } else {
            self.offer_credit(features)
        };
        let (sessions, from, mut outcome) = (&self.sessions, stranger.from, Ok(()));
        let (gate, settings, now) = (self.cookies.gate(), &sessions.settings, sessions.now);
        let Ok((mut route, most)) = find_route(device, (from, stranger.to), settings) else {
            return Ok(());
        };
        device.advise(&mut route, Advice::PeerIsSilent(true));
        let _ = device.send(&mut route, 0, |buffer| {
            // The challenge offers datagrams as long as its buffer.
            let most = most.min(buffer.len());
            let buffer = &mut buffer[..most];
            let len =
                gate.write_challenge(buffer, from, &stranger.header, connect, settings, grant, now);
            if len == 0 {
                outcome = Err(Dropped::Malformed);
            }
            len
        });
        outcome
    }

    /// What a new peer with these features may send before its first acknowledgement.
    pub(super) fn offer_credit(&mut self, peer: Features) -> Grant {
        let (is_scheduled, now) =
            (self.sessions.settings.shares(Features::GRANTS, peer), self.sessions.now);
        let grant = self.credits.offer(is_scheduled, now);
        if is_scheduled { self.inbound.first_credit(grant, now) } else { grant }
    }

    fn accept(
        &mut self,
        stranger: &Stranger,
        confirm: &Hello,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Option<SessionId>, Dropped> {
        let (peer, local, now) = (stranger.from, stranger.to, self.sessions.now);
        let header = &stranger.header;
        let needs_crc =
            self.sessions.settings.crc || confirm.parameters.features.contains(Features::CRC);
        if needs_crc && !header.flags.contains(Flags::CRC) {
            return Err(Dropped::Crc);
        }
        let Some(admitted) = self.cookies.admit(peer, header, confirm, now) else {
            send_reset(peer, local, header, self.sessions.settings.shard, device);
            return Err(Dropped::BadCookie);
        };
        let (route, max_datagram) = find_route(device, (peer, local), &self.sessions.settings)
            .map_err(|_| Dropped::WrongAddress)?;
        let issued = admitted.issued();
        let denied = || (!handler.accepts(peer)).then_some(Refusal::Denied);
        if let Some(refusal) = self.reason_to_refuse().or_else(denied) {
            self.sessions.host().log(peer, Notice::Refused(refusal));
            self.cookies.spend(header.token, issued, Spent::Refused(refusal), now);
            self.refuse(stranger, refusal, device);
            return Ok(None);
        }
        let (id, sessions) = (self.sessions.add(peer, true), &mut self.sessions);
        let (calls, controller) = (&mut sessions.table[id].calls, self.pattern.clone());
        let path = (&admitted, max_datagram);
        let connection = Connection::accept(calls, controller, &sessions.settings, path, now);
        self.credits.note_accepted();
        self.flows.insert(id, connection, route, Origin::Accepted);
        sessions.host().log(peer, Notice::Accepted);
        handler.on_event(sessions, Event::Accepted(id));
        Ok(Some(id))
    }

    pub(super) fn reason_to_refuse(&self) -> Option<Refusal> {
        self.sessions.check_room().err().map(|error| match error {
            ConnectError::ShuttingDown => Refusal::Closing,
            ConnectError::SessionLimit(limit) => Refusal::SessionLimit(limit as u32),
        })
    }

    fn refuse(&self, stranger: &Stranger, refusal: Refusal, device: &mut impl Device) {
        send_once(device, stranger.from, stranger.to, |buffer| {
            write_refusal(buffer, &stranger.header, self.sessions.settings.shard, refusal)
        });
    }
}

/// Tells a peer that the session which `header` names is not here.
pub(super) fn send_reset(
    peer: SocketAddr,
    local: Option<IpAddr>,
    header: &Header,
    shard: u8,
    device: &mut impl Device,
) {
    send_once(device, peer, local, |buffer| write_reset(buffer, header, shard));
}

/// A route that the protocol can work on and the longest datagram that it is known to take, or why
/// there is none.
pub(super) fn find_route<D: Device>(
    device: &mut D,
    (peer, local): (SocketAddr, Option<IpAddr>),
    settings: &Settings,
) -> Result<(D::Route, usize), &'static str> {
    let mut route = device.route(peer, local)?;
    let most = device.look_up(&mut route)?.min(device.max_datagram(&route));
    if most < MIN_DATAGRAM {
        return Err("the MTU leaves less than 512 bytes for a datagram: raise it");
    } else if most < MIN_DATAGRAM + settings.overhead() {
        return Err("the MTU leaves less than 534 bytes for a datagram under TLS: raise it");
    }
    Ok((route, most))
}

/// Sends a datagram to an unproven address, if it can go now. If not, the peer asks again.
pub(super) fn send_once(
    device: &mut impl Device,
    peer: SocketAddr,
    local: Option<IpAddr>,
    write: impl FnOnce(&mut [u8]) -> usize,
) {
    if let Ok(mut route) = device.route(peer, local) {
        device.advise(&mut route, Advice::PeerIsSilent(true));
        let _ = device.send(&mut route, 0, write);
    }
}
