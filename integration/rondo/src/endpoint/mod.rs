//! The endpoint: a transport, and the driver that moves datagrams between it and the sessions.

mod batch;
mod bind;
mod complete;
mod receive;
mod serve;
mod strangers;
mod transmit;
mod upkeep;
mod wait;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};

use rondo_session::congestion::{Builtin, Controller};
use rondo_session::{Arrival, Counters, FillBackOff, RateLimit};
use rondo_transport::{Limits, Receive, Transmit, Transport};
use rondo_transport_udp::UdpTransport;
use rtt_clock::{Instant, Nanos};

use self::batch::Batch;
use crate::budget::Pool;
use crate::credit::Credits;
use crate::responder::Letter;
use crate::{App, Config, Context, Drops, OpenError, SessionId, SessionStats, Stats, Wait};

/// One thread's client and server. Its owner calls [`poll`](Self::poll) in a loop, with
/// [`wait`](Self::wait) between the turns. It dereferences to a [`Context`], which makes the calls.
///
/// Dropping it aborts its sessions, and their calls get no completion. To let them finish,
/// [`shut_down`](Context::shut_down) first.
///
/// It can move to another thread, but two threads cannot use it at once:
///
/// ```compile_fail,E0499
/// let mut endpoint = rondo::Endpoint::bind("127.0.0.1:0").unwrap();
/// std::thread::scope(|scope| {
///     scope.spawn(|| endpoint.poll(&mut ()));
///     scope.spawn(|| endpoint.poll(&mut ()));
/// });
/// ```
pub struct Endpoint<T: Transport = UdpTransport, C: Controller = Builtin> {
    transport: T,
    driver: Driver<T::Tx, C>,
}

/// What a connection has that depends on the endpoint's type parameters. It is kept apart so that
/// [`Context`], and so every app, has none.
struct Link<R, C> {
    route: R,
    controller: C,
}

/// By session index; `None` until the session has a route. Boxed, so that spare room is cheap.
type Links<R, C> = Vec<Option<Box<Link<R, C>>>>;

struct Driver<X: Transmit, C> {
    cx: Context,
    links: Links<X::Route, C>,
    /// What each session's controller is cloned from.
    controller: C,
    credits: Credits,
    limits: Limits,
    rate_limit: Option<RateLimit>,
    /// Sessions whose turn a full transport or the rate limit has put off.
    waiting: VecDeque<SessionId>,
    /// Sessions with RC3 fill, which goes once nothing else can.
    filling: VecDeque<SessionId>,
    /// With RC3 on: what any session has learnt of its harm.
    back_off: Option<FillBackOff>,
    ended: Vec<SessionId>,
    letters: Vec<Letter>,
    batch: Batch,
    /// Whether the last poll stopped with more to read or to send.
    has_more: bool,
    /// A time at which the receive queue was empty.
    empty_at: Instant,
    /// How long datagrams have lately taken to leave, after the clock reading that dates them.
    send_lag: Nanos,
    /// When a message last moved.
    active_at: Instant,
    trim_at: Instant,
    evicted_at: Instant,
    wait: Wait,
    drops: Drops,
    /// The totals of the sessions that have ended.
    retired: Counters,
}

impl<T: Transport> Endpoint<T> {
    /// An endpoint on any transport, with Timely congestion control.
    ///
    /// # Errors
    /// If a setting is out of range, or the system has no randomness to give.
    pub fn new(transport: T, config: Config) -> Result<Self, OpenError> {
        Self::with_controller(transport, config, Builtin::default())
    }
}

impl<T: Transport, C: Controller> Endpoint<T, C> {
    /// An endpoint whose sessions each get a clone of `controller`.
    ///
    /// # Errors
    /// As for [`new`](Endpoint::new).
    pub fn with_controller(
        mut transport: T,
        config: Config,
        controller: C,
    ) -> Result<Self, OpenError> {
        config.validate()?;
        let (limits, now) = (transport.limits(), transport.split().1.now());
        let settings = config.session_settings(&limits);
        let driver = Driver {
            cx: Context::new(&config, settings, transport.entropy()?, transport.waker(), now),
            links: Vec::new(),
            controller,
            credits: Credits::new(limits),
            limits,
            rate_limit: config.max_rate.map(RateLimit::new),
            waiting: VecDeque::new(),
            filling: VecDeque::new(),
            back_off: config.rc3.map(|_| FillBackOff::default()),
            ended: Vec::new(),
            letters: Vec::new(),
            batch: Batch::new(limits.flush_is_cheap),
            has_more: false,
            empty_at: now,
            send_lag: Nanos::ZERO,
            active_at: Instant::ZERO,
            trim_at: Instant::MAX,
            evicted_at: Instant::ZERO,
            wait: config.wait,
            drops: Drops::default(),
            retired: Counters::default(),
        };
        Ok(Self { transport, driver })
    }

    /// Reads one burst, calls `app` back, runs the timers, and sends what waits. It never blocks.
    /// Says whether any datagram came or went.
    pub fn poll(&mut self, app: &mut impl App) -> bool {
        let (rx, tx) = self.transport.split();
        let driver = &mut self.driver;
        let started = driver.cx.now;
        let mut picked_up = None;
        let emptied = rx.receive(|datagram| {
            let now = *picked_up.get_or_insert_with(|| driver.tick(tx));
            let mut arrival = match datagram.timestamp {
                Some(at) => Arrival::stamped(now, at),
                None => Arrival::between(driver.empty_at, now),
            };
            arrival.now = driver.cx.now;
            // It delayed the packet that this one answers, and will delay the answer to this one.
            arrival.doubt = arrival.doubt + driver.send_lag;
            driver.receive(tx, datagram, &arrival, app);
            driver.batch.end_datagram();
        });
        if picked_up.is_some() {
            driver.batch.end_burst();
        }
        if emptied {
            driver.empty_at = started;
        }
        driver.has_more = !emptied;
        driver.tick(tx);
        driver.upkeep(tx, app);
        let sent = driver.transmit(tx);
        if !driver.ended.is_empty() {
            driver.remove_ended(app);
        }
        sent || picked_up.is_some()
    }

    /// The address that peers connect to.
    pub fn local_addr(&self) -> SocketAddr {
        self.transport.local_addr()
    }

    /// Reads the transport's clock. [`Context::now`] gives the last reading for free.
    pub fn read_clock(&mut self) -> Instant {
        self.transport.split().1.now()
    }

    /// The transport.
    pub fn transport(&self) -> &T {
        &self.transport
    }

    /// The transport, to change its own settings. Datagrams taken from it are lost to the endpoint.
    pub fn transport_mut(&mut self) -> &mut T {
        &mut self.transport
    }

    /// The endpoint's counters and gauges. It visits every session.
    pub fn stats(&self) -> Stats {
        let (cx, used) = (&self.driver.cx, &self.driver.cx.budgets.used);
        let mut stats = Stats {
            counters: self.driver.retired,
            sessions: cx.table.len(),
            deferred: used[Pool::Deferred],
            request_bytes: used[Pool::RequestsOut] + used[Pool::RequestsIn],
            reply_bytes: used[Pool::RepliesOut] + used[Pool::RepliesIn],
            served_slots: used[Pool::ServedSlots],
            overloaded: cx.overloaded,
            drops: self.driver.drops,
            transport: self.transport.counters(),
            ..Stats::default()
        };
        for (_, connection) in cx.table.iter() {
            stats.counters += connection.session.counters();
            stats.gauges += connection.session.gauges();
        }
        stats
    }

    /// One session's counters and gauges, unless it has ended.
    pub fn session_stats(&self, session: SessionId) -> Option<SessionStats> {
        let connection = self.driver.cx.table.get(session)?;
        let controller = self.controller(session).unwrap_or(&self.driver.controller);
        Some(SessionStats {
            peer: connection.peer,
            rtt: connection.session.rtt().into(),
            rate: controller.rate(),
            window: controller.window(),
            counters: connection.session.counters(),
            gauges: connection.session.gauges(),
        })
    }

    /// One session's congestion controller, from the first poll after it began until it ends.
    pub fn controller(&self, session: SessionId) -> Option<&C> {
        self.driver.cx.table.get(session)?;
        Some(&self.driver.links.get(session.index as usize)?.as_ref()?.controller)
    }
}

impl<X: Transmit, C: Controller> Driver<X, C> {
    fn link(&mut self, id: SessionId, route: X::Route, controller: C) {
        let index = id.index as usize;
        if self.links.len() <= index {
            self.links.resize_with(index + 1, || None);
        }
        self.links[index] = Some(Box::new(Link { route, controller }));
    }
}

impl<T: Transport, C: Controller> Deref for Endpoint<T, C> {
    type Target = Context;

    #[inline(always)]
    fn deref(&self) -> &Context {
        &self.driver.cx
    }
}

impl<T: Transport, C: Controller> DerefMut for Endpoint<T, C> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Context {
        &mut self.driver.cx
    }
}

impl<T: Transport, C: Controller> Drop for Endpoint<T, C> {
    /// Tells the peers once, so that they need not wait for a timeout.
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        for session in self.driver.cx.table.select(|_| true) {
            self.driver.cx.abort(session);
        }
        while self.driver.transmit(self.transport.split().1) {}
    }
}

impl<T: Transport, C: Controller> std::fmt::Debug for Endpoint<T, C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Endpoint")
            .field("local_addr", &self.local_addr())
            .field("sessions", &self.session_count())
            .finish_non_exhaustive()
    }
}
