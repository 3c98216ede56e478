//! Just enough HTTP for Prometheus: one page, for one reader at a time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

/// How long a silent reader may keep the next one waiting.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: u64 = 16 << 10;

/// Answers `GET /metrics` with `page`, for ever.
pub(super) fn serve(listener: &TcpListener, page: impl Fn() -> String) {
    for connection in listener.incoming() {
        if let Err(error) = connection.and_then(|connection| answer(connection, &page)) {
            tracing::debug!(%error, "a request for metrics failed");
        }
    }
}

fn answer(mut connection: TcpStream, page: impl Fn() -> String) -> io::Result<()> {
    connection.set_read_timeout(Some(PATIENCE))?;
    connection.set_write_timeout(Some(PATIENCE))?;
    let mut lines = BufReader::new((&connection).take(LONGEST_REQUEST)).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    // Closing with headers unread would reset the connection, and could lose the answer.
    while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
    let (status, body) = match request.split([' ', '?']).collect::<Vec<_>>()[..] {
        ["GET", "/metrics" | "/", ..] => ("200 OK", page()),
        _ => ("404 Not Found", "Try GET /metrics\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    connection.write_all(response.as_bytes())
}
