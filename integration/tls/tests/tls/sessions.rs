//! Open sessions with the real keys: what shows on the wire, new certificates, and restarts.

use std::cell::RefCell;
use std::rc::Rc;

use rondo::{CloseReason, DropReason, Endpoint, Nanos, TlsFailure};
use rondo_tls::Tls;
use rondo_tls::throwaway::Authority;

use crate::pair::{Pair, SERVER, config_of};

#[test]
fn neither_a_message_nor_a_certificate_shows_on_the_wire() {
    let ca = Authority::new().unwrap();
    let side =
        |name| ca.member(&[name, "10.0.0.2"]).unwrap().update_keys_after(10).build().unwrap();
    let mut pair = Pair::new(&side("secret-client"), &side("secret-server"));
    let wire = Rc::new(RefCell::new(Vec::new()));
    let tap = Rc::clone(&wire);
    pair.net.set_observer(move |_, packet| tap.borrow_mut().extend_from_slice(packet.payload()));
    let session = pair.connect();
    [32, 1_000_000, 0, 5000].into_iter().for_each(|len| pair.echo(session, len).unwrap());

    let shows = |bytes: &[u8]| wire.borrow().windows(bytes.len()).any(|seen| seen == bytes);
    assert!(shows(b"rondo/1"), "the client's hello is in the clear");
    assert!(!shows(b"secret-") && !shows(&[10, 11, 12, 13, 14, 15, 16, 17]));
    assert!(
        pair.endpoints.iter().all(|endpoint| endpoint.stats().drops.get(DropReason::Forged) == 0)
    );
}

#[test]
fn new_certificates_serve_new_sessions_and_leave_the_open_ones() {
    let (old, new, folder) =
        (Authority::new().unwrap(), Authority::new().unwrap(), tempfile::tempdir().unwrap());
    let [chain, key, trust] = ["tls.crt", "tls.key", "ca.crt"].map(|name| folder.path().join(name));
    let install = |ca: &Authority| {
        let issued = ca.issue(&["10.0.0.2"]).unwrap();
        for (path, text) in
            [(&chain, issued.certificate), (&key, issued.key), (&trust, ca.certificate())]
        {
            std::fs::write(path, text).unwrap();
        }
    };
    install(&old);
    let server = Tls::builder().identity_files(&chain, &key).trust_file(&trust).build().unwrap();
    let client = old.member(&["old"]).unwrap().build().unwrap();
    let mut pair = Pair::new(&client, &server);
    let first = pair.connect();
    pair.echo(first, 32).unwrap();

    // Half of a change is refused, and changes nothing.
    std::fs::write(&key, new.issue(&[]).unwrap().key).unwrap();
    assert!(server.reload().unwrap_err().to_string().contains("tls.key does not match"));
    let session = pair.connect();
    pair.echo(session, 32).unwrap();

    install(&new);
    server.reload().unwrap();
    let session = pair.connect();
    assert_eq!(pair.echo(session, 32), Err(CloseReason::Tls(TlsFailure::UnknownIssuer)));
    client.replace(new.member(&["new"]).unwrap()).unwrap();
    for (session, name) in [(pair.connect(), "new"), (first, "old")] {
        pair.echo(session, 32).unwrap();
        assert!(pair.app.caller.as_ref().unwrap().has_name(name));
    }
}

#[test]
fn a_restart_is_noticed_promptly_if_the_key_or_the_secret_outlasts_it() {
    let ca = Authority::new().unwrap();
    let (one, other) = (ca.member(&["10.0.0.2"]).unwrap(), ca.member(&["10.0.0.2"]).unwrap());
    let secret = [7; 16];
    for (before, after, is_prompt) in [
        (one.clone(), one.clone(), true),
        (one.clone().reset_secret(secret), other.clone().reset_secret(secret), true),
        (one.clone(), other, false),
    ] {
        let mut pair = Pair::new(&one.clone().build().unwrap(), &before.build().unwrap());
        let session = pair.connect();
        pair.echo(session, 32).unwrap();
        pair.endpoints[1] =
            Endpoint::new(pair.net.restart(SERVER), config_of(&after.build().unwrap())).unwrap();
        let (started, reason) = (pair.net.now(), pair.echo(session, 32).unwrap_err());
        let took = pair.net.now() - started;
        assert_eq!(
            (reason == CloseReason::Reset, took < Nanos::from_millis(150)),
            (is_prompt, is_prompt)
        );
        let session = pair.connect();
        pair.echo(session, 32).unwrap();
    }
}
