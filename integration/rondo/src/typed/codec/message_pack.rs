//! MessagePack, with named fields, made fit for bytes that a peer chose.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CodecError, Decode, Encode, STACK_BYTES, stack_position};

/// [MessagePack](https://msgpack.org), for serde's types. Fields and variants travel by name, and
/// numbers by value, so two versions of a service understand each other or say that they do not.
///
/// | The peer's type | Is read as |
/// |---|---|
/// | Has a field that this one lacks | Without it |
/// | Lacks one | `None` for an `Option`, the default with `#[serde(default)]`, and else an error |
/// | Has its fields or variants in another order | The same value |
/// | Has another type of integer | The same number, or an error if that does not fit |
/// | Has a variant that this one lacks | An error |
///
/// It refuses bytes that are left over, and a value nested so deeply that decoding takes 512 KiB of
/// stack.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MessagePack;

impl<T: Serialize> Encode<T> for MessagePack {
    fn encode(value: &T, bytes: &mut Vec<u8>) -> Result<(), CodecError> {
        Ok(rmp_serde::encode::write_named(bytes, value)?)
    }
}

impl<T: DeserializeOwned> Decode<T> for MessagePack {
    fn decode(bytes: &[u8]) -> Result<T, CodecError> {
        let mut input = Shallow { bytes, base: stack_position() };
        match (rmp_serde::from_read(&mut input)?, input.bytes.len()) {
            (value, 0) => Ok(value),
            (_, left) => Err(format!("{left} left over").into()),
        }
    }
}

/// Input that fails when the stack has grown too far. The decoder's own limit counts levels, whose
/// size it cannot know, and leaves enums out.
struct Shallow<'a> {
    bytes: &'a [u8],
    base: usize,
}

impl Read for Shallow<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if stack_position().abs_diff(self.base) > STACK_BYTES {
            return Err(io::Error::other("it is nested too deeply"));
        }
        self.bytes.read(buffer)
    }
}
