//! Addresses that change, NATs, and names.

use std::net::SocketAddr;
use std::time::Duration;

use rondo::{CallError, CloseReason, Endpoint};

use crate::net::{Host, SERVER, SERVER_V6, pair, routed};
use crate::peers::{Client, PATIENCE, Server, config};

#[test]
fn a_client_keeps_its_source_address_while_it_exists_and_then_moves_on() {
    let families = [
        (
            SERVER,
            "ip addr add 10.9.1.3/24 dev far; ip route add 10.9.0.2 dev far src 10.9.1.3",
            "10.9.0.1/16",
            "10.9.1.3",
        ),
        (
            SERVER_V6,
            "ip addr add fd09::3/64 dev far; ip route add fd09::2 dev far src fd09::3",
            "fd09::1/64",
            "fd09::3",
        ),
    ];
    // Many calls give a session a connected socket.
    for ((address, prefer_new, old, new), calls) in
        families.into_iter().flat_map(|family| [(family, 1), (family, 500)])
    {
        let [host, far] = pair();
        let (server, mut client) = (Server::start(&far), Client::new());
        let session = client.connect(address);
        (0..calls).for_each(|_| client.echo(session, 32));
        client.across(session, &server, |_| _ = host.run(prefer_new));
        assert!(server.moves.try_recv().is_err());
        client.across(session, &server, |_| _ = host.run(&format!("ip addr del {old} dev far")));
        assert_eq!(server.moves.try_recv().unwrap().ip().to_string(), new);
        client.echo(session, 1_000_000);
    }
}

#[test]
fn a_client_follows_a_server_whose_address_has_gone() {
    let [_host, far] = pair();
    let (server, mut client) = (Server::start(&far), Client::new());
    let session = client.connect(SERVER);
    let change = "ip addr add 10.9.1.3/24 dev far; ip route add 10.9.0.1 dev far; ip addr del 10.9.0.2/16 dev far";
    client.across(session, &server, |_| _ = far.run(change));
    assert_eq!(client.stats(session).peer, "10.9.1.3:7400".parse().unwrap());
    client.echo(session, 100_000);
}

#[test]
fn a_session_outlives_a_nat_that_forgets_it() {
    let [_host, router, far] = routed();
    router.set_rules("nat hook postrouting priority 100", "oifname far masquerade random");
    let (server, mut client) = (Server::start(&far), Client::new());
    for address in [SERVER, SERVER_V6] {
        let session = client.connect(address);
        for _ in 0..3 {
            client.across(session, &server, |_| _ = router.run("conntrack -F"));
        }
        // A random port can come twice, but not thrice.
        assert!(server.moves.try_iter().count() >= 2);
    }
}

#[test]
fn a_client_whose_reconnects_fail_gets_past_a_stale_dnat_entry() {
    let [_host, router, old] = routed();
    let new = Host::new();
    router.link(&new, "other", 7);
    new.run("ip route add default via 10.7.0.1");
    let forward_to = |ip: &str| {
        router.set_rules(
            "nat hook prerouting priority -100",
            &format!("ip daddr 10.5.0.1 dnat ip to {ip}"),
        )
    };
    let _servers = [&old, &new].map(Server::start);
    let mut hasty = config();
    hasty.peer_timeout = Duration::from_millis(700);
    let mut client = Client::on(Endpoint::bind_with("0.0.0.0:0", hasty).unwrap());
    let (service, mut session) = ("10.5.0.1:7400".parse().unwrap(), None);
    let mut call = |client: &mut Client| {
        session = Some(client.endpoint.reconnect(service, session).unwrap());
        client.call(session.unwrap(), &[7; 20_000]).map(drop)
    };

    // Back and forth, so that a fresh port goes stale in its turn.
    let backends = [(&old, "10.9.0.2"), (&new, "10.7.0.2")];
    forward_to(backends[0].1);
    call(&mut client).unwrap();
    for [(silent, _), (live, ip)] in [backends, [backends[1], backends[0]]] {
        live.run("nft flush ruleset");
        forward_to(ip);
        silent.set_rules("filter hook input priority 0", "drop");
        // The session times out, and then a reconnect may.
        let failures = (0..3).take_while(|_| call(&mut client).is_err()).count();
        assert!((1..=2).contains(&failures), "{failures}");
    }
}

#[test]
fn a_port_that_its_user_chose_is_kept() {
    let [_host, far] = pair();
    let mut hasty = config();
    hasty.peer_timeout = Duration::from_millis(500);
    let mut client = Client::on(Endpoint::bind_with("0.0.0.0:7401", hasty).unwrap());
    let first = client.connect(SERVER);
    client.call(first, &[]).unwrap_err();
    far.set_rules("filter hook input priority 0", "udp sport != 7401 drop");
    let (_server, second) = (Server::start(&far), client.connect(SERVER));
    client.echo(second, 32);
}

#[test]
fn every_address_of_a_peer_is_tried() {
    let [_host, far] = pair();
    far.set_rules("filter hook input priority 0", "meta nfproto ipv4 drop");
    let (_server, mut client) = (Server::start(&far), Client::new());
    // No route, a dead neighbour, a firewall, a closed port, and the one that works.
    let addresses = ["10.1.0.1:7400", "10.9.0.77:7400", SERVER, "[fd09::2]:7401", SERVER_V6];
    let addresses: [SocketAddr; 5] = addresses.map(|address| address.parse().unwrap());
    let session = client.endpoint.connect_blocking(&mut (), &addresses, PATIENCE).unwrap();
    assert_eq!(client.endpoint.peer(session), Some(addresses[4]));
    client.echo(session, 32);
    assert_eq!(client.endpoint.session_count(), 1);

    let error =
        client.endpoint.connect_blocking(&mut (), &addresses[..4], Duration::from_millis(100));
    assert!(matches!(error, Err(CallError::DeadlineExceeded { may_have_run: false, .. })));
    let error = client.endpoint.connect_blocking(&mut (), &addresses[..1], PATIENCE);
    assert!(matches!(error, Err(CallError::SessionEnded { reason: CloseReason::NoRoute(_), .. })));
}

#[test]
fn a_scoped_address_names_its_link() {
    let [host, far] = pair();
    let decoy = Host::new();
    host.link(&decoy, "other", 7);
    far.run("ip addr add fe80::2/64 dev far");
    decoy.run("ip addr add fe80::2/64 dev other");
    let (_server, mut client) = (Server::start(&far), Client::new());
    let session = client.connect("[fe80::2%far]:7400");
    (0..300).for_each(|_| client.echo(session, 3000));
}
