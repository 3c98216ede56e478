//! A wheel's shape.

use core::fmt;

use crate::Span;

/// What becomes of an entry that is due beyond the horizon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Horizon {
    /// It is held until the horizon, and so leaves early. This suits pacing.
    Clamp,
    /// It is handed back. This suits hard limits.
    Refuse,
}

/// The width and number of a wheel's slots, and what happens past the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    pub(super) slot_width: Span,
    pub(super) slots: u32,
    pub(super) beyond: Horizon,
}

impl Config {
    /// The most slots that a wheel can have.
    pub const MAX_SLOTS: u32 = 1 << 23;

    /// `slots` slots of `slot_width` each. Neither need be a power of two.
    ///
    /// An entry leaves up to one width late. A slot takes a little over eight bytes.
    ///
    /// # Errors
    /// If either is zero, or there are more than [`MAX_SLOTS`](Self::MAX_SLOTS).
    pub const fn new(slot_width: Span, slots: u32, beyond: Horizon) -> Result<Self, ConfigError> {
        if slot_width.as_nanos() == 0 {
            Err(ConfigError::ZeroWidth)
        } else if slots == 0 || slots > Self::MAX_SLOTS {
            Err(ConfigError::SlotCount { given: slots })
        } else {
            Ok(Self { slot_width, slots, beyond })
        }
    }

    /// The width of a slot.
    pub const fn slot_width(&self) -> Span {
        self.slot_width
    }

    /// What becomes of an entry that is due beyond the horizon.
    #[inline]
    pub const fn beyond(&self) -> Horizon {
        self.beyond
    }

    /// How far ahead an entry can be due: the slots' number times their width.
    #[inline]
    pub const fn horizon(&self) -> Span {
        Span::from_nanos(self.slot_width.as_nanos().saturating_mul(self.slots as u64))
    }
}

/// Why a wheel could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigError {
    /// The slots have no width.
    ZeroWidth,
    /// There are no slots, or too many.
    SlotCount {
        /// How many were asked for.
        given: u32,
    },
    /// The storage's index is too short for the slots.
    IndexTooShort {
        /// How many words it needs.
        needed: usize,
    },
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ZeroWidth => f.write_str("a slot must be at least 1 ns wide"),
            Self::SlotCount { given } => {
                write!(f, "a wheel has 1 to {} slots, not {given}", Config::MAX_SLOTS)
            }
            Self::IndexTooShort { needed } => {
                write!(f, "the index needs {needed} words; size it with `index_words`")
            }
        }
    }
}

impl core::error::Error for ConfigError {}
