//! A server's services with their layers and their timeout, behind one type.

use std::any::Any;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use rondo::tokio::BoxError;
use tonic::Status;
use tonic::body::Body;
use tower::{Service, ServiceExt};

use super::services::{Entry, Services};

/// Any failure of `layered` becomes a response with a status.
pub(super) fn of<S, B>(layered: S, timeout: Option<Duration>) -> Entry
where
    S: Service<http::Request<Body>, Response = http::Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    // With no layer, a call needs no lock, no clone and no further box.
    let stack: Entry = match <dyn Any>::downcast_ref::<Services>(&layered).cloned() {
        Some(services) => Box::new(move |request| services.respond(request)),
        None => with_layers(layered),
    };
    timeout.into_iter().fold(stack, with_timeout)
}

/// As in tonic, each call has a clone of the service, which need not be `Sync`.
fn with_layers<S, B>(layered: S) -> Entry
where
    S: Service<http::Request<Body>, Response = http::Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let layered = Mutex::new(layered);
    Box::new(move |request| {
        let service = layered.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Box::pin(async {
            Ok(match service.oneshot(request).await {
                Ok(response) => response.map(Body::new),
                Err(error) => status_of_layer(error.into()).into_http(),
            })
        })
    })
}

/// As over HTTP/2, the caller is not told what an error says unless it is a status.
#[cold]
fn status_of_layer(error: BoxError) -> Status {
    Status::try_from_error(error).unwrap_or_else(|error| {
        tracing::debug!(%error, "a layer has failed a call");
        Status::internal("a layer of the server has failed the call")
    })
}

fn with_timeout(stack: Entry, timeout: Duration) -> Entry {
    Box::new(move |request| {
        let response = tokio::time::timeout(timeout, stack(request));
        Box::pin(async move {
            response.await.unwrap_or_else(|_| {
                let why = format!("no response came within the server's timeout of {timeout:?}");
                Ok(Status::deadline_exceeded(why).into_http())
            })
        })
    })
}
