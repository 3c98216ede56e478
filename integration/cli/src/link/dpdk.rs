//! Opens a DPDK port from the flags.

use std::net::SocketAddr;

use rondo::dpdk::{Config, DpdkTransport, Eal, Port};

use super::{Flags, Interface, Role};
use crate::output::usage;

pub(super) fn open(flags: &Flags, role: Role<'_>) -> anyhow::Result<Vec<DpdkTransport>> {
    let (port, listen) = match role {
        Role::Server { listen, .. } => (listen.port(), Some(listen.ip())),
        Role::Client { .. } => (0, None),
    };
    let listen = listen.filter(|ip| !ip.is_loopback() && !ip.is_unspecified());
    let interface = match (flags.dpdk.ip, listen) {
        (Some(own), Some(ip)) if own.address != ip => {
            return Err(usage(format!("--listen names {ip}, but --ip names {}", own.address)));
        }
        (Some(own), _) => own,
        (None, Some(address)) => {
            Interface { address, prefix: if address.is_ipv4() { 24 } else { 64 } }
        }
        (None, None) => return Err(usage("--transport dpdk needs --ip ADDR/PREFIX")),
    };
    let mut config = Config::new(SocketAddr::new(interface.address, port), interface.prefix);
    config.gateway = flags.dpdk.gateway;
    config.vlan = flags.dpdk.vlan;
    config.port.clone_from(&flags.dpdk.dpdk_port);
    config.mtu = flags.mtu;
    config.dscp = flags.dscp();
    match role {
        Role::Server { threads, .. } => config.shards = threads,
        Role::Client { patience, .. } => config.link_wait = patience,
    }
    config.validate().map_err(usage)?;
    let eal = Eal::init(flags.dpdk.eal.as_deref().unwrap_or_default())?;
    let port = Port::open(&eal, &config)?;
    Ok((0..config.shards).map(|shard| port.transport(shard)).collect::<Result<_, _>>()?)
}
