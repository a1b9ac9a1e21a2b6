//! The signature algorithms that are accepted on certificates, CRLs and AUTH payloads.

use std::sync::LazyLock;

use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use rustls_pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id};
use x509_cert::der::Tag;

use crate::encoding::{encode_explicit, encode_sequence, encode_tagged};

/// The type of a public key, including its curve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFamily {
    Rsa,
    P256,
    P384,
    P521,
    Ed25519,
}

/// A hash algorithm, with its number in the IKEv2 Hash Algorithms registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HashAlgorithm {
    Sha256 = 2,
    Sha384 = 3,
    Sha512 = 4,
}

/// A signature algorithm, in one of its encodings.
#[derive(Debug)]
pub struct Algorithm {
    pub family: KeyFamily,
    /// The contents of its AlgorithmIdentifier.
    pub id: &'static [u8],
    pub verifier: &'static dyn VerificationAlgorithm,
}

/// The accepted algorithms. An algorithm has one entry for each valid encoding of its identifier.
pub static ALGORITHMS: LazyLock<Vec<Algorithm>> = LazyLock::new(|| {
    let mut all = vec![Algorithm { family: KeyFamily::Ed25519, id: ED25519_ID, verifier: &lc::ED25519 }];
    let mut add = |family, id: Vec<u8>, verifier: &'static dyn VerificationAlgorithm| {
        all.push(Algorithm { family, id: id.leak(), verifier });
    };
    let rsa = [
        (&lc::RSA_PKCS1_2048_8192_SHA256, &lc::RSA_PSS_2048_8192_SHA256),
        (&lc::RSA_PKCS1_2048_8192_SHA384, &lc::RSA_PSS_2048_8192_SHA384),
        (&lc::RSA_PKCS1_2048_8192_SHA512, &lc::RSA_PSS_2048_8192_SHA512),
    ];
    for (hash, (pkcs1, pss)) in HashAlgorithm::ALL.into_iter().zip(rsa) {
        // RFC 4055 allows NULL or absent parameters, and the example in RFC 7427 encodes the default trailer field.
        for parameters in [NULL, &[]] {
            add(KeyFamily::Rsa, hash.encode_pkcs1_id(parameters), pkcs1);
            add(KeyFamily::Rsa, hash.encode_pss_id(parameters, &[]), pss);
            add(KeyFamily::Rsa, hash.encode_pss_id(parameters, &encode_explicit(3, &[2, 1, 1])), pss);
        }
    }
    let ecdsa = [
        (KeyFamily::P256, [&lc::ECDSA_P256_SHA256_ASN1, &lc::ECDSA_P256_SHA384_ASN1, &lc::ECDSA_P256_SHA512_ASN1]),
        (KeyFamily::P384, [&lc::ECDSA_P384_SHA256_ASN1, &lc::ECDSA_P384_SHA384_ASN1, &lc::ECDSA_P384_SHA512_ASN1]),
        (KeyFamily::P521, [&lc::ECDSA_P521_SHA256_ASN1, &lc::ECDSA_P521_SHA384_ASN1, &lc::ECDSA_P521_SHA512_ASN1]),
    ];
    for (family, verifiers) in ecdsa {
        for (hash, verifier) in HashAlgorithm::ALL.into_iter().zip(verifiers) {
            add(family, hash.encode_ecdsa_id(), verifier);
        }
    }
    all
});

pub const NULL: &[u8] = &[5, 0];
pub const ED25519_ID: &[u8] = &[6, 3, 0x2b, 0x65, 0x70];
/// 1.2.840.113549.1.1
const PKCS1_ARC: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1];
/// 1.2.840.10045.4.3
const ECDSA_ARC: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3];
/// 2.16.840.1.101.3.4.2
const HASH_ARC: &[u8] = &[0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2];
const MGF1: u8 = 8;
const PSS: u8 = 10;

impl KeyFamily {
    pub const ALL: [Self; 5] = [Self::Rsa, Self::P256, Self::P384, Self::P521, Self::Ed25519];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rsa => "RSA",
            Self::P256 => "ECDSA P-256",
            Self::P384 => "ECDSA P-384",
            Self::P521 => "ECDSA P-521",
            Self::Ed25519 => "Ed25519",
        }
    }

    pub fn key_id(self) -> AlgorithmIdentifier {
        match self {
            Self::Rsa => alg_id::RSA_ENCRYPTION,
            Self::P256 => alg_id::ECDSA_P256,
            Self::P384 => alg_id::ECDSA_P384,
            Self::P521 => alg_id::ECDSA_P521,
            Self::Ed25519 => alg_id::ED25519,
        }
    }
}

impl HashAlgorithm {
    pub const ALL: [Self; 3] = [Self::Sha256, Self::Sha384, Self::Sha512];

    pub fn encode_pkcs1_id(self, parameters: &[u8]) -> Vec<u8> {
        [&encode_oid(PKCS1_ARC, 11 + self.oid_offset()), parameters].concat()
    }

    /// Encodes the RSASSA-PSS identifier, with MGF1 on the same hash and a salt as long as the hash.
    pub fn encode_pss_id(self, parameters: &[u8], trailer: &[u8]) -> Vec<u8> {
        let hash = encode_sequence(&[&encode_oid(HASH_ARC, 1 + self.oid_offset()), parameters]);
        let mask = encode_sequence(&[&encode_oid(PKCS1_ARC, MGF1), &hash]);
        let salt = encode_tagged(Tag::Integer, &[&[32 + 16 * self.oid_offset()]]);
        let fields = encode_sequence(&[
            &encode_explicit(0, &hash),
            &encode_explicit(1, &mask),
            &encode_explicit(2, &salt),
            trailer,
        ]);
        [encode_oid(PKCS1_ARC, PSS), fields].concat()
    }

    pub fn encode_ecdsa_id(self) -> Vec<u8> {
        encode_oid(ECDSA_ARC, 2 + self.oid_offset())
    }

    /// Every OID arc numbers SHA-256, SHA-384 and SHA-512 consecutively.
    fn oid_offset(self) -> u8 {
        self as u8 - Self::Sha256 as u8
    }
}

impl SignatureVerificationAlgorithm for Algorithm {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        UnparsedPublicKey::new(self.verifier, key).verify(message, signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.family.key_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        AlgorithmIdentifier::from_slice(self.id)
    }
}

fn encode_oid(arc: &[u8], last: u8) -> Vec<u8> {
    encode_tagged(Tag::ObjectIdentifier, &[arc, &[last]])
}
