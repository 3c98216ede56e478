//! A client that waits for each result.

use std::net::SocketAddr;
use std::time::Duration;

use rondo::udp::UdpTransport;
use rondo::{App, CallError, ConnectError, Context, Endpoint, Message, SessionId, Transport};

use crate::{ClientError, Operation, decode};

/// Makes one call at a time to one server, on an endpoint of its own.
///
/// If the session ends, as when the server restarts, the operation in hand fails and the next one
/// connects again. None is ever repeated. Each fails with a [`ClientError`].
#[derive(Debug)]
pub struct Client<T: Transport = UdpTransport> {
    endpoint: Endpoint<T>,
    server: SocketAddr,
    session: SessionId,
    timeout: Duration,
}

struct Awaited(Option<Result<Message<'static>, CallError>>);

impl App for Awaited {
    fn on_completion(&mut self, _: &mut Context, _: u64, result: Result<Message<'_>, CallError>) {
        self.0 = Some(result.map(Message::into_owned));
    }
}

impl<T: Transport> Client<T> {
    /// Starts a session with `server`. The endpoint must have no calls pending.
    ///
    /// # Errors
    /// If the endpoint takes no more sessions. A server that does not answer fails the first operation.
    pub fn connect(mut endpoint: Endpoint<T>, server: SocketAddr) -> Result<Self, ConnectError> {
        let session = endpoint.connect(server)?;
        Ok(Self { endpoint, server, session, timeout: Duration::from_secs(10) })
    }

    /// Sets how long an operation may take. Default: 10 s.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// The key's value, if it has one.
    pub fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, ClientError> {
        Ok(decode::get(self.run(Operation::Get(key))?)?.map(Message::into_vec))
    }

    /// Sets the key's value.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), ClientError> {
        decode::put(self.run(Operation::Put(key, value))?)
    }

    /// Removes the key, and says whether it was there.
    pub fn delete(&mut self, key: &[u8]) -> Result<bool, ClientError> {
        decode::delete(self.run(Operation::Delete(key))?)
    }

    /// Adds to the decimal integer under the key, taking a missing one as zero, and returns the sum.
    pub fn incr(&mut self, key: &[u8], amount: i64) -> Result<i64, ClientError> {
        decode::incr(self.run(Operation::Incr(key, amount))?)
    }

    /// Each key's value, in one call. Each is whole, but they are not one snapshot.
    pub fn multi_get(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>, ClientError> {
        let values = decode::multi_get(self.run(Operation::MultiGet(keys))?)?;
        if values.len() == keys.len() { Ok(values) } else { Err(ClientError::BadReply) }
    }

    fn run(
        &mut self,
        operation: Operation<'_>,
    ) -> Result<Result<Message<'static>, CallError>, ClientError> {
        // The server may have closed the session since the last operation.
        self.endpoint.poll(&mut Awaited(None));
        if self.endpoint.peer(self.session).is_none() {
            // If this fails, the old session stays, and refuses the call as closed.
            self.session = self.endpoint.connect(self.server).unwrap_or(self.session);
        }
        operation.start_with_timeout(&mut self.endpoint, self.session, 0, self.timeout)?;
        let mut awaited = Awaited(None);
        self.endpoint.run_until(&mut awaited, |awaited| awaited.0.is_some());
        Ok(awaited.0.expect("the loop ends only with a result"))
    }
}
