//! An open port, and the state that its shards share.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{fmt, thread};

use crossbeam_queue::ArrayQueue;
use packet_codec::net::{Content, Link, MacAddr, UdpTemplate};
use parking_lot::Mutex;
use rtt_clock::{Clock, Instant, Nanos};

use crate::config::in_range;
use crate::driver::{Device, Frame, RxQueue, TxQueue};
use crate::interface::{Interface, Message};
use crate::monitor::{Monitor, watch_link};
use crate::negotiate::{Kind, names_port};
use crate::neighbors::Neighbors;
use crate::shard::Shard;
use crate::{Config, DpdkTransport, Eal, OpenError, PortInfo, Settings};

/// How many ARP, discovery and ping frames can wait to be sent.
const OUTBOX: usize = 128;
/// Time for the last frames to leave the ring, or for a memif peer to read them.
const LINGER: Duration = Duration::from_millis(5);

/// A started DPDK port with an address. Each of its shards gives one [`DpdkTransport`].
///
/// Clones share the port, which stops when they and all its transports are gone.
#[derive(Clone)]
pub struct Port(Arc<Open>);

struct Open {
    _monitor: Monitor,
    shared: Arc<Shared>,
}

impl Drop for Open {
    fn drop(&mut self) {
        if self.shared.device.link().0 {
            thread::sleep(LINGER);
        }
    }
}

impl Port {
    /// Configures and starts a port, and waits up to [`Config::link_wait`] for its link. A link
    /// that stays down is no error, unless the port is a memif client.
    ///
    /// # Errors
    /// If a setting is wrong, the port does not exist or is open, or its driver refuses.
    pub fn open(eal: &Eal, config: &Config) -> Result<Self, OpenError> {
        config.validate()?;
        let mut config = config.clone();
        if config.address.port() == 0 {
            config.address.set_port(0xc000 | RandomState::new().hash_one(()) as u16);
        }
        let info = select(eal.ports(), config.port.as_deref())?;
        let mut shared = Shared::start(eal, info, config)?;
        shared.await_link()?;
        let (is_up, megabits) = shared.device.link();
        if is_up && shared.settings.speed_was_ignored(megabits) {
            shared.settings.link_megabits = None;
        }
        let shared = Arc::new(shared);
        let monitor = Monitor::start(shared.clone());
        let _monitor = monitor.map_err(|error| shared.device.info.failed("watch", error))?;
        Ok(Self(Arc::new(Open { _monitor, shared })))
    }

    /// The transport of one shard, to be moved to the thread that polls it. Once that is dropped,
    /// the shard can be opened again.
    ///
    /// # Errors
    /// If there is no such shard, or it has a transport already.
    pub fn transport(&self, shard: u8) -> Result<DpdkTransport, OpenError> {
        let shared = &self.0.shared;
        in_range("the shard", shard, 0..=shared.config.shards - 1)?;
        if shared.shards[usize::from(shard)].is_open.swap(true, Ordering::AcqRel) {
            return Err(OpenError::ShardBusy(shard));
        }
        Ok(DpdkTransport::new(self.clone(), shard))
    }

    /// The address that peers send to.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.shared.interface.address
    }

    /// What the driver says of the port.
    pub fn info(&self) -> &PortInfo {
        &self.0.shared.device.info
    }

    /// What the port was configured with.
    pub fn settings(&self) -> &Settings {
        &self.0.shared.settings
    }

    /// Whether the link is up. A memif link is up while it has a peer.
    pub fn link_is_up(&self) -> bool {
        self.0.shared.device.link().0
    }

    /// How many packet buffers are out of the pool, in the driver's rings or in transports.
    pub fn mbufs_in_use(&self) -> u32 {
        self.0.shared.device.pool.in_use()
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Port({} at {})", self.info().name, self.local_addr())
    }
}

fn select(ports: Vec<PortInfo>, wanted: Option<&str>) -> Result<PortInfo, OpenError> {
    let names = || ports.iter().map(|port| format!("{} ({})", port.name, port.driver)).collect();
    match (wanted, &ports[..]) {
        (_, []) => Err(OpenError::NoPorts),
        (None, [only]) => Ok(only.clone()),
        (None, _) => Err(OpenError::SeveralPorts(names())),
        (Some(wanted), _) => {
            let port = ports.iter().find(|port| names_port(wanted, &port.name, port.number));
            port.cloned()
                .ok_or_else(|| OpenError::NoSuchPort { wanted: wanted.into(), ports: names() })
        }
    }
}

/// A queue that shards take turns on. It is `None` while one shard has taken it for itself.
pub(crate) type Turns<Q> = Mutex<Option<Q>>;

pub(crate) struct Shared {
    pub(crate) device: Arc<Device>,
    pub(crate) config: Config,
    pub(crate) settings: Settings,
    pub(crate) interface: Interface,
    pub(crate) rx_queues: Vec<Turns<RxQueue>>,
    pub(crate) tx_queues: Vec<Turns<TxQueue>>,
    pub(crate) shards: Vec<Shard>,
    /// ARP, discovery and ping frames, for whichever shard flushes next.
    pub(crate) outbox: ArrayQueue<Frame>,
    /// Routes look their neighbour up again when this changes. It is never 0.
    pub(crate) epoch: AtomicU64,
    pub(crate) link_is_up: AtomicBool,
    neighbors: Mutex<Neighbors>,
    reported_conflict: AtomicBool,
}

impl Shared {
    fn start(eal: &Eal, info: PortInfo, config: Config) -> Result<Self, OpenError> {
        let (device, mut queues) = Device::start(eal, info, &config)?;
        let interface = Interface::new(&config, device.info.mac);
        let mut settings = device.settings.clone();
        // ENA reports one flag for both IP versions, and may have the offload for only one.
        settings.tx_checksum_offload &= sample(&device, &interface)
            .zip(queues.first_mut())
            .is_some_and(|(mut frame, (_, tx))| tx.accepts(&mut frame));

        let port = &device.info.name;
        if settings.mtu < config.mtu {
            tracing::warn!(
                port,
                "the port cannot take an MTU of {}: using {}",
                config.mtu,
                settings.mtu
            );
        }
        if settings.link_megabits != config.link_megabits {
            tracing::warn!(port, "the port cannot be fixed at that speed: negotiating one");
        }
        tracing::debug!(port, ?settings, "the port has started");

        let (rx_queues, tx_queues) =
            queues.into_iter().map(|(rx, tx)| (Mutex::new(Some(rx)), Mutex::new(Some(tx)))).unzip();
        Ok(Self {
            shards: (0..config.shards)
                .map(|_| Shard::new(settings.queue_depth(device.kind())))
                .collect(),
            device,
            config,
            settings,
            interface,
            rx_queues,
            tx_queues,
            outbox: ArrayQueue::new(OUTBOX),
            epoch: AtomicU64::new(1),
            link_is_up: AtomicBool::new(false),
            neighbors: Mutex::default(),
            reported_conflict: AtomicBool::new(false),
        })
    }

    fn await_link(&self) -> Result<(), OpenError> {
        const STEPS_PER_DIAL: u64 = 10;
        let (mut clock, port) = (Clock::new(), &self.device.info.name);
        let deadline = clock.now() + Nanos::from(self.config.link_wait);
        for step in 0_u64.. {
            if step.is_multiple_of(STEPS_PER_DIAL) {
                self.device.dial();
            }
            match self.device.kind() {
                _ if watch_link(self, &mut clock) => break,
                Kind::Memif { is_client: false, .. } => break,
                _ if clock.now() < deadline => thread::sleep(Duration::from_millis(2)),
                Kind::Memif { .. } => return Err(OpenError::NoMemifServer(port.clone())),
                _ => {
                    tracing::warn!(port, "the link is down: check the cable and the switch");
                    break;
                }
            }
        }
        Ok(())
    }

    /// As the monitor last saw it, since asking a NIC can be slow. A memif peer, though, starts
    /// sending the moment that it connects.
    pub(crate) fn link_is_down(&self) -> bool {
        let has_just_connected = || self.device.kind().is_memif() && self.device.link().0;
        !self.link_is_up.load(Ordering::Relaxed) && !has_just_connected()
    }

    /// The Ethernet address of a neighbour, which is asked for if it is unknown or old.
    pub(crate) fn resolve(
        &self,
        ip: IpAddr,
        remembered: Option<MacAddr>,
        now: Instant,
    ) -> Option<MacAddr> {
        let lookup = self.neighbors.lock().lookup(ip, remembered, now);
        if lookup.ask {
            self.post(self.interface.question(ip));
        }
        lookup.mac
    }

    /// Notes where a frame came from, so that it can be answered at once.
    pub(crate) fn glean(&self, ip: IpAddr, mac: MacAddr, now: Instant) {
        if self.interface.is_neighbor(ip, mac) {
            self.neighbors.lock().glean(ip, mac, now);
        }
    }

    /// Learns from and answers a frame that is not a datagram. Says whether it concerned us.
    pub(crate) fn handle(&self, link: Link, content: Content<'_>, now: Instant) -> bool {
        let answer = self.interface.answer(link, content);
        self.post(answer);
        let Some(claim) = self.interface.claim(link, content) else { return answer.is_some() };
        if answer.is_some() {
            self.glean(claim.ip, claim.mac, now);
        }
        if self.interface.is_neighbor(claim.ip, claim.mac) {
            if self.neighbors.lock().update(claim.ip, claim.mac, claim.is_answer, now) {
                self.epoch.fetch_add(1, Ordering::Relaxed);
            }
        } else if claim.ip == self.interface.address.ip()
            && claim.mac != self.interface.mac
            && !self.reported_conflict.swap(true, Ordering::Relaxed)
        {
            tracing::warn!("{} also uses the address {}", claim.mac, claim.ip);
        }
        true
    }

    pub(crate) fn rejoin_link(&self, now: Instant) {
        self.post(self.interface.announcement());
        self.neighbors.lock().doubt(now);
        self.age_neighbors(now);
    }

    /// Has each route in use look its neighbour up again, which is what keeps entries alive.
    pub(crate) fn age_neighbors(&self, now: Instant) {
        self.neighbors.lock().expire(now);
        self.epoch.fetch_add(1, Ordering::Relaxed);
        if let Some(gateway) = self.interface.gateway {
            self.resolve(gateway, None, now);
        }
    }

    /// What does not fit is lost, as on a wire. Pings leave half of the room to the rest.
    fn post(&self, message: Option<Message<'_>>) {
        let fits = |message: &Message<'_>| !message.is_ping() || self.outbox.len() < OUTBOX / 2;
        if let Some(message) = message.filter(fits)
            && let Some(frame) = self.device.pool.frame(|buffer| message.write(buffer))
        {
            drop(self.outbox.push(frame));
        }
    }
}

/// An empty datagram that asks for checksum offload.
fn sample(device: &Device, interface: &Interface) -> Option<Frame> {
    let own = interface.address;
    let template = UdpTemplate::new(interface.link_to(interface.mac), own, own)?;
    let mut frame = device.pool.frame(|buffer| Some(template.write(buffer, &[], 0)?.len()))?;
    frame.offload_checksum();
    Some(frame)
}
