//! What a user asks of a port.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use rondo_transport::DscpMap;

use crate::OpenError;
use crate::interface::Subnet;

/// The settings of a port. Where the port cannot do as asked, it does the nearest that it can and
/// logs a warning; [`Port::settings`](crate::Port::settings) gives the outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The port's own IP address, and the UDP port. Port 0 picks one at random.
    pub address: SocketAddr,
    /// The length of the subnet's prefix, in bits.
    pub prefix_len: u8,
    /// The router for peers outside the subnet. Default: none, and such peers are refused.
    pub gateway: Option<IpAddr>,
    /// The 802.1Q tag, from 1 to 4094. Default: untagged.
    pub vlan: Option<u16>,
    /// The port's name, PCI address or number. Default: the only port that there is.
    pub port: Option<String>,
    /// The largest IP packet, from 576 (1280 in IPv6) to 9000. Default: 1500.
    pub mtu: u16,
    /// How many endpoints share the address, from 1 to 64. Default: 1.
    pub shards: u8,
    /// Descriptors in each receive ring, from 64 to 32768. It bounds what peers may have in
    /// flight, and each costs a packet buffer. Default: 2048.
    pub rx_descriptors: u16,
    /// Descriptors in each transmit ring, from 64 to 32768. Default: 1024.
    pub tx_descriptors: u16,
    /// A fixed link speed, in Mbit/s. Default: negotiated with the switch.
    pub link_megabits: Option<u32>,
    /// How long opening waits for the link to come up, or for a memif server. Default: 10 s.
    pub link_wait: Duration,
    /// Whether to let the port compute UDP checksums, if it can. Default: yes.
    pub checksum_offload: bool,
    /// Whether to use the port's receive timestamps, on mlx5 and `net_pcap`. On mlx5 they turn CQE
    /// compression off, which costs PCIe bandwidth at high rates of small frames. Default: yes.
    pub timestamps: bool,
    /// The DSCP of each priority.
    pub dscp: DscpMap,
}

impl Config {
    /// The defaults, for this address in a subnet with this prefix length.
    pub fn new(address: SocketAddr, prefix_len: u8) -> Self {
        Self {
            address,
            prefix_len,
            gateway: None,
            vlan: None,
            port: None,
            mtu: 1500,
            shards: 1,
            rx_descriptors: 2048,
            tx_descriptors: 1024,
            link_megabits: None,
            link_wait: Duration::from_secs(10),
            checksum_offload: true,
            timestamps: true,
            dscp: DscpMap::default(),
        }
    }

    /// Checks all that can be checked before DPDK starts. Opening a port does it too.
    ///
    /// # Errors
    /// Names the first setting that is wrong.
    pub fn validate(&self) -> Result<(), OpenError> {
        let ip = self.address.ip();
        let (bits, min_mtu) = if ip.is_ipv4() { (32, 576) } else { (128, 1280) };
        in_range("the prefix length", self.prefix_len, 0..=bits)?;
        in_range("the MTU", self.mtu, min_mtu..=9000)?;
        in_range("the number of shards", self.shards, 1..=64)?;
        in_range("the number of receive descriptors", self.rx_descriptors, 64..=32768)?;
        in_range("the number of transmit descriptors", self.tx_descriptors, 64..=32768)?;
        self.vlan.map_or(Ok(()), |vlan| in_range("the VLAN", vlan, 1..=4094))?;

        let subnet = Subnet::new(ip, self.prefix_len);
        if !subnet.is_host(ip) {
            return Err(OpenError::Address(ip));
        }
        // Some clouds give each host a subnet of its own, and a gateway outside it.
        let reachable = |gateway| subnet.contains(gateway) || self.prefix_len == bits;
        match self.gateway {
            Some(gateway) if gateway == ip || !subnet.is_host(gateway) || !reachable(gateway) => {
                Err(OpenError::Gateway(gateway))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn in_range<N: Into<u64> + Copy + PartialOrd>(
    setting: &'static str,
    value: N,
    range: RangeInclusive<N>,
) -> Result<(), OpenError> {
    if range.contains(&value) {
        return Ok(());
    }
    let (min, max) = range.into_inner();
    Err(OpenError::OutOfRange { setting, value: value.into(), min: min.into(), max: max.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(address: &str, prefix_len: u8, change: impl FnOnce(&mut Config)) -> String {
        let mut config = Config::new(SocketAddr::new(address.parse().unwrap(), 1), prefix_len);
        change(&mut config);
        config.validate().map_or_else(|error| error.to_string(), |()| "ok".into())
    }

    #[test]
    fn numbers_out_of_range_are_named_with_their_range() {
        assert_eq!(
            verdict("10.0.0.1", 33, |_| {}),
            "the prefix length is 33: it must be from 0 to 32"
        );
        assert!(verdict("fd00::1", 64, |config| config.mtu = 1279).contains("from 1280 to 9000"));
        assert!(verdict("10.0.0.1", 8, |config| config.vlan = Some(4095)).contains("VLAN"));
        assert!(verdict("10.0.0.1", 8, |config| config.shards = 0).contains("shards"));
    }

    #[test]
    fn the_address_names_one_host() {
        for address in ["0.0.0.0", "127.0.0.1", "10.0.0.255", "224.0.0.1", "::", "::ffff:10.0.0.1"]
        {
            assert!(verdict(address, 24, |_| {}).contains("unicast"), "{address}");
        }
        assert_eq!(verdict("10.0.0.255", 31, |_| {}), "ok");
    }

    #[test]
    fn the_gateway_is_a_neighbour() {
        let with = |address, prefix_len, gateway: &str| {
            verdict(address, prefix_len, |config| config.gateway = gateway.parse().ok()) == "ok"
        };
        assert!(with("10.0.0.1", 24, "10.0.0.254") && with("10.0.0.1", 32, "10.9.9.9"));
        assert!(with("fd00::1", 64, "fe80::1"));
        for gateway in ["10.0.1.1", "10.0.0.1", "fd00::1"] {
            assert!(!with("10.0.0.1", 24, gateway), "{gateway}");
        }
    }
}
