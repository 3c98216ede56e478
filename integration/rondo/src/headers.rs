//! Keys and values that travel with a call, or with the end of a stream.

use std::fmt;

use packet_codec::wire;

/// Keys and values, in order. A key is text of 1 to 255 bytes, is compared exactly, and may repeat.
/// A value is any bytes.
///
/// Together they take at most [`MAX_BYTES`](Self::MAX_BYTES), each header counting three bytes
/// besides its key and its value. They count towards `Config::max_message` too.
///
/// ```
/// let headers = rondo::Headers::new().with("tenant", "blue")?.with("trace", [0x7f, 0x01])?;
/// assert_eq!(headers.get_str("tenant"), Some("blue"));
/// # Ok::<(), rondo::HeaderError>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    /// As on the wire, and always valid.
    block: Vec<u8>,
}

pub(crate) static NO_HEADERS: Headers = Headers::new();

/// Why a header was not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HeaderError {
    /// Its key has this many bytes.
    #[error("a header's key must have 1 to 255 bytes, not {0}")]
    Key(usize),
    /// With it, the headers would take this many bytes.
    #[error("the headers would take {0} bytes, over the limit of {limit}", limit = Headers::MAX_BYTES)]
    TooLarge(usize),
}

impl Headers {
    /// 16 KiB.
    pub const MAX_BYTES: usize = wire::Headers::MAX_LEN;

    /// None.
    pub const fn new() -> Self {
        Self { block: Vec::new() }
    }

    /// Adds a header after the others.
    ///
    /// # Errors
    /// If its key is empty or too long, or it does not fit. The others stay as they are.
    pub fn append(&mut self, key: &str, value: impl AsRef<[u8]>) -> Result<(), HeaderError> {
        let value = value.as_ref();
        let len = self.block.len() + wire::Headers::ENTRY_OVERHEAD + key.len() + value.len();
        if len > Self::MAX_BYTES {
            return Err(HeaderError::TooLarge(len));
        }
        self.block.extend(wire::Headers::entry(key, value).ok_or(HeaderError::Key(key.len()))?);
        Ok(())
    }

    /// The same, by value.
    ///
    /// # Errors
    /// As for [`append`](Self::append).
    pub fn with(mut self, key: &str, value: impl AsRef<[u8]>) -> Result<Self, HeaderError> {
        self.append(key, value).map(|()| self)
    }

    /// The first value of a key.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.iter().find(|&(other, _)| other == key).map(|(_, value)| value)
    }

    /// The same, if it is UTF-8.
    pub fn get_str(&self, key: &str) -> Option<&str> {
        std::str::from_utf8(self.get(key)?).ok()
    }

    /// Each key and value, in the order that they were added.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.on_wire()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.block.is_empty()
    }

    pub(crate) fn of(headers: wire::Headers<'_>) -> Self {
        Self { block: headers.as_bytes().to_vec() }
    }

    pub(crate) fn on_wire(&self) -> wire::Headers<'_> {
        wire::Headers::parse(&self.block).unwrap_or_default()
    }
}

/// It shows no value, since those often hold credentials.
impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(key, _)| key)).finish()
    }
}
