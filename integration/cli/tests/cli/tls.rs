//! The TLS flags.

use rondo_tls::throwaway::Authority;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{BAD_NETWORK, PATIENT, Process, Server, eventually, rondo};

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Writes a side's three files, and gives the flags that name them.
    fn side(&self, side: &str, ca: &Authority, names: &[&str]) -> String {
        let issued = ca.issue(names).unwrap();
        let flags = [("cert", issued.certificate), ("key", issued.key), ("ca", ca.certificate())]
            .map(|(kind, text)| {
                let path = self.0.path().join(format!("{side}.{kind}"));
                std::fs::write(&path, text).unwrap();
                format!("--tls-{kind} {}", path.display())
            });
        flags.join(" ")
    }
}

fn only_trust(flags: &str) -> &str {
    &flags[flags.find("--tls-ca").unwrap()..]
}

#[test]
fn every_command_works_with_mutual_tls() {
    let (files, ca) = (Files::new(), Authority::new().unwrap());
    let server =
        Server::start(&(files.side("server", &ca, &["127.0.0.1", "localhost"]) + " --threads 2"));
    let client = files.side("client", &ca, &["spiffe://example.org/client"]);
    let body: Vec<u8> = (0..251).cycle().take(300_000).collect();
    let echo = server
        .client("call", &format!("echo {client} {BAD_NETWORK} --corrupt 5%"))
        .finish(&body)
        .ok();
    assert!(echo.0.stdout == body);
    server.run("kv", &format!("put colour blue {client}")).ok();
    let report =
        server.run("bench", &format!("--calls 2000 --sessions 20 --json {client}")).ok().json();
    assert_eq!((&report["calls"], &report["errors"]), (&2000.into(), &0.into()));
    let by_name = server.address.replace("127.0.0.1", "localhost");
    rondo(&format!("call {by_name} echo {client} {PATIENT}")).ok();
    for command in ["call", "stream"] {
        let seen =
            rondo(&format!("{command} {by_name},{} whoami {client} {PATIENT}", server.address));
        assert_eq!(
            seen.ok().json()["identity"],
            serde_json::json!(["spiffe://example.org/client"])
        );
    }
    let report =
        rondo(&format!("bench --local udp --tls --calls 1000 --rc3 --size 20KB --json {PATIENT}"))
            .ok()
            .json();
    assert_eq!((&report["calls"], &report["settings"]["tls"]), (&1000.into(), &true.into()));
}

#[test]
fn each_mismatch_is_named() {
    let (files, ca) = (Files::new(), Authority::new().unwrap());
    let flags = files.side("server", &ca, &["db.example"]);
    let (server, plain) = (Server::start(&flags), Server::start(""));
    let stranger = files.side("stranger", &Authority::new().unwrap(), &[]);
    let call = |server: &Server, flags: &str| server.run("call", &format!("echo {flags}"));
    call(&server, &format!("{flags} --tls-name db.example")).ok();
    call(&server, &flags).exits(1, "not valid for the name");
    call(&server, &stranger).exits(1, "unknown issuer");
    call(&server, &format!("{} --tls-name db.example", only_trust(&flags)))
        .exits(1, "a client certificate is required");
    call(&server, "").exits(1, "it speaks only TLS");
    call(&plain, &flags).exits(1, "the peer does not speak TLS");

    rondo(&format!("serve {}", flags.replace("server.key", "stranger.key")))
        .exits(1, "stranger.key does not match");
    rondo(&format!("serve {}", flags.replace("server.key", "none"))).exits(1, "No such file");
    rondo(&format!("serve {}", only_trust(&flags))).exits(2, "needs --tls-cert");
    call(&server, &flags.replace(only_trust(&flags), "")).exits(2, "needs --tls-ca");
    rondo(&format!("bench --local udp {flags}")).exits(2, "write --tls");
}

#[test]
fn sighup_rereads_the_files_and_drops_no_session() {
    let (files, old, new) = (Files::new(), Authority::new().unwrap(), Authority::new().unwrap());
    let mut server = Server::start(&files.side("server", &old, &["127.0.0.1"]));
    let (before, after) = (files.side("before", &old, &[]), files.side("after", &new, &[]));
    let mut open: Process =
        server.client("bench", &format!("--rate 200 --duration 1000s --progress --json {before}"));
    open.await_message("measuring");

    std::fs::write(files.0.path().join("server.key"), "").unwrap();
    server.process.signal(Signal::HUP);
    assert!(server.process.await_message("").contains("keeping the old certificates"));
    server.run("call", &format!("echo {before}")).ok();

    files.side("server", &new, &["127.0.0.1"]);
    server.process.signal(Signal::HUP);
    eventually(|| server.run("call", &format!("echo {after}")).0.status.success());
    server.run("call", &format!("echo {before}")).exits(1, "unknown issuer");
    open.signal(Signal::INT);
    assert_eq!(open.finish(&[]).exits(1, "interrupted").json()["errors"], 0);
}
