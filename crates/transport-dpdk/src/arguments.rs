//! The EAL arguments that are added to a user's own.

use std::fs;

/// Less than this cannot hold DPDK's heap and one port's packet buffers.
const USEFUL_HUGEPAGE_BYTES: u64 = 64 << 20;

/// The virtual drivers that need no PCI device. Others, such as failsafe, vdev_netvsc and bonding,
/// drive NICs that DPDK finds only by scanning the PCI bus.
const SOFTWARE_DRIVERS: [&str; 11] = [
    "af_packet",
    "af_xdp",
    "kni",
    "memif",
    "null",
    "pcap",
    "ring",
    "tap",
    "tun",
    "vhost",
    "virtio_user",
];

/// How many bytes of hugepages, of any size, this host has free.
pub fn free_hugepage_bytes() -> u64 {
    let sizes = fs::read_dir("/sys/kernel/mm/hugepages").into_iter().flatten().flatten();
    let free_bytes = |size: fs::DirEntry| {
        let name = size.file_name().into_string().ok()?;
        let kibibytes: u64 = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        let free = fs::read_to_string(size.path().join("free_hugepages")).ok()?;
        Some(free.trim().parse::<u64>().ok()? * kibibytes * 1024)
    };
    sizes.filter_map(free_bytes).sum()
}

/// Puts defaults in front of `given`, for each matter that it leaves open. `cpu` is any that the
/// process may run on.
pub(crate) fn complete(mut given: Vec<String>, hugepage_bytes: u64, cpu: usize) -> Vec<String> {
    let has = |options: &[&str]| {
        let names = |word: &str, option: &str| match word.strip_prefix(option) {
            Some(rest) => rest.is_empty() || rest.starts_with('=') || !option.starts_with("--"),
            None => false,
        };
        given.iter().any(|word| options.iter().any(|option| names(word, option)))
    };
    let wants_hugepages = has(&["--huge-dir", "--socket-mem", "--numa-mem", "--huge-unlink"]);
    let no_huge = has(&["--no-huge"]) || !wants_hugepages && hugepage_bytes < USEFUL_HUGEPAGE_BYTES;
    // Without files of its own, any number of DPDK processes can run side by side.
    let private = !has(&["--proc-type", "--no-shconf"]);
    let in_memory = !no_huge && !wants_hugepages && !has(&["--legacy-mem"]);
    let names_memif = given.iter().any(|word| word.contains("net_memif"));
    let one_lcore = format!("--lcores=0@{cpu}");
    let defaults = [
        // By default DPDK would start a thread on every core. Rondo's endpoints bring their own.
        (one_lcore.as_str(), !has(&["-l", "-c", "--lcores", "--main-lcore"])),
        ("--no-huge", no_huge && !has(&["--no-huge"])),
        ("-m512", no_huge && !has(&["-m"])),
        ("--in-memory", private && in_memory && !has(&["--in-memory"])),
        ("--no-shconf", private && !in_memory),
        (
            "--no-pci",
            has_only_software_devices(&given)
                && !has(&["--no-pci", "-a", "--allow", "-b", "--block"]),
        ),
        ("--no-telemetry", !has(&["--telemetry", "--no-telemetry"])),
        ("--log-level=warning", !has(&["--log-level"])),
        // It warns that it cannot serve secondary processes, of which there are none.
        ("--log-level=pmd.net.memif:error", !has(&["--log-level"]) && names_memif),
    ];
    if no_huge {
        // DPDK refuses the two together.
        given.retain(|word| word != "--in-memory");
    }
    let added = defaults.into_iter().filter(|(_, wanted)| *wanted).map(|(word, _)| word.to_owned());
    added.chain(given).collect()
}

/// Whether there is a `--vdev`, and each is of a driver that needs no PCI device.
fn has_only_software_devices(words: &[String]) -> bool {
    let joined = words.iter().filter_map(|word| word.strip_prefix("--vdev="));
    let apart = words.windows(2).filter(|pair| pair[0] == "--vdev").map(|pair| pair[1].as_str());
    let is_software = |device: &str| {
        // A device's name starts with its driver's, in which `eth_` is an alias of `net_`.
        let name = device.strip_prefix("net_").or(device.strip_prefix("eth_")).unwrap_or(device);
        SOFTWARE_DRIVERS.iter().any(|driver| name.starts_with(driver))
    };
    let mut devices = joined.chain(apart).peekable();
    devices.peek().is_some() && devices.all(is_software)
}

#[cfg(test)]
mod tests {
    fn complete(given: &str, hugepage_bytes: u64) -> String {
        super::complete(shlex::split(given).unwrap(), hugepage_bytes, 3).join(" ")
    }

    #[test]
    fn a_virtual_device_needs_no_hugepages() {
        assert_eq!(
            complete("--vdev net_memif0,role=server", 0),
            "--lcores=0@3 --no-huge -m512 --no-shconf --no-pci --no-telemetry \
             --log-level=warning --log-level=pmd.net.memif:error --vdev net_memif0,role=server"
        );
    }

    #[test]
    fn the_pci_bus_is_scanned_unless_every_device_is_software() {
        for (given, scans) in [
            ("--vdev=net_tap0 --vdev eth_af_packet0,iface=eth0 --vdev=virtio_user0", false),
            ("--vdev=net_vdev_netvsc0,iface=eth1", true),
            ("--vdev 'net_failsafe0,dev(0002:00:02.0),dev(net_tap0)'", true),
            ("--vdev=net_ring0 --vdev=net_bonding0,mode=1", true),
            ("", true),
        ] {
            assert_eq!(!complete(given, 0).contains("--no-pci"), scans, "{given}");
        }
    }

    #[test]
    fn hugepages_are_used_where_there_are_some() {
        assert_eq!(
            complete("-a 3b:00.0 -l2", 1 << 30),
            "--in-memory --no-telemetry --log-level=warning -a 3b:00.0 -l2"
        );
    }

    #[test]
    fn nothing_that_the_user_settled_is_repeated_or_contradicted() {
        let given =
            "-l 1 --no-huge -m 256 --no-pci --no-shconf --no-telemetry --log-level=8 --vdev=x";
        assert_eq!(complete(given, 1 << 30), given);
        assert!(!complete("--socket-mem=1024", 0).contains("--no-huge"));
        assert!(!complete("--vdev=net_tap0 --allow=3b:00.0", 0).contains("--no-pci"));
        assert!(!complete("--in-memory", 0).contains("--in-memory"));
    }
}
