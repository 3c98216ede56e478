//! What the kernel knows of peers that cannot be reached.

use std::time::Duration;

use rondo::udp::{UdpConfig, UdpTransport};
use rondo::{CallError, CloseReason, Endpoint};

use crate::net::{SERVER, SERVER_V6, pair, routed};
use crate::peers::{Client, ECHO, Outcome, Server, config};

#[track_caller]
fn ending(outcome: Outcome) -> (CloseReason, bool) {
    match outcome {
        Err(CallError::SessionEnded { reason, may_have_run, .. }) => (reason, may_have_run),
        other => panic!("the session did not end: {other:?}"),
    }
}

#[test]
fn an_address_with_no_route_fails_with_nothing_sent() {
    let [host, _far] = pair();
    host.run("ip route add unreachable 10.2.0.0/16; ip route add prohibit 10.3.0.0/16; ip route add blackhole 10.4.0.0/16");
    let mut client = Client::new();
    for address in ["10.1.0.1:7", "10.2.0.1:7", "10.3.0.1:7", "10.4.0.1:7", "[fd01::1]:7"] {
        let session = client.connect(address);
        assert!(
            matches!(ending(client.call(session, &[])), (CloseReason::NoRoute(_), false)),
            "{address}"
        );
    }
    assert_eq!(client.endpoint.stats().counters.datagrams_sent, 0);
}

#[test]
fn a_router_with_no_route_ends_a_connect() {
    let (_hosts, mut client) = (routed(), Client::new());
    for address in ["10.1.0.1:7", "[fd01::1]:7"] {
        let session = client.connect(address);
        assert!(
            matches!(ending(client.call(session, &[])), (CloseReason::NoRoute(_), false)),
            "{address}"
        );
    }
}

#[test]
fn a_killed_server_is_noticed_by_its_closed_port() {
    for (address, calls) in [(SERVER, 1), (SERVER_V6, 1), (SERVER, 500)] {
        let [_host, far] = pair();
        let (server, mut client) = (Server::start(&far), Client::new());
        let session = client.connect(address);
        (0..calls).for_each(|_| client.echo(session, 32));
        let (tag, responder) = client.hold(session, &server);
        drop(server);
        assert_eq!(ending(client.finish(tag)), (CloseReason::PortClosed, true));
        assert!(!responder.is_awaited());
    }
}

#[test]
fn each_shard_of_a_group_hears_of_its_own_peers() {
    let [_host, far] = pair();
    let server = Server::start(&far);
    let shards = Endpoint::bind_group("0.0.0.0:0", 4, config()).unwrap();
    let mut clients = Vec::from_iter(shards.into_iter().map(Client::on));
    let calls = clients.iter_mut().map(|client| {
        let session = client.connect(SERVER);
        client.hold(session, &server)
    });
    let calls = Vec::from_iter(calls);
    // Otherwise the first shard's probes would use up the host's ration of errors.
    far.run("sysctl -qw net.ipv4.icmp_ratelimit=0");
    drop(server);
    // The kernel gives all the errors to one of them, which must go on polling for the others.
    let ended = std::sync::atomic::AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for (client, (tag, _)) in clients.iter_mut().zip(&calls) {
            scope.spawn(|| {
                let reason = ending(client.finish(*tag)).0;
                ended.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
                assert_eq!(reason, CloseReason::PortClosed);
                client.until(|_| {
                    (ended.load(std::sync::atomic::Ordering::SeqCst) == 4).then_some(())
                });
            });
        }
    });
}

#[test]
fn a_connect_waits_for_a_server_that_starts_late() {
    let ([_host, far], mut client) = (pair(), Client::new());
    let session = client.connect(SERVER);
    let tag = client.start(session, ECHO, b"early");
    client.run_for(config().peer_timeout / 10);
    let _server = Server::start(&far);
    assert_eq!(client.finish(tag).unwrap(), b"early");
}

#[test]
fn errors_about_one_peer_cost_another_no_datagram() {
    let [_host, far] = pair();
    far.run("sysctl -qw net.ipv4.icmp_ratelimit=0");
    let (_server, mut client) = (Server::start(&far), Client::new());
    let live = client.connect(SERVER);
    for port in 7401..7600 {
        client.connect(&format!("10.9.0.2:{port}"));
        client.echo(live, 10_000);
    }
    assert_eq!(client.endpoint.stats().transport.tx_failed, 0);
}

#[test]
fn neighbours_that_never_answer_arp_block_no_other_peer() {
    let [host, far] = pair();
    // They stay unresolved for the whole test, so a call that waited for them would never end.
    host.run("sysctl -qw net.ipv4.neigh.far.retrans_time_ms=60000");
    let mut udp = UdpConfig::default();
    udp.send_buffer = 100_000;
    let transport = UdpTransport::bind_with("0.0.0.0:0".parse().unwrap(), &udp).unwrap();
    let (_server, mut client) =
        (Server::start(&far), Client::on(Endpoint::new(transport, config()).unwrap()));
    let live = client.connect(SERVER);
    // It has a connected socket, and the later session has none.
    (0..300).for_each(|_| client.echo(live, 32));
    (1..=240).for_each(|last| _ = client.connect(&format!("10.9.1.{last}:7400")));
    for _ in 0..20 {
        client.run_for(Duration::from_millis(25));
        let newcomer = client.connect(SERVER);
        [live, newcomer].into_iter().for_each(|session| client.echo(session, 100_000));
    }
    // The side sockets have not opened the port to other programs.
    let address = client.endpoint.local_addr();
    assert!(
        UdpTransport::bind_group(address, 2, &udp).is_err()
            && std::net::UdpSocket::bind(address).is_err()
    );
}
