//! Which frames a port is told to admit, and on which queue.

use std::net::{IpAddr, Ipv6Addr};

use packet_codec::net::{MacAddr, solicited_node};
use rondo_transport::steering::SHARD_OFFSET;

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// The multicast addresses that neighbour discovery uses: solicitations for `own` come to the first,
/// and a neighbour announces a new Ethernet address to the second. ARP needs only broadcast.
pub(crate) fn multicast_groups(own: IpAddr) -> Option<[MacAddr; 2]> {
    let IpAddr::V6(own) = own else { return None };
    Some([solicited_node(own), ALL_NODES].map(MacAddr::of_ipv6_group))
}

/// Two bytes of a UDP payload, of which the bits in `mask` must equal those in `value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WordMatch {
    pub(crate) offset: u8,
    pub(crate) value: [u8; 2],
    pub(crate) mask: [u8; 2],
}

impl WordMatch {
    /// Matches the datagrams that name `shard`. i40e compares whole 16-bit words at even offsets.
    /// It rounds a match of one byte down to no words, and accepts that.
    pub(crate) fn of_shard(shard: u8) -> Self {
        let place = SHARD_OFFSET % 2;
        let mut word = Self { offset: (SHARD_OFFSET - place) as u8, value: [0; 2], mask: [0; 2] };
        (word.value[place], word.mask[place]) = (shard, u8::MAX);
        word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv6_joins_its_solicited_node_group_and_all_nodes() {
        let groups = multicast_groups("fd00::12:3456:789a".parse().unwrap()).unwrap();
        assert_eq!(
            groups.map(|mac| mac.0),
            [[0x33, 0x33, 0xff, 0x56, 0x78, 0x9a], [0x33, 0x33, 0, 0, 0, 1]]
        );
        assert_eq!(multicast_groups("10.0.0.1".parse().unwrap()), None);
    }

    #[test]
    fn a_rule_is_an_aligned_word_that_depends_on_the_shard_byte_alone() {
        let rule = WordMatch::of_shard(5);
        assert_eq!(rule.offset % 2, 0);
        for (shard, other_bytes) in (0..=u8::MAX).flat_map(|shard| [(shard, 0), (shard, 0xff)]) {
            let mut payload = [other_bytes; 8];
            payload[SHARD_OFFSET] = shard;
            let masked = [0, 1].map(|at| payload[usize::from(rule.offset) + at] & rule.mask[at]);
            assert_eq!(masked == rule.value, shard == 5);
        }
    }
}
