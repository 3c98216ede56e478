//! The datagrams that follow the first of a burst from one peer, each with one message or fragment.
//!
//! The first has found the session, made it ready, asked for an `ACK` and shown that the peer lives.
//! Until the hub sends, or reads anything else, none of that needs doing again.

use core::net::SocketAddr;

use packet_codec::wire::{self, Flags, Frames, Header, Token};
use rtt_clock::Instant;

use super::Hub;
use super::flows::Flow;
use super::reader::Reader;
use crate::congestion::Controller;
use crate::hub::credit::Credits;
use crate::hub::device::{Datagram, Device};
use crate::hub::error::Dropped;
use crate::hub::host::Host;
use crate::hub::ids::SessionId;
use crate::hub::inbound::Inbound;
use crate::hub::sessions::Handler;
use crate::recovery::Arrival;

/// What the next datagram must share with the last to go on from it.
///
/// While `ends_at` is not zero, session `id` is live and ready, counts as busy, and owes an `ACK`.
pub(super) struct Streak {
    id: SessionId,
    token: Token,
    from: SocketAddr,
    now: Instant,
    /// The packet with this number is due an `ACK` before more is read.
    ends_at: u64,
}

impl Streak {
    pub(super) fn none() -> Self {
        let (id, token, now, ends_at) = Default::default();
        Self { id, token, from: SocketAddr::from(([0; 4], 0)), now, ends_at }
    }

    /// The streak that starts with a datagram which has just been read in full.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn after(
        id: SessionId,
        token: Token,
        datagram: &Datagram<'_>,
        ends_at: u64,
    ) -> Self {
        Self { id, token, from: *datagram.from, now: datagram.arrival.now, ends_at }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn end(&mut self) {
        self.ends_at = 0;
    }

    /// The number and the frames of a datagram that goes on from the last.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn admit<'a>(&self, datagram: &Datagram<'a>) -> Option<(u64, Frames<'a>)> {
        let Header { version, flags, token, number, .. } = Header::peek(datagram.payload)?;
        let goes_on = number < self.ends_at
            && (version, flags) == (wire::VERSION, Flags::TRACKED | Flags::ACK_NOW)
            && token == self.token
            && datagram.arrival.now == self.now
            && !datagram.arrival.is_marked
            && *datagram.from == self.from;
        goes_on.then(|| wire::parse(datagram.payload).ok())?.map(|(_, frames)| (number, frames))
    }
}

impl<H: Host, C: Controller, R> Hub<H, C, R> {
    /// Reads a datagram that continues the streak. For any other it changes nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn continue_streak(
        &mut self,
        datagram: &Datagram<'_>,
        device: &mut impl Device<Route = R>,
        handler: &mut impl Handler<H>,
    ) -> Option<Result<(), Dropped>> {
        let (number, frames) = self.streak.admit(datagram)?;
        let packet = (number, datagram.payload.len());
        let Some((whole, rest)) = frames.split_whole() else {
            return self.continue_with_fragment(packet, frames, &{ datagram.arrival }).map(Ok);
        };
        let (id, sessions, inbound) = (self.streak.id, &mut self.sessions, &mut self.inbound);
        let flow = self.flows.get_mut(id)?;
        if !(rest.is_empty() && flow.connection.expects(number)) {
            return None;
        }
        let mut reader = Reader { id, flow, sessions, inbound };
        let outcome = reader.handle_whole(&whole, device, handler);
        if outcome.is_ok() {
            count(reader.flow, (reader.inbound, &mut self.credits), packet, &datagram.arrival);
        }
        Some(outcome)
    }

    /// Takes only a fragment that follows on from the last, and does not end its message.
    #[inline(never)]
    fn continue_with_fragment(
        &mut self,
        packet @ (number, _): (u64, usize),
        frames: Frames<'_>,
        arrival: &Arrival,
    ) -> Option<()> {
        let (fragment, _) = frames.split_fragment().filter(|(_, rest)| rest.is_empty())?;
        let flow = self.flows.get_mut(self.streak.id)?;
        flow.connection.expects(number).then_some(())?;
        self.sessions.append_fragment(self.streak.id, &fragment)?;
        count(flow, (&mut self.inbound, &mut self.credits), packet, arrival);
        Some(())
    }
}

/// Notes that packet `number`, of `len` bytes, has been acted on.
#[cfg_attr(not(debug_assertions), inline(always))]
fn count<H: Host, R>(
    Flow { connection, claim, .. }: &mut Flow<H, impl Controller, R>,
    (inbound, credits): (&mut Inbound<H>, &mut Credits),
    (number, len): (u64, usize),
    arrival: &Arrival,
) {
    connection.end_follower(arrival);
    credits.note_counted();
    if inbound.must_note(connection, number, credits.busy()) {
        let packet = (Flags::TRACKED | Flags::ACK_NOW, number, len);
        inbound.note_arrival((connection, claim), packet, credits.busy(), *arrival);
    }
}
