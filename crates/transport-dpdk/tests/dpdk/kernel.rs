//! The drivers that lead into the kernel, with its own stack as the peer. Each test has an
//! interface and a subnet of its own.

use std::net::{SocketAddr, UdpSocket};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use rondo_transport::steering::{ANY_SHARD, SOURCE_SHARD_OFFSET};
use rondo_transport::{Nanos, Priority, Receive, Report, Transmit, Transport, Trouble};
use rondo_transport_dpdk::{Config, DpdkTransport, Port, Steering};

use crate::support::*;

#[track_caller]
fn run(script: &str) {
    static STARTED_EMPTY: LazyLock<bool> = LazyLock::new(|| {
        Command::new("ip").args(["-oneline", "address"]).output().unwrap().stdout.is_empty()
    });
    assert!(*STARTED_EMPTY, "run these tests in a new network namespace, with `unshare --net`");
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// As [`is_in_fresh_process`], in a new network namespace.
fn is_in_fresh_namespace(test: &str) -> bool {
    let mut unshare = Command::new("unshare");
    unshare.arg("--net").arg(std::env::current_exe().unwrap());
    is_run_by(unshare, test)
}

/// A veth whose end `{name}k` is the kernel's and has `address`, while `{name}d` is left to DPDK.
fn veth(name: &str, address: &str, mtu: u16) {
    let nodad = if address.contains(':') { "nodad" } else { "" };
    run(&format!(
        "ip link add {name}k mtu {mtu} type veth peer name {name}d mtu {mtu}
         ethtool -K {name}k tx off
         ip link set {name}d arp off addrgenmode none up
         ip address add {address} dev {name}k {nodad}
         ip link set {name}k up"
    ));
}

fn af_packet(name: &str, arguments: &str, address: &str) -> Config {
    attach(&format!("net_af_packet_{name}"), &format!("iface={name}d{arguments}"), address)
}

fn socket(ip: &str) -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind((ip, 0)).unwrap();
    socket.set_nonblocking(true).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// Datagrams of several sizes go each way, so each side checks the other's headers and checksums.
#[track_caller]
fn converse(transport: &mut DpdkTransport, ip: &str, largest: usize) {
    let (socket, address) = socket(ip);
    for len in [1, 17, 100, largest - 1, largest] {
        let bytes: Vec<u8> = (0..len).map(|at| (at * 7 + len) as u8).collect();
        until("the kernel's datagram arrives", || {
            let _refused_while_down = socket.send_to(&bytes, transport.local_addr());
            poll(transport).contains(&bytes)
        });
        until("the kernel takes ours", || {
            let _pending_at_first = queue(transport, address, Priority::NORMAL, &bytes);
            poll(transport);
            let mut buffer = [0; 9000];
            std::iter::from_fn(|| {
                socket.recv_from(&mut buffer).ok().map(|(len, from)| (buffer[..len].to_vec(), from))
            })
            .any(|heard| heard == (bytes.clone(), transport.local_addr()))
        });
    }
    assert_eq!(transport.counters().rx_bad_checksum, 0);
}

#[track_caller]
fn ping(transport: &mut DpdkTransport) {
    let script = format!("ping -c 1 -s 333 -w 20 {}", transport.local_addr().ip());
    let pinging = thread::spawn(move || run(&script));
    while !pinging.is_finished() {
        transport.wait(Nanos::from_millis(1));
        poll(transport);
    }
    pinging.join().unwrap();
}

#[test]
fn af_packet_carries_ipv4_and_survives_link_flaps() {
    veth("flap", "10.1.0.2/24", 1500);
    let mut transport = open(&af_packet("flap", "", "10.1.0.1:7000"));
    ping(&mut transport);
    converse(&mut transport, "10.1.0.2", 1472);
    for end in ["flapk", "flapd"] {
        run(&format!("ip link set {end} down"));
        for _ in 0..2000 {
            let _may_be_full =
                queue(&mut transport, "10.1.0.2:9".parse().unwrap(), Priority::NORMAL, b"lost");
            poll(&mut transport);
        }
        run(&format!("ip link set {end} up"));
        converse(&mut transport, "10.1.0.2", 1472);
    }
}

#[test]
fn af_packet_carries_ipv6() {
    veth("six", "fd00:2::2/64", 1500);
    let mut transport = open(&af_packet("six", "", "[fd00:2::1]:7000"));
    converse(&mut transport, "fd00:2::2", 1452);
    ping(&mut transport);
}

#[test]
fn a_peer_outside_the_subnet_is_reached_through_the_gateway() {
    veth("gate", "10.3.0.254/24", 1500);
    // The kernel answers ARP only for the interface's own address, so a direct question would fail.
    run("ip link set lo up; ip address add 10.3.9.9/32 dev lo
         echo 1 > /proc/sys/net/ipv4/conf/gatek/arp_ignore
         echo 2 > /proc/sys/net/ipv4/conf/gatek/arp_announce");
    let mut config = af_packet("gate", "", "10.3.0.1:7000");
    config.gateway = "10.3.0.254".parse().ok();
    converse(&mut open(&config), "10.3.9.9", 1472);
}

#[test]
fn tags_cross_a_veth_and_other_vlans_are_ignored() {
    run("ip link add tagk type veth peer name tagd; ip link set tagk up; ip link set tagd up");
    let mut ours = af_packet("tag", "", "10.4.0.1:7000");
    let mut theirs = attach("net_af_packet_tagk", "iface=tagk", "10.4.0.2:7000");
    (ours.vlan, theirs.vlan) = (Some(5), Some(6));
    let (mut transport, mut stranger) = (open(&ours), open(&theirs));
    until("questions on the other VLAN are seen and not answered", || {
        assert!(queue(&mut stranger, transport.local_addr(), Priority::NORMAL, b"x").is_err());
        poll(&mut stranger);
        poll(&mut transport);
        transport.counters().rx_not_ours > 5
    });
    drop(stranger);
    theirs.vlan = Some(5);
    reach(&mut open(&theirs), &mut transport, 1);
}

#[test]
fn a_wrong_checksum_is_dropped_and_counted() {
    veth("sum", "10.5.0.2/24", 1500);
    let mut transport = open(&af_packet("sum", "", "10.5.0.1:7000"));
    converse(&mut transport, "10.5.0.2", 1472);
    run("ethtool -K sumk tx on");
    socket("10.5.0.2").0.send_to(b"unfinished", transport.local_addr()).unwrap();
    until("it is counted", || {
        assert!(!poll(&mut transport).contains(&b"unfinished".to_vec()));
        transport.counters().rx_bad_checksum == 1
    });
}

#[test]
fn several_queues_hand_datagrams_to_their_shards() {
    veth("many", "10.6.0.2/24", 1500);
    let mut config = af_packet("many", ",qpairs=2", "10.6.0.1:7000");
    config.shards = 2;
    let port = Port::open(&eal(), &config).unwrap();
    assert_eq!((port.settings().queues, port.settings().steering), (2, Steering::Software));
    let mut shards = [0, 1].map(|shard| port.transport(shard).unwrap());
    let mut unnamed = [0; 2];
    // Each socket's port hashes to one queue or the other.
    for tag in 0..32 {
        let (socket, mut heard) = (socket("10.6.0.2").0, [vec![], vec![]]);
        for shard in [0, 1, ANY_SHARD, ANY_SHARD] {
            socket.send_to(&note(shard, tag), port.local_addr()).unwrap();
        }
        until("all four arrive", || {
            [0, 1].into_iter().for_each(|shard| heard[shard].extend(poll(&mut shards[shard])));
            heard[0].len() + heard[1].len() == 4
        });
        for shard in [0, 1] {
            assert!(heard[shard].contains(&note(shard as u8, tag)) && heard[shard].len() != 2);
            unnamed[shard] += heard[shard].len() - 1;
        }
    }
    assert!(unnamed[0] > 0 && unnamed[1] > 0, "{unnamed:?}");
    // With its neighbour gone, a shard serves both queues.
    let [mut left, gone] = shards;
    drop(gone);
    (0..8).for_each(|_| converse(&mut left, "10.6.0.2", 1472));
}

#[test]
fn af_xdp_carries_datagrams_and_reopens() {
    veth("xdp", "10.7.0.2/24", 1500);
    let config = attach("net_af_xdp0", "iface=xdpd", "10.7.0.1:7000");
    converse(&mut open(&config), "10.7.0.2", 1472);
    ping(&mut open(&config));
}

#[test]
fn the_kernels_mtu_is_restored_and_never_lowered() {
    if !is_in_fresh_namespace("kernel::the_kernels_mtu_is_restored_and_never_lowered") {
        return;
    }
    veth("mtu", "10.21.0.2/24", 1500);
    let kernel_has = |mtu| run(&format!("ip link show mtud | grep 'mtu {mtu} '"));
    let mut config = attach("net_af_xdp_mtu", "iface=mtud", "10.21.0.1:7000");
    config.mtu = 1700;
    for (found, while_open) in [(1500, 1700), (1500, 1700), (1750, 1750)] {
        run(&format!("ip link set mtud mtu {found}"));
        let transport = open(&config);
        kernel_has(while_open);
        drop(transport);
        kernel_has(found);
    }
}

/// tap lists several speeds, and has none.
#[test]
fn a_fixed_speed_that_the_driver_ignores_is_not_reported() {
    if !is_in_fresh_namespace("kernel::a_fixed_speed_that_the_driver_ignores_is_not_reported") {
        return;
    }
    run("test -c /dev/net/tun");
    let mut config = attach("net_tap_speed", "iface=speed", "10.22.0.1:7000");
    config.link_megabits = Some(1000);
    assert_eq!(open(&config).port().settings().link_megabits, None);
}

#[test]
fn tap_offloads_checksums() {
    run("test -c /dev/net/tun");
    for (name, own, kernel, prefix, largest) in [
        ("tap4", "10.8.0.1:7000", "10.8.0.2", "24", 1472),
        ("tap6", "[fd00:8::1]:7000", "fd00:8::2", "64 nodad", 1452),
    ] {
        let mut transport = open(&attach(&format!("net_{name}"), &format!("iface={name}"), own));
        let settings = transport.port().settings();
        assert!(settings.tx_checksum_offload && settings.rx_checksum_offload);
        run(&format!("ip address add dev {name} {kernel}/{prefix}"));
        converse(&mut transport, kernel, largest);
    }
}

#[test]
fn pcap_carries_jumbo_frames_and_gives_timestamps() {
    veth("cap", "10.9.0.2/24", 9000);
    let mut config = attach("net_pcap0", "iface=capd,phy_mac=1", "10.9.0.1:7000");
    config.mtu = 9000;
    let mut transport = open(&config);
    converse(&mut transport, "10.9.0.2", 8972);

    let (socket, _) = socket("10.9.0.2");
    // Conversion allows for noise, and refuses when a reading of the clocks was interrupted.
    let slack = Nanos::from_millis(1);
    until("a timestamp shows when its datagram arrived, not when it was read", || {
        let before = transport.split().1.now();
        socket.send_to(b"timed", transport.local_addr()).unwrap();
        let (after, mut stamp) = (transport.split().1.now(), None);
        thread::sleep((slack * 30).into());
        while !transport.split().0.receive(|datagram| stamp = datagram.timestamp) {}
        stamp.is_some_and(|stamp| (before - slack..after + slack).contains(&stamp))
    });
}

#[test]
fn ecn_is_sent_on_request_and_marks_are_seen() {
    veth("ecn", "10.31.0.2/24", 1500);
    let mut transport = open(&af_packet("ecn", "", "10.31.0.1:7000"));
    let (socket, address) = socket("10.31.0.2");
    converse(&mut transport, "10.31.0.2", 1472);
    // The kernel takes only a datagram whose first byte says whether it is ECN-capable. It marks
    // those of its own that start with 3.
    run("nft 'table ip ecn_test { chain input { type filter hook input priority 0; \
         ip ecn ect0 @th,64,8 2 accept; ip ecn not-ect @th,64,8 0 accept; ip saddr 10.31.0.1 drop; }; \
         chain output { type filter hook output priority 0; \
         ip daddr 10.31.0.1 @th,64,8 3 ip ecn set ce; }; }'");
    let mut route = transport.split().1.route(address, None).unwrap();
    for (is_capable, level, field) in [(true, 0, 2), (true, 1, 0), (false, 0, 0)] {
        let tx = transport.split().1;
        tx.set_ecn(&mut route, is_capable);
        let write = |buffer: &mut [u8]| {
            buffer[0] = field;
            1
        };
        tx.send(&mut route, Priority::from_level(level), write).unwrap();
        until("it passes the filter", || {
            poll(&mut transport).is_empty() && socket.recv(&mut [0]).is_ok()
        });
    }
    for field in [3, 0] {
        socket.send_to(&[field], transport.local_addr()).unwrap();
        let mut is_marked = None;
        until("it arrives", || {
            transport.split().0.receive(|datagram| is_marked = Some(datagram.is_marked));
            is_marked.is_some()
        });
        assert_eq!(is_marked, Some(field == 3));
    }
}

#[test]
fn each_priority_carries_its_dscp() {
    veth("dscp", "10.10.0.2/24", 1500);
    let config = af_packet("dscp", "", "10.10.0.1:7000");
    let (mut transport, (socket, address)) = (open(&config), socket("10.10.0.2"));
    converse(&mut transport, "10.10.0.2", 1472);
    // Only a datagram whose DSCP is that of its first byte gets in.
    let rule = |level| {
        let dscp = config.dscp.dscp(Priority::from_level(level));
        format!("ip dscp {dscp} @th,64,8 {level} accept;")
    };
    let rules: String = (0..5).map(rule).collect();
    run(&format!(
        "nft 'table ip dscp_test {{ chain input {{ type filter hook input priority 0; \
         {rules} ip saddr 10.10.0.1 drop; }}; }}'"
    ));
    queue(&mut transport, address, Priority::NORMAL, &[4, 4]).unwrap();
    for level in 0..5 {
        queue(&mut transport, address, Priority::from_level(level), &[level]).unwrap();
        let mut buffer = [0; 8];
        until("it passes the filter", || {
            poll(&mut transport).is_empty() && socket.peek(&mut buffer).is_ok()
        });
        assert_eq!((socket.recv(&mut buffer).unwrap(), buffer[0]), (1, level));
    }
}

#[test]
fn icmp_errors_about_our_datagrams_are_reported() {
    if !is_in_fresh_namespace("kernel::icmp_errors_about_our_datagrams_are_reported") {
        return;
    }
    // The kernel is a router with one narrow link, besides being a host.
    run("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
         ip link add narrow mtu 1300 type veth peer name beyond mtu 1300
         ip link set narrow up; ip link set beyond up");
    for (name, own, kernel, prefix, routed, unknown, headers) in [
        ("icmp", "10.1.0.1:7000", "10.1.0.2", 24, "10.2.0.1", "10.3.0.1", 28),
        ("icmpsix", "[fd00:1::1]:7000", "fd00:1::2", 64, "fd00:2::1", "fd00:3::1", 48),
    ] {
        veth(name, &format!("{kernel}/{prefix}"), 1500);
        // The kernel would forward what arrives on the port's end, which then arrives again.
        run(&format!(
            "sysctl -qw net.ipv6.conf.{name}d.disable_ipv6=1; ip route add {routed} dev narrow"
        ));
        let mut config = af_packet(name, "", own);
        config.gateway = kernel.parse().ok();
        let mut transport = open(&config);
        for (ip, trouble) in [
            (kernel, Trouble::PortClosed),
            (routed, Trouble::TooBig(1300 - headers)),
            (unknown, Trouble::NoRoute),
        ] {
            let (peer, mut bytes) = (SocketAddr::new(ip.parse().unwrap(), 9), [8; 1400]);
            bytes[SOURCE_SHARD_OFFSET] = 0;
            until("the datagram is taken", || {
                poll(&mut transport);
                queue(&mut transport, peer, Priority::NORMAL, &bytes).is_ok()
            });
            let mut report = None;
            until("the error is reported", || {
                poll(&mut transport);
                report = transport.take_report();
                report.is_some()
            });
            assert_eq!(report, Report::new(peer, trouble, &bytes));
        }
    }
}
