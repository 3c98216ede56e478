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
    /// Whether no other is likely to be waiting. A small call in it is then answered before the
    /// hub does its bookkeeping, which shortens the round trip.
    pub is_lone: bool,
}

impl<'a> Datagram<'a> {
    /// A datagram that arrived just `now`.
    #[inline(always)]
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

    /// Says whether the route's datagrams of normal priority are to be ECN-capable from now on.
    /// At first they are not. A device that cannot set the bits ignores this.
    #[inline(always)]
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
    #[inline(always)]
    fn flush(&mut self) {}

    /// A fresh reading of the hub's clock, if the device has one. With it, the time that handlers
    /// and long bursts take is kept out of the round trips that the hub measures.
    #[inline(always)]
    fn now(&mut self) -> Option<Instant> {
        None
    }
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
