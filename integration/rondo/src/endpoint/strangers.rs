//! Datagrams that belong to no session: connects, confirmations, and strays.
//!
//! Until a cookie proves its address, a stranger costs no memory and draws no more than it sent.

use std::net::{IpAddr, SocketAddr};

use packet_codec::wire::{self, Features, Flags, Frame, Frames, Header, Hello, Refusal};
use rondo_session::congestion::Controller;
use rondo_session::{MIN_DATAGRAM, Session, write_refusal, write_reset};
use rondo_transport::{Datagram, Priority, Transmit};

use super::Driver;
use crate::connection::Connection;
use crate::context::mark_ready;
use crate::table::Known;
use crate::{App, DropReason, Event, SessionId};

/// The size of a reset, and of a refusal.
const RESET_LEN: usize = Header::LEN + 4 + wire::CRC_LEN;
const REFUSAL_LEN: usize = RESET_LEN + 4;

impl<X: Transmit, C: Controller> Driver<X, C> {
    /// Gives the session that the datagram is to be read by, if there now is one.
    #[cold]
    pub(super) fn meet_stranger(
        &mut self,
        tx: &mut X,
        datagram: Datagram<'_>,
        header: Header,
        mut frames: Frames<'_>,
        app: &mut impl App,
    ) -> Option<SessionId> {
        // They come by value, so that the hot path need not keep them in memory.
        let (datagram, header, known) = (&datagram, &header, self.cx.table.find(header.token));
        let is_control = header.flags.contains(Flags::CONTROL);
        if is_control && !header.flags.contains(Flags::CRC) {
            self.drops.count(DropReason::Crc);
            return None;
        }
        let is_connect = is_control && header.to_shard == Header::ANY_SHARD;
        let reason = match (frames.next().and_then(Result::ok), known) {
            // A refusal reads the same in every version.
            (Some(Frame::Refuse(Refusal::Version(_))), Some(Known::Live(id))) if is_control => {
                return Some(id);
            }
            _ if header.version != wire::VERSION => {
                if is_connect && datagram.payload.len() > REFUSAL_LEN {
                    self.refuse(tx, datagram, header, Refusal::Version(wire::VERSION));
                }
                DropReason::Version
            }
            (Some(Frame::Connect(hello)), _) if is_connect => {
                self.challenge(tx, datagram, header, &hello);
                return None;
            }
            // No stray is answered if the answer could start a loop, harm a session that is about
            // to open, or speak for another shard's session.
            _ if is_control || header.flags.level() > 0 || header.to_shard != self.limits.shard => {
                DropReason::UnknownSession
            }
            (Some(Frame::Confirm(_)), Some(Known::Spent(Some(refusal)))) => {
                self.refuse(tx, datagram, header, refusal);
                DropReason::BadCookie
            }
            (Some(Frame::Confirm(hello)), None) => {
                match self.accept(tx, datagram, header, &hello, app) {
                    Ok(id) => return id,
                    Err(reason) => reason,
                }
            }
            _ => {
                if datagram.payload.len() >= RESET_LEN {
                    self.reset(tx, datagram.from, datagram.to, header);
                }
                DropReason::UnknownSession
            }
        };
        self.drops.count(reason);
        None
    }

    fn challenge(&mut self, tx: &mut X, datagram: &Datagram<'_>, header: &Header, hello: &Hello) {
        if let Some(refusal) = self.reason_to_refuse() {
            return self.refuse(tx, datagram, header, refusal);
        }
        let (cx, grant) = (&self.cx, self.credits.offer(self.cx.now));
        send_once(tx, datagram.from, datagram.to, |buffer| {
            let len = cx.gate.write_challenge(
                buffer,
                datagram.from,
                header,
                hello,
                &cx.settings,
                grant,
                cx.now,
            );
            if len == 0 {
                self.drops.count(DropReason::Malformed);
            }
            len
        });
    }

    fn accept(
        &mut self,
        tx: &mut X,
        datagram: &Datagram<'_>,
        header: &Header,
        hello: &Hello,
        app: &mut impl App,
    ) -> Result<Option<SessionId>, DropReason> {
        let needs_crc = self.cx.settings.crc || hello.parameters.features.contains(Features::CRC);
        if needs_crc && !header.flags.contains(Flags::CRC) {
            return Err(DropReason::Crc);
        }
        let Some(admitted) = self.cx.gate.admit(datagram.from, header, hello, self.cx.now) else {
            self.reset(tx, datagram.from, datagram.to, header);
            return Err(DropReason::BadCookie);
        };
        let route = tx.route(datagram.from, datagram.to).map_err(|_| DropReason::WrongAddress)?;
        let denied = || (!app.accepts(datagram.from)).then_some(Refusal::Denied);
        if let Some(refusal) = self.reason_to_refuse().or_else(denied) {
            tracing::info!(peer = %datagram.from, %refusal, "refusing a session");
            // The peer takes it that nothing ran, so a copy of this datagram must be refused too.
            let cx = &mut self.cx;
            cx.table.spend(header.token, admitted.issued(), Some(refusal), &mut cx.gate, cx.now);
            self.refuse(tx, datagram, header, refusal);
            return Ok(None);
        }
        let (mut controller, max_datagram) = (self.controller.clone(), tx.max_datagram(&route));
        let session = Session::accept(
            &self.cx.settings,
            &admitted,
            max_datagram,
            self.cx.now,
            &mut controller,
        );
        let mut connection = Connection::new(session, datagram.from);
        (connection.local, connection.announced) = (datagram.to, true);
        connection.cookie_issued = Some(admitted.issued());
        let id = self.cx.table.insert(connection);
        self.link(id, route, controller);
        mark_ready(&mut self.cx.ready, id, &mut self.cx.table[id]);
        tracing::debug!(peer = %datagram.from, "accepted");
        app.on_event(&mut self.cx, Event::Accepted(id));
        Ok(Some(id))
    }

    fn reason_to_refuse(&self) -> Option<Refusal> {
        if self.cx.shutting_down {
            return Some(Refusal::Closing);
        }
        let limit = self.cx.max_sessions;
        (self.cx.table.len() >= limit).then_some(Refusal::SessionLimit(limit as u32))
    }

    fn refuse(&self, tx: &mut X, datagram: &Datagram<'_>, header: &Header, refusal: Refusal) {
        send_once(tx, datagram.from, datagram.to, |buffer| {
            write_refusal(buffer, header, self.limits.shard, refusal)
        });
    }

    pub(super) fn reset(
        &self,
        tx: &mut X,
        peer: SocketAddr,
        local: Option<IpAddr>,
        header: &Header,
    ) {
        send_once(tx, peer, local, |buffer| write_reset(buffer, header, self.limits.shard));
    }
}

/// Sends a datagram if it can go now. If not, the peer asks again.
fn send_once(
    tx: &mut impl Transmit,
    peer: SocketAddr,
    local: Option<IpAddr>,
    write: impl FnOnce(&mut [u8]) -> usize,
) {
    if let Ok(mut route) = tx.route(peer, local)
        && tx.max_datagram(&route) >= MIN_DATAGRAM
    {
        let _ = tx.send(&mut route, Priority::NORMAL, write);
    }
}
