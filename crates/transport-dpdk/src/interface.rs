//! This host on its link: its addresses, its routes, and what it says to ARP, ping and neighbour
//! discovery. Nothing here calls DPDK.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use packet_codec::net::{
    Advertisement, Arp, ArpOperation, Content, Echo, Link, MacAddr, Solicitation, VlanId,
    solicited_node,
};
use rondo_transport::RouteError;

use crate::Config;

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Subnet {
    own: IpAddr,
    prefix_len: u8,
}

impl Subnet {
    pub(crate) fn new(own: IpAddr, prefix_len: u8) -> Self {
        Self { own, prefix_len }
    }

    /// Whether `ip` is on the link.
    pub(crate) fn contains(self, ip: IpAddr) -> bool {
        let shared_bits = match (self.own, ip) {
            (IpAddr::V4(own), IpAddr::V4(ip)) => (own.to_bits() ^ ip.to_bits()).leading_zeros(),
            (IpAddr::V6(_), IpAddr::V6(ip)) if ip.is_unicast_link_local() => return true,
            (IpAddr::V6(own), IpAddr::V6(ip)) => (own.to_bits() ^ ip.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared_bits >= self.prefix_len.into()
    }

    /// Whether `ip` can name one host of this family on a network.
    pub(crate) fn is_host(self, ip: IpAddr) -> bool {
        let is_special = match ip {
            IpAddr::V4(v4) => {
                let all_ones = v4.to_bits().trailing_ones() + u32::from(self.prefix_len) >= 32;
                v4.is_broadcast() || self.prefix_len < 31 && all_ones && self.contains(ip)
            }
            IpAddr::V6(v6) => v6.to_ipv4_mapped().is_some(),
        };
        let is_unicast = !(ip.is_unspecified() || ip.is_multicast() || ip.is_loopback());
        is_unicast && !is_special && ip.is_ipv4() == self.own.is_ipv4()
    }
}

/// A frame that is not a datagram, ready to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message<'a>(Link, Content<'a>);

impl Message<'_> {
    /// Returns the frame's length.
    pub(crate) fn write(&self, buffer: &mut [u8]) -> Option<usize> {
        let frame = match self.1 {
            Content::Arp(arp) => arp.write(self.0, buffer),
            Content::Echo(echo) => echo.write(self.0, buffer),
            Content::Solicitation(solicitation) => solicitation.write(self.0, buffer),
            Content::Advertisement(advertisement) => advertisement.write(self.0, buffer),
            _ => None,
        };
        Some(frame?.len())
    }

    pub(crate) fn is_ping(&self) -> bool {
        matches!(self.1, Content::Echo(_))
    }
}

/// A neighbour's statement of its own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) ip: IpAddr,
    pub(crate) mac: MacAddr,
    /// Whether it answers a question of ours.
    pub(crate) is_answer: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub(crate) mac: MacAddr,
    pub(crate) vlan: Option<VlanId>,
    pub(crate) address: SocketAddr,
    pub(crate) gateway: Option<IpAddr>,
    subnet: Subnet,
}

impl Interface {
    pub(crate) fn new(config: &Config, mac: MacAddr) -> Self {
        let Config { address, gateway, prefix_len, .. } = *config;
        let (vlan, subnet) =
            (config.vlan.and_then(VlanId::new), Subnet::new(address.ip(), prefix_len));
        Self { mac, vlan, address, gateway, subnet }
    }

    pub(crate) fn link_to(&self, to: MacAddr) -> Link {
        Link { from: self.mac, to, vlan: self.vlan }
    }

    /// The length of all the headers in front of a payload.
    pub(crate) fn header_len(&self) -> usize {
        self.link_to(self.mac).header_len() + self.ip_and_udp_len()
    }

    pub(crate) fn ip_and_udp_len(&self) -> usize {
        if self.address.is_ipv4() { 20 + 8 } else { 40 + 8 }
    }

    /// Whether a frame is on our VLAN, and for us or for a group.
    pub(crate) fn admits(&self, link: Link) -> bool {
        link.vlan == self.vlan && (link.to == self.mac || !link.to.is_unicast())
    }

    pub(crate) fn next_hop(&self, peer: SocketAddr) -> Result<IpAddr, RouteError> {
        let ip = peer.ip();
        if ip.is_ipv4() != self.address.is_ipv4() {
            Err(RouteError::AddressFamily)
        } else if peer.port() == 0 || !self.subnet.is_host(ip) {
            Err(RouteError::NotUnicast)
        } else if self.subnet.contains(ip) {
            Ok(ip)
        } else {
            self.gateway.ok_or(RouteError::NoGateway)
        }
    }

    /// Whether frames for `ip` could go straight to `mac`.
    pub(crate) fn is_neighbor(&self, ip: IpAddr, mac: MacAddr) -> bool {
        let on_link = self.subnet.contains(ip) || Some(ip) == self.gateway;
        on_link && self.subnet.is_host(ip) && ip != self.address.ip() && mac.is_unicast()
    }

    /// Asks the link who has `target`.
    pub(crate) fn question(&self, target: IpAddr) -> Option<Message<'static>> {
        match (self.address.ip(), target) {
            (IpAddr::V4(sender_ip), IpAddr::V4(target_ip)) => {
                let (operation, target_mac) = (ArpOperation::Request, MacAddr::default());
                let arp = Arp { operation, sender_mac: self.mac, sender_ip, target_mac, target_ip };
                Some(Message(self.link_to(MacAddr::BROADCAST), Content::Arp(arp)))
            }
            (IpAddr::V6(from), IpAddr::V6(target)) => {
                let to = solicited_node(target);
                let ask = Solicitation { from, to, target, sender_mac: Some(self.mac) };
                Some(Message(self.link_to(MacAddr::of_ipv6_group(to)), Content::Solicitation(ask)))
            }
            _ => None,
        }
    }

    /// Tells the link that our address is here now.
    pub(crate) fn announcement(&self) -> Option<Message<'static>> {
        match self.address.ip() {
            IpAddr::V4(own) => self.question(own.into()),
            IpAddr::V6(own) => Some(self.advertisement(own, None)),
        }
    }

    fn advertisement(&self, own: Ipv6Addr, asker: Option<(Ipv6Addr, MacAddr)>) -> Message<'static> {
        let (to, mac) = asker.unwrap_or((ALL_NODES, MacAddr::of_ipv6_group(ALL_NODES)));
        let advertisement = Advertisement {
            from: own,
            to,
            target: own,
            target_mac: Some(self.mac),
            solicited: asker.is_some(),
            overrides: true,
        };
        Message(self.link_to(mac), Content::Advertisement(advertisement))
    }

    /// What a frame that is not a datagram calls for in reply.
    pub(crate) fn answer<'a>(&self, link: Link, content: Content<'a>) -> Option<Message<'a>> {
        let own = self.address.ip();
        let reply = |content| Message(self.link_to(link.from), content);
        // Our own announcement comes back on a port that loops, or that captures both directions.
        let is_ours = |ip: IpAddr| ip == own && link.from == self.mac;
        match content {
            _ if !link.from.is_unicast() => None,
            Content::Arp(arp) if is_ours(arp.sender_ip.into()) => None,
            Content::Arp(arp) if arp.operation == ArpOperation::Request && arp.target_ip == own => {
                Some(reply(Content::Arp(Arp {
                    operation: ArpOperation::Reply,
                    sender_mac: self.mac,
                    sender_ip: arp.target_ip,
                    target_mac: arp.sender_mac,
                    target_ip: arp.sender_ip,
                })))
            }
            Content::Solicitation(ask) if ask.target == own => {
                let asker = (!ask.from.is_unspecified()).then_some((ask.from, link.from));
                Some(self.advertisement(ask.target, asker))
            }
            Content::Echo(echo)
                if !echo.is_reply && echo.to == own && self.subnet.is_host(echo.from) =>
            {
                Some(reply(Content::Echo(Echo {
                    from: own,
                    to: echo.from,
                    is_reply: true,
                    ..echo
                })))
            }
            _ => None,
        }
    }

    /// What such a frame says of its sender.
    pub(crate) fn claim(&self, link: Link, content: Content<'_>) -> Option<Claim> {
        let (ip, mac, is_answer) = match content {
            Content::Arp(arp) => {
                let is_answer = arp.operation == ArpOperation::Reply && link.to == self.mac;
                (arp.sender_ip.into(), arp.sender_mac, is_answer)
            }
            Content::Solicitation(ask) => (ask.from.into(), ask.sender_mac?, false),
            Content::Advertisement(tell) if tell.solicited || tell.overrides => {
                (tell.target.into(), tell.target_mac.unwrap_or(link.from), tell.solicited)
            }
            _ => return None,
        };
        Some(Claim { ip, mac, is_answer })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(address: &str, prefix_len: u8, gateway: &str, last_byte: u8) -> Interface {
        let mut config = Config::new(address.parse().unwrap(), prefix_len);
        config.gateway = gateway.parse().ok();
        Interface::new(&config, MacAddr([2, 0, 0, 0, 0, last_byte]))
    }

    #[test]
    fn the_next_hop_is_the_peer_or_the_gateway() {
        let hop = |host: &Interface, peer: &str| {
            host.next_hop(peer.parse().unwrap()).map(|hop| hop.to_string())
        };
        let (routed, alone) =
            (host("10.0.0.1:1", 24, "10.0.0.9", 1), host("[fd00::1]:1", 64, "", 1));
        assert_eq!(hop(&routed, "10.0.0.2:1").unwrap(), "10.0.0.2");
        assert_eq!(hop(&routed, "10.0.1.255:1").unwrap(), "10.0.0.9");
        assert_eq!(hop(&routed, "10.0.0.255:1"), Err(RouteError::NotUnicast));
        assert_eq!(hop(&routed, "[fd00::2]:1"), Err(RouteError::AddressFamily));
        assert_eq!(hop(&alone, "[fe80::2]:1").unwrap(), "fe80::2");
        assert_eq!(hop(&alone, "[fd00:0:0:1::2]:1"), Err(RouteError::NoGateway));
    }

    #[test]
    fn only_the_owner_of_an_address_answers_for_it() {
        for addresses in [
            ["10.0.0.1:1", "10.0.0.2:1", "10.0.0.3:1"],
            ["[fd00::1]:1", "[fd00::2]:1", "[fd00::3]:1"],
        ] {
            let [asker, owner, other] = [0, 1, 2].map(|at| host(addresses[at], 24, "", at as u8));
            let Message(link, question) = asker.question(owner.address.ip()).unwrap();
            assert_eq!(other.answer(link, question), None);
            let Message(link, answer) = owner.answer(link, question).unwrap();
            assert!(asker.admits(link) && !other.admits(link));
            let claim = Claim { ip: owner.address.ip(), mac: owner.mac, is_answer: true };
            assert_eq!(asker.claim(link, answer), Some(claim));
            assert_eq!(asker.answer(link, answer), None);

            let Message(link, announcement) = owner.announcement().unwrap();
            assert_eq!(asker.claim(link, announcement), Some(Claim { is_answer: false, ..claim }));
            assert_eq!(owner.answer(link, announcement), None);
        }
    }
}
