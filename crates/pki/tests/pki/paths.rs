use std::time::Duration;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use sprat_pki::testing::{Authority, Request, at, extension, key, now, pinned_pair};
use sprat_pki::{AuthError, Credential, FileError, HASH_ALGORITHMS, KeyKind, Name, Trust, certificate_request};

use crate::files::decode_pem;
use crate::{OCTETS, authenticate, authenticate_as, expect_auth_error, format_warnings, make_peer_name, parse_dn};

const KEY_USAGE: &str = "2.5.29.15";

fn make_request() -> Request {
    Request::new("CN=moon", &[])
}

fn create_trust(cas: &[&Authority]) -> Result<Trust, FileError> {
    Trust::authorities(cas.iter().map(|ca| ca.certificate().clone()).collect(), Vec::new(), false)
}

/// Issues a credential whose chain omits the intermediate CAs.
fn issue_without_chain(ca: &Authority, request: Request) -> Credential {
    Credential::new(request.key.clone(), vec![ca.issue(&request)]).unwrap()
}

fn authenticate_with_payloads(credential: &Credential, payloads: &[Vec<u8>], trust: &Trust) -> Result<(), AuthError> {
    let signature = credential.sign(OCTETS, Some(HASH_ALGORITHMS)).unwrap();
    let payloads: Vec<_> = payloads.iter().map(Vec::as_slice).collect();
    trust.verify(&make_peer_name(), &payloads, OCTETS, signature.method, &signature.data, now()).map(drop)
}

#[test]
fn every_kind_of_key_can_issue_and_be_issued() {
    for kind in [KeyKind::Rsa2048, KeyKind::Ecdsa256, KeyKind::Ecdsa384, KeyKind::Ecdsa521, KeyKind::Ed25519] {
        let ca = Authority::self_signed(&Request { key: key(kind), ..Request::authority("CN=CA") });
        let credential = ca.grant(&Request { key: key(kind), ..make_request() });
        let peer = authenticate(&credential, &ca.trust_revoking(&[])).unwrap();
        assert_eq!(peer.to_string(), format!("{} certificate", credential.public_key().kind()));
    }
}

#[test]
fn the_identity_must_be_in_the_certificate() {
    let ca = Authority::root("CN=CA");
    let names = ["192.0.2.1", "2001:db8::1", "moon.example", "*.wild.example", "ops@example.org"];
    let credential = ca.credential("O=Example, CN=cn.example", &names);
    let address = |text: &str| Name::Address(text.parse().unwrap());
    let (dns, email) = (|text: &str| Name::Dns(text.into()), |text: &str| Name::Email(text.into()));
    let subject = |text| Name::Distinguished(parse_dn(text));
    let result = |name: &Name| authenticate_as(&credential, name, &ca.trust(), now());
    for name in [
        address("192.0.2.1"),
        address("2001:db8::1"),
        dns("Moon.Example"),
        email("ops@EXAMPLE.org"),
        subject("o=example,cn=CN.example"),
    ] {
        assert!(result(&name).is_ok(), "{name}");
    }
    for name in [
        address("192.0.2.2"),
        dns("192.0.2.1"),
        dns("cn.example"),
        dns("a.wild.example"),
        dns("ops@example.org"),
        email("moon.example"),
        subject("CN=cn.example"),
        Name::KeyId(b"moon.example".into()),
    ] {
        assert!(matches!(result(&name), Err(AuthError::WrongName { .. })), "{name}");
    }
}

#[test]
fn intermediates_come_from_peer_or_configuration() {
    let root = Authority::root("CN=root");
    let sub = root.intermediate("CN=upper").intermediate("CN=lower");
    assert!(authenticate(&sub.grant(&make_request()), &root.trust()).is_ok());
    assert!(authenticate(&sub.grant(&make_request()), &sub.trust()).is_ok());

    let sub = root.intermediate("CN=sub");
    assert!(authenticate(&issue_without_chain(&sub, make_request()), &create_trust(&[&root, &sub]).unwrap()).is_ok());
    assert_eq!(
        expect_auth_error(&issue_without_chain(&sub, make_request()), &root.trust()),
        AuthError::UnknownAuthority(parse_dn("CN=sub"))
    );
    assert_eq!(
        expect_auth_error(&root.grant(&make_request()), &sub.trust()),
        AuthError::UnknownAuthority(parse_dn("CN=root"))
    );
}

#[test]
fn untrusted_ca_is_rejected_even_with_same_name() {
    let trust = Authority::root("CN=CA").trust();
    let untrusted = Authority::root("CN=other").intermediate("CN=sub");
    assert_eq!(
        expect_auth_error(&untrusted.grant(&make_request()), &trust),
        AuthError::UnknownAuthority(parse_dn("CN=other"))
    );

    let same_name_ca = Authority::root("CN=CA");
    let credential = same_name_ca.grant(&make_request());
    assert_eq!(expect_auth_error(&credential, &trust), AuthError::WrongAuthorityKey(parse_dn("CN=CA")));
    let root_payload = [vec![4], decode_pem(&same_name_ca.certificate().to_pem())].concat();
    let payloads = [credential.certificate_payloads().remove(0), root_payload];
    assert_eq!(
        authenticate_with_payloads(&credential, &payloads, &trust),
        Err(AuthError::WrongAuthorityKey(parse_dn("CN=CA")))
    );
}

#[test]
fn validity_period_is_checked_at_every_level() {
    for level in ["CN=root", "CN=sub", "CN=moon"] {
        let limit = |request: Request| match request.subject == parse_dn(level) {
            true => Request { from: at(2025), until: at(2035), ..request },
            false => request,
        };
        let root = Authority::self_signed(&limit(Request::authority("CN=root")));
        let credential = root.delegate(&limit(Request::authority("CN=sub"))).grant(&limit(make_request()));
        let result = |now| authenticate_as(&credential, &make_peer_name(), &root.trust(), now);
        let (second, subject) = (Duration::from_secs(1), parse_dn(level));
        assert!(result(at(2025)).is_ok());
        assert_eq!(result(at(2025) - second).unwrap_err(), AuthError::NotYetValid { subject, at: at(2025) });
        let expired = AuthError::Expired { subject: parse_dn(level), at: at(2035) };
        assert_eq!(result(at(2035) + second).unwrap_err(), expired);

        let peer = result(at(2035) + second / 2).unwrap();
        assert_eq!(root.trust().recheck(&peer, at(2035) + second), Err(expired));
        assert!(root.trust().recheck(&peer, peer.expires().unwrap()).is_err());
        let warnings = format_warnings([peer.warnings(at(2035)), root.trust().warnings(at(2035))].concat());
        assert_eq!(warnings, [format!("the certificate of {level} expires at 2035-01-01T00:00:00Z; renew it")]);
    }
}

#[test]
fn renewed_root_is_used_when_expired_root_is_also_configured() {
    let renewed = Request::authority("CN=CA");
    let old = Authority::self_signed(&Request { until: at(2025), ..renewed.clone() });
    assert!(
        authenticate(&old.grant(&make_request()), &create_trust(&[&old, &Authority::self_signed(&renewed)]).unwrap())
            .is_ok()
    );
}

#[test]
fn only_a_ca_may_issue() {
    let root = Authority::root("CN=root");
    let no_cert_sign = Request::authority("CN=sub").with(extension(KEY_USAGE, true, &[3, 2, 1, 0x82]));
    for issuer in [Request::new("CN=sub", &[]), no_cert_sign] {
        assert_eq!(
            expect_auth_error(&root.delegate(&issuer).grant(&make_request()), &root.trust()),
            AuthError::IssuerConstraintViolated
        );
        let error = create_trust(&[&Authority::self_signed(&issuer)]).unwrap_err();
        assert_eq!(error, FileError::NotAuthority(parse_dn("CN=sub")));
    }
}

#[test]
fn path_length_and_name_constraints_are_enforced() {
    let root = Authority::root("CN=root");
    let zero_path_len = vec![extension("2.5.29.19", true, &[0x30, 6, 1, 1, 0xff, 2, 1, 0])];
    let last = root.delegate(&Request { extensions: zero_path_len, ..Request::authority("CN=last") });
    assert!(authenticate(&last.grant(&make_request()), &root.trust()).is_ok());
    for trust in [root.trust(), last.trust()] {
        assert_eq!(
            expect_auth_error(&last.intermediate("CN=deeper").grant(&make_request()), &trust),
            AuthError::IssuerConstraintViolated
        );
    }

    let only_example = extension("2.5.29.30", true, b"\x30\x0d\xa0\x0b\x30\x09\x82\x07example");
    let constrained = root.delegate(&Request::authority("CN=fenced").with(only_example));
    assert!(authenticate(&constrained.credential("CN=moon", &["moon.example"]), &root.trust()).is_ok());
    assert_eq!(
        expect_auth_error(&constrained.credential("CN=moon", &["moon.test"]), &root.trust()),
        AuthError::IssuerConstraintViolated
    );
}

#[test]
fn the_certificate_must_be_for_ike() {
    let ca = Authority::root("CN=CA");
    let code_signing = "1.3.6.1.5.5.7.3.3";
    for purpose in ["1.3.6.1.5.5.7.3.17", "1.3.6.1.5.5.8.2.2", "1.3.6.1.5.5.7.3.1", "2.5.29.37.0"] {
        assert!(authenticate(&ca.grant(&make_request().with_purposes(&[code_signing, purpose])), &ca.trust()).is_ok());
    }
    assert!(
        authenticate(&ca.grant(&make_request().with(extension(KEY_USAGE, true, &[3, 2, 5, 0xa0]))), &ca.trust())
            .is_ok()
    );
    let only_enciphers = make_request().with(extension(KEY_USAGE, true, &[3, 2, 5, 0x20]));
    for request in [make_request().with_purposes(&[code_signing]), only_enciphers] {
        assert_eq!(expect_auth_error(&ca.grant(&request), &ca.trust()), AuthError::WrongPurpose);
    }
}

#[test]
fn unknown_extension_is_rejected_only_if_critical() {
    let ca = Authority::root("CN=CA");
    let with = |critical| ca.grant(&make_request().with(extension("1.2.3.4", critical, &[5, 0])));
    assert!(authenticate(&with(false), &ca.trust()).is_ok());
    assert_eq!(expect_auth_error(&with(true), &ca.trust()), AuthError::Unusable("UnsupportedCriticalExtension".into()));
}

#[test]
fn version_1_is_accepted_only_as_root() {
    let ca = Authority::self_signed(&Request { extensions: Vec::new(), ..Request::authority("CN=CA") });
    assert!(authenticate(&ca.grant(&make_request()), &ca.trust()).is_ok());
    let old = ca.grant(&Request { extensions: Vec::new(), ..make_request() });
    assert_eq!(expect_auth_error(&old, &ca.trust()), AuthError::OldCertificate(parse_dn("CN=moon")));
}

#[test]
fn a_self_signed_certificate_needs_a_pin() {
    for request in [make_request(), Request::authority("CN=moon")] {
        let credential = Credential::new(request.key.clone(), Authority::self_signed(&request).chain).unwrap();
        assert_eq!(expect_auth_error(&credential, &Authority::root("CN=CA").trust()), AuthError::SelfSigned);
        assert!(authenticate(&credential, &Trust::pinned(vec![credential.public_key().clone()])).is_ok());
    }
}

#[test]
fn weak_algorithms_are_reported() {
    let ca = Authority::self_signed(&Request { key: key(KeyKind::Rsa2048), ..Request::authority("CN=CA") });
    let credential = ca.grant(&make_request());
    let edited = |from, to| {
        let payload = hex::encode(&credential.certificate_payloads()[0]).replace(from, to);
        authenticate_with_payloads(&credential, &[hex::decode(payload).unwrap()], &ca.trust())
    };
    assert_eq!(edited("2a864886f70d01010b", "2a864886f70d010105"), Err(AuthError::WeakCertificate));
    assert_eq!(edited("06032b6570", "06032b656e"), Err(AuthError::UnsupportedKey));
}

#[test]
fn payloads_of_other_encodings_or_over_the_limit_are_ignored() {
    let ca = Authority::root("CN=CA");
    let (credential, trust) = (ca.grant(&make_request()), ca.trust());
    let (own, crl, junk) = (credential.certificate_payloads().remove(0), vec![7, 1], vec![4, 1]);
    assert_eq!(authenticate_with_payloads(&credential, &[crl.clone(), Vec::new(), own.clone()], &trust), Ok(()));
    assert_eq!(authenticate_with_payloads(&credential, &[vec![own; 6], vec![junk.clone()]].concat(), &trust), Ok(()));
    assert_eq!(authenticate_with_payloads(&credential, &[crl], &trust), Err(AuthError::NoCertificate));
    assert!(matches!(authenticate_with_payloads(&credential, &[junk], &trust), Err(AuthError::Unusable(_))));
}

#[test]
fn certificate_request_is_deduplicated_and_bounded() {
    let ca = Authority::root("CN=CA");
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &decode_pem(&ca.key.public_key().to_pem()));
    assert_eq!(certificate_request([&ca.trust(), &pinned_pair().1, &ca.trust()]), Some([&[4], hash.as_ref()].concat()));
    assert_eq!(certificate_request([&pinned_pair().1]), None);
    let many: Vec<_> = (0..40).map(|_| Authority::root("CN=CA").trust()).collect();
    assert_eq!(certificate_request(&many).unwrap().len(), 1 + 16 * 20);
}
