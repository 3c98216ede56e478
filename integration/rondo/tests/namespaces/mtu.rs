//! Narrow links, and paths that drop batches.

use crate::net::{SERVER, SERVER_V6, pair, routed};
use crate::peers::{Client, ECHO, Server};

/// Each address, and the length of its IP and UDP headers.
const FAMILIES: [(&str, usize); 2] = [(SERVER, 28), (SERVER_V6, 48)];
const INPUT: &str = "filter hook input priority 0";
/// A veth passes a GSO batch whole, whatever its MTU, as no wire does.
const NO_OFFLOAD: &str = "ip link set far gso_max_segs 1";

#[test]
fn a_session_starts_from_the_mtu_of_either_hosts_interface_or_route() {
    let routes =
        "ip route add 10.9.0.0/24 dev far mtu 1450; ip -6 route add fd09::/96 dev far mtu 1450";
    for (narrow, script) in
        [(0, "ip link set far mtu 1450"), (1, "ip link set far mtu 1450"), (0, routes)]
    {
        let hosts = pair();
        hosts[narrow].run(script);
        let (_server, mut client) = (Server::start(&hosts[1]), Client::new());
        for (address, headers) in FAMILIES {
            let session = client.connect(address);
            client.echo(session, 1);
            assert_eq!(client.stats(session).max_datagram, 1450 - headers, "{script}");
            client.echo(session, 100_000);
        }
    }
}

#[test]
fn a_path_that_silently_drops_large_packets_carries_every_call() {
    let hosts = pair();
    for host in &hosts {
        host.run(NO_OFFLOAD);
        host.set_rules(INPUT, "meta length > 1372 drop");
    }
    let (_server, mut client) = (Server::start(&hosts[1]), Client::new());
    for (address, headers) in FAMILIES {
        let session = client.connect(address);
        [1400, 100_000, 2_000_000].into_iter().for_each(|len| client.echo(session, len));
        assert_eq!(client.stats(session).max_datagram, 1372 - headers);
    }
}

#[test]
fn an_interface_that_narrows_in_mid_message_fails_no_call() {
    for (address, headers) in FAMILIES {
        let hosts = pair();
        let (_server, mut client) = (Server::start(&hosts[1]), Client::new());
        let (session, request) = (client.connect(address), vec![7; 20_000_000]);
        let tag = client.start(session, ECHO, &request);
        client.until(|client| (client.stats(session).counters.datagrams_sent > 1000).then_some(()));
        hosts.iter().for_each(|host| _ = host.run("ip link set far mtu 1300"));
        assert!(client.finish(tag).unwrap() == request);
        assert_eq!(client.stats(session).max_datagram, 1300 - headers);
    }
}

#[test]
fn a_routers_word_on_the_mtu_spares_the_search() {
    let [host, router, server] = routed();
    host.run("ip link set near gso_max_segs 1");
    router.run("ip route add 10.9.0.0/24 dev far mtu lock 1400; ip -6 route add fd09::/96 dev far mtu lock 1400");
    let (_server, mut client) = (Server::start(&server), Client::new());
    for (address, headers) in FAMILIES {
        let session = client.connect(address);
        client.echo(session, 1);
        client.start(session, ECHO, &[7; 3000]);
        // A search would begin from the smallest size.
        let changed = client.until(|client| {
            Some(client.stats(session).max_datagram).filter(|&size| size != 1500 - headers)
        });
        assert_eq!(changed, 1400 - headers);
        client.echo(session, 100_000);
    }
}

#[test]
fn a_path_that_drops_only_batches_gets_none_and_keeps_its_size() {
    for longest in [1500, 20_000] {
        let hosts = pair();
        hosts
            .iter()
            .for_each(|host| host.set_rules(INPUT, &format!("meta length > {longest} drop")));
        let (_server, mut client) = (Server::start(&hosts[1]), Client::new());
        let session = client.connect(SERVER);
        (0..10).for_each(|_| client.echo(session, 1_000_000));
        let before = client.stats(session).counters;
        (0..10).for_each(|_| client.echo(session, 1_000_000));
        let stats = client.stats(session);
        let resent = stats.counters.retransmits - before.retransmits;
        assert!(
            resent * 100 < stats.counters.datagrams_sent - before.datagrams_sent,
            "{longest}: {resent}"
        );
        assert_eq!(stats.max_datagram, 1472);
    }
}
