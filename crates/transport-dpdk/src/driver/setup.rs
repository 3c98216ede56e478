//! Configuring, starting and stopping a port.
//!
//! A [`Slot`] lives behind the control lock, so borrowing one stands for holding that.

use std::ffi::c_int;

use rondo_dpdk_sys as sys;

use super::device::Slot;
use super::eal::check;
use super::{Pool, PortInfo, gate};
use crate::negotiate::{Kind, MtuPlan, Refusal, RingEvidence};
use crate::{OpenError, Settings};

/// Starts the port with `settings`, or with the first of their fallbacks that it accepts. Returns
/// what it then runs with.
pub(super) fn start(
    slot: &mut Slot,
    info: &PortInfo,
    mut settings: Settings,
    pool: Pool,
) -> Result<Settings, OpenError> {
    let port = &info.capabilities;
    let _alone = port.kind.is_memif().then(gate::shut);
    let buffers_taken = loop {
        let in_use_before = pool.in_use();
        let Err((refusal, error)) = try_start(slot, info, &settings, pool) else {
            break pool.in_use().saturating_sub(in_use_before) / u32::from(settings.queues);
        };
        restore_mtu(slot, info, &settings);
        let Some(plainer) = settings.fallback(refusal) else { return Err(error) };
        tracing::warn!(%error, "trying plainer settings");
        settings = plainer;
    };
    if port.kind == Kind::Nic {
        // SAFETY: a control call, under the lock.
        let reported =
            Some(unsafe { sys::rondo_rx_ring_size(info.number) }).filter(|&size| size != 0);
        slot.buffers_per_ring = slot.buffers_per_ring.max(buffers_taken);
        let seen = RingEvidence { reported, buffers_taken: slot.buffers_per_ring };
        settings.rx_descriptors = port.quirks.rx_ring.real_size(settings.rx_descriptors, seen);
    }
    Ok(settings)
}

/// Stops a port on which no burst can run, and undoes what would outlast that.
pub(super) fn stop(slot: &mut Slot, info: &PortInfo, settings: &Settings) {
    // SAFETY: control calls, under the lock.
    unsafe {
        if let Some(vlan) = settings.vlan_filter {
            sys::rte_eth_dev_vlan_filter(info.number, vlan, 0);
        }
        sys::rte_eth_dev_stop(info.number);
    }
    restore_mtu(slot, info, settings);
}

fn try_start(
    slot: &mut Slot,
    info: &PortInfo,
    settings: &Settings,
    pool: Pool,
) -> Result<(), (Refusal, OpenError)> {
    let (number, port) = (info.number, &info.capabilities);
    let step = |name, code: c_int| {
        let refusal = if code == -libc::ENOMEM { Refusal::NoMemory } else { Refusal::Other };
        check(code).map_err(|cause| (refusal, info.failed(name, cause)))
    };
    let plan = MtuPlan::new(settings, port);
    // `net_af_xdp` cannot set a queue up twice.
    let configuration = (settings.clone(), plan.mtu);
    if slot.configured.take().as_ref() != Some(&configuration) {
        let setup = sys::rondo_port_setup {
            speed: settings.link_megabits.unwrap_or(0),
            numa_node: settings.numa_node.map_or(-1, i32::from),
            mtu: plan.mtu,
            queues: settings.queues,
            rx_ring: settings.rx_descriptors,
            tx_ring: settings.tx_descriptors,
            rx_checksum: settings.rx_checksum_offload,
            tx_checksum: settings.tx_checksum_offload,
            timestamps: settings.timestamps && port.timestamps,
            fast_free: settings.fast_free,
            rss_udp4: settings.rss && !settings.ipv6,
            rss_udp6: settings.rss && settings.ipv6,
        };
        let options = sys::rondo_rx_options {
            vlan_filter: settings.vlan_filter.is_some(),
            rss_ip4: settings.hashes_addresses(port) && !settings.ipv6,
            rss_ip6: settings.hashes_addresses(port) && settings.ipv6,
        };
        // SAFETY: a control call, under the lock, on a stopped port.
        step("configure", unsafe {
            sys::rondo_port_setup_with(number, &setup, options, pool.raw())
        })?;
    }
    if plan.needs_setting {
        // SAFETY: as above.
        match unsafe { sys::rte_eth_dev_set_mtu(number, plan.mtu) } {
            code if code == -libc::ENOTSUP => {}
            code => step("set the MTU of", code)?,
        }
    }
    // A memif client starts by dialling, which may take several tries.
    if !matches!(port.kind, Kind::Memif { is_client: true, .. }) {
        // SAFETY: as above.
        step("start", unsafe { sys::rte_eth_dev_start(number) })?;
    }
    if let Some(vlan) = settings.vlan_filter
        // SAFETY: a control call, under the lock.
        && let Err(cause) = check(unsafe { sys::rte_eth_dev_vlan_filter(number, vlan, 1) })
    {
        // SAFETY: a control call, under the lock. No queue has been handed out yet.
        unsafe { sys::rte_eth_dev_stop(number) };
        return Err((Refusal::Vlan, info.failed("add the VLAN to", cause)));
    }
    slot.configured = Some(configuration);
    Ok(())
}

/// Gives the kernel's interface the MTU that it had, if these settings changed it.
fn restore_mtu(_locked: &mut Slot, info: &PortInfo, settings: &Settings) {
    let Some(found) = MtuPlan::new(settings, &info.capabilities).restore else { return };
    let mut now = sys::rondo_rx_info::default();
    // SAFETY: a control call, under the lock; `now` is writable.
    if unsafe { sys::rondo_rx_info(info.number, &mut now) } == 0 && now.kernel_mtu == found.into() {
        // The port was refused before it changed the MTU.
        return;
    }
    // SAFETY: a control call, under the lock, on a stopped port.
    if let Err(cause) = check(unsafe { sys::rte_eth_dev_set_mtu(info.number, found) }) {
        let port = &info.name;
        tracing::warn!(
            port,
            cause,
            "could not set the kernel's interface back to an MTU of {found}"
        );
    }
}
