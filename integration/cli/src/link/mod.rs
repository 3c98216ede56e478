//! From the endpoint flags to open transports.

mod address;
mod callee;
mod config;
#[cfg(feature = "dpdk")]
mod dpdk;
mod flags;
mod remote;
mod runtime;
mod tls;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use rondo::transport::{Capture, Faulty, Pcap, Transmit, Transport};
use rondo::udp::{UdpConfig, UdpTransport};
use rondo::{CallError, Endpoint};

use crate::output::usage;
pub(crate) use address::{Address, Interface, Servers};
pub(crate) use callee::Callee;
pub(crate) use flags::{Backend, Flags, Waiting, name_of};
pub(crate) use remote::{HeaderFlags, Remote, visit};
pub(crate) use runtime::Api;

pub(crate) const NO_DPDK: &str =
    "this rondo was built without DPDK: install libdpdk-dev, and build with `--features dpdk`";

#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    Server {
        listen: SocketAddr,
        threads: u8,
        accepts_fill: bool,
    },
    Client {
        /// The server's addresses.
        server: &'a [SocketAddr],
        /// How long a DPDK link may take to come up.
        #[cfg_attr(not(feature = "dpdk"), expect(dead_code))]
        patience: Duration,
        /// How many transports to open, each on a port of its own. DPDK opens only one.
        sockets: u32,
    },
}

/// A transport whose endpoint can move to another thread.
pub(crate) trait Port: Transport<Tx: Transmit<Route: Send>> + Send + 'static {}

impl<T: Transport<Tx: Transmit<Route: Send>> + Send + 'static> Port for T {}

/// Work that is compiled for each type of transport, so that no call on the hot path is dynamic.
pub(crate) trait Job {
    type Output;
    /// Whether it is worth a second copy of the code to leave out unused wrappers.
    const HOT: bool;

    /// A server gets one transport for each thread, and a client one for each socket.
    fn run<T: Port>(self, transports: Vec<T>) -> anyhow::Result<Self::Output>;
}

/// Opens the transports that the flags describe, and runs `job` on them.
pub(crate) fn open<J: Job>(flags: &Flags, role: Role<'_>, job: J) -> anyhow::Result<J::Output> {
    match flags.transport {
        Backend::Udp if flags.dpdk.any() => {
            Err(usage("--eal, --ip, --gateway, --dpdk-port and --vlan need --transport dpdk"))
        }
        Backend::Udp => wrap(flags, open_udp(flags, role)?, job),
        #[cfg(feature = "dpdk")]
        Backend::Dpdk => wrap(flags, dpdk::open(flags, role)?, job),
        #[cfg(not(feature = "dpdk"))]
        Backend::Dpdk => anyhow::bail!(NO_DPDK),
    }
}

fn open_udp(flags: &Flags, role: Role<'_>) -> anyhow::Result<Vec<UdpTransport>> {
    let mut config = UdpConfig::default();
    config.mtu = flags.mtu.into();
    config.dscp = flags.dscp();
    config.gso = !flags.no_gso;
    match role {
        Role::Server { listen, threads, accepts_fill } => {
            config.fill = accepts_fill;
            Ok(UdpTransport::bind_group(listen, threads.into(), &config)?)
        }
        Role::Client { server, sockets, .. } => {
            config.fill = flags.rc3;
            let address = (own_address(server), 0).into();
            let bind = |opened| {
                match UdpTransport::bind_with(address, &config) {
                Err(error) if opened > 0 => Err(error).context(format!(
                    "only {opened} of {sockets} sockets could be opened: lower --sockets, or raise `ulimit -n`"
                )),
                outcome => Ok(outcome?),
            }
            };
            (0..sockets).map(bind).collect()
        }
    }
}

/// The address to bind, to reach any of a server's.
pub(crate) fn own_address(server: &[SocketAddr]) -> IpAddr {
    let has_ipv6 = || std::net::UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
    match server {
        [only] if only.ip().is_loopback() && only.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
        [only] if only.ip().is_loopback() => only.ip(),
        _ if server.iter().any(SocketAddr::is_ipv6) && has_ipv6() => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    }
}

/// The first of a server's addresses to answer. A lone one is not tried.
pub(crate) fn find_server<T: Transport>(
    endpoint: &mut Endpoint<T>,
    addresses: &[SocketAddr],
    timeout: Duration,
) -> Result<SocketAddr, CallError> {
    if let [only] = addresses {
        return Ok(*only);
    }
    let session = endpoint.connect_blocking(&mut (), addresses, timeout)?;
    let server = endpoint.peer(session).unwrap_or(addresses[0]);
    endpoint.abort(session);
    while endpoint.session_count() > 0 {
        endpoint.wait(timeout);
        endpoint.poll(&mut ());
    }
    Ok(server)
}

fn wrap<T: Port, J: Job>(flags: &Flags, transports: Vec<T>, job: J) -> anyhow::Result<J::Output>
where
    Faulty<Capture<T>>: Port,
{
    if J::HOT && flags.pcap.is_none() && !flags.faults.any() {
        return job.run(transports);
    }
    let pcap = flags.pcap.as_ref().map(|path| Pcap::create(path, flags.dscp())).transpose()?;
    let wrapped = (0..).zip(transports).map(|(shard, transport)| {
        Faulty::new(Capture::new(transport, pcap.clone()), flags.faults.for_shard(shard))
    });
    let output = job.run(wrapped.collect::<Result<_, _>>()?);
    let flushed = pcap.map_or(Ok(()), |pcap| pcap.flush()).context("the capture is incomplete");
    output.and_then(|output| flushed.map(|()| output))
}
