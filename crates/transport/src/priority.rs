//! The priority that a send names.

/// Normal traffic, or one of RC3's four levels below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Priority(u8);

impl Priority {
    /// Everything but RC3 fill.
    pub const NORMAL: Self = Self(0);
    /// How many priorities there are.
    pub const COUNT: usize = 5;

    /// Level 0 is normal; 1 to 4 are ever lower. Anything larger is taken as 4.
    #[inline]
    pub const fn from_level(level: u8) -> Self {
        Self(if level > 4 { 4 } else { level })
    }

    /// The level, from 0 to 4.
    #[inline]
    pub const fn level(self) -> u8 {
        self.0
    }

    /// Whether this is below normal.
    #[inline]
    pub const fn is_fill(self) -> bool {
        self.0 != 0
    }
}
