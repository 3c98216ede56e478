//! The clock, the cores, and the kernel's UDP.

use rondo::udp::{HostSupport, UdpConfig};
use rtt_clock::{Clock, Source};

use super::{Finding, read};
use crate::os;
use crate::units::Size;

pub(super) fn examine() -> Vec<Finding> {
    let source = Clock::new().source();
    let cores = os::allowed_cores().len();
    let mut findings = vec![
        Finding::ok("clock", source.to_string()).or_warn(
            matches!(source, Source::Counter { .. }),
            "each poll costs a little more; in a VM, expose the invariant TSC (QEMU: -cpu host,+invtsc)",
        ),
        Finding::ok("cores", format!("{cores} allowed")).or_warn(
            cores > 1,
            "an endpoint that spins needs a core of its own: allow more, or use --wait sleep",
        ),
    ];
    if let Some(governor) = read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") {
        let finding = Finding::ok("CPU frequency", format!("governor {governor}"));
        let remedy = "for steady latency: cpupower frequency-set -g performance";
        findings.push(finding.or_warn(governor == "performance", remedy));
    }
    if let Some(modes) = read("/sys/kernel/mm/transparent_hugepage/enabled") {
        let finding = Finding::ok("THP", format!("transparent huge pages: {modes}"));
        let remedy = "for large stores: echo madvise > /sys/kernel/mm/transparent_hugepage/enabled";
        findings.push(finding.or_warn(!modes.contains("[never]"), remedy));
    }
    let config = UdpConfig::default();
    match rondo::udp::probe(&config) {
        Ok(support) => findings.extend(sockets(&support, &config)),
        Err(error) => findings.push(Finding::fail(
            "UDP",
            format!("cannot open a socket on loopback: {error}"),
            "ip link set lo up; in a sandbox, allow AF_INET datagram sockets",
        )),
    }
    findings
}

fn sockets(support: &HostSupport, wanted: &UdpConfig) -> [Finding; 7] {
    let feature = |check, present, use_: &str, remedy: &str| {
        let state = if present { "available" } else { "missing" };
        Finding::ok(check, format!("{state}: {use_}")).or_warn(present, remedy)
    };
    let buffer = |check, granted: usize, wanted: usize, key: &str| {
        let size = |bytes| Size::from_bytes(bytes as u64);
        Finding::ok(check, format!("{} granted of {} asked", size(granted), size(wanted)))
            .or_warn(granted >= wanted, format!("for large messages: sysctl -w {key}={wanted}"))
    };
    [
        feature("UDP GSO", support.gso, "sends in batches", "use Linux 4.18 or later"),
        feature("UDP GRO", support.gro, "receives in batches", "use Linux 5.0 or later"),
        feature(
            "timestamps",
            support.timestamps,
            "keeps a busy host out of the RTT",
            "in a sandbox, allow SO_TIMESTAMPNS",
        ),
        feature(
            "steering",
            support.steering,
            "for --threads and RC3",
            "use Linux 4.5 or later; in a sandbox, allow SO_ATTACH_REUSEPORT_CBPF",
        ),
        feature(
            "IPv6",
            support.ipv6,
            "for IPv6 peers",
            "if you need it: sysctl -w net.ipv6.conf.all.disable_ipv6=0",
        ),
        buffer(
            "receive buffer",
            support.receive_buffer,
            wanted.receive_buffer,
            "net.core.rmem_max",
        ),
        buffer("send buffer", support.send_buffer, wanted.send_buffer, "net.core.wmem_max"),
    ]
}

#[test]
fn a_small_buffer_and_a_missing_offload_get_their_remedies() {
    let wanted = UdpConfig::default();
    let mut support = rondo::udp::probe(&wanted).unwrap();
    (support.gso, support.gro) = (false, true);
    (support.receive_buffer, support.send_buffer) = (212_992, wanted.send_buffer);
    let [gso, gro, .., receive, send] = sockets(&support, &wanted).map(|finding| finding.remedy);
    assert!(gso.unwrap().contains("4.18"));
    assert!(receive.unwrap().contains(&format!("net.core.rmem_max={}", wanted.receive_buffer)));
    assert_eq!((gro, send), (None, None));
}
