//! Calls that are balanced over several servers, which come and go.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rondo::tokio::{Channel, ChannelConfig, Node, ServerStatus, Tasks};
use rondo::{CallError, CloseReason, Endpoint, Reply, Router};
use tokio::task::JoinSet;

use crate::common::{ECHO, WORK, blow_up, config, echo, pattern};
use crate::nodes::{holding, native, node, soon};

/// The numbers of the requests that have run, on whichever server.
type Runs = Arc<Mutex<Vec<u64>>>;

/// It answers `WORK` with its port.
fn noting(port: u16, runs: &Runs) -> Router {
    let runs = Arc::clone(runs);
    echo().inline(WORK, move |cx, request, body| {
        runs.lock().unwrap().extend(body.first_chunk().copied().map(u64::from_le_bytes));
        cx.reply(request, &port.to_le_bytes());
    })
}

/// An address that stays this test's own while its server is away. Every other test takes its ports
/// on 127.0.0.1.
fn own_address() -> SocketAddr {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let ip = [127, high | 0x80, low, NEXT.fetch_add(1, SeqCst) as u8];
    std::net::UdpSocket::bind(SocketAddr::from((ip, 0))).unwrap().local_addr().unwrap()
}

/// A server that can end as a killed process does, with no word to its peers.
struct Mortal(Arc<AtomicBool>, std::task::Waker, Option<JoinHandle<()>>);

impl Mortal {
    fn on(address: SocketAddr, runs: &Runs) -> Self {
        let (mut endpoint, mut router) =
            (Endpoint::bind_with(address, config()).unwrap(), noting(address.port(), runs));
        let (is_killed, waker) = (Arc::new(AtomicBool::new(false)), endpoint.waker());
        let flag = Arc::clone(&is_killed);
        let thread = std::thread::spawn(move || {
            endpoint.run_until(&mut router, |_| flag.load(SeqCst));
            // An endpoint that is dropped by a panic says no farewell.
            let _endpoint = endpoint;
            blow_up()
        });
        Self(is_killed, waker, Some(thread))
    }
}

impl Drop for Mortal {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        self.1.wake_by_ref();
        self.2.take().unwrap().join().unwrap_err();
    }
}

fn graceful(address: SocketAddr, runs: &Runs) -> Node {
    Node::spawn(Endpoint::bind_with(address, config()).unwrap(), noting(address.port(), runs))
        .unwrap()
}

/// A node that gives a closed port up within half a second, and can reach all of loopback.
fn client() -> Node {
    let mut config = config();
    config.peer_timeout = Duration::from_secs(8);
    Node::spawn_task(Endpoint::bind_with("127.0.0.1:0", config).unwrap()).unwrap()
}

/// It chooses by load alone. A check that a busy machine answers late would send a call elsewhere.
pub(crate) fn unchecked() -> ChannelConfig {
    let mut config = ChannelConfig::default();
    config.check_after = Duration::from_secs(3600);
    config
}

async fn port_of(channel: &Channel) -> Result<u16, CallError> {
    soon(channel.call(WORK, ""))
        .await
        .map(|reply| u16::from_le_bytes(reply[..].try_into().unwrap()))
}

async fn until(channel: &Channel, holds: impl Fn(&[ServerStatus]) -> bool) {
    soon(async {
        while !holds(&channel.servers().await) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
}

pub(crate) async fn until_up(channel: &Channel, count: usize) {
    until(channel, |servers| servers.iter().filter(|server| server.is_up).count() == count).await;
}

/// Callers that each keep one numbered call open, until they are stopped.
struct Load(JoinSet<Vec<(u64, Result<(), CallError>)>>, Arc<AtomicBool>);

impl Load {
    fn start(channel: &Channel, callers: u64) -> Self {
        let (mut tasks, stop) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        for caller in 0..callers {
            let (channel, stop) = (channel.clone(), Arc::clone(&stop));
            tasks.spawn(async move {
                let mut outcomes = Vec::new();
                for number in (caller << 32..).take_while(|_| !stop.load(SeqCst)) {
                    // A repeat must find each kind of request as it was.
                    let request = [
                        &number.to_le_bytes(),
                        &pattern([0, 500, 20_000][caller as usize % 3])[..],
                    ]
                    .concat();
                    outcomes.push((number, channel.call(WORK, request).await.map(drop)));
                }
                outcomes
            });
        }
        Self(tasks, stop)
    }

    /// Checks that no call ran twice, and that each ran as its outcome says. Gives the errors.
    async fn stop(self, runs: &Runs) -> Vec<CallError> {
        self.1.store(true, SeqCst);
        let (outcomes, mut runs) =
            (soon(self.0.join_all()).await.concat(), runs.lock().unwrap().clone());
        runs.sort_unstable();
        assert!(runs.is_sorted_by(|a, b| a < b), "a call ran twice");
        for (number, outcome) in &outcomes {
            let has_run = runs.binary_search(number).is_ok();
            assert!(
                outcome
                    .as_ref()
                    .map_or_else(|error| error.may_have_run() || !has_run, |()| has_run)
            );
        }
        outcomes.into_iter().filter_map(|(_, outcome)| outcome.err()).collect()
    }
}

async fn some_more(runs: &Runs) {
    let enough = runs.lock().unwrap().len() + 500;
    soon(async {
        while runs.lock().unwrap().len() < enough {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_server_with_calls_open_gets_no_more_while_another_has_fewer() {
    let ((router, mut held), quick) = (holding(), graceful(own_address(), &Runs::default()));
    let slow = node(router);
    let channel = client().channel_with([slow.local_addr(), quick.local_addr()], unchecked());
    until_up(&channel, 2).await;
    let (mut calls, mut holding) = (JoinSet::new(), Vec::new());
    for _ in 0..100 {
        let channel = channel.clone();
        calls.spawn(async move { port_of(&channel).await });
        tokio::select! {
            request = held.recv() => holding.push(request),
            outcome = calls.join_next() => assert_eq!(outcome.unwrap().unwrap(), Ok(quick.local_addr().port())),
        }
    }
    assert_eq!(holding.len(), 1);
}

#[tokio::test]
async fn a_sticky_channel_keeps_to_one_server_until_that_goes() {
    let runs = Runs::default();
    let mut servers = Vec::from([(); 3].map(|()| graceful(own_address(), &runs)));
    let mut config = ChannelConfig::default();
    config.sticky = true;
    let channel = client().channel_with(servers.iter().map(Node::local_addr), config);
    until_up(&channel, 3).await;
    while !servers.is_empty() {
        let mut ports = Vec::new();
        for _ in 0..3 {
            let channels = std::iter::repeat_n(channel.clone(), 30);
            let calls = channels.map(|channel| async move { port_of(&channel).await.unwrap() });
            ports.extend(JoinSet::from_iter(calls).join_all().await);
            // Long enough for the next call to check its server first.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        ports.dedup();
        assert_eq!(ports.len(), 1, "{ports:?}");
        let place = servers.iter().position(|server| server.local_addr().port() == ports[0]);
        soon(servers.remove(place.unwrap()).shut_down()).await.unwrap();
    }
}

#[tokio::test]
async fn a_killed_server_fails_only_the_calls_in_flight_and_is_taken_back() {
    let (runs, addresses) = (Runs::default(), [(); 3].map(|()| own_address()));
    let mut servers: Vec<_> = addresses.iter().map(|&address| Mortal::on(address, &runs)).collect();
    let channel = client().channel(addresses);
    until_up(&channel, 3).await;
    let load = Load::start(&channel, 12);
    some_more(&runs).await;
    servers.pop();
    until_up(&channel, 2).await;
    some_more(&runs).await;
    servers.push(Mortal::on(addresses[2], &runs));
    until_up(&channel, 3).await;
    let errors = load.stop(&runs).await;
    assert!(errors.len() <= 12 && errors.iter().all(CallError::may_have_run), "{errors:?}");
    soon(async { while port_of(&channel).await != Ok(addresses[2].port()) {} }).await;
}

#[tokio::test]
async fn a_rolling_restart_fails_no_call() {
    let (runs, addresses) = (Runs::default(), [(); 3].map(|()| own_address()));
    let mut servers = addresses.map(|address| graceful(address, &runs));
    let channel = client().channel(addresses);
    let load = Load::start(&channel, 12);
    for place in (0..3).cycle().take(6) {
        some_more(&runs).await;
        soon(servers[place].shut_down()).await.unwrap();
        servers[place] = graceful(addresses[place], &runs);
    }
    some_more(&runs).await;
    assert_eq!(load.stop(&runs).await, []);
}

#[tokio::test]
async fn the_next_call_succeeds_after_a_restart_under_an_idle_channel() {
    let (runs, address) = (Runs::default(), own_address());
    let channel = client().channel([address]);
    for number in 0..6_u64 {
        let mortal = (number % 2 == 0).then(|| Mortal::on(address, &runs));
        let polite = mortal.is_none().then(|| graceful(address, &runs));
        tokio::time::sleep(Duration::from_millis(3)).await;
        // The short wait of a failing channel is not for a loaded test machine.
        let channel = if number % 2 == 0 { channel.wait_for_ready() } else { channel.clone() };
        soon(channel.call(WORK, &number.to_le_bytes())).await.unwrap();
        if let Some(node) = polite {
            soon(node.shut_down()).await.unwrap();
        }
    }
    assert_eq!(*runs.lock().unwrap(), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn it_fails_fast_with_the_cause_unless_it_is_to_wait() {
    let refusing = native(|_| {});
    let channel = client().channel([refusing.local_addr()]);
    let error = port_of(&channel).await.unwrap_err();
    assert!(matches!(error, CallError::Unavailable { reason: Some(CloseReason::Refused(_)), .. }));
    assert!(
        !error.may_have_run() && error.to_string().contains(&refusing.local_addr().to_string())
    );

    let brief = channel.wait_for_ready().with_timeout(Duration::from_millis(250));
    assert!(matches!(
        port_of(&brief).await,
        Err(CallError::DeadlineExceeded { may_have_run: false, .. })
    ));
    let waiting = channel.wait_for_ready();
    let waiting = tokio::spawn(async move { port_of(&waiting).await });
    port_of(&channel).await.unwrap_err();
    refusing.serve(noting(7, &Runs::default()));
    // Both nodes share this thread, so the server cannot be late for the channel's last try.
    assert_eq!((port_of(&channel).await, waiting.await.unwrap()), (Ok(7), Ok(7)));

    for (servers, why) in
        [(vec![], "has no address"), (vec!["no port"], "`no port` does not resolve")]
    {
        channel.set_servers(servers);
        let error = port_of(&channel).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[tokio::test]
async fn names_are_resolved_again_and_keep_their_addresses_when_that_fails() {
    let servers = [(); 2].map(|()| graceful(own_address(), &Runs::default()));
    let [first, second] = [0, 1].map(|place| servers[place].local_addr());
    let (answer, lookups) = (Arc::new(Mutex::new(Some(first))), Arc::new(AtomicUsize::new(0)));
    let (record, count) = (Arc::clone(&answer), Arc::clone(&lookups));
    let mut config = ChannelConfig::default().with_resolver(move |name| {
        assert_eq!(name, "store:1");
        count.fetch_add(1, SeqCst);
        record
            .lock()
            .unwrap()
            .map(|address| vec![address])
            .ok_or(std::io::ErrorKind::TimedOut.into())
    });
    config.resolve_every = Duration::from_millis(5);
    let channel = client().channel_with(["store:1"], config);
    assert_eq!(port_of(&channel).await, Ok(first.port()));

    *answer.lock().unwrap() = Some(second);
    until(&channel, |servers| servers.len() == 1 && servers[0].address == second).await;
    crate::nodes::until(&servers[0], |stats| stats.sessions == 0).await;
    *answer.lock().unwrap() = None;
    let later = lookups.load(SeqCst) + 2;
    until(&channel, |_| lookups.load(SeqCst) > later).await;
    assert_eq!(port_of(&channel).await, Ok(second.port()));
}

#[tokio::test]
async fn a_lookup_that_hangs_or_panics_holds_no_other_name_up() {
    let server = graceful(own_address(), &Runs::default());
    let (address, (_release, held)) = (server.local_addr(), std::sync::mpsc::channel::<()>());
    let (held, (started, mut has_started)) =
        (Mutex::new(held), tokio::sync::mpsc::unbounded_channel());
    let config = ChannelConfig::default().with_resolver(move |name| match name {
        "slow:1" => {
            started.send(()).unwrap();
            held.lock().unwrap().recv().map_or(Ok(Vec::new()), |()| blow_up())
        }
        "broken:1" => blow_up(),
        _ => Ok(vec![address]),
    });
    let channel = client().channel_with(["slow:1"], config);
    soon(has_started.recv()).await;
    channel.set_servers(["broken:1"]);
    let error = port_of(&channel).await.unwrap_err().to_string();
    assert!(error.contains("`broken:1` does not resolve: the resolver has panicked"), "{error}");
    channel.set_servers(["quick:1"]);
    assert_eq!(port_of(&channel).await, Ok(address.port()));
}

#[tokio::test]
async fn a_channel_that_always_checks_first_still_calls() {
    let server = graceful(own_address(), &Runs::default());
    let mut config = ChannelConfig::default();
    config.check_after = Duration::ZERO;
    let channel = client().channel_with([server.local_addr()], config);
    for _ in 0..3 {
        assert_eq!(port_of(&channel).await, Ok(server.local_addr().port()));
    }
}

#[tokio::test]
async fn overloads_are_repeated_within_the_budget_and_what_has_run_never_is() {
    let tries = Arc::new(AtomicUsize::new(0));
    let servers = [(); 2].map(|()| {
        let (server, tries) = (native(|_| {}), Arc::clone(&tries));
        server.serve(Router::new().inline(WORK, move |cx, request, body| {
            tries.fetch_add(1, SeqCst);
            if body.is_empty() {
                cx.reply(request, Reply::overloaded());
            }
        }));
        server
    });
    let channel = client().channel(servers.iter().map(Node::local_addr));
    until_up(&channel, 2).await;
    assert_eq!(soon(channel.call(WORK, "run")).await, Err(CallError::Unanswered));
    assert_eq!(tries.swap(0, SeqCst), 1);
    assert_eq!((port_of(&channel).await, tries.swap(0, SeqCst)), (Err(CallError::Overloaded), 3));
    for _ in 0..1000 {
        assert_eq!(port_of(&channel).await, Err(CallError::Overloaded));
    }
    assert!((1150..1250).contains(&tries.load(SeqCst)), "{tries:?}");
}

#[tokio::test]
async fn streams_count_as_load_and_a_draining_server_is_left_while_they_finish() {
    let servers = [(); 2].map(|()| native(|_| {}));
    for server in &servers {
        let router = noting(server.local_addr().port(), &Runs::default());
        server.serve(router.stream_on_tokio(
            ECHO,
            &Tasks::current(),
            |_, mut receiver| async move { Ok(receiver.reply().await.map(drop)?) },
        ));
    }
    let channel = client().channel_with(servers.iter().map(Node::local_addr), unchecked());
    until_up(&channel, 2).await;
    let streams = [
        soon(channel.open_stream(ECHO)).await.unwrap(),
        soon(channel.open_stream(ECHO)).await.unwrap(),
    ];
    for server in &servers {
        crate::nodes::until(server, |stats| stats.streams == 1).await;
    }
    let stopped = servers[0].shut_down();
    for _ in 0..50 {
        assert_eq!(port_of(&channel).await, Ok(servers[1].local_addr().port()));
    }
    for (sender, mut receiver) in streams {
        sender.close();
        soon(receiver.reply()).await.unwrap();
    }
    soon(stopped).await.unwrap();
}
