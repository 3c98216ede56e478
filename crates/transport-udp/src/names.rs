//! Addresses as people write them.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// Every address of `host:port`, in the system's order of preference. It may block on DNS.
///
/// Unlike the standard library, it takes an interface's name as the scope of an IPv6 address.
///
/// ```
/// let found = rondo_transport_udp::resolve("[fe80::2%lo]:7400")?;
/// assert_eq!(found, ["[fe80::2%1]:7400".parse().unwrap()]);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
/// If the text has another form, or names no known host or interface.
pub fn resolve(text: &str) -> io::Result<Vec<SocketAddr>> {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.rsplit_once("]:"));
    let found = match bracketed.and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?))) {
        Some(host_and_port) => host_and_port.to_socket_addrs()?,
        None => text.to_socket_addrs()?,
    };
    let mut addresses = Vec::new();
    for address in found {
        // A hosts file can name one address on several lines.
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    Ok(addresses)
}
