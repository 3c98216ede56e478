//! The keys and values that can travel at the end of a request, or of a stream's final reply.

/// A checked block of headers. It iterates over their keys and values, in the sender's order.
///
/// ```
/// use packet_codec::wire::Headers;
///
/// let mut message = b"body".to_vec();
/// let block: Vec<u8> = Headers::entry("trace", b"7f").unwrap().collect();
/// message.extend(&block);
/// message.extend(Headers::parse(&block).unwrap().length_field());
///
/// let (body, mut headers) = Headers::split(&message).unwrap();
/// assert_eq!((body, headers.next()), (&b"body"[..], Some(("trace", &b"7f"[..]))));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    /// The longest block.
    pub const MAX_LEN: usize = 16 << 10;
    /// What each header takes in a block, besides its key and its value.
    pub const ENTRY_OVERHEAD: usize = 3;

    /// The bytes of one header, unless its key is empty or over 255 bytes, or no block could hold it.
    pub fn entry<'e>(key: &'e str, value: &'e [u8]) -> Option<impl Iterator<Item = u8> + 'e> {
        let key_len = u8::try_from(key.len()).ok().filter(|&len| len > 0)?;
        (Self::ENTRY_OVERHEAD + key.len() + value.len() <= Self::MAX_LEN).then_some(())?;
        let [low, high] = (value.len() as u16).to_le_bytes();
        Some([key_len, low, high].into_iter().chain(key.bytes()).chain(value.iter().copied()))
    }

    /// The headers in `block`, unless it is too long or malformed.
    pub fn parse(block: &'a [u8]) -> Option<Self> {
        let mut unread = Self(block);
        (block.len() <= Self::MAX_LEN).then(|| unread.by_ref().for_each(drop))?;
        unread.0.is_empty().then_some(Self(block))
    }

    /// Takes apart a message that ends with a block and its length.
    pub fn split(message: &'a [u8]) -> Option<(&'a [u8], Self)> {
        let (rest, len) = message.split_last_chunk()?;
        let (body, block) = rest.split_at(rest.len().checked_sub(u16::from_le_bytes(*len).into())?);
        Some((body, Self::parse(block)?))
    }

    /// The block.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// What follows the block in a message.
    pub fn length_field(&self) -> [u8; 2] {
        (self.0.len() as u16).to_le_bytes()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a str, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (&[key_len, low, high], rest) = self.0.split_first_chunk()?;
        let (key, rest) = rest.split_at_checked(key_len.into()).filter(|_| key_len > 0)?;
        let (value, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        let key = core::str::from_utf8(key).ok()?;
        self.0 = rest;
        Some((key, value))
    }
}
