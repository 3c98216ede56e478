//! The widest checksum that this processor can run.

use packet_codec::net::Checksum;

/// Work that sums many frames. It is compiled once for each width, with the sum inlined, which for
/// small frames saves as much as the width does. Mark `run` `#[inline(always)]`.
pub(crate) trait Summing {
    type Output;

    /// `sum` takes up to 64 KiB.
    fn run(self, sum: impl Fn(&[u8]) -> Checksum) -> Self::Output;
}

/// A width that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summer(Width);

#[derive(Clone, Copy, Debug)]
enum Width {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Summer {
    pub(crate) fn best() -> Self {
        Self::available().last().unwrap_or(Self(Width::Portable))
    }

    /// From the narrowest to the widest.
    fn available() -> impl Iterator<Item = Self> {
        let widths = [
            Some(Width::Portable),
            #[cfg(target_arch = "x86_64")]
            is_x86_feature_detected!("avx2").then_some(Width::Avx2),
            // VBMI2 marks the processors that do not slow their clock for 512-bit additions.
            #[cfg(target_arch = "x86_64")]
            (is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vbmi2")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("movbe")
                && is_x86_feature_detected!("bmi2"))
            .then_some(Width::Avx512),
        ];
        widths.into_iter().flatten().map(Self)
    }

    #[inline]
    pub(crate) fn run<W: Summing>(self, work: W) -> W::Output {
        match self.0 {
            Width::Portable => portable(work),
            // SAFETY: `available` detected the target features.
            #[cfg(target_arch = "x86_64")]
            Width::Avx2 => unsafe { x86::avx2(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Width::Avx512 => unsafe { x86::avx512(work) },
        }
    }
}

#[inline(never)]
fn portable<W: Summing>(work: W) -> W::Output {
    work.run(Checksum::of)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Checksum, Summing};

    #[target_feature(enable = "avx2")]
    #[expect(clippy::redundant_closure, reason = "a closure inherits the target features")]
    pub(super) fn avx2<W: Summing>(work: W) -> W::Output {
        work.run(|bytes| Checksum::of(bytes))
    }

    #[target_feature(enable = "avx512bw,avx512vl,bmi2,movbe")]
    pub(super) fn avx512<W: Summing>(work: W) -> W::Output {
        work.run(|bytes| sum_512(bytes))
    }

    /// A masked load takes the tail in one step, which is most of the work for a small frame.
    #[inline]
    #[target_feature(enable = "avx512bw,avx512vl,bmi2,movbe")]
    fn sum_512(bytes: &[u8]) -> Checksum {
        // Each 64-bit lane gathers 32-bit words.
        let widen = |words| {
            _mm512_add_epi64(_mm512_maskz_mov_epi32(0x5555, words), _mm512_srli_epi64::<32>(words))
        };
        let (blocks, tail) = bytes.as_chunks::<64>();
        let mask = _bzhi_u64(u64::MAX, tail.len() as u32);
        // SAFETY: the mask selects the bytes of `tail`, and the others are not accessed.
        let mut total = widen(unsafe { _mm512_maskz_loadu_epi8(mask, tail.as_ptr().cast()) });
        // SAFETY: a block is 64 readable bytes.
        let load = |block: &[u8; 64]| widen(unsafe { _mm512_loadu_si512(block.as_ptr().cast()) });
        match blocks {
            [block] => total = _mm512_add_epi64(total, load(block)),
            _ => {
                for block in blocks {
                    total = _mm512_add_epi64(total, load(block));
                }
            }
        }
        Checksum::from_le_sum(_mm512_reduce_add_epi64(total) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Summing for &[u8] {
        type Output = Checksum;

        fn run(self, sum: impl Fn(&[u8]) -> Checksum) -> Checksum {
            sum(self)
        }
    }

    #[test]
    fn every_width_agrees_at_every_length_and_alignment() {
        let noise: Vec<u8> =
            (0..2200_u32).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 13) as u8).collect();
        for summer in Summer::available() {
            for bytes in (0..1100).map(|len| &noise[len % 67..][..len]).chain([&[0xff; 65535][..]])
            {
                assert_eq!(summer.run(bytes).fold(), Checksum::of(bytes).fold(), "{}", bytes.len());
            }
        }
    }
}
