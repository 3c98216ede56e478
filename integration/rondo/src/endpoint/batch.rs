//! When to stop reading a burst and send the answers so far, so that the peer works meanwhile.

/// The fewest messages that are worth a flush: where it is cheap, and where it is a system call.
const LEAST_MESSAGES: (usize, usize) = (60, 384);
/// A long burst is answered in about this many parts. More would not add to the overlap.
const PARTS: usize = 4;

#[derive(Debug)]
pub(super) struct Batch {
    least: usize,
    /// How many messages call for an answer in this burst, going by the last.
    limit: usize,
    unanswered: usize,
    messages: usize,
    datagrams: usize,
    last_messages: usize,
    was_lone: bool,
}

impl Batch {
    pub(super) fn new(flush_is_cheap: bool) -> Self {
        let least = if flush_is_cheap { LEAST_MESSAGES.0 } else { LEAST_MESSAGES.1 };
        Self {
            least,
            limit: least,
            unanswered: 0,
            messages: 0,
            datagrams: 0,
            last_messages: 0,
            was_lone: false,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn add(&mut self, messages: usize) {
        self.unanswered += messages;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_due(&self) -> bool {
        self.unanswered >= self.limit
    }

    /// Whether the last burst had only one datagram.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn was_lone(&self) -> bool {
        self.was_lone
    }

    /// Whether the last burst was one of a pipeline's, where the next is not urgent.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn is_pipelined(&self) -> bool {
        self.last_messages > 8
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn answered(&mut self) {
        self.messages += std::mem::take(&mut self.unanswered);
    }

    /// How many the present burst has had.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn datagrams(&self) -> usize {
        self.datagrams
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn end_datagram(&mut self) {
        self.datagrams += 1;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn end_burst(&mut self) {
        self.answered();
        self.last_messages = std::mem::take(&mut self.messages);
        self.limit = self.least.max(self.last_messages / PARTS);
        self.was_lone = std::mem::take(&mut self.datagrams) == 1;
    }
}
