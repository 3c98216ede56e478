//! The handle of an endpoint that runs by itself.

use std::any::{Any, TypeId};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::{fmt, io};

use rondo_session::congestion::Controller;
use tokio::sync::{Semaphore, oneshot, watch};

use super::desk::{Desk, Order, Promise};
use super::driver::Driver;
use super::handle::Handle;
use super::line::Target;
use super::readiness::Readiness;
use super::{Channel, ChannelConfig, Client};
use crate::{App, CallInfo, Endpoint, OpenError, Stats, Transport};

/// How many readings of the stats may be asked for at once.
const READINGS: usize = 16;

/// An endpoint that runs by itself, where it serves an [`App`] and makes the calls of its [`Client`]s
/// and [`Channel`]s. Clones name the same one.
///
/// | Made by | Runs | Suits |
/// |---|---|---|
/// | [`bind`](Self::bind), [`spawn_task`](Self::spawn_task) | As a task of the current runtime | Kernel sockets |
/// | [`spawn`](Self::spawn) | On a thread of its own | DPDK, a dedicated core, or a runtime that blocks |
///
/// When the last clone and the last client are dropped, it [shuts down](Self::shut_down) in the
/// background. One that its own app holds counts too.
#[derive(Clone)]
#[must_use = "a node shuts down when it is dropped"]
pub struct Node(Arc<Shared>);

struct Shared {
    desk: Arc<Desk>,
    /// How many calls each client may have open.
    slots: usize,
    address: SocketAddr,
    serial: AtomicU64,
    has_app: AtomicBool,
    readings: Arc<Semaphore>,
    shut_down: Once,
    abort: Once,
    /// The last stats, once the endpoint is gone. A panic drops the sender without them.
    stopped: watch::Receiver<Option<Stats>>,
}

/// A node's thread or task ended because its app panicked there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the endpoint's thread has ended, because a callback panicked on it")]
#[non_exhaustive]
pub struct Panicked;

impl Node {
    /// [`spawn_task`](Self::spawn_task) for an [endpoint](Endpoint::bind) with the default settings.
    ///
    /// # Errors
    /// If the address cannot be resolved or bound.
    ///
    /// # Panics
    /// Outside a runtime with I/O.
    #[track_caller]
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self, OpenError> {
        Ok(Self::spawn_task(Endpoint::bind(address)?)?)
    }

    /// Runs an endpoint as a task of the current runtime, with no thread of its own. It refuses the
    /// sessions that peers ask for until it is given an app to [`serve`](Self::serve).
    ///
    /// It waits as [`Config::wait`](crate::Config::wait) says, and lets the other tasks run while it
    /// spins. To its peers it is silent while all the runtime's threads are blocked. If only its own
    /// worker is, it moves to another within 100 ms: one thread in the process watches for that. If the
    /// runtime shuts down, it [aborts](Self::abort).
    ///
    /// # Errors
    /// If the transport has no [descriptor](Endpoint::descriptor), or the process can have no more
    /// descriptors or threads.
    ///
    /// # Panics
    /// Outside a runtime with I/O.
    #[track_caller]
    pub fn spawn_task<T: Transport, C: Controller>(mut endpoint: Endpoint<T, C>) -> io::Result<Self>
    where
        Endpoint<T, C>: Send + 'static,
    {
        let readiness = Readiness::new(endpoint.descriptor()?.try_clone_to_owned()?)?;
        let (node, driver) = Self::around(endpoint);
        super::native::spawn(driver, readiness)?;
        Ok(node)
    }

    /// Moves an endpoint and its app to a new thread. `()` is the app of a pure client.
    ///
    /// The tags from 3 × 2⁶² up are the node's: the app's own calls must have lower ones.
    ///
    /// # Errors
    /// If the thread cannot be started.
    pub fn spawn<T: Transport, C: Controller>(
        endpoint: Endpoint<T, C>,
        app: impl App + Send + 'static,
    ) -> io::Result<Self>
    where
        Endpoint<T, C>: Send + 'static,
    {
        Self::spawn_with(endpoint, |_| app)
    }

    /// The same for an app whose async handlers make calls through this very node.
    ///
    /// # Errors
    /// If the thread cannot be started.
    pub fn spawn_with<T: Transport, C: Controller, A: App + Send + 'static>(
        endpoint: Endpoint<T, C>,
        make_app: impl FnOnce(&Self) -> A,
    ) -> io::Result<Self>
    where
        Endpoint<T, C>: Send + 'static,
    {
        let (node, driver) = Self::around(endpoint);
        node.serve(make_app(&node));
        std::thread::Builder::new()
            .name("rondo-endpoint".into())
            .spawn(|| driver.run_on_thread())?;
        Ok(node)
    }

    fn around<T: Transport, C: Controller>(endpoint: Endpoint<T, C>) -> (Self, Driver<T, C>) {
        let desk = Arc::new(Desk::new(Arc::clone(endpoint.0.host().mailbox())));
        let (stop, stopped) = watch::channel(None);
        let node = Self(Arc::new(Shared {
            desk: Arc::clone(&desk),
            slots: endpoint.0.settings().slots.into(),
            address: endpoint.local_addr(),
            serial: AtomicU64::new(0),
            has_app: false.into(),
            readings: Arc::new(Semaphore::new(READINGS)),
            shut_down: Once::new(),
            abort: Once::new(),
            stopped,
        }));
        (node, Driver::new(endpoint, desk, stop))
    }

    /// Gives the node its app, which can hold clients of this very node.
    ///
    /// # Panics
    /// If it has one already, other than `()`. The new one would be given that one's completions.
    #[track_caller]
    pub fn serve(&self, app: impl App + Send + 'static) {
        let is_real = Any::type_id(&app) != TypeId::of::<()>();
        let had_app = self.0.has_app.fetch_or(is_real, Ordering::Relaxed);
        assert!(!had_app, "the node has an app already: give all the methods to one router");
        self.desk().give(Order::Serve(Box::new(app)));
    }

    /// A client with a session of its own to `peer`. It connects for its first call.
    pub fn client(&self, peer: SocketAddr) -> Client {
        Client { handle: Handle::new(self.clone(), Target::Address(peer), self.0.slots), peer }
    }

    /// A client that calls back whoever has made a call to this node, on the same session. That needs
    /// no address at which the caller can be reached. Once the session starts to close, as it does when
    /// either side shuts down, new calls fail.
    pub fn caller(&self, call: &CallInfo) -> Client {
        let handle = Handle::new(self.clone(), Target::Session(call.session()), self.0.slots);
        Client { handle, peer: call.peer() }
    }

    /// A channel to some servers, each an address or a name with a port. It starts to connect at once.
    ///
    /// # Panics
    /// Outside a runtime with timers.
    #[track_caller]
    pub fn channel(&self, servers: impl IntoIterator<Item: ToString>) -> Channel {
        self.channel_with(servers, ChannelConfig::default())
    }

    /// The same with settings.
    ///
    /// # Panics
    /// Outside a runtime with timers.
    #[track_caller]
    pub fn channel_with(
        &self,
        servers: impl IntoIterator<Item: ToString>,
        config: ChannelConfig,
    ) -> Channel {
        Channel::on(
            self.clone(),
            servers.into_iter().map(|name| name.to_string()).collect(),
            config,
        )
    }

    /// The address that peers connect to.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.address
    }

    /// The endpoint's counters and gauges; once it has stopped, its last.
    ///
    /// # Errors
    /// If its app has panicked.
    pub async fn stats(&self) -> Result<Stats, Panicked> {
        match self.read(Order::Stats).await {
            Some(stats) => Ok(stats),
            None => self.stopped().await,
        }
    }

    /// Starts to shut down, and gives a future that is [`stopped`](Self::stopped).
    ///
    /// Peers' new requests and streams are refused at once. Those that are running finish, and until
    /// they have, clients can still call, except back on those peers' sessions. Then clients' new calls are refused, the open ones finish,
    /// and the node ends. If some streams never finish, [end them](Self::end_streams). To bound the
    /// time, follow a timeout with [`abort`](Self::abort).
    pub fn shut_down(&self) -> impl Future<Output = Result<Stats, Panicked>> + use<> {
        self.0.shut_down();
        self.stopped()
    }

    /// Ends every open stream, and tells the peers that this side is shutting down. Calls go on.
    pub fn end_streams(&self) {
        self.desk().give(Order::EndStreams);
    }

    /// Ends every session at once, which fails the open calls in both directions, and gives a future
    /// that is [`stopped`](Self::stopped).
    pub fn abort(&self) -> impl Future<Output = Result<Stats, Panicked>> + use<> {
        self.0.abort.call_once(|| _ = self.desk().give(Order::Abort));
        self.stopped()
    }

    /// Waits until the endpoint is gone and its address is free, and gives its last stats. The future
    /// does not keep the node running.
    pub fn stopped(&self) -> impl Future<Output = Result<Stats, Panicked>> + use<> {
        let mut stopped = self.0.stopped.clone();
        async move {
            stopped.wait_for(Option::is_some).await.ok().and_then(|last| *last).ok_or(Panicked)
        }
    }

    /// Asks the loop for a reading, unless it has stopped.
    pub(super) async fn read<T>(&self, order: impl FnOnce(Promise<T>) -> Order) -> Option<T> {
        let permit = Arc::clone(&self.0.readings).acquire_owned().await.ok()?;
        let (sender, reading) = oneshot::channel();
        self.desk().give(order(Promise(sender, permit)));
        reading.await.ok()
    }

    #[inline]
    pub(super) fn desk(&self) -> &Desk {
        &self.0.desk
    }

    /// The desk, for a holder that must not keep the node running.
    pub(super) fn shared_desk(&self) -> Arc<Desk> {
        Arc::clone(&self.0.desk)
    }

    /// A number that no other line of this node has.
    pub(super) fn next_serial(&self) -> u64 {
        self.0.serial.fetch_add(1, Ordering::Relaxed)
    }
}

impl Shared {
    fn shut_down(&self) {
        self.shut_down.call_once(|| _ = self.desk.give(Order::ShutDown));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.0.address).finish()
    }
}
