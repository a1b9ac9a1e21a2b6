//! The local key and certificate chain.

use std::sync::Arc;
use std::time::SystemTime;

use crate::certificate::X509_ENCODING;
use crate::{AuthError, Certificate, FileError, Name, PrivateKey, PublicKey, Signature, Warning, signature};

/// A private key and its certificates, with which this host authenticates.
#[derive(Clone, Debug)]
pub struct Credential {
    key: PrivateKey,
    /// The local certificate, followed by its issuers.
    chain: Arc<[Certificate]>,
    rsa_pss: bool,
}

impl Credential {
    /// Builds the chain for `key`. `certificates` may be in any order, and may include a root or unrelated
    /// certificates. If it is empty, the peer must pin the key.
    pub fn new(key: PrivateKey, certificates: Vec<Certificate>) -> Result<Self, FileError> {
        let leaf = certificates.iter().filter(|certificate| certificate.public_key() == Some(key.public_key()));
        let chain = match (leaf.max_by_key(|leaf| leaf.not_after()), certificates.first()) {
            // The root is omitted: a peer cannot trust a root that it receives in the handshake.
            (Some(leaf), _) => leaf.build_chain(certificates.iter().filter(|other| !other.is_self_issued())),
            (None, Some(first)) => return Err(FileError::KeyMismatch(first.subject().clone())),
            (None, None) => Vec::new(),
        };
        Ok(Self { chain: chain.into_iter().cloned().collect(), key, rsa_pss: false })
    }

    /// Selects RSASSA-PSS. It is off by default, because a peer cannot signal support for it and all peers accept PKCS
    /// #1 v1.5.
    #[must_use]
    pub fn with_rsa_pss(self, rsa_pss: bool) -> Self {
        Self { rsa_pss, ..self }
    }

    /// The local certificate, or `None` for a raw key.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.chain.first()
    }

    /// The public half of the key.
    pub fn public_key(&self) -> &PublicKey {
        self.key.public_key()
    }

    /// Checks that the certificate contains `name`. A raw key may use any name.
    pub fn check_name(&self, name: &Name) -> Result<(), FileError> {
        match self.certificate() {
            Some(leaf) if !leaf.has_name(name) => {
                Err(FileError::LocalNameMismatch { name: name.clone(), names: leaf.names().to_vec() })
            }
            _ => Ok(()),
        }
    }

    /// Encodes the bodies of the CERT payloads, in sending order.
    pub fn certificate_payloads(&self) -> Vec<Vec<u8>> {
        self.chain.iter().map(|certificate| [&[X509_ENCODING], &certificate.0.der[..]].concat()).collect()
    }

    /// Signs `octets` for an AUTH payload. `peer_hashes` is the data of the peer's SIGNATURE_HASH_ALGORITHMS
    /// notification.
    pub fn sign(&self, octets: &[u8], peer_hashes: Option<&[u8]>) -> Result<Signature, AuthError> {
        signature::sign(&self.key, self.rsa_pss, octets, peer_hashes.unwrap_or_default())
            .ok_or(AuthError::CannotSign(self.public_key().kind()))
    }

    /// Lists the certificates of the chain that are outside their validity period or expire soon.
    pub fn warnings(&self, now: SystemTime) -> Vec<Warning> {
        self.chain.iter().filter_map(|certificate| certificate.get_warning(now)).collect()
    }
}
