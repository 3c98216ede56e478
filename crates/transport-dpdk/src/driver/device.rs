//! Configuring, starting and stopping a port.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rondo_dpdk_sys as sys;
use rondo_transport::steering::SHARD_OFFSET;

use super::dial::Dialler;
use super::eal::{Control, PORTS, check};
use super::gate::{self, Pass};
use super::queue::Queue;
use super::{Eal, Pool, PortInfo, RxQueue, TimestampField, TxQueue};
use crate::negotiate::Kind;
use crate::{Config, OpenError, Settings, Steering};

/// What is kept of a port between one opening and the next. Closing it would remove it from DPDK,
/// so until the process exits it is only stopped.
#[derive(Default)]
pub(super) struct Slot {
    is_open: bool,
    is_memif: bool,
    dialler: Dialler,
    pool: Option<Pool>,
    configured: Option<Settings>,
}

/// A started port, which stops when this and all its queues are dropped.
pub(crate) struct Device {
    eal: Eal,
    pub(crate) info: PortInfo,
    pub(crate) settings: Settings,
    pub(crate) pool: Pool,
    made_promiscuous: bool,
    /// False only for a memif client with no server. It changes only while the gate is shut.
    is_started: AtomicBool,
}

/// A port, and each of its queue pairs.
pub(crate) type Started = (Arc<Device>, Vec<(RxQueue, TxQueue)>);

impl Device {
    /// Starts the port with the best settings that it accepts.
    pub(crate) fn start(
        eal: &Eal,
        mut info: PortInfo,
        config: &Config,
    ) -> Result<Started, OpenError> {
        let mut control = eal.control();
        let (number, kind) = (info.number, info.capabilities.kind);
        if control.entry(number).or_default().is_open {
            return Err(OpenError::PortBusy(info.name));
        }
        if kind.is_memif() {
            gate::guard_interrupt_thread(&control).map_err(|error| info.failed("guard", error))?;
        }
        // SAFETY: a control call, under the lock, on a port that exists.
        let has_speed = |speed| unsafe { sys::rondo_port_has_speed(number, speed) };
        info.capabilities.has_speed = config.link_megabits.is_some_and(has_speed);

        let mut settings = Settings::best(config, &info.capabilities);
        let pool = pool_for(&mut control, &info, &settings, config.shards)?;
        let slot = control.entry(number).or_default();
        slot.is_memif = kind.is_memif();
        while let Err(error) = configure_and_start(slot, &info, &settings, pool) {
            let Some(plainer) = settings.fallback() else { return Err(error) };
            tracing::warn!(%error, "trying plainer settings");
            settings = plainer;
        }
        slot.is_open = true;
        if kind == Kind::Nic
            && settings.queues > 1
            && add_flows(&control, number, config, &settings)
        {
            settings.steering = Steering::Flow;
        }
        let made_promiscuous = settings.ipv6 && admit_multicast(&control, number);
        drop(control);

        let is_started = AtomicBool::new(!matches!(kind, Kind::Memif { is_client: true, .. }));
        let device =
            Arc::new(Self { eal: eal.clone(), info, settings, pool, made_promiscuous, is_started });
        let pair =
            |index| (RxQueue(device.queue(index, config)), TxQueue(device.queue(index, config)));
        let queues = (0..device.settings.queues).map(pair).collect();
        Ok((device, queues))
    }

    fn queue(self: &Arc<Self>, index: u16, config: &Config) -> Queue {
        let (pool, port) = (self.pool.raw(), self.info.number);
        let prefetch = self.kind() == Kind::Nic;
        let mut raw = sys::rondo_queue { pool, port, index, prefetch, l2_len: 0, l3_len: 0 };
        if self.settings.tx_checksum_offload {
            raw.l2_len = if config.vlan.is_some() { 18 } else { 14 };
            raw.l3_len = if self.settings.ipv6 { 40 } else { 20 };
        }
        Queue { raw, pass: self.kind().is_memif().then(Pass::new), device: self.clone() }
    }

    #[inline]
    pub(super) fn is_started(&self) -> bool {
        self.is_started.load(Ordering::Relaxed)
    }

    pub(crate) fn kind(&self) -> Kind {
        self.info.capabilities.kind
    }

    /// Whether the link is up, and its speed in Mbit/s where that is known and real.
    pub(crate) fn link(&self) -> (bool, Option<u32>) {
        let (_control, mut speed) = ((!self.kind().is_memif()).then(|| self.eal.control()), 0);
        // SAFETY: a control call under the lock, or memif's plain read; `speed` is writable.
        let is_up = unsafe { sys::rondo_port_link(self.info.number, &mut speed) };
        (is_up, Some(speed).filter(|&speed| speed != 0 && self.kind() == Kind::Nic))
    }

    /// How many frames the port has dropped for want of room.
    pub(crate) fn missed(&self) -> u64 {
        if self.kind().is_memif() {
            // It holds its sender back, and drops nothing.
            return 0;
        }
        let _control = self.eal.control();
        // SAFETY: a control call, under the lock.
        unsafe { sys::rondo_port_missed(self.info.number) }
    }

    pub(crate) fn timestamp_field(&self) -> Option<TimestampField> {
        TimestampField::find(&self.eal.control()).filter(|_| self.settings.timestamps)
    }

    /// Reads the clock that the port's timestamps come from.
    pub(crate) fn clock(&self) -> Option<u64> {
        let mut ticks = 0;
        // SAFETY: this call is meant for the data path of any thread; `ticks` is writable.
        (unsafe { sys::rondo_port_clock(self.info.number, &mut ticks) } == 0).then_some(ticks)
    }

    /// Has a memif client that is not connected dial its server, which the driver does only once.
    pub(crate) fn dial(&self) {
        if matches!(self.kind(), Kind::Memif { is_client: true, .. }) {
            let mut control = self.eal.control();
            control
                .entry(self.info.number)
                .or_default()
                .dialler
                .dial(self.info.number, &self.is_started);
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let (mut control, number) = (self.eal.control(), self.info.number);
        control.entry(number).or_default().dialler.settle(number);
        let _alone = self.kind().is_memif().then(gate::shut);
        // SAFETY: control calls, under the lock. Every queue has been dropped.
        unsafe {
            if self.settings.steering == Steering::Flow {
                sys::rondo_flow_clear(number);
            }
            if self.made_promiscuous {
                sys::rte_eth_promiscuous_disable(number);
            }
            sys::rte_eth_dev_stop(number);
        }
        control.entry(number).or_default().is_open = false;
    }
}

impl PortInfo {
    pub(crate) fn failed(&self, step: &'static str, cause: impl ToString) -> OpenError {
        OpenError::Driver { port: self.name.clone(), step, cause: cause.to_string() }
    }
}

fn pool_for(
    control: &mut Control,
    info: &PortInfo,
    settings: &Settings,
    shards: u8,
) -> Result<Pool, OpenError> {
    let (buffers, room) =
        (settings.buffers(info.capabilities.kind, shards), settings.buffer_room());
    let kept = control.get(&info.number).and_then(|slot| slot.pool);
    if let Some(pool) = kept.filter(|pool| pool.covers(buffers, room)) {
        return Ok(pool);
    }
    let pool = Pool::create(control, buffers, room, settings.numa_node)?;
    control.insert(info.number, Slot { pool: Some(pool), ..Slot::default() });
    Ok(pool)
}

fn configure_and_start(
    slot: &mut Slot,
    info: &PortInfo,
    settings: &Settings,
    pool: Pool,
) -> Result<(), OpenError> {
    let (number, port) = (info.number, &info.capabilities);
    let _alone = port.kind.is_memif().then(gate::shut);
    // `net_af_xdp` cannot set a queue up twice.
    if slot.configured.take().as_ref() != Some(settings) {
        let setup = sys::rondo_port_setup {
            speed: settings.link_megabits.unwrap_or(0),
            numa_node: settings.numa_node.map_or(-1, i32::from),
            mtu: settings.port_mtu(port),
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
        // SAFETY: a control call on a stopped port; `slot` is borrowed from the lock.
        check(unsafe { sys::rondo_port_setup(number, &setup, pool.raw()) })
            .map_err(|cause| info.failed("configure", cause))?;
        if setup.mtu > 1500 && port.kind != Kind::Pcap {
            // ENA and virtio tell their device of the MTU only in this call.
            // SAFETY: as above.
            match unsafe { sys::rte_eth_dev_set_mtu(number, setup.mtu) } {
                code if code == -libc::ENOTSUP => {}
                code => check(code).map_err(|cause| info.failed("set the MTU of", cause))?,
            }
        }
    }
    // A memif client starts by dialling, which may take several tries.
    if !matches!(port.kind, Kind::Memif { is_client: true, .. }) {
        // SAFETY: as above.
        check(unsafe { sys::rte_eth_dev_start(number) })
            .map_err(|cause| info.failed("start", cause))?;
    }
    slot.configured = Some(settings.clone());
    Ok(())
}

/// Adds a rule for each shard's byte, or none.
fn add_flows(_control: &Control, number: u16, config: &Config, settings: &Settings) -> bool {
    let added = (0..config.shards).all(|shard| {
        let flow = sys::rondo_flow {
            ipv6: settings.ipv6,
            offset: SHARD_OFFSET as u8,
            value: shard,
            udp_port: config.address.port(),
            queue: u16::from(shard) % settings.queues,
        };
        // SAFETY: a control call, under the lock.
        unsafe { sys::rondo_flow_add(number, &flow) == 0 }
    });
    if !added {
        // SAFETY: as above.
        unsafe { sys::rondo_flow_clear(number) };
    }
    added
}

/// Neighbour solicitations come by multicast. Says whether that took promiscuous mode.
fn admit_multicast(_control: &Control, number: u16) -> bool {
    // SAFETY: control calls, under the lock.
    unsafe {
        sys::rte_eth_allmulticast_enable(number) != 0
            && sys::rte_eth_promiscuous_get(number) == 0
            && sys::rte_eth_promiscuous_enable(number) == 0
    }
}

/// At exit, lets drivers undo what would outlast the process, such as an XDP program.
pub(super) extern "C" fn close_stopped_ports() {
    let Some(control) = PORTS.try_lock() else { return };
    let stopped = || control.iter().filter(|(_, slot)| !slot.is_open && slot.configured.is_some());
    // A closed memif port leaves a dangling interrupt handler, so the gate stays shut.
    mem::forget(stopped().any(|(_, slot)| slot.is_memif).then(gate::shut));
    for (&number, _) in stopped() {
        // SAFETY: a control call on a stopped port, under a lock that is never released.
        unsafe { sys::rte_eth_dev_close(number) };
    }
    mem::forget(control);
}
