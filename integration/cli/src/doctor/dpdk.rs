//! DPDK, and the memory and ports that it needs.

use std::fs;
use std::path::Path;

use super::{Finding, read};
#[cfg(not(feature = "dpdk"))]
use crate::link::NO_DPDK;
use crate::units::Size;

/// The kernel drivers that hand a NIC over to DPDK.
const HANDOVER_DRIVERS: [&str; 3] = ["vfio-pci", "igb_uio", "uio_pci_generic"];
/// The kernel drivers that keep their interface up while DPDK uses the same NIC.
const SHARING_DRIVERS: [&str; 3] = ["mlx4_core", "mlx5_core", "mana"];

pub(super) fn examine(eal: Option<&str>) -> Vec<Finding> {
    let mut findings = vec![hugepages(&read("/proc/meminfo").unwrap_or_default())];
    let nics = nics();
    if nics.is_empty() {
        findings.push(Finding::ok("NICs", "no PCI Ethernet device").or_warn(
            false,
            "DPDK can still use a virtual port: --eal \"--vdev=net_af_packet0,iface=eth0\"",
        ));
    }
    findings.extend(nics);
    findings.extend(library(eal));
    findings
}

fn hugepages(meminfo: &str) -> Finding {
    let field = |name| {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(name));
        line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0)
    };
    let free = field("HugePages_Free:") * field("Hugepagesize:") * 1024;
    Finding::ok("hugepages", format!("{} free", Size::from_bytes(free))).or_warn(
        free >= 256 << 20,
        "only DPDK on a physical NIC needs them: dpdk-hugepages.py --setup 1G",
    )
}

fn nics() -> Vec<Finding> {
    let devices = fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    let is_ethernet =
        |path: &Path| read(path.join("class")).is_some_and(|c| c.starts_with("0x0200"));
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut paths: Vec<_> = devices.map(|entry| entry.path()).filter(|p| is_ethernet(p)).collect();
    paths.sort();
    let examine = |path: &Path| {
        let driver = fs::read_link(path.join("driver")).map_or("none".into(), |link| name(&link));
        nic(&name(path), &driver, path.join("iommu_group").exists())
    };
    paths.iter().map(|path| examine(path)).collect()
}

fn nic(address: &str, driver: &str, has_iommu: bool) -> Finding {
    let found = Finding::ok("NIC", format!("{address}, driver {driver}"));
    if SHARING_DRIVERS.contains(&driver) {
        return found.or_warn(
            false,
            "kernel UDP needs no change, and DPDK needs no binding; but while DPDK runs on this port \
             it takes the port's unicast traffic from the kernel, so a login over it will drop: \
             give DPDK another port, or a virtual function",
        );
    }
    let iommu = if has_iommu {
        ""
    } else {
        "boot with the IOMMU on (intel_iommu=on iommu=pt) or use vfio's no-IOMMU mode, then "
    };
    found.or_warn(
        HANDOVER_DRIVERS.contains(&driver),
        format!(
            "kernel UDP needs no change; to take it from the kernel for DPDK, \
             {iommu}run dpdk-devbind.py -b vfio-pci {address}"
        ),
    )
}

#[cfg(not(feature = "dpdk"))]
fn library(eal: Option<&str>) -> Vec<Finding> {
    vec![match eal {
        Some(_) => Finding::fail("DPDK", "not built in", NO_DPDK),
        None => Finding::ok("DPDK", "not built in; kernel UDP works").or_warn(false, NO_DPDK),
    }]
}

/// Starting DPDK takes over the NICs that are bound to it, so that happens only when asked.
#[cfg(feature = "dpdk")]
fn library(eal: Option<&str>) -> Vec<Finding> {
    use rondo::dpdk::{Eal, OpenError};

    let Some(arguments) = eal else {
        let detail = format!("{}; give --eal \"\" to start it and list its ports", Eal::version());
        return vec![Finding::ok("DPDK", detail)];
    };
    let ports = match Eal::init(arguments) {
        Ok(eal) => eal.ports(),
        Err(error) => {
            let remedy = "check the EAL arguments, the hugepages, and access to /dev/vfio";
            return vec![Finding::fail("DPDK", error, remedy)];
        }
    };
    let mut findings = vec![Finding::ok("DPDK", Eal::version())];
    if ports.is_empty() {
        findings.push(Finding::fail("DPDK ports", "none", &OpenError::NoPorts.to_string()));
    }
    findings.extend(ports.iter().map(|port| {
        let checksums = if port.checksum_offload { "offloaded" } else { "in software" };
        let node = port.numa_node.map_or(String::new(), |node| format!(", NUMA node {node}"));
        let detail = format!(
            "{} ({}), {}, MTU up to {}, {} queues, checksums {checksums}{node}",
            port.name, port.driver, port.mac, port.max_mtu, port.max_queues,
        );
        Finding::ok("DPDK port", detail)
    }));
    findings
}

#[test]
fn a_remedy_fits_the_driver_and_the_iommu() {
    assert_eq!(nic("0000:3b:00.0", "vfio-pci", true).remedy, None);
    let shared = nic("0000:3b:00.0", "mlx5_core", false).remedy.unwrap();
    assert!(shared.contains("a login over it will drop") && !shared.contains("vfio-pci"));
    let remedy = |has_iommu| nic("0000:3b:00.0", "ice", has_iommu).remedy.unwrap();
    assert!(remedy(true).contains("-b vfio-pci 0000:3b:00.0") && !remedy(true).contains("IOMMU"));
    assert!(remedy(false).contains("IOMMU"));
    assert_eq!(hugepages("HugePages_Free:  512\nHugepagesize:  2048 kB").detail, "1 GiB free");
    assert!(hugepages("HugePages_Free:  0\nHugepagesize:  2048 kB").remedy.is_some());
}
