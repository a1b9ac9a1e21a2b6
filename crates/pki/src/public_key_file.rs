//! Parses a public key from a key file or a certificate file.

use std::str::FromStr;

use x509_cert::der::Decode;
use x509_cert::spki::SubjectPublicKeyInfoRef;

use crate::encoding::{self, ContentType};
use crate::public_key::PEM_LABEL;
use crate::{Certificate, FileError, PublicKey};

const CONTENT_TYPE: ContentType = ContentType { description: "public key", labels: &[PEM_LABEL, "CERTIFICATE"] };

impl PublicKey {
    /// Parses a SubjectPublicKeyInfo, or takes the key from a certificate without checking its dates or issuer.
    pub fn parse(file: &[u8]) -> Result<Self, FileError> {
        let [der] = &encoding::decode_file(file, CONTENT_TYPE)?[..] else {
            return Err(FileError::MultipleObjects(CONTENT_TYPE.description));
        };
        let key = if SubjectPublicKeyInfoRef::from_der(der).is_ok() {
            Self::from_der(der)
        } else {
            Certificate::from_der(der).ok_or(FileError::Unreadable(CONTENT_TYPE.description))?.public_key().cloned()
        };
        key.ok_or(FileError::UnsupportedKey)
    }
}

impl FromStr for PublicKey {
    type Err = FileError;

    fn from_str(text: &str) -> Result<Self, FileError> {
        Self::parse(text.as_bytes())
    }
}
