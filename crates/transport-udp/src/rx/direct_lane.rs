//! The connected socket, which stays bare for as long as its peer sends one datagram at a time.
//!
//! Timestamps cost 3% of a loopback round trip, and GRO needs `recvmsg`, which costs 6%. Neither
//! tells anything about a lone datagram that is read as it arrives. A bare read does not show the
//! ECN field either, so now and then a full one looks whether the peer has begun to use that.

use rondo_transport::{Datagram, Instant, Nanos};

use super::Reader;
use super::lane::{Got, Lane};
use crate::direct::{Direct, Ends};
use crate::sys::Incoming;
use crate::{UdpConfig, socket};

/// A read of this many datagrams at once shows that GRO would pay.
const CROWD: usize = 4;
/// After a gap of this length between reads, a datagram's wait is worth knowing.
const PAUSE: Nanos = Nanos::from_micros(20);
/// This many datagrams read as they arrive show that the pauses are over.
const PROMPT_READS: u32 = 16;
/// One datagram in so many is read in full, to see its ECN field.
const BARE_READS: u8 = 16;

pub(crate) struct DirectLane {
    pub(crate) lane: Lane,
    /// Set while GRO is off and only this peer can be heard, so that a plain `recv` says enough.
    only_from: Option<Ends>,
    wants_gro: bool,
    wants_timestamps: bool,
    /// Timestamps are on while this is above zero.
    prompt_reads_to_go: u32,
    read_at: Instant,
    /// How many more datagrams may be read bare. It stays zero while the peer uses ECN.
    bare_reads_left: u8,
}

impl DirectLane {
    pub(crate) fn new(direct: &Direct, config: &UdpConfig) -> Self {
        Self {
            lane: Lane::new(&direct.socket),
            only_from: Some(direct.ends),
            wants_gro: config.gro,
            wants_timestamps: config.timestamps,
            prompt_reads_to_go: 0,
            read_at: Instant::ZERO,
            bare_reads_left: 0,
        }
    }

    /// Ends the bare reads for good.
    pub(crate) fn forget_peer(&mut self) {
        self.only_from = None;
        self.start_timestamps();
    }

    /// The main socket keeps the kernel stamping every packet, so this covers those already queued.
    fn start_timestamps(&mut self) {
        if self.wants_timestamps {
            if self.prompt_reads_to_go == 0 {
                socket::set_timestamps(&self.lane.socket, true);
            }
            self.prompt_reads_to_go = PROMPT_READS;
        }
    }

    /// Reads one burst, and says whether that emptied the socket.
    #[inline]
    pub(super) fn read(
        &mut self,
        reader: &mut Reader,
        now: Instant,
        deliver: &mut dyn FnMut(&Datagram<'_>),
    ) -> bool {
        if now - std::mem::replace(&mut self.read_at, now) > PAUSE {
            self.start_timestamps();
        }
        let is_bare = self.bare_reads_left > 0 && self.lane.was_just_empty(now);
        let Some(ends) = self.only_from.filter(|_| is_bare) else {
            let mut count = 0;
            let note = |message: &Incoming<'_>| {
                count += 1;
                self.bare_reads_left = if message.notes.uses_ecn() { 0 } else { BARE_READS - 1 };
            };
            let emptied = reader.read(&mut self.lane, now, note, deliver);
            if count >= CROWD {
                self.start_timestamps();
                if std::mem::take(&mut self.wants_gro) && socket::enable_gro(&self.lane.socket) {
                    self.forget_peer();
                }
            }
            return emptied;
        };
        let payload = match reader.inbox.read_bare(&self.lane.socket) {
            Ok(payload) => payload,
            Err(error) => return self.lane.note(now, None, reader.is_empty_after(&error)),
        };
        let mut datagram = Datagram::new(payload, ends.peer);
        datagram.to = ends.local;
        deliver(&datagram);
        self.bare_reads_left -= 1;
        if self.prompt_reads_to_go == 1 {
            socket::set_timestamps(&self.lane.socket, false);
        }
        self.prompt_reads_to_go = self.prompt_reads_to_go.saturating_sub(1);
        self.lane.note(now, Some(Got { count: 1, longest: payload.len() }), false)
    }
}
