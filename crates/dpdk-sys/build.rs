//! Finds the system's DPDK, compiles the shim against it, and generates the bindings.

use std::path::PathBuf;
use std::process::Command;
use std::{env, panic};

const NO_DPDK: &str = "DPDK 22.11 or later was not found. Install libdpdk-dev and pkg-config \
    (Debian, Ubuntu) or dpdk-devel (Fedora, RHEL), point PKG_CONFIG_PATH at your own libdpdk.pc, \
    or build without the `dpdk` feature.";
const NO_CLANG: &str = "libclang, which reads DPDK's headers, was not found. Install libclang-dev \
    (Debian, Ubuntu) or clang-devel (Fedora, RHEL), or set LIBCLANG_PATH.";

/// Only calls whose signatures hold no DPDK structure, since those change between releases.
const FUNCTIONS: &str = "rondo_.*|rte_(eal_init|version|strerror|dev_probe|mempool_in_use_count|\
    pktmbuf_pool_create|log_(register|get_level|set_level))|rte_eth_(find_next|\
    find_next_owned_by|dev_(start|stop|close|set_mtu|vlan_filter)|\
    allmulticast_enable|promiscuous_(enable|disable|get))";

fn main() {
    println!("cargo::rerun-if-changed=shim");
    if let Err(message) = build() {
        println!("cargo::error={}", message.replace('\n', " "));
    }
}

fn build() -> Result<(), String> {
    // Linked as shared libraries, DPDK loads every driver from its plug-in folder at start-up.
    // Static drivers would need `--whole-archive`, which Cargo does not pass on to dependents.
    let mut search = pkg_config::Config::new();
    search.atleast_version("22.11").statik(false);
    search.cargo_metadata(false).probe("libdpdk").map_err(|_| NO_DPDK)?;
    let flags = compiler_flags().ok_or(NO_DPDK)?;

    cc::Build::new()
        .files(["shim/burst.c", "shim/control.c"])
        .flags(&flags)
        .define("_GNU_SOURCE", None)
        // For `rte_eth_read_clock` and the interrupt handle's accessors.
        .define("ALLOW_EXPERIMENTAL_API", None)
        .define("ALLOW_INTERNAL_API", None)
        .opt_level(3)
        .try_compile("rondo_dpdk_shim")
        .map_err(|error| format!("the shim does not compile against this DPDK: {error}"))?;
    // The linker wants DPDK's libraries after the shim that uses them.
    search.cargo_metadata(true).probe("libdpdk").map_err(|_| NO_DPDK)?;

    panic::set_hook(Box::new(|_| {}));
    panic::catch_unwind(bindgen::clang_version).map_err(|_| NO_CLANG)?;
    drop(panic::take_hook());

    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    bindgen::builder()
        .header("shim/shim.h")
        .clang_args(&flags)
        .allowlist_function(FUNCTIONS)
        .allowlist_item("(rondo|RONDO)_.*")
        .allowlist_var("RTE_(MAX_ETHPORTS|ETH_DEV_NO_OWNER|PKTMBUF_HEADROOM|LOG_CRIT)")
        .allowlist_recursively(false)
        .layout_tests(false)
        .derive_default(true)
        .generate_comments(false)
        .use_core()
        .generate()
        .map_err(|error| format!("DPDK's headers cannot be read: {error}"))?
        .write_to_file(out.join("bindings.rs"))
        .map_err(|error| format!("the bindings cannot be written: {error}"))
}

/// The `pkg-config` crate drops `-include` and `-march`, which DPDK's headers need.
fn compiler_flags() -> Option<Vec<String>> {
    let program = env::var_os("PKG_CONFIG").unwrap_or_else(|| "pkg-config".into());
    let output = Command::new(program).args(["--cflags", "libdpdk"]).output().ok()?;
    shlex::split(str::from_utf8(&output.stdout).ok()?).filter(|_| output.status.success())
}
