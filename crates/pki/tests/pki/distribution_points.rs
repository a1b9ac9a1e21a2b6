use sprat_pki::testing::{Authority, Request, Revocations, at, encode_distribution_point, extension};
use sprat_pki::{Credential, CrlError, CrlSource, FetchedCrl, RevocationCheck, Trust};

use crate::files::decode_pem;
use crate::{authenticate, parse_dn};

pub const URL: &str = "http://crl.invalid/ca.crl";

pub fn issue_credential(ca: &Authority, urls: &[&str]) -> Credential {
    ca.grant(&Request::new("CN=moon", &[]).with_distribution_points(urls))
}

pub fn list_checks(credential: &Credential, trust: &Trust) -> Vec<RevocationCheck> {
    trust.select_revocation_checks(&authenticate(credential, trust).unwrap()).to_vec()
}

fn verify_crl(source: &CrlSource, ca: &Authority, revocations: &Revocations) -> Result<FetchedCrl, CrlError> {
    FetchedCrl::verify_body(source, ca.crl_pem(revocations).as_bytes())
}

#[test]
fn only_the_verified_path_yields_sources_and_only_without_crl_files() {
    let root = Authority::self_signed(&Request::authority("CN=root").with_distribution_points(&["http://0.invalid/"]));
    let sub = root.delegate(&Request::authority("CN=sub").with_distribution_points(&["HTTP://1.invalid/"]));
    let credential = issue_credential(&sub, &["ldap://2.invalid/", "http://3.invalid/", "http://4.invalid/"]);
    let checks = list_checks(&credential, &root.trust());
    let urls: Vec<Vec<_>> = checks.iter().map(|check| check.sources.iter().map(CrlSource::url).collect()).collect();
    assert_eq!(urls, [vec!["http://3.invalid/", "http://4.invalid/"], vec!["HTTP://1.invalid/"]]);
    assert_eq!([checks[0].issuer(), checks[1].issuer()], [&parse_dn("CN=sub"), &parse_dn("CN=root")]);

    assert!(list_checks(&root.credential("CN=moon", &[]), &root.trust()).is_empty());
    assert!(list_checks(&issue_credential(&root, &[URL]), &root.trust_revoking(&[])).is_empty());
    assert_eq!(list_checks(&issue_credential(&root, &[URL; 9]), &root.trust())[0].sources.len(), 4);
}

#[test]
fn unsupported_points_are_described_in_escaped_text() {
    let ca = Authority::root("CN=CA");
    let describe_points = |credential| {
        let check = list_checks(&credential, &ca.trust()).remove(0);
        assert!(check.sources.is_empty());
        check.describe_unsupported_points()
    };
    let description = describe_points(issue_credential(&ca, &[&format!("ldap://\n\x1b[2J{}", "a".repeat(5000))]));
    assert!(description.contains(r"ldap://\n\x1b[2Jaaa") && description.len() < 300, "{description}");

    let for_some_reasons = encode_distribution_point(URL, &[0x81, 2, 6, 0x40]);
    let points = [&[0x30, for_some_reasons.len() as u8][..], &for_some_reasons].concat();
    for value in [&points[..], &[0x30, 2, 5, 0]] {
        let credential = ca.grant(&Request::new("CN=moon", &[]).with(extension("2.5.29.31", false, value)));
        assert!(describe_points(credential).contains("complete, direct CRL"));
    }
}

#[test]
fn der_and_pem_bodies_revoke_only_the_listed_certificates() {
    let ca = Authority::root("CN=CA");
    let credentials: Vec<_> = (0..6).map(|_| issue_credential(&ca, &[URL])).collect();
    let certificates: Vec<_> = credentials.iter().map(|credential| credential.certificate().unwrap()).collect();
    let source = list_checks(&credentials[0], &ca.trust())[0].sources[0].clone();
    assert_eq!(source, list_checks(&credentials[1], &ca.trust())[0].sources[0]);
    let older = ca.crl_pem(&Revocations { from: at(2019), ..Revocations::of(&[]) });
    let pem = ca.crl_pem(&Revocations::of(&[certificates[4], certificates[0], certificates[2]]));
    let of_other_ca = Authority::root("CN=other").crl_pem(&Revocations::of(&[]));
    let bundle = [&of_other_ca, &older, &pem, &older].map(|text| text.as_bytes()).concat();
    for body in [decode_pem(&pem), pem.as_bytes().into(), bundle] {
        let crl = FetchedCrl::verify_body(&source, &body).unwrap();
        let verdicts: Vec<_> = certificates.iter().map(|certificate| crl.is_revoked(certificate)).collect();
        assert_eq!(verdicts, [true, false, true, false, true, false]);
    }
}

#[test]
fn crl_with_another_key_issuer_or_scope_is_rejected() {
    let ca = Authority::root("CN=CA");
    let source = list_checks(&issue_credential(&ca, &[URL, "ldap://a.invalid/"]), &ca.trust())[0].sources[0].clone();
    let empty = Revocations::of(&[]);
    assert_eq!(
        verify_crl(&source, &Authority::root("CN=CA"), &empty).err(),
        Some(CrlError::BadSignature(parse_dn("CN=CA")))
    );
    let renamed = Authority::self_signed(&Request { key: ca.key.clone(), ..Request::authority("CN=other") });
    assert_eq!(verify_crl(&source, &renamed, &empty).err(), Some(CrlError::WrongIssuer(parse_dn("CN=other"))));
    assert_eq!(FetchedCrl::verify_body(&source, b"<html>").err(), Some(CrlError::Malformed));

    let (only_users, only_cas) = ([0x81, 1, 0xff], [0x82, 1, 0xff]);
    for (url, other_fields, expected) in [
        (URL, &only_users[..], None),
        ("ldap://a.invalid/", &[], None),
        (URL, &only_cas, Some(CrlError::OutOfScope)),
        ("http://crl.invalid/partition2.crl", &[], Some(CrlError::OutOfScope)),
    ] {
        let extensions = vec![extension("2.5.29.28", true, &encode_distribution_point(url, other_fields))];
        assert_eq!(verify_crl(&source, &ca, &Revocations { extensions, ..empty.clone() }).err(), expected, "{url}");
    }
    let delta = Revocations { extensions: vec![extension("2.5.29.27", true, &[2, 1, 1])], ..empty.clone() };
    assert!(matches!(verify_crl(&source, &ca, &delta), Err(CrlError::Unsupported(_))));

    let only_cert_sign = extension("2.5.29.15", true, &[3, 2, 2, 4]);
    let sub = ca.delegate(&Request::authority("CN=sub").with(only_cert_sign));
    let source = list_checks(&issue_credential(&sub, &[URL]), &ca.trust())[0].sources[0].clone();
    assert_eq!(verify_crl(&source, &sub, &empty).err(), Some(CrlError::NotCrlSigner(parse_dn("CN=sub"))));
}
