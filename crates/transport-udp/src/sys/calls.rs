//! Socket options, and the calls for waiting.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use libc::{c_int, socklen_t};
use socket2::Socket;

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn set<T>(socket: &Socket, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
    // SAFETY: the kernel only reads, and `value` is valid for `len` bytes.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, len) }).map(drop)
}

pub(crate) fn set_option(
    socket: &Socket,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    set(socket, level, name, &value)
}

/// Sets the program that picks among the sockets that share this one's port.
pub(crate) fn attach_steering(socket: &Socket, program: &[libc::sock_filter]) -> io::Result<()> {
    // A `sock_fprog`, spelt out so that its padding is initialised, as memory checkers demand.
    #[repr(C)]
    struct Program(u16, [u8; size_of::<usize>() - 2], *const libc::sock_filter);
    let program = Program(program.len() as u16, Default::default(), program.as_ptr());
    set(socket, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

/// If the kernel refuses, the zeros stand.
fn get<const N: usize>(socket: &Socket, level: c_int, name: c_int) -> [u32; N] {
    let mut value = [0; N];
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&value) as socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `value`.
    unsafe { libc::getsockopt(fd, level, name, value.as_mut_ptr().cast(), &mut len) };
    value
}

fn memory_info(socket: &Socket) -> [u32; libc::SK_MEMINFO_DROPS as usize + 1] {
    get(socket, libc::SOL_SOCKET, libc::SO_MEMINFO)
}

/// How many packets the kernel has dropped at this socket.
pub(crate) fn drops(socket: &Socket) -> u64 {
    memory_info(socket)[libc::SK_MEMINFO_DROPS as usize].into()
}

/// How many bytes of the send buffer are charged for packets that have yet to leave, and its size.
pub(crate) fn send_buffer_use(socket: &Socket) -> (u32, u32) {
    let info = memory_info(socket);
    (info[libc::SK_MEMINFO_WMEM_ALLOC as usize], info[libc::SK_MEMINFO_SNDBUF as usize])
}

/// The MTU of a connected socket's route, if the kernel tells.
pub(crate) fn route_mtu(socket: &Socket, is_ipv6: bool) -> Option<usize> {
    let [mtu] = match is_ipv6 {
        true => get(socket, libc::IPPROTO_IPV6, libc::IPV6_MTU),
        false => get(socket, libc::IPPROTO_IP, libc::IP_MTU),
    };
    (mtu > 0).then_some(mtu as usize)
}

/// Makes a UDP socket forget its peer, and the source address and port that the kernel chose.
pub(crate) fn disconnect(socket: &Socket) {
    let nobody = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    // SAFETY: the kernel only reads `nobody`, whose true length it is given.
    unsafe { libc::connect(socket.as_raw_fd(), &nobody, size_of_val(&nobody) as socklen_t) };
}

pub(crate) fn event_fd() -> io::Result<File> {
    // SAFETY: the call takes no pointer.
    let fd = check(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

pub(crate) fn timer_fd() -> io::Result<File> {
    let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
    // SAFETY: the call takes no pointer.
    let fd = check(unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// Has a timerfd fire once, after `timeout`.
pub(crate) fn set_timer(timer: &File, timeout: Duration) {
    // A value of zero would turn it off.
    let it_value = timespec(timeout.max(Duration::from_nanos(1)));
    let setting = libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value };
    // SAFETY: the kernel only reads `setting`, and the old value need not be asked for.
    unsafe { libc::timerfd_settime(timer.as_raw_fd(), 0, &setting, std::ptr::null_mut()) };
}

pub(crate) fn epoll() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let fd = check(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Adds a descriptor, or changes its events, as `operation` says.
pub(crate) fn epoll_watch(
    epoll: &OwnedFd,
    operation: c_int,
    fd: RawFd,
    events: u32,
) -> io::Result<()> {
    let mut event = libc::epoll_event { events, u64: fd as u64 };
    // SAFETY: the kernel only reads `event`.
    check(unsafe { libc::epoll_ctl(epoll.as_raw_fd(), operation, fd, &mut event) }).map(drop)
}

/// Shows each descriptor that is ready now, and its events.
pub(crate) fn epoll_ready(epoll: &OwnedFd, mut see: impl FnMut(RawFd, u32)) {
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; 16];
    // SAFETY: `events` is valid for its length.
    let count =
        unsafe { libc::epoll_wait(epoll.as_raw_fd(), events.as_mut_ptr(), events.len() as _, 0) };
    events[..count.max(0) as usize].iter().for_each(|event| see(event.u64 as RawFd, event.events));
}

fn timespec(span: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: span.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: span.subsec_nanos() as _,
    }
}

/// Waits for events, which it leaves in `revents`. A signal ends the wait early.
pub(crate) fn poll(fds: &mut [libc::pollfd], timeout: Duration) {
    let timeout = timespec(timeout);
    // SAFETY: `fds` is valid for its length, and a null signal mask is allowed.
    unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, &timeout, std::ptr::null()) };
}
