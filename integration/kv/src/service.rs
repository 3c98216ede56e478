//! The server's side.

use std::sync::Arc;

use rondo::{App, AppError, Context, Message, Reply, Request, Upcoming};

use crate::{Error, Store, wire};

/// An [`App`] that serves a [`Store`], inline. Give each server thread a clone.
///
/// It takes the methods `0x4b00` to `0x4b04`. To serve others beside it, pass an app's remaining
/// requests, and its `prefetch`, on to it.
#[derive(Clone, Debug)]
pub struct Service {
    store: Arc<Store>,
}

impl Service {
    /// The longest reply to a multi-get, which a short request could otherwise make huge.
    pub const MAX_MULTI_GET_BYTES: usize = 64 << 20;

    /// A service of `store`.
    pub fn new(store: Arc<Store>) -> Self {
        Self { store }
    }

    fn put(&self, body: &[u8]) -> Result<&'static [u8], Error> {
        let (key, value) = wire::split_key(body)?;
        self.store.put(key, value).map(|()| &[][..])
    }

    fn incr(&self, body: &[u8]) -> Result<[u8; 8], Error> {
        let (amount, key) = body.split_first_chunk().ok_or(Error::Malformed)?;
        self.store.incr(key, i64::from_le_bytes(*amount)).map(i64::to_le_bytes)
    }

    fn multi_get(&self, mut keys: &[u8]) -> Result<Vec<u8>, Error> {
        let mut reply = Vec::new();
        while !keys.is_empty() {
            let key;
            (key, keys) = wire::split_key(keys)?;
            self.store.get(key, |value| {
                let bytes = value.unwrap_or_default();
                if reply.len() + size_of::<u32>() + bytes.len() > Self::MAX_MULTI_GET_BYTES {
                    return Err(Error::TooManyValues);
                }
                reply.try_reserve(size_of::<u32>() + bytes.len()).map_err(|_| Error::Full)?;
                reply.extend(value.map_or(wire::MISSING, |value| value.len() as u32).to_le_bytes());
                reply.extend_from_slice(bytes);
                Ok(())
            })?;
        }
        Ok(reply)
    }

    #[inline(never)]
    fn answer_other(&self, cx: &mut Context, request: Request<'_>, body: &[u8]) {
        let (existed, sum);
        let reply: Reply<'_> = match request.method() {
            wire::PUT => self.put(body).map_err(AppError::from).into(),
            wire::DELETE => {
                existed = [u8::from(self.store.delete(body))];
                (&existed).into()
            }
            wire::INCR => {
                sum = self.incr(body);
                sum.as_ref().map_err(|&error| AppError::from(error)).into()
            }
            wire::MULTI_GET => self.multi_get(body).map_err(AppError::from).into(),
            _ => Reply::no_such_method(),
        };
        cx.reply(request, reply);
    }
}

impl App for Service {
    #[inline]
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        if request.method() != wire::GET {
            return self.answer_other(cx, request, &body);
        }
        self.store.get(&body, |value| match value {
            Some(value) => cx.reply(request, value),
            None => cx.reply(request, AppError::new(wire::NOT_FOUND, [])),
        });
    }

    #[inline]
    fn prefetch(&mut self, upcoming: Upcoming<'_>) {
        for (method, body) in upcoming {
            match method {
                wire::GET => self.store.prefetch(body),
                wire::PUT => self.store.prefetch(wire::split_key(body).unwrap_or_default().0),
                // A peer that is busy with something else should not pay for a second parse.
                _ => return,
            }
        }
    }
}
