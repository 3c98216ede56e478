//! The YCSB load: which keys are read and updated, and values that prove themselves when read.
//!
//! The comparison with Redis compiles this file too, so that both stores get the same load. It
//! must therefore depend on nothing but the standard library.

/// Keys in the standard load.
pub(crate) const RECORDS: u32 = 1_000_000;
pub(crate) const KEY_BYTES: usize = 16;
pub(crate) const VALUE_BYTES: usize = 64;

const ZIPF_EXPONENT: f64 = 0.99;
const KNOT_BITS: u32 = 11;
const KNOTS: usize = 1 << KNOT_BITS;
/// Ranks are held in fixed point, with this many bits of fraction.
const FRACTION_BITS: u32 = 16;
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's output function.
#[inline]
fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) record: u32,
    pub(crate) is_update: bool,
}

/// Draws operations on Zipf-distributed records.
///
/// The usual samplers cost a `pow` or a cache miss, as much as a whole call. This one interpolates
/// between evenly spaced quantiles, which keeps each record within about 1% of its probability.
pub(crate) struct Mix {
    quantiles: Box<[u64; KNOTS + 1]>,
    update_below: u64,
}

impl Mix {
    pub(crate) fn new(records: u32, update_share: f64) -> Self {
        let weights: Vec<f64> = (1..=records).map(|n| f64::from(n).powf(-ZIPF_EXPONENT)).collect();
        let step = weights.iter().sum::<f64>() / KNOTS as f64;
        let mut quantiles = Box::new([u64::from(records) << FRACTION_BITS; KNOTS + 1]);
        let (mut knot, mut below) = (0, 0.0);
        for (rank, weight) in weights.iter().enumerate() {
            while knot < KNOTS && knot as f64 * step < below + weight {
                let position = rank as f64 + (knot as f64 * step - below) / weight;
                quantiles[knot] = (position * f64::from(1 << FRACTION_BITS)) as u64;
                knot += 1;
            }
            below += weight;
        }
        Self { quantiles, update_below: (update_share * 65_536.0).round() as u64 }
    }

    /// The operation with this sequence number. Drawing it again gives the same.
    #[inline]
    pub(crate) fn operation(&self, sequence: u64) -> Operation {
        let bits = mix(sequence.wrapping_add(1).wrapping_mul(GOLDEN));
        let knot = (bits >> (64 - KNOT_BITS)) as usize;
        let (low, high) = (self.quantiles[knot], self.quantiles[knot + 1]);
        let between = ((high - low) * (bits >> 16 & 0xff_ffff)) >> 24;
        Operation {
            record: ((low + between) >> FRACTION_BITS) as u32,
            is_update: bits & 0xffff < self.update_below,
        }
    }
}

/// A record's key. Popular records are no neighbours in key order.
#[inline]
pub(crate) fn key(record: u32) -> [u8; KEY_BYTES] {
    let mut key = *b"ycsb:key\0\0\0\0\0\0\0\0";
    key[8..].copy_from_slice(&u64::from(record).wrapping_mul(GOLDEN).to_le_bytes());
    key
}

/// A value whose every byte follows from the record and from the version at its front.
#[inline]
pub(crate) fn value(record: u32, version: u64) -> [u8; VALUE_BYTES] {
    let seed = (version.rotate_left(32) ^ u64::from(record)).wrapping_mul(GOLDEN);
    let mut value = [0; VALUE_BYTES];
    for (index, word) in value.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let bits = if index == 0 { version } else { seed ^ GOLDEN.wrapping_mul(index as u64) };
        *word = bits.to_le_bytes();
    }
    value
}

/// Whether `read` is, whole, a value that was once written to this record.
#[inline]
pub(crate) fn is_value_of(record: u32, read: &[u8]) -> bool {
    read.first_chunk().is_some_and(|version| read == value(record, u64::from_le_bytes(*version)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_zipf_and_the_update_share() {
        const DRAWS: u64 = 2_000_000;
        let mix = Mix::new(RECORDS, 0.05);
        let (mut decades, mut updates) = ([0.0; 7], 0.0);
        for operation in (0..DRAWS).map(|sequence| mix.operation(sequence)) {
            assert!(operation.record < RECORDS);
            decades[operation.record.checked_ilog10().map_or(0, |d| d as usize + 1)] += 1.0;
            updates += f64::from(operation.is_update);
        }
        let mass = |from: u32, to: u32| (from..to).map(|n| f64::from(n + 1).powf(-0.99)).sum();
        let total: f64 = mass(0, RECORDS);
        for (decade, drawn) in (0..).zip(decades) {
            let expected = mass(10_u32.pow(decade) / 10, 10_u32.pow(decade)) / total * DRAWS as f64;
            assert!((drawn / expected - 1.0).abs() < 0.01, "{decade}: {drawn} for {expected}");
        }
        assert!((updates / DRAWS as f64 - 0.05).abs() < 0.001);
    }

    #[test]
    fn a_foreign_torn_or_short_value_is_noticed() {
        assert!(is_value_of(7, &value(7, 3)));
        assert!(!is_value_of(8, &value(7, 3)));
        assert!(!is_value_of(7, &[&value(7, 3)[..32], &value(7, 4)[32..]].concat()));
        assert!(!is_value_of(7, &value(7, 3)[..63]));
        assert!(!is_value_of(7, &[]));
    }
}
