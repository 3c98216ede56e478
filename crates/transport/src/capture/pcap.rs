//! The pcap file format, with nanosecond times and raw IP packets.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use packet_codec::net::{Link, MacAddr, UdpTemplate};

use crate::{DscpMap, Priority};

const MAGIC_NANOSECONDS: u32 = 0xa1b2_3c4d;
const VERSION_2_4: u32 = 4 << 16 | 2;
const LINKTYPE_RAW: u32 = 101;
/// Holds the largest datagram with its headers.
const SNAP_LEN: u32 = 66_000;

/// A pcap file being written. Clones write to the same file, so several transports can share one.
///
/// A failed write ends the capture and leaves the traffic alone. It is logged at once as a `tracing`
/// error, and every later [`flush`](Self::flush) returns it.
#[derive(Clone)]
pub struct Pcap(Arc<Mutex<Sink>>);

struct Sink {
    out: BufWriter<Box<dyn Write + Send>>,
    dscp: DscpMap,
    frame: Vec<u8>,
    failure: Option<io::Error>,
}

pub(super) struct Record<'a> {
    pub(super) since_epoch: Duration,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) priority: Priority,
    pub(super) payload: &'a [u8],
}

impl Pcap {
    /// Creates or empties the file at `path`. Give it the wrapped transports' `dscp`.
    ///
    /// # Errors
    /// If the file cannot be created or written. The message names it.
    pub fn create(path: impl AsRef<Path>, dscp: DscpMap) -> io::Result<Self> {
        let path = path.as_ref();
        File::create(path).and_then(|file| Self::new(file, dscp)).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
        })
    }

    /// Writes to `out`, through a buffer.
    ///
    /// # Errors
    /// If the file's header cannot be written.
    pub fn new(out: impl Write + Send + 'static, dscp: DscpMap) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 16, Box::new(out) as Box<dyn Write + Send>);
        write_words(&mut out, &[MAGIC_NANOSECONDS, VERSION_2_4, 0, 0, SNAP_LEN, LINKTYPE_RAW])?;
        out.flush()?;
        let frame = vec![0; SNAP_LEN as usize];
        Ok(Self(Arc::new(Mutex::new(Sink { out, dscp, frame, failure: None }))))
    }

    /// Writes out what is buffered. Call it last, to learn whether the capture is complete.
    ///
    /// # Errors
    /// If this or any earlier write failed.
    pub fn flush(&self) -> io::Result<()> {
        let mut sink = self.lock();
        sink.attempt(|sink| sink.out.flush());
        sink.failure.as_ref().map_or(Ok(()), |error| {
            Err(io::Error::new(error.kind(), format!("the capture is incomplete: {error}")))
        })
    }

    pub(super) fn record(&self, record: &Record<'_>) {
        self.lock().attempt(|sink| sink.write(record));
    }

    fn lock(&self) -> MutexGuard<'_, Sink> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink {
    fn attempt(&mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) {
        if self.failure.is_none()
            && let Err(error) = write(self)
        {
            tracing::error!(%error, "cannot write the capture, which ends here");
            self.failure = Some(error);
        }
    }

    fn write(&mut self, record: &Record<'_>) -> io::Result<()> {
        let link = Link::new(MacAddr::BROADCAST, MacAddr::BROADCAST);
        let dscp = self.dscp.dscp(record.priority);
        // Only an IPv6 datagram within 20 bytes of 64 KiB fails here. No transport would send one,
        // and a stranger's must not end the capture.
        let Some(frame) = UdpTemplate::new(link, record.from, record.to)
            .and_then(|template| template.write(&mut self.frame, record.payload, dscp))
        else {
            return Ok(());
        };
        let packet = &frame[link.header_len()..];
        let (time, len) = (record.since_epoch, packet.len() as u32);
        write_words(&mut self.out, &[time.as_secs() as u32, time.subsec_nanos(), len, len])?;
        self.out.write_all(packet)
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.attempt(|sink| sink.out.flush());
    }
}

fn write_words(out: &mut impl Write, words: &[u32]) -> io::Result<()> {
    words.iter().try_for_each(|word| out.write_all(&word.to_le_bytes()))
}
