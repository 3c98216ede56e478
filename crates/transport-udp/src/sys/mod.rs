//! The system calls that neither `std` nor `socket2` offers. `calls` and `messages` hold all of the
//! crate's `unsafe` code; `encoding` lays out their arguments without any.

#[allow(unsafe_code)]
mod calls;
mod encoding;
#[allow(unsafe_code)]
mod messages;

pub(crate) use calls::{
    attach_steering, disconnect, drops, epoll, epoll_ready, epoll_watch, event_fd, poll, route_mtu,
    send_buffer_use, set_option, set_timer, timer_fd,
};
pub(crate) use messages::{Inbox, Incoming, MAX_MESSAGES, Outgoing, read_error, send};
