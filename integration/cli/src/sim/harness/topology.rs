//! Builds a scenario's network, with an endpoint on each host.

use rondo::Bytes;
use rondo_netsim::{HostConfig, Link, Nanos, Network, Rate, Topology};

use super::nanos;
use super::node::Node;
use crate::sim::scenario::{Plan, Queueing};
use crate::units::{BitRate, Size};

pub(super) fn build(plan: &Plan) -> anyhow::Result<(Network, Vec<Node>)> {
    let fabric = &plan.network;
    // The base RTT is that of the longest path: four links in one rack, or eight between two.
    let delay = nanos(fabric.rtt) / if fabric.racks > 1 { 8 } else { 4 };
    let link = |rate: Option<BitRate>, extra: Nanos| {
        let rate = Rate::from_bits_per_second(rate.unwrap_or(fabric.link_rate).bits_per_second());
        Link::new(rate, delay + extra)
    };
    let uplink = link(fabric.uplink_rate, Nanos::ZERO);
    let mut topology = Topology::two_tier(fabric.racks, link(None, Nanos::ZERO), uplink);
    topology.buffer_bytes = fabric.buffer.bytes();
    topology.ecn_bytes = fabric.ecn.map(Size::bytes);
    topology.queueing = match fabric.queueing {
        Queueing::Priority => rondo_netsim::Queueing::Priority,
        Queueing::Fifo => rondo_netsim::Queueing::Fifo,
    };

    let mut net = Network::new(topology, plan.seed);
    let mut add_host = |rack, link| {
        let mut config = HostConfig::default();
        (config.rack, config.link, config.mtu) = (rack, Some(link), fabric.mtu.bytes() as usize);
        (config.packet_cost, config.timestamps) = (nanos(fabric.packet_cost), fabric.timestamps);
        config.knows_link_rate = fabric.known_link_rate;
        net.add_host_with(config)
    };
    let largest = plan.flows.iter().map(|flow| flow.distribution.largest().bytes()).max();
    let largest = largest.unwrap_or_default();
    crate::os::ensure_memory_for(
        2 * largest,
        "the largest message, at its sender and its receiver",
    )?;
    let payload = Bytes::from(vec![0; largest as usize]);
    let mut nodes = Vec::new();
    for receiver in &plan.receivers {
        let host = add_host(receiver.rack, link(receiver.link_rate, Nanos::ZERO))?;
        nodes.push(Node::open(host, plan, None, payload.clone())?);
    }
    for flow in &plan.flows {
        for _ in 0..flow.senders {
            let host = add_host(flow.rack, link(flow.link_rate, nanos(flow.extra_rtt) / 2))?;
            nodes.push(Node::open(host, plan, Some(flow), payload.clone())?);
        }
    }
    Ok((net, nodes))
}
