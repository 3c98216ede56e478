//! Telling a started port which multicast to admit, and which queue each shard has.

use std::ptr;

use packet_codec::net::MacAddr;
use rondo_dpdk_sys as sys;

use super::eal::Control;
use crate::negotiate::WordMatch;
use crate::{Config, Settings};

/// Adds a rule for each shard's byte, or none.
pub(super) fn add_flows(
    control: &Control,
    port: u16,
    config: &Config,
    settings: &Settings,
) -> bool {
    let added = (0..config.shards).all(|shard| {
        let WordMatch { offset, value, mask } = WordMatch::of_shard(shard);
        let flow = sys::rondo_word_flow {
            ipv6: settings.ipv6,
            offset,
            value,
            mask,
            udp_port: config.address.port(),
            queue: u16::from(shard) % settings.queues,
        };
        // SAFETY: a control call, under the lock.
        unsafe { sys::rondo_word_flow_add(port, &flow) == 0 }
    });
    if !added {
        clear_flows(control, port);
    }
    added
}

pub(super) fn clear_flows(_control: &Control, port: u16) {
    // SAFETY: a control call, under the lock.
    unsafe { sys::rondo_flow_clear(port) };
}

/// What was changed on a port to admit neighbour discovery's multicast.
pub(super) struct Multicast {
    has_list: bool,
    made_promiscuous: bool,
}

impl Multicast {
    /// Both lists the groups and asks for all multicast, since either request can succeed and do
    /// nothing. The host of an untrusted Intel virtual function ignores the second, and netvsc passes
    /// the first only to its virtual function. Promiscuous mode is for a port that refuses both.
    pub(super) fn admit(_control: &Control, port: u16, groups: [MacAddr; 2]) -> Self {
        let list = groups.map(|group| group.0);
        // SAFETY: control calls, under the lock; `list` holds as many addresses as is said.
        unsafe {
            let has_list = sys::rondo_multicast_set(port, list.as_ptr(), list.len() as u8) == 0;
            let admits_all = sys::rte_eth_allmulticast_enable(port) == 0;
            let made_promiscuous = !has_list
                && !admits_all
                && sys::rte_eth_promiscuous_get(port) == 0
                && sys::rte_eth_promiscuous_enable(port) == 0;
            Self { has_list, made_promiscuous }
        }
    }

    pub(super) fn withdraw(self, _control: &Control, port: u16) {
        // SAFETY: control calls, under the lock; an empty list is not read.
        unsafe {
            if self.has_list {
                sys::rondo_multicast_set(port, ptr::null(), 0);
            }
            if self.made_promiscuous {
                sys::rte_eth_promiscuous_disable(port);
            }
        }
    }
}
