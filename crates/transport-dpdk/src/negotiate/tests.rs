//! The capability sets follow each driver's `dev_infos_get` in DPDK 22.11. Where a driver reads a
//! value from its device, the value here is synthetic.

use super::*;

const ANY_RING: RingLimits = RingLimits { min: 0, max: u16::MAX, align: 1 };

fn memif() -> Capabilities {
    Capabilities {
        kind: Kind::of("net_memif", "role=server"),
        quirks: Quirks::of("net_memif"),
        numa_node: None,
        min_mtu: 46,
        max_mtu: u16::MAX,
        max_frame: 1518,
        max_rx_buffer: None,
        kernel_mtu: None,
        max_queues: 255,
        rx_ring: ANY_RING,
        tx_ring: ANY_RING,
        rx_checksum: false,
        tx_checksum: false,
        timestamps: false,
        readable_clock: false,
        fast_free: false,
        rss_udp4: false,
        rss_udp6: false,
        rss_ip4: false,
        rss_ip6: false,
        vlan_filter: false,
        has_speed: false,
    }
}

fn nic(max_mtu: u16, overhead: u32, max_queues: u16, ring: RingLimits) -> Capabilities {
    Capabilities {
        kind: Kind::Nic,
        numa_node: Some(1),
        min_mtu: 68,
        max_mtu,
        max_frame: u32::from(max_mtu) + overhead,
        max_queues,
        rx_ring: ring,
        tx_ring: ring,
        rx_checksum: true,
        tx_checksum: true,
        rss_udp4: true,
        rss_udp6: true,
        ..memif()
    }
}

fn mlx5() -> Capabilities {
    let ring = RingLimits { max: 32768, ..ANY_RING };
    Capabilities {
        quirks: Quirks::of("mlx5_pci"),
        kernel_mtu: Some(1500),
        vlan_filter: true,
        timestamps: true,
        readable_clock: true,
        ..nic(9978, 22, 1024, ring)
    }
}

fn ice() -> Capabilities {
    let ring = RingLimits { min: 64, max: 4096, align: 32 };
    Capabilities { timestamps: true, fast_free: true, ..nic(9702, 26, 64, ring) }
}

/// Without its firmware package, ice has neither checksums nor RSS.
fn ice_in_safe_mode() -> Capabilities {
    Capabilities { timestamps: false, ..without_offloads(ice()) }
}

fn ena() -> Capabilities {
    let ring = |max| RingLimits { min: 128, max, align: 1 };
    Capabilities {
        min_mtu: 128,
        numa_node: None,
        tx_ring: ring(512),
        ..nic(9216, 18, 2, ring(8192))
    }
}

/// A host that offers no feature.
fn virtio() -> Capabilities {
    without_offloads(nic(1500, 9728 - 1500, 1, RingLimits { min: 32, max: 32768, align: 1 }))
}

/// In its GQI queue format, on a network with this MTU.
fn gve(max_mtu: u16) -> Capabilities {
    let ring = RingLimits { min: 1024, max: 1024, align: 1 };
    Capabilities { quirks: Quirks::of("net_gve"), ..without_offloads(nic(max_mtu, 14, 16, ring)) }
}

fn without_offloads(port: Capabilities) -> Capabilities {
    Capabilities {
        rx_checksum: false,
        tx_checksum: false,
        rss_udp4: false,
        rss_udp6: false,
        ..port
    }
}

fn ambitious(address: &str) -> Config {
    let config = Config::new(address.parse().unwrap(), 24);
    Config { mtu: 9000, shards: 4, rx_descriptors: 6000, link_megabits: Some(25_000), ..config }
}

#[test]
fn each_driver_gets_the_most_that_it_offers() {
    use Steering::{Rss, Software};
    for (port, expected) in [
        (mlx5(), (9000, 4, Rss, 4096, 1024, true, true)),
        (ice(), (9000, 4, Rss, 4096, 1024, true, false)),
        (ice_in_safe_mode(), (9000, 4, Software, 4096, 1024, false, false)),
        (ena(), (9000, 2, Software, 4096, 512, true, false)),
        (virtio(), (1500, 1, Software, 4096, 1024, false, false)),
        (memif(), (1500, 1, Software, 4096, 1024, false, false)),
    ] {
        let got = Settings::best(&ambitious("10.0.0.1:1"), &port);
        let (rx, tx, offload) = (got.rx_descriptors, got.tx_descriptors, got.tx_checksum_offload);
        assert_eq!((got.mtu, got.queues, got.steering, rx, tx, offload, got.timestamps), expected);
        assert_eq!((got.link_megabits, got.numa_node), (None, port.numa_node));
    }
}

#[test]
fn nothing_unreported_is_asked_for_and_the_fallbacks_end_in_the_plainest() {
    let only_ipv4_rss = Capabilities { rss_udp6: false, has_speed: true, ..ena() };
    for port in [mlx5(), ice(), ice_in_safe_mode(), ena(), only_ipv4_rss, virtio(), memif()] {
        for config in [ambitious("10.0.0.1:1"), ambitious("[fd00::1]:1")] {
            let best = Settings::best(&Config { vlan: Some(7), ..config }, &port);
            let plainer = |tried: &Settings| tried.fallback(Refusal::Other);
            let all: Vec<_> = std::iter::successors(Some(best.clone()), plainer).collect();
            for tried in &all {
                let port_mtu = MtuPlan::new(tried, &port).mtu;
                assert!(tried.vlan_filter.is_some() <= port.vlan_filter);
                assert!(tried.rx_checksum_offload <= port.rx_checksum);
                assert!(tried.tx_checksum_offload <= port.tx_checksum);
                assert!(tried.timestamps <= port.timestamps && tried.fast_free <= port.fast_free);
                assert!(tried.rss <= if tried.ipv6 { port.rss_udp6 } else { port.rss_udp4 });
                assert!(tried.link_megabits.is_some() <= port.has_speed);
                assert!((port.min_mtu..=port.max_mtu).contains(&port_mtu));
                assert!(tried.queues <= port.max_queues);
                assert!(MtuPlan::new(&best, &port).buffer_room() >= port_mtu + 26);
            }
            let last = all.last().unwrap();
            assert_eq!((last.mtu, last.queues, last.steering), (1500, 1, Steering::Software));
            assert!(!last.rss && !last.tx_checksum_offload && last.link_megabits.is_none());
            assert_eq!((last.numa_node, last.vlan_filter), (None, None));
        }
    }
}

#[test]
fn ring_sizes_obey_every_limit() {
    let odd = RingLimits { min: 100, max: 1000, align: 96 };
    for limits in [mlx5().rx_ring, ice().rx_ring, ena().tx_ring, virtio().rx_ring, odd] {
        for wanted in 64..=32768 {
            let size = limits.fit(wanted);
            assert!((limits.min..=limits.max).contains(&size) && size % limits.align == 0);
            assert!(size.is_power_of_two() || limits == odd);
        }
    }
}

#[test]
fn offloads_can_be_declined() {
    let config = Config { checksum_offload: false, timestamps: false, ..ambitious("10.0.0.1:1") };
    let got = Settings::best(&config, &mlx5());
    assert!(!got.rx_checksum_offload && !got.tx_checksum_offload && !got.timestamps);
}

#[test]
fn virtual_drivers_are_sized_by_their_arguments() {
    let config = Config::new("10.0.0.1:1".parse().unwrap(), 24);
    let kind = Kind::of("net_af_packet", "iface=eth0,framecnt=4096,qpairs=3");
    let settings = Settings::best(&config, &Capabilities { kind, max_queues: 3, ..memif() });
    assert_eq!((settings.queues, settings.shard_depth(kind, 1)), (3, 4096));
    assert_eq!(Kind::of("net_memif", "rsize=8"), Kind::Memif { is_client: true, ring: 256 });
}

#[test]
fn a_port_goes_by_name_address_or_number() {
    for wanted in ["0000:3b:00.1", "3B:00.1", "2"] {
        assert!(names_port(wanted, "0000:3b:00.1", 2), "{wanted}");
    }
    assert!(!names_port("3b:00.0", "0000:3b:00.1", 2) && !names_port("net_tap", "net_tap0", 0));
}

fn plan(mtu: u16, port: &Capabilities) -> MtuPlan {
    MtuPlan::new(&Settings::best(&Config { mtu, ..ambitious("10.0.0.1:1") }, port), port)
}

#[test]
fn the_kernels_mtu_is_kept_or_else_raised_and_restored() {
    let af_xdp = Capabilities { kind: Kind::of("net_af_xdp", ""), ..nic(3502, 18, 1, ANY_RING) };
    for (port, found, ours, expected) in [
        (mlx5(), 9000, 1500, (9000, false, None)),
        (mlx5(), 1400, 1400, (1400, false, None)),
        (mlx5(), 1400, 1500, (1500, true, Some(1400))),
        (mlx5(), 1500, 9000, (9000, true, Some(1500))),
        (af_xdp.clone(), 3000, 2000, (2000, false, None)),
        (af_xdp, 1500, 2000, (2000, true, Some(1500))),
    ] {
        let plan = plan(ours, &Capabilities { kernel_mtu: Some(found), ..port });
        assert_eq!((plan.mtu, plan.needs_setting, plan.restore), expected, "{found} to {ours}");
        assert!(plan.buffer_room() >= plan.mtu + 26);
    }
}

#[test]
fn gve_gets_its_networks_whole_mtu_as_far_as_one_buffer_holds_it() {
    assert_eq!([1460, 1500, 8896].map(|mtu| gve(mtu).largest_mtu()), [1460, 1500, 4070]);
    // Later releases report the limit, which is higher in the DQO queue format.
    assert_eq!(Capabilities { max_rx_buffer: Some(16256), ..gve(8896) }.largest_mtu(), 8896);
    for ours in 1500..=9000 {
        let plan = plan(ours, &gve(8896));
        let used_by_driver = (plan.buffer_room() / 2048 * 2048).min(4096);
        assert!(used_by_driver >= plan.mtu + 26, "{ours}");
    }
}

#[test]
fn timestamps_need_a_clock_that_is_known_to_be_the_stamping_one() {
    let ice_25_07 = Capabilities { quirks: Quirks::of("net_ice"), readable_clock: true, ..ice() };
    let mlx5_without_clock = Capabilities { readable_clock: false, ..mlx5() };
    let stamps = |port| Settings::best(&ambitious("10.0.0.1:1"), &port).timestamps;
    assert_eq!([ice_25_07, mlx5_without_clock, mlx5()].map(stamps), [false, false, true]);
}

#[test]
fn rss_hashes_addresses_too_where_the_port_offers_that() {
    let netvsc = Capabilities { rss_ip4: true, ..nic(1500, 18, 8, ANY_RING) };
    let hashes = |config| Settings::best(&config, &netvsc).hashes_addresses(&netvsc);
    assert!(hashes(ambitious("10.0.0.1:1")));
    assert!(!hashes(ambitious("[fd00::1]:1")));
    assert!(!hashes(Config { shards: 1, ..ambitious("10.0.0.1:1") }));
}

#[test]
fn flow_rules_are_tried_only_on_a_driver_known_to_obey_them() {
    let tries = |driver, shards| {
        let port = Capabilities { quirks: Quirks::of(driver), ..ice() };
        Settings::best(&Config { shards, ..ambitious("10.0.0.1:1") }, &port).wants_flows(&port)
    };
    assert!(tries("net_i40e", 4) && !tries("net_i40e", 1) && !tries("net_ice", 4));
}

#[test]
fn a_vlan_is_added_to_the_filter_of_a_port_that_has_one() {
    let filter = |vlan, vlan_filter| {
        let config = Config { vlan, ..ambitious("10.0.0.1:1") };
        Settings::best(&config, &Capabilities { vlan_filter, ..virtio() }).vlan_filter
    };
    assert_eq!(
        [filter(Some(7), true), filter(Some(7), false), filter(None, true)],
        [Some(7), None, None]
    );
}

#[test]
fn a_refusal_with_a_known_cause_costs_only_that_setting() {
    let best = Settings::best(&Config { vlan: Some(7), ..ambitious("10.0.0.1:1") }, &mlx5());
    let on_any_node = Settings { numa_node: None, ..best.clone() };
    assert_eq!(best.fallback(Refusal::NoMemory).as_ref(), Some(&on_any_node));
    assert_eq!(best.fallback(Refusal::Vlan), Some(Settings { vlan_filter: None, ..best }));
    // With no room on any node, the search goes on to settings that need less.
    assert_eq!(on_any_node.fallback(Refusal::NoMemory), on_any_node.fallback(Refusal::Other));
}

#[test]
fn a_fixed_speed_counts_only_if_the_link_shows_it() {
    let fixed =
        Settings::best(&ambitious("10.0.0.1:1"), &Capabilities { has_speed: true, ..mlx5() });
    let ignored = [Some(25_000), Some(100_000), None].map(|real| fixed.speed_was_ignored(real));
    assert_eq!(ignored, [false, true, true]);
    assert!(!Settings { link_megabits: None, ..fixed }.speed_was_ignored(Some(100_000)));
}
