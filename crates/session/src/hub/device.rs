//! The network, as a hub sees it: datagrams that are handed in, and a device to send through.

use core::net::{IpAddr, SocketAddr};

use rtt_clock::Instant;

use crate::recovery::Arrival;

/// A datagram that has been received.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Datagram<'a> {
    /// The UDP payload.
    pub payload: &'a [u8],
    /// The sender. An IPv4 peer must not be shown as an IPv4-mapped IPv6 address.
    pub from: &'a SocketAddr,
    /// The local address that it was sent to, where the host has several. Answers go from there.
    pub to: Option<&'a IpAddr>,
    /// When it came.
    pub arrival: Arrival,
    /// Whether no other is likely to be waiting. On a calm path a small call in it is then
    /// answered at once, ahead of the host's timers and `poll_transmit`.
    pub is_lone: bool,
}

impl<'a> Datagram<'a> {
    /// A datagram that arrived just `now`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn new(payload: &'a [u8], from: &'a SocketAddr, now: Instant) -> Self {
        Self { payload, from, to: None, arrival: Arrival::stamped(now, now), is_lone: false }
    }
}

/// Takes the datagrams that a hub sends. The hub writes them straight into the device's memory.
pub trait Device {
    /// What is prepared once for each peer, such as a template of the headers.
    type Route;

    /// Prepares the way to `peer`, from the `local` address that it dialled if that is known.
    ///
    /// # Errors
    /// If this device can never reach the peer: why, and what to do about it.
    fn route(
        &mut self,
        peer: SocketAddr,
        local: Option<IpAddr>,
    ) -> Result<Self::Route, &'static str>;

    /// The longest UDP payload on a route. It must not change.
    fn max_datagram(&self, route: &Self::Route) -> usize;

    /// Asks the host's routing table about a route, which may be slow. Gives the longest UDP payload
    /// that the first hop is known to take. The hub asks only while it sets up or moves a session.
    ///
    /// # Errors
    /// If the host has no route to the peer: why, and what to do about it.
    fn look_up(&mut self, route: &mut Self::Route) -> Result<usize, &'static str> {
        Ok(self.max_datagram(route))
    }

    /// Tells the device what the hub knows of a route. It may ignore any of it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn advise(&mut self, route: &mut Self::Route, advice: Advice) {
        let _ = (route, advice);
    }

    /// Says whether the route's datagrams of normal priority are to be ECN-capable from now on.
    /// At first they are not. A device that cannot set the bits ignores this.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn set_ecn(&mut self, route: &mut Self::Route, is_capable: bool) {
        let _ = (route, is_capable);
    }

    /// Queues one datagram at an RC3 `level`, where 0 is normal priority. `write` gets
    /// [`max_datagram`](Self::max_datagram) bytes and says how many it filled. Zero sends nothing.
    ///
    /// # Errors
    /// If the datagram cannot be taken now. `write` must then not be called.
    fn send(
        &mut self,
        route: &mut Self::Route,
        level: u8,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), Blocked>;

    /// Hands the queued datagrams to the network.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn flush(&mut self) {}

    /// A fresh reading of the hub's clock, if the device has one. With it, the time that handlers
    /// and long bursts take is kept out of the round trips that the hub measures, and a queue of
    /// slow handlers does not keep the hub from answering its peers.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn now(&mut self) -> Option<Instant> {
        None
    }
}

/// What a hub can [tell](Device::advise) its device about a route. Each holds until the next of its
/// kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// The peer knows this host by this address, so datagrams are to leave from it. With `None`
    /// the host chooses.
    Source(Option<IpAddr>),
    /// Whether datagrams may be joined into a batch, as GSO does. At first they may.
    Batching(bool),
    /// Whether the peer has not been heard lately. Its datagrams may then wait for a neighbour that
    /// never answers, and must not use up the room of other peers'.
    PeerIsSilent(bool),
    /// This side is about to begin a session on the route, so the peer expects no particular port.
    Connecting,
    /// A connect on this route got no answer at all. A NAT may be holding a stale entry for its
    /// port, so the next session with this peer does better on another.
    Unanswered,
}

/// What the network or the host has [reported](super::Hub::handle_trouble) about a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trouble {
    /// The path takes no UDP payload longer than this.
    TooBig(usize),
    /// Nothing listens on the peer's port.
    PortClosed,
    /// This host or a router has no route to the peer, or forbids the way.
    NoRoute,
    /// This host no longer has the address that the datagram was to leave from.
    SourceGone,
}

/// Why a [`Device`] takes no datagram now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blocked {
    /// Its queue is full. If a flush does not help, the host must call
    /// [`poll_transmit`](super::Hub::poll_transmit) again once there is room.
    Full,
    /// This route's next hop is still being resolved. The hub tries again by itself.
    Resolving,
}

/// The simplest [`Device`]: it hands each datagram and its destination to a closure, and is never
/// full. A datagram that the closure cannot send is a lost one, which the hub repairs.
#[derive(Debug)]
pub struct SendTo<'a, F> {
    buffer: &'a mut [u8],
    send: F,
}

impl<'a, F: FnMut(&[u8], SocketAddr)> SendTo<'a, F> {
    /// `buffer` is as long as the longest UDP payload that the network carries.
    pub fn new(buffer: &'a mut [u8], send: F) -> Self {
        Self { buffer, send }
    }
}

impl<F: FnMut(&[u8], SocketAddr)> Device for SendTo<'_, F> {
    type Route = SocketAddr;

    fn route(&mut self, peer: SocketAddr, _: Option<IpAddr>) -> Result<SocketAddr, &'static str> {
        Ok(peer)
    }

    fn max_datagram(&self, _: &SocketAddr) -> usize {
        self.buffer.len()
    }

    fn send(
        &mut self,
        peer: &mut SocketAddr,
        _: u8,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), Blocked> {
        let len = write(self.buffer);
        if len > 0 {
            (self.send)(&self.buffer[..len], *peer);
        }
        Ok(())
    }
}
