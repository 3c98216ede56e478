//! Why DPDK or a port would not start.

use std::net::IpAddr;

/// Why DPDK could not start, or could not add a device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EalError {
    /// The arguments cannot be split into words.
    #[error("the EAL arguments have an unclosed quote or a NUL byte: {0:?}")]
    Syntax(String),
    /// DPDK refused to start. It cannot try again in the same process.
    #[error("DPDK did not start with `{arguments}`: {cause}; its log on standard error says more")]
    Start {
        /// The arguments, with the defaults that were added.
        arguments: String,
        /// What DPDK said.
        cause: String,
    },
    /// DPDK starts once in a process.
    #[error("DPDK already runs with `{0}`: share that `Eal`, and add devices with `Eal::attach`")]
    AlreadyRunning(String),
    /// No driver took the device.
    #[error("DPDK could not attach `{device}`: {cause}; its log on standard error says more")]
    Attach {
        /// The device, with its arguments.
        device: String,
        /// What DPDK said.
        cause: String,
    },
}

/// Why a port or a transport could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// The address is unspecified, loopback, multicast or broadcast.
    #[error("a DPDK port needs a unicast address of its own, which {0} is not")]
    Address(IpAddr),
    /// The gateway cannot be a neighbour.
    #[error("gateway {0} must be another host in the port's own subnet")]
    Gateway(IpAddr),
    /// A number is out of its range.
    #[error("{setting} is {value}: it must be from {min} to {max}")]
    OutOfRange {
        /// Which setting.
        setting: &'static str,
        /// The value given.
        value: u64,
        /// The least allowed.
        min: u64,
        /// The most allowed.
        max: u64,
    },
    /// DPDK found no device.
    #[error(
        "DPDK has no port: bind a NIC to vfio-pci with dpdk-devbind.py (mlx5 needs no binding), \
         or give a virtual one in the EAL arguments, such as --vdev=net_af_packet0,iface=eth0"
    )]
    NoPorts,
    /// No port has this name.
    #[error("DPDK has no port `{wanted}`; it has {}", .ports.join(", "))]
    NoSuchPort {
        /// The name given.
        wanted: String,
        /// The ports that there are.
        ports: Vec<String>,
    },
    /// There are several ports, and none was named.
    #[error("DPDK has several ports, so name one: {}", .0.join(", "))]
    SeveralPorts(Vec<String>),
    /// The port is open already.
    #[error("port {0} is already open: give it several shards to share it")]
    PortBusy(String),
    /// The shard has a transport already.
    #[error("shard {0} already has a transport: drop that one first")]
    ShardBusy(u8),
    /// There is no room for the packet buffers.
    #[error(
        "DPDK has no room for {mebibytes} MiB of packet buffers ({cause}): \
         reserve more hugepages, or raise -m in the EAL arguments"
    )]
    Memory {
        /// About how much was needed.
        mebibytes: u64,
        /// What DPDK said.
        cause: String,
    },
    /// A memif client found nobody to connect to.
    #[error("no memif server accepted port {0}: start one with role=server on the same socket")]
    NoMemifServer(String),
    /// The driver or the system refused.
    #[error("could not {step} port {port}: {cause}")]
    Driver {
        /// The port's name.
        port: String,
        /// What was being done.
        step: &'static str,
        /// What the driver said.
        cause: String,
    },
}
