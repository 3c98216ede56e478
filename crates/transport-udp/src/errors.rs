//! What the kernel says about datagrams that were not delivered.
//!
//! ICMP's errors wait in each socket's error queue, which takes room from the receive buffer until
//! it is read. The kernel also fails the socket's next send or read with the error's number,
//! whichever peer that call is about.

use std::collections::VecDeque;
use std::io;

use rondo_transport::{Report, Trouble};
use socket2::Socket;

use crate::sys;

/// How many reports wait for the transport's owner. Any that are lost come again with the next probe.
const MOST_REPORTS: usize = 1024;

/// Whether a failed call may only be passing on ICMP's word about some earlier datagram.
#[inline]
pub(crate) fn may_be_from_icmp(error: &io::Error) -> bool {
    use libc::{EACCES, ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, EMSGSIZE, ENETUNREACH};
    use libc::{ENONET, ENOPROTOOPT, EOPNOTSUPP, EPROTO};
    matches!(
        error.raw_os_error(),
        Some(
            EACCES
                | ECONNREFUSED
                | EHOSTDOWN
                | EHOSTUNREACH
                | EMSGSIZE
                | ENETUNREACH
                | ENONET
                | ENOPROTOOPT
                | EOPNOTSUPP
                | EPROTO
        )
    )
}

/// Reads a socket's error queue, and says whether that emptied it. A flood of ICMP cannot hold the
/// caller here.
pub(crate) fn read_queue(socket: &Socket, mut deliver: impl FnMut(Report)) -> bool {
    let mut quote = [0; 32];
    for _ in 0..MOST_REPORTS {
        let Some(entry) = sys::read_error(socket, &mut quote) else { return true };
        if let Some((icmp, peer, quoted)) = entry
            && let Some(trouble) = Trouble::of_icmp(peer, icmp.kind_and_code, icmp.mtu)
            && let Some(report) = Report::new(peer, trouble, quoted)
        {
            deliver(report);
        }
    }
    false
}

#[derive(Default)]
pub(crate) struct Reports {
    waiting: VecDeque<Report>,
    /// Whether one has come since the owner last asked or waited.
    has_news: bool,
}

impl Reports {
    pub(crate) fn push(&mut self, report: Report) {
        if self.waiting.len() < MOST_REPORTS {
            self.waiting.push_back(report);
            self.has_news = true;
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Report> {
        self.has_news = false;
        self.waiting.pop_front()
    }

    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }
}
