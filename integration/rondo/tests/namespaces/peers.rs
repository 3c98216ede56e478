//! A server on a thread, and a client that the test's own thread polls.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rondo::{
    App, CallError, Config, Context, Endpoint, Event, Message, Method, Responder, Router,
    SessionId, SessionStats, Wait,
};

use crate::net::Host;

pub(crate) const ECHO: Method = Method(1);
/// Hands its responder to the test.
const HOLD: Method = Method(2);
/// Only a hang takes this long. A test that ends sooner has not waited for a peer to time out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn config() -> Config {
    let mut config = Config::default();
    (config.wait, config.peer_timeout) = (Wait::Sleep, PATIENCE);
    config
}

pub(crate) struct Server {
    held: Receiver<Responder>,
    /// Where its peers have moved to.
    pub(crate) moves: Receiver<SocketAddr>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// Serves port 7400 of all the host's addresses.
    pub(crate) fn start(host: &Host) -> Self {
        let ((hold, held), (moved, moves)) = (channel(), channel());
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = host.inside(|| {
            let (mut endpoint, mut router) =
                (Endpoint::bind_with("[::]:7400", config()).unwrap(), router(hold, moved));
            std::thread::spawn(move || {
                endpoint.run_until(&mut router, |_| stopped.load(Ordering::SeqCst));
                // An endpoint says no goodbye during a panic, so its socket just closes.
                std::panic::resume_unwind(Box::new("killed"));
            })
        });
        Self { held, moves, stop, thread: Some(thread) }
    }
}

fn router(hold: Sender<Responder>, moved: Sender<SocketAddr>) -> Router {
    let router = Router::new().inline(ECHO, |cx, request, body| cx.reply(request, body));
    router.inline(HOLD, move |cx, request, _| hold.send(cx.defer(request)).unwrap()).watch(
        move |cx, event| {
            if let Event::Moved(session) = event {
                moved.send(cx.peer(session).unwrap()).unwrap();
            }
        },
    )
}

/// Dropping it is like killing its process.
impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
        let _ = self.thread.take().unwrap().join();
    }
}

pub(crate) type Outcome = Result<Vec<u8>, CallError>;

#[derive(Default)]
struct Outcomes(HashMap<u64, Outcome>);

impl App for Outcomes {
    fn on_completion(&mut self, _: &mut Context, tag: u64, result: Result<Message<'_>, CallError>) {
        self.0.insert(tag, result.map(Message::into_vec));
    }
}

pub(crate) struct Client {
    pub(crate) endpoint: Endpoint,
    outcomes: Outcomes,
    last_tag: u64,
}

impl Client {
    pub(crate) fn new() -> Self {
        Self::on(Endpoint::bind_with("[::]:0", config()).unwrap())
    }

    pub(crate) fn on(endpoint: Endpoint) -> Self {
        Self { endpoint, outcomes: Outcomes::default(), last_tag: 0 }
    }

    pub(crate) fn connect(&mut self, address: &str) -> SessionId {
        self.endpoint.connect(rondo::udp::resolve(address).unwrap()[0]).unwrap()
    }

    pub(crate) fn start(&mut self, session: SessionId, method: Method, request: &[u8]) -> u64 {
        self.last_tag += 1;
        self.endpoint.call(session, method, request, self.last_tag).unwrap();
        self.last_tag
    }

    #[track_caller]
    pub(crate) fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            self.endpoint.poll(&mut self.outcomes);
            if let Some(found) = look(self) {
                return found;
            }
            assert!(started.elapsed() < PATIENCE / 2, "it never happened");
            self.endpoint.wait(Duration::from_millis(5));
        }
    }

    pub(crate) fn run_for(&mut self, span: Duration) {
        let started = Instant::now();
        self.until(|_| (started.elapsed() > span).then_some(()));
    }

    #[track_caller]
    pub(crate) fn finish(&mut self, tag: u64) -> Outcome {
        self.until(|client| client.outcomes.0.remove(&tag))
    }

    #[track_caller]
    pub(crate) fn call(&mut self, session: SessionId, request: &[u8]) -> Outcome {
        let tag = self.start(session, ECHO, request);
        self.finish(tag)
    }

    #[track_caller]
    pub(crate) fn echo(&mut self, session: SessionId, len: usize) {
        let request = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
        assert!(self.call(session, &request).unwrap() == request);
    }

    /// Makes a call that the server holds, does something meanwhile, and demands the reply.
    #[track_caller]
    pub(crate) fn across(
        &mut self,
        session: SessionId,
        server: &Server,
        change: impl FnOnce(&mut Self),
    ) {
        let (tag, responder) = self.hold(session, server);
        change(self);
        self.run_for(Duration::from_millis(50));
        responder.reply(vec![7; 50_000]);
        assert!(self.finish(tag).unwrap() == [7; 50_000]);
    }

    pub(crate) fn hold(&mut self, session: SessionId, server: &Server) -> (u64, Responder) {
        let tag = self.start(session, HOLD, &[]);
        (tag, self.until(|_| server.held.try_recv().ok()))
    }

    pub(crate) fn stats(&self, session: SessionId) -> SessionStats {
        self.endpoint.session_stats(session).unwrap()
    }
}
