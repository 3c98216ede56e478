//! Handing queued datagrams to the kernel: on which socket, and what to make of a refusal.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rondo_transport::{Report, Trouble};
use rtt_clock::Clock;
use socket2::Socket;

use crate::direct::Direct;
use crate::errors::{self, Reports};
use crate::ports::{Ports, Way};
use crate::routes::Routes;
use crate::sys::{self, Outgoing};

/// A send that fails so often in a row has failed for a reason of its own.
const TRIES: usize = 3;

pub(crate) struct Outlets {
    pub(super) clock: Clock,
    pub(crate) ports: Ports,
    /// The main socket again, if there is no fill lane.
    pub(super) fill: Arc<Socket>,
    pub(crate) direct: Option<Direct>,
    pub(super) routes: Routes,
    pub(crate) reports: Reports,
    /// Whether a socket's error queue may hold something.
    pub(crate) may_have_errors: bool,
    /// The socket that was last sent on.
    pub(super) last_used: RawFd,
}

impl Outlets {
    /// Sends the first few of `messages`, as `sendmmsg` does.
    #[inline]
    pub(super) fn send(&mut self, messages: &[Outgoing<'_>], is_fill: bool) -> io::Result<usize> {
        let sent = match messages.iter().all(|message| message.way == Way::default()) {
            true => self.send_on_own_socket(messages, is_fill),
            false => self.send_with_care(messages, is_fill),
        };
        match &sent {
            // `sendmmsg` does not tell which error has cut it short.
            Ok(count) => self.may_have_errors |= *count < messages.len(),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => self.explain(&messages[0], error),
        }
        sent
    }

    /// The messages must all be for one port.
    #[inline]
    fn send_on_own_socket(
        &mut self,
        messages: &[Outgoing<'_>],
        is_fill: bool,
    ) -> io::Result<usize> {
        let port = messages[0].way.port;
        // A mixed burst is cheaper in one call on the main socket. A silent peer's datagrams go there
        // too, since a connected IPv6 socket goes on using a source address that has been removed.
        if let Some(direct) = self.direct.as_ref().filter(|_| port == 0 && !is_fill)
            && messages.iter().all(|message| {
                !message.way.is_peer_silent && direct.serves(message.peer, message.source)
            })
        {
            self.last_used = direct.socket.as_raw_fd();
            match sys::send(&direct.socket, true, messages) {
                // The main socket shows whether the error was about these datagrams.
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    self.may_have_errors = true
                }
                outcome => return outcome,
            }
        }
        let socket = if is_fill && port == 0 { &self.fill } else { self.ports.socket(port) };
        self.last_used = socket.as_raw_fd();
        send_past_icmp(socket, messages, &mut self.may_have_errors)
    }

    /// For messages of which some are for a fresh port or a silent peer.
    #[inline(never)]
    fn send_with_care(&mut self, messages: &[Outgoing<'_>], is_fill: bool) -> io::Result<usize> {
        let way @ Way { port, .. } = messages[0].way;
        let run_of = |is_alike: &dyn Fn(Way) -> bool| {
            &messages[..messages.iter().take_while(|message| is_alike(message.way)).count()]
        };
        if is_fill || !self.ports.is_filling_up(port) {
            return self.send_on_own_socket(run_of(&|other| other.port == port), is_fill);
        }
        let run = run_of(&|other| other == way);
        if way.is_peer_silent {
            let now = self.clock.now();
            for is_full in [false, true] {
                let direct = self.direct.as_ref().map(|direct| &*direct.socket);
                let Ok(side) = self.ports.side_socket(port, is_full, direct, now) else { break };
                match send_past_icmp(&side, run, &mut self.may_have_errors) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    outcome => return outcome,
                }
            }
        }
        self.send_on_own_socket(run, is_fill)
    }

    /// Asks the routing table why the kernel has refused a message, and reports that.
    #[cold]
    fn explain(&mut self, message: &Outgoing<'_>, error: &io::Error) {
        use libc::{EACCES, EADDRNOTAVAIL, EHOSTUNREACH, EINVAL, EMSGSIZE, ENETUNREACH};
        let code = error.raw_os_error().unwrap_or(0);
        let is_about_route =
            matches!(code, EACCES | EADDRNOTAVAIL | EHOSTUNREACH | EINVAL | ENETUNREACH);
        // The queue offers the datagrams of such a batch again, singly.
        let may_be_about_gso = code == EINVAL && message.segment.is_some();
        if may_be_about_gso || !(is_about_route || code == EMSGSIZE) {
            return;
        }
        self.routes.forget();
        let trouble = match self.routes.look_up(message.peer, self.clock.now()) {
            Err(_) => Some(Trouble::NoRoute),
            Ok(mtu) if code == EMSGSIZE => {
                mtu.map(|mtu| Trouble::TooBig(super::payload_within(mtu, message.peer)))
            }
            Ok(_) => message.source.map(|_| Trouble::SourceGone),
        };
        if let Some(report) =
            trouble.and_then(|trouble| Report::new(message.peer, trouble, message.bytes))
        {
            self.reports.push(report);
        }
    }
}

/// Sends on a socket that is not connected, so that an error about one peer costs another nothing.
#[inline]
fn send_past_icmp(
    socket: &Socket,
    messages: &[Outgoing<'_>],
    may_have_errors: &mut bool,
) -> io::Result<usize> {
    let mut tries = 1;
    loop {
        match sys::send(socket, false, messages) {
            Err(error) if tries < TRIES && errors::may_be_from_icmp(&error) => {
                (tries, *may_have_errors) = (tries + 1, true);
            }
            outcome => return outcome,
        }
    }
}
