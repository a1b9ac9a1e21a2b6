//! Public keys of the accepted types and sizes.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::signature::{ParsedPublicKey, UnparsedPublicKey, VerificationAlgorithm};
use x509_cert::der::asn1::UintRef;
use x509_cert::der::{Decode, Encode};
use x509_cert::spki::SubjectPublicKeyInfoRef;

use crate::algorithm::{ALGORITHMS, KeyFamily};
use crate::encoding::{self, encode_sequence};

/// An RSA, ECDSA or Ed25519 public key. `Display` gives its SubjectPublicKeyInfo as one line of base64.
#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey {
    family: KeyFamily,
    der: Arc<[u8]>,
    bits: Arc<[u8]>,
}

pub const PEM_LABEL: &str = "PUBLIC KEY";
const RSA_BITS: std::ops::RangeInclusive<usize> = 2048..=8192;

impl PublicKey {
    /// Encodes the SubjectPublicKeyInfo as PEM.
    pub fn to_pem(&self) -> String {
        encoding::encode_pem(PEM_LABEL, &self.der).to_string()
    }

    /// The name of the key type, such as `ECDSA P-256`.
    pub fn kind(&self) -> &'static str {
        self.family.name()
    }

    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        let info = SubjectPublicKeyInfoRef::from_der(der).ok()?;
        let (id, bits) = (info.algorithm.to_der().ok()?, info.subject_public_key.as_bytes()?);
        let family = KeyFamily::ALL.into_iter().find(|family| encode_sequence(&[&family.key_id()]) == id)?;
        if family == KeyFamily::Rsa {
            let modulus = Vec::<UintRef>::from_der(bits).ok()?.first()?.as_bytes();
            let len = 8 * modulus.len() - modulus.first()?.leading_zeros() as usize;
            if !RSA_BITS.contains(&len) {
                return None;
            }
        }
        ParsedPublicKey::new(ALGORITHMS.iter().find(|entry| entry.family == family)?.verifier, bits).ok()?;
        Some(Self { family, der: der.into(), bits: bits.into() })
    }

    pub(crate) fn as_der(&self) -> &[u8] {
        &self.der
    }

    pub(crate) fn family(&self) -> KeyFamily {
        self.family
    }

    pub(crate) fn verify_signature(
        &self,
        verifier: &'static dyn VerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        UnparsedPublicKey::new(verifier, &self.bits).verify(message, signature).is_ok()
    }

    /// Verifies `signature` with the algorithm whose AlgorithmIdentifier has the contents `id`.
    pub(crate) fn verify_with_algorithm(&self, id: &[u8], message: &[u8], signature: &[u8]) -> bool {
        let algorithm = ALGORITHMS.iter().find(|entry| entry.family == self.family && entry.id == id);
        algorithm.is_some_and(|algorithm| self.verify_signature(algorithm.verifier, message, signature))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encoding::encode_base64(&self.der))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
