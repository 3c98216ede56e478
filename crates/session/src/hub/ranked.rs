//! Sessions that contend for a link, in two orders: by rank, and by age.

use core::num::NonZeroU32;
use core::ops::{Index, IndexMut};

use super::host::{Host, Owned};
use super::slab::{Indices, Slab};
use crate::calls::Rank;

/// Names an entry of a [`Ranked`], until that is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(NonZeroU32);

impl Key {
    fn index(self) -> u32 {
        self.0.get() - 1
    }
}

/// An entry's neighbours in a list, or the list's own ends.
#[derive(Clone, Copy, Default)]
struct Links {
    first_or_previous: Option<Key>,
    last_or_next: Option<Key>,
}

/// One of the two orders.
#[derive(Clone, Copy)]
enum List {
    Rank(Rank),
    Age,
}

struct Node<T> {
    value: T,
    rank: Option<Rank>,
    by_rank: Links,
    by_age: Links,
}

/// Every entry is in the order by age, and those that are queued are in the list of their rank too.
/// Bit `n` of `occupied` is set while rank `n` has any. Every operation takes constant time.
pub(super) struct Ranked<H: Host, T> {
    occupied: u64,
    nodes: Slab<H, Option<Node<T>>>,
    indices: Indices<H>,
    ages: Links,
    ranks: Owned<H, [Links; Rank::COUNT]>,
}

impl<H: Host, T> Ranked<H, T> {
    pub(super) fn new() -> Self {
        let (nodes, indices, ages) = Default::default();
        Self { occupied: 0, nodes, indices, ages, ranks: [Links::default(); Rank::COUNT].into() }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn len(&self) -> usize {
        self.indices.taken()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn has_queued(&self) -> bool {
        self.occupied != 0
    }

    /// Adds the youngest entry, which is not yet queued. There is room for one for each session.
    pub(super) fn insert(&mut self, value: T) -> Key {
        let (index, links) = (self.indices.take(), Links::default());
        self.nodes.insert(index, Some(Node { value, rank: None, by_rank: links, by_age: links }));
        let key = Key(NonZeroU32::MIN.saturating_add(index));
        self.link(key, List::Age, false);
        key
    }

    pub(super) fn remove(&mut self, key: Key) {
        self.dequeue(key);
        self.unlink(key, List::Age);
        self.nodes.remove(key.index());
        self.indices.give_back(key.index());
    }

    /// The rank at which an entry is queued, if it is.
    pub(super) fn rank(&self, key: Key) -> Option<Rank> {
        self.node(key).rank
    }

    /// Puts an entry first or last among those of a rank, wherever it was before.
    pub(super) fn enqueue(&mut self, key: Key, rank: Rank, is_first: bool) {
        self.dequeue(key);
        self.node_mut(key).rank = Some(rank);
        self.occupied |= 1 << rank.get();
        self.link(key, List::Rank(rank), is_first);
    }

    pub(super) fn dequeue(&mut self, key: Key) {
        if let Some(rank) = self.node_mut(key).rank.take() {
            self.unlink(key, List::Rank(rank));
            if self.ends(List::Rank(rank)).first_or_previous.is_none() {
                self.occupied &= !(1 << rank.get());
            }
        }
    }

    /// The lowest rank that has an entry.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn best_rank(&self) -> Option<Rank> {
        self.has_queued().then(|| Rank::from_wire(self.occupied.trailing_zeros() as u8))
    }

    /// The first entry of that rank.
    pub(super) fn best(&self) -> Option<Key> {
        self.ranks[usize::from(self.best_rank()?.get())].first_or_previous
    }

    /// Every entry, the oldest first.
    pub(super) fn by_age(&self) -> impl Iterator<Item = Key> {
        core::iter::successors(self.ages.first_or_previous, |&key| {
            self.node(key).by_age.last_or_next
        })
    }

    pub(super) fn make_youngest(&mut self, key: Key) {
        self.unlink(key, List::Age);
        self.link(key, List::Age, false);
    }

    fn link(&mut self, key: Key, list: List, is_first: bool) {
        let Links { first_or_previous: first, last_or_next: last } = *self.ends(list);
        let (previous, next) = if is_first { (None, first) } else { (last, None) };
        self.join(list, previous, Some(key));
        self.join(list, Some(key), next);
    }

    fn unlink(&mut self, key: Key, list: List) {
        let Links { first_or_previous, last_or_next } = *self.links(key, list);
        self.join(list, first_or_previous, last_or_next);
    }

    /// Makes two entries neighbours. `None` stands for an end of the list.
    fn join(&mut self, list: List, previous: Option<Key>, next: Option<Key>) {
        match previous {
            Some(previous) => self.links(previous, list).last_or_next = next,
            None => self.ends(list).first_or_previous = next,
        }
        match next {
            Some(next) => self.links(next, list).first_or_previous = previous,
            None => self.ends(list).last_or_next = previous,
        }
    }

    fn ends(&mut self, list: List) -> &mut Links {
        match list {
            List::Rank(rank) => &mut self.ranks[usize::from(rank.get())],
            List::Age => &mut self.ages,
        }
    }

    fn links(&mut self, key: Key, list: List) -> &mut Links {
        match list {
            List::Rank(_) => &mut self.node_mut(key).by_rank,
            List::Age => &mut self.node_mut(key).by_age,
        }
    }

    fn node(&self, key: Key) -> &Node<T> {
        self.nodes[key.index() as usize].as_ref().expect("a key that has not been removed")
    }

    fn node_mut(&mut self, key: Key) -> &mut Node<T> {
        self.nodes[key.index() as usize].as_mut().expect("a key that has not been removed")
    }
}

impl<H: Host, T> Index<Key> for Ranked<H, T> {
    type Output = T;

    fn index(&self, key: Key) -> &T {
        &self.node(key).value
    }
}

impl<H: Host, T> IndexMut<Key> for Ranked<H, T> {
    fn index_mut(&mut self, key: Key) -> &mut T {
        &mut self.node_mut(key).value
    }
}

#[cfg(all(test, feature = "alloc"))]
mod tests {
    use std::vec::Vec;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::storage::Heap;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_two_plain_lists(steps in prop::collection::vec((0..7, any::<usize>(), 0..4u8), 1..200)) {
            let mut ranked = Ranked::<Heap, ()>::new();
            let (mut ages, mut queued) = (Vec::<Key>::new(), Vec::<(Rank, Key)>::new());
            for (step, pick, rank) in steps {
                if step < 2 || ages.is_empty() {
                    ages.push(ranked.insert(()));
                    continue;
                }
                let (key, rank) = (ages[pick % ages.len()], Rank::from_wire(21 * rank));
                queued.retain(|&(_, other)| step == 2 || other != key);
                ages.retain(|&other| step > 3 || other != key);
                match step {
                    2 => (ranked.make_youngest(key), ages.push(key)).0,
                    3 => ranked.remove(key),
                    4 => ranked.dequeue(key),
                    5 => (ranked.enqueue(key, rank, true), queued.insert(0, (rank, key))).0,
                    _ => (ranked.enqueue(key, rank, false), queued.push((rank, key))).0,
                }
                prop_assert_eq!(ranked.best(), queued.iter().min_by_key(|(rank, _)| *rank).map(|&(_, key)| key));
                prop_assert_eq!(ranked.by_age().collect::<Vec<_>>(), &ages[..]);
            }
        }
    }
}
