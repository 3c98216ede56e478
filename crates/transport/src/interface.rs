//! The traits that a backend implements.

use std::net::{IpAddr, SocketAddr};
use std::task::Waker;

use rtt_clock::{Instant, Nanos};

use crate::{Priority, Report};

/// Unreliable datagrams in bursts, with the clock that times them.
///
/// The two halves are borrowed apart, so that a received datagram can be read while its answer is
/// written. Only [`wait`](Self::wait) blocks.
pub trait Transport {
    /// The receiving half.
    type Rx: Receive;
    /// The transmitting half.
    type Tx: Transmit;

    /// Borrows both halves.
    fn split(&mut self) -> (&mut Self::Rx, &mut Self::Tx);

    /// The address that peers send to.
    fn local_addr(&self) -> SocketAddr;

    /// What the transport can hold and carry. Fixed once it is open.
    fn limits(&self) -> Limits;

    /// Running totals. May cost a system call.
    fn counters(&self) -> Counters;

    /// The next error that the host or the network has reported about a datagram that was sent.
    /// Only a few are kept for an owner that does not ask. A new one ends a [`wait`](Self::wait).
    #[inline]
    fn take_report(&mut self) -> Option<Report> {
        None
    }

    /// Sleeps until a datagram may have arrived, a queue that answered [`SendError::Full`] has
    /// room, the [`waker`](Self::waker) fires, or `timeout` passes. It may return early.
    fn wait(&mut self, timeout: Nanos);

    /// A descriptor for another event loop to wait on, in place of [`wait`](Self::wait). It stays the
    /// same for the transport's life.
    ///
    /// # Errors
    /// `Unsupported` if the transport has none, as by default.
    #[cfg(unix)]
    fn descriptor(&mut self) -> std::io::Result<std::os::fd::BorrowedFd<'_>> {
        let why = "this transport has no descriptor to wait on: give it a thread of its own";
        Err(std::io::Error::new(std::io::ErrorKind::Unsupported, why))
    }

    /// Makes the descriptor turn readable when a `wait` of this length would end. Says whether to
    /// sleep on it: if not, that wait would have ended already.
    fn arm(&mut self, timeout: Nanos) -> bool {
        _ = timeout;
        false
    }

    /// Ends the current [`wait`](Self::wait), or else the next, from any thread.
    fn waker(&self) -> Waker;

    /// A secret for session tokens and cookies. A simulator derives it from its seed.
    ///
    /// # Errors
    /// If the operating system has no randomness to give.
    fn entropy(&mut self) -> std::io::Result<[u8; 16]> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| std::io::Error::other(error.to_string()))?;
        Ok(secret)
    }
}

/// The receiving half of a [`Transport`].
pub trait Receive {
    /// Lends one bounded burst of datagrams to `deliver`, and says whether it emptied the queue.
    fn receive(&mut self, deliver: impl FnMut(&Datagram<'_>)) -> bool;

    /// Shows the payloads of the burst that the next [`receive`](Self::receive), which must follow at
    /// once, will deliver. They are unchecked, and serve only to fetch their sessions into the cache
    /// in good time. A transport may show none, as this does by default.
    #[inline]
    fn preview(&mut self, see: impl FnMut(&[u8])) {
        _ = see;
    }
}

/// The transmitting half of a [`Transport`].
pub trait Transmit {
    /// What is prepared once for each peer, such as a header template.
    type Route;

    /// The time. It never goes backwards.
    fn now(&mut self) -> Instant;

    /// Prepares the way to `peer`. `source` is the local address that the peer dialled, where
    /// known. A new route holds no resource of the transport, and costs no system call.
    ///
    /// # Errors
    /// If this transport can never reach the address.
    fn route(
        &mut self,
        peer: SocketAddr,
        source: Option<IpAddr>,
    ) -> Result<Self::Route, RouteError>;

    /// The largest UDP payload on this route.
    fn max_datagram(&self, route: &Self::Route) -> usize;

    /// Asks the host's routing table about a route, which may cost system calls. Gives the largest
    /// UDP payload that the first hop is known to take, up to [`max_datagram`](Self::max_datagram).
    ///
    /// # Errors
    /// If the host has no route to the peer now.
    fn look_up(&mut self, route: &mut Self::Route) -> Result<usize, RouteError> {
        Ok(self.max_datagram(route))
    }

    /// Tells the transport what its owner knows of a route. It may ignore any of it.
    #[inline]
    fn advise(&mut self, route: &mut Self::Route, advice: Advice) {
        let _ = (route, advice);
    }

    /// Says whether the route's datagrams of normal priority are to leave as ECN-capable, ECT(0),
    /// from now on. At first they are not. A transport that cannot set the bits ignores this.
    #[inline]
    fn set_ecn(&mut self, route: &mut Self::Route, is_capable: bool) {
        let _ = (route, is_capable);
    }

    /// Queues one datagram. `write` gets [`max_datagram`](Self::max_datagram) bytes of unspecified
    /// content and returns how many it filled; zero sends nothing. The transport may flush by
    /// itself when a burst is full.
    ///
    /// # Errors
    /// If the datagram cannot be taken now. `write` was then not called.
    fn send(
        &mut self,
        route: &mut Self::Route,
        priority: Priority,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError>;

    /// Hands the queued datagrams to the network, normal ones first. What does not fit is kept for
    /// the next flush. With nothing queued this is next to free.
    fn flush(&mut self);
}

/// What a transport can be [told](Transmit::advise) about a route. Each holds until the next of its
/// kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// The peer knows this host by this address, so datagrams are to leave from it. With `None`
    /// the host chooses. Give it while the datagram that shows this is being delivered.
    Source(Option<IpAddr>),
    /// Whether datagrams may be joined into a batch, as GSO does. At first they may.
    Batching(bool),
    /// Whether the peer has not been heard lately. Its datagrams may then wait for a neighbour that
    /// never answers, and must not use up the room of other peers'.
    PeerIsSilent(bool),
    /// This side is about to begin a session on the route, so the peer expects no particular port.
    Connecting,
    /// A connect on this route got no answer at all. A NAT may be holding a stale entry for its
    /// port, so the next session with this peer should try another too.
    Unanswered,
}

/// A received datagram whose checksum was right.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// The UDP payload.
    pub payload: &'a [u8],
    /// The sender. An IPv4 peer is never shown as an IPv4-mapped IPv6 address.
    pub from: SocketAddr,
    /// The local address that it was sent to, where the transport has several.
    pub to: Option<IpAddr>,
    /// When it reached this host, on the transport's clock, where the NIC or the kernel says.
    pub timestamp: Option<Instant>,
    /// Whether a switch has marked it with ECN's "congestion experienced".
    pub is_marked: bool,
}

impl<'a> Datagram<'a> {
    /// A datagram with no local address, timestamp or mark.
    #[inline]
    pub fn new(payload: &'a [u8], from: SocketAddr) -> Self {
        Self { payload, from, to: None, timestamp: None, is_marked: false }
    }
}

/// What a transport can hold and carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How many full datagrams can wait to be received. The endpoint's credits add up to this.
    pub receive_datagrams: u32,
    /// How many RC3 fill datagrams can wait besides. Zero refuses fill.
    pub fill_datagrams: u32,
    /// Whether fill waits in a queue of its own, where no excess can displace normal traffic.
    pub fill_is_isolated: bool,
    /// The speed of the link, where it is known.
    pub link_bits_per_second: Option<u64>,
    /// Whether a flush costs no system call, so that flushing in mid-burst pays.
    pub flush_is_cheap: bool,
    /// Whether time passes while the owner spins. In a simulation only `wait` lets it.
    pub spinning_passes_time: bool,
    /// Whether an arrival ends [`Transport::wait`] at once. If not, a datagram that is found after
    /// a wait may have come at any time during it.
    pub wakes_on_arrival: bool,
    /// Which of the endpoints behind this address the transport serves.
    pub shard: u8,
    /// Whether it joins datagrams into batches, and follows [`Advice::Batching`].
    pub sends_batches: bool,
}

impl Limits {
    /// A lone transport of unknown speed that refuses fill.
    pub fn new(receive_datagrams: u32) -> Self {
        Self {
            receive_datagrams,
            fill_datagrams: 0,
            fill_is_isolated: false,
            link_bits_per_second: None,
            flush_is_cheap: false,
            spinning_passes_time: true,
            wakes_on_arrival: true,
            shard: 0,
            sends_batches: false,
        }
    }
}

/// What a transport dropped, by reason, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Lost to a full receive ring or socket buffer.
    pub rx_overflow: u64,
    /// Dropped for a wrong checksum.
    pub rx_bad_checksum: u64,
    /// Dropped as cut short or malformed below UDP.
    pub rx_malformed: u64,
    /// Dropped as meant for another address, port or protocol.
    pub rx_not_ours: u64,
    /// Taken by `send`, then refused by the network.
    pub tx_failed: u64,
    /// Waiting to be flushed now.
    pub tx_queued: u64,
}

/// Why a peer cannot be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[error("{}", self.reason())]
pub enum RouteError {
    /// The peer is IPv4 and the transport IPv6, or the reverse.
    AddressFamily,
    /// The peer is outside the subnet, and there is no gateway.
    NoGateway,
    /// The address is unspecified or multicast, or the port is zero.
    NotUnicast,
    /// The host's routing table has no way to the peer from the transport's address.
    NotInTable,
}

impl RouteError {
    /// The cause and the remedy, in words.
    pub fn reason(self) -> &'static str {
        match self {
            Self::AddressFamily => {
                "the peer's address family differs from the local address's: bind one that matches"
            }
            Self::NoGateway => "the peer is outside the local subnet: configure a gateway",
            Self::NotUnicast => "the peer's address must name one host and a port other than 0",
            Self::NotInTable => {
                "this host has none, or forbids it: check the address and `ip route`"
            }
        }
    }

    /// The check that every backend's [`Transmit::route`] starts with.
    ///
    /// # Errors
    /// [`NotUnicast`](Self::NotUnicast), unless `peer` names one host and a port.
    pub fn check_unicast(peer: SocketAddr) -> Result<(), Self> {
        let ip = peer.ip().to_canonical();
        let broadcast = ip == std::net::Ipv4Addr::BROADCAST;
        if ip.is_unspecified() || ip.is_multicast() || broadcast || peer.port() == 0 {
            return Err(Self::NotUnicast);
        }
        Ok(())
    }
}

/// Why a datagram cannot be taken now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The queue for this priority is full, for every route.
    #[error("the transmit queue is full: flush and try again")]
    Full,
    /// This route's next hop is still being resolved.
    #[error("the next hop has not answered yet: try again")]
    Pending,
}
