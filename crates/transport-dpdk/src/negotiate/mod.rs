//! From what a user asks and what a port reports to what is configured. Nothing here calls DPDK.

mod filters;
mod mtu;
mod quirks;
#[cfg(test)]
mod tests;

pub(crate) use filters::{WordMatch, multicast_groups};
pub(crate) use mtu::MtuPlan;
use mtu::STANDARD_MTU;
pub(crate) use quirks::{Quirks, RingEvidence};

use crate::Config;

/// Frames that a shard can hold outside the rings: its queues, its spares and its pool cache.
const HELD_PER_SHARD: u32 = 1024;
/// Drivers such as `net_af_xdp` keep buffers beyond the descriptors that they were given.
const HELD_PER_QUEUE: u32 = 2048;

/// The drivers that differ from what they report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Shared memory with one peer, which must have as many queues. It sets the rings' size.
    Memif { is_client: bool, ring: u32 },
    /// A system call for each burst or frame, and a buffer in the kernel of about `ring` frames.
    Kernel { ring: u32 },
    /// As `Kernel`, with the wall clock in microseconds for timestamps.
    Pcap,
    /// Rings inside this process.
    Ring,
    /// A NIC, physical or emulated.
    Nic,
}

impl Kind {
    /// `arguments` are the device's, such as `role=server,rsize=11`.
    pub(crate) fn of(driver: &str, arguments: &str) -> Self {
        let value = |key| {
            arguments.split(',').find_map(|pair| pair.split_once('=').filter(|pair| pair.0 == key))
        };
        let number =
            |key, default: u32| value(key).and_then(|pair| pair.1.parse().ok()).unwrap_or(default);
        match driver {
            "net_memif" => Self::Memif {
                is_client: !value("role")
                    .is_some_and(|pair| ["server", "master"].contains(&pair.1)),
                ring: 1 << number("rsize", 10).min(14),
            },
            "net_af_packet" => Self::Kernel { ring: number("framecnt", 512) },
            "net_af_xdp" | "net_tap" => Self::Kernel { ring: 1000 },
            "net_pcap" => Self::Pcap,
            "net_ring" => Self::Ring,
            _ => Self::Nic,
        }
    }

    pub(crate) fn is_memif(self) -> bool {
        matches!(self, Self::Memif { .. })
    }

    pub(crate) fn makes_system_calls(self) -> bool {
        matches!(self, Self::Kernel { .. } | Self::Pcap)
    }
}

/// The sizes that a driver allows a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingLimits {
    pub(crate) min: u16,
    pub(crate) max: u16,
    pub(crate) align: u16,
}

impl RingLimits {
    /// Prefers a power of two, which ENA demands without reporting it.
    fn fit(self, wanted: u16) -> u16 {
        let max = if self.max == 0 { u16::MAX } else { self.max };
        let align = self.align.max(1);
        let power = 1 << wanted.min(max).max(1).ilog2();
        let aligned = power.max(self.min).checked_next_multiple_of(align);
        aligned.filter(|&size| size <= max).unwrap_or(max - max % align)
    }
}

/// What a port reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Capabilities {
    pub(crate) kind: Kind,
    pub(crate) quirks: Quirks,
    pub(crate) numa_node: Option<u16>,
    pub(crate) min_mtu: u16,
    pub(crate) max_mtu: u16,
    pub(crate) max_frame: u32,
    /// The most bytes that the port writes to one buffer, where it says.
    pub(crate) max_rx_buffer: Option<u32>,
    /// The MTU of the kernel's interface on the same port, where there is one.
    pub(crate) kernel_mtu: Option<u16>,
    pub(crate) max_queues: u16,
    pub(crate) rx_ring: RingLimits,
    pub(crate) tx_ring: RingLimits,
    pub(crate) rx_checksum: bool,
    pub(crate) tx_checksum: bool,
    pub(crate) timestamps: bool,
    pub(crate) readable_clock: bool,
    pub(crate) fast_free: bool,
    pub(crate) rss_udp4: bool,
    pub(crate) rss_udp6: bool,
    pub(crate) rss_ip4: bool,
    pub(crate) rss_ip6: bool,
    pub(crate) vlan_filter: bool,
    /// Whether the port has the fixed speed that was asked for.
    pub(crate) has_speed: bool,
}

/// Why a driver would not start a port, as far as that shows what to try next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// It could not allocate its rings.
    NoMemory,
    /// It would not add the VLAN to its filter.
    Vlan,
    Other,
}

/// How a datagram finds the shard that it names. Whatever the port does, one that lands on another
/// shard's queue is handed over in software.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Steering {
    /// There is one shard.
    None,
    /// `rte_flow` rules read the shard byte.
    Flow,
    /// The port spreads peers over the queues, and each is served by the shard it lands on.
    Rss,
    /// The port does not help.
    Software,
}

/// What a port was configured with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The largest IP packet.
    pub mtu: u16,
    /// The port's queue pairs. Shards share them if they are fewer.
    pub queues: u16,
    /// How datagrams reach their shard.
    pub steering: Steering,
    /// Descriptors in each receive ring, which a driver may make fewer than it accepted.
    pub rx_descriptors: u16,
    /// Descriptors in each transmit ring.
    pub tx_descriptors: u16,
    /// Whether the port checks UDP checksums.
    pub rx_checksum_offload: bool,
    /// Whether the port computes UDP checksums.
    pub tx_checksum_offload: bool,
    /// Whether datagrams carry the time at which the port received them.
    pub timestamps: bool,
    /// The fixed link speed in Mbit/s. `None` if it is negotiated, or if the link came up at another
    /// speed while the port was opening.
    pub link_megabits: Option<u32>,
    /// The NUMA node of the rings and packet buffers, where the port has one and it had room.
    pub numa_node: Option<u16>,
    pub(crate) fast_free: bool,
    pub(crate) rss: bool,
    pub(crate) ipv6: bool,
    /// The VLAN to add to the port's filter. virtio, and many a virtual function, drops the frames
    /// of a VLAN that was not added, whether or not filtering was asked for.
    pub(crate) vlan_filter: Option<u16>,
}

impl Settings {
    /// The most that the port offers of what is asked.
    pub(crate) fn best(config: &Config, port: &Capabilities) -> Self {
        let ipv6 = config.address.is_ipv6();
        let max_queues = if port.kind.is_memif() { 1 } else { port.max_queues.max(1) };
        // The kernel spreads frames over all of such a port's queues, polled or not.
        let all_in_use =
            matches!(port.kind, Kind::Kernel { .. }) && !port.rss_udp4 && !port.rss_udp6;
        let queues = if all_in_use { max_queues } else { max_queues.min(config.shards.into()) };
        let rss = queues > 1 && if ipv6 { port.rss_udp6 } else { port.rss_udp4 };
        // A timestamp is of no use unless its clock can be compared with the host's.
        let has_clock = port.readable_clock && port.quirks.reads_stamping_clock;
        let timestamps = port.timestamps && has_clock || port.kind == Kind::Pcap;
        Self {
            mtu: config.mtu.min(port.largest_mtu()),
            queues,
            steering: match config.shards {
                1 => Steering::None,
                shards if rss && queues == u16::from(shards) => Steering::Rss,
                _ => Steering::Software,
            },
            rx_descriptors: port.rx_ring.fit(config.rx_descriptors),
            tx_descriptors: port.tx_ring.fit(config.tx_descriptors),
            rx_checksum_offload: config.checksum_offload && port.rx_checksum,
            tx_checksum_offload: config.checksum_offload && port.tx_checksum,
            timestamps: config.timestamps && timestamps,
            link_megabits: config.link_megabits.filter(|_| port.has_speed),
            numa_node: port.numa_node,
            fast_free: port.fast_free,
            rss,
            ipv6,
            vlan_filter: config.vlan.filter(|_| port.vlan_filter),
        }
    }

    /// Something plainer, for a driver that refuses what it reported. Ends in `None`.
    pub(crate) fn fallback(&self, refusal: Refusal) -> Option<Self> {
        let steering =
            if self.steering == Steering::Rss { Steering::Software } else { self.steering };
        let on_any_node = Self { numa_node: None, ..self.clone() };
        let unfiltered = Self { vlan_filter: None, ..self.clone() };
        let remedy = match refusal {
            Refusal::NoMemory => Some(on_any_node.clone()),
            Refusal::Vlan => Some(unfiltered.clone()),
            Refusal::Other => None,
        };
        let steps = [
            Self { link_megabits: None, ..self.clone() },
            Self { timestamps: false, fast_free: false, ..self.clone() },
            Self { rss: false, steering, ..self.clone() },
            Self { rx_checksum_offload: false, tx_checksum_offload: false, ..self.clone() },
            Self { mtu: self.mtu.min(STANDARD_MTU), ..self.clone() },
            Self { queues: 1, ..self.clone() },
            // Not every driver says so when memory is what it lacks.
            on_any_node,
            // This is last because virtio drops tagged frames without it.
            unfiltered,
        ];
        remedy.into_iter().chain(steps).find(|step| step != self)
    }

    /// Whether RSS is to hash the IP addresses as well as UDP flows. netvsc reports UDP hashing, but
    /// passes only the request for addresses on to its host, and without that spreads nothing.
    pub(crate) fn hashes_addresses(&self, port: &Capabilities) -> bool {
        self.rss && if self.ipv6 { port.rss_ip6 } else { port.rss_ip4 }
    }

    /// Whether to try `rte_flow` rules on the shard byte.
    pub(crate) fn wants_flows(&self, port: &Capabilities) -> bool {
        port.quirks.matches_payload && self.queues > 1
    }

    /// Whether a fixed speed was asked for, and a link that is up does not show it. mlx5, ENA, virtio
    /// and netvsc, among others, accept any speed that they list and then ignore it.
    pub(crate) fn speed_was_ignored(&self, real_megabits: Option<u32>) -> bool {
        self.link_megabits.is_some() && self.link_megabits != real_megabits
    }

    /// How many frames can wait in one receive queue.
    pub(crate) fn queue_depth(&self, kind: Kind) -> u32 {
        let descriptors = self.rx_descriptors.into();
        match kind {
            Kind::Memif { ring, .. } => ring,
            Kind::Kernel { ring } => ring,
            Kind::Pcap => 512,
            Kind::Ring => 1023,
            Kind::Nic => descriptors,
        }
    }

    /// How many frames can wait for one shard.
    pub(crate) fn shard_depth(&self, kind: Kind, shards: u8) -> u32 {
        // Without RSS a NIC may put everything on its first queue.
        let spread = if self.rss { self.queues.min(shards.into()) } else { 1 };
        (self.queue_depth(kind) * u32::from(spread) / u32::from(shards)).max(8)
    }

    /// Enough buffers that the pool outlasts every ring and queue being full at once.
    pub(crate) fn buffers(&self, kind: Kind, shards: u8) -> u32 {
        let rings = u32::from(self.rx_descriptors) + u32::from(self.tx_descriptors);
        u32::from(self.queues) * (rings + HELD_PER_QUEUE)
            + u32::from(shards) * (self.queue_depth(kind) + HELD_PER_SHARD)
    }
}

/// Whether `wanted` is this port's name, its number, or its PCI address with or without a domain.
pub(crate) fn names_port(wanted: &str, name: &str, number: u16) -> bool {
    let short = name.strip_prefix("0000:").unwrap_or(name);
    [name, short].iter().any(|name| name.eq_ignore_ascii_case(wanted))
        || wanted.parse() == Ok(number)
}
