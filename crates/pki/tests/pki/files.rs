use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::signature::{ECDSA_P384_SHA384_ASN1_SIGNING, EcdsaKeyPair};
use base64ct::{Base64, Encoding};
use sprat_pki::testing::{Authority, Request, Revocations, at, key, now};
use sprat_pki::{Certificate, Credential, Crl, FileError, KeyKind, MAX_FILE_BYTES, Name, PrivateKey, PublicKey};
use x509_cert::der::Decode;
use x509_cert::der::asn1::AnyRef;

use crate::{format_warnings, parse_dn};

pub fn decode_pem(pem: &str) -> Vec<u8> {
    Base64::decode_vec(&pem.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap()
}

fn encode_pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", Base64::encode_string(der))
}

fn get_key_error(file: impl AsRef<[u8]>) -> FileError {
    PrivateKey::parse(file.as_ref()).unwrap_err()
}

#[test]
fn key_parses_identically_in_every_file_format() {
    let clean = PrivateKey::generate_pem(KeyKind::Ecdsa256).to_string();
    let public = PrivateKey::parse(clean.as_bytes()).unwrap().public_key().clone();
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace('\n', " \n\t ").into_bytes(),
        clean.replace('\n', "").into_bytes(),
        format!("Bag Attributes\n{}{clean}the end", encode_pem("EC PARAMETERS", &[5, 0])).into_bytes(),
        decode_pem(&clean),
    ];
    for file in variants {
        assert_eq!(PrivateKey::parse(&file).unwrap().public_key(), &public);
    }
    let certificate = Authority::root("CN=CA").certificate().to_pem();
    let pasted = format!("\u{feff}{}\u{feff}{certificate}{clean}", certificate.trim());
    assert_eq!(Certificate::parse_all(pasted.as_bytes()).unwrap().len(), 2);
}

#[test]
fn older_key_formats_are_read() {
    let pkcs8 = decode_pem(&PrivateKey::generate_pem(KeyKind::Rsa2048));
    let pkcs1 = Vec::<AnyRef>::from_der(&pkcs8).unwrap()[2].value();
    let parsed = PrivateKey::parse(encode_pem("RSA PRIVATE KEY", pkcs1).as_bytes()).unwrap();
    assert_eq!(parsed.public_key(), PrivateKey::parse(&pkcs8).unwrap().public_key());

    let pair = EcdsaKeyPair::generate(&ECDSA_P384_SHA384_ASN1_SIGNING).unwrap();
    let sec1: EcPrivateKeyRfc5915Der = pair.private_key().as_der().unwrap();
    let parsed = PrivateKey::parse(encode_pem("EC PRIVATE KEY", sec1.as_ref()).as_bytes()).unwrap();
    assert_eq!(parsed.public_key().kind(), "ECDSA P-384");
}

#[test]
fn public_key_parses_from_base64_pem_or_certificate() {
    let ca = Authority::root("CN=CA");
    let public = ca.key.public_key();
    for text in [format!("\u{feff} {public}\r\n"), public.to_pem(), ca.certificate().to_pem()] {
        assert_eq!(&text.parse::<PublicKey>().unwrap(), public);
    }
    assert_eq!(public.to_pem().repeat(2).parse::<PublicKey>(), Err(FileError::MultipleObjects("public key")));
    assert_eq!(public.to_string()[4..].parse::<PublicKey>(), Err(FileError::Unreadable("public key")));
}

#[test]
fn weak_and_corrupt_public_keys_are_rejected() {
    let rsa_1024 = format!("30819f300d06092a864886f70d010101050003818d0030818902818100{}0203010001", "c3".repeat(128));
    assert_eq!(PublicKey::parse(&hex::decode(rsa_1024).unwrap()), Err(FileError::UnsupportedKey));
    let mut off_curve = decode_pem(&key(KeyKind::Ecdsa256).public_key().to_pem());
    off_curve[40] ^= 1;
    assert_eq!(PublicKey::parse(&off_curve), Err(FileError::UnsupportedKey));
}

#[test]
fn invalid_key_file_yields_specific_error() {
    let good = PrivateKey::generate_pem(KeyKind::Ed25519);
    assert_eq!(get_key_error(""), FileError::Unreadable("private key"));
    assert_eq!(get_key_error("not a key!"), FileError::Unreadable("private key"));
    assert_eq!(get_key_error(&good[..50]), FileError::MalformedPem);
    assert_eq!(get_key_error(good.replacen("MC", "M!", 1)), FileError::MalformedPem);
    assert_eq!(get_key_error(good.repeat(2)), FileError::MultipleObjects("private key"));
    assert_eq!(get_key_error(vec![b'a'; MAX_FILE_BYTES + 1]), FileError::TooLarge);
    assert_eq!(
        get_key_error(encode_pem("CERTIFICATE REQUEST", &[0])).to_string(),
        "it holds \"CERTIFICATE REQUEST\" and no private key; give the private key as PEM or DER"
    );
    let mut x25519 = decode_pem(&good);
    x25519[11] = 0x6e;
    assert_eq!(get_key_error(x25519), FileError::UnsupportedKey);
    assert_eq!(get_key_error([0x30, 7, 2, 1, 3, 0x30, 0, 0x30, 0]), FileError::Pkcs12);
}

#[test]
fn encrypted_key_is_reported_as_encrypted() {
    let encrypted = [0x30, 5, 0x30, 0, 4, 1, 0];
    assert_eq!(get_key_error(encrypted), FileError::EncryptedKey);
    assert_eq!(get_key_error(encode_pem("ENCRYPTED PRIVATE KEY", &encrypted)), FileError::EncryptedKey);
    let headers = "-\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n";
    assert_eq!(get_key_error(encode_pem("RSA PRIVATE KEY", &[1]).replacen("-\n", headers, 1)), FileError::EncryptedKey);
}

#[test]
fn certificates_and_crls_are_not_mistaken_for_each_other() {
    let ca = Authority::root("CN=CA");
    let crl = ca.crl_pem(&Revocations::of(&[]));
    assert_eq!(Certificate::parse_all(&decode_pem(&crl)).unwrap_err(), FileError::Unreadable("certificate"));
    assert_eq!(Crl::parse_all(&decode_pem(&ca.certificate().to_pem())).unwrap_err(), FileError::Unreadable("CRL"));
    assert!(Crl::parse_all(&decode_pem(&crl)).is_ok());
}

#[test]
fn private_key_is_absent_from_debug_output_and_errors() {
    let file = PrivateKey::generate_pem(KeyKind::Ed25519);
    let key = PrivateKey::parse(file.as_bytes()).unwrap();
    assert_eq!(format!("{key:?}"), format!("PrivateKey {{ public: {}, .. }}", key.public_key()));
    let error = PublicKey::parse(file.as_bytes()).unwrap_err();
    assert_eq!(error, FileError::OtherContent { expected: "public key", found: "PRIVATE KEY".into() });
}

#[test]
fn local_chain_is_ordered_and_omits_root_and_unrelated_certificates() {
    let sub = Authority::root("CN=root").intermediate("CN=upper").intermediate("CN=lower");
    let request = Request::new("CN=moon", &[]);
    let (superseded, local) = (sub.issue(&Request { until: at(2025), ..request.clone() }), sub.issue(&request));
    let mut file = vec![superseded, local.clone(), sub.issue(&Request::new("CN=sun", &[]))];
    file.extend(sub.chain.iter().rev().cloned());
    let expected =
        [&local, &sub.chain[0], &sub.chain[1]].map(|certificate| [vec![4], decode_pem(&certificate.to_pem())].concat());
    assert_eq!(Credential::new(request.key, file).unwrap().certificate_payloads(), expected);
}

#[test]
fn local_key_and_name_must_match_certificate() {
    let local = Authority::root("CN=CA").credential("CN=moon", &["moon.example", "192.0.2.1"]);
    let error = Credential::new(key(KeyKind::Ed25519), vec![local.certificate().unwrap().clone()]).unwrap_err();
    assert_eq!(error, FileError::KeyMismatch(parse_dn("CN=moon")));
    assert_eq!(local.check_name(&Name::Dns("MOON.example".into())), Ok(()));
    assert_eq!(
        local.check_name(&Name::Dns("moon".into())).unwrap_err().to_string(),
        r#"our certificate does not name moon; set local_id to one of: "CN=moon", "moon.example", "192.0.2.1""#
    );
}

#[test]
fn local_certificate_expiry_causes_warning() {
    let day = std::time::Duration::from_hours(24);
    let issue_valid_between =
        |from, until| Authority::root("CN=CA").grant(&Request { from, until, ..Request::new("CN=moon", &[]) });
    let (long, short) = (issue_valid_between(at(2020), now()), issue_valid_between(now() - 10 * day, now()));
    assert!(long.warnings(now() - 31 * day).is_empty() && short.warnings(now() - 3 * day).is_empty());
    for warnings in [long.warnings(now() - 29 * day), short.warnings(now() - day)] {
        assert_eq!(format_warnings(warnings), ["the certificate of CN=moon expires at 2030-01-01T00:00:00Z; renew it"]);
    }
    assert!(format_warnings(long.warnings(now() + day))[0].contains("expired at 2030"));
    assert!(format_warnings(long.warnings(at(2019)))[0].contains("not valid before 2020"));
}
