//! What the wrappers have in common.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rtt_clock::Instant;

use crate::{Advice, RouteError, Transmit};

/// The route of a wrapper: the wrapped transport's, and where it leads.
#[derive(Debug)]
pub struct WrappedRoute<R> {
    pub(crate) inner: R,
    pub(crate) peer: SocketAddr,
    pub(crate) local: Option<IpAddr>,
    pub(crate) is_ecn_capable: bool,
}

impl<R> WrappedRoute<R> {
    pub(crate) fn new(
        tx: &mut impl Transmit<Route = R>,
        peer: SocketAddr,
        local: Option<IpAddr>,
    ) -> Result<Self, RouteError> {
        Ok(Self { inner: tx.route(peer, local)?, peer, local, is_ecn_capable: false })
    }

    #[inline]
    pub(crate) fn set_ecn(&mut self, tx: &mut impl Transmit<Route = R>, is_capable: bool) {
        self.is_ecn_capable = is_capable;
        tx.set_ecn(&mut self.inner, is_capable);
    }

    #[inline]
    pub(crate) fn advise(&mut self, tx: &mut impl Transmit<Route = R>, advice: Advice) {
        if let Advice::Source(local) = advice {
            self.local = local;
        }
        tx.advise(&mut self.inner, advice);
    }
}

/// The last time that the transmitting half read, for the receiving half, which has no clock.
#[derive(Clone, Default)]
pub(crate) struct LatestTime(Arc<AtomicU64>);

impl LatestTime {
    #[inline]
    pub(crate) fn set(&self, now: Instant) -> Instant {
        self.0.store(now.as_nanos(), Ordering::Relaxed);
        now
    }

    pub(crate) fn get(&self) -> Instant {
        Instant::from_nanos(self.0.load(Ordering::Relaxed))
    }
}
