//! CRC32C: in hardware with `std`, which can detect the instruction, and from a table without.

#[cfg(feature = "std")]
pub(super) use crc32c::crc32c;

#[cfg(not(feature = "std"))]
pub(super) fn crc32c(bytes: &[u8]) -> u32 {
    static CASTAGNOLI: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);
    CASTAGNOLI.checksum(bytes)
}
