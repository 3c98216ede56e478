//! The MTU of the host's interfaces, and of the path to a server.

use std::net::SocketAddr;
use std::time::Duration;

use rondo::udp::{UdpConfig, UdpTransport};
use rondo::{CallError, Config, Endpoint};

use super::{Finding, read};
use crate::link::{self, Address};
use crate::serve::methods;

/// The smallest IP packet that holds a session's smallest full datagram, in IPv6 too.
const LEAST_MTU: usize = 560;
const PATIENCE: Duration = Duration::from_secs(5);
/// A session searches only while it sends. A request of this size keeps it sending for a few trials.
const REQUEST_LEN: usize = 256 << 10;
/// The search is over when so many requests in a row have left the size as it was.
const STEADY_CALLS: u32 = 4;
const MOST_CALLS: u32 = 40;

pub(super) fn of_interfaces() -> Finding {
    let entries = std::fs::read_dir("/sys/class/net").into_iter().flatten().flatten();
    let mut found: Vec<(String, usize)> = entries
        .filter(|entry| read(entry.path().join("operstate")).is_some_and(|state| state != "down"))
        .filter_map(|entry| {
            Some((
                entry.file_name().into_string().ok()?,
                read(entry.path().join("mtu"))?.parse().ok()?,
            ))
        })
        .collect();
    found.sort();
    let list: Vec<_> = found.iter().map(|(name, mtu)| format!("{name} {mtu}")).collect();
    let detail = if list.is_empty() { "no interface is up".into() } else { list.join(", ") };
    Finding::ok("MTU", detail).or_warn(
        found.iter().all(|&(_, mtu)| mtu >= LEAST_MTU),
        format!("to use an interface, raise its MTU to {LEAST_MTU} or more"),
    )
}

pub(super) fn of_path(server: &Address) -> Finding {
    match measure(server) {
        Ok(Measured { peer, agreed, found }) => {
            let detail =
                format!("{found} to {peer}; this host's route and the server allow {agreed}");
            let remedy =
                format!("sessions find this by themselves, but start sooner with --mtu {found}");
            Finding::ok("path MTU", detail).or_warn(found == agreed, remedy)
        }
        Err(error) => Finding::fail(
            "path MTU",
            format!("cannot measure it to {server}: {error:#}"),
            "check that the server is running, and that firewalls pass its UDP port",
        ),
    }
}

/// Sizes of IP packets.
struct Measured {
    peer: SocketAddr,
    /// What the handshake allows.
    agreed: usize,
    found: usize,
}

fn measure(server: &Address) -> anyhow::Result<Measured> {
    let (addresses, mut udp) = (server.resolve()?, UdpConfig::default());
    // A batch can pass a virtual link whose MTU its datagrams exceed.
    (udp.mtu, udp.gso) = (u16::MAX.into(), false);
    let transport = UdpTransport::bind_with((link::own_address(&addresses), 0).into(), &udp)?;
    let mut endpoint = Endpoint::new(transport, Config::default())?;
    let session = endpoint.connect_blocking(&mut (), &addresses, PATIENCE)?;
    let peer = endpoint.peer(session).unwrap_or(addresses[0]);
    let headers = if peer.is_ipv4() { 20 + 8 } else { 40 + 8 };
    let mtu = |endpoint: &Endpoint| {
        endpoint.session_stats(session).map_or(0, |stats| stats.max_datagram) + headers
    };
    let (agreed, request) = (mtu(&endpoint), vec![0; REQUEST_LEN]);
    let (mut found, mut steady) = (agreed, 0);
    for _ in 0..MOST_CALLS {
        // Any answer will do that comes after the whole request.
        match endpoint.call_blocking(&mut (), session, methods::ECHO, &request) {
            Ok(_) | Err(CallError::NoSuchMethod(_) | CallError::Application(_)) => {}
            Err(error) => return Err(error.into()),
        }
        steady =
            if std::mem::replace(&mut found, mtu(&endpoint)) == found { steady + 1 } else { 0 };
        if steady == STEADY_CALLS {
            break;
        }
    }
    Ok(Measured { peer, agreed, found })
}
