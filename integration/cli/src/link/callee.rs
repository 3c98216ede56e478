//! One server or several, behind the same calls.

use std::time::Duration;

use rondo::tokio::{Channel, Client, Receiver, Sender};
use rondo::{CallError, Headers, Message, Method};

#[derive(Clone)]
pub(crate) enum Callee {
    One(Client),
    Many(Channel),
}

impl Callee {
    pub(crate) fn with_timeout(&self, timeout: Option<Duration>) -> Self {
        match (self, timeout) {
            (_, None) => self.clone(),
            (Self::One(client), Some(timeout)) => Self::One(client.with_timeout(timeout)),
            (Self::Many(channel), Some(timeout)) => Self::Many(channel.with_timeout(timeout)),
        }
    }

    pub(crate) fn with_headers(&self, headers: Headers) -> Self {
        match self {
            Self::One(client) => Self::One(client.with_headers(headers)),
            Self::Many(channel) => Self::Many(channel.with_headers(headers)),
        }
    }

    #[inline]
    pub(crate) async fn call(
        &self,
        method: Method,
        request: Message<'_>,
    ) -> Result<Message<'static>, CallError> {
        match self {
            Self::One(client) => client.call(method, request).await,
            Self::Many(channel) => channel.call(method, request).await,
        }
    }

    pub(crate) async fn open_stream(
        &self,
        method: Method,
    ) -> Result<(Sender, Receiver), CallError> {
        match self {
            Self::One(client) => client.open_stream(method).await,
            Self::Many(channel) => channel.open_stream(method).await,
        }
    }
}
