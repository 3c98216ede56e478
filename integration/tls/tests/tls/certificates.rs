//! Which certificates pass, and what each side is told of those that do not.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    date_time_ymd,
};
use rondo::{CloseReason, SessionRefusal, TlsFailure};
use rondo_tls::Tls;
use rondo_tls::throwaway::Authority;

use crate::pair::first_call;

fn refused(failure: TlsFailure) -> CloseReason {
    CloseReason::Refused(SessionRefusal::Tls(failure))
}

#[test]
fn a_bad_certificate_of_either_side_is_named_to_the_caller() {
    let new_ca = || {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (ca, other_ca) = (new_ca(), new_ca());
    let side = |issuer, change: fn(&mut CertificateParams)| {
        let (mut params, key) =
            (CertificateParams::new(["db.example".into()]).unwrap(), KeyPair::generate().unwrap());
        change(&mut params);
        let certificate = params.signed_by(&key, issuer).unwrap().pem();
        Tls::builder()
            .identity(certificate, key.serialize_pem())
            .trust(ca.pem())
            .server_name("db.example")
    };
    let good = side(&ca, |_| {});
    for (bad, failure, words) in [
        (side(&ca, |it| it.not_after = date_time_ymd(2020, 1, 1)), TlsFailure::Expired, "expired"),
        (
            side(&ca, |it| it.not_before = date_time_ymd(4000, 1, 1)),
            TlsFailure::NotYetValid,
            "not valid yet",
        ),
        (side(&other_ca, |_| {}), TlsFailure::UnknownIssuer, "unknown issuer"),
        (
            side(&ca, |it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning]),
            TlsFailure::WrongPurpose,
            "key usage",
        ),
        (
            side(&ca, |it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)),
            TlsFailure::BadCertificate,
            "a CA's",
        ),
    ] {
        let reasons = [first_call(good.clone(), bad.clone()), first_call(bad, good.clone())]
            .map(Result::unwrap_err);
        assert_eq!(reasons, [CloseReason::Tls(failure), refused(failure)]);
        assert!(
            reasons.iter().all(|reason| reason.to_string().contains(words) && reason.nothing_ran())
        );
    }
}

#[test]
fn the_server_must_prove_the_name_that_is_expected() {
    let (ca, other_ca) = (Authority::new().unwrap(), Authority::new().unwrap());
    let names = ["*.db.example", "spiffe://example/db", "10.0.0.2"];
    let (client, server) = (ca.member(&["web"]).unwrap(), ca.member(&names).unwrap());
    for name in ["one.db.example", "ONE.db.example", "spiffe://example/db", "10.0.0.2"] {
        assert!(first_call(client.clone().server_name(name), server.clone()).is_ok(), "{name}");
    }
    let wrong = Err(CloseReason::Tls(TlsFailure::WrongName));
    for name in
        ["db.example", "a.b.db.example", "spiffe://example/db/x", "spiffe://example/d", "10.0.0.3"]
    {
        assert_eq!(first_call(client.clone().server_name(name), server.clone()), wrong, "{name}");
    }
    let by_uri = client.clone().server_name("spiffe://example/db");
    let unknown = Err(CloseReason::Tls(TlsFailure::UnknownIssuer));
    assert_eq!(first_call(by_uri, other_ca.member(&names).unwrap()), unknown);

    // The simulator's second host has the address in the certificate.
    assert!(first_call(client.clone(), server.clone()).is_ok());
    assert_eq!(first_call(client.clone(), ca.member(&["db.example"]).unwrap()), wrong);
    let by_address = client
        .server_name("no.example")
        .server_name_for(|peer| Some(format!("port{}.db.example", peer.port())));
    assert!(first_call(by_address, server).is_ok());
}

#[test]
fn a_side_does_only_what_it_has_the_files_for() {
    let ca = Authority::new().unwrap();
    let (issued, mutual) = (ca.issue(&["10.0.0.2"]).unwrap(), ca.member(&["10.0.0.2"]).unwrap());
    let open = Tls::builder().identity(&issued.certificate, &issued.key);
    let anonymous = Tls::builder().trust(ca.certificate());
    for client in [&anonymous, &mutual] {
        assert_eq!(*first_call(client.clone(), open.clone()).unwrap(), rondo::Identity::default());
    }
    assert_eq!(
        first_call(anonymous.clone(), mutual.clone()),
        Err(refused(TlsFailure::NoCertificate))
    );
    assert_eq!(first_call(mutual.clone(), anonymous), Err(refused(TlsFailure::NoIdentity)));
    assert_eq!(first_call(open, mutual), Err(CloseReason::Tls(TlsFailure::NoTrust)));
}

#[test]
fn a_chain_that_could_take_long_to_verify_is_refused_unread() {
    let ca = Authority::new().unwrap();
    let call_with = |extras: usize| {
        let own = ca.issue(&[]).unwrap();
        let namesakes = (0..extras).map(|_| Authority::new().unwrap().certificate());
        let chain = namesakes.fold(own.certificate, |chain, extra| chain + &extra);
        let client = Tls::builder().identity(chain, own.key).trust(ca.certificate());
        first_call(client, ca.member(&["10.0.0.2"]).unwrap()).map(drop)
    };
    assert_eq!(call_with(3), Ok(()));
    for extras in [4, 40] {
        assert_eq!(
            call_with(extras),
            Err(CloseReason::Refused(SessionRefusal::Tls(TlsFailure::TooLong)))
        );
    }
}
