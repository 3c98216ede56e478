//! Cores, signals, and what a process costs.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::units::Size;

/// The cores that the calling thread may run on.
pub(crate) fn allowed_cores() -> Vec<usize> {
    let Ok(set) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect()
}

/// Confines the calling thread, and any that it starts from now on, to one of the allowed cores.
pub(crate) fn pin(core: usize) -> anyhow::Result<()> {
    let mut set = CpuSet::new();
    set.set(core);
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on core {core}"))
}

/// A flag that SIGINT or SIGTERM raises. A second signal ends the process.
pub(crate) fn interruption() -> anyhow::Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))?;
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}

/// A flag that SIGHUP raises.
pub(crate) fn hang_up() -> anyhow::Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    signal_hook::flag::register(SIGHUP, Arc::clone(&flag))?;
    Ok(flag)
}

/// Has the kernel kill this process when its parent dies, by whatever cause.
pub(crate) fn die_with(parent: i32) -> anyhow::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    anyhow::ensure!(rustix::process::getppid() == Pid::from_raw(parent), "the parent has gone");
    Ok(())
}

/// Whether the process could now allocate so much more. Failing later would abort it.
pub(crate) fn has_memory_for(bytes: usize) -> bool {
    const HEADROOM: usize = 16 << 20;
    let mut trial = Vec::<u8>::new();
    let has_memory = trial.try_reserve_exact(bytes.saturating_add(HEADROOM)).is_ok();
    // The compiler may otherwise leave out an allocation that nothing uses.
    std::hint::black_box(&mut trial);
    // Freeing a large block makes glibc put later ones of that size on its heap, where a table that
    // grows is copied and leaves holes. Thousands of sessions would take twice the memory.
    trial.shrink_to(1);
    has_memory
}

/// Fails with a message that names `what` needs the memory, unless it can be had.
pub(crate) fn ensure_memory_for(bytes: u64, what: &str) -> anyhow::Result<()> {
    anyhow::ensure!(
        usize::try_from(bytes).is_ok_and(has_memory_for),
        "there is not enough memory for {what}, which takes {}: choose a smaller size, or raise `ulimit -v`",
        Size::from_bytes(bytes),
    );
    Ok(())
}

/// The most memory that the process has had resident.
pub(crate) fn peak_memory_bytes(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// How long the threads of the process have run, together.
pub(crate) fn cpu_time(process: u32) -> Option<Duration> {
    let thread_time = |thread: std::io::Result<fs::DirEntry>| {
        let figures = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        Some(Duration::from_nanos(figures.split(' ').next()?.parse().ok()?))
    };
    fs::read_dir(format!("/proc/{process}/task")).ok()?.map(thread_time).sum()
}
