//! What a network and its hosts are made of.

use std::net::SocketAddr;

use crate::{Faults, HostId, Nanos, Rate};

/// One direction of a cable.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// How fast it serialises. A packet counts with its Ethernet, IP and UDP headers.
    pub rate: Rate,
    /// How long the last bit takes to cross.
    pub delay: Nanos,
    /// What goes wrong on it.
    pub faults: Faults,
}

impl Link {
    /// A link with no faults.
    pub fn new(rate: Rate, delay: Nanos) -> Self {
        Self { rate, delay, faults: Faults::default() }
    }
}

impl Default for Link {
    /// 25 Gbit/s and 1.5 µs, so that a round trip through one switch takes 6 µs.
    fn default() -> Self {
        Self::new(Rate::from_bits_per_second(25_000_000_000), Nanos::from_nanos(1_500))
    }
}

/// Names one direction of a cable, with the queue that feeds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkId {
    /// From a host to its switch.
    FromHost(HostId),
    /// From a switch to a host: the bottleneck of an incast.
    ToHost(HostId),
    /// From a rack's switch to the spine.
    FromRack(usize),
    /// From the spine to a rack's switch.
    ToRack(usize),
}

/// The order in which a switch serves a port's queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Queueing {
    /// Strict priority. An arrival pushes packets of lower priority out of a full buffer.
    #[default]
    Priority,
    /// The order of arrival, whatever the priority. A full buffer drops the arrival.
    Fifo,
}

/// The switches, and how they are cabled. They store and forward.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Topology {
    /// Each direction between a host and its switch.
    pub host_link: Link,
    /// How many racks there are, each with one switch. A single spine joins them.
    pub racks: usize,
    /// Each direction between a rack and the spine.
    pub rack_link: Link,
    /// How many bytes can wait at each switch port. Default: 12 MB.
    pub buffer_bytes: u64,
    /// How the switches serve them. Default: strict priority.
    pub queueing: Queueing,
    /// A switch marks an ECN-capable packet that finds more than this many bytes of normal
    /// priority waiting at its port. Default: it never marks.
    pub ecn_bytes: Option<u64>,
}

impl Topology {
    /// Every host on one switch. A round trip crosses `host_link` four times.
    pub fn star(host_link: Link) -> Self {
        Self::two_tier(1, host_link, host_link)
    }

    /// `racks` switches under one spine. A round trip between racks crosses each link four times.
    pub fn two_tier(racks: usize, host_link: Link, rack_link: Link) -> Self {
        let (buffer_bytes, queueing) = (12_000_000, Queueing::default());
        Self { host_link, racks, rack_link, buffer_bytes, queueing, ecn_bytes: None }
    }
}

impl Default for Topology {
    /// A star of default links.
    fn default() -> Self {
        Self::star(Link::default())
    }
}

/// One host. Rings and queues are counted in packets, and take memory only as they fill.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct HostConfig {
    /// Its address, IPv4 or IPv6. Default: the next free one from `10.0.0.1:7000`.
    pub addr: Option<SocketAddr>,
    /// Its rack. Default: 0.
    pub rack: usize,
    /// Both directions of its cable. Default: the topology's.
    pub link: Option<Link>,
    /// The largest IP packet that it sends, from 576 to 65535. Default: 1500.
    pub mtu: usize,
    /// The ring where normal packets wait to be received. Default: 8192.
    pub receive_ring: u32,
    /// The ring where RC3 fill waits, which is read after the other. Default: 8192.
    pub fill_ring: u32,
    /// The NIC's queue for normal packets. Default: 1024.
    pub send_queue: u32,
    /// The NIC's queue for each level of fill. Default: 16, because fill that has reached the NIC
    /// can no longer be discarded when its message completes.
    pub fill_queue: u32,
    /// How long each packet received or sent keeps the host from running again. Default: zero.
    pub packet_cost: Nanos,
    /// How far its clock is ahead of the network's. Default: zero.
    pub clock_offset: Nanos,
    /// Whether received datagrams carry their time of arrival. Default: yes.
    pub timestamps: bool,
    /// Whether its transport tells the speed of its link, as a NIC does and a socket does not.
    /// Default: yes.
    pub knows_link_rate: bool,
}

impl Default for HostConfig {
    fn default() -> Self {
        Self {
            addr: None,
            rack: 0,
            link: None,
            mtu: 1500,
            receive_ring: 8192,
            fill_ring: 8192,
            send_queue: 1024,
            fill_queue: 16,
            packet_cost: Nanos::ZERO,
            clock_offset: Nanos::ZERO,
            timestamps: true,
            knows_link_rate: true,
        }
    }
}

impl HostConfig {
    pub(crate) fn validate(&self, racks: usize) -> Result<(), HostError> {
        if self.rack >= racks {
            Err(HostError::NoSuchRack { rack: self.rack, racks })
        } else if !(576..=65_535).contains(&self.mtu) {
            Err(HostError::Mtu(self.mtu))
        } else if self.receive_ring == 0 || self.send_queue == 0 || self.fill_queue == 0 {
            Err(HostError::EmptyQueue)
        } else {
            Ok(())
        }
    }
}

/// Why a host cannot be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// The topology has fewer racks.
    #[error("there is no rack {rack}: the topology has {racks}, numbered from 0")]
    NoSuchRack {
        /// The rack asked for.
        rack: usize,
        /// How many there are.
        racks: usize,
    },
    /// Another host has the address.
    #[error("another host has the address {0}: restart that host to use it again")]
    AddressInUse(SocketAddr),
    /// The MTU is out of range.
    #[error("an MTU of {0} is outside 576 to 65535")]
    Mtu(usize),
    /// A ring or queue has no room at all.
    #[error("the receive ring, the send queue and the fill queue must each hold a packet")]
    EmptyQueue,
}
