//! One shard at each end of a memif link.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rondo_transport::{Priority, SendError, Transport, conformance};

use crate::support::*;

/// Set in a child process, to the id of the process whose link it is to join.
const OWNER: &str = "RONDO_TEST_MEMIF_OWNER";

/// Runs the test `name` again in a child process, as the other end of its link.
fn other_end(name: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", name]).env(OWNER, process::id().to_string());
    command
}

#[test]
fn ipv4_conforms() {
    let (port, mut client) = linked("v4", 1);
    conformance::run(&mut port.transport(0).unwrap(), &mut client, conformance::sleep);
}

#[test]
fn ipv6_on_a_vlan_conforms() {
    let [mut server, mut client] =
        [("server", "[fd00::1]:1"), ("client", "[fd00::2]:0")].map(|(role, address)| {
            let mut config = memif("v6", role, address);
            config.vlan = Some(7);
            open(&config)
        });
    conformance::run(&mut server, &mut client, conformance::sleep);
}

#[test]
fn a_thousand_transports_return_every_mbuf() {
    let (port, mut client) = linked("leak", 1);
    let (client_port, to) = (client.port().clone(), port.local_addr());
    reach(&mut client, &mut port.transport(0).unwrap(), 0);
    for _ in 0..1000 {
        let mut server = port.transport(0).unwrap();
        // Dropped with spare buffers, a lent burst, a filled inbox and unflushed frames.
        queue(&mut client, to, Priority::NORMAL, b"lent").unwrap();
        poll(&mut client);
        poll(&mut server);
        queue(&mut server, to, Priority::NORMAL, b"inbox").unwrap();
        queue(&mut server, client.local_addr(), Priority::from_level(1), b"fill").unwrap();
        assert!(port.mbufs_in_use() > 0);
    }
    drop(client);
    // An ARP frame may be waiting for a shard to send it.
    until("every mbuf is back", || {
        [&port, &client_port].iter().all(|port| {
            poll(&mut port.transport(0).unwrap());
            port.mbufs_in_use() == 0
        })
    });
}

/// The server is a process of its own. A port that is only stopped still answers the client's next
/// dial, and the queue would then go into the new ring.
#[test]
fn a_full_ring_refuses_and_a_dead_link_drops() {
    const NAME: &str = "memif::a_full_ring_refuses_and_a_dead_link_drops";
    const DEAF: &str = "the server reads no more";
    if let Ok(owner) = env::var(OWNER) {
        let mut server = open(&memif_of(owner.parse().unwrap(), "full", "server", SERVER));
        until("the client is heard", || !poll(&mut server).is_empty());
        writeln!(io::stdout(), "{DEAF}").unwrap();
        // It waits to be killed, but does not outlive a test that fails first.
        return drop(io::stdin().read_line(&mut String::new()));
    }
    let mut server = other_end(NAME).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut client, to) = (open(&memif("full", "client", CLIENT)), SERVER.parse().unwrap());
    until("the server's address is resolved", || {
        let queued = queue(&mut client, to, Priority::NORMAL, b"read");
        poll(&mut client);
        queued.is_ok()
    });
    let mut said = BufReader::new(server.stdout.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().ends_with(DEAF)));

    for priority in [Priority::NORMAL, Priority::from_level(1)] {
        let refusal = (0..2000).find_map(|_| queue(&mut client, to, priority, b"unread").err());
        assert_eq!(refusal, Some(SendError::Full));
    }
    let full = client.counters();
    assert!(full.tx_failed == 0 && full.tx_queued >= 256, "{full:?}");

    server.kill().unwrap();
    server.wait().unwrap();
    until("the queue is dropped", || {
        poll(&mut client);
        client.counters().tx_queued == 0
    });
    assert!(client.counters().tx_failed >= full.tx_queued && !client.port().link_is_up());
}

#[test]
fn a_client_may_start_first_and_outlives_its_server() {
    let (server, client) = (memif("flap", "server", SERVER), memif("flap", "client", CLIENT));
    let opening = thread::spawn(move || open(&client));
    thread::sleep(Duration::from_millis(20));
    let mut first = open(&server);
    let mut client = opening.join().unwrap();
    reach(&mut client, &mut first, 1);
    drop(first);
    let mut second = open(&server);
    reach(&mut client, &mut second, 2);
    reach(&mut second, &mut client, 3);
}

/// Unguarded, the driver unmaps its rings under a burst when the peer goes.
#[test]
fn a_polling_server_survives_clients_that_are_killed() {
    const NAME: &str = "memif::a_polling_server_survives_clients_that_are_killed";
    let chatter = |transport: &mut _, to: &str| {
        let sent =
            (0..32).map(|_| queue(transport, to.parse().unwrap(), Priority::NORMAL, &[0; 1400]));
        sent.for_each(drop);
        poll(transport).len()
    };
    if let Ok(owner) = env::var(OWNER) {
        let mut client = open(&memif_of(owner.parse().unwrap(), "kill", "client", CLIENT));
        while client.port().link_is_up() {
            chatter(&mut client, SERVER);
        }
        return;
    }
    let mut server = open(&memif("kill", "server", SERVER));
    for _ in 0..6 {
        let mut client = other_end(NAME).stdout(Stdio::null()).spawn().unwrap();
        until("the client is heard", || chatter(&mut server, CLIENT) > 0);
        client.kill().unwrap();
        let killed = Instant::now();
        while server.port().link_is_up() {
            for _ in 0..100 {
                chatter(&mut server, CLIENT);
            }
            assert!(killed.elapsed() < Duration::from_secs(30), "the link stayed up");
        }
        client.wait().unwrap();
    }
}

/// The port stays stopped after a dial that finds no server, and DPDK answers a burst on a stopped
/// port with a stack dump. Both ends are child processes, so that the client's log is its own.
#[test]
fn a_client_whose_server_is_killed_logs_nothing() {
    const NAME: &str = "memif::a_client_whose_server_is_killed_logs_nothing";
    const ROLE: &str = "RONDO_TEST_MEMIF_ROLE";
    const LINKED: &str = "the client has heard its server";
    if let (Ok(owner), Ok(role)) = (env::var(OWNER), env::var(ROLE)) {
        let (own, peer) = if role == "server" { (SERVER, CLIENT) } else { (CLIENT, SERVER) };
        let mut transport = open(&memif_of(owner.parse().unwrap(), "orphan", &role, own));
        // Runs a transmit burst and a receive burst, and says whether a datagram came.
        let exchange = |transport: &mut _| {
            let _may_be_full = queue(transport, peer.parse().unwrap(), Priority::NORMAL, b"hello");
            !poll(transport).is_empty()
        };
        if role == "server" {
            // The time limit of `until` ends a server that the test fails to kill.
            return until("the server is killed", || {
                exchange(&mut transport);
                false
            });
        }
        until("the server is heard", || exchange(&mut transport));
        writeln!(io::stdout(), "{LINKED}").unwrap();
        until("the link is down", || !exchange(&mut transport) && !transport.port().link_is_up());
        // The client dials every 100 ms.
        let lost = Instant::now();
        return until("several dials have failed", || {
            !exchange(&mut transport) && lost.elapsed() > Duration::from_millis(500)
        });
    }
    let mut server = other_end(NAME).env(ROLE, "server").stdout(Stdio::null()).spawn().unwrap();
    let mut client = other_end(NAME);
    client.env(ROLE, "client").stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut client = client.spawn().unwrap();
    let mut said = BufReader::new(client.stdout.take().unwrap()).lines();
    let linked = said.any(|line| line.unwrap().ends_with(LINKED));
    server.kill().unwrap();
    server.wait().unwrap();

    let client = client.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&client.stderr), "");
    assert!(linked && client.status.success());
}
