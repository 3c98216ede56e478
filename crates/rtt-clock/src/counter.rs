//! The processor's cycle counter. All of the crate's `unsafe` code is here.

pub(crate) use arch::{probe, read};

#[cfg(target_arch = "x86_64")]
mod arch {
    use core::arch::x86_64::{__cpuid, _rdtsc};

    use crate::Fallback;

    const HIGHEST_EXTENDED_LEAF: u32 = 0x8000_0000;
    const POWER_MANAGEMENT_LEAF: u32 = 0x8000_0007;
    const INVARIANT_TSC: u32 = 1 << 8;

    pub(crate) fn probe() -> Result<(), Fallback> {
        let invariant = __cpuid(HIGHEST_EXTENDED_LEAF).eax >= POWER_MANAGEMENT_LEAF
            && __cpuid(POWER_MANAGEMENT_LEAF).edx & INVARIANT_TSC != 0;
        if invariant { Ok(()) } else { Err(Fallback::NotInvariant) }
    }

    #[inline]
    pub(crate) fn read() -> u64 {
        // SAFETY: every x86-64 processor has RDTSC, and it touches no memory.
        unsafe { _rdtsc() }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    /// The architecture fixes the generic timer's rate, so there is nothing to ask.
    pub(crate) fn probe() -> Result<(), crate::Fallback> {
        Ok(())
    }

    #[inline]
    pub(crate) fn read() -> u64 {
        let ticks: u64;
        // SAFETY: operating systems let user code read CNTVCT_EL0, and it touches no memory.
        unsafe {
            core::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack));
        }
        ticks
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    pub(crate) fn probe() -> Result<(), crate::Fallback> {
        Err(crate::Fallback::NoCounter)
    }

    /// Never called, since the probe fails.
    pub(crate) fn read() -> u64 {
        0
    }
}
