//! The endpoint: a transport, a hub, and the loop that moves datagrams between the two.

mod batch;
mod bind;
mod blocking;
mod farewell;
mod wait;

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};

use ref_cast::RefCast;
use rondo_session::congestion::{Builtin, Controller};
use rondo_session::hub::{self, Datagram, Hub};
use rondo_transport::{Limits, Receive, Report, Transmit, Transport};
use rondo_transport_udp::UdpTransport;
use rtt_clock::{Instant, Nanos};

use self::batch::Batch;
use crate::buffer::Trimmer;
use crate::host::{Device, Handler, Host, trouble_of};
use crate::mailbox::Mail;
use crate::{
    App, Config, ConfigError, Context, Drops, OpenError, SessionId, SessionStats, Stats, Wait,
};

/// A session is fetched so many datagrams before its own, which take about as long to read as memory
/// takes to answer. A whole burst's fetches at once would be more than a processor keeps track of.
const LOOK_AHEAD: usize = 2;

/// One thread's client and server. Its owner calls [`poll`](Self::poll) in a loop, with
/// [`wait`](Self::wait) between the turns. It dereferences to a [`Context`], which makes the calls.
///
/// Dropping it aborts its sessions, and their calls get no completion. To let them finish,
/// [`shut_down`](Context::shut_down) first. With over 64 sessions to one peer, dropping it waits for
/// as long as that peer keeps answering their closes.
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

/// All of an endpoint but its transport, which is borrowed in halves while this works.
struct Driver<X: Transmit, C> {
    hub: Hub<Host, C, X::Route>,
    limits: Limits,
    batch: Batch,
    /// With a crowd of sessions, that of each datagram in the burst that is being read.
    upcoming: Vec<Option<hub::SessionId>>,
    /// Whether the last burst had a datagram of a session that had to be fetched.
    has_fetched: bool,
    /// Whether the last poll left datagrams unread.
    has_unread: bool,
    /// A time at which the receive queue was empty.
    empty_at: Instant,
    /// How long datagrams have lately taken to leave, after the clock reading that dates them.
    send_lag: Nanos,
    /// Room for the mailbox's mail, kept so that collecting it allocates nothing.
    mail: Vec<Mail>,
    trimmer: Trimmer,
    wait: Wait,
    drops: Drops,
}

/// What the datagrams of one burst have in common.
struct Burst {
    picked_up: Instant,
    /// How much earlier than that one without a timestamp may have come.
    doubt: Nanos,
    /// Whether the next is the first, and likely to be the only one.
    may_be_lone: bool,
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
        let (limits, now) = (transport.limits(), transport.split().1.now());
        let (host, key) = (Host::new(transport.waker(), &config), transport.entropy()?);
        let hub = Hub::with_controller(host, &config.hub_settings(&limits), key, now, controller);
        let mut hub = hub.map_err(ConfigError::of)?;
        if let Some(protector) = config.tls {
            hub.protect(protector, transport.local_addr());
        }
        let driver = Driver {
            hub,
            limits,
            batch: Batch::new(limits.flush_is_cheap),
            upcoming: Vec::new(),
            has_fetched: false,
            has_unread: false,
            empty_at: now,
            send_lag: Nanos::ZERO,
            mail: Vec::new(),
            trimmer: Trimmer::default(),
            wait: config.wait,
            drops: Drops::default(),
        };
        Ok(Self { transport, driver })
    }

    /// Reads one burst, calls `app` back, runs the timers, and sends what waits. It never blocks.
    /// Says whether any datagram came or went.
    ///
    /// Once handlers have taken a millisecond, the rest of the burst's requests wait for later polls.
    pub fn poll(&mut self, app: &mut impl App) -> bool {
        while let Some(report) = self.transport.take_report() {
            self.handle_report(report);
        }
        let (rx, tx) = self.transport.split();
        let (driver, device, handler) =
            (&mut self.driver, &mut Device(tx), Handler::ref_cast_mut(app));
        let (started, mut burst) = (driver.hub.now(), None);
        if driver.has_fetched {
            driver.preview_burst(rx);
        }
        let emptied = rx.receive(|datagram| {
            let burst = burst.get_or_insert_with(|| driver.begin_burst(device.0.now()));
            driver.receive(datagram, burst, device, handler);
        });
        driver.upcoming.clear();
        driver.hub.handle_burst_end(driver.batch.datagrams(), emptied);
        if burst.is_some() {
            driver.batch.end_burst();
        }
        if emptied {
            driver.empty_at = started;
        }
        driver.has_unread = !emptied;
        if driver.hub.host().mailbox().has_mail() {
            driver.collect_mail();
        }
        let now = device.0.now();
        driver.hub.handle_timeout(now, handler);
        let has_sent = driver.transmit(device, handler);
        driver.trimmer.run(now, driver.hub.active_at());
        has_sent || burst.is_some()
    }

    #[cold]
    fn handle_report(&mut self, report: Report) {
        let (hub, device) = (&mut self.driver.hub, &mut Device(self.transport.split().1));
        if let Some(trouble) = trouble_of(report.trouble) {
            hub.handle_time(device.0.now());
            hub.handle_trouble((report.peer, report.quoted()), trouble, device);
        }
    }

    /// The address that peers connect to.
    pub fn local_addr(&self) -> SocketAddr {
        self.transport.local_addr()
    }

    /// Reads the transport's clock. [`Context::now`] gives the last reading for free.
    pub fn read_clock(&mut self) -> Instant {
        self.transport.split().1.now()
    }

    /// Makes [`Context::now`] the present.
    #[cfg(feature = "tokio")]
    pub(crate) fn refresh_clock(&mut self) {
        let now = self.read_clock();
        self.driver.hub.handle_time(now);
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
        let usage = self.driver.hub.usage();
        Stats {
            counters: usage.counters,
            gauges: usage.gauges,
            sessions: self.session_count(),
            deferred: usage.deferred,
            request_bytes: usage.request_bytes,
            reply_bytes: usage.reply_bytes,
            served_slots: usage.served_slots,
            streams: usage.streams,
            unread_bytes: usage.unread_bytes,
            handshakes: usage.handshakes,
            overloaded: usage.overloaded,
            drops: self.driver.drops,
            transport: self.transport.counters(),
        }
    }

    /// One session's counters and gauges, unless it has ended.
    pub fn session_stats(&self, session: SessionId) -> Option<SessionStats> {
        let (usage, controller) =
            self.driver.hub.session_usage(session.0).zip(self.controller(session))?;
        Some(SessionStats {
            peer: usage.peer,
            rtt: usage.rtt.into(),
            rate: controller.rate(),
            window: controller.window(),
            max_datagram: usage.max_datagram,
            counters: usage.counters,
            gauges: usage.gauges,
        })
    }

    /// One session's congestion controller, unless the session has ended.
    pub fn controller(&self, session: SessionId) -> Option<&C> {
        self.driver.hub.controller(session.0)
    }
}

impl<X: Transmit, C: Controller> Driver<X, C> {
    /// Finds the sessions of the next burst. Doing so in one loop lets the cache misses overlap.
    #[inline(never)]
    fn preview_burst(&mut self, rx: &mut impl Receive) {
        rx.preview(|payload| self.upcoming.push(self.hub.peek_session(payload)));
        (0..LOOK_AHEAD).for_each(|place| self.prefetch(place));
    }

    /// A datagram is about to be read. Where the transport shows no burst ahead, fetching all of its
    /// own session at once still beats missing on one field after another.
    #[inline(never)]
    fn prefetch_before(&mut self, payload: &[u8]) {
        self.has_fetched = true;
        if !self.upcoming.is_empty() {
            self.prefetch(self.batch.datagrams() + LOOK_AHEAD);
        } else if let Some(session) = self.hub.peek_session(payload) {
            self.hub.prefetch(session);
        }
    }

    /// Fetches the session of the datagram at this place in the burst, if it is known.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn prefetch(&self, place: usize) {
        if let Some(&Some(session)) = self.upcoming.get(place) {
            self.hub.prefetch(session);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn begin_burst(&mut self, picked_up: Instant) -> Burst {
        self.hub.handle_time(picked_up);
        self.has_fetched = false;
        // The lag delayed the packets that these answer, and will delay the answers to these.
        let doubt = picked_up - self.empty_at + self.send_lag;
        Burst { picked_up, doubt, may_be_lone: self.batch.was_lone() }
    }

    /// Hands the hub one datagram of a burst.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn receive(
        &mut self,
        received: &rondo_transport::Datagram<'_>,
        burst: &mut Burst,
        device: &mut Device<'_, X>,
        handler: &mut Handler<impl App>,
    ) {
        if self.hub.outgrows_cache() && !self.hub.is_cached(received.payload) {
            self.prefetch_before(received.payload);
        }
        // Answers sent in mid-burst have moved the hub's time on.
        let mut datagram = Datagram::new(received.payload, &received.from, self.hub.now());
        (datagram.arrival.at, datagram.arrival.doubt) = match received.timestamp {
            Some(at) => (at.min(burst.picked_up), self.send_lag),
            None => (burst.picked_up, burst.doubt),
        };
        (datagram.to, datagram.arrival.is_marked) = (received.to.as_ref(), received.is_marked);
        datagram.is_lone = std::mem::take(&mut burst.may_be_lone);
        match self.hub.handle_datagram(&datagram, device, handler) {
            Ok(handled) => {
                self.batch.add(handled.messages);
                if self.batch.is_due() || handled.should_transmit {
                    self.hub.handle_time(device.0.now());
                    self.transmit(device, handler);
                }
            }
            Err(dropped) => self.drops.count(dropped),
        }
        self.batch.end_datagram();
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn transmit(&mut self, device: &mut Device<'_, X>, handler: &mut Handler<impl App>) -> bool {
        #[cfg(feature = "tokio")]
        if self.hub.host().hold == crate::host::Hold::Holding {
            return false;
        }
        let started = self.hub.now();
        let has_sent = self.hub.poll_transmit(device, handler);
        self.batch.answered();
        if has_sent {
            // It follows the slower flushes, but not the rare one that was preempted: allowing for
            // that much would hide a real queue.
            let (lag, last) = (device.0.now() - started, self.send_lag);
            self.send_lag = lag.clamp(last - last / 16, last + last / 4 + Nanos::from_micros(1));
        }
        has_sent
    }

    /// Takes in what other threads and tasks have left.
    #[inline(never)]
    fn collect_mail(&mut self) {
        self.hub.host().mailbox().collect(&mut self.mail);
        let cx = Context::of_mut(&mut self.hub);
        for mail in self.mail.drain(..) {
            match mail {
                Mail::Answer(request, reply) => cx.answer(request, reply),
                Mail::Work(work) => work.run(cx),
            }
        }
    }
}

impl<T: Transport, C: Controller> Deref for Endpoint<T, C> {
    type Target = Context;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref(&self) -> &Context {
        Context::of(&self.driver.hub)
    }
}

impl<T: Transport, C: Controller> DerefMut for Endpoint<T, C> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deref_mut(&mut self) -> &mut Context {
        Context::of_mut(&mut self.driver.hub)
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
