//! A channel's settings, and the addresses that its names stand for.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use hashbrown::HashMap;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::desk::{Desk, Order};
use super::line::LineId;
use crate::CloseReason;
use crate::mailbox::lock;

/// Failures have the names resolved again no more often than this.
const LEAST_INTERVAL: Duration = Duration::from_secs(1);

type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

/// The settings of a [`Channel`](super::Channel). Start from the default and assign to the fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct ChannelConfig {
    /// How long a server may have been silent and still be called with no check first. A check
    /// delays that call by a round trip. Without one, a server that has died or restarted meanwhile
    /// fails it as one that may have run. Default: 2 ms, in which no process restarts.
    pub check_after: Duration,
    /// How many calls may be repeated because a server was overloaded, for each hundred calls, and
    /// besides a first hundred. More would deepen an overload that all servers share. Default: 10.
    pub repeats_per_hundred: u8,
    /// How often the names are resolved again. They also are when a server fails, once a second at
    /// most. A name that no longer resolves keeps its last addresses. Default: 10 s.
    pub resolve_every: Duration,
    /// How many calls the node holds for the channel. The rest wait in their futures. Default: 65,536.
    pub max_calls: usize,
    /// Whether all calls go to one server until its session ends, as gRPC's `pick_first` has it. The
    /// others then only stand by. Default: no, each call goes to the server with the fewest open.
    pub sticky: bool,
    resolver: Resolver,
}

impl Default for ChannelConfig {
    fn default() -> Self {
        Self {
            check_after: Duration::from_millis(2),
            repeats_per_hundred: 10,
            resolve_every: Duration::from_secs(10),
            max_calls: 1 << 16,
            sticky: false,
            resolver: Arc::new(crate::udp::resolve),
        }
    }
}

impl ChannelConfig {
    /// Resolves names with this function, which may block, and not with the system's resolver.
    #[must_use]
    pub fn with_resolver(
        self,
        resolver: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        Self { resolver: Arc::new(resolver), ..self }
    }
}

impl fmt::Debug for ChannelConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelConfig")
            .field("check_after", &self.check_after)
            .field("repeats_per_hundred", &self.repeats_per_hundred)
            .field("resolve_every", &self.resolve_every)
            .field("max_calls", &self.max_calls)
            .field("sticky", &self.sticky)
            .finish_non_exhaustive()
    }
}

/// What a [`Channel`](super::Channel) knows of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Where it is.
    pub address: SocketAddr,
    /// Whether it is given calls.
    pub is_up: bool,
    /// How many of the channel's calls and streams are open there.
    pub open: usize,
    /// Why its last session ended, unless it has answered since.
    pub failure: Option<CloseReason>,
}

/// What the names stand for.
#[derive(Clone, Debug, Default)]
pub(super) struct Listing {
    pub(super) addresses: Vec<SocketAddr>,
    /// Whether some name has yet to be tried.
    pub(super) is_resolving: bool,
    /// Why one has failed.
    pub(super) error: Option<String>,
}

/// Where the handles and the resolving task leave the listing for the node's loop.
pub(super) struct Directory {
    pub(super) config: ChannelConfig,
    book: Mutex<Book>,
    /// Has the names resolved now.
    renamed: Notify,
    /// The same, once the least interval has passed.
    pub(super) doubted: Notify,
}

// The resolver is only ever called, and its panics are caught.
impl RefUnwindSafe for Directory {}

#[derive(Default)]
struct Book {
    names: HashMap<String, Name>,
    /// Whether the loop has been told of a change, and has yet to look.
    is_announced: bool,
}

#[derive(Default)]
struct Name {
    addresses: Vec<SocketAddr>,
    is_literal: bool,
    is_tried: bool,
    is_being_resolved: bool,
    error: Option<String>,
}

impl Directory {
    pub(super) fn new(config: ChannelConfig) -> Self {
        Self { config, book: Mutex::default(), renamed: Notify::new(), doubted: Notify::new() }
    }

    pub(super) fn listing(&self) -> Listing {
        let mut book = lock(&self.book);
        book.is_announced = false;
        let names = || book.names.values();
        let mut addresses: Vec<_> = names().flat_map(|name| &name.addresses).copied().collect();
        addresses.iter_mut().for_each(|address| address.set_ip(address.ip().to_canonical()));
        addresses.sort_unstable();
        addresses.dedup();
        let is_resolving = names().any(|name| !name.is_tried);
        Listing { addresses, is_resolving, error: names().find_map(|name| name.error.clone()) }
    }
}

/// Changes a directory, and tells the node's loop.
#[derive(Clone)]
struct Editor {
    directory: Arc<Directory>,
    desk: Arc<Desk>,
    line: LineId,
}

impl Editor {
    fn edit(&self, change: impl FnOnce(&mut HashMap<String, Name>)) {
        let mut book = lock(&self.directory.book);
        change(&mut book.names);
        if !std::mem::replace(&mut book.is_announced, true) {
            drop(book);
            self.desk.give(Order::Update(self.line));
        }
    }

    async fn keep_resolving(self) {
        let Directory { config, book, renamed, doubted } = &*self.directory;
        loop {
            let mut names = Vec::new();
            for (text, name) in &mut lock(book).names {
                if !name.is_literal && !std::mem::replace(&mut name.is_being_resolved, true) {
                    names.push(text.clone());
                }
            }
            // None is awaited, so that one name's slow server holds no other up.
            for text in names {
                let editor = self.clone();
                tokio::task::spawn_blocking(move || editor.resolve(&text));
            }
            let least = config.resolve_every.min(LEAST_INTERVAL);
            let mut due = std::pin::pin!(async {
                tokio::time::sleep(least).await;
                let _ = timeout(config.resolve_every - least, doubted.notified()).await;
            });
            let mut renamed = std::pin::pin!(renamed.notified());
            std::future::poll_fn(|cx| match renamed.as_mut().poll(cx) {
                std::task::Poll::Pending => due.as_mut().poll(cx),
                ready => ready,
            })
            .await;
        }
    }

    fn resolve(&self, text: &str) {
        let found = catch_unwind(AssertUnwindSafe(|| (self.directory.config.resolver)(text)))
            .unwrap_or_else(|_| Err(io::Error::other("the resolver has panicked")));
        self.edit(|names| {
            let Some(name) = names.get_mut(text) else { return };
            (name.is_tried, name.is_being_resolved, name.error) = (true, false, None);
            match found {
                Ok(addresses) => name.addresses = addresses,
                Err(error) => name.error = Some(format!("`{text}` does not resolve: {error}")),
            }
        });
    }
}

/// The task that resolves a channel's names, for as long as this lives.
pub(super) struct Resolving(Editor, AbortHandle);

impl Resolving {
    #[track_caller]
    pub(super) fn start(directory: Arc<Directory>, desk: Arc<Desk>, line: LineId) -> Self {
        let editor = Editor { directory, desk, line };
        Self(editor.clone(), tokio::spawn(editor.keep_resolving()).abort_handle())
    }

    /// Addresses hold from the next call on. A name that stays keeps its own.
    pub(super) fn set_names(&self, texts: Vec<String>) {
        self.0.edit(|names| {
            let mut old = std::mem::take(names);
            for text in texts {
                let literal = text.parse().ok().map(|address| Name {
                    addresses: vec![address],
                    is_literal: true,
                    is_tried: true,
                    ..Name::default()
                });
                let name = old.remove(&text).or(literal).unwrap_or_default();
                names.entry(text).or_insert(name);
            }
        });
        self.0.directory.renamed.notify_one();
    }
}

impl Drop for Resolving {
    fn drop(&mut self) {
        self.1.abort();
    }
}
