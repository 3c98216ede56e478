//! Reads what [`App::on_completion`](rondo::App::on_completion) got for an
//! [`Operation`](crate::Operation). Each function fails if the call did, if the store refused, or
//! if the reply is malformed.

use rondo::{CallError, Message};

use crate::{ClientError, wire};

/// The value, if the key has one. It is not copied.
#[inline]
pub fn get(result: Result<Message<'_>, CallError>) -> Result<Option<Message<'_>>, ClientError> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(CallError::Application(error)) if error.code() == wire::NOT_FOUND => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Nothing, once the value is stored.
#[inline]
pub fn put(result: Result<Message<'_>, CallError>) -> Result<(), ClientError> {
    exactly(result).map(|[]| ())
}

/// Whether the key was there.
#[inline]
pub fn delete(result: Result<Message<'_>, CallError>) -> Result<bool, ClientError> {
    exactly(result).map(|[existed]| existed != 0)
}

/// The counter's new value.
#[inline]
pub fn incr(result: Result<Message<'_>, CallError>) -> Result<i64, ClientError> {
    exactly(result).map(i64::from_le_bytes)
}

/// Each key's value, in the order asked.
pub fn multi_get(
    result: Result<Message<'_>, CallError>,
) -> Result<Vec<Option<Vec<u8>>>, ClientError> {
    let reply = result?;
    let (mut rest, mut values) = (&reply[..], Vec::new());
    while !rest.is_empty() {
        let (len, tail) = rest.split_first_chunk().ok_or(ClientError::BadReply)?;
        let len = Some(u32::from_le_bytes(*len)).filter(|&len| len != wire::MISSING);
        let split = tail.split_at_checked(len.unwrap_or(0) as usize);
        let (value, tail) = split.ok_or(ClientError::BadReply)?;
        values.push(len.map(|_| value.to_vec()));
        rest = tail;
    }
    Ok(values)
}

#[inline]
fn exactly<const N: usize>(result: Result<Message<'_>, CallError>) -> Result<[u8; N], ClientError> {
    result?[..].try_into().map_err(|_| ClientError::BadReply)
}
