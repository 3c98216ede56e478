//! Endpoints on kernel sockets.

use std::io;
use std::net::ToSocketAddrs;

use rondo_transport_udp::{UdpConfig, UdpTransport};

use crate::{Config, Endpoint, OpenError};

impl Endpoint {
    /// An endpoint on a kernel UDP socket, with the default settings. Port 0 picks a free one. Of a
    /// name's addresses, it takes the first that can be bound.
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
        Ok(Self::bind_group(address, 1, config)?.remove(0))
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
        let transports = bind_any(address, count, &udp_config(&config))?;
        transports.into_iter().map(|transport| Self::new(transport, config.clone())).collect()
    }
}

fn udp_config(config: &Config) -> UdpConfig {
    let mut udp = UdpConfig::default();
    udp.fill = config.rc3.is_some();
    udp
}

fn bind_any(
    addresses: impl ToSocketAddrs,
    count: usize,
    config: &UdpConfig,
) -> Result<Vec<UdpTransport>, OpenError> {
    let mut first_error = None;
    for address in addresses.to_socket_addrs()? {
        match UdpTransport::bind_group(address, count, config) {
            Ok(transports) => return Ok(transports),
            // Another server has the name, and a second on its other address would split its clients.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error.into()),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    let no_address =
        || io::Error::new(io::ErrorKind::NotFound, "the name resolves to no address").into();
    Err(first_error.map_or_else(no_address, OpenError::Bind))
}
