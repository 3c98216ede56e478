//! A server process on one core, and this process on another.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, bail};

/// Any free port on loopback.
pub const LOOPBACK: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
/// Set in the copy of this program that is to be the server.
const ROLE: &str = "RONDO_COMPARE_SERVER";
/// A yardstick that is still running after this many seconds is stuck.
const PATIENCE: u32 = 120;

/// The first two cores that this process may use: the server's, then the client's.
pub fn cores() -> anyhow::Result<[usize; 2]> {
    // SAFETY: all zeros is the empty set, and the call writes within the size that it is given.
    let allowed: Vec<usize> = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    };
    match allowed[..] {
        [server, client, ..] => Ok([server, client]),
        _ => bail!("the comparison needs two cores"),
    }
}

fn pin(core: usize) -> io::Result<()> {
    // SAFETY: all zeros is the empty set, and the call reads within the size that it is given.
    let status = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(core, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A server process, which ends when this is dropped or this process dies.
pub struct Server(Child);

impl Server {
    /// Runs `command` on the server's core, and moves this process to the client's.
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        let [server_core, client_core] = cores()?;
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                pin(server_core)
            });
        }
        let child = command.spawn();
        let server =
            Self(child.with_context(|| format!("cannot run {:?}", command.get_program()))?);
        pin(client_core)?;
        // SAFETY: it takes no pointer.
        unsafe { libc::alarm(PATIENCE) };
        Ok(server)
    }

    /// Runs this program again as the server, and returns the line that it prints once ready.
    pub fn start_twin() -> anyhow::Result<(Self, String)> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).env(ROLE, "1").stdout(Stdio::piped());
        let mut server = Self::start(&mut command)?;
        let stdout = server.0.stdout.take().context("no pipe from the server")?;
        let line = BufReader::new(stdout).lines().next().context("the server did not start")??;
        Ok((server, line))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Whether [`Server::start_twin`] started this process.
pub fn is_server() -> bool {
    std::env::var_os(ROLE).is_some()
}
