//! Postcard, made fit for bytes that a peer chose.

use std::any::type_name;

use postcard::de_flavors::{Flavor, Slice};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How much stack decoding may take: a quarter of what a new thread has by default.
const STACK_BYTES: usize = 512 << 10;

/// Appends a value to `bytes`, or says why it cannot be encoded.
pub(super) fn encode<T: Serialize>(value: &T, bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    postcard::to_extend(value, bytes)
        .map_err(|error| format!("a {} cannot be encoded: {error}", type_name::<T>()))
}

/// The value that is all of `bytes`, or why there is none.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let input = Shallow { bytes: Slice::new(bytes), base: stack_position(), too_deep: false };
    let mut decoder = postcard::Deserializer::from_flavor(input);
    let why = match (T::deserialize(&mut decoder), decoder.finalize()) {
        (Ok(value), Ok([])) => return Ok(value),
        (_, Err(_)) => "it is nested too deeply".to_owned(),
        (Ok(_), Ok(rest)) => format!("{} left over", rest.len()),
        (Err(error), _) => error.to_string(),
    };
    Err(format!("{} bytes do not decode as {}: {why}", bytes.len(), type_name::<T>()))
}

/// Input that runs out when the stack has grown too far.
///
/// Postcard has no depth limit, so with a recursive type a long run of ones would overflow the stack
/// and abort the process. Each level reads a tag or a length first, which is where this looks.
struct Shallow<'de> {
    bytes: Slice<'de>,
    base: usize,
    too_deep: bool,
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn stack_position() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}

impl<'de> Flavor<'de> for Shallow<'de> {
    type Remainder = &'de [u8];
    type Source = &'de [u8];

    #[inline]
    fn pop(&mut self) -> postcard::Result<u8> {
        if stack_position().abs_diff(self.base) > STACK_BYTES {
            self.too_deep = true;
            return Err(postcard::Error::DeserializeBadEncoding);
        }
        self.bytes.pop()
    }

    fn size_hint(&self) -> Option<usize> {
        self.bytes.size_hint()
    }

    #[inline]
    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'de [u8]> {
        self.bytes.try_take_n(count)
    }

    fn finalize(self) -> postcard::Result<&'de [u8]> {
        if self.too_deep {
            return Err(postcard::Error::DeserializeBadEncoding);
        }
        self.bytes.finalize()
    }
}
