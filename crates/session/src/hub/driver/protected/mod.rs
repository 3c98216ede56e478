//! A hub whose sessions TLS protects. It opens no other.
//!
//! Nothing that anybody could forge reaches an open session. A datagram is decrypted here, and only
//! then read as a plain one would be.

mod control;
mod steps;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::panic::{RefUnwindSafe, UnwindSafe};

use packet_codec::wire::{self, Features, Flags, Header, Refusal, Token};
use rtt_clock::{Instant, Nanos};

use super::strangers::{RESET_LEN, send_once, send_reset};
use super::{Handled, Hub};
use crate::congestion::Controller;
use crate::hub::device::{Datagram, Device};
use crate::hub::error::Dropped;
use crate::hub::handshakes::Handshakes;
use crate::hub::host::{Host, Notice};
use crate::hub::ids::SessionId;
use crate::hub::sealer::write_proven_reset;
use crate::hub::sessions::Handler;
use crate::protection::{Protector, Unopened};

/// The size of a reset with its proof.
const PROVEN_RESET_LEN: usize = Header::LEN + 4 + 16 + wire::CRC_LEN;

/// What a hub keeps for TLS, besides each session's keys.
pub(super) struct Security<R> {
    protector: Protector,
    /// The address that the host is bound to.
    address: SocketAddr,
    pub(super) handshakes: Handshakes<R>,
    /// Where a datagram is decrypted, as the device only lends it.
    scratch: Vec<u8>,
    /// Until when no more plain peers are logged.
    quiet_until: Instant,
}

// A handshake is out of the table while it has its step, so a panic there only drops it.
impl<R: UnwindSafe> UnwindSafe for Security<R> {}
impl<R: RefUnwindSafe> RefUnwindSafe for Security<R> {}

impl<R> Security<R> {
    /// What proves that this hub holds no session whose datagrams come to `local` with `token`.
    ///
    /// It gives that to whoever sends such a datagram. The shard and the addresses are covered so
    /// that no other hub with the same key gives the proof for a session that lives here.
    fn reset_proof(&self, token: Token, shard: u8, local: Option<IpAddr>) -> [u8; 16] {
        let ip = match local.unwrap_or(self.address.ip()) {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let mut subject = [shard; 27];
        subject[..8].copy_from_slice(&token.0.to_le_bytes());
        subject[8..24].copy_from_slice(&ip.octets());
        subject[24..26].copy_from_slice(&self.address.port().to_le_bytes());
        self.protector.0.reset_proof(&subject)
    }
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Has TLS protect every session, in both directions. `address` is the one that the host is
    /// bound to. Datagrams then carry no CRC, as their tags catch more.
    ///
    /// # Panics
    /// If the hub has a session already.
    pub fn protect(&mut self, protector: Protector, address: SocketAddr) {
        assert!(self.is_empty(), "a hub must be protected before its first session");
        let settings = &mut self.sessions.settings;
        (settings.extensions, settings.crc) = (settings.extensions.with(Features::TLS), false);
        let (handshakes, (scratch, quiet_until)) =
            (Handshakes::new(self.max_handshakes), Default::default());
        self.security =
            Some(Box::new(Security { protector, address, handshakes, scratch, quiet_until }));
    }

    /// Logs one a second at most, as nothing has proved its address.
    pub(super) fn log_plain_peer(&mut self, peer: SocketAddr) {
        let now = self.sessions.now;
        if let Some(security) =
            self.security.as_mut().filter(|security| now >= security.quiet_until)
        {
            security.quiet_until = now + Nanos::from_secs(1);
            self.sessions.host().log(peer, Notice::Refused(Refusal::TlsRequired));
        }
    }

    #[inline(never)]
    pub(super) fn handle_protected(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        self.handle_time(datagram.arrival.now);
        let header = Header::peek(datagram.payload).ok_or(Dropped::Malformed)?;
        if header.flags.contains(Flags::CONTROL) {
            return self.handle_clear(datagram, device, handler).map(|()| Handled::default());
        } else if header.version != wire::VERSION {
            return Err(Dropped::Version);
        }
        let Some(id) = self.flows.find_recent(header.token) else {
            self.answer_stray(&header, datagram, device);
            return Err(Dropped::UnknownSession);
        };
        let Some(security) = &mut self.security else { return Err(Dropped::UnknownSession) };
        let mut scratch = core::mem::take(&mut security.scratch);
        scratch.clear();
        scratch.extend_from_slice(datagram.payload);
        let handled = self.open_and_read(id, &mut scratch, datagram, device, handler);
        self.security
            .iter_mut()
            .for_each(|security| security.scratch = core::mem::take(&mut scratch));
        handled
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn open_and_read(
        &mut self,
        id: SessionId,
        bytes: &mut [u8],
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Result<Handled, Dropped> {
        let flow = &mut self.flows[id];
        let is_in_handshake = flow.connection.max_datagram() == 0;
        let channel = flow.sealer.channel.as_mut().filter(|_| !is_in_handshake);
        let channel = channel.ok_or(Dropped::UnknownSession)?;
        let is_first = !channel.has_heard();
        let opened = channel.open(bytes, datagram.arrival.now).map_err(|why| match why {
            Unopened::Forged => Dropped::Forged,
            Unopened::Replayed => Dropped::Replayed,
        })?;
        // A copy from another address must not count as read, or whoever raced copies ahead of the
        // real datagrams would have those dropped. Only the newest can start a move (RFC 9000, 9.3).
        if self.sessions.table[id].is_from_peer(datagram.from) {
            channel.note_read(opened);
        } else if !opened.is_newest {
            return Err(Dropped::WrongAddress);
        }
        if is_first {
            self.end_handshake_of(id, device);
        }
        self.handle_plain(&Datagram { payload: &bytes[..opened.len], ..*datagram }, device, handler)
    }

    /// Tells the sender of a datagram that belongs to no session, within the rules for any stranger.
    #[cold]
    fn answer_stray(&self, header: &Header, datagram: &Datagram<'_>, device: &mut impl Device) {
        let (from, to, shard) =
            (*datagram.from, datagram.to.copied(), self.sessions.settings.shard);
        let is_long_enough = datagram.payload.len() >= PROVEN_RESET_LEN;
        match &self.security {
            _ if header.flags.level() > 0 || header.to_shard != shard => {}
            Some(security) if header.flags.contains(Flags::PROTECTED) && is_long_enough => {
                let proof = security.reset_proof(header.token, shard, to);
                send_once(device, from, to, |buffer| {
                    write_proven_reset(buffer, header, shard, proof)
                });
            }
            // Its sender had a plain session with this address, before a restart.
            _ if datagram.payload.len() >= RESET_LEN => {
                send_reset(from, to, header, shard, device);
            }
            _ => {}
        }
    }

    /// Goes on as if so many more datagrams had been sealed each way. The peer must skip as many.
    #[cfg(test)]
    pub(crate) fn skip_datagrams(&mut self, session: SessionId, count: u64) {
        self.flows[session].sealer.channel.iter_mut().for_each(|channel| channel.skip(count));
    }
}
