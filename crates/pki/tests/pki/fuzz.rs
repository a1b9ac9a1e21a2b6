//! Seeded random corruption of every input that the crate parses.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sprat_pki::testing::{Authority, Request, Revocations, encode_distribution_point, extension, now};
use sprat_pki::{Certificate, Crl, DistinguishedName, FetchedCrl, HASH_ALGORITHMS, KeyKind, PrivateKey, PublicKey};

use crate::distribution_points::{URL, issue_credential, list_checks};
use crate::files::decode_pem;
use crate::{OCTETS, authenticate, make_peer_name, parse_dn};

fn corrupt_bytes(rng: &mut StdRng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let offset = rng.random_range(0..bytes.len());
        match rng.random_range(0..8) {
            0 => bytes.truncate(offset + 1),
            1 => bytes.insert(offset, rng.random()),
            2 | 3 => bytes[offset] = rng.random(),
            _ => bytes[offset] ^= 1 << rng.random_range(0..8),
        }
    }
    bytes
}

fn assert_printable(text: &str) {
    assert!(text.len() < 3000 && !text.contains(char::is_control), "{text}");
}

#[test]
fn corrupt_certificate_or_signature_is_rejected() {
    let mut rng = StdRng::seed_from_u64(1);
    let root = Authority::root("CN=root");
    let credential = root.intermediate("CN=sub").credential("CN=moon", &["moon.example", "192.0.2.1", "a@example.org"]);
    let signature = credential.sign(OCTETS, Some(HASH_ALGORITHMS)).unwrap();
    let (trust, valid) = (root.trust(), [credential.certificate_payloads(), vec![signature.data]].concat());
    for round in 0..9000 {
        let mut parts = valid.clone();
        parts[round % 3] = corrupt_bytes(&mut rng, &valid[round % 3]);
        match trust.verify(&make_peer_name(), &[&parts[0], &parts[1]], OCTETS, signature.method, &parts[2], now()) {
            Ok(_) => assert_eq!(parts, valid),
            Err(error) => assert_printable(&error.to_string()),
        }
    }
}

#[test]
fn corrupt_files_yield_printable_errors() {
    let mut rng = StdRng::seed_from_u64(2);
    let ca = Authority::root("C=CH, CN=CA");
    let texts = [
        PrivateKey::generate_pem(KeyKind::Ed25519).to_string(),
        PrivateKey::generate_pem(KeyKind::Ecdsa256).to_string(),
        ca.key.public_key().to_pem(),
        ca.certificate().to_pem(),
        ca.crl_pem(&Revocations::of(&[ca.certificate()])).to_string(),
    ];
    for original in texts.iter().flat_map(|text| [decode_pem(text), text.clone().into_bytes()]) {
        for _ in 0..1000 {
            let file = corrupt_bytes(&mut rng, &original);
            let errors = [
                PrivateKey::parse(&file).err(),
                PublicKey::parse(&file).err(),
                Certificate::parse_all(&file).err(),
                Crl::parse_all(&file).err(),
            ];
            for error in errors.iter().flatten() {
                assert_printable(&error.to_string());
            }
        }
    }
}

#[test]
fn untruncated_name_round_trips_through_display() {
    let mut rng = StdRng::seed_from_u64(3);
    let pieces: Vec<_> = "CN=|O=|1.2.3=|,|, E=|/|+| |\"|\\|\\2C|#|0500|*|=|a|ü|\n|\u{a0}".split('|').collect();
    let valid = parse_dn("C=CH, O=Example + OU=a, CN=moon");
    let mut parsed = 0;
    for _ in 0..20_000 {
        let text: String = (0..rng.random_range(0..8)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
        let names =
            [format!("CN={text}").parse().ok(), DistinguishedName::from_der(&corrupt_bytes(&mut rng, valid.as_der()))];
        for name in names.into_iter().flatten() {
            assert_printable(&name.to_string());
            assert_eq!(name.to_string().parse().as_ref(), Ok(&name), "{}", hex::encode(name.as_der()));
            parsed += 1;
        }
    }
    assert!(parsed > 5000, "{parsed}");
}

#[test]
fn corrupt_crl_body_never_clears_a_revocation() {
    let mut rng = StdRng::seed_from_u64(4);
    let ca = Authority::root("CN=CA");
    let check = list_checks(&issue_credential(&ca, &[URL]), &ca.trust()).remove(0);
    let pem = ca.crl_pem(&Revocations::of(&[&check.certificate]));
    for original in [decode_pem(&pem), pem.as_bytes().into()] {
        for _ in 0..2000 {
            match FetchedCrl::verify_body(&check.sources[0], &corrupt_bytes(&mut rng, &original)) {
                Ok(crl) => assert!(crl.is_revoked(&check.certificate)),
                Err(error) => assert_printable(&error.to_string()),
            }
        }
    }
}

#[test]
fn corrupt_distribution_points_yield_printable_text_and_only_http_sources() {
    let mut rng = StdRng::seed_from_u64(5);
    let (ca, request) = (Authority::root("CN=CA"), Request::new("CN=moon", &[]));
    let points = [URL, "ldap://a.invalid/"].map(|url| encode_distribution_point(url, &[])).concat();
    let original = [&[0x30, points.len() as u8][..], &points].concat();
    let (trust, mut source_count) = (ca.trust(), 0);
    for _ in 0..1500 {
        let credential =
            ca.grant(&request.clone().with(extension("2.5.29.31", false, &corrupt_bytes(&mut rng, &original))));
        let Ok(peer) = authenticate(&credential, &trust) else { continue };
        let [check] = trust.select_revocation_checks(&peer) else { panic!("the extension was ignored") };
        assert_printable(&check.describe_unsupported_points());
        for source in &check.sources {
            assert_printable(&source.to_string());
            assert!(source.url().to_lowercase().starts_with("http://"));
            source_count += 1;
        }
    }
    assert!(source_count > 100, "{source_count}");
}
