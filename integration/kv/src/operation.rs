//! Operations, and how they become calls.

use std::time::Duration;

use rondo::{CallError, CallId, Context, Message, Method, SessionId};

use crate::{ClientError, Error, wire};

/// Requests up to this long are put together on the stack.
const SMALL: usize = 128;

/// Something to ask of a server, without waiting for it. Each variant's result is read by the
/// function of the same name in [`decode`](crate::decode).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation<'a> {
    /// Reads a key's value.
    Get(&'a [u8]),
    /// Sets a key, given first, to a value.
    Put(&'a [u8], &'a [u8]),
    /// Removes a key.
    Delete(&'a [u8]),
    /// Adds to the decimal integer under a key, taking a missing one as zero.
    Incr(&'a [u8], i64),
    /// Reads several keys. Each value is whole, but they are not one snapshot.
    MultiGet(&'a [&'a [u8]]),
}

impl Operation<'_> {
    /// Starts the call, as [`Context::call`] does.
    ///
    /// # Errors
    /// If a key is too long, or the endpoint refuses the call. No completion follows.
    #[inline(always)]
    pub fn start(
        self,
        cx: &mut Context,
        session: SessionId,
        tag: u64,
    ) -> Result<CallId, ClientError> {
        self.encode(|method, request| {
            cx.call(session, method, request, tag).map_err(CallError::from)
        })
    }

    /// Starts the call with a deadline, as [`Context::call_with_timeout`] does.
    ///
    /// # Errors
    /// As for [`start`](Self::start).
    pub fn start_with_timeout(
        self,
        cx: &mut Context,
        session: SessionId,
        tag: u64,
        timeout: Duration,
    ) -> Result<CallId, ClientError> {
        self.encode(|method, request| {
            cx.call_with_timeout(session, method, request, tag, timeout).map_err(CallError::from)
        })
    }

    /// Its method and its request, for a call made by other means, such as an async one.
    ///
    /// # Errors
    /// If a key is too long.
    pub fn to_request(self) -> Result<(Method, Message<'static>), ClientError> {
        self.encode(|method, request| Ok((method, request.into_owned())))
    }

    #[inline(always)]
    fn encode<T>(
        self,
        call: impl FnOnce(Method, Message<'_>) -> Result<T, CallError>,
    ) -> Result<T, ClientError> {
        let mut stack;
        let (method, request) = match self {
            Self::Get(key) => (wire::GET, key.into()),
            Self::Delete(key) => (wire::DELETE, key.into()),
            Self::Put(key, value) => {
                stack = [0; SMALL];
                (wire::PUT, join(&[&wire::key_prefix(key)?, key, value], &mut stack))
            }
            Self::Incr(key, amount) => {
                stack = [0; SMALL];
                (wire::INCR, join(&[&amount.to_le_bytes(), key], &mut stack))
            }
            Self::MultiGet(keys) => (wire::MULTI_GET, prefixed(keys)?.into()),
        };
        call(method, request).map_err(ClientError::Call)
    }
}

#[inline]
fn join<'a>(parts: &[&[u8]], stack: &'a mut [u8; SMALL]) -> Message<'a> {
    if parts.iter().map(|part| part.len()).sum::<usize>() > SMALL {
        return parts.concat().into();
    }
    let mut len = 0;
    for part in parts {
        stack[len..][..part.len()].copy_from_slice(part);
        len += part.len();
    }
    stack[..len].into()
}

fn prefixed(keys: &[&[u8]]) -> Result<Vec<u8>, Error> {
    let mut request = Vec::new();
    for key in keys {
        request.extend(wire::key_prefix(key)?);
        request.extend_from_slice(key);
    }
    Ok(request)
}
