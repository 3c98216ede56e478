//! The widest checksum that this processor can run.

use packet_codec::net::Checksum;

/// Sums up to 64 KiB.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summer(unsafe fn(&[u8]) -> Checksum);

impl Summer {
    pub(crate) fn best() -> Self {
        Self::available().last().unwrap_or(Self(portable))
    }

    /// From the narrowest to the widest.
    fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let wide = [
            is_x86_feature_detected!("avx2").then_some(Self(x86::avx2)),
            // VBMI2 marks the processors that do not slow their clock for 512-bit additions.
            (is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512vbmi2")
                && is_x86_feature_detected!("bmi2"))
            .then_some(Self(x86::avx512)),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let wide = [None];
        [Self(portable)].into_iter().chain(wide.into_iter().flatten())
    }

    #[inline]
    pub(crate) fn sum(self, bytes: &[u8]) -> Checksum {
        // SAFETY: `available` gives only functions whose target features were detected.
        unsafe { (self.0)(bytes) }
    }
}

fn portable(bytes: &[u8]) -> Checksum {
    Checksum::of(bytes)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::Checksum;

    #[target_feature(enable = "avx2")]
    pub(super) fn avx2(bytes: &[u8]) -> Checksum {
        Checksum::of(bytes)
    }

    /// A masked load takes the tail in one step, which is most of the work for a small frame.
    #[target_feature(enable = "avx512bw,bmi2")]
    pub(super) fn avx512(bytes: &[u8]) -> Checksum {
        let (blocks, tail) = bytes.as_chunks::<64>();
        let mask = _bzhi_u64(u64::MAX, tail.len() as u32);
        // SAFETY: the mask selects the bytes of `tail`, and the others are not accessed.
        let mut whole = unsafe { _mm512_maskz_loadu_epi8(mask, tail.as_ptr().cast()) };
        let mut high = _mm512_srli_epi64::<32>(whole);
        for block in blocks {
            // SAFETY: `block` is 64 readable bytes.
            let words = unsafe { _mm512_loadu_si512(block.as_ptr().cast()) };
            whole = _mm512_add_epi64(whole, words);
            high = _mm512_add_epi64(high, _mm512_srli_epi64::<32>(words));
        }
        let low = _mm512_sub_epi64(whole, _mm512_slli_epi64::<32>(high));
        Checksum::from_le_sum(_mm512_reduce_add_epi64(_mm512_add_epi64(low, high)) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_agrees_at_every_length_and_alignment() {
        let noise: Vec<u8> =
            (0..2200_u32).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 13) as u8).collect();
        for summer in Summer::available() {
            for bytes in (0..1100).map(|len| &noise[len % 67..][..len]).chain([&[0xff; 65535][..]])
            {
                assert_eq!(summer.sum(bytes).fold(), Checksum::of(bytes).fold(), "{}", bytes.len());
            }
        }
    }
}
