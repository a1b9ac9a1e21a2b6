//! Signatures in AUTH payloads: RFC 7427 and 8420, and the older methods of RFC 7296 and 4754.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self as lc, EcdsaSigningAlgorithm, RsaKeyPair, VerificationAlgorithm};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{Decode, Tag, Tagged};

use crate::algorithm::{ALGORITHMS, ED25519_ID, HashAlgorithm, KeyFamily, NULL};
use crate::encoding::encode_sequence;
use crate::private_key::AnyKeyPair;
use crate::{AuthError, PrivateKey, PublicKey};

/// The fields of an AUTH payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The Auth Method field.
    pub method: u8,
    /// The Authentication Data field.
    pub data: Vec<u8>,
}

/// The data of our SIGNATURE_HASH_ALGORITHMS notification.
pub const HASH_ALGORITHMS: &[u8] =
    &[0, HashAlgorithm::Sha256 as u8, 0, HashAlgorithm::Sha384 as u8, 0, HashAlgorithm::Sha512 as u8, 0, NO_HASH];

/// The "Identity" hash algorithm: Ed25519 signs the message itself.
const NO_HASH: u8 = 5;
const RSA: u8 = 1;
const DIGITAL_SIGNATURE: u8 = 14;

/// RFC 4754 assigns each curve an authentication method and a hash, and encodes a signature as fixed-length r and s.
struct Curve {
    family: KeyFamily,
    method: u8,
    hash: HashAlgorithm,
    fixed_algorithm: &'static EcdsaSigningAlgorithm,
}

static CURVES: [Curve; 3] = [
    Curve {
        family: KeyFamily::P256,
        method: 9,
        hash: HashAlgorithm::Sha256,
        fixed_algorithm: &lc::ECDSA_P256_SHA256_FIXED_SIGNING,
    },
    Curve {
        family: KeyFamily::P384,
        method: 10,
        hash: HashAlgorithm::Sha384,
        fixed_algorithm: &lc::ECDSA_P384_SHA384_FIXED_SIGNING,
    },
    Curve {
        family: KeyFamily::P521,
        method: 11,
        hash: HashAlgorithm::Sha512,
        fixed_algorithm: &lc::ECDSA_P521_SHA512_FIXED_SIGNING,
    },
];

/// The RSA method of RFC 7296 does not identify its hash. Nearly all implementations use SHA-1.
static LEGACY_RSA: [&lc::RsaParameters; 4] = [
    &lc::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
    &lc::RSA_PKCS1_2048_8192_SHA256,
    &lc::RSA_PKCS1_2048_8192_SHA384,
    &lc::RSA_PKCS1_2048_8192_SHA512,
];

/// Whether `method` is a supported signature method of the AUTH payload.
pub fn is_signature_method(method: u8) -> bool {
    [RSA, DIGITAL_SIGNATURE].contains(&method) || CURVES.iter().any(|curve| curve.method == method)
}

/// Signs `octets`. Returns `None` if the peer accepts no signature that `key` can make. The RSA method of RFC 7296 is
/// never used, because aws-lc-rs does not sign with SHA-1.
pub fn sign(key: &PrivateKey, rsa_pss: bool, octets: &[u8], peer_hashes: &[u8]) -> Option<Signature> {
    let accepts = |hash: u8| peer_hashes.as_chunks().0.contains(&[0, hash]);
    let (id, signature) = match &*key.pair {
        AnyKeyPair::Ed25519(pair) if accepts(NO_HASH) => {
            (ED25519_ID.to_vec(), pair.try_sign(octets).ok()?.as_ref().to_vec())
        }
        AnyKeyPair::Ed25519(_) => return None,
        AnyKeyPair::Rsa(pair) => {
            sign_rsa(pair, HashAlgorithm::ALL.into_iter().find(|&hash| accepts(hash as u8))?, rsa_pss, octets)?
        }
        AnyKeyPair::Ecdsa(pair) => {
            let curve = CURVES.iter().find(|curve| curve.family == key.public_key().family())?;
            if !accepts(curve.hash as u8) {
                let signature =
                    pair.with_algorithm(curve.fixed_algorithm).ok()?.sign(&SystemRandom::new(), octets).ok()?;
                return Some(Signature { method: curve.method, data: signature.as_ref().to_vec() });
            }
            (curve.hash.encode_ecdsa_id(), pair.sign(&SystemRandom::new(), octets).ok()?.as_ref().to_vec())
        }
    };
    let id = encode_sequence(&[&id]);
    Some(Signature { method: DIGITAL_SIGNATURE, data: [vec![u8::try_from(id.len()).ok()?], id, signature].concat() })
}

/// Returns whether `key` made the signature, or an error if its method or algorithm is unsupported for every key.
pub fn verify(key: &PublicKey, octets: &[u8], method: u8, data: &[u8]) -> Result<bool, AuthError> {
    let is_signed_with = |family, verifier: &'static dyn VerificationAlgorithm| {
        key.family() == family && key.verify_signature(verifier, octets, data)
    };
    match method {
        DIGITAL_SIGNATURE => {
            let (id, signature) = split_algorithm(data).ok_or(AuthError::UnsupportedSignature)?;
            Ok(key.verify_with_algorithm(id, octets, signature))
        }
        RSA => Ok(LEGACY_RSA.into_iter().any(|verifier| is_signed_with(KeyFamily::Rsa, verifier))),
        _ => {
            let curve = CURVES.iter().find(|curve| curve.method == method).ok_or(AuthError::NotSigned)?;
            Ok(is_signed_with(curve.family, &**curve.fixed_algorithm))
        }
    }
}

fn sign_rsa(pair: &RsaKeyPair, hash: HashAlgorithm, pss: bool, octets: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let paddings = match hash {
        HashAlgorithm::Sha256 => (&lc::RSA_PKCS1_SHA256, &lc::RSA_PSS_SHA256),
        HashAlgorithm::Sha384 => (&lc::RSA_PKCS1_SHA384, &lc::RSA_PSS_SHA384),
        HashAlgorithm::Sha512 => (&lc::RSA_PKCS1_SHA512, &lc::RSA_PSS_SHA512),
    };
    let (id, padding) =
        if pss { (hash.encode_pss_id(NULL, &[]), paddings.1) } else { (hash.encode_pkcs1_id(NULL), paddings.0) };
    let mut signature = vec![0; pair.public_modulus_len()];
    pair.sign(padding, &SystemRandom::new(), octets, &mut signature).ok()?;
    Some((id, signature))
}

/// Splits `data` into the contents of a supported AlgorithmIdentifier and the signature (RFC 7427 section 3).
fn split_algorithm(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&len, rest) = data.split_first()?;
    let (id, signature) = rest.split_at_checked(len.into())?;
    let id = AnyRef::from_der(id).ok().filter(|id| id.tag() == Tag::Sequence)?.value();
    ALGORITHMS.iter().any(|entry| entry.id == id).then_some((id, signature))
}
