//! How many packets go at each low priority.

use core::fmt;

/// One of the four priorities below normal traffic. Level 1 is the highest of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level(u8);

impl Level {
    /// The level's number, from 1 to 4.
    #[inline]
    pub const fn get(self) -> u8 {
        self.0
    }
}

/// How a message's packets, counted from its tail, are shared among the levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Levels {
    /// How many packets go at each level or a higher one; `u32::MAX` from the last level in use.
    ends: [u32; 3],
}

impl Levels {
    /// RC3's own, and the default: 40 packets at level 1, 400 at 2, 4000 at 3, and the rest at 4.
    pub const PUBLISHED: Self = Self { ends: [40, 440, 4440] };

    /// Everything at level 1, for a network with only one queue to spare.
    pub const SINGLE: Self = Self { ends: [u32::MAX; 3] };

    /// Levels of the given sizes in packets, from level 1 down, and one more for the rest.
    ///
    /// # Errors
    /// If there are more than three sizes, one is zero, or they add up to 2³² − 1 or more.
    pub fn new(packets: &[u32]) -> Result<Self, LevelsError> {
        let mut levels = Self::SINGLE;
        if packets.len() > levels.ends.len() {
            return Err(LevelsError::TooMany { given: packets.len() });
        }
        let mut total = 0u32;
        for ((end, &size), level) in levels.ends.iter_mut().zip(packets).zip(1..) {
            if size == 0 {
                return Err(LevelsError::Empty { level: Level(level) });
            }
            total = total.saturating_add(size);
            if total == u32::MAX {
                return Err(LevelsError::TooLarge);
            }
            *end = total;
        }
        Ok(levels)
    }

    /// How many levels are in use, from 1 to 4.
    pub fn count(&self) -> u8 {
        self.level_of(u32::MAX - 1).get()
    }

    /// The level of the packet that has `packets_after` others between it and the message's end.
    #[inline]
    pub fn level_of(&self, packets_after: u32) -> Level {
        let passed = |&end: &u32| u8::from(end != u32::MAX && packets_after >= end);
        Level(1 + self.ends.iter().map(passed).sum::<u8>())
    }
}

impl Default for Levels {
    fn default() -> Self {
        Self::PUBLISHED
    }
}

/// Why [`Levels::new`] refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LevelsError {
    /// More than three sizes were given.
    TooMany {
        /// How many.
        given: usize,
    },
    /// A size was zero.
    Empty {
        /// Whose.
        level: Level,
    },
    /// The sizes add up to more packets than a message can have.
    TooLarge,
}

impl fmt::Display for LevelsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooMany { given } => {
                write!(f, "{given} level sizes given; give at most 3, as level 4 takes the rest")
            }
            Self::Empty { level } => {
                write!(f, "level {} has no packets; give it at least one", level.get())
            }
            Self::TooLarge => {
                write!(f, "the level sizes must add up to fewer than {} packets", u32::MAX)
            }
        }
    }
}

impl core::error::Error for LevelsError {}
