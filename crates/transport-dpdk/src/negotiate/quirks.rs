//! What a NIC's driver does that it does not report.

/// What QEMU and virtio-user give a ring unless they are told otherwise.
const USUAL_VIRTIO_RING: u16 = 256;

/// Facts from the drivers' source. The default trusts a driver with nothing that could go wrong
/// unnoticed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quirks {
    /// Whether `rte_eth_read_clock` reads the clock that stamps received frames. From DPDK 25.07,
    /// ice reads the host's clock there, and cnxk extrapolates from the CPU's.
    pub(crate) reads_stamping_clock: bool,
    /// Whether an `rte_flow` rule on the UDP payload is known to be obeyed. A driver may accept a
    /// rule and ignore that part of it, which would put every shard's datagrams on one queue.
    pub(crate) matches_payload: bool,
    /// The most bytes that it writes to one buffer, for releases in which it does not say.
    pub(crate) max_rx_buffer: Option<u32>,
    pub(crate) rx_ring: RingSizing,
}

impl Quirks {
    pub(crate) fn of(driver: &str) -> Self {
        let none = Self::default();
        match driver {
            "mlx5_pci" | "mlx5_auxiliary" => Self { reads_stamping_clock: true, ..none },
            "net_i40e" => Self { matches_payload: true, ..none },
            "net_gve" | "net_hns3" | "net_hns3_vf" => Self { max_rx_buffer: Some(4096), ..none },
            "net_virtio" | "net_virtio_user" => Self { rx_ring: RingSizing::ByHost, ..none },
            "net_vhost" => Self { rx_ring: RingSizing::ByGuest, ..none },
            _ => none,
        }
    }
}

/// Who decides how many descriptors a receive ring has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum RingSizing {
    /// The driver gives what was asked, or reports what it gave.
    #[default]
    AsAsked,
    /// virtio silently keeps to the size that the hypervisor chose. It puts a buffer in each
    /// descriptor as it starts, so the buffers that it takes show the size.
    ByHost,
    /// vhost reads the ring of a guest that may not have connected yet.
    ByGuest,
}

/// What a started port shows of one receive ring.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RingEvidence {
    /// The size that the driver reports, if it does.
    pub(crate) reported: Option<u16>,
    /// The buffers that the driver took from the pool for this ring.
    pub(crate) buffers_taken: u32,
}

impl RingSizing {
    /// The descriptors that peers may be given credit for. It is never more than were `asked` for,
    /// since the pool was sized by that.
    pub(crate) fn real_size(self, asked: u16, seen: RingEvidence) -> u16 {
        let unreported = match self {
            Self::AsAsked => asked,
            Self::ByHost if seen.buffers_taken > 0 => {
                seen.buffers_taken.try_into().unwrap_or(asked)
            }
            Self::ByHost | Self::ByGuest => USUAL_VIRTIO_RING,
        };
        seen.reported.unwrap_or(unreported).min(asked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_is_as_large_as_the_driver_made_it() {
        let size = |driver, reported, buffers_taken| {
            Quirks::of(driver).rx_ring.real_size(2048, RingEvidence { reported, buffers_taken })
        };
        assert_eq!(size("net_virtio", None, 1024), 1024);
        assert_eq!(size("net_virtio", None, 0), 256);
        assert_eq!(size("net_vhost", None, 0), 256);
        assert_eq!(size("net_netvsc", Some(512), 0), 512);
        assert_eq!(size("mlx5_pci", Some(4096), 0), 2048);
        assert_eq!(size("net_ena", None, 2047), 2048);
    }
}
