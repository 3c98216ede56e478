//! How much a storm of new clients slows an open session.
//!
//! `cargo bench -p rondo-tls --bench storm -- [CLIENTS [CHAIN KEY CA]]`, with paths from this package
//!
//! A server, a client with a steady load, and the storm each have a loopback socket. The storm opens
//! all its sessions at once. Without files, the certificates are Ed25519 and mutual.
//!
//! The storm's own public-key work must not be taken for the server's delay, even on two cores. So it
//! shares the client's thread, and is polled after each millisecond of load, while no call is out.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rondo::{
    App, CallError, Config, Context, Endpoint, Event, Message, Method, Router, SessionId, Wait,
};
use rondo_tls::Tls;
use rondo_tls::throwaway::Authority;

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ECHO: Method = Method(0);
const SPELL: Duration = Duration::from_millis(1);

/// Closed loops with so many calls in flight, and then calls at a steady rate.
#[derive(Clone, Copy, Debug)]
enum Load {
    InFlight(u32),
    PerSecond(u32),
}

/// Each call's tag is when it was due, in nanoseconds.
struct Caller {
    session: SessionId,
    origin: Instant,
    pending: u32,
    latencies: Vec<u32>,
}

impl App for Caller {
    fn on_completion(&mut self, _: &mut Context, tag: u64, result: Result<Message<'_>, CallError>) {
        result.expect("an echo");
        self.pending -= 1;
        self.latencies.push((self.origin.elapsed().as_nanos() as u64 - tag) as u32);
    }
}

impl Caller {
    /// Makes calls for one spell, and waits for them all.
    fn load(&mut self, endpoint: &mut Endpoint, load: Load) {
        let mut due = 0;
        self.origin = Instant::now();
        while let now = self.origin.elapsed().as_nanos() as u64
            && now < SPELL.as_nanos() as u64
        {
            loop {
                let tag = match load {
                    Load::InFlight(most) if self.pending < most => now,
                    Load::PerSecond(rate) if due <= now => {
                        let next = due + 1_000_000_000 / u64::from(rate);
                        std::mem::replace(&mut due, next)
                    }
                    _ => break,
                };
                endpoint.call(self.session, ECHO, &[0; 32], tag).expect("a free slot");
                self.pending += 1;
            }
            endpoint.poll(self);
        }
        endpoint.run_until(self, |caller| caller.pending == 0);
    }
}

/// The p99 in microseconds, of the calls that are made until `between` spells says to stop.
fn p99(
    endpoint: &mut Endpoint,
    session: SessionId,
    load: Load,
    mut between: impl FnMut() -> bool,
) -> f64 {
    let latencies = Vec::with_capacity(1 << 28);
    let mut caller = Caller { session, origin: Instant::now(), pending: 0, latencies };
    while between() {
        caller.load(endpoint, load);
    }
    let place = caller.latencies.len() * 99 / 100;
    f64::from(*caller.latencies.select_nth_unstable(place).1) / 1e3
}

/// Counts the storm's sessions as they open.
struct Opened(usize);

impl App for Opened {
    fn on_event(&mut self, _: &mut Context, event: Event) {
        assert!(matches!(event, Event::Connected(_)), "{event:?}");
        self.0 += 1;
    }
}

fn main() -> Outcome<()> {
    // Cargo adds `--bench`.
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let clients = arguments.first().map_or(Ok(1000), |count| count.parse())?;
    let tls = match &arguments[..] {
        [_, chain, key, ca] => Tls::builder().identity_files(chain, key).trust_file(ca),
        _ => Authority::new()?.member(&["127.0.0.1"])?,
    };
    let tls = tls.build()?;
    let config = || {
        let mut config = Config::default();
        (config.tls, config.wait) = (Some(tls.clone().into()), Wait::Spin);
        config
    };
    println!(
        "| Load | Usual p99 | In the storm | Ratio | The storm lasts |\n|---|---|---|---|---|"
    );
    for load in
        [Load::InFlight(1), Load::InFlight(32), Load::InFlight(1024), Load::PerSecond(20_000)]
    {
        let mut server = Endpoint::bind_with("127.0.0.1:0", config())?;
        let mut client = Endpoint::bind_with("127.0.0.1:0", config())?;
        let (address, stop) = (server.local_addr(), AtomicBool::new(false));
        let mut storm = Endpoint::bind_with("127.0.0.1:0", config())?;
        let mut router = Router::new().inline(ECHO, |cx, request, body| cx.reply(request, body));
        thread::scope(|scope| {
            scope.spawn(|| server.run_until(&mut router, |_| stop.load(Relaxed)));
            let mut measure = || -> Outcome<()> {
                let session =
                    client.connect_blocking(&mut (), &[address], Duration::from_secs(5))?;
                let started = Instant::now();
                let usual = p99(&mut client, session, load, || started.elapsed().as_secs() < 3);
                let (started, mut opened) = (Instant::now(), Opened(0));
                (0..clients).try_for_each(|_| storm.connect(address).map(drop))?;
                let during = p99(&mut client, session, load, || {
                    storm.poll(&mut opened);
                    opened.0 < clients
                });
                let (ratio, lasted) = (during / usual, started.elapsed());
                println!(
                    "| {load:?} | {usual:.0} µs | {during:.0} µs | {ratio:.1} | {lasted:.1?} |"
                );
                Ok(())
            };
            let outcome = measure();
            stop.store(true, Relaxed);
            outcome
        })?;
    }
    Ok(())
}
