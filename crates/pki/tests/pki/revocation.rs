use sprat_pki::testing::{Authority, Revocations, at, extension, now};
use sprat_pki::{AuthError, Crl, FileError, Trust};

use crate::{authenticate, authenticate_as, expect_auth_error, format_warnings, make_peer_name, parse_dn};

fn create_trust(cas: &[&Authority], crls: &[&Crl], allow_stale: bool) -> Result<Trust, FileError> {
    let cas = cas.iter().map(|ca| ca.certificate().clone()).collect();
    Trust::authorities(cas, crls.iter().copied().cloned().collect(), allow_stale)
}

fn issue_empty_crl(ca: &Authority) -> Crl {
    ca.crl(&Revocations::of(&[]))
}

#[test]
fn revoked_peer_fails_handshake_and_recheck() {
    let ca = Authority::root("CN=CA");
    let (revoked, reissued) = (ca.credential("CN=moon", &[]), ca.credential("CN=moon", &[]));
    let connected = authenticate(&revoked, &ca.trust_revoking(&[])).unwrap();
    let trust = ca.trust_revoking(&[&revoked]);
    assert_eq!(expect_auth_error(&revoked, &trust), AuthError::Revoked(parse_dn("CN=moon")));
    assert_eq!(trust.recheck(&connected, now()), Err(AuthError::Revoked(parse_dn("CN=moon"))));
    assert_eq!(trust.recheck(&authenticate(&reissued, &trust).unwrap(), now()), Ok(()));
    assert!(Authority::root("CN=other").trust().recheck(&connected, now()).is_err());
}

#[test]
fn revoked_intermediate_is_rejected_even_if_configured() {
    let root = Authority::root("CN=root");
    let sub = root.intermediate("CN=sub");
    let crls = [&root.crl(&Revocations::of(&[sub.certificate()])), &issue_empty_crl(&sub)];
    for cas in [&[&root][..], &[&sub, &root]] {
        let error = expect_auth_error(&sub.credential("CN=moon", &[]), &create_trust(cas, &crls, false).unwrap());
        assert_eq!(error, AuthError::Revoked(parse_dn("CN=sub")));
    }
}

#[test]
fn every_ca_on_the_path_needs_a_crl() {
    let root = Authority::root("CN=root");
    let sub = root.intermediate("CN=sub");
    let credential = sub.credential("CN=moon", &[]);
    let with = |crls: &[&Crl]| create_trust(&[&root], crls, true).unwrap();
    let connected = authenticate(&credential, &with(&[&issue_empty_crl(&root), &issue_empty_crl(&sub)])).unwrap();
    assert_eq!(expect_auth_error(&credential, &with(&[&issue_empty_crl(&root)])), AuthError::NoCrl(parse_dn("CN=sub")));
    assert_eq!(expect_auth_error(&credential, &with(&[&issue_empty_crl(&sub)])), AuthError::NoCrl(parse_dn("CN=root")));
    assert_eq!(with(&[&issue_empty_crl(&sub)]).recheck(&connected, now()), Ok(()));
    assert!(
        format_warnings(with(&[&issue_empty_crl(&sub)]).warnings(now()))[0].starts_with("no CRL is from a CA in ca")
    );
}

#[test]
fn stale_crl_blocks_new_peers_unless_allowed_and_still_revokes() {
    let ca = Authority::root("CN=CA");
    let (good, revoked) = (ca.credential("CN=moon", &[]), ca.credential("CN=moon", &[]));
    let crl = ca.crl(&Revocations { until: at(2029), ..Revocations::of(&[revoked.certificate().unwrap()]) });
    let [strict, lenient] = [false, true].map(|allow| create_trust(&[&ca], &[&crl], allow).unwrap());
    assert_eq!(expect_auth_error(&good, &strict), AuthError::StaleCrl { issuer: parse_dn("CN=CA"), at: at(2029) });
    assert_eq!(strict.recheck(&authenticate_as(&good, &make_peer_name(), &strict, at(2028)).unwrap(), now()), Ok(()));
    assert!(authenticate(&good, &lenient).is_ok());
    assert_eq!(expect_auth_error(&revoked, &lenient), AuthError::Revoked(parse_dn("CN=moon")));

    assert!(strict.warnings(at(2028)).is_empty());
    assert_eq!(
        format_warnings(strict.warnings(at(2029) - std::time::Duration::from_hours(1))),
        ["the CRL from CN=CA runs out at 2029-01-01T00:00:00Z, after which new connections are refused; renew it"]
    );
    assert!(format_warnings(lenient.warnings(now()))[0].contains("ran out"));
}

#[test]
fn newest_crl_applies_regardless_of_order() {
    let ca = Authority::root("CN=CA");
    let credential = ca.credential("CN=moon", &[]);
    let older = ca.crl(&Revocations { from: at(2019), until: at(2021), ..Revocations::of(&[]) });
    let (lower_number, newest) = (issue_empty_crl(&ca), ca.crl(&Revocations::of(&[credential.certificate().unwrap()])));
    for crls in [[&older, &lower_number, &newest], [&newest, &lower_number, &older]] {
        let trust = create_trust(&[&ca], &crls, false).unwrap();
        assert_eq!(expect_auth_error(&credential, &trust), AuthError::Revoked(parse_dn("CN=moon")));
        assert!(trust.warnings(now()).is_empty());
    }
}

#[test]
fn a_ca_that_changed_its_key_has_a_crl_for_each() {
    let (old, new) = (Authority::root("CN=CA"), Authority::root("CN=CA"));
    let trust = create_trust(&[&old, &new], &[&issue_empty_crl(&old), &issue_empty_crl(&new)], false).unwrap();
    for ca in [old, new] {
        assert!(authenticate(&ca.credential("CN=moon", &[]), &trust).is_ok());
    }
}

#[test]
fn crl_with_invalid_signature_is_rejected() {
    let root = Authority::root("CN=root");
    let error = create_trust(&[&root], &[&issue_empty_crl(&Authority::root("CN=root"))], false).unwrap_err();
    assert_eq!(error, FileError::BadCrl(parse_dn("CN=root")));
    let trust = create_trust(&[&root], &[&issue_empty_crl(&root), &issue_empty_crl(&Authority::root("CN=sub"))], false)
        .unwrap();
    assert_eq!(
        expect_auth_error(&root.intermediate("CN=sub").credential("CN=moon", &[]), &trust),
        AuthError::BadCrl(parse_dn("CN=sub"))
    );
}

#[test]
fn unsupported_crls_yield_specific_errors() {
    let error = |extensions| {
        let file = Authority::root("CN=CA").crl_pem(&Revocations { extensions, ..Revocations::of(&[]) });
        Crl::parse_all(file.as_bytes()).unwrap_err()
    };
    assert_eq!(error(Vec::new()), FileError::OldCrl);
    let delta = extension("2.5.29.27", true, &[2, 1, 1]);
    assert_eq!(error(vec![delta]), FileError::UnsupportedCrl("UnsupportedDeltaCrl".into()));
}
