//! `rondo serve`: the built-in methods and the key-value store.

mod http;
pub(crate) mod methods;
mod metrics;
mod streams;
mod tasks;

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use rondo::{Config, Endpoint, Transport, Workers};
use rondo_kv::{Service, Store};
use rondo_tls::Tls;

use crate::link::{self, Address, Api, Flags, Job, Port, Role};
use crate::os;
use crate::output::{self, usage};
use crate::units::{Size, Time};
use methods::Methods;
use metrics::Meter;

/// How long a sleeping thread may take to notice a signal.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rondo serve
  rondo serve --listen 0.0.0.0:7400 --threads 4 --metrics 127.0.0.1:9400
  rondo serve --tls-cert tls.crt --tls-key tls.key --tls-ca ca.crt   SIGHUP rereads them
  rondo serve --transport dpdk --eal \"-a 3b:00.0\" --ip 10.0.0.1/24 --cores 2 --wait spin")]
pub(crate) struct Args {
    /// The address to serve on. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7400")]
    listen: Address,
    /// How many endpoints serve the address, each on a thread
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
    /// The core for each thread, such as 2,3 [default: any]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cores: Vec<usize>,
    /// Threads for the method `sleep`; with 0 it is not served
    #[arg(long, value_name = "N", default_value_t = 4)]
    workers: u16,
    /// How many requests may wait for a worker before more are refused
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    worker_queue: u32,
    /// The most sessions that each thread holds
    #[arg(long, value_name = "N", default_value_t = Config::default().max_sessions)]
    max_sessions: usize,
    /// The most memory that the key-value store may take
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    kv_memory: Size,
    /// Serve Prometheus metrics over HTTP on this address
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,
    /// How long open calls and streams may take to finish after SIGINT or SIGTERM
    #[arg(long, value_name = "TIME", default_value = "10s")]
    drain_timeout: Time,
    /// Accept no RC3 fill on kernel UDP, which saves polling a second socket
    #[arg(long)]
    refuse_fill: bool,
    /// End when this process, which must be the parent, does
    #[arg(long, value_name = "PID", hide = true)]
    parent: Option<i32>,
    /// As for `bench`, whose local server this is
    #[arg(long, default_value = "raw", hide = true, conflicts_with = "metrics")]
    api: Api,
    /// As for `bench`
    #[arg(long, default_value_t = 0, hide = true)]
    runtime_threads: u8,
    #[command(flatten)]
    link: Flags,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    args.parent.map(os::die_with).transpose()?;
    if !args.cores.is_empty() && args.cores.len() != usize::from(args.threads) {
        return Err(usage(format!(
            "--cores must name one core for each of {} threads",
            args.threads
        )));
    }
    let allowed = os::allowed_cores();
    if let Some(core) = args.cores.iter().find(|core| !allowed.contains(core)) {
        return Err(usage(format!("core {core} is not among this process's: {allowed:?}")));
    }
    let tls = args.link.tls.for_server()?;
    let mut config = args.link.config(tls.clone())?;
    config.max_sessions = args.max_sessions;
    config.validate().map_err(usage)?;
    let (listen, threads) = (args.listen.resolve_local()?, args.threads);
    let role = Role::Server { listen, threads, accepts_fill: !args.refuse_fill };
    link::open(&args.link, role, Server { args: &args, config, tls })
}

struct Server<'a> {
    args: &'a Args,
    config: Config,
    tls: Option<Tls>,
}

impl Job for Server<'_> {
    type Output = ();
    const HOT: bool = true;

    fn run<T: Port>(self, transports: Vec<T>) -> anyhow::Result<()> {
        let Self { args, config, tls } = self;
        let store = Arc::new(Store::new(args.kv_memory.bytes().try_into().unwrap_or(usize::MAX)));
        let workers = (args.workers > 0)
            .then(|| Workers::new(args.workers.into(), args.worker_queue as usize))
            .transpose()
            .context("cannot start the workers")?;
        let methods = Methods::new(Service::new(store.clone()), workers, config.max_message);
        let meters: Arc<[Meter]> = transports.iter().map(|t| Meter::new(t.waker())).collect();
        let metrics = args.metrics.as_ref().map(|at| offer_metrics(at, meters.clone(), store));
        let metrics = metrics.transpose()?;
        let stop = os::interruption()?;
        let hang_up = tls.as_ref().map(|_| os::hang_up()).transpose()?;

        // The sockets are bound, so whatever a client sends from now on is kept for the threads.
        output::line(format!("listening on {}", transports[0].local_addr()))?;
        if let Some(address) = metrics {
            output::line(format!("metrics on http://{address}/metrics"))?;
        }
        thread::scope(|scope| {
            let start = |(index, transport): (usize, T)| {
                let (config, methods) = (config.clone(), methods.clone());
                let (meter, stop) = (&meters[index], &*stop);
                scope.spawn(move || {
                    let _others = StopOnExit(stop);
                    args.cores.get(index).map(|&core| os::pin(core)).transpose()?;
                    let endpoint = args.link.endpoint(transport, config)?;
                    if args.api != Api::Raw {
                        let serving =
                            async { tasks::serve(args.api.node(endpoint)?, methods, stop).await };
                        return Api::runtime(args.runtime_threads)?.block_on(serving);
                    }
                    serve(endpoint, methods, meter, stop, args.drain_timeout.duration());
                    Ok(())
                })
            };
            let threads: Vec<_> = transports.into_iter().enumerate().map(start).collect();
            if let Some((tls, hang_up)) = tls.zip(hang_up) {
                reload_on_signal(&tls, &hang_up, &stop);
            }
            let panicked = |_| Err(anyhow::anyhow!("a server thread panicked"));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(panicked))
        })
    }
}

/// It runs apart from the polling threads, which must not wait for a disk.
fn reload_on_signal(tls: &Tls, hang_up: &AtomicBool, stop: &AtomicBool) {
    while !stop.load(Relaxed) {
        if hang_up.swap(false, Relaxed) {
            match tls.reload().map_err(anyhow::Error::from) {
                Ok(()) => tracing::info!("reloaded the certificates"),
                Err(error) => tracing::warn!("keeping the old certificates: {error:#}"),
            }
        }
        thread::sleep(LOOK_AGAIN);
    }
}

/// Stops the whole server if one thread fails, rather than leaving its peers unserved.
struct StopOnExit<'a>(&'a AtomicBool);

impl Drop for StopOnExit<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn offer_metrics(
    address: &Address,
    meters: Arc<[Meter]>,
    store: Arc<Store>,
) -> anyhow::Result<std::net::SocketAddr> {
    let listener = TcpListener::bind(address.resolve_local()?);
    let listener = listener.with_context(|| format!("cannot offer metrics on {address}"))?;
    let address = listener.local_addr()?;
    let page =
        move || metrics::page(&meters.iter().map(Meter::read).collect::<Vec<_>>(), store.usage());
    http::spawn(listener, page).context("cannot start the thread for metrics")?;
    Ok(address)
}

fn serve<T: Transport>(
    mut endpoint: Endpoint<T>,
    mut methods: Methods,
    meter: &Meter,
    stop: &AtomicBool,
    drain_timeout: Duration,
) {
    let mut draining_since = None;
    loop {
        endpoint.poll(&mut methods);
        if meter.is_wanted() {
            meter.publish(&endpoint);
        }
        if stop.load(Relaxed) {
            let since = *draining_since.get_or_insert_with(|| {
                tracing::info!(sessions = endpoint.session_count(), "draining");
                endpoint.shut_down();
                Instant::now()
            });
            match endpoint.session_count() {
                0 => return,
                sessions if since.elapsed() > drain_timeout => {
                    return tracing::warn!(sessions, "the drain timed out: aborting what is left");
                }
                _ => {}
            }
        }
        endpoint.wait(LOOK_AGAIN);
    }
}
