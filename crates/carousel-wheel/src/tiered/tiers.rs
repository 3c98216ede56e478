//! The slots of a tiered wheel.
//!
//! Read a tick as digits in base 64. A tick after the cursor belongs to the tier of the highest
//! digit in which the two differ, and to the slot that is its own digit there. So every tick of a
//! tier precedes every tick of the tiers above, and the first occupied slot is two bit scans away.
//!
//! The cursor does not follow the clock. It moves only to the earliest tick of the first occupied
//! slot, as that slot is emptied, which leaves every other tick in the slot where it belongs.

use super::list::List;
use super::storage::{NONE, Timer};

const DIGIT_BITS: u32 = 6;
const SLOTS_PER_TIER: usize = 1 << DIGIT_BITS;
const TIERS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;

#[derive(Clone, Copy)]
struct Slot {
    list: List,
    /// The earliest tick put here since the slot was last empty. Waking at this, and not at the
    /// start of the slot, spares a far entry one early wake-up for each tier.
    earliest: u64,
}

/// Entries by tick: those after the cursor in slots, and the rest in the order they fell due.
#[derive(Clone)]
pub(super) struct Tiers {
    cursor: u64,
    due: List,
    /// A bit for each tier that has an occupied slot.
    occupied_tiers: u32,
    /// For each tier, a bit for each occupied slot.
    occupied_slots: [u64; TIERS],
    slots: [[Slot; SLOTS_PER_TIER]; TIERS],
}

impl Tiers {
    pub(super) const fn new() -> Self {
        Self {
            cursor: 0,
            due: List::EMPTY,
            occupied_tiers: 0,
            occupied_slots: [0; TIERS],
            slots: [[Slot { list: List::EMPTY, earliest: 0 }; SLOTS_PER_TIER]; TIERS],
        }
    }

    #[inline]
    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// No later than any tick in a slot, and after the cursor. `None` if all slots are empty.
    #[inline]
    pub(super) fn earliest(&self) -> Option<u64> {
        self.first_slot().map(|(tier, digit)| self.slots[tier][digit].earliest)
    }

    /// Links the place `index` where its tick belongs.
    #[inline(always)]
    pub(super) fn link<T>(&mut self, index: u32, timers: &mut [Timer<T>]) {
        let tick = timers[index as usize].tick;
        let Some((tier, digit)) = self.slot_of(tick) else {
            return self.due.push(index, timers);
        };
        let slot = &mut self.slots[tier][digit];
        if slot.list.is_empty() {
            slot.earliest = tick;
            self.occupied_slots[tier] |= 1 << digit;
            self.occupied_tiers |= 1 << tier;
        } else {
            slot.earliest = slot.earliest.min(tick);
        }
        slot.list.push(index, timers);
    }

    /// Unlinks the place `index`, and returns whether that emptied its list.
    #[inline(always)]
    pub(super) fn unlink<T>(&mut self, index: u32, timers: &mut [Timer<T>]) -> bool {
        let Some((tier, digit)) = self.slot_of(timers[index as usize].tick) else {
            self.due.remove(index, timers);
            return self.due.is_empty();
        };
        let list = &mut self.slots[tier][digit].list;
        list.remove(index, timers);
        let emptied = list.is_empty();
        if emptied {
            self.vacate(tier, digit);
        }
        emptied
    }

    /// Unlinks the place that has been due the longest.
    #[inline(always)]
    pub(super) fn pop_due<T>(&mut self, timers: &mut [Timer<T>]) -> Option<u32> {
        let index = Some(self.due.head()).filter(|&index| index != NONE)?;
        self.due.remove(index, timers);
        Some(index)
    }

    /// Makes due, in order, every tick that `has_come` accepts, and returns [`Self::earliest`].
    #[inline(always)]
    pub(super) fn advance<T>(
        &mut self,
        has_come: impl Fn(u64) -> bool,
        timers: &mut [Timer<T>],
    ) -> Option<u64> {
        loop {
            let (tier, digit) = self.first_slot()?;
            let Slot { list, earliest } = self.slots[tier][digit];
            if !has_come(earliest) {
                return Some(earliest);
            }
            self.slots[tier][digit].list = List::EMPTY;
            self.vacate(tier, digit);
            self.cursor = earliest;
            if tier == 0 {
                // A slot of the lowest tier holds a single tick.
                self.due.append(list, timers);
                continue;
            }
            let mut index = list.head();
            while index != NONE {
                let next = timers[index as usize].next;
                self.link(index, timers);
                index = next;
            }
        }
    }

    /// The tier and the digit of a tick, or `None` if it is due.
    #[inline(always)]
    fn slot_of(&self, tick: u64) -> Option<(usize, usize)> {
        if tick <= self.cursor {
            return None;
        }
        let tier = ((tick ^ self.cursor) | 1).ilog2() / DIGIT_BITS;
        Some((tier as usize, (tick >> (tier * DIGIT_BITS)) as usize % SLOTS_PER_TIER))
    }

    #[inline(always)]
    fn first_slot(&self) -> Option<(usize, usize)> {
        let tier = self.occupied_tiers.trailing_zeros() as usize;
        let digit = self.occupied_slots.get(tier)?.trailing_zeros() as usize;
        Some((tier, digit % SLOTS_PER_TIER))
    }

    #[inline(always)]
    fn vacate(&mut self, tier: usize, digit: usize) {
        self.occupied_slots[tier] &= !(1 << digit);
        if self.occupied_slots[tier] == 0 {
            self.occupied_tiers &= !(1 << tier);
        }
    }
}
