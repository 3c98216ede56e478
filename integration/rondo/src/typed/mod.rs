//! Methods whose requests and replies are Rust values.

pub mod codec;

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use packet_codec::wire::Status;
use rondo_session::congestion::Controller;

use self::codec::{Decode, Encode, Postcard};
use crate::interest::Scope;
use crate::{
    App, AppError, CallError, CallId, Caller, Endpoint, Method, Peer, Reply, Router, SessionId,
    Transport, Workers,
};

/// An inline handler encodes replies of up to this many bytes in one buffer, which it keeps.
const SCRATCH_BYTES: usize = 2048;

/// A method that takes a `Q` and gives an `R`, both in the format of the [codec] `C`.
///
/// ```
/// # #[cfg(feature = "msgpack")] {
/// use rondo::codec::MessagePack;
/// use rondo::{Endpoint, Router, Typed};
///
/// const SPLIT: Typed<String, Vec<String>, MessagePack> = Typed::with_codec(1);
///
/// let mut server = Endpoint::bind("127.0.0.1:0")?;
/// let address = server.local_addr();
/// let mut router = Router::new().typed(SPLIT, |text| Ok(text.split(' ').map(Into::into).collect()));
/// std::thread::spawn(move || server.run_until(&mut router, |_| false));
///
/// let mut client = Endpoint::bind("127.0.0.1:0")?;
/// let session = client.connect(address)?;
/// assert_eq!(client.call_typed(&mut (), session, SPLIT, &"a b".into())?, ["a", "b"]);
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Bytes that are not exactly one value fail the call with [`CallError::BadRequest`] or
/// [`CallError::BadReply`].
pub struct Typed<Q, R, C = Postcard> {
    method: Method,
    types: PhantomData<fn(Q, C) -> R>,
}

impl<Q, R> Typed<Q, R> {
    /// The method of this number, in [`Postcard`]'s format.
    pub const fn new(method: u16) -> Self {
        Self::with_codec(method)
    }
}

impl<Q, R, C> Typed<Q, R, C> {
    /// The method of this number, with the codec that its type names.
    pub const fn with_codec(method: u16) -> Self {
        Self { method: Method(method), types: PhantomData }
    }

    /// The method without its types.
    pub const fn method(self) -> Method {
        self.method
    }

    /// Encodes a request, for a call made by other means.
    ///
    /// # Errors
    /// If the format cannot express the value.
    pub fn encode_request(self, request: &Q) -> Result<Vec<u8>, CallError>
    where
        C: Encode<Q>,
    {
        encode::<C, Q>(request, Vec::new()).map_err(|why| CallError::BadRequest(why.into()))
    }

    /// Decodes a request, for a handler of your own.
    ///
    /// # Errors
    /// The answer to give, if the bytes are not a `Q`.
    pub fn decode_request(self, body: &[u8]) -> Result<Q, Reply<'static>>
    where
        C: Decode<Q>,
    {
        decode::<C, Q>(body).map_err(Reply::bad_request)
    }

    /// Encodes the result of a handler of your own.
    pub fn encode_reply(self, result: Result<R, AppError>) -> Reply<'static>
    where
        C: Encode<R>,
    {
        self.encode_result(result, Vec::new()).map_or_else(|failure| failure, Reply::from)
    }

    /// Decodes the reply to a call made by other means.
    ///
    /// # Errors
    /// If the bytes are not an `R`.
    pub fn decode_reply(self, reply: &[u8]) -> Result<R, CallError>
    where
        C: Decode<R>,
    {
        decode::<C, R>(reply).map_err(|why| CallError::BadReply(why.into()))
    }

    fn encode_result(
        self,
        result: Result<R, AppError>,
        bytes: Vec<u8>,
    ) -> Result<Vec<u8>, Reply<'static>>
    where
        C: Encode<R>,
    {
        encode::<C, R>(&result?, bytes)
            .map_err(|why| Reply { message: why.into(), ..Reply::bare(Status::BAD_REPLY) })
    }
}

fn encode<C: Encode<T>, T>(value: &T, mut bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    match C::encode(value, &mut bytes) {
        Ok(()) => Ok(bytes),
        Err(why) => Err(format!("a {} cannot be encoded: {why}", type_name::<T>())),
    }
}

fn decode<C: Decode<T>, T>(bytes: &[u8]) -> Result<T, String> {
    let (len, name) = (bytes.len(), type_name::<T>());
    C::decode(bytes).map_err(|why| format!("{len} bytes do not decode as {name}: {why}"))
}

impl<Q, R, C> Clone for Typed<Q, R, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q, R, C> Copy for Typed<Q, R, C> {}

impl<Q, R, C> fmt::Debug for Typed<Q, R, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Typed").field(&self.method.0).finish()
    }
}

/// Typed handlers. One whose request does not decode is not run.
impl Router {
    /// Serves a typed method [on the polling thread](Self::inline).
    #[must_use]
    #[track_caller]
    pub fn typed<Q: 'static, R: 'static>(
        self,
        method: Typed<Q, R, impl Decode<Q> + Encode<R>>,
        mut handler: impl FnMut(Q) -> Result<R, AppError> + Send + 'static,
    ) -> Self {
        let mut scratch = Vec::new();
        self.inline(method.method(), move |cx, request, body| {
            let mut scope = Scope::new(cx.call_info(&request), None);
            let encoded = method.decode_request(&body).and_then(|value| {
                method.encode_result(scope.run(|| handler(value)), std::mem::take(&mut scratch))
            });
            match encoded {
                Ok(bytes) if bytes.len() > SCRATCH_BYTES => cx.reply(request, bytes),
                Ok(bytes) => {
                    cx.reply(request, &bytes);
                    scratch = bytes;
                    scratch.clear();
                }
                Err(failure) => cx.reply(request, failure),
            }
        })
    }

    /// Serves a typed method [on workers](Self::on_workers), which also decode and encode.
    #[must_use]
    #[track_caller]
    pub fn typed_on_workers<Q: 'static, R: 'static>(
        self,
        method: Typed<Q, R, impl Decode<Q> + Encode<R>>,
        workers: &Workers,
        handler: impl Fn(Q) -> Result<R, AppError> + Send + Sync + 'static,
    ) -> Self {
        self.on_workers(method.method(), workers, move |body| match method.decode_request(&body) {
            Ok(value) => method.encode_reply(handler(value)),
            Err(failure) => failure,
        })
    }

    /// Serves a typed method [in tasks](Self::on_tokio), which also decode and encode.
    #[cfg(feature = "tokio")]
    #[must_use]
    #[track_caller]
    pub fn typed_on_tokio<Q, R, F>(
        self,
        method: Typed<Q, R, impl Decode<Q> + Encode<R>>,
        tasks: &crate::tokio::Tasks,
        handler: impl Fn(Q) -> F + Send + Sync + 'static,
    ) -> Self
    where
        Q: 'static,
        R: 'static,
        F: Future<Output = Result<R, AppError>> + Send + 'static,
    {
        self.on_tokio(method.method(), tasks, move |body| {
            let started = method.decode_request(&body).map(&handler);
            async move {
                match started {
                    Ok(handling) => method.encode_reply(handling.await),
                    Err(failure) => failure,
                }
            }
        })
    }
}

impl<T: Transport, C: Controller> Endpoint<T, C> {
    /// [`call_blocking`](Self::call_blocking) for a typed method.
    ///
    /// # Errors
    /// If the call is refused or fails, or the reply is not an `R`.
    pub fn call_typed<Q, R>(
        &mut self,
        app: &mut impl App,
        session: SessionId,
        method: Typed<Q, R, impl Encode<Q> + Decode<R>>,
        request: &Q,
    ) -> Result<R, CallError> {
        let request = method.encode_request(request)?;
        method.decode_reply(&self.call_blocking(app, session, method.method(), request)?)
    }
}

impl Caller<'_> {
    /// [`call_then`](Self::call_then) for a typed method.
    pub fn call_typed_then<Q: 'static, R: 'static>(
        &mut self,
        peer: impl Into<Peer>,
        method: Typed<Q, R, impl Encode<Q> + Decode<R>>,
        request: &Q,
        then: impl FnOnce(&mut Caller<'_>, Result<R, CallError>) + Send + 'static,
    ) -> Option<CallId> {
        match method.encode_request(request) {
            Ok(request) => self.call_then(peer, method.method(), request, move |caller, reply| {
                then(caller, reply.and_then(|reply| method.decode_reply(&reply)));
            }),
            Err(error) => {
                then(&mut self.fresh(), Err(error));
                None
            }
        }
    }
}
