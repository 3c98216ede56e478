//! Reading and writing the integers of a fixed-size block, in order.
//!
//! The block's size is a constant, so every bounds check here folds away.

pub(super) struct Get<'a>(&'a [u8]);

impl<'a> Get<'a> {
    #[inline(always)]
    pub(super) fn new<const N: usize>(block: &'a [u8; N]) -> Self {
        Self(block)
    }

    #[inline(always)]
    pub(super) fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let Some((field, rest)) = self.0.split_first_chunk() else { return [0; N] };
        self.0 = rest;
        *field
    }

    #[inline(always)]
    pub(super) fn u8(&mut self) -> u8 {
        u8::from_le_bytes(self.bytes())
    }

    #[inline(always)]
    pub(super) fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.bytes())
    }

    #[inline(always)]
    pub(super) fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.bytes())
    }

    #[inline(always)]
    pub(super) fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.bytes())
    }
}

pub(super) struct Put<'a>(&'a mut [u8]);

impl<'a> Put<'a> {
    #[inline(always)]
    pub(super) fn new<const N: usize>(block: &'a mut [u8; N]) -> Self {
        Self(block)
    }

    #[inline(always)]
    pub(super) fn bytes<const N: usize>(self, value: [u8; N]) -> Self {
        let Some((field, rest)) = self.0.split_first_chunk_mut() else { return Self(&mut []) };
        *field = value;
        Self(rest)
    }

    #[inline(always)]
    pub(super) fn u8(self, value: u8) -> Self {
        self.bytes([value])
    }

    #[inline(always)]
    pub(super) fn u16(self, value: u16) -> Self {
        self.bytes(value.to_le_bytes())
    }

    #[inline(always)]
    pub(super) fn u32(self, value: u32) -> Self {
        self.bytes(value.to_le_bytes())
    }

    #[inline(always)]
    pub(super) fn u64(self, value: u64) -> Self {
        self.bytes(value.to_le_bytes())
    }
}
