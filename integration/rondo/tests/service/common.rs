//! Servers on threads, and a client that keeps its results.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rondo::{CallError, Config, Endpoint, Message, Method, Router, SessionId, Wait};

pub(crate) const ECHO: Method = Method(1);
pub(crate) const WORK: Method = Method(2);

/// Only a hang takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) type Outcome = Result<Vec<u8>, CallError>;

/// Settings for a loaded machine: nothing spins, and a peer that is kept waiting is not dead.
pub(crate) fn config() -> Config {
    let mut config = Config::default();
    (config.wait, config.peer_timeout) = (Wait::Sleep, PATIENCE);
    config
}

pub(crate) fn endpoint() -> Endpoint {
    Endpoint::bind_with("127.0.0.1:0", config()).unwrap()
}

pub(crate) fn echo() -> Router {
    Router::new().inline(ECHO, |cx, request, body| cx.reply(request, body))
}

/// Panics without the hook, whose backtrace can take seconds to print.
pub(crate) fn blow_up() -> ! {
    std::panic::resume_unwind(Box::new("as the test asks"))
}

pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// An endpoint that is polled until this is dropped.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    stop: Arc<AtomicBool>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub(crate) fn new(router: Router) -> Self {
        Self::on(endpoint(), router)
    }

    pub(crate) fn on(mut endpoint: Endpoint, mut router: Router) -> Self {
        let (address, waker) = (endpoint.local_addr(), endpoint.waker());
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = std::thread::spawn(move || {
            endpoint.run_until(&mut router, |_| stopped.load(Ordering::SeqCst));
        });
        Self { address, stop, waker, thread: Some(thread) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        self.waker.wake_by_ref();
        let outcome = self.thread.take().unwrap().join();
        assert!(outcome.is_ok() || std::thread::panicking(), "the server panicked");
    }
}

pub(crate) struct Client {
    pub(crate) endpoint: Endpoint,
    pub(crate) router: Router,
    pub(crate) session: SessionId,
}

impl Client {
    pub(crate) fn new(server: SocketAddr) -> Self {
        let mut endpoint = endpoint();
        Self { session: endpoint.connect(server).unwrap(), endpoint, router: echo() }
    }

    pub(crate) fn start<'a>(
        &mut self,
        method: Method,
        request: impl Into<Message<'a>>,
    ) -> Receiver<Outcome> {
        let (sender, outcome) = channel();
        let mut caller = self.router.caller(&mut self.endpoint);
        caller.call_then(self.session, method, request, move |_, result| {
            let _ = sender.send(result.map(Message::into_vec));
        });
        outcome
    }

    /// Polls until the channel has something.
    pub(crate) fn receive<T>(&mut self, channel: &Receiver<T>) -> T {
        let started = Instant::now();
        loop {
            self.endpoint.poll(&mut self.router);
            if let Ok(value) = channel.try_recv() {
                return value;
            }
            assert!(started.elapsed() < PATIENCE, "nothing came");
            self.endpoint.wait(Duration::from_millis(1));
        }
    }

    pub(crate) fn call<'a>(&mut self, method: Method, request: impl Into<Message<'a>>) -> Outcome {
        let outcome = self.start(method, request);
        self.receive(&outcome)
    }
}
