//! The receiving half.

mod direct_lane;
mod lane;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use rondo_transport::steering::SHARD_OFFSET;
use rondo_transport::{Datagram, Instant, Nanos, Receive, Report};
use rtt_clock::{Clock, ForeignClock};
use socket2::Socket;

pub(crate) use self::direct_lane::DirectLane;
use self::lane::{BURST_MESSAGES, Got, Lane};
use crate::direct::{Ends, Streak};
use crate::errors;
use crate::group::Group;
use crate::handoff::{Item, Parcel};
use crate::ports::PortBeingRead;
use crate::sys::{Inbox, Incoming};

/// Holds any datagram or GRO batch. The excess starts each slot in a different cache set.
const SLOT_LEN: usize = (64 << 10) + 320;

/// The receiving half of a [`UdpTransport`](crate::UdpTransport).
pub struct UdpRx {
    reader: Reader,
    pub(crate) main: Lane,
    pub(crate) fill: Option<Lane>,
    pub(crate) direct: Option<DirectLane>,
    /// Those of fresh ports, and side sockets, each with its port.
    extras: Vec<(u8, Lane)>,
    being_read: PortBeingRead,
    pub(crate) streak: Streak,
    /// Errors that have reached other shards, and are about this one's datagrams.
    pub(crate) handed_reports: Vec<Report>,
}

impl UdpRx {
    pub(crate) fn new(group: &Arc<Group>, shard: usize, being_read: PortBeingRead) -> Self {
        let (main, fill) = group.sockets_of(shard);
        Self {
            reader: Reader {
                inbox: Inbox::new(BURST_MESSAGES, SLOT_LEN),
                clock: Clock::new(),
                calendar: ForeignClock::nanoseconds(),
                malformed: 0,
                not_handed: 0,
                may_have_errors: false,
                group: group.clone(),
                shard,
            },
            main: Lane::new(main),
            fill: fill.map(Lane::new),
            direct: None,
            extras: Vec::new(),
            being_read,
            streak: Streak::default(),
            handed_reports: Vec::new(),
        }
    }

    pub(crate) fn malformed(&self) -> u64 {
        self.reader.malformed
    }

    /// How many datagrams were for another shard, whose inbox was full.
    pub(crate) fn not_handed(&self) -> u64 {
        self.reader.not_handed
    }

    /// Whether a socket's error queue may hold something.
    #[inline]
    pub(crate) fn may_have_errors(&mut self) -> &mut bool {
        &mut self.reader.may_have_errors
    }

    /// Reads these sockets from now on, besides the transport's own.
    pub(crate) fn set_extras<'a>(
        &mut self,
        sockets: impl Iterator<Item = (u8, &'a Arc<Socket>)> + Clone,
    ) {
        let reads = |lane: &Lane, socket| Arc::ptr_eq(socket, &lane.socket);
        self.extras.retain(|(_, lane)| sockets.clone().any(|(_, socket)| reads(lane, socket)));
        for (port, socket) in sockets {
            if !self.extras.iter().any(|(_, lane)| reads(lane, socket)) {
                self.extras.push((port, Lane::new(socket)));
            }
        }
    }

    pub(crate) fn lanes(&mut self) -> impl Iterator<Item = &mut Lane> {
        let direct = self.direct.as_mut().map(|direct| &mut direct.lane);
        [Some(&mut self.main), direct, self.fill.as_mut()]
            .into_iter()
            .flatten()
            .chain(self.extras.iter_mut().map(|(_, lane)| lane))
    }

    /// `deliver` is called indirectly so that it is compiled once: next to a system call that is free.
    fn read_lanes(&mut self, deliver: &mut dyn FnMut(&Datagram<'_>)) -> bool {
        if self.reader.group.handoffs[self.reader.shard].has_items() {
            self.read_handoff(deliver);
        }
        let Self { reader, main, fill, direct, extras, being_read, streak, .. } = self;
        let now = reader.clock.now();
        // When both are quiet, spin on the one that was heard last.
        let direct = direct.as_mut().filter(|DirectLane { lane, .. }| {
            !lane.is_quiet(now) || lane.silence(now) <= main.silence(now)
        });
        let mut emptied = true;
        // The main socket goes first, since it may hold datagrams from before the peer was connected.
        if direct.is_none() || !main.is_quiet(now) {
            let mut is_prompt = main.is_lively(now);
            let note = |message: &Incoming<'_>| {
                streak.note(Ends { peer: message.from, local: message.notes.to }, is_prompt);
                is_prompt = true;
            };
            emptied &= reader.read(main, now, note, deliver);
        }
        if let Some(direct) = direct {
            emptied &= direct.read(reader, now, deliver);
        }
        for (port, extra) in extras.iter_mut().filter(|(_, extra)| !extra.is_quiet(now)) {
            being_read.set(*port);
            emptied &= reader.read(extra, now, |_| {}, deliver);
            being_read.set(0);
        }
        match fill {
            Some(fill) if emptied && !fill.is_quiet(now) => reader.read(fill, now, |_| {}, deliver),
            _ => emptied,
        }
    }

    #[cold]
    fn read_handoff(&mut self, deliver: &mut dyn FnMut(&Datagram<'_>)) {
        for item in self.reader.group.handoffs[self.reader.shard].take() {
            match item {
                Item::Datagram(parcel) => deliver(&parcel.open()),
                Item::Report(report) => {
                    self.handed_reports.push(report);
                    self.reader.may_have_errors = true;
                }
            }
        }
    }
}

impl Receive for UdpRx {
    #[inline]
    fn receive(&mut self, mut deliver: impl FnMut(&Datagram<'_>)) -> bool {
        self.read_lanes(&mut deliver)
    }
}

struct Reader {
    inbox: Inbox,
    clock: Clock,
    /// The kernel stamps packets by `CLOCK_REALTIME`.
    calendar: ForeignClock,
    malformed: u64,
    not_handed: u64,
    may_have_errors: bool,
    group: Arc<Group>,
    shard: usize,
}

impl Reader {
    /// Reads one burst, and says whether that emptied the socket.
    fn read(
        &mut self,
        lane: &mut Lane,
        now: Instant,
        mut note: impl FnMut(&Incoming<'_>),
        deliver: &mut dyn FnMut(&Datagram<'_>),
    ) -> bool {
        let asked = lane.burst(now);
        let count = match self.inbox.read(&lane.socket, asked) {
            Ok(count) => count,
            Err(error) => return lane.note(now, None, self.is_empty_after(&error)),
        };
        // A message that was spun for has not waited, and reading the clocks would delay it.
        let read_at = (!lane.was_just_empty(now)).then(|| self.read_clocks());
        let mut longest = 0;
        for index in 0..count {
            let Some(message) = self.inbox.message(index) else {
                self.malformed += 1;
                continue;
            };
            longest = longest.max(message.bytes.len());
            self.malformed += u64::from(message.truncated);
            note(&message);
            let arrival =
                read_at.and_then(|now| self.calendar.convert(message.notes.unix_nanos?, now));
            if self.group.handoffs.len() == 1 || message.notes.segment.is_none() {
                deliver_segments(&message, arrival, deliver);
                continue;
            }
            deliver_segments(&message, arrival, &mut |datagram| match self
                .group
                .other_shard(datagram.payload.get(SHARD_OFFSET), self.shard)
            {
                Some(other) => {
                    self.not_handed += u64::from(!other.push(Item::Datagram(Parcel::of(datagram))))
                }
                None => deliver(datagram),
            });
        }
        lane.note(now, Some(Got { count, longest }), count < asked)
    }

    /// Datagrams may wait behind ICMP's word on something sent earlier. After any other error the
    /// socket counts as empty, so that no caller spins on it.
    #[inline]
    fn is_empty_after(&mut self, error: &io::Error) -> bool {
        let is_from_icmp = errors::may_be_from_icmp(error);
        self.may_have_errors |= is_from_icmp;
        !is_from_icmp
    }

    /// Done for every burst: until a step of the calendar is seen, timestamps would be off by it.
    fn read_clocks(&mut self) -> Instant {
        let before = self.clock.now();
        let since_epoch = Nanos::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let after = self.clock.now();
        self.calendar.observe(before, since_epoch.as_nanos(), after);
        after
    }
}

#[inline]
fn deliver_segments(
    message: &Incoming<'_>,
    timestamp: Option<Instant>,
    deliver: &mut dyn FnMut(&Datagram<'_>),
) {
    let mut datagram = Datagram::new(message.bytes, message.from);
    (datagram.to, datagram.timestamp) = (message.notes.to, timestamp);
    datagram.is_marked = message.notes.is_marked();
    match message.notes.segment {
        Some(size @ 1..) => {
            for payload in message.bytes.chunks(size) {
                if payload.len() == size || !message.truncated {
                    datagram.payload = payload;
                    deliver(&datagram);
                }
            }
        }
        _ if message.truncated => {}
        _ => deliver(&datagram),
    }
}
