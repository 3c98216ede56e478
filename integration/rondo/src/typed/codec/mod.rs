//! How a [`Typed`](crate::Typed) method's values become bytes.
//!
//! | Codec | Feature | When a type changes |
//! |---|---|---|
//! | `MessagePack` | `msgpack` | Fields can be added, removed and reordered, and numbers keep their values |
//! | [`Postcard`] | `serde` | The method needs a new number |
//!
//! A codec of your own is a type with [`Encode`] and [`Decode`]:
//!
//! ```
//! use rondo::Typed;
//! use rondo::codec::{CodecError, Decode, Encode};
//!
//! struct Decimal;
//!
//! impl Encode<u64> for Decimal {
//!     fn encode(value: &u64, bytes: &mut Vec<u8>) -> Result<(), CodecError> {
//!         Ok(bytes.extend(value.to_string().bytes()))
//!     }
//! }
//!
//! impl Decode<u64> for Decimal {
//!     fn decode(bytes: &[u8]) -> Result<u64, CodecError> {
//!         Ok(std::str::from_utf8(bytes)?.parse()?)
//!     }
//! }
//!
//! const DOUBLE: Typed<u64, u64, Decimal> = Typed::with_codec(1);
//! assert_eq!(DOUBLE.encode_request(&21)?, b"21");
//! # Ok::<(), rondo::CallError>(())
//! ```

#[cfg(feature = "msgpack")]
mod message_pack;
#[cfg(feature = "serde")]
mod postcard;

#[cfg(feature = "msgpack")]
pub use self::message_pack::MessagePack;

/// Why a value or its bytes are invalid. The caller is shown its text.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// A codec that can write a `T`.
pub trait Encode<T>: 'static {
    /// Appends the value to `bytes`.
    ///
    /// # Errors
    /// If the format cannot express it.
    fn encode(value: &T, bytes: &mut Vec<u8>) -> Result<(), CodecError>;
}

/// A codec that can read a `T`. A peer chooses the bytes, so it must not panic on any.
pub trait Decode<T>: 'static {
    /// The value that is all of `bytes`.
    ///
    /// # Errors
    /// If there is none.
    fn decode(bytes: &[u8]) -> Result<T, CodecError>;
}

/// [Postcard](https://docs.rs/postcard), for serde's types, with the feature `serde`. It is compact
/// and quick, but names neither fields nor types: a `u64` that the peer reads as an `i64` arrives
/// halved, with no error. So give a method a new number when its types change.
///
/// It refuses bytes that are left over, and a value nested so deeply that decoding takes 512 KiB of
/// stack. Do not use collections of zero-sized items, whose length costs a peer nothing to inflate.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Postcard;

/// How much stack decoding may take: a quarter of what a new thread has by default.
#[cfg(any(feature = "serde", feature = "msgpack"))]
const STACK_BYTES: usize = 512 << 10;

#[cfg(any(feature = "serde", feature = "msgpack"))]
#[cfg_attr(not(debug_assertions), inline(always))]
fn stack_position() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}
