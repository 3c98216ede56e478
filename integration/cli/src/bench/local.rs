//! The server that `bench --local` starts for itself.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, bail};
use serde::Serialize;

use super::throwaway::Throwaway;
use crate::link::{Backend, Flags, NO_DPDK};
use crate::os;
use crate::output::usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Link {
    /// Kernel UDP on loopback
    Udp,
    /// DPDK on shared memory
    Memif,
}

/// A server process. It is killed when this is dropped, and by the kernel if this process dies.
pub(super) struct LocalServer {
    child: Child,
    pub(super) address: SocketAddr,
    /// The core that is left for the client, on a host with several.
    pub(super) client_core: Option<usize>,
}

impl LocalServer {
    /// Starts the server, and points the client's `flags` at it.
    pub(super) fn start(
        link: Link,
        server_flags: &[String],
        certificates: Option<Throwaway>,
        flags: &mut Flags,
    ) -> anyhow::Result<Self> {
        let process = std::process::id();
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", &format!("--parent={process}")]);
        command.args(server_flags).args(flags.for_server());
        command.args(certificates.iter().flat_map(Throwaway::server_flags));
        let dpdk = &mut flags.dpdk;
        match link {
            Link::Udp if flags.transport == Backend::Dpdk => {
                return Err(usage("--local udp runs without DPDK: did you mean --local memif?"));
            }
            Link::Udp => command.arg("--listen=127.0.0.1:0"),
            Link::Memif if !cfg!(feature = "dpdk") => bail!(NO_DPDK),
            Link::Memif if dpdk.ip.is_some() || dpdk.gateway.is_some() => {
                return Err(usage("--local memif chooses its own addresses"));
            }
            Link::Memif => {
                let given = dpdk.eal.take().unwrap_or_default();
                let eal =
                    |role| format!("--vdev=net_memif0,role={role},socket=rondo-{process} {given}");
                flags.transport = Backend::Dpdk;
                dpdk.eal = Some(eal("client"));
                dpdk.ip = "10.0.0.2/24".parse().ok();
                command.args(["--transport=dpdk", "--ip=10.0.0.1/24", "--eal", &eal("server")])
            }
        };
        let client_core = match os::allowed_cores()[..] {
            [server, client, ..] => {
                command.arg(format!("--cores={server}"));
                Some(client)
            }
            _ => {
                tracing::warn!("client and server share one core: expect poor figures");
                None
            }
        };
        // In a group of its own, it outlives Ctrl-C for long enough to finish the calls in flight.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped());
        let child = command.spawn().context("cannot start the server")?;
        let mut server = Self { child, address: ([0; 4], 0).into(), client_core };
        let lines = BufReader::new(server.child.stdout.take().context("no pipe")?).lines();
        let address = |line: String| line.strip_prefix("listening on ")?.parse().ok();
        server.address =
            lines.map_while(Result::ok).find_map(address).context("the server did not start")?;
        Ok(server)
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        // Either fails only if the server has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
