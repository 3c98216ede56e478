//! What the tests share.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, process, thread};

use rondo_transport::steering::{ANY_SHARD, SHARD_OFFSET};
use rondo_transport::{Priority, Receive, SendError, Transmit, Transport};
use rondo_transport_dpdk::{Config, DpdkTransport, Eal, Port};

pub(crate) const SERVER: &str = "10.0.0.1:7000";
pub(crate) const CLIENT: &str = "10.0.0.2:7001";

pub(crate) fn eal() -> Eal {
    Eal::init("--no-huge -m 1024 --no-pci --log-level=error").unwrap()
}

/// Runs the calling test again in a process where DPDK has not started, and says if this is it.
/// That also spares the shared EAL, which has room for only 32 ports.
pub(crate) fn is_in_fresh_process(test: &str) -> bool {
    is_run_by(Command::new(env::current_exe().unwrap()), test)
}

/// As [`is_in_fresh_process`], where `again` runs this test program.
pub(crate) fn is_run_by(mut again: Command, test: &str) -> bool {
    const FRESH: &str = "RONDO_TEST_FRESH";
    if env::var_os(FRESH).is_some() {
        return true;
    }
    let output = again.args(["--exact", test]).env(FRESH, "1").output().unwrap();
    let [report, log] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && report.contains("1 passed"), "{report}{log}");
    false
}

/// Attaches a device, and returns the settings that open it.
pub(crate) fn attach(name: &str, arguments: &str, address: &str) -> Config {
    eal().attach(&format!("{name},{arguments}")).unwrap();
    let address: SocketAddr = address.parse().unwrap();
    let mut config = Config::new(address, if address.is_ipv4() { 24 } else { 64 });
    config.port = Some(name.to_owned());
    config
}

/// One end of the memif link called `link`, which belongs to the process `owner`.
pub(crate) fn memif_of(owner: u32, link: &str, role: &str, address: &str) -> Config {
    let arguments = format!("role={role},socket=rondo-test-{owner}-{link}");
    attach(&format!("net_memif_{link}_{role}"), &arguments, address)
}

pub(crate) fn memif(link: &str, role: &str, address: &str) -> Config {
    memif_of(process::id(), link, role, address)
}

pub(crate) fn open(config: &Config) -> DpdkTransport {
    DpdkTransport::open(&eal(), config).unwrap()
}

/// A server port with this many shards, and its client.
pub(crate) fn linked(link: &str, shards: u8) -> (Port, DpdkTransport) {
    let mut config = memif(link, "server", SERVER);
    config.shards = shards;
    (Port::open(&eal(), &config).unwrap(), open(&memif(link, "client", CLIENT)))
}

#[track_caller]
pub(crate) fn until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        thread::sleep(Duration::from_micros(200));
    }
}

/// A datagram for this shard.
pub(crate) fn note(shard: u8, tag: u8) -> Vec<u8> {
    let mut bytes = vec![tag, 0, 0, tag];
    bytes[SHARD_OFFSET] = shard;
    bytes
}

pub(crate) fn queue(
    from: &mut DpdkTransport,
    to: SocketAddr,
    priority: Priority,
    bytes: &[u8],
) -> Result<(), SendError> {
    let tx = from.split().1;
    let mut route = tx.route(to, None).unwrap();
    tx.send(&mut route, priority, |buffer| {
        buffer[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    })
}

/// Takes one burst, and flushes.
pub(crate) fn poll(transport: &mut DpdkTransport) -> Vec<Vec<u8>> {
    let (mut heard, (rx, tx)) = (Vec::new(), transport.split());
    rx.receive(|datagram| heard.push(datagram.payload.to_vec()));
    tx.flush();
    heard
}

/// Sends until one datagram gets through.
#[track_caller]
pub(crate) fn reach(from: &mut DpdkTransport, to: &mut DpdkTransport, tag: u8) {
    let bytes = note(ANY_SHARD, tag);
    until("a datagram gets through", || {
        let _pending_at_first = queue(from, to.local_addr(), Priority::NORMAL, &bytes);
        poll(from);
        poll(to).contains(&bytes)
    });
}
