//! A soak test on a real transport, between this process and a server that it starts.
//!
//! ```sh
//! cargo run --release -p rondo-rpc --example soak -- udp 600
//! cargo run --release -p rondo-rpc --example soak --features dpdk -- memif 600
//! ```
//!
//! Each round has 10 s of synthetic calls, through a faulty link, on sessions
//! that come and go. Meanwhile the server is stopped or killed. Then both sides rest, and their
//! memory is read. The first wrong byte, repeated run, lost completion or leak ends the run with an
//! error. Servers are killed only in the first half, so that the last lives long enough to show a leak.

mod child;
mod load;
mod memory;
mod server;

use std::net::{SocketAddr, UdpSocket};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rondo::transport::{Faults, Faulty};
use rondo::udp::UdpTransport;
use rondo::{Config, Endpoint, Transport, Wait};

use crate::child::Server;
use crate::load::Client;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: soak udp|memif SECONDS (at least 90; memif needs --features dpdk)";
const ROUND: Duration = Duration::from_secs(15);
const LOAD: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["udp", seconds] => rounds_in(seconds).and_then(over_udp),
        ["serve-udp", address] => serve_udp(address),
        #[cfg(feature = "dpdk")]
        ["memif", seconds] => rounds_in(seconds).and_then(memif::soak),
        #[cfg(feature = "dpdk")]
        ["serve-memif", socket] => memif::serve(socket),
        _ => Err(USAGE.into()),
    };
    outcome.inspect_err(|error| eprintln!("soak: {error}")).map_or(ExitCode::FAILURE, |()| 0.into())
}

fn rounds_in(seconds: &str) -> Outcome<u64> {
    let rounds = seconds.parse::<u64>().ok().map(|seconds| seconds / ROUND.as_secs());
    Ok(rounds.filter(|&rounds| rounds >= 6).ok_or(USAGE)?)
}

/// Sessions that a fault has orphaned time out within their round.
fn config() -> Config {
    let mut config = Config::default();
    (config.wait, config.idle_timeout) = (Wait::Sleep, Duration::from_secs(4));
    config
}

fn over_udp(rounds: u64) -> Outcome {
    let transport = UdpTransport::bind("127.0.0.1:0".parse::<SocketAddr>()?)?;
    let address = UdpSocket::bind("127.0.0.1:0")?.local_addr()?;
    soak(transport, address, ["serve-udp", &address.to_string()], rounds)?.finish()
}

fn serve_udp(address: &str) -> Outcome {
    server::serve(UdpTransport::bind(address.parse::<SocketAddr>()?)?)
}

/// Gives the last server, which is still running.
fn soak(
    transport: impl Transport,
    address: SocketAddr,
    server_arguments: [&str; 2],
    rounds: u64,
) -> Outcome<Server> {
    let mut lossy = Faults::default();
    lossy.loss = 0.02;
    let mut faults = lossy;
    (faults.duplication, faults.reordering) = (0.01, 0.01);
    println!(
        "{rounds} rounds of {ROUND:?}; 2% loss, and for half, 1% duplication and 1% reordering"
    );
    let mut server = Server::start(server_arguments)?;
    let endpoint = Endpoint::new(Faulty::new(transport, faults)?, config())?;
    let mut client = Client::new(endpoint, address);
    client.reach_server()?;

    let (mut own, mut served) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        if round == rounds / 2 {
            // The wrapper keeps the buffers of its fullest moment, which would pass for a leak. For
            // loss alone it needs none.
            client.transport_mut().set_faults(lossy)?;
        }
        let started = Instant::now();
        client.load_until(started + LOAD / 4)?;
        let fault = match round % 3 {
            0 => stop(&mut client, &server, Duration::from_millis(500))
                .map(|()| "stopped briefly")?,
            1 if round < rounds / 2 => {
                client.expect_failures();
                drop(server);
                client.load_until(Instant::now() + Duration::from_millis(round % 4 * 800))?;
                server = Server::start(server_arguments)?;
                served.clear();
                "killed"
            }
            _ => {
                client.expect_failures();
                stop(&mut client, &server, Duration::from_secs(3)).map(|()| "stopped")?
            }
        };
        client.load_until(started + LOAD)?;
        client.rest_until(started + ROUND)?;
        server.check()?;
        let (there, here) = (client.reach_server()?, client.memory()?);
        println!("{round:3}  {fault:15}  {}  client {here}  server {there}", client.tally());
        own.push(here);
        served.push(there);
    }
    memory::check_level("client", &own)?;
    memory::check_level("server", &served)?;
    client.finish()?;
    Ok(server)
}

fn stop(client: &mut Client<impl Transport>, server: &Server, span: Duration) -> Outcome {
    server.signal(Signal::SIGSTOP)?;
    client.load_until(Instant::now() + span)?;
    server.signal(Signal::SIGCONT)
}

#[cfg(feature = "dpdk")]
mod memif {
    use rondo::dpdk::{Config, Eal, Port};
    use rondo::transport::{Receive, Transmit, Transport};

    use crate::Outcome;

    const SERVER: &str = "10.0.0.1:7000";

    /// The process that survives listens for the link, so the RPC server is memif's client.
    pub(crate) fn soak(rounds: u64) -> Outcome {
        let socket = format!("rondo-soak-{}", std::process::id());
        let port = open("server", &socket, "10.0.0.2:7000")?;
        let arguments = ["serve-memif", &socket];
        crate::soak(port.transport(0)?, SERVER.parse()?, arguments, rounds)?.finish()?;
        check_mbufs("client", &port)
    }

    pub(crate) fn serve(socket: &str) -> Outcome {
        let port = open("client", socket, SERVER)?;
        crate::server::serve(port.transport(0)?)?;
        check_mbufs("server", &port)
    }

    fn open(role: &str, socket: &str, address: &str) -> Outcome<Port> {
        let eal = Eal::init(&format!("--vdev=net_memif0,role={role},socket={socket}"))?;
        Ok(Port::open(&eal, &Config::new(address.parse()?, 24))?)
    }

    fn check_mbufs(side: &str, port: &Port) -> Outcome {
        // An ARP frame may be waiting for a transport to send it.
        let mut last = port.transport(0)?;
        last.split().0.receive(|_| {});
        last.split().1.flush();
        drop(last);
        let count = port.mbufs_in_use();
        println!("{side}: {count} mbufs are out of the pool");
        if count == 0 { Ok(()) } else { Err(format!("the {side} leaked mbufs").into()) }
    }
}
