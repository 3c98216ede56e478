//! DPDK's process-wide start-up, and the list of its ports.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::{iter, mem, ptr};

use packet_codec::net::MacAddr;
use parking_lot::{Mutex, MutexGuard};
use rondo_dpdk_sys as sys;

use super::device::{Slot, close_stopped_ports};
use super::gate;
use crate::negotiate::{Capabilities, Kind, Quirks, RingLimits};
use crate::{EalError, arguments};

/// The words that the first `init` was given, and how it ended.
type Start = (Vec<String>, Result<(), EalError>);

static START: Mutex<Option<Start>> = Mutex::new(None);
pub(super) static PORTS: Mutex<BTreeMap<u16, Slot>> = Mutex::new(BTreeMap::new());

/// The right to make control calls, which DPDK does not make thread-safe. Taken before the gate.
pub(super) type Control = MutexGuard<'static, BTreeMap<u16, Slot>>;

/// Proof that DPDK's environment abstraction layer runs in this process.
#[derive(Clone, Debug)]
pub struct Eal(());

impl Eal {
    /// Starts DPDK with `arguments`, split as a shell would. Later calls with the same arguments
    /// give the same result.
    ///
    /// What the arguments leave open gets a default: no hugepages if the host has none free, no
    /// files shared with other processes, no PCI scan beside a software `--vdev`, and no worker
    /// threads. The calling thread keeps its CPU affinity.
    ///
    /// # Errors
    /// If DPDK refuses, or was started with other arguments. From release 25.11, DPDK does not return
    /// from an option that it does not know: it prints a message and exits the process.
    pub fn init(arguments: &str) -> Result<Self, EalError> {
        let words = shlex::split(arguments).filter(|_| !arguments.contains('\0'));
        let words = words.ok_or_else(|| EalError::Syntax(arguments.to_owned()))?;
        let mut start = START.lock();
        let (first, outcome) = start.get_or_insert_with(|| (words.clone(), run(words.clone())));
        outcome.clone()?;
        if *first == words { Ok(Self(())) } else { Err(EalError::AlreadyRunning(first.join(" "))) }
    }

    /// The release of DPDK that is linked, such as `DPDK 22.11.11`.
    pub fn version() -> String {
        // SAFETY: DPDK returns a static string, and needs no start-up for it.
        unsafe { CStr::from_ptr(sys::rte_version()) }.to_string_lossy().into_owned()
    }

    /// Adds a device, written as for `--vdev` or `-a`: `net_af_packet0,iface=eth0`.
    ///
    /// # Errors
    /// If no driver takes it.
    pub fn attach(&self, device: &str) -> Result<(), EalError> {
        let refusal = |cause| EalError::Attach { device: device.to_owned(), cause };
        let text = CString::new(device).map_err(|error| refusal(error.to_string()))?;
        let _control = self.control();
        let _alone = device.starts_with("net_memif").then(gate::shut);
        // SAFETY: the EAL runs, and `text` outlives the call.
        check(unsafe { sys::rte_dev_probe(text.as_ptr()) }).map_err(refusal)
    }

    /// The ports that DPDK has found, without those that another port drives, as netvsc and failsafe
    /// do their virtual function.
    pub fn ports(&self) -> Vec<PortInfo> {
        let control = self.control();
        let next = |from| {
            // SAFETY: the EAL runs, and any number may be asked about.
            let number =
                unsafe { sys::rte_eth_find_next_owned_by(from, sys::RTE_ETH_DEV_NO_OWNER.into()) };
            u16::try_from(number).ok()
        };
        iter::successors(next(0), |number| next(number + 1))
            .take_while(|&number| u32::from(number) < sys::RTE_MAX_ETHPORTS)
            .filter_map(|number| PortInfo::read(&control, number))
            .collect()
    }

    pub(super) fn control(&self) -> Control {
        PORTS.lock()
    }
}

fn run(given: Vec<String>) -> Result<(), EalError> {
    // SAFETY: all zeros is an empty set.
    let mut affinity: libc::cpu_set_t = unsafe { mem::zeroed() };
    // SAFETY: the size given is the set's own.
    let saved = unsafe { libc::sched_getaffinity(0, size_of_val(&affinity), &mut affinity) } == 0;
    // SAFETY: the call takes no argument.
    let cpu = usize::try_from(unsafe { libc::sched_getcpu() }).unwrap_or(0);
    let words = arguments::complete(given, arguments::free_hugepage_bytes(), cpu);
    tracing::debug!(arguments = words.join(" "), "starting DPDK");

    // DPDK keeps pointers into the arguments, so they are never freed.
    let argv = iter::once("rondo").chain(words.iter().map(String::as_str));
    let argv = argv.map(|word| CString::new(word).unwrap_or_default().into_raw());
    let argv: &mut [*mut c_char] = argv.chain([ptr::null_mut()]).collect::<Vec<_>>().leak();
    // SAFETY: `START` makes this the only call, and `argv` is null-terminated and lives for ever.
    let parsed = unsafe {
        sys::rondo_log_to_stderr();
        sys::rte_eal_init(argv.len() as c_int - 1, argv.as_mut_ptr())
    };
    let cause = match usize::try_from(parsed) {
        Err(_) => Some(last_error()),
        Ok(parsed) if parsed < words.len() => Some("one of them is not an EAL option".to_owned()),
        Ok(_) => None,
    };
    if saved {
        // DPDK has pinned this thread, and every thread that it started would inherit that.
        // SAFETY: the size given is the set's own.
        unsafe { libc::sched_setaffinity(0, size_of_val(&affinity), &affinity) };
    }
    // SAFETY: the handler is a plain function that does not unwind.
    unsafe { libc::atexit(close_stopped_ports) };
    cause.map_or(Ok(()), |cause| Err(EalError::Start { arguments: words.join(" "), cause }))
}

/// What this thread's last DPDK call failed with.
pub(super) fn last_error() -> String {
    // SAFETY: reads a thread-local integer.
    describe(unsafe { sys::rondo_errno() })
}

/// Turns a negative errno into its text.
pub(super) fn check(code: c_int) -> Result<(), String> {
    if code < 0 { Err(describe(code.saturating_neg())) } else { Ok(()) }
}

fn describe(errno: c_int) -> String {
    // SAFETY: DPDK returns a string that lasts until this thread's next call.
    unsafe { CStr::from_ptr(sys::rte_strerror(errno)) }.to_string_lossy().into_owned()
}

/// A port, as its driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortInfo {
    /// DPDK's number for it.
    pub number: u16,
    /// Its PCI address, or the name of a virtual device.
    pub name: String,
    /// Its driver, such as `net_ice`.
    pub driver: String,
    /// Its Ethernet address.
    pub mac: MacAddr,
    /// The NUMA node that it is attached to, where known.
    pub numa_node: Option<u16>,
    /// The largest MTU that it takes.
    pub max_mtu: u16,
    /// How many queue pairs it can have.
    pub max_queues: u16,
    /// Whether it can both compute and check UDP checksums.
    pub checksum_offload: bool,
    /// Whether it can spread UDP over its queues.
    pub rss: bool,
    pub(crate) capabilities: Capabilities,
}

impl PortInfo {
    fn read(_control: &Control, number: u16) -> Option<Self> {
        let mut raw = sys::rondo_port_info::default();
        // SAFETY: DPDK checks the number, and `raw` is writable.
        check(unsafe { sys::rondo_port_info(number, &mut raw) }).ok()?;
        let mut rx = sys::rondo_rx_info::default();
        // SAFETY: DPDK checks the number, and `rx` is writable.
        check(unsafe { sys::rondo_rx_info(number, &mut rx) }).ok()?;
        // SAFETY: DPDK checks the number, and the integer is writable.
        let readable_clock =
            raw.timestamps && unsafe { sys::rondo_port_clock(number, &mut 0) } == 0;
        let ring = |sys::rondo_ring_limits { min, max, align }| RingLimits { min, max, align };
        let driver = text(&raw.driver);
        let capabilities = Capabilities {
            kind: Kind::of(&driver, &text(&raw.arguments)),
            quirks: Quirks::of(&driver),
            numa_node: raw.numa_node.try_into().ok(),
            min_mtu: raw.min_mtu,
            max_mtu: raw.max_mtu,
            max_frame: raw.max_frame,
            max_rx_buffer: Some(rx.max_buffer).filter(|&bytes| bytes != 0),
            kernel_mtu: (rx.kernel_mtu != 0).then(|| rx.kernel_mtu.try_into().unwrap_or(u16::MAX)),
            max_queues: raw.max_rx_queues.min(raw.max_tx_queues),
            rx_ring: ring(raw.rx_ring),
            tx_ring: ring(raw.tx_ring),
            rx_checksum: raw.rx_checksum,
            tx_checksum: raw.tx_checksum,
            timestamps: raw.timestamps,
            readable_clock,
            fast_free: raw.fast_free,
            rss_udp4: raw.rss_udp4,
            rss_udp6: raw.rss_udp6,
            rss_ip4: rx.offered.rss_ip4,
            rss_ip6: rx.offered.rss_ip6,
            vlan_filter: rx.offered.vlan_filter,
            has_speed: false,
        };
        Some(Self {
            number,
            name: text(&raw.name),
            driver,
            mac: MacAddr(raw.mac),
            numa_node: capabilities.numa_node,
            max_mtu: capabilities.largest_mtu(),
            max_queues: capabilities.max_queues,
            checksum_offload: raw.rx_checksum && raw.tx_checksum,
            rss: raw.rss_udp4 || raw.rss_udp6,
            capabilities,
        })
    }
}

fn text(chars: &[c_char]) -> String {
    let bytes = chars.iter().flat_map(|char| char.to_ne_bytes()).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
}
