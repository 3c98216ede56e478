//! The DSCP that each priority carries in the IP header.

use crate::Priority;

/// The DSCP of normal traffic and of RC3's four fill levels.
///
/// The default is 0 for normal traffic and 8, 3, 2, 1 for levels 1 to 4. The first and the last of
/// those are the standard lower-effort code points (CS1 and LE), and Linux queues none of the four
/// ahead of DSCP 0. Its `pfifo_fast` queue puts 3 and 2 behind DSCP 0, and 8 and 1 beside it.
///
/// ```
/// use rondo_transport::{DscpMap, Priority};
///
/// let map = DscpMap::new(0, [10, 10, 2, 2])?;
/// assert_eq!(map.dscp(Priority::from_level(1)), 10);
/// assert_eq!(map.tos(Priority::from_level(1)), 10 << 2);
/// # Ok::<(), rondo_transport::DscpError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DscpMap([u8; Priority::COUNT]);

impl DscpMap {
    /// A map from the DSCP of normal traffic and those of levels 1 to 4. Levels may share a value.
    ///
    /// # Errors
    /// If a value is over 63, or if fill would not stay below normal traffic on a Linux host.
    pub fn new(normal: u8, fill: [u8; 4]) -> Result<Self, DscpError> {
        let all = [normal, fill[0], fill[1], fill[2], fill[3]];
        if let Some(dscp) = all.into_iter().find(|&dscp| dscp > 63) {
            return Err(DscpError::OutOfRange { dscp });
        }
        for dscp in fill {
            if dscp == normal {
                return Err(DscpError::SameAsNormal { dscp });
            }
            if linux_rank(dscp) > linux_rank(normal) {
                return Err(DscpError::OutranksNormal { dscp, normal });
            }
        }
        Ok(Self(all))
    }

    /// The six-bit code point of a priority.
    #[inline]
    pub const fn dscp(&self, priority: Priority) -> u8 {
        self.0[priority.level() as usize]
    }

    /// The whole IPv4 TOS or IPv6 traffic-class byte of a priority, with the ECN bits clear.
    #[inline]
    pub const fn tos(&self, priority: Priority) -> u8 {
        self.dscp(priority) << 2
    }
}

impl Default for DscpMap {
    fn default() -> Self {
        Self([0, 8, 3, 2, 1])
    }
}

/// How early Linux queues a packet. It still reads RFC 1349's delay and throughput bits, which are
/// bits 2 and 1 of a DSCP.
fn linux_rank(dscp: u8) -> u8 {
    match dscp & 0b110 {
        0b010 => 0, // bulk
        0b000 => 1, // best effort
        0b110 => 2, // interactive bulk
        _ => 3,     // interactive
    }
}

/// Why a [`DscpMap`] was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DscpError {
    /// A DSCP has six bits.
    #[error("DSCP {dscp} is out of range: use 0 to 63")]
    OutOfRange {
        /// The value given.
        dscp: u8,
    },
    /// No switch could tell this fill from normal traffic.
    #[error("fill cannot share DSCP {dscp} with normal traffic: give it another")]
    SameAsNormal {
        /// The shared value.
        dscp: u8,
    },
    /// The sending host would put this fill first.
    #[error(
        "Linux queues DSCP {dscp} ahead of normal traffic's DSCP {normal}: \
         give fill a value that leaves 2 or 3 when divided by 8"
    )]
    OutranksNormal {
        /// The fill level's value.
        dscp: u8,
        /// Normal traffic's value.
        normal: u8,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_passes_its_own_checks() {
        let [normal, fill @ ..] = DscpMap::default().0;
        assert_eq!(DscpMap::new(normal, fill), Ok(DscpMap::default()));
    }

    #[test]
    fn fill_may_not_land_in_the_interactive_band() {
        let refused = |normal, dscp| Err(DscpError::OutranksNormal { dscp, normal });
        assert_eq!(DscpMap::new(0, [1, 2, 3, 4]), refused(0, 4));
        assert_eq!(DscpMap::new(0, [12, 2, 3, 1]), refused(0, 12));
        // AF31 is itself in the bulk band, below CS1.
        assert_eq!(DscpMap::new(26, [8, 3, 2, 2]), refused(26, 8));
    }

    #[test]
    fn the_advice_in_the_error_works_for_every_normal_value() {
        for normal in 0..64 {
            let dscp = if normal == 2 { 3 } else { 2 };
            assert!(DscpMap::new(normal, [dscp; 4]).is_ok(), "{normal}");
        }
    }

    #[test]
    fn bad_values_are_named() {
        assert_eq!(DscpMap::new(64, [1; 4]), Err(DscpError::OutOfRange { dscp: 64 }));
        assert_eq!(DscpMap::new(0, [1, 0, 1, 1]), Err(DscpError::SameAsNormal { dscp: 0 }));
    }
}
