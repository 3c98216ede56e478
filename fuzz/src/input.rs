//! The fuzzer's bytes as a series of choices. Once they run out, every choice is zero.

use arbitrary::{Arbitrary, Unstructured};
use rondo::{Levels, Nanos, Rate};

pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    pub fn below(&mut self, end: u8) -> u8 {
        self.any::<u8>() % end
    }

    pub fn rarely(&mut self) -> bool {
        self.any::<u8>() >= 240
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.any::<u8>()) % choices.len()]
    }

    /// What an honest peer would say, or rarely anything.
    pub fn or_any<T: Arbitrary<'a> + Default>(&mut self, honest: T) -> T {
        if self.rarely() { self.any() } else { honest }
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.any::<u8>()).min(self.0.len());
        self.0.bytes(len).unwrap_or_default()
    }

    /// Changes some of `bytes`, in place.
    pub fn spoil(&mut self, bytes: &mut [u8]) {
        // Headers are at the front, and most of the rest is opaque.
        let at = if self.any() { self.any::<u8>().into() } else { usize::from(self.any::<u16>()) };
        let (at, changes) = (at % bytes.len().max(1), self.bytes());
        bytes[at..].iter_mut().zip(changes).for_each(|(byte, change)| *byte ^= change);
    }

    pub fn message_len(&mut self) -> usize {
        self.pick(&[0, 1, 16, 32, 66, 67, 100, 436, 437, 1000, 1400, 3000, 8192, 20_000, 70_000])
    }

    pub fn span(&mut self) -> Nanos {
        Nanos::from_micros(self.pick(&[0, 1, 10, 200, 3000, 150_000, 1_100_000, 40_000_000]))
    }

    pub fn rate(&mut self) -> Option<Rate> {
        self.rarely().then(|| Rate::from_bits_per_second(10_000_000))
    }

    pub fn levels(&mut self) -> Option<Levels> {
        self.any::<bool>().then(|| Levels::new(&[2, 4]).expect("they rise"))
    }
}
