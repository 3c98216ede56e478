//! The MTU that a port is given, and the buffers that it needs for it.

use super::{Capabilities, Kind, Settings};

pub(super) const STANDARD_MTU: u16 = 1500;
const ETHERNET_OVERHEAD: u32 = 14 + 4;
/// What a buffer holds beside the IP packet. Intel's drivers allow for two VLAN tags.
const BUFFER_OVERHEAD: u32 = ETHERNET_OVERHEAD + 2 * 4;
/// An mbuf's length, with its headroom, must fit in 16 bits.
const MAX_ROOM: u32 = 63 << 10;

impl Capabilities {
    /// The largest MTU that the port takes, and whose frames fit in one buffer.
    pub(crate) fn largest_mtu(&self) -> u16 {
        let less =
            |bytes: u32, overhead| bytes.saturating_sub(overhead).try_into().unwrap_or(u16::MAX);
        // Many drivers leave `max_mtu` at its default, and limit only the frame. One that sets it
        // knows its own overhead best: gve, for one, counts no CRC.
        let states_mtu = self.max_mtu != u16::MAX && self.max_frame > self.max_mtu.into();
        let by_port = if states_mtu {
            self.max_mtu
        } else {
            self.max_mtu.min(less(self.max_frame, ETHERNET_OVERHEAD))
        };
        let max_buffer = self.max_rx_buffer.or(self.quirks.max_rx_buffer);
        max_buffer.map_or(by_port, |bytes| by_port.min(less(bytes, BUFFER_OVERHEAD)))
    }
}

/// How a port gets its MTU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MtuPlan {
    /// The MTU that the port is configured with.
    pub(crate) mtu: u16,
    /// Whether `rte_eth_dev_set_mtu` is needed too. Several drivers tell their device, or the kernel,
    /// only in that call.
    pub(crate) needs_setting: bool,
    /// The MTU to give back to the kernel's interface when the port stops.
    pub(crate) restore: Option<u16>,
}

impl MtuPlan {
    pub(crate) fn new(settings: &Settings, port: &Capabilities) -> Self {
        let allowed = |mtu: u16| mtu.min(port.largest_mtu()).max(port.min_mtu);
        // A smaller MTU of ours needs no help from the port, which may as well take what its
        // neighbours send by default.
        let usual = allowed(settings.mtu.max(STANDARD_MTU));
        let is_jumbo = usual > STANDARD_MTU && port.kind != Kind::Pcap;
        match (port.kernel_mtu, port.kind) {
            (None, _) => Self { mtu: usual, needs_setting: is_jumbo, restore: None },
            // mlx5 gives the kernel's interface whatever MTU the port is configured with. Lowering
            // it would cut the kernel's own jumbo frames, and the MTU of its VLAN interfaces.
            (Some(found), Kind::Nic) => {
                let mtu = allowed(settings.mtu.max(found));
                Self { mtu, needs_setting: mtu != found, restore: (mtu != found).then_some(found) }
            }
            (Some(found), _) => {
                let raises = is_jumbo && usual > found;
                Self { mtu: usual, needs_setting: raises, restore: raises.then_some(found) }
            }
        }
    }

    /// The bytes that a buffer must hold so that no frame is split. Intel's drivers use whole
    /// kibibytes of a buffer, gve and hns3 either 2 KiB or 4 KiB, and most expect at least 2 KiB.
    pub(crate) fn buffer_room(self) -> u16 {
        let frame = u32::from(self.mtu) + BUFFER_OVERHEAD;
        let step = if frame <= 4096 { 2048 } else { 1024 };
        frame.next_multiple_of(step).min(MAX_ROOM) as u16
    }
}
