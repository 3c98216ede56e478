//! Files as OpenSSL, cert-manager and Windows write them, and those that cannot be used.

use rondo_tls::{Builder, Tls};

use crate::pair::{data, first_call};

fn chain(kind: &str) -> String {
    data(&format!("{kind}.crt")) + &data("intermediates.crt")
}

#[track_caller]
fn assert_works(side: Builder) {
    let side = side.server_name("db.example");
    let caller = first_call(side.clone(), side).unwrap();
    assert_eq!(Vec::from_iter(caller.names()), ["db.example", "spiffe://example/db"]);
    assert_eq!(caller.certificates.len(), 3);
}

#[test]
fn every_kind_of_key_works_with_a_chain_of_several_packets() {
    for key in ["rsa.pkcs1", "rsa.pkcs8", "p256.sec1", "p256.pkcs8", "p384.sec1", "ed25519.pkcs8"] {
        let chain = chain(key.split('.').next().unwrap());
        assert_works(
            Tls::builder().identity(chain, data(&format!("{key}.key"))).trust(data("ca.crt")),
        );
    }
}

#[test]
fn text_may_be_written_in_any_usual_way() {
    fn utf16(text: String, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().flat_map(bytes).collect()
    }
    let ways: [fn(String) -> Vec<u8>; 9] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace("-----BEGIN", "\u{feff}-----BEGIN").into(),
        |text| format!("Certificate:\n    Data: für Tests\n{text}and after").into(),
        |text| [b"Latin-1: \xfc\n", text.as_bytes()].concat(),
        |text| text.replace("-----\n-----", "----------").trim_end().into(),
        |text| text.replace('\n', " \n    ").into(),
        |text| utf16(text, u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    for way in ways {
        let side = Tls::builder().identity(way(chain("p256")), way(data("p256.sec1.key")));
        assert_works(side.trust(way(data("ca.crt"))));
    }
}

#[test]
fn one_file_may_hold_everything_in_any_order() {
    let backwards = data("p256.pkcs8.key") + &data("intermediates.crt") + &data("p256.crt");
    for both in [data("exported.pem"), backwards] {
        assert_works(Tls::builder().identity(&both, &both).trust(data("ca.crt")));
    }
}

#[test]
fn an_unusable_file_is_named_with_its_fault_and_no_key_is_shown() {
    let key = data("p256.pkcs8.key");
    let with = |chain: &str, key: &str| Tls::builder().identity(chain, key);
    let good = chain("p256");
    for (builder, message) in [
        (with(&good, &data("rsa.pkcs8.key")), "key that was given does not match the certificate"),
        (with(&good, &data("encrypted.pkcs8.key")), "is encrypted"),
        (with(&good, &data("encrypted.sec1.key")), "is encrypted"),
        (with(&good, &data("p521.sec1.key")), "unsupported"),
        (with(&good, &good), "holds no private key"),
        (with(&key, &key), "holds no certificate"),
        (with(&good[..300], &key), "not valid PEM"),
        (with(&good, &key.replace('\n', " ")), "not valid PEM"),
        (with(&key.replace("PRIVATE KEY", "CERTIFICATE"), &key), "cannot be parsed"),
        (Tls::builder().identity_files("/no/such.crt", "/no/such.key"), "cannot read /no/such.crt"),
        (Tls::builder().identity_files(&key, &key), "a path that is PEM text"),
        (Tls::builder().trust(""), "the CA that was given holds no certificate"),
        (Tls::builder().trust(data("ca.crt")).server_name("db example"), "must be a DNS name"),
        (Tls::builder(), "needs a certificate"),
    ] {
        let error = builder.clone().build().unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
        let shown = format!("{error} {error:?} {builder:?}");
        assert!(
            !shown.contains(&key[40..60])
                && !shown.contains(&format!("{:?}", &key.as_bytes()[40..50])[1..20])
        );
    }
}
