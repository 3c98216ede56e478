//! Starting DPDK, and opening ports.

use std::fs;
use std::time::Duration;

use rondo_transport_dpdk::{Eal, EalError, OpenError, Port};

use crate::support::*;

#[test]
fn starting_keeps_the_affinity() {
    if is_in_fresh_process("opening::starting_keeps_the_affinity") {
        let affinity = || {
            let status = fs::read_to_string("/proc/thread-self/status").unwrap();
            status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
        };
        let before = affinity();
        let config = rondo_transport_dpdk::Config::new(SERVER.parse().unwrap(), 24);
        assert_eq!(Port::open(&eal(), &config).err(), Some(OpenError::NoPorts));
        assert_eq!(affinity(), before);
    }
}

#[test]
fn a_word_that_is_no_option_is_refused() {
    if is_in_fresh_process("opening::a_word_that_is_no_option_is_refused") {
        let error = Eal::init("--no-huge --no-pci vdev=net_ring0").unwrap_err().to_string();
        assert!(error.contains("not an EAL option") && error.contains("vdev=net_ring0"), "{error}");
    }
}

#[test]
fn dpdk_starts_once() {
    let eal = eal();
    assert!(matches!(Eal::init("-l 0"), Err(EalError::AlreadyRunning(_))));
    assert!(matches!(Eal::init("--vdev='x"), Err(EalError::Syntax(_))));
    assert!(matches!(eal.attach("net_no_such_driver0"), Err(EalError::Attach { .. })));
}

#[test]
fn a_wrong_port_lists_the_ports_there_are() {
    let mut config = attach("net_null_a", "", SERVER);
    attach("net_null_b", "", SERVER);
    for wanted in [Some("0000:3b:00.0".to_owned()), None] {
        config.port = wanted;
        let error = Port::open(&eal(), &config).unwrap_err().to_string();
        assert!(error.contains("net_null_a (net_null)") && error.contains("net_null_b"), "{error}");
    }
}

#[test]
fn a_port_that_another_drives_is_not_listed() {
    if is_in_fresh_process("opening::a_port_that_another_drives_is_not_listed") {
        let eal = Eal::init("--no-huge --no-pci --vdev='net_failsafe0,dev(net_null0)'").unwrap();
        let names: Vec<_> = eal.ports().into_iter().map(|port| port.name).collect();
        assert_eq!(names, ["net_failsafe0"]);
    }
}

#[test]
fn a_port_and_a_shard_have_one_owner_at_a_time() {
    let mut config = memif("owner", "server", SERVER);
    config.mtu = 9000;
    let port = Port::open(&eal(), &config).unwrap();
    assert_eq!(port.settings().mtu, 1500, "memif takes no more");
    assert!(matches!(Port::open(&eal(), &config), Err(OpenError::PortBusy(_))));
    let transport = port.transport(0).unwrap();
    assert_eq!(port.transport(0).err(), Some(OpenError::ShardBusy(0)));
    assert!(matches!(port.transport(1), Err(OpenError::OutOfRange { max: 0, .. })));
    drop((port, transport));
    for shards in (1..=2).cycle().take(1000) {
        config.shards = shards;
        let port = Port::open(&eal(), &config).unwrap();
        poll(&mut port.transport(shards - 1).unwrap());
        assert_eq!(port.mbufs_in_use(), 0);
    }
}

#[test]
fn a_memif_client_with_no_server_says_so() {
    let mut config = memif("alone", "client", CLIENT);
    config.link_wait = Duration::from_millis(20);
    assert!(matches!(Port::open(&eal(), &config), Err(OpenError::NoMemifServer(_))));
}
