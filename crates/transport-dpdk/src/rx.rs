//! The receiving half.

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use packet_codec::net::{Content, IcmpError, MacAddr};
use rondo_transport::steering::{self, ANY_SHARD, SHARD_OFFSET, SOURCE_SHARD_OFFSET};
use rondo_transport::{Counters, Datagram, Receive, Report, Trouble};
use rtt_clock::Clock;

use crate::classify::{Class, Classifier, open_usual};
use crate::driver::{BURST, Burst, Frame, RxQueue};
use crate::port::Shared;
use crate::timestamps::Timestamps;
use crate::{Steering, shard};

/// The receiving half of a [`DpdkTransport`](crate::DpdkTransport).
pub struct DpdkRx {
    /// The frames last fetched. They are freed by the next fetch, in the same call to the driver.
    burst: Burst,
    /// Set while a burst that was fetched early is still to be delivered: whether it left nothing
    /// behind, as far as that can still be said.
    fetched: Option<bool>,
    /// Whether frames have moved since `wait` last looked.
    pub(crate) was_busy: bool,
    /// The port's queue, if it has only one and only this shard.
    own: Option<RxQueue>,
    /// Which of the port's queues is looked at next.
    turn: usize,
    shard: usize,
    header_len: usize,
    classifier: Classifier,
    timestamps: Option<Timestamps>,
    pub(crate) rare: Rare,
}

/// What deals with the frames that are off the fast path.
pub(crate) struct Rare {
    shared: Arc<Shared>,
    clock: Clock,
    pub(crate) counters: Counters,
    reported_unfinished: bool,
}

impl DpdkRx {
    pub(crate) fn new(shared: Arc<Shared>, shard: usize) -> Self {
        let own = match (&shared.shards[..], &shared.rx_queues[..]) {
            ([_], [queue]) => queue.lock().take(),
            _ => None,
        };
        Self {
            burst: Burst::new(),
            fetched: None,
            was_busy: false,
            own,
            turn: 0,
            shard,
            header_len: shared.interface.header_len(),
            classifier: Classifier::new(shared.interface.clone()),
            timestamps: Timestamps::new(&shared.device),
            rare: Rare {
                shared,
                clock: Clock::new(),
                counters: Counters::default(),
                reported_unfinished: false,
            },
        }
    }

    /// Whether a frame has arrived. It is kept for the next `receive`.
    pub(crate) fn peek(&mut self) -> bool {
        if self.fetched.is_none() {
            self.fetch();
            self.fetched = (!self.burst.is_empty()).then_some(false);
        }
        self.fetched.is_some()
    }

    /// Refills `burst`, and says whether that left nothing behind.
    #[inline]
    fn fetch(&mut self) -> bool {
        let emptied = match &mut self.own {
            Some(queue) => {
                queue.receive(&mut self.burst);
                self.burst.len() < BURST
            }
            None => self.fetch_shared(),
        };
        if self.rare.shared.shards[self.shard].inbox.is_empty() {
            emptied
        } else {
            self.fetch_inbox() && emptied
        }
    }

    #[inline(never)]
    fn fetch_inbox(&mut self) -> bool {
        let inbox = &self.rare.shared.shards[self.shard].inbox;
        self.burst.extend(std::iter::from_fn(|| inbox.pop()).take(BURST));
        inbox.is_empty()
    }

    /// Polls the queues that fall to this shard, until one has frames. Those are its own, and the
    /// ones that no open shard owns.
    #[inline(never)]
    fn fetch_shared(&mut self) -> bool {
        let shared = &*self.rare.shared;
        let (queues, shards) = (shared.rx_queues.len(), shared.shards.len());
        let mut emptied = true;
        for _ in 0..queues {
            self.turn = if self.turn + 1 < queues { self.turn + 1 } else { 0 };
            let is_home =
                self.turn == self.shard || queues < shards && self.turn == self.shard % queues;
            if !is_home && shared.shards.get(self.turn).is_some_and(shard::Shard::is_open) {
                continue;
            }
            let Some(mut queue) = shared.rx_queues[self.turn].try_lock() else { continue };
            let Some(queue) = queue.as_mut() else { continue };
            queue.receive(&mut self.burst);
            if self.burst.is_empty() {
                continue;
            }
            emptied = self.burst.len() < BURST && queues <= shards;
            self.was_busy = true;
            // Where shards take turns on a queue, even our own frames go by the inbox, or they
            // could overtake those that another shard has put there.
            let keeps_order = is_home && queues >= shards || shards == 1;
            let lands_here =
                (shared.settings.steering == Steering::Rss && is_home).then_some(self.shard);
            for frame in self.burst.take() {
                let target = self.classifier.peek(frame.bytes()).map(|(from, payload)| {
                    (
                        shard::choose(&shared.shards, from, payload, lands_here),
                        steering::priority(payload),
                    )
                });
                match target.filter(|&(shard, _)| shard != self.shard || !keeps_order) {
                    Some((shard, priority)) => {
                        let taken = shared.shards[shard].offer(frame, priority.is_fill());
                        self.rare.counters.rx_overflow += u64::from(!taken);
                    }
                    None => self.burst.push(frame),
                }
            }
            return emptied;
        }
        self.burst.clear();
        emptied
    }
}

impl Receive for DpdkRx {
    #[inline]
    fn preview(&mut self, mut see: impl FnMut(&[u8])) {
        if self.fetched.is_none() {
            self.fetched = Some(self.fetch());
        }
        self.burst
            .iter()
            .filter_map(|frame| frame.bytes().get(self.header_len..))
            .for_each(&mut see);
    }

    #[inline]
    fn receive(&mut self, mut deliver: impl FnMut(&Datagram<'_>)) -> bool {
        let emptied = self.fetched.take().unwrap_or_else(|| self.fetch());
        if self.burst.is_empty() {
            return emptied;
        }
        self.was_busy = true;
        if let Some(timestamps) = &mut self.timestamps {
            timestamps.refresh(&self.rare.shared.device);
        }
        let mut usual = self.classifier.count_usual(&self.burst);
        for (at, frame) in self.burst.iter().enumerate() {
            let opened = if at < usual {
                open_usual(frame.bytes())
            } else {
                usual = at + 1 + self.classifier.count_usual(&self.burst[at + 1..]);
                None
            };
            let mut datagram = match opened {
                Some((from, payload)) => Datagram::new(payload, from),
                None => match self.rare.sort_out(&self.classifier, frame) {
                    Some((from, payload)) => Datagram::new(payload, from),
                    None => continue,
                },
            };
            if datagram.payload.get(SHARD_OFFSET) == Some(&ANY_SHARD) {
                self.rare.meet(&self.classifier, frame);
            }
            if let Some(timestamps) = &self.timestamps {
                datagram.timestamp = timestamps.of(frame);
            }
            datagram.is_marked = packet_codec::net::is_congestion_marked(frame.bytes());
            deliver(&datagram);
        }
        emptied
    }
}

impl Drop for DpdkRx {
    fn drop(&mut self) {
        if let Some(queue) = self.own.take() {
            *self.rare.shared.rx_queues[0].lock() = Some(queue);
        }
    }
}

impl Rare {
    /// Returns a datagram's sender and payload. Anything else is answered or counted.
    #[inline(never)]
    fn sort_out<'a>(
        &mut self,
        classifier: &Classifier,
        frame: &'a Frame,
    ) -> Option<(SocketAddr, &'a [u8])> {
        match classifier.classify(frame.bytes(), frame.is_checked()) {
            Class::Datagram(from, payload) => return Some((from, payload)),
            Class::Control(_, Content::IcmpError(error)) => {
                self.counters.rx_not_ours += u64::from(self.pass_on(&error).is_none());
            }
            Class::Control(link, content) => {
                let concerned_us = self.shared.handle(link, content, self.clock.now());
                self.counters.rx_not_ours += u64::from(!concerned_us);
            }
            Class::BadChecksum { is_unfinished } => {
                self.counters.rx_bad_checksum += 1;
                if is_unfinished && !mem::replace(&mut self.reported_unfinished, true) {
                    tracing::warn!(
                        "dropping datagrams whose checksums were left for a NIC to finish: \
                         on the sender's end of a veth, run `ethtool -K DEVICE tx off`"
                    );
                }
            }
            Class::Malformed => self.counters.rx_malformed += 1,
            Class::NotOurs => self.counters.rx_not_ours += 1,
        }
        None
    }

    /// Gives an error to the shard that sent the datagram which it quotes, if one did.
    fn pass_on(&self, error: &IcmpError<'_>) -> Option<()> {
        let own = self.shared.interface.address;
        ((error.from.ip(), error.from.port()) == (own.ip(), own.port())).then_some(())?;
        let trouble = Trouble::of_icmp(error.to, error.kind_and_code, error.mtu)?;
        let shard = self.shared.shards.get(usize::from(*error.quoted.get(SOURCE_SHARD_OFFSET)?))?;
        shard.reports.push(Report::new(error.to, trouble, error.quoted)?).ok()?;
        shard.bell.rouse();
        Some(())
    }

    /// A datagram that names no shard is from a newcomer, who is about to get an answer.
    #[cold]
    fn meet(&mut self, classifier: &Classifier, frame: &Frame) {
        if let Some((from, _)) = classifier.peek(frame.bytes())
            && let Some(mac) = frame.bytes().get(6..).and_then(<[u8]>::first_chunk)
        {
            self.shared.glean(from.ip(), MacAddr(*mac), self.clock.now());
        }
    }
}
