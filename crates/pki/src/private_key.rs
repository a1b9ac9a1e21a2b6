//! Parses and generates private keys. aws-lc wipes them when they are dropped.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::encoding::{AsDer, Pkcs8V1Der};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self as lc, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{Decode, Tag, Tagged};
use zeroize::Zeroizing;

use crate::encoding::{self, ContentType};
use crate::{FileError, PublicKey};

/// An RSA, ECDSA or Ed25519 private key. `Debug` prints only its public key.
#[derive(Clone)]
pub struct PrivateKey {
    pub(crate) pair: Arc<AnyKeyPair>,
    public: PublicKey,
}

/// The algorithm and size of a key to generate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyKind {
    /// Ed25519.
    #[default]
    Ed25519,
    /// ECDSA on P-256.
    Ecdsa256,
    /// ECDSA on P-384.
    Ecdsa384,
    /// ECDSA on P-521.
    Ecdsa521,
    /// RSA with a 2048-bit modulus.
    Rsa2048,
    /// RSA with a 3072-bit modulus.
    Rsa3072,
    /// RSA with a 4096-bit modulus.
    Rsa4096,
}

/// The error of parsing a [`KeyKind`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the kinds of key are {}", KeyKind::NAMES.map(|(name, _)| name).join(", "))]
pub struct UnknownKeyKind;

pub(crate) enum AnyKeyPair {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

const CONTENT_TYPE: ContentType = ContentType {
    description: "private key",
    labels: &["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "ENCRYPTED PRIVATE KEY"],
};

impl PrivateKey {
    /// Parses an unencrypted key in PKCS #8, PKCS #1 or SEC 1 format, as PEM or DER.
    pub fn parse(file: &[u8]) -> Result<Self, FileError> {
        let [der] = &encoding::decode_file(file, CONTENT_TYPE)?[..] else {
            return Err(FileError::MultipleObjects(CONTENT_TYPE.description));
        };
        let pair = AnyKeyPair::from_der(der).ok_or_else(|| classify_invalid_key(der))?;
        let public = match &pair {
            AnyKeyPair::Rsa(pair) => pair.public_key().as_der(),
            AnyKeyPair::Ecdsa(pair) => pair.public_key().as_der(),
            AnyKeyPair::Ed25519(pair) => pair.public_key().as_der(),
        };
        let public = public.ok().and_then(|der| PublicKey::from_der(der.as_ref())).ok_or(FileError::UnsupportedKey)?;
        Ok(Self { pair: Arc::new(pair), public })
    }

    /// Generates a key, and encodes it as PKCS #8 in PEM.
    pub fn generate_pem(kind: KeyKind) -> Zeroizing<String> {
        let ecdsa = |curve| EcdsaKeyPair::generate(curve)?.to_pkcs8v1().map(|der| encode_pem(der.as_ref()));
        let rsa = |size| RsaKeyPair::generate(size)?.as_der().map(|der: Pkcs8V1Der| encode_pem(der.as_ref()));
        let generated: Result<_, Unspecified> = match kind {
            KeyKind::Ed25519 => {
                Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1()).map(|der| encode_pem(der.as_ref()))
            }
            KeyKind::Ecdsa256 => ecdsa(&lc::ECDSA_P256_SHA256_ASN1_SIGNING),
            KeyKind::Ecdsa384 => ecdsa(&lc::ECDSA_P384_SHA384_ASN1_SIGNING),
            KeyKind::Ecdsa521 => ecdsa(&lc::ECDSA_P521_SHA512_ASN1_SIGNING),
            KeyKind::Rsa2048 => rsa(KeySize::Rsa2048),
            KeyKind::Rsa3072 => rsa(KeySize::Rsa3072),
            KeyKind::Rsa4096 => rsa(KeySize::Rsa4096),
        };
        generated.expect("key generation fails only without memory or randomness")
    }

    /// The corresponding public key.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrivateKey").field("public", &self.public).finish_non_exhaustive()
    }
}

impl AnyKeyPair {
    fn from_der(der: &[u8]) -> Option<Self> {
        let curves = [
            &lc::ECDSA_P256_SHA256_ASN1_SIGNING,
            &lc::ECDSA_P384_SHA384_ASN1_SIGNING,
            &lc::ECDSA_P521_SHA512_ASN1_SIGNING,
        ];
        let ecdsa = || curves.into_iter().find_map(|curve| EcdsaKeyPair::from_private_key_der(curve, der).ok());
        let rsa = || RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).ok();
        let ed25519 = Ed25519KeyPair::from_pkcs8(der).ok();
        ed25519.map(Self::Ed25519).or_else(|| ecdsa().map(Self::Ecdsa)).or_else(|| rsa().map(Self::Rsa))
    }
}

impl KeyKind {
    const NAMES: [(&str, Self); 9] = [
        ("ed25519", Self::Ed25519),
        ("ecdsa", Self::Ecdsa256),
        ("ecdsa256", Self::Ecdsa256),
        ("ecdsa384", Self::Ecdsa384),
        ("ecdsa521", Self::Ecdsa521),
        ("rsa", Self::Rsa3072),
        ("rsa2048", Self::Rsa2048),
        ("rsa3072", Self::Rsa3072),
        ("rsa4096", Self::Rsa4096),
    ];
}

impl FromStr for KeyKind {
    type Err = UnknownKeyKind;

    fn from_str(text: &str) -> Result<Self, UnknownKeyKind> {
        let entry = Self::NAMES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        entry.map(|(_, kind)| kind).ok_or(UnknownKeyKind)
    }
}

impl fmt::Display for KeyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}

fn encode_pem(der: &[u8]) -> Zeroizing<String> {
    encoding::encode_pem(CONTENT_TYPE.labels[0], der)
}

/// Selects the error for DER that is not a usable key. DER has no label, so the tags of its first fields identify the
/// format.
fn classify_invalid_key(der: &[u8]) -> FileError {
    let tags: Vec<_> = Vec::<AnyRef>::from_der(der).unwrap_or_default().iter().map(Tagged::tag).collect();
    match tags[..] {
        [Tag::Sequence, Tag::OctetString] => FileError::EncryptedKey,
        [Tag::Integer, Tag::Sequence, Tag::Sequence] => FileError::Pkcs12,
        [Tag::Integer, ..] => FileError::UnsupportedKey,
        _ => FileError::Unreadable(CONTENT_TYPE.description),
    }
}
