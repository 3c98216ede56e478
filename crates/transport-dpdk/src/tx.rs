//! The transmitting half.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrayvec::ArrayVec;
use packet_codec::net::{Checksum, MacAddr, UdpTemplate};
use rondo_transport::{DscpMap, Priority, RouteError, SendError, Transmit};
use rtt_clock::{Clock, Instant};

use crate::driver::{BURST, Blank, Frame, Summer, Summing, TxQueue};
use crate::fill::Backlog;
use crate::port::Shared;
use crate::shard;

/// How many frames wait here, by class, when the port will not take them.
const NORMAL_QUEUE: usize = 256;
const FILL_QUEUE: usize = 64;
const UDP_HEADER: usize = 8;

/// The headers for one peer, and the neighbour that leads to it.
#[derive(Clone, Debug)]
pub struct DpdkRoute {
    template: UdpTemplate,
    /// The port's epoch at which the template was known to be right, or 0.
    epoch: u64,
    next_hop: IpAddr,
    mac: Option<MacAddr>,
}

/// The transmitting half of a [`DpdkTransport`](crate::DpdkTransport).
pub struct DpdkTx {
    spare: ArrayVec<Blank, BURST>,
    normal: Lane,
    fill: Lane,
    header_len: usize,
    max_datagram: usize,
    dscp: DscpMap,
    /// `None` if the port finishes checksums.
    summer: Option<Summer>,
    backlog: Backlog,
    /// The shard's queue, unless it takes turns on it with others.
    own: Option<TxQueue>,
    queue: usize,
    clock: Clock,
    shared: Arc<Shared>,
    pub(crate) failed: u64,
    /// Whether anything was queued since `wait` last looked.
    pub(crate) was_busy: bool,
}

/// The frames of one class that the port has not taken yet.
struct Lane {
    frames: Vec<Frame>,
    /// How many, from the front, are ready for the port.
    sealed: usize,
}

impl Lane {
    fn new(capacity: usize) -> Self {
        Self { frames: Vec::with_capacity(capacity), sealed: 0 }
    }

    /// Finishes the new frames' checksums, and returns their total length. Summing a frame as soon
    /// as it is written would stall: wide loads cannot be forwarded from narrow stores.
    #[inline]
    fn seal(&mut self, header_len: usize, summer: Option<Summer>) -> usize {
        let sealed = std::mem::replace(&mut self.sealed, self.frames.len());
        let frames = &mut self.frames[sealed..];
        match summer {
            Some(summer) => summer.run(FinishChecksums { frames, header_len }),
            None => {
                frames.iter_mut().for_each(Frame::offload_checksum);
                frames.iter().map(Frame::len).sum()
            }
        }
    }
}

struct FinishChecksums<'a> {
    frames: &'a mut [Frame],
    header_len: usize,
}

impl Summing for FinishChecksums<'_> {
    /// The frames' total length.
    type Output = usize;

    #[inline(always)]
    fn run(self, sum: impl Fn(&[u8]) -> Checksum) -> usize {
        let mut bytes = 0;
        for frame in self.frames {
            bytes += frame.len();
            let segment = &mut frame.bytes_mut()[self.header_len - UDP_HEADER..];
            let field = sum(segment).udp_field();
            segment[6..UDP_HEADER].copy_from_slice(&field);
        }
        bytes
    }
}

impl DpdkTx {
    pub(crate) fn new(shared: Arc<Shared>, shard: usize, bits_per_second: Option<u64>) -> Self {
        let (settings, queues) = (&shared.settings, shared.tx_queues.len());
        let header_len = shared.interface.header_len();
        let max_datagram =
            usize::from(settings.mtu).saturating_sub(shared.interface.ip_and_udp_len());
        let queue = shard % queues;
        Self {
            spare: ArrayVec::new(),
            normal: Lane::new(NORMAL_QUEUE + BURST),
            fill: Lane::new(FILL_QUEUE),
            header_len,
            max_datagram,
            dscp: shared.config.dscp,
            summer: (!settings.tx_checksum_offload).then(Summer::best),
            backlog: Backlog::new(
                bits_per_second,
                header_len + max_datagram,
                settings.tx_descriptors,
            ),
            own: (queues >= shared.shards.len())
                .then(|| shared.tx_queues[queue].lock().take())
                .flatten(),
            queue,
            clock: Clock::new(),
            shared,
            failed: 0,
            was_busy: false,
        }
    }

    pub(crate) fn queued(&self) -> usize {
        self.normal.frames.len() + self.fill.frames.len()
    }

    /// Everything that a send may need but seldom does. Says whether the route leads to this host.
    #[inline(never)]
    fn prepare(&mut self, route: &mut DpdkRoute, priority: Priority) -> Result<bool, SendError> {
        let epoch = self.shared.epoch.load(Ordering::Relaxed);
        let is_local = route.next_hop == self.shared.interface.address.ip();
        if is_local {
            route.template.set_next_hop(self.shared.interface.mac);
        } else if route.epoch != epoch {
            route.mac = self.shared.resolve(route.next_hop, route.mac, self.clock.now());
            route.template.set_next_hop(route.mac.ok_or(SendError::Pending)?);
            route.epoch = epoch;
        }
        let is_full = |tx: &Self| match priority.is_fill() {
            true => tx.fill.frames.len() >= FILL_QUEUE,
            false => tx.normal.frames.len() >= NORMAL_QUEUE,
        };
        if is_full(self) {
            self.transmit();
        }
        if self.spare.is_empty() {
            self.shared.device.pool.allocate(&mut self.spare);
        }
        if is_full(self) || self.spare.is_empty() { Err(SendError::Full) } else { Ok(is_local) }
    }

    /// Queues fill, or delivers a datagram for this host's own address.
    #[inline(never)]
    fn divert(&mut self, mut frame: Frame, priority: Priority, is_local: bool) {
        if !is_local {
            return self.fill.frames.push(frame);
        }
        let frames = std::slice::from_mut(&mut frame);
        Summer::best().run(FinishChecksums { frames, header_len: self.header_len });
        let (shards, own) = (&self.shared.shards, self.shared.interface.address);
        let shard = shard::choose(shards, own, &frame.bytes()[self.header_len..], None);
        self.failed += u64::from(!shards[shard].offer(frame, priority.is_fill()));
    }

    #[inline(never)]
    fn transmit(&mut self) {
        let (normal, fill, shared) = (&mut self.normal, &mut self.fill, &*self.shared);
        self.was_busy |= normal.sealed < normal.frames.len() || fill.sealed < fill.frames.len();
        self.backlog.add(normal.seal(self.header_len, self.summer));
        while !shared.outbox.is_empty() && normal.frames.len() < normal.frames.capacity() {
            normal.frames.extend(shared.outbox.pop());
        }
        let mut turn;
        let queue = match &mut self.own {
            Some(queue) => Some(queue),
            None => {
                turn = shared.tx_queues[self.queue].lock();
                turn.as_mut()
            }
        };
        if let Some(queue) = queue {
            queue.transmit(&mut normal.frames, usize::MAX);
            if normal.frames.is_empty() && !fill.frames.is_empty() {
                fill.seal(self.header_len, self.summer);
                let bytes = |lane: &Lane| lane.frames.iter().map(Frame::len).sum::<usize>();
                let before = bytes(fill);
                queue.transmit(&mut fill.frames, self.backlog.room_for_fill(self.clock.now()));
                fill.sealed = fill.frames.len();
                self.backlog.add(before - bytes(fill));
            }
        }
        let is_stuck = !normal.frames.is_empty() || !fill.frames.is_empty();
        if is_stuck && shared.link_is_down() {
            // They would be stale by the time the link is back.
            self.failed += (normal.frames.drain(..).count() + fill.frames.drain(..).count()) as u64;
            fill.sealed = 0;
        }
        normal.sealed = normal.frames.len();
    }

    /// Sends the answers to ARP and ping, for a caller that only receives.
    #[inline]
    pub(crate) fn flush_outbox(&mut self) {
        if !self.shared.outbox.is_empty() {
            self.transmit();
        }
    }
}

impl Transmit for DpdkTx {
    type Route = DpdkRoute;

    #[inline]
    fn now(&mut self) -> Instant {
        self.clock.now()
    }

    fn route(
        &mut self,
        peer: SocketAddr,
        _source: Option<IpAddr>,
    ) -> Result<DpdkRoute, RouteError> {
        let (interface, peer) =
            (&self.shared.interface, (peer.ip().to_canonical(), peer.port()).into());
        let next_hop = interface.next_hop(peer)?;
        let template =
            UdpTemplate::new(interface.link_to(MacAddr::default()), interface.address, peer);
        Ok(DpdkRoute {
            template: template.ok_or(RouteError::AddressFamily)?,
            epoch: 0,
            next_hop,
            mac: None,
        })
    }

    #[inline]
    fn max_datagram(&self, _route: &DpdkRoute) -> usize {
        self.max_datagram
    }

    #[inline]
    fn set_ecn(&mut self, route: &mut DpdkRoute, is_capable: bool) {
        route.template.set_ecn(is_capable);
    }

    #[inline(always)]
    fn send(
        &mut self,
        route: &mut DpdkRoute,
        priority: Priority,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        let is_usual = route.epoch == self.shared.epoch.load(Ordering::Relaxed)
            && !priority.is_fill()
            && self.normal.frames.len() < NORMAL_QUEUE
            && !self.spare.is_empty();
        let is_local = !is_usual && self.prepare(route, priority)?;
        let mut blank = self.spare.pop().ok_or(SendError::Full)?;
        let (header_len, room) = (self.header_len, blank.room());
        let len = write(&mut room[header_len..][..self.max_datagram]);
        if len == 0 {
            self.spare.push(blank);
            return Ok(());
        }
        let len = header_len + len.min(self.max_datagram);
        if priority.is_fill() {
            // No controller would react to a mark on fill.
            let mut template = route.template;
            template.set_ecn(false);
            template.write_headers(&mut room[..len], self.dscp.dscp(priority));
        } else {
            route.template.write_headers(&mut room[..len], self.dscp.dscp(priority));
        }
        let frame = blank.into_frame(len);
        if is_local || priority.is_fill() {
            self.divert(frame, priority, is_local);
        } else {
            self.normal.frames.push(frame);
            if self.normal.frames.len() - self.normal.sealed >= BURST {
                self.transmit();
            }
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self) {
        if self.queued() > 0 || !self.shared.outbox.is_empty() {
            self.transmit();
        }
    }
}

impl Drop for DpdkTx {
    fn drop(&mut self) {
        self.flush();
        if let Some(queue) = self.own.take() {
            *self.shared.tx_queues[self.queue].lock() = Some(queue);
        }
    }
}
