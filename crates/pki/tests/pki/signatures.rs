use sprat_pki::testing::{Authority, Request, key, now, pinned_pair};
use sprat_pki::{AuthError, Credential, HASH_ALGORITHMS, KeyKind, PublicKey, Signature, Trust};

use crate::{OCTETS, authenticate, expect_auth_error, make_peer_name};

fn generate_raw_credential(kind: KeyKind) -> Credential {
    Credential::new(key(kind), Vec::new()).unwrap()
}

fn verify_signature(key: &PublicKey, octets: &[u8], signature: &Signature) -> Result<(), AuthError> {
    Trust::pinned(vec![key.clone()])
        .verify(&make_peer_name(), &[], octets, signature.method, &signature.data, now())
        .map(drop)
}

/// Signs, checks that only these octets verify, and returns the signature.
fn sign_and_verify(credential: &Credential, peer_hashes: Option<&[u8]>) -> Signature {
    let signature = credential.sign(OCTETS, peer_hashes).unwrap();
    assert_eq!(verify_signature(credential.public_key(), OCTETS, &signature), Ok(()));
    assert_eq!(verify_signature(credential.public_key(), b"another handshake", &signature), Err(AuthError::NotPinned));
    signature
}

fn get_algorithm_id(signature: &Signature) -> String {
    assert_eq!(signature.method, 14);
    hex::encode(&signature.data[1..][..signature.data[0].into()])
}

/// The identifiers are those of RFC 7427 appendix A and RFC 8420 appendix A.
#[test]
fn each_key_names_its_algorithm() {
    for (kind, expected) in [
        (KeyKind::Ecdsa256, "300a06082a8648ce3d040302"),
        (KeyKind::Ecdsa384, "300a06082a8648ce3d040303"),
        (KeyKind::Ecdsa521, "300a06082a8648ce3d040304"),
        (KeyKind::Ed25519, "300506032b6570"),
    ] {
        assert_eq!(get_algorithm_id(&sign_and_verify(&generate_raw_credential(kind), Some(HASH_ALGORITHMS))), expected);
    }
}

#[test]
fn rsa_selects_a_hash_that_the_peer_accepts() {
    let rsa = generate_raw_credential(KeyKind::Rsa2048);
    for (hash, last) in [(2, "0b"), (3, "0c"), (4, "0d")] {
        let hashes = Some(&[0, 1, 0, hash][..]);
        assert_eq!(get_algorithm_id(&sign_and_verify(&rsa, hashes)), format!("300d06092a864886f70d0101{last}0500"));
        assert!(
            get_algorithm_id(&sign_and_verify(&rsa.clone().with_rsa_pss(true), hashes))
                .contains("06092a864886f70d01010a")
        );
    }
    for hashes in [None, Some(&[0, 1][..]), Some(&[2, 0, 2][..])] {
        assert_eq!(rsa.sign(OCTETS, hashes), Err(AuthError::CannotSign("RSA")));
    }
}

#[test]
fn rsa_signatures_verify_with_alternative_algorithm_identifiers() {
    let rsa = generate_raw_credential(KeyKind::Rsa2048);
    let relabelled = |pss, method, label: &str| {
        let data = sign_and_verify(&rsa.clone().with_rsa_pss(pss), Some(HASH_ALGORITHMS)).data;
        let data = [&hex::decode(label).unwrap(), &data[data.len() - 256..]].concat();
        verify_signature(rsa.public_key(), OCTETS, &Signature { method, data })
    };
    let with_trailer = "48304606092a864886f70d01010a3039a00f300d06096086480165030402010500a11c301a06092a864886f70d010108\
                        300d06096086480165030402010500a203020120a303020101";
    assert_eq!(relabelled(true, 14, with_trailer), Ok(()));
    assert_eq!(relabelled(false, 14, with_trailer), Err(AuthError::NotPinned));
    assert_eq!(relabelled(false, 14, "0d300b06092a864886f70d01010b"), Ok(()));
    assert_eq!(relabelled(false, 1, ""), Ok(()));
    let sha1 = "0f300d06092a864886f70d0101050500";
    assert_eq!(relabelled(false, 14, sha1), Err(AuthError::UnsupportedSignature));
    assert_eq!(relabelled(false, 2, ""), Err(AuthError::NotSigned));
}

#[test]
fn a_peer_without_rfc_7427_gets_the_older_ecdsa_methods() {
    for (kind, method, len) in [(KeyKind::Ecdsa256, 9, 64), (KeyKind::Ecdsa384, 10, 96), (KeyKind::Ecdsa521, 11, 132)] {
        let signature = sign_and_verify(&generate_raw_credential(kind), None);
        assert_eq!((signature.method, signature.data.len()), (method, len));
    }
    assert_eq!(
        generate_raw_credential(KeyKind::Ed25519).sign(OCTETS, Some(&[0, 2])),
        Err(AuthError::CannotSign("Ed25519"))
    );
}

#[test]
fn any_pinned_key_passes_and_no_other() {
    let ((old, old_trust), new) = (pinned_pair(), generate_raw_credential(KeyKind::Ecdsa256));
    let both = Trust::pinned(vec![old.public_key().clone(), new.public_key().clone()]);
    let peer = authenticate(&new, &both).unwrap();
    assert_eq!((peer.to_string().as_str(), peer.expires()), ("pinned ECDSA P-256 key", None));
    assert_eq!(old_trust.recheck(&authenticate(&old, &both).unwrap(), now()), Ok(()));
    assert_eq!(old_trust.recheck(&peer, now()), Err(AuthError::NotPinned));
    assert_eq!(expect_auth_error(&new, &old_trust), AuthError::NotPinned);
    assert_eq!(expect_auth_error(&old, &Trust::pinned(Vec::new())), AuthError::NotPinned);
}

#[test]
fn certificate_with_signature_from_another_key_is_rejected() {
    let ca = Authority::root("CN=CA");
    let payload = &ca.grant(&Request::new("CN=moon", &[])).certificate_payloads()[0];
    let Signature { method, data } = pinned_pair().0.sign(OCTETS, Some(HASH_ALGORITHMS)).unwrap();
    assert_eq!(
        ca.trust().verify(&make_peer_name(), &[payload], OCTETS, method, &data, now()).unwrap_err(),
        AuthError::BadSignature
    );
}
