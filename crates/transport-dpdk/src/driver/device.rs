//! A port, from its opening to its closing.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rondo_dpdk_sys as sys;

use super::dial::Dialler;
use super::eal::{Control, PORTS};
use super::filters::{self, Multicast};
use super::gate::{self, Pass};
use super::queue::Queue;
use super::{Eal, Pool, PortInfo, RxQueue, TimestampField, TxQueue, setup};
use crate::negotiate::{Kind, MtuPlan, multicast_groups};
use crate::{Config, OpenError, Settings, Steering};

/// What is kept of a port between one opening and the next. Closing it would remove it from DPDK,
/// so until the process exits it is only stopped.
#[derive(Default)]
pub(super) struct Slot {
    is_open: bool,
    is_memif: bool,
    dialler: Dialler,
    pool: Option<Pool>,
    /// The settings and the MTU that the port was last started with.
    pub(super) configured: Option<(Settings, u16)>,
    /// The most buffers that a start has taken for each receive ring. virtio keeps them while it is
    /// stopped, so its later starts take few or none.
    pub(super) buffers_per_ring: u32,
}

/// A started port, which stops when this and all its queues are dropped.
pub(crate) struct Device {
    eal: Eal,
    pub(crate) info: PortInfo,
    pub(crate) settings: Settings,
    pub(crate) pool: Pool,
    multicast: Option<Multicast>,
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
        // A node that had no room for the buffers is not asked for the rings.
        settings.numa_node = pool.numa_node;
        let slot = control.entry(number).or_default();
        slot.is_memif = kind.is_memif();
        let mut settings = setup::start(slot, &info, settings, pool)?;
        slot.is_open = true;
        if settings.wants_flows(&info.capabilities)
            && filters::add_flows(&control, number, config, &settings)
        {
            settings.steering = Steering::Flow;
        }
        let multicast = multicast_groups(config.address.ip())
            .map(|groups| Multicast::admit(&control, number, groups));
        drop(control);

        let is_started = AtomicBool::new(!matches!(kind, Kind::Memif { is_client: true, .. }));
        let device =
            Arc::new(Self { eal: eal.clone(), info, settings, pool, multicast, is_started });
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
        if self.settings.steering == Steering::Flow {
            filters::clear_flows(&control, number);
        }
        if let Some(multicast) = self.multicast.take() {
            multicast.withdraw(&control, number);
        }
        // Every queue has been dropped.
        setup::stop(control.entry(number).or_default(), &self.info, &self.settings);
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
    let buffers = settings.buffers(info.capabilities.kind, shards);
    let room = MtuPlan::new(settings, &info.capabilities).buffer_room();
    let kept = control.get(&info.number).and_then(|slot| slot.pool);
    if let Some(pool) = kept.filter(|pool| pool.covers(buffers, room)) {
        return Ok(pool);
    }
    let pool = Pool::create(control, buffers, room, settings.numa_node)?;
    let slot = control.entry(info.number).or_default();
    *slot = Slot { pool: Some(pool), buffers_per_ring: slot.buffers_per_ring, ..Slot::default() };
    Ok(pool)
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
