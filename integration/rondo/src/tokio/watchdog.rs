//! Noticing that a node's task is stuck behind another, on a runtime that has workers to spare.
//!
//! Tokio ties a task that has yielded, or that was woken last, to its worker, and it watches descriptors
//! only from a worker that has gone idle since. So one handler that blocks can keep a node from running
//! at all, and its peers would give it up. Only a thread outside the runtime can see that.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::mailbox::lock;

/// A node is stuck for up to twice this long.
const INTERVAL: Duration = Duration::from_millis(50);

pub(super) trait Watched: Send + Sync {
    /// Gets it going again if it has work, and has not run since the last inspection.
    fn inspect(self: Arc<Self>);
}

/// One thread serves the process. It runs exactly while this is not empty.
static WATCHED: Mutex<Vec<Weak<dyn Watched>>> = Mutex::new(Vec::new());

pub(super) fn watch(node: Weak<dyn Watched>) -> std::io::Result<()> {
    let mut watched = lock(&WATCHED);
    if watched.is_empty() {
        std::thread::Builder::new().name("rondo-watchdog".into()).spawn(patrol)?;
    }
    watched.push(node);
    Ok(())
}

fn patrol() {
    loop {
        std::thread::sleep(INTERVAL);
        let mut watched = lock(&WATCHED);
        watched.retain(|node| node.strong_count() > 0);
        if watched.is_empty() {
            return;
        }
        let nodes = watched.clone();
        drop(watched);
        nodes.iter().filter_map(Weak::upgrade).for_each(Watched::inspect);
    }
}
