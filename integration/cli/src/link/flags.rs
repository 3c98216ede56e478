//! The flags of every command that opens an endpoint.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::ValueEnum;
use rondo::transport::{DscpMap, Faults, Nanos};
use serde::Serialize;

use super::Interface;
use super::tls::TlsFlags;
use crate::units::{BitRate, Probability, Size, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Backend {
    /// The kernel's sockets
    Udp,
    /// A DPDK port
    Dpdk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Congestion {
    Timely,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Waiting {
    /// Poll without pause, on a whole core
    Spin,
    /// Spin for a moment, then sleep
    Adaptive,
    /// Sleep at once
    Sleep,
}

#[derive(Clone, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Endpoint")]
pub(crate) struct Flags {
    /// What carries the datagrams
    #[arg(long, default_value = "udp")]
    pub(crate) transport: Backend,
    /// The largest IP packet to send. A session sends smaller ones where its path needs that
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u16).range(576..))]
    pub(crate) mtu: u16,
    /// The congestion controller
    #[arg(long, default_value = "timely")]
    pub(crate) cc: Congestion,
    /// A hard limit on what the endpoint sends, headers included
    #[arg(long, value_name = "RATE")]
    pub(crate) max_rate: Option<BitRate>,
    /// The longest request or reply, up to 1GiB
    #[arg(long, value_name = "SIZE", default_value = "64MiB")]
    pub(crate) max_message: Size,
    /// The bytes of requests to hold, for sending and again for serving [default: 1GiB, or four times
    /// --max-message if that is more]
    #[arg(long, value_name = "SIZE")]
    pub(crate) request_budget: Option<Size>,
    /// The same for replies
    #[arg(long, value_name = "SIZE")]
    pub(crate) reply_budget: Option<Size>,
    /// Fill spare bandwidth at low priority. The network must honour the priorities
    #[arg(long)]
    pub(crate) rc3: bool,
    /// The DSCP values of RC3's levels 1 to 4 [default: 8,3,2,1]
    #[arg(long, value_name = "A,B,C,D", value_parser = fill_levels)]
    pub(crate) rc3_dscp: Option<[u8; 4]>,
    /// Send each message in a datagram of its own
    #[arg(long)]
    pub(crate) no_pack: bool,
    /// On sockets, hand the kernel single datagrams and no GSO batches
    #[arg(long)]
    pub(crate) no_gso: bool,
    /// Protect each datagram with a CRC32C
    #[arg(long)]
    pub(crate) crc: bool,
    /// How long a peer may be silent while calls are open
    #[arg(long, value_name = "TIME", default_value = "2s")]
    pub(crate) peer_timeout: Time,
    /// What to do when there is no work [default: adaptive; spin for bench --local --api raw on two cores]
    #[arg(long)]
    pub(crate) wait: Option<Waiting>,
    /// Record every datagram in a file for Wireshark
    #[arg(long, value_name = "FILE")]
    pub(crate) pcap: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) tls: TlsFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) dpdk: DpdkFlags,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) faults: FaultFlags,
}

#[derive(Clone, Debug, Default, Serialize, clap::Args)]
#[command(next_help_heading = "DPDK, with --transport dpdk")]
pub(crate) struct DpdkFlags {
    /// Arguments for DPDK's EAL, such as "-a 3b:00.0"
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    pub(crate) eal: Option<String>,
    /// The port's own address and subnet
    #[arg(long, value_name = "ADDR/PREFIX")]
    pub(crate) ip: Option<Interface>,
    /// The router for peers outside the subnet
    #[arg(long, value_name = "ADDR")]
    pub(crate) gateway: Option<IpAddr>,
    /// The port's name, PCI address or number [default: the only one]
    #[arg(long, value_name = "NAME")]
    pub(crate) dpdk_port: Option<String>,
    /// The 802.1Q tag
    #[arg(long, value_name = "ID")]
    pub(crate) vlan: Option<u16>,
}

impl DpdkFlags {
    pub(crate) fn any(&self) -> bool {
        let Self { eal, ip, gateway, dpdk_port, vlan } = self;
        eal.is_some() || ip.is_some() || gateway.is_some() || dpdk_port.is_some() || vlan.is_some()
    }
}

#[derive(Clone, Copy, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Injected faults, each in both directions")]
pub(crate) struct FaultFlags {
    /// The share of datagrams to drop, such as 0.01 or 1%
    #[arg(long, value_name = "P", default_value = "0")]
    loss: Probability,
    /// The share of datagrams to deliver twice
    #[arg(long, value_name = "P", default_value = "0", alias = "duplication")]
    duplicate: Probability,
    /// The share of datagrams to let others overtake
    #[arg(long, value_name = "P", default_value = "0", alias = "reordering")]
    reorder: Probability,
    /// The share of datagrams in which to flip a bit that the UDP checksum misses. It needs --crc or TLS
    #[arg(long, value_name = "P", default_value = "0", alias = "corruption")]
    pub(super) corrupt: Probability,
    /// How long to hold every datagram
    #[arg(long, value_name = "TIME", default_value = "0")]
    delay: Time,
    /// Decides which datagrams are hit
    #[arg(long, value_name = "N", default_value_t = 1)]
    fault_seed: u64,
}

impl FaultFlags {
    pub(crate) fn any(&self) -> bool {
        let chances = [self.loss, self.duplicate, self.reorder, self.corrupt];
        self.delay.nanos() > 0 || chances.iter().any(|chance| chance.fraction() > 0.0)
    }

    pub(super) fn for_shard(&self, shard: u64) -> Faults {
        let mut faults = Faults::default();
        faults.seed = self.fault_seed.wrapping_add(shard);
        faults.loss = self.loss.fraction();
        faults.duplication = self.duplicate.fraction();
        faults.reordering = self.reorder.fraction();
        faults.corruption = self.corrupt.fraction();
        faults.delay = Nanos::from_nanos(self.delay.nanos());
        faults
    }
}

fn fill_levels(text: &str) -> Result<[u8; 4], String> {
    let values: Option<Vec<u8>> = text.split(',').map(|value| value.trim().parse().ok()).collect();
    let levels = values.and_then(|values| values.try_into().ok());
    let levels = levels.ok_or("give four values from 1 to 63, such as 8,3,2,1")?;
    DscpMap::new(0, levels).map(|_| levels).map_err(|error| error.to_string())
}

pub(crate) fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl Flags {
    pub(super) fn dscp(&self) -> DscpMap {
        self.rc3_dscp.and_then(|levels| DscpMap::new(0, levels).ok()).unwrap_or_default()
    }

    /// The flags that a server needs to behave as this client does. Faults and the capture stay
    /// here, where they already cover both directions.
    pub(crate) fn for_server(&self) -> Vec<String> {
        let always = [
            format!("--mtu={}", self.mtu),
            format!("--cc={}", name_of(self.cc)),
            format!("--max-message={}", self.max_message.bytes()),
            format!("--peer-timeout={}ns", self.peer_timeout.nanos()),
        ];
        let if_given = [
            self.max_rate.map(|rate| format!("--max-rate={}bit", rate.bits_per_second())),
            self.rc3_dscp.map(|[a, b, c, d]| format!("--rc3-dscp={a},{b},{c},{d}")),
            self.wait.map(|wait| format!("--wait={}", name_of(wait))),
            self.dpdk.vlan.map(|vlan| format!("--vlan={vlan}")),
            Some(if self.rc3 { "--rc3" } else { "--refuse-fill" }.into()),
            self.no_pack.then(|| "--no-pack".into()),
            self.no_gso.then(|| "--no-gso".into()),
            self.crc.then(|| "--crc".into()),
        ];
        always.into_iter().chain(if_given.into_iter().flatten()).collect()
    }
}
