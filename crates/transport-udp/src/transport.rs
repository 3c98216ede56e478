//! The transport as a whole: opening it, sleeping, and choosing the peer to connect to.

use std::mem::take;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use arrayvec::ArrayVec;
use rondo_transport::steering::{ANY_SHARD, SOURCE_SHARD_OFFSET};
use rondo_transport::{Counters, Instant, Limits, Nanos, Report, Transmit, Transport};
use socket2::Socket;

use crate::bell::Bell;
use crate::descriptor::Descriptor;
use crate::direct::Direct;
use crate::group::Group;
use crate::handoff::Item;
use crate::ports::PORTS;
use crate::rx::{DirectLane, UdpRx};
use crate::tx::UdpTx;
use crate::{BindError, UdpConfig, errors, socket, sys};

/// A peer keeps its connected socket until it has been silent for this long, and a failed attempt
/// to connect is not repeated sooner.
const TENURE: Nanos = Nanos::from_millis(100);

/// A [`Transport`] on the kernel's UDP sockets. It needs no privileges.
///
/// Bound to `[::]` it serves IPv4 peers too. Bound to any wildcard it reports the address that each
/// datagram was sent to, and can answer from it.
///
/// Bound to port 0, it also tries a further port for a peer that has left a connect unanswered. If
/// only that one is answered, the peer sees another port than [`local_addr`](Transport::local_addr).
///
/// In its [`Counters`], `rx_overflow` is the kernel's count of drops at its sockets. That includes
/// wrong checksums, and may count a GRO batch as one.
pub struct UdpTransport {
    rx: UdpRx,
    tx: UdpTx,
    group: Arc<Group>,
    config: UdpConfig,
    limits: Limits,
    bell: Arc<Bell>,
    /// Made when it is first asked for, since a socket in an `epoll` set is slower to deliver to.
    descriptor: Option<Descriptor>,
    next_connect: Instant,
    /// At connected sockets that have been closed.
    past_drops: u64,
}

impl UdpTransport {
    /// Opens a transport with the default settings. Port 0 picks a free one.
    ///
    /// # Errors
    /// If the address is in use or not this host's.
    pub fn bind(address: SocketAddr) -> Result<Self, BindError> {
        Self::bind_with(address, &UdpConfig::default())
    }

    /// Opens a transport with the given settings.
    ///
    /// # Errors
    /// If a setting is out of range, or the address is in use or not this host's.
    pub fn bind_with(address: SocketAddr, config: &UdpConfig) -> Result<Self, BindError> {
        Ok(Self::bind_group(address, 1, config)?.remove(0))
    }

    /// Opens `count` transports behind one address, one for each thread, in the order of their shards.
    ///
    /// A datagram goes to the transport that its shard byte names. If that names none, or one that
    /// has been dropped, the sender's address and port choose among the rest.
    ///
    /// # Errors
    /// As [`bind_with`](Self::bind_with), or if `count` is not from 1 to 255.
    pub fn bind_group(
        address: SocketAddr,
        count: usize,
        config: &UdpConfig,
    ) -> Result<Vec<Self>, BindError> {
        if !(576..=65_535).contains(&config.mtu) {
            return Err(BindError::Mtu(config.mtu));
        }
        if !(1..=usize::from(ANY_SHARD)).contains(&count) {
            return Err(BindError::GroupSize(count));
        }
        let group = Arc::new(Group::bind(socket::canonical(address), count, config)?);
        let members = (0..count).map(|shard| Self::member(&group, shard, config));
        members.collect::<Result<_, _>>().map_err(BindError::os("set up a transport on", address))
    }

    fn member(group: &Arc<Group>, shard: usize, config: &UdpConfig) -> std::io::Result<Self> {
        let (main, fill) = group.sockets_of(shard);
        let mut limits =
            Limits::new(socket::receive_capacity(main, config.mtu, group.address.ip())?);
        (limits.shard, limits.sends_batches) = (shard as u8, config.gso && socket::has_gso(main));
        if let Some(fill) = fill {
            limits.fill_datagrams = socket::receive_capacity(fill, config.mtu, group.address.ip())?;
            limits.fill_is_isolated = true;
        }
        let may_connect = config.connect_busy_peer && group.is_steered && group.sockets.len() == 1;
        let tx = UdpTx::new(group, shard, config)?;
        Ok(Self {
            rx: UdpRx::new(group, shard, tx.outlets.ports.being_read.clone()),
            tx,
            group: group.clone(),
            config: config.clone(),
            limits,
            bell: group.handoffs[shard].bell.clone(),
            descriptor: None,
            next_connect: if may_connect { Instant::ZERO } else { Instant::MAX },
            past_drops: 0,
        })
    }

    /// The peer that has a connected socket at present. See [`UdpConfig::connect_busy_peer`].
    pub fn connected_peer(&self) -> Option<SocketAddr> {
        self.tx.outlets.direct.as_ref().map(|direct| direct.ends.peer)
    }

    /// Keeps the two halves in step, and reads the errors that either has noticed.
    #[inline]
    fn look_after_sockets(&mut self) {
        let outlets = &self.tx.outlets;
        if outlets.ports.has_extras() | outlets.may_have_errors | *self.rx.may_have_errors() {
            self.tend_sockets();
        }
    }

    #[cold]
    fn tend_sockets(&mut self) {
        let (now, is_flushed, outlets) = (self.tx.now(), self.tx.is_empty(), &mut self.tx.outlets);
        if is_flushed {
            outlets.ports.close_unused(now);
        }
        self.rx.set_extras(outlets.ports.extras());
        if !(take(&mut outlets.may_have_errors) | take(self.rx.may_have_errors())) {
            return;
        }
        let (group, shard) = (&self.group, self.limits.shard.into());
        self.rx.handed_reports.drain(..).for_each(|report| outlets.reports.push(report));
        for lane in self.rx.lanes() {
            outlets.may_have_errors |= !errors::read_queue(&lane.socket, |report| {
                match group.other_shard(report.quoted().get(SOURCE_SHARD_OFFSET), shard) {
                    Some(other) => _ = other.push(Item::Report(report)),
                    None => outlets.reports.push(report),
                }
            });
        }
    }

    /// Gives the connected socket to the peer whose streak is long, if it is free.
    #[cold]
    fn connect_busy_peer(&mut self) {
        let now = self.tx.now();
        let Some(ends) = self.rx.streak.take().filter(|_| now >= self.next_connect) else { return };
        // The peer's later datagrams would overtake a backlog.
        if is_readable(&self.rx.main.socket) || self.tx.blocked_on.is_some() {
            return;
        }
        self.next_connect = now + TENURE;
        if let Some(old) = &self.rx.direct {
            if old.lane.silence(now) < TENURE {
                return;
            }
            // Pointed at this very port, it receives no more from its peer, so closing loses nothing.
            let socket = &old.lane.socket;
            self.tx.outlets.direct = None;
            let parked = socket.local_addr().and_then(|own| socket.connect(&own));
            if parked.is_err() || is_readable(socket) {
                return self.rx.direct.iter_mut().for_each(DirectLane::forget_peer);
            }
            self.past_drops += sys::drops(socket);
            self.rx.direct = None;
        }
        match Direct::connect(&self.group, ends.peer, &self.config) {
            Ok(direct) => {
                self.rx.direct = Some(DirectLane::new(&direct, &self.config));
                self.tx.outlets.direct = Some(direct);
                self.rx.main.stir();
            }
            Err(error) => {
                tracing::debug!(%error, peer = %ends.peer, "cannot connect to a busy peer")
            }
        }
    }
}

fn watch(socket: &impl AsRawFd, events: libc::c_short) -> libc::pollfd {
    libc::pollfd { fd: socket.as_raw_fd(), events, revents: 0 }
}

fn is_readable(socket: &Socket) -> bool {
    let mut fds = [watch(socket, libc::POLLIN)];
    sys::poll(&mut fds, Duration::ZERO);
    fds[0].revents & libc::POLLIN != 0
}

impl Transport for UdpTransport {
    type Rx = UdpRx;
    type Tx = UdpTx;

    #[inline]
    fn split(&mut self) -> (&mut UdpRx, &mut UdpTx) {
        if self.rx.streak.is_long() && self.rx.main.is_settled() {
            self.connect_busy_peer();
        }
        self.look_after_sockets();
        (&mut self.rx, &mut self.tx)
    }

    fn local_addr(&self) -> SocketAddr {
        self.group.address
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn counters(&self) -> Counters {
        let direct = self.rx.direct.as_ref().map(|direct| &direct.lane);
        let lanes = [Some(&self.rx.main), self.rx.fill.as_ref(), direct].into_iter().flatten();
        let mut counters = Counters::default();
        counters.rx_overflow = self.past_drops
            + self.rx.not_handed()
            + lanes.map(|lane| sys::drops(&lane.socket)).sum::<u64>();
        counters.rx_malformed = self.rx.malformed();
        counters.tx_failed = self.tx.normal.failed + self.tx.fill.failed;
        counters.tx_queued = self.tx.normal.len() + self.tx.fill.len();
        counters
    }

    #[inline]
    fn take_report(&mut self) -> Option<Report> {
        self.look_after_sockets();
        self.tx.outlets.reports.pop()
    }

    fn wait(&mut self, timeout: Nanos) {
        self.look_after_sockets();
        if self.tx.outlets.reports.take_news() {
            return;
        }
        // Each port's two sockets, the connected one, that for fill, one that is full, and the bell.
        let mut fds = ArrayVec::<_, { 2 * PORTS + 4 }>::new();
        for lane in self.rx.lanes() {
            fds.push(watch(&*lane.socket, libc::POLLIN));
        }
        fds.extend(self.tx.blocked_on.map(|fd| watch(&fd, libc::POLLOUT)));
        self.bell.unless_rung(|event| {
            fds.push(event);
            sys::poll(&mut fds, timeout.into());
            fds[fds.len() - 1]
        });
        for (lane, _) in self.rx.lanes().zip(&fds).filter(|(_, fd)| fd.revents != 0) {
            lane.stir();
        }
        *self.rx.may_have_errors() |= fds.iter().any(|fd| fd.revents & libc::POLLERR != 0);
    }

    fn descriptor(&mut self) -> std::io::Result<BorrowedFd<'_>> {
        let descriptor = self.descriptor.take().map_or_else(|| Descriptor::new(&self.bell), Ok)?;
        Ok(self.descriptor.insert(descriptor).as_fd())
    }

    fn arm(&mut self, timeout: Nanos) -> bool {
        self.look_after_sockets();
        let Some(descriptor) = &mut self.descriptor else { return false };
        // A socket that cannot be watched, for want of kernel memory, is polled.
        let is_watched =
            self.rx.lanes().all(|lane| descriptor.watch(&lane.socket, self.tx.blocked_on).is_ok());
        let ready = descriptor.take_ready(&self.bell);
        *self.rx.may_have_errors() |= ready.errors;
        // The next poll cannot tell which socket has ended the sleep.
        self.rx.lanes().for_each(|lane| lane.stir());
        let may_sleep = is_watched && !ready.anything && timeout > Nanos::ZERO;
        if self.tx.outlets.reports.take_news() || !may_sleep || !self.bell.arm() {
            return false;
        }
        descriptor.wake_within(timeout, self.tx.now());
        true
    }

    fn waker(&self) -> Waker {
        self.bell.clone().into()
    }
}

impl Drop for UdpTransport {
    fn drop(&mut self) {
        self.group.leave(self.limits.shard.into());
    }
}

impl std::fmt::Debug for UdpTransport {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("UdpTransport");
        fields
            .field("address", &self.group.address)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
