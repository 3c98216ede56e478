//! Pings across a lossy two-tier network, and prints what the network saw.

use std::error::Error;

use rondo_netsim::{Faults, HostConfig, Instant, Link, Nanos, Network, Topology};
use rondo_transport::{Priority, Receive, Transmit, Transport};

fn main() -> Result<(), Box<dyn Error>> {
    let mut net = Network::new(Topology::two_tier(2, Link::default(), Link::default()), 7);
    let mut faults = Faults::lossy(0.05);
    faults.jitter = Nanos::from_micros(3);
    net.set_faults(faults);

    let mut far = HostConfig::default();
    far.rack = 1;
    let (mut client, mut server) = (net.add_host(), net.add_host_with(far)?);
    let mut to_server = client.split().1.route(server.local_addr(), None)?;
    let mut to_client = server.split().1.route(client.local_addr(), None)?;

    while let Some(host) = net.next_ready(Instant::ZERO + Nanos::from_millis(20)) {
        let (node, route, timeout) = if host == client.id() {
            (&mut client, &mut to_server, Nanos::from_micros(100))
        } else {
            (&mut server, &mut to_client, Nanos::MAX)
        };
        let (rx, tx) = node.split();
        let mut heard = false;
        rx.receive(|_| heard = true);
        // The server only answers. The client also sends when its wait times out.
        if heard || timeout != Nanos::MAX {
            tx.send(route, Priority::NORMAL, |_| 32)?;
            tx.flush();
        }
        node.wait(timeout);
    }

    let traffic = net.stats().normal;
    let median = net.take_round_trips().quantile(0.5).ok_or("no ping was answered")?;
    println!("{} packets sent, {} lost", traffic.sent, traffic.dropped());
    println!("median round trip {:.1} µs", median.as_micros_f64());
    Ok(())
}
