//! Connecting a memif client to its server.

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rondo_dpdk_sys as sys;

use super::gate;

const LONGEST_SETTLING: Duration = Duration::from_secs(1);

/// Remembers the socket of the last attempt. The driver's `connect` blocks once the server has two
/// attempts waiting, so no new one is made while that socket is open.
///
/// It lives behind the control lock, so `&mut self` stands for holding that.
#[derive(Default)]
pub(super) struct Dialler(Option<PathBuf>);

impl Dialler {
    /// Waits for the server to take up or turn down the last attempt. A server that finds the socket
    /// closed when it accepts leaves its own closed one registered, and DPDK then aborts its process.
    pub(super) fn settle(&self, port: u16) {
        let start = Instant::now();
        while self.is_waiting(port) && start.elapsed() < LONGEST_SETTLING {
            thread::sleep(Duration::from_micros(200));
        }
    }

    fn is_waiting(&self, port: u16) -> bool {
        !is_up(port) && self.0.as_ref().is_some_and(|last| control_sockets().contains(last))
    }

    /// Dials by restarting the port, which stays stopped if there is no server. `is_started` is told
    /// which it is before any burst can run.
    pub(super) fn dial(&mut self, port: u16, is_started: &AtomicBool) {
        if is_up(port) || self.is_waiting(port) {
            return;
        }
        let (_alone, before) = (gate::shut(), control_sockets());
        // SAFETY: control calls, under the lock, with every burst shut out; the name is static.
        unsafe {
            // Finding no server is not worth a log line.
            let log = sys::rte_log_register(c"pmd.net.memif".as_ptr()).cast_unsigned();
            let level = sys::rte_log_get_level(log).cast_unsigned();
            sys::rte_log_set_level(log, sys::RTE_LOG_CRIT);
            sys::rte_eth_dev_stop(port);
            is_started.store(sys::rte_eth_dev_start(port) == 0, Ordering::Relaxed);
            sys::rte_log_set_level(log, level);
        }
        self.0 = control_sockets().into_iter().find(|socket| !before.contains(socket));
    }
}

fn is_up(port: u16) -> bool {
    // SAFETY: DPDK checks the number, and the integer is writable.
    unsafe { sys::rondo_port_link(port, &mut 0) }
}

/// The names, such as `socket:[42]`, of this process's sockets of the type that memif uses.
fn control_sockets() -> Vec<PathBuf> {
    let name_if_control = |entry: fs::DirEntry| {
        let fd = entry.file_name().to_str()?.parse().ok()?;
        let (mut kind, mut len): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
        // SAFETY: `kind` has `len` writable bytes, and asking changes no descriptor.
        unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_TYPE, (&raw mut kind).cast(), &mut len)
        };
        (kind == libc::SOCK_SEQPACKET).then(|| fs::read_link(entry.path()).ok())?
    };
    fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(name_if_control)
        .collect()
}
