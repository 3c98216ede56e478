use rondo_transport::{Faults, Faulty, Nanos, conformance};
use rondo_transport_udp::{UdpConfig, UdpTransport};

use crate::{V4, bind_with, loopbacks};

/// Small buffers keep the floods short.
fn pair(address: &str, set: impl Fn(&mut UdpConfig)) -> [UdpTransport; 2] {
    [(); 2].map(|()| {
        bind_with(address, |config| {
            config.receive_buffer = 512 << 10;
            set(config);
        })
    })
}

fn conforms(address: &str, set: impl Fn(&mut UdpConfig)) {
    let [mut a, mut b] = pair(address, set);
    conformance::run(&mut a, &mut b, conformance::sleep);
}

#[test]
fn by_default() {
    loopbacks().for_each(|address| conforms(address, |_| {}));
}

#[test]
fn with_the_fill_lane() {
    loopbacks().for_each(|address| conforms(address, |config| config.fill = true));
}

#[test]
fn with_nothing_optional() {
    conforms(V4, |c| {
        (c.gso, c.gro, c.timestamps, c.connect_busy_peer) = (false, false, false, false)
    });
}

#[test]
fn with_batches_that_the_kernel_cuts_apart() {
    conforms(V4, |config| config.gro = false);
}

#[test]
fn with_jumbo_frames() {
    conforms(V4, |config| (config.mtu, config.gso) = (9000, false));
}

#[test]
fn under_injected_delay() {
    let mut faults = Faults::default();
    faults.delay = Nanos::from_micros(500);
    let [mut a, mut b] = pair(V4, |_| {}).map(|end| Faulty::new(end, faults).unwrap());
    conformance::run(&mut a, &mut b, conformance::sleep);
}
