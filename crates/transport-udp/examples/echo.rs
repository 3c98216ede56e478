//! Measures the transport alone, between two pinned, spinning processes on loopback.
//!
//! `echo latency` keeps one 48 B datagram in flight. `echo rate` keeps 32 full ones in flight, and
//! has them echoed. `echo bulk` streams full datagrams, copied from and into 4 MiB of memory.
//! Add `--fill` to open the fill lane, or `--unconnected` to do without a connected socket.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use rondo_transport::{Nanos, Priority, Receive, Transmit, Transport};
use rondo_transport_udp::{UdpConfig, UdpTransport};

type Outcome<T> = Result<T, Box<dyn Error>>;

const DURATION: Nanos = Nanos::from_millis(500);
const FULL: usize = 1472;
/// Not zero, so that its pages are real, but with the priority bits clear.
const FILLER: u8 = 8;
const MEMORY: usize = (4 << 20) / FULL * FULL;

fn main() -> Outcome<()> {
    let mode = std::env::args().nth(1).unwrap_or_else(|| "latency".into());
    let (len, window, echoes) = match &*mode {
        "latency" => (48, 1, true),
        "rate" => (FULL, 32, true),
        "bulk" => (FULL, 352, false),
        _ => return Err("expected one of: latency, rate, bulk".into()),
    };
    if has_flag("--serve") {
        return serve(echoes);
    }
    let mut server = Command::new(std::env::current_exe()?)
        .arg(&mode)
        .args(std::env::args().skip(2))
        .arg("--serve")
        .stdout(Stdio::piped())
        .spawn()?;
    let mut address = String::new();
    BufReader::new(server.stdout.take().ok_or("no pipe")?).read_line(&mut address)?;
    let measured = measure(address.trim().parse()?, len, window, echoes);
    server.kill()?;
    server.wait()?;
    let (mut times, count) = measured?;
    let per_second = count as f64 / DURATION.as_secs_f64();
    times.sort_unstable();
    match (&*mode, times.get(times.len() / 2)) {
        ("latency", Some(median)) => println!("{:.3} µs", median.as_micros_f64()),
        ("rate", _) => println!("{per_second:.0} datagrams/s"),
        _ => println!("{:.3} Gbit/s", per_second * (len * 8) as f64 / 1e9),
    }
    Ok(())
}

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

fn bind() -> Outcome<UdpTransport> {
    let mut config = UdpConfig::default();
    (config.fill, config.connect_busy_peer) = (has_flag("--fill"), !has_flag("--unconnected"));
    Ok(UdpTransport::bind_with("127.0.0.1:0".parse()?, &config)?)
}

/// Pins this process to the `nth` core that it may use, if there is one.
fn pin(nth: usize) -> Outcome<()> {
    let (allowed, mut cores) = (sched_getaffinity(Pid::this())?, CpuSet::new());
    if let Some(core) =
        (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).nth(nth)
    {
        cores.set(core)?;
        sched_setaffinity(Pid::this(), &cores)?;
    }
    Ok(())
}

fn copy_of(bytes: &[u8]) -> impl FnOnce(&mut [u8]) -> usize {
    |buffer| {
        buffer[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    }
}

/// Echoes each datagram, or else stores it and answers each burst with its count.
fn serve(echoes: bool) -> Outcome<()> {
    pin(0)?;
    let mut transport = bind()?;
    let (mut memory, mut at) = (vec![FILLER; MEMORY], 0);
    println!("{}", transport.local_addr());
    // It ends by itself if the client dies.
    let end = transport.split().1.now() + DURATION * 4;
    while transport.split().1.now() < end {
        let (rx, tx) = transport.split();
        let (mut route, mut count, mut sent) = (None, 0_u32, Ok(()));
        rx.receive(|datagram| {
            let Ok(route) = route.get_or_insert_with(|| tx.route(datagram.from, None)) else {
                return;
            };
            if echoes {
                sent = sent.and(tx.send(route, Priority::NORMAL, copy_of(datagram.payload)));
            } else {
                memory[at..][..datagram.payload.len()].copy_from_slice(datagram.payload);
                (at, count) = ((at + FULL) % MEMORY, count + 1);
            }
        });
        sent?;
        if let Some(route) = route.filter(|_| !echoes) {
            tx.send(&mut route?, Priority::NORMAL, copy_of(&count.to_le_bytes()))?;
        }
        tx.flush();
    }
    std::hint::black_box(memory);
    Ok(())
}

/// Returns the times from a send to the next answer, and how many datagrams were answered.
fn measure(
    server: SocketAddr,
    len: usize,
    window: u32,
    echoes: bool,
) -> Outcome<(Vec<Nanos>, u32)> {
    pin(1)?;
    let mut transport = bind()?;
    let window = window.min(transport.limits().receive_datagrams);
    let (memory, mut times) = (vec![FILLER; MEMORY], Vec::new());
    let mut source = memory.chunks(FULL).take(if echoes { 1 } else { usize::MAX }).cycle();
    let (_, tx) = transport.split();
    let (mut route, mut sent_at) = (tx.route(server, None)?, tx.now());
    let (end, mut sent, mut answered) = (sent_at + DURATION, 0, 0);
    loop {
        let (rx, tx) = transport.split();
        let now = tx.now();
        if now >= end {
            return Ok((times, answered));
        }
        let room = answered + window - sent;
        if room > 0 {
            times.push(now - sent_at);
            (sent_at, sent) = (now, sent + room);
        }
        for bytes in source.by_ref().take(room as usize) {
            tx.send(&mut route, Priority::NORMAL, copy_of(&bytes[..len]))?;
        }
        tx.flush();
        rx.receive(|answer| answered += answer.payload.try_into().map_or(1, u32::from_le_bytes));
    }
}
