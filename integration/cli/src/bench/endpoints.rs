//! The client's endpoints: one, or one for each of `--sockets`.

use std::time::Duration;

use rondo::{App, Counters, Endpoint, Transport};

/// A wait watches only the first endpoint's socket, so the others are left for no longer than this.
const LONGEST_NAP: Duration = Duration::from_micros(100);

/// They are polled in turn, without asking the kernel which are ready. While the client is what
/// limits the rate, each has a reply by the time that its turn comes, so asking would only cost.
pub(super) struct Endpoints<T: Transport> {
    /// It is polled last, so that its time is the latest.
    pub(super) first: Endpoint<T>,
    others: Vec<Endpoint<T>>,
    /// Whether the last poll of the others moved a datagram.
    others_were_busy: bool,
}

impl<T: Transport> Endpoints<T> {
    /// `all` must not be empty.
    pub(super) fn new(mut all: Vec<Endpoint<T>>) -> Self {
        Self { first: all.remove(0), others: all, others_were_busy: false }
    }

    /// The endpoint of the session with this index. Sessions are dealt out in turn.
    #[inline]
    pub(super) fn of_session(&mut self, index: usize) -> &mut Endpoint<T> {
        if self.others.is_empty() {
            return &mut self.first;
        }
        match index % (1 + self.others.len()) {
            0 => &mut self.first,
            place => &mut self.others[place - 1],
        }
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, app: &mut impl App) {
        if !self.others.is_empty() {
            self.poll_others(app);
        }
        self.first.poll(app);
    }

    #[inline(never)]
    fn poll_others(&mut self, app: &mut impl App) {
        self.others_were_busy = false;
        for endpoint in &mut self.others {
            self.others_were_busy |= endpoint.poll(app);
        }
    }

    #[inline(always)]
    pub(super) fn wait(&mut self, limit: Duration) {
        if self.others.is_empty() {
            self.first.wait(limit);
        } else if !self.others_were_busy {
            self.first.wait(limit.min(LONGEST_NAP));
        }
    }

    /// The sums over all the endpoints.
    pub(super) fn counters(&self) -> Counters {
        let mut total = self.first.stats().counters;
        self.others.iter().for_each(|endpoint| total += endpoint.stats().counters);
        total
    }
}
