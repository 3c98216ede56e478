//! A packet's way from one host's NIC, over links and through switches, to another's ring.

use crate::packet::{Boxed, Ecn};
use crate::world::World;
use crate::{HostId, LinkId, Nanos, Traffic, Verdict};

impl World {
    /// Puts the port's next packet on the wire, now or as soon as the wire is free.
    pub(crate) fn serve(&mut self, index: usize) {
        let port = &mut self.ports[index];
        if port.scheduled {
            return;
        }
        if port.free_at <= self.now
            && let Some(packet) = port.pop()
        {
            port.serialise(self.now, packet.wire_bytes());
            match port.id {
                LinkId::FromHost(host) => self.leave_host(host, index, packet),
                _ => self.cross(index, packet, Nanos::ZERO),
            }
        }
        let port = &mut self.ports[index];
        if !port.is_empty() {
            port.scheduled = true;
            let at = port.free_at;
            self.schedule(at, index, None);
        }
    }

    fn leave_host(&mut self, host: HostId, index: usize, mut packet: Boxed) {
        // Waking at half empty lets the host refill in bursts, before the wire runs dry.
        let (machine, priority) = (&mut self.machines[host], packet.priority());
        if self.ports[index].packets_at(priority) <= machine.queue_limit(priority) / 2
            && std::mem::take(&mut machine.refused[usize::from(priority.level())])
        {
            self.wake(host);
        }
        match self.filter.as_mut().map_or(Verdict::Pass, |filter| filter(&mut packet)) {
            Verdict::Drop => self.discard(packet, |traffic| &mut traffic.fault_drops),
            _ if self.blocked.contains(&(host, packet.destination())) => {
                self.discard(packet, |traffic| &mut traffic.unreachable_drops);
            }
            Verdict::Pass => self.cross(index, packet, Nanos::ZERO),
            Verdict::Delay(hold) => self.cross(index, packet, hold),
            Verdict::Duplicate(hold) => {
                let copy = self.duplicate(&packet);
                self.cross(index, packet, Nanos::ZERO);
                self.cross(index, copy, hold);
            }
        }
    }

    /// Takes a packet over a link, through its faults.
    fn cross(&mut self, index: usize, mut packet: Boxed, hold: Nanos) {
        let port = &mut self.ports[index];
        let (faults, dice) = (&port.link.faults, &mut port.dice);
        if dice.chance(faults.loss)
            || (packet.priority().is_fill() && dice.chance(faults.fill_loss))
            || faults.mtu.is_some_and(|mtu| packet.ip_bytes() > mtu)
        {
            return self.discard(packet, |traffic| &mut traffic.fault_drops);
        }
        if faults.wipes_dscp {
            packet.head.dscp = Default::default();
        }
        if faults.wipes_ecn {
            packet.head.ecn = Ecn::NotCapable;
        }
        if dice.chance(faults.corruption) {
            dice.corrupt(packet.payload_mut());
            self.stats.of(&packet).corrupted += 1;
        }
        let in_order = port.free_at + port.link.delay + dice.up_to(faults.jitter);
        port.last_arrival = port.last_arrival.max(in_order);
        let earliest = port.last_arrival + hold;
        let at = earliest + dice.hold(faults);
        if dice.chance(faults.duplication) {
            let copy_at = earliest + dice.hold(faults);
            let copy = self.duplicate(&packet);
            self.schedule(copy_at, index, Some(copy));
        }
        self.schedule(at, index, Some(packet));
    }

    /// A packet has reached the far end of a port's link.
    pub(crate) fn arrive(&mut self, index: usize, packet: Boxed) {
        let destination = packet.destination();
        let rack = self.machines[destination].config.rack;
        let next = match self.ports[index].id {
            LinkId::ToHost(_) => return self.deliver(packet),
            LinkId::FromHost(host) if self.machines[host].config.rack != rack => {
                LinkId::FromRack(self.machines[host].config.rack)
            }
            LinkId::FromRack(_) => LinkId::ToRack(rack),
            LinkId::FromHost(_) | LinkId::ToRack(_) => LinkId::ToHost(destination),
        };
        self.switch(self.port_index(next), packet);
    }

    fn switch(&mut self, index: usize, mut packet: Boxed) {
        let queue = &self.ports[index].stats;
        let ahead = queue.queued_bytes - queue.queued_fill_bytes;
        if packet.head.ecn == Ecn::Capable
            && self.topology.ecn_bytes.is_some_and(|most| ahead > most)
        {
            packet.head.ecn = Ecn::Marked;
        }
        loop {
            let port = &mut self.ports[index];
            let idle = port.is_empty() && port.free_at <= self.now;
            if idle || port.stats.queued_bytes + packet.wire_bytes() <= self.topology.buffer_bytes {
                port.push(packet);
                return self.serve(index);
            }
            port.stats.drops += 1;
            match port.push_out(&packet) {
                Some(victim) => self.discard(victim, |traffic| &mut traffic.buffer_drops),
                None => return self.discard(packet, |traffic| &mut traffic.buffer_drops),
            }
        }
    }

    pub(crate) fn deliver(&mut self, mut packet: Boxed) {
        let (host, fill) = (packet.destination(), packet.priority().is_fill());
        let machine = &mut self.machines[host];
        if !machine.up {
            return self.discard(packet, |traffic| &mut traffic.unreachable_drops);
        }
        let (ring, limit) = if fill {
            (&mut machine.fill_ring, machine.config.fill_ring)
        } else {
            (&mut machine.ring, machine.config.receive_ring)
        };
        if ring.len() >= limit as usize {
            machine.overflows += 1;
            return self.discard(packet, |traffic| &mut traffic.ring_drops);
        }
        self.stats.of(&packet).delivered += 1;
        if let Some(observer) = &mut self.observer {
            observer(self.now, &packet);
        }
        if !fill && let Some(source) = packet.source() {
            let transit = self.now - packet.sent_at();
            let pair = self.transits.entry((source.min(host), source.max(host))).or_default();
            pair[usize::from(source < host)] = Some(transit);
            if let Some(back) = pair[usize::from(source > host)] {
                self.round_trips.record(transit + back);
            }
        }
        packet.head.arrived_at = self.now;
        ring.push_back(packet);
        self.reschedule(host);
    }

    fn duplicate(&mut self, packet: &Boxed) -> Boxed {
        self.stats.of(packet).duplicated += 1;
        self.pool.build(packet.head, packet.payload())
    }

    pub(crate) fn discard(&mut self, packet: Boxed, reason: fn(&mut Traffic) -> &mut u64) {
        *reason(self.stats.of(&packet)) += 1;
        self.pool.give(packet);
    }
}
