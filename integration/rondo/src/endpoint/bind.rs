//! Endpoints on kernel sockets.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use rondo_transport_udp::{UdpConfig, UdpTransport};

use crate::{Config, Endpoint, OpenError};

impl Endpoint {
    /// An endpoint on a kernel UDP socket, with the default settings. Port 0 picks a free one.
    ///
    /// # Errors
    /// If the address cannot be resolved or bound.
    pub fn bind(address: impl ToSocketAddrs) -> Result<Self, OpenError> {
        Self::bind_with(address, Config::default())
    }

    /// The same with settings. With `rc3` set, it also takes fill from its peers. For the socket's
    /// own settings, make a [`UdpTransport`] and call [`Endpoint::new`].
    ///
    /// # Errors
    /// If the address cannot be resolved or bound, or a setting is out of range.
    pub fn bind_with(address: impl ToSocketAddrs, config: Config) -> Result<Self, OpenError> {
        Self::new(UdpTransport::bind_with(resolve(address)?, &udp_config(&config))?, config)
    }

    /// `count` endpoints behind one address, one for each thread of a server. The kernel spreads
    /// the peers among them.
    ///
    /// # Errors
    /// As for [`bind_with`](Self::bind_with).
    pub fn bind_group(
        address: impl ToSocketAddrs,
        count: usize,
        config: Config,
    ) -> Result<Vec<Self>, OpenError> {
        let transports = UdpTransport::bind_group(resolve(address)?, count, &udp_config(&config))?;
        transports.into_iter().map(|transport| Self::new(transport, config.clone())).collect()
    }
}

fn udp_config(config: &Config) -> UdpConfig {
    let mut udp = UdpConfig::default();
    udp.fill = config.rc3.is_some();
    udp
}

fn resolve(address: impl ToSocketAddrs) -> io::Result<SocketAddr> {
    let found = address.to_socket_addrs()?.next();
    found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the name resolves to no address"))
}
