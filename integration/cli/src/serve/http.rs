//! The metrics port: one page over HTTP, which no slow or idle client can keep from the others.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

/// How long a client has, from connecting until it has read its answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// A client beyond these takes the place of the oldest.
const MOST_CLIENTS: usize = 64;
/// The wait after an `accept` that fails, and would fail again at once.
const PAUSE: Duration = Duration::from_millis(100);

/// Starts a thread that answers `GET /metrics` with `page`, for ever.
pub(super) fn spawn(
    listener: std::net::TcpListener,
    page: impl Fn() -> String + Send + Sync + 'static,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let serving = serve(listener, reserve_descriptor(), Arc::new(page));
    std::thread::Builder::new()
        .name("rondo-metrics".into())
        .spawn(move || runtime.block_on(serving))?;
    Ok(())
}

/// A server that has run out of descriptors is one whose metrics are wanted, so one is kept back.
fn reserve_descriptor() -> Option<File> {
    File::open("/dev/null").ok()
}

async fn serve(
    listener: TcpListener,
    mut reserve: Option<File>,
    page: Arc<impl Fn() -> String + Send + Sync + 'static>,
) {
    let mut clients = VecDeque::<JoinHandle<()>>::new();
    loop {
        let accepted = listener.accept().await;
        clients.retain(|client| !client.is_finished());
        match accepted {
            Ok((connection, _)) => {
                clients.push_back(tokio::spawn(answer(connection, page.clone())));
                reserve = reserve.or_else(reserve_descriptor);
                if clients.len() > MOST_CLIENTS {
                    drop_oldest(&mut clients).await;
                }
            }
            Err(error) => {
                tracing::debug!(%error, "cannot accept a client of the metrics port");
                let lacks_descriptors =
                    matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
                if !(lacks_descriptors && reserve.take().is_some()) {
                    // A client that is prompt has had its answer by then.
                    tokio::time::sleep(PAUSE).await;
                    drop_oldest(&mut clients).await;
                }
            }
        }
    }
}

async fn drop_oldest(clients: &mut VecDeque<JoinHandle<()>>) {
    if let Some(oldest) = clients.pop_front() {
        oldest.abort();
        // Its descriptor is free once it has ended, in whatever way.
        let _ = oldest.await;
    }
}

async fn answer(connection: TcpStream, page: Arc<impl Fn() -> String>) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, &*page))));
    let mut server = http1::Builder::new();
    // Scripts often shut their sending side down once they have written the request.
    server.keep_alive(false).half_close(true).title_case_headers(true);
    let served =
        tokio::time::timeout(PATIENCE, server.serve_connection(TokioIo::new(connection), service))
            .await;
    if !matches!(served, Ok(Ok(()))) {
        tracing::debug!(?served, "a request for metrics failed");
    }
}

fn respond(request: &Request<Incoming>, page: impl Fn() -> String) -> Response<String> {
    let is_page =
        request.method() == Method::GET && matches!(request.uri().path(), "/metrics" | "/");
    let mut response = Response::new(if is_page { page() } else { "Try GET /metrics\n".into() });
    *response.status_mut() = if is_page { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, format);
    response
}
