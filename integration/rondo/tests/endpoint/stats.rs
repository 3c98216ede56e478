//! The counters and gauges agree with what happened.

use rondo::{Config, Counters};
use rondo_netsim::{LinkId, Verdict};

use crate::sim::*;

#[test]
fn the_counters_match_the_wire_and_outlive_their_session() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    let (tap, line) = (sim.tap(), sim.connect(CLIENT, SERVER));
    sim.echo_together(line, &[32, 32, 100_000]);
    sim.run_for(ms(1));
    let [client, server] = [CLIENT, SERVER].map(|side| sim[side].endpoint.stats().counters);
    let sent = tap.borrow().iter().filter(|seen| seen.to == SERVER).count() as u64;
    assert_eq!((client.calls, client.requests, server.calls, server.requests), (3, 0, 0, 3));
    // The connect belongs to no session of the server.
    assert_eq!((client.datagrams_sent, server.datagrams_received), (sent, sent - 1));
    assert_eq!(client.wire_bytes_sent, sim.net.link_stats(LinkId::FromHost(CLIENT)).sent_bytes);
    assert_eq!([client, server].map(|side| side.fragment_bytes_received), [100_000; 2]);
    let troubles = |side: Counters| side.retransmits + side.duplicates + side.probes;
    assert_eq!([client, server].map(troubles), [0; 2]);
    assert_eq!(sim[CLIENT].endpoint.session_stats(line.id).unwrap().counters, client);

    sim[CLIENT].endpoint.close(line.id);
    sim.end_of(line);
    assert!(sim[CLIENT].endpoint.session_stats(line.id).is_none());
    assert_eq!(sim[CLIENT].endpoint.stats().counters.calls, 3);
}

#[test]
fn a_lost_request_shows_as_one_probe_and_one_retransmission() {
    let (mut sim, line) = Sim::plain();
    let mut fate = Some(Verdict::Drop);
    sim.net.set_filter(move |_| fate.take().unwrap_or(Verdict::Pass));
    assert!(sim.echo(line, 32) < us(150));
    let counters = sim[CLIENT].endpoint.stats().counters;
    assert_eq!((counters.probes, counters.retransmits, counters.false_losses), (1, 1, 0));
}

#[test]
fn the_gauges_show_what_is_held_now() {
    let (mut sim, line) = Sim::plain();
    sim.start(line, HOLD, pattern(50_000, 0));
    assert_eq!(sim[CLIENT].endpoint.stats().gauges.messages_queued, 1);
    sim.run_for(us(1));
    assert!(sim[CLIENT].endpoint.stats().gauges.bytes_in_flight > 0);
    sim.run_for(ms(1));
    let [client, server] = [CLIENT, SERVER].map(|side| sim[side].endpoint.stats());
    let gauges = client.gauges;
    assert_eq!((gauges.calls_pending, gauges.messages_queued, gauges.bytes_in_flight), (1, 0, 0));
    assert_eq!((server.gauges.requests_open, server.deferred, server.served_slots), (1, 1, 1));
    assert_eq!([client, server].map(|side| (side.sessions, side.request_bytes)), [(1, 50_000); 2]);
}

#[test]
fn a_session_reports_its_peer_round_trip_and_window() {
    let mut sim = Sim::new(star(us(300)), 1);
    let [client, server] = [(); 2].map(|()| sim.add(Config::default()));
    let line = sim.open(client, server);
    let first = sim[client].endpoint.session_stats(line.id).unwrap();
    assert!(first.peer == sim.addr(server) && (us(300)..us(301)).contains(&first.rtt.into()));
    sim.call(line, IGNORE, pattern(1 << 20, 0)).unwrap_err();
    assert!(sim[client].endpoint.session_stats(line.id).unwrap().window > 10 * first.window);
}
