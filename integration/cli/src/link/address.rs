//! Addresses as people type them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::str::FromStr;

use anyhow::Context;
use serde::Serialize;

/// `host:port`, where the host is an IPv4 address, a bracketed IPv6 address or a name. An IPv6
/// address may have a scope: `[fe80::2%eth0]:7400`.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Address(String);

impl Address {
    /// The name or the IP address, with no brackets and no scope.
    pub(crate) fn host(&self) -> &str {
        let host = self.0.rsplit_once(':').map_or(&*self.0, |(host, _)| host);
        host.trim_matches(['[', ']']).split('%').next().unwrap_or_default()
    }

    /// Looks the name up, and gives at least one address. IPv4 comes first, as `localhost` has both
    /// and servers listen on IPv4 by default.
    pub(crate) fn resolve(&self) -> anyhow::Result<Vec<SocketAddr>> {
        let mut found =
            rondo::udp::resolve(&self.0).with_context(|| format!("cannot resolve {self}"))?;
        anyhow::ensure!(!found.is_empty(), "{self} has no address");
        found.sort_by_key(SocketAddr::is_ipv6);
        Ok(found)
    }

    /// The first of those that is this host's own, to listen on, or else the first.
    pub(crate) fn resolve_local(&self) -> anyhow::Result<SocketAddr> {
        let found = self.resolve()?;
        let is_own = |&(mut address): &SocketAddr| {
            address.set_port(0);
            UdpSocket::bind(address).is_ok()
        };
        Ok(found.iter().copied().find(is_own).unwrap_or(found[0]))
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "write host:port, such as 127.0.0.1:7400, [::1]:7400 or db1:7400";
        let text = text.trim();
        if text.parse::<SocketAddr>().is_err() {
            let (host, port) = text.rsplit_once(':').ok_or(SHAPE)?;
            let scoped =
                host.strip_prefix('[').and_then(|host| host.strip_suffix(']')?.split_once('%'));
            let is_scoped = scoped
                .is_some_and(|(ip, scope)| ip.parse::<Ipv6Addr>().is_ok() && !scope.is_empty());
            if !is_scoped && (host.is_empty() || host.contains([':', '[', '/'])) {
                return Err(SHAPE);
            }
            port.parse::<u16>().map_err(|_| "the port must be a number up to 65535")?;
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One [`Address`], or several with commas between them.
#[derive(Clone, Debug)]
pub(crate) struct Servers(Vec<Address>);

impl Servers {
    pub(crate) fn is_single(&self) -> bool {
        self.0.len() == 1
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Address> {
        self.0.iter()
    }

    /// The addresses of all. A name that does not resolve is left out, unless none does.
    pub(crate) fn resolve(&self) -> anyhow::Result<Vec<SocketAddr>> {
        let (mut found, mut errors) = (Vec::new(), Vec::new());
        for server in &self.0 {
            server.resolve().map_or_else(|error| errors.push(error), |more| found.extend(more));
        }
        if found.is_empty() {
            return Err(errors.remove(0));
        }
        errors.iter().for_each(|error| tracing::warn!("{error:#}"));
        Ok(found)
    }
}

impl FromStr for Servers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split(',').map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|address| &*address.0).collect::<Vec<_>>().join(","))
    }
}

impl Serialize for Servers {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// An interface's address with the length of its subnet's prefix: `10.0.0.1/24`.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Interface {
    pub(crate) address: IpAddr,
    pub(crate) prefix: u8,
}

impl FromStr for Interface {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (address, prefix) = text.trim().split_once('/')?;
            Some(Self { address: address.parse().ok()?, prefix: prefix.parse().ok()? })
        };
        parse().ok_or("write ADDR/PREFIX, such as 10.0.0.1/24 or fd00::1/64")
    }
}
