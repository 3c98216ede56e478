//! Which packets have arrived, and the acknowledgement that says so.

use packet_codec::wire::{Ack, Frame, Writer};
use rtt_clock::{Instant, Nanos};

use crate::storage::Store;

const WORDS: usize = 16;
/// A packet is reported in this many acknowledgements, so that losing some costs nothing.
const REPEATS: usize = 4;
/// No sender gets this far ahead, and no packet that is worth reading falls this far behind.
const FAR: u64 = 1 << 20;
/// After this long without a packet, none that is missing is still worth waiting for.
const GAPS_KEPT: Nanos = Nanos::from_millis(100);

/// When a datagram came.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// The time.
    pub now: Instant,
    /// When the datagram reached the host, or failing that, when it was picked up.
    pub at: Instant,
    /// How much earlier than `at` it may in fact have come.
    pub doubt: Nanos,
    /// Whether a switch has marked it with ECN's "congestion experienced".
    pub is_marked: bool,
}

impl Arrival {
    /// A datagram picked up `now`, which the NIC or the kernel stamped `at`.
    #[inline]
    pub fn stamped(now: Instant, at: Instant) -> Self {
        Self { now, at: at.min(now), doubt: Nanos::ZERO, is_marked: false }
    }

    /// A datagram picked up `now`, from a queue that was last seen empty at `empty_at`.
    #[inline]
    pub fn between(empty_at: Instant, now: Instant) -> Self {
        Self { now, at: now, doubt: now - empty_at, is_marked: false }
    }
}

/// How urgently an acknowledgement is to be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AckOwed {
    #[default]
    Nothing,
    /// With the next datagram that goes anyway.
    Delayed,
    /// At once, because a packet is missing or came late.
    Gap,
    /// At once, because a packet bore `ACK_NOW`. The peer's probe timer runs until it hears.
    Elicited,
}

/// The peer's tracked packets that have been acted on. None is taken twice: one too old to be
/// remembered counts as a duplicate.
pub(crate) struct Received<S: Store> {
    /// Zero until a packet arrives: numbers start at one.
    largest: u64,
    /// Every packet after this one, up to `largest`, has arrived.
    gap_at: u64,
    largest_at: Instant,
    /// The longest that `largest` can have waited on this host before it was picked up.
    largest_waited: Nanos,
    owed: AckOwed,
    /// The lowest packet that was news for each of the last acknowledgements, newest first.
    lowest: [u64; REPEATS],
    /// Only while packets come out of order. Without it, none up to `largest` is taken.
    window: Option<S::Boxed<Window>>,
}

#[derive(Debug, Default)]
struct Window {
    /// Of the packets up to this one, it is not known which arrived.
    unknown: u64,
    /// Packet `n` is bit `n % 64` of word `n / 64 % WORDS`.
    words: [u64; WORDS],
}

impl Window {
    fn insert(&mut self, number: u64) {
        self.words[word_of(number)] |= 1 << (number % 64);
    }
}

impl<S: Store> Default for Received<S> {
    fn default() -> Self {
        Self {
            largest: 0,
            gap_at: 0,
            largest_at: Instant::ZERO,
            largest_waited: Nanos::ZERO,
            owed: AckOwed::Nothing,
            lowest: [0; REPEATS],
            window: None,
        }
    }
}

impl<S: Store> Received<S> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn owed(&self) -> AckOwed {
        self.owed
    }

    /// Whether a packet with a higher number, or a tracked one with this number, has been taken.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_overtaken(&self, number: u64) -> bool {
        number <= self.largest
    }

    /// Whether a tracked packet is known not to have arrived before.
    #[inline]
    pub(crate) fn is_new(&self, number: u64) -> bool {
        if number > self.largest {
            return number - self.largest < FAR;
        }
        self.window.as_deref().is_some_and(|window| {
            number > window.unknown
                && self.largest / 64 - number / 64 < WORDS as u64
                && window.words[word_of(number)] >> (number % 64) & 1 == 0
        })
    }

    /// Whether an untracked packet, which carries its sender's next number, is of the present.
    #[inline]
    pub(crate) fn is_recent(&self, number: u64) -> bool {
        number.abs_diff(self.largest) < FAR
    }

    /// Whether a tracked packet is the next, with no gap to keep track of.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_next(&self, number: u64) -> bool {
        number == self.largest + 1 && !self.has_window()
    }

    /// Notes a packet for which [`is_next`](Self::is_next) held.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn record_next(&mut self, ack_eliciting: bool, arrival: &Arrival) {
        self.largest += 1;
        (self.largest_at, self.largest_waited) = (arrival.at, arrival.doubt);
        if self.owed == AckOwed::Nothing {
            self.lowest = [self.largest, self.lowest[0], self.lowest[1], self.lowest[2]];
            self.owed = AckOwed::Delayed;
        }
        if ack_eliciting {
            self.owed = AckOwed::Elicited;
        }
    }

    /// The same for a packet with `ACK_NOW`, while an acknowledgement is owed already.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn record_follower(&mut self, arrival: &Arrival) {
        (self.largest, self.owed) = (self.largest + 1, AckOwed::Elicited);
        (self.largest_at, self.largest_waited) = (arrival.at, arrival.doubt);
    }

    /// Notes a packet for which [`is_new`](Self::is_new) held.
    #[inline]
    pub(crate) fn record(&mut self, number: u64, ack_eliciting: bool, arrival: &Arrival) {
        let in_order = number == self.largest + 1;
        if in_order && number - self.gap_at > 64 * WORDS as u64 {
            // The last gap has left the window, which now holds nothing that `largest` does not say.
            self.window = None;
        } else if !in_order || self.has_window() {
            self.record_in_window(number);
        }
        if number > self.largest {
            if !in_order {
                self.gap_at = number - 1;
            }
            (self.largest, self.largest_at, self.largest_waited) =
                (number, arrival.at, arrival.doubt);
        }
        if self.owed == AckOwed::Nothing {
            self.lowest = [number, self.lowest[0], self.lowest[1], self.lowest[2]];
        }
        self.lowest[0] = self.lowest[0].min(number);
        let owed = match (ack_eliciting, in_order) {
            (true, _) => AckOwed::Elicited,
            (false, false) => AckOwed::Gap,
            (false, true) => AckOwed::Delayed,
        };
        self.owed = self.owed.max(owed);
    }

    #[inline(never)]
    fn record_in_window(&mut self, number: u64) {
        let window = self.window.get_or_insert_with(|| {
            let mut window = S::Boxed::<Window>::default();
            window.unknown = self.gap_at;
            let oldest = (self.largest / 64).saturating_sub(WORDS as u64 - 1) * 64;
            (oldest.max(self.gap_at + 1)..=self.largest).for_each(|arrived| window.insert(arrived));
            window
        });
        for back in 0..(number / 64).saturating_sub(self.largest / 64).min(WORDS as u64) {
            window.words[word_of(number - back * 64)] = 0;
        }
        window.insert(number);
    }

    #[inline]
    pub(crate) fn has_window(&self) -> bool {
        self.window.is_some()
    }

    /// Forgets the gaps once packets have stopped. A straggler is then dropped, and sent again.
    pub(crate) fn shrink(&mut self, now: Instant) {
        self.window.take_if(|_| now - self.largest_at > GAPS_KEPT);
    }

    /// Whether the next acknowledgement is in danger of not reaching back to the last one.
    #[inline]
    pub(crate) fn is_backlogged(&self) -> bool {
        self.owed >= AckOwed::Gap && self.largest >= self.backlogged_at()
    }

    /// The packet from which it would be.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn backlogged_at(&self) -> u64 {
        self.lowest[0] + 16 * WORDS as u64
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn largest(&self) -> u64 {
        self.largest
    }

    /// Packet `number` may have waited for so much longer.
    pub(crate) fn add_wait(&mut self, number: u64, wait: Nanos) {
        if number == self.largest {
            self.largest_waited = self.largest_waited + wait;
        }
    }

    pub(crate) fn has_any(&self) -> bool {
        self.largest > 0
    }

    #[inline]
    pub(crate) fn write_ack(&mut self, writer: &mut Writer<'_>, now: Instant, credit: u16) {
        self.note_ack_sent();
        let ack = self.ack_of_run(now, credit);
        match self.gaps_to_report() {
            Some((window, oldest)) => self.write_with_bitmap(window, writer, ack, oldest),
            None => _ = writer.push(&Frame::Ack(ack)),
        }
    }

    /// The acknowledgement to send, unless it needs a bitmap.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn plain_ack(&self, now: Instant, credit: u16) -> Option<Ack<'static>> {
        self.gaps_to_report().is_none().then(|| self.ack_of_run(now, credit))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn note_ack_sent(&mut self) {
        self.owed = AckOwed::Nothing;
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn ack_of_run(&self, now: Instant, credit: u16) -> Ack<'static> {
        let waited = self.largest_waited.as_nanos().div_ceil(Ack::WAITED_UNIT_NANOS);
        Ack {
            largest: self.largest as u32,
            run: u16::try_from(self.largest - self.gap_at).unwrap_or(u16::MAX),
            bitmap: &[],
            held_nanos: u32::try_from((now - self.largest_at).as_nanos()).unwrap_or(u32::MAX),
            waited: u16::try_from(waited).unwrap_or(u16::MAX),
            credit,
        }
    }

    /// The window and the oldest packet to report, if one since then is missing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn gaps_to_report(&self) -> Option<(&Window, u64)> {
        let window = self.window.as_deref()?;
        let oldest = self.lowest.into_iter().fold(self.largest.saturating_sub(32), u64::min);
        (self.gap_at >= oldest.max(1)).then_some((window, oldest))
    }

    /// Goes on as if `count` more packets had arrived.
    #[cfg(test)]
    pub(crate) fn skip(&mut self, count: u64) {
        self.largest += count;
        self.lowest = [self.largest; REPEATS];
    }

    #[cold]
    fn write_with_bitmap(
        &self,
        window: &Window,
        writer: &mut Writer<'_>,
        ack: Ack<'_>,
        oldest: u64,
    ) {
        let count = ((self.largest / 64 - oldest / 64) as usize + 1).min(WORDS);
        let mut bitmap = [[0; 8]; WORDS];
        for (back, word) in bitmap[..count].iter_mut().enumerate() {
            *word = window.words[word_of(self.largest - back as u64 * 64)].to_le_bytes();
        }
        writer.push(&Frame::Ack(Ack { run: 0, bitmap: &bitmap[..count], ..ack }));
    }
}

#[inline]
fn word_of(number: u64) -> usize {
    (number / 64) as usize % WORDS
}
