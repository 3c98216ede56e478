//! Socket options, `eventfd` and `ppoll`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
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

/// How many packets the kernel has dropped at this socket.
pub(crate) fn drops(socket: &Socket) -> u64 {
    let mut info = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&info) as socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `info`. If it refuses, the zero stands.
    unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, info.as_mut_ptr().cast(), &mut len)
    };
    info[libc::SK_MEMINFO_DROPS as usize].into()
}

pub(crate) fn event_fd() -> io::Result<File> {
    // SAFETY: the call takes no pointer.
    let fd = check(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd) })
}

/// Waits for events, which it leaves in `revents`. A signal ends the wait early.
pub(crate) fn poll(fds: &mut [libc::pollfd], timeout: Duration) {
    let timeout = libc::timespec {
        tv_sec: timeout.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: timeout.subsec_nanos() as _,
    };
    // SAFETY: `fds` is valid for its length, and a null signal mask is allowed.
    unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, &timeout, std::ptr::null()) };
}
