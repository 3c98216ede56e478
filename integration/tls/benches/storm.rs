//! How much a storm of new clients slows an open session.
//!
//! `cargo bench -p rondo-tls --bench storm -- [CLIENTS [CHAIN KEY CA]]`, with paths from this package
//!
//! A server, a client with a steady load, and the storm each have a loopback socket. The storm opens
//! all its sessions at once. Without files, the certificates are Ed25519 and mutual.
//!
//! The storm's own public-key work must not be taken for the server's delay, even on two cores. So it
//! shares the client's thread, and is polled after each millisecond of load, while no call is out.
//!
//! A server that offloads needs a spare core. So it shares the client's thread instead, and the other
//! thread runs both the storm and the server's jobs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rondo::{
    App, CallError, Config, Context, Endpoint, Event, Message, Method, Router, SessionId, Wait,
};
use rondo_tls::throwaway::Authority;
use rondo_tls::{Builder, Tls};

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ECHO: Method = Method(0);
const SPELL: Duration = Duration::from_millis(1);
/// The storm's polls between two spells, which take it through over half a handshake.
const STORM_POLLS: usize = 4;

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
    /// Makes calls for one spell, and waits for them all. `serve` follows each poll.
    fn load(&mut self, endpoint: &mut Endpoint, load: Load, serve: &mut impl FnMut()) {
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
            serve();
        }
        endpoint.run_until(self, |caller| {
            serve();
            caller.pending == 0
        });
    }
}

/// The p99 in microseconds, of the calls that are made until `between` spells says to stop.
fn p99(
    (endpoint, session): (&mut Endpoint, SessionId),
    load: Load,
    mut serve: impl FnMut(),
    mut between: impl FnMut() -> bool,
) -> f64 {
    let latencies = Vec::with_capacity(1 << 28);
    let mut caller = Caller { session, origin: Instant::now(), pending: 0, latencies };
    while between() {
        caller.load(endpoint, load, &mut serve);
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

/// The open session's p99 without the storm and with it, and how long the storm has lasted.
struct Figures {
    usual: f64,
    during: f64,
    lasted: Duration,
}

fn bind(tls: Builder, wait: Wait) -> Outcome<Endpoint> {
    let mut config = Config::default();
    (config.tls, config.wait) = (Some(tls.build()?.into()), wait);
    Ok(Endpoint::bind_with("127.0.0.1:0", config)?)
}

fn echo() -> Router {
    Router::new().inline(ECHO, |cx, request, body| cx.reply(request, body))
}

fn usual_p99(caller: (&mut Endpoint, SessionId), load: Load, serve: impl FnMut()) -> f64 {
    let started = Instant::now();
    p99(caller, load, serve, || started.elapsed().as_secs() < 3)
}

fn on_polling_thread(tls: &Builder, clients: usize, load: Load) -> Outcome<Figures> {
    let spinning = || bind(tls.clone(), Wait::Spin);
    let (mut server, mut client, mut storm) = (spinning()?, spinning()?, spinning()?);
    let (address, stop) = (server.local_addr(), AtomicBool::new(false));
    let mut measure = || {
        let session = client.connect_blocking(&mut (), &[address], Duration::from_secs(5))?;
        let usual = usual_p99((&mut client, session), load, || ());
        let (started, mut opened) = (Instant::now(), Opened(0));
        (0..clients).try_for_each(|_| storm.connect(address).map(drop))?;
        let between = || {
            (0..STORM_POLLS).for_each(|_| _ = storm.poll(&mut opened));
            opened.0 < clients
        };
        let during = p99((&mut client, session), load, || (), between);
        Ok(Figures { usual, during, lasted: started.elapsed() })
    };
    thread::scope(|scope| {
        scope.spawn(|| server.run_until(&mut echo(), |_| stop.load(Relaxed)));
        let figures = measure();
        stop.store(true, Relaxed);
        figures
    })
}

fn offloaded(tls: &Builder, clients: usize, load: Load) -> Outcome<Figures> {
    let (mut client, mut storm) = (bind(tls.clone(), Wait::Spin)?, bind(tls.clone(), Wait::Sleep)?);
    let ((sender, jobs), waker) = (mpsc::channel(), storm.waker());
    let offloading = tls.clone().offload(move |job| {
        _ = sender.send(job);
        waker.wake_by_ref();
    });
    let (mut server, mut router) = (bind(offloading, Wait::Spin)?, echo());
    let (address, mut opened) = (server.local_addr(), Opened(0));
    let mut serve = || _ = server.poll(&mut router);
    let session = client.connect(address)?;
    client.run_until(&mut opened, |opened| {
        serve();
        jobs.try_iter().for_each(|job| job());
        opened.0 > 0
    });
    let usual = usual_p99((&mut client, session), load, &mut serve);

    let started = Instant::now();
    (0..clients).try_for_each(|_| storm.connect(address).map(drop))?;
    let other = thread::spawn(move || {
        storm.run_until(&mut Opened(0), |opened| {
            jobs.try_iter().for_each(|job| job());
            opened.0 == clients
        });
        storm
    });
    let during = p99((&mut client, session), load, serve, || !other.is_finished());
    let lasted = started.elapsed();
    other.join().map_err(|_| "a client of the storm has failed")?;
    Ok(Figures { usual, during, lasted })
}

fn main() -> Outcome<()> {
    // Cargo adds `--bench`.
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let clients = arguments.first().map_or(Ok(1000), |count| count.parse())?;
    let tls = match &arguments[..] {
        [_, chain, key, ca] => Tls::builder().identity_files(chain, key).trust_file(ca),
        _ => Authority::new()?.member(&["127.0.0.1"])?,
    };
    println!("| Handshakes | Load | Usual p99 | In the storm | Ratio | The storm lasts |");
    println!("|---|---|---|---|---|---|");
    for is_offloaded in [false, true] {
        for load in
            [Load::InFlight(1), Load::InFlight(32), Load::InFlight(1024), Load::PerSecond(20_000)]
        {
            let (place, Figures { usual, during, lasted }) = match is_offloaded {
                false => ("In the poll", on_polling_thread(&tls, clients, load)?),
                true => ("Offloaded", offloaded(&tls, clients, load)?),
            };
            let ratio = during / usual;
            println!(
                "| {place} | {load:?} | {usual:.0} µs | {during:.0} µs | {ratio:.1} | {lasted:.1?} |"
            );
        }
    }
    Ok(())
}
