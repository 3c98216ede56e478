//! Postcard, made fit for bytes that a peer chose.

use postcard::de_flavors::{Flavor, Slice};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CodecError, Decode, Encode, Postcard, STACK_BYTES, stack_position};

impl<T: Serialize> Encode<T> for Postcard {
    fn encode(value: &T, bytes: &mut Vec<u8>) -> Result<(), CodecError> {
        *bytes =
            postcard::to_extend(value, std::mem::take(bytes)).map_err(|error| error.to_string())?;
        Ok(())
    }
}

impl<T: DeserializeOwned> Decode<T> for Postcard {
    fn decode(bytes: &[u8]) -> Result<T, CodecError> {
        let input = Shallow { bytes: Slice::new(bytes), base: stack_position(), too_deep: false };
        let mut decoder = postcard::Deserializer::from_flavor(input);
        match (T::deserialize(&mut decoder), decoder.finalize()) {
            (Ok(value), Ok([])) => Ok(value),
            (_, Err(_)) => Err("it is nested too deeply".into()),
            (Ok(_), Ok(rest)) => Err(format!("{} left over", rest.len()).into()),
            (Err(error), _) => Err(error.to_string().into()),
        }
    }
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
