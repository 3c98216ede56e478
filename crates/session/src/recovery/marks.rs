//! ECN marks: counting those that arrive, and reading the peer's count.

/// A new count is reported in this many acknowledgements, so that losing some costs nothing.
const REPEATS: u8 = 3;
/// A count further ahead than this is one from the past, which has been overtaken.
const MOST_NEWS: u32 = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Marks {
    received: u32,
    /// The highest count that the peer has reported.
    reported: u32,
    /// Reported marks that the controller has yet to hear of.
    unread: u16,
    repeats: u8,
}

impl Marks {
    /// A packet has arrived with a mark.
    pub(crate) fn count(&mut self) {
        (self.received, self.repeats) = (self.received.wrapping_add(1), REPEATS);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn has_report(&self) -> bool {
        self.repeats > 0
    }

    /// The count, if the next acknowledgement is to come with it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take_report(&mut self) -> Option<u32> {
        self.repeats = self.repeats.checked_sub(1)?;
        Some(self.received)
    }

    pub(crate) fn handle_report(&mut self, count: u32) {
        let news = count.wrapping_sub(self.reported);
        if news < MOST_NEWS {
            self.reported = count;
            self.unread = self.unread.saturating_add(u16::try_from(news).unwrap_or(u16::MAX));
        }
    }

    /// How many packets have been reported as marked since this was last asked.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take_unread(&mut self) -> u16 {
        core::mem::take(&mut self.unread)
    }
}
