//! Hosts, and the links between them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

/// Where the server listens, in each network.
pub(crate) const SERVER: &str = "10.9.0.2:7400";
pub(crate) const SERVER_V6: &str = "[fd09::2]:7400";

/// A network namespace.
pub(crate) struct Host(File);

impl Host {
    pub(crate) fn new() -> Self {
        let made = std::thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root");
            File::open("/proc/thread-self/ns/net").unwrap()
        });
        let host = Self(made.join().unwrap());
        host.run("ip link set lo up; sysctl -qw net.ipv6.conf.default.accept_dad=0");
        host
    }

    /// Moves the calling thread here, and with it the threads that it starts from now on.
    pub(crate) fn enter(&self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
    }

    pub(crate) fn inside<T: Send>(&self, action: impl FnOnce() -> T + Send) -> T {
        let entered = || {
            self.enter();
            action()
        };
        std::thread::scope(|scope| scope.spawn(entered).join().unwrap())
    }

    /// Runs a shell script, which must succeed, and gives its output.
    #[track_caller]
    pub(crate) fn run(&self, script: &str) -> String {
        let output = self.inside(|| Command::new("sh").args(["-ec", script]).output().unwrap());
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Replaces the host's nftables rules with one chain.
    #[track_caller]
    pub(crate) fn set_rules(&self, hook: &str, rules: &str) {
        self.run(&format!(
            "nft 'flush ruleset; table inet t {{ chain c {{ type {hook}; {rules}; }}; }}'"
        ));
    }

    /// Joins this host's interface `name` to the other's, in the subnets 10.`net`.0.0/16 and
    /// fd0`net`::/64. This host gets the address that ends in 1, and the other that in 2.
    pub(crate) fn link(&self, other: &Self, name: &str, net: u8) {
        let there = format!("/proc/{}/fd/{}", std::process::id(), other.0.as_raw_fd());
        self.run(&format!("ip link add {name} type veth peer name {name} netns {there}"));
        for (host, last) in [(self, 1), (other, 2)] {
            host.run(&format!(
                "ip addr add 10.{net}.0.{last}/16 dev {name}; ip addr add fd0{net}::{last}/64 dev {name}; ip link set {name} up"
            ));
        }
    }
}

/// A client at 10.9.0.1 and a server, on the link `far`. The calling thread is on the client.
pub(crate) fn pair() -> [Host; 2] {
    let [client, server] = [Host::new(), Host::new()];
    client.link(&server, "far", 9);
    client.enter();
    [client, server]
}

/// A client at 10.8.0.1, a router, and a server. Their links are `near` and `far`. The calling
/// thread is on the client.
pub(crate) fn routed() -> [Host; 3] {
    let [client, router, server] = [Host::new(), Host::new(), Host::new()];
    router.run("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
    client.link(&router, "near", 8);
    router.link(&server, "far", 9);
    client.run("ip route add default via 10.8.0.2; ip -6 route add default via fd08::2");
    server.run("ip route add default via 10.9.0.1; ip -6 route add default via fd09::1");
    client.enter();
    [client, router, server]
}
