//! Prints the version of the DPDK that the program is linked to.

use std::ffi::CStr;

fn main() {
    // SAFETY: DPDK returns a static string, and needs no start-up for it.
    let version = unsafe { CStr::from_ptr(rondo_dpdk_sys::rte_version()) };
    println!("{}", version.to_string_lossy());
}
