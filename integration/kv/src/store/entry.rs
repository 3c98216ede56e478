//! A key with its value.

/// The most bytes of key and value that lie in the table itself, where a read finds them with one
/// cache miss instead of two.
const INLINE_BYTES: usize = 93;
/// What a key can cost its table: a slot and a control byte, in a table at least a third full.
const TABLE_BYTES: usize = 3 * (size_of::<Entry>() + 1);
/// The allocator's header and rounding.
const HEAP_OVERHEAD: usize = 24;

/// The key's bytes, then the value's.
pub(super) enum Entry {
    Inline { key_len: u8, len: u8, bytes: [u8; INLINE_BYTES] },
    Heap { key_len: usize, bytes: Box<[u8]> },
}

impl Entry {
    /// Gives `None` if the memory cannot be had.
    pub(super) fn new(key: &[u8], value: &[u8]) -> Option<Self> {
        let len = key.len() + value.len();
        if len > INLINE_BYTES {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(len).ok()?;
            [key, value].into_iter().for_each(|part| bytes.extend_from_slice(part));
            return Some(Self::Heap { key_len: key.len(), bytes: bytes.into() });
        }
        let mut bytes = [0; INLINE_BYTES];
        bytes[..key.len()].copy_from_slice(key);
        bytes[key.len()..len].copy_from_slice(value);
        Some(Self::Inline { key_len: key.len() as u8, len: len as u8, bytes })
    }

    /// What an entry of these lengths is charged against the memory limit.
    pub(super) fn cost_of(key: &[u8], value: &[u8]) -> usize {
        let len = key.len() + value.len();
        TABLE_BYTES + if len > INLINE_BYTES { len + HEAP_OVERHEAD } else { 0 }
    }

    pub(super) fn cost(&self) -> usize {
        Self::cost_of(self.key(), self.value())
    }

    #[inline]
    pub(super) fn key(&self) -> &[u8] {
        match self {
            Self::Inline { key_len, bytes, .. } => &bytes[..usize::from(*key_len)],
            Self::Heap { key_len, bytes } => &bytes[..*key_len],
        }
    }

    #[inline]
    pub(super) fn value(&self) -> &[u8] {
        match self {
            Self::Inline { key_len, len, bytes } => &bytes[(*key_len).into()..(*len).into()],
            Self::Heap { key_len, bytes } => &bytes[*key_len..],
        }
    }

    #[inline]
    pub(super) fn value_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Inline { key_len, len, bytes } => &mut bytes[(*key_len).into()..(*len).into()],
            Self::Heap { key_len, bytes } => &mut bytes[*key_len..],
        }
    }
}
