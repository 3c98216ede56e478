//! One descriptor for another event loop to wait on: an `epoll` instance that holds the transport's
//! sockets, which come and go, its bell, and a timer.
//!
//! The timer is the kernel's, since pacing and probes need microseconds and most event loops count
//! in milliseconds.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};

use rondo_transport::{Instant, Nanos};
use socket2::Socket;

use crate::bell::Bell;
use crate::sys;

const READABLE: u32 = libc::EPOLLIN as u32;

pub(crate) struct Descriptor {
    epoll: OwnedFd,
    timer: File,
    /// When the timer fires, or `Instant::MAX` once that has been noticed.
    fires_at: Instant,
    /// The sockets in `epoll`, and the events asked of each. Closing one takes it out.
    watched: Vec<(Weak<Socket>, u32)>,
}

/// What is ready before the wait has begun.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ready {
    pub(crate) anything: bool,
    pub(crate) errors: bool,
}

impl Descriptor {
    pub(crate) fn new(bell: &Bell) -> io::Result<Self> {
        let (epoll, timer) = (sys::epoll()?, sys::timer_fd()?);
        for fd in [timer.as_raw_fd(), bell.as_raw_fd()] {
            sys::epoll_watch(&epoll, libc::EPOLL_CTL_ADD, fd, READABLE)?;
        }
        Ok(Self { epoll, timer, fires_at: Instant::MAX, watched: Vec::new() })
    }

    pub(crate) fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Watches a socket for datagrams, and for room to send if it is the one that is `full`.
    pub(crate) fn watch(&mut self, socket: &Arc<Socket>, full: Option<RawFd>) -> io::Result<()> {
        let fd = socket.as_raw_fd();
        let events = READABLE | if full == Some(fd) { libc::EPOLLOUT as u32 } else { 0 };
        match self.watched.iter_mut().find(|(known, _)| known.as_ptr() == Arc::as_ptr(socket)) {
            Some((_, asked)) if *asked == events => {}
            Some((_, asked)) => {
                sys::epoll_watch(&self.epoll, libc::EPOLL_CTL_MOD, fd, events)?;
                *asked = events;
            }
            None => {
                sys::epoll_watch(&self.epoll, libc::EPOLL_CTL_ADD, fd, events)?;
                self.watched.retain(|(known, _)| known.strong_count() > 0);
                self.watched.push((Arc::downgrade(socket), events));
            }
        }
        Ok(())
    }

    /// Looks at what is ready, and clears the bell and the timer. An edge-triggered loop would
    /// never hear again of something that is ready already.
    pub(crate) fn take_ready(&mut self, bell: &Bell) -> Ready {
        let mut ready = Ready::default();
        sys::epoll_ready(&self.epoll, |fd, events| {
            if fd == self.timer.as_raw_fd() {
                // Reading a timerfd fails only if there is nothing to clear.
                let _ = (&self.timer).read(&mut [0; 8]);
                self.fires_at = Instant::MAX;
            } else if fd == bell.as_raw_fd() {
                bell.clear();
            } else {
                ready.anything = true;
                ready.errors |= events & libc::EPOLLERR as u32 != 0;
            }
        });
        ready
    }

    /// Makes the descriptor readable within `timeout`. A timer that fires sooner is left alone: a
    /// busy transport's deadline moves on with each call, and setting it is a system call.
    pub(crate) fn wake_within(&mut self, timeout: Nanos, now: Instant) {
        if now + timeout < self.fires_at {
            sys::set_timer(&self.timer, timeout.into());
            self.fires_at = now + timeout;
        }
    }
}
