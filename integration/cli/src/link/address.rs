//! Addresses as people type them.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::Context;
use serde::Serialize;

/// `host:port`, where the host is an IPv4 address, a bracketed IPv6 address or a name.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Address(String);

impl Address {
    /// Looks the name up. IPv4 wins, as `localhost` has both and servers listen on IPv4 by default.
    pub(crate) fn resolve(&self) -> anyhow::Result<SocketAddr> {
        let found = self.0.to_socket_addrs().with_context(|| format!("cannot resolve {self}"))?;
        found.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{self} has no address"))
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "write host:port, such as 127.0.0.1:7400, [::1]:7400 or db1:7400";
        let text = text.trim();
        if text.parse::<SocketAddr>().is_err() {
            let (host, port) = text.rsplit_once(':').ok_or(SHAPE)?;
            if host.is_empty() || host.contains([':', '[', '/']) {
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
