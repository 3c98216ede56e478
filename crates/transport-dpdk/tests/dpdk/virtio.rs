//! DPDK's virtio driver, with `net_vhost` in the place of a hypervisor.

use std::time::Duration;
use std::{env, fs, process};

use rondo_transport::Transport;

use crate::support::*;

/// virtio accepts any ring size, and keeps to the host's.
#[test]
fn credit_fits_the_ring_that_the_host_chose() {
    if !is_in_fresh_process("virtio::credit_fits_the_ring_that_the_host_chose") {
        return;
    }
    for ring in [128, 512] {
        let socket = env::temp_dir().join(format!("rondo-test-{}-vhost{ring}", process::id()));
        let path = socket.display();
        let mut config = attach(&format!("net_vhost{ring}"), &format!("iface={path}"), SERVER);
        // Its link comes up only with the guest.
        config.link_wait = Duration::ZERO;
        let mut host = open(&config);
        let arguments = format!("path={path},queue_size={ring}");
        let config = attach(&format!("net_virtio_user{ring}"), &arguments, CLIENT);
        fs::remove_file(&socket).unwrap();
        // A second opening finds the ring already filled.
        for opening in 0..2 {
            let mut guest = open(&config);
            assert_eq!(guest.port().settings().rx_descriptors, ring);
            assert_eq!(guest.limits().receive_datagrams, u32::from(ring) / 4 * 3);
            reach(&mut host, &mut guest, opening);
        }
    }
}
