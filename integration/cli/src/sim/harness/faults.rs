//! Puts a scenario's faults into effect.

use rondo_netsim::{Faults, HostId, Instant, LinkId, Network};

use super::sender::Sender;
use super::{instant, nanos};
use crate::sim::scenario::{Fault, Plan};
use crate::units::Probability;

/// The hosts that a fault names, or all of them.
pub(super) fn hosts(plan: &Plan, fault: &Fault, senders: &[Sender]) -> Vec<HostId> {
    let receivers = plan.receivers.iter().enumerate();
    let receivers = receivers.map(|(index, receiver)| (HostId::from_index(index), &receiver.name));
    let senders = senders.iter().map(|sender| (sender.host, &plan.flows[sender.flow].name));
    let named = |name: &String| fault.hosts.as_ref().is_none_or(|hosts| hosts == name);
    let hosts = receivers.chain(senders).filter(|(_, name)| named(name)).map(|(host, _)| host);
    let mut hosts: Vec<_> = hosts.collect();
    hosts.dedup();
    hosts
}

/// Leaves the network with the faults that hold now. Where two set one thing, the later in the
/// file wins.
pub(super) fn apply(plan: &Plan, net: &mut Network, senders: &[Sender]) {
    let now = net.now();
    net.heal();
    for fault in &plan.faults {
        let stop = fault.stop.map_or(Instant::MAX, instant);
        if !(instant(fault.start)..stop).contains(&now) {
            continue;
        }
        let hosts = hosts(plan, fault, senders);
        for &host in &hosts {
            net.update_link(LinkId::FromHost(host), |link| overlay(fault, &mut link.faults));
            if fault.pause {
                net.pause(host, stop - now);
            }
        }
        let named = |host| hosts.binary_search(&host).is_ok();
        for sender in senders {
            if fault.partition && (named(sender.caller) || named(sender.callee)) {
                net.partition(sender.caller, sender.callee);
            }
        }
    }
}

fn overlay(fault: &Fault, faults: &mut Faults) {
    let chances = [
        (fault.loss, &mut faults.loss),
        (fault.fill_loss, &mut faults.fill_loss),
        (fault.duplication, &mut faults.duplication),
        (fault.reordering, &mut faults.reordering),
        (fault.corruption, &mut faults.corruption),
    ];
    for (given, chance) in chances {
        *chance = given.map_or(*chance, Probability::fraction);
    }
    faults.jitter = fault.jitter.map_or(faults.jitter, nanos);
    faults.mtu = fault.mtu.map(|mtu| mtu.bytes() as usize).or(faults.mtu);
    faults.wipes_dscp |= fault.wipe_dscp;
    faults.wipes_ecn |= fault.wipe_ecn;
}
