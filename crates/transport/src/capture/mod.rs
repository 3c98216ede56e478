//! A wrapper that records a transport's traffic for Wireshark.

mod pcap;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use rtt_clock::{Instant, Nanos};

pub use self::pcap::Pcap;
use self::pcap::Record;
use crate::halves::{self, RxHalf, TxHalf};
use crate::wrapper::{LatestTime, WrappedRoute};
use crate::{
    Advice, Counters, Datagram, Limits, Priority, Receive, Report, RouteError, SendError, Transmit,
    Transport, steering,
};

/// Writes every datagram, sent or received, to a [`Pcap`].
///
/// The IP and UDP headers are made up from the addresses. A sent datagram shows the DSCP of its
/// priority. A received one shows that of the level written in it, not what the network left of it.
///
/// ```
/// use rondo_transport::memory::MemoryTransport;
/// use rondo_transport::{Capture, DscpMap, Pcap};
///
/// let pcap = Pcap::new(std::io::sink(), DscpMap::default())?;
/// let (client, _server) = MemoryTransport::pair();
/// let client = Capture::new(client, Some(pcap.clone()));
/// drop(client);
/// pcap.flush()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Capture<T: Transport> {
    rx: CaptureRx<T>,
    tx: CaptureTx<T>,
}

impl<T: Transport> Capture<T> {
    /// Wraps `inner`. With `None` it records nothing, so one type serves whether or not a capture
    /// was asked for.
    pub fn new(mut inner: T, pcap: Option<Pcap>) -> Self {
        let tap = pcap.map(|pcap| Tap {
            pcap,
            local: inner.local_addr(),
            start: inner.split().1.now(),
            start_since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            time: LatestTime::default(),
        });
        let (rx, tx) = halves::divide(inner);
        Self { rx: CaptureRx { inner: rx, tap: tap.clone() }, tx: CaptureTx { inner: tx, tap } }
    }

    /// The wrapped transport.
    pub fn inner(&self) -> &T {
        halves::whole(&self.rx.inner, &self.tx.inner)
    }

    /// The wrapped transport.
    pub fn inner_mut(&mut self) -> &mut T {
        halves::whole_mut(&mut self.rx.inner, &mut self.tx.inner)
    }
}

impl<T: Transport> Transport for Capture<T> {
    type Rx = CaptureRx<T>;
    type Tx = CaptureTx<T>;

    #[inline]
    fn split(&mut self) -> (&mut Self::Rx, &mut Self::Tx) {
        halves::renew(&mut self.rx.inner, &mut self.tx.inner);
        if self.tx.tap.is_some() {
            self.tx.now();
        }
        (&mut self.rx, &mut self.tx)
    }

    fn local_addr(&self) -> SocketAddr {
        self.inner().local_addr()
    }

    fn limits(&self) -> Limits {
        self.inner().limits()
    }

    fn counters(&self) -> Counters {
        self.inner().counters()
    }

    #[inline]
    fn take_report(&mut self) -> Option<Report> {
        self.inner_mut().take_report()
    }

    fn wait(&mut self, timeout: Nanos) {
        self.tx.tap.iter().for_each(Tap::flush);
        self.inner_mut().wait(timeout);
    }

    #[cfg(unix)]
    fn descriptor(&mut self) -> std::io::Result<std::os::fd::BorrowedFd<'_>> {
        self.inner_mut().descriptor()
    }

    fn arm(&mut self, timeout: Nanos) -> bool {
        self.tx.tap.iter().for_each(Tap::flush);
        self.inner_mut().arm(timeout)
    }

    fn waker(&self) -> Waker {
        self.inner().waker()
    }

    fn entropy(&mut self) -> std::io::Result<[u8; 16]> {
        self.inner_mut().entropy()
    }
}

#[derive(Clone)]
struct Tap {
    pcap: Pcap,
    local: SocketAddr,
    /// One moment, on the transport's clock and on the calendar.
    start: Instant,
    start_since_epoch: Duration,
    time: LatestTime,
}

impl Tap {
    /// Done before each sleep, so that an idle process can be killed, or its file read, with nothing
    /// missing. The `Pcap` keeps any error for its owner.
    fn flush(&self) {
        let _ = self.pcap.flush();
    }

    /// Our address as `peer` sees it, as far as it is known.
    fn local_for(&self, peer: SocketAddr, dialled: Option<IpAddr>) -> SocketAddr {
        let ip = match (dialled.unwrap_or(self.local.ip()), peer) {
            (IpAddr::V6(_), SocketAddr::V4(_)) => Ipv4Addr::UNSPECIFIED.into(),
            (IpAddr::V4(_), SocketAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            (ip, _) => ip,
        };
        SocketAddr::new(ip, self.local.port())
    }

    #[cold]
    fn record(&self, at: Instant, [from, to]: [SocketAddr; 2], priority: Priority, payload: &[u8]) {
        let since_epoch = self.start_since_epoch + Duration::from(at - self.start);
        self.pcap.record(&Record { since_epoch, from, to, priority, payload });
    }
}

/// The receiving half of a [`Capture`].
pub struct CaptureRx<T: Transport> {
    inner: RxHalf<T>,
    tap: Option<Tap>,
}

impl<T: Transport> Receive for CaptureRx<T> {
    #[inline]
    fn receive(&mut self, mut deliver: impl FnMut(&Datagram<'_>)) -> bool {
        self.inner.get_mut().receive(|datagram| {
            if let Some(tap) = &self.tap {
                let Datagram { payload, from, to, timestamp, .. } = *datagram;
                let at = timestamp.unwrap_or_else(|| tap.time.get());
                tap.record(
                    at,
                    [from, tap.local_for(from, to)],
                    steering::priority(payload),
                    payload,
                );
            }
            deliver(datagram);
        })
    }
}

/// The transmitting half of a [`Capture`].
pub struct CaptureTx<T: Transport> {
    inner: TxHalf<T>,
    tap: Option<Tap>,
}

impl<T: Transport> Transmit for CaptureTx<T> {
    type Route = WrappedRoute<<T::Tx as Transmit>::Route>;

    #[inline]
    fn now(&mut self) -> Instant {
        let now = self.inner.get_mut().now();
        self.tap.as_ref().map_or(now, |tap| tap.time.set(now))
    }

    fn route(
        &mut self,
        peer: SocketAddr,
        local: Option<IpAddr>,
    ) -> Result<Self::Route, RouteError> {
        WrappedRoute::new(self.inner.get_mut(), peer, local)
    }

    #[inline]
    fn max_datagram(&self, route: &Self::Route) -> usize {
        self.inner.with(|inner| inner.max_datagram(&route.inner))
    }

    fn look_up(&mut self, route: &mut Self::Route) -> Result<usize, RouteError> {
        self.inner.get_mut().look_up(&mut route.inner)
    }

    #[inline]
    fn advise(&mut self, route: &mut Self::Route, advice: Advice) {
        route.advise(self.inner.get_mut(), advice);
    }

    #[inline]
    fn set_ecn(&mut self, route: &mut Self::Route, is_capable: bool) {
        route.set_ecn(self.inner.get_mut(), is_capable);
    }

    #[inline]
    fn send(
        &mut self,
        route: &mut Self::Route,
        priority: Priority,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        let inner = self.inner.get_mut();
        let tap = self.tap.as_ref().map(|tap| (tap, tap.time.set(inner.now())));
        inner.send(&mut route.inner, priority, |buffer| {
            let len = write(buffer).min(buffer.len());
            if let Some((tap, now)) = tap
                && len > 0
            {
                let ends = [tap.local_for(route.peer, route.local), route.peer];
                tap.record(now, ends, priority, &buffer[..len]);
            }
            len
        })
    }

    #[inline]
    fn flush(&mut self) {
        self.inner.get_mut().flush();
    }
}
