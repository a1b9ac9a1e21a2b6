//! Verifies the peer's identity.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use crate::authorities::{Authorities, ValidationMode};
use crate::certificate::X509_ENCODING;
use crate::{
    AuthError, Certificate, Crl, FileError, Name, PublicKey, RevocationCheck, Warning, is_signature_method, signature,
};

/// The pinned keys or the CAs against which a peer is verified.
#[derive(Clone, Debug)]
pub struct Trust(Arc<TrustAnchors>);

#[derive(Debug)]
enum TrustAnchors {
    Pinned(Vec<PublicKey>),
    Authorities(Authorities),
}

/// An authenticated peer's key and certificates. They are kept for rechecks, because a rekey sends no certificate.
#[derive(Clone, Debug)]
pub struct Peer {
    key: PublicKey,
    /// The end-entity certificate comes first. Empty for a pinned key.
    certificates: Arc<[Certificate]>,
    revocation_checks: Arc<[RevocationCheck]>,
}

/// Further certificates are ignored, because path building takes factorial time. RFC 7296 section 3.6 requires four.
const MAX_CERTIFICATES: usize = 6;
/// Limits the size of CERTREQ, because IKE_SA_INIT cannot be fragmented.
const MAX_REQUESTED_AUTHORITIES: usize = 16;

impl Trust {
    /// Trusts each of `keys`, with any identity.
    pub fn pinned(keys: Vec<PublicKey>) -> Self {
        Self(Arc::new(TrustAnchors::Pinned(keys)))
    }

    /// Trusts the certificates that chain to `cas`. If `crls` is empty, the caller applies
    /// [`Self::select_revocation_checks`]. Otherwise every CA on a peer's path needs a CRL in `crls`.
    pub fn authorities(cas: Vec<Certificate>, crls: Vec<Crl>, allow_stale_crls: bool) -> Result<Self, FileError> {
        Ok(Self(Arc::new(TrustAnchors::Authorities(Authorities::new(cas, crls, allow_stale_crls)?))))
    }

    /// Authenticates the peer as `name`, from the bodies of its CERT payloads and the `method` and `data` of its AUTH
    /// payload over `octets`.
    pub fn verify(
        &self,
        name: &Name,
        certificate_payloads: &[&[u8]],
        octets: &[u8],
        method: u8,
        data: &[u8],
        now: SystemTime,
    ) -> Result<Peer, AuthError> {
        if !is_signature_method(method) {
            return Err(AuthError::NotSigned);
        }
        match &*self.0 {
            TrustAnchors::Pinned(keys) => {
                for key in keys {
                    if signature::verify(key, octets, method, data)? {
                        return Ok(Peer {
                            key: key.clone(),
                            certificates: Arc::new([]),
                            revocation_checks: Arc::new([]),
                        });
                    }
                }
                Err(AuthError::NotPinned)
            }
            TrustAnchors::Authorities(authorities) => {
                let certificates = parse_payloads(certificate_payloads)?;
                let (leaf, others) = certificates.split_first().ok_or(AuthError::NoCertificate)?;
                let key = leaf.public_key().ok_or(AuthError::UnsupportedKey)?.clone();
                let path = authorities.check(leaf, others, now, ValidationMode::Handshake)?;
                if !leaf.has_name(name) {
                    Err(AuthError::WrongName { name: name.clone(), names: leaf.names().to_vec() })
                } else if !signature::verify(&key, octets, method, data)? {
                    Err(AuthError::BadSignature)
                } else {
                    let checks =
                        path.array_windows().filter_map(|[subject, issuer]| RevocationCheck::new(subject, issuer));
                    Ok(Peer { key, revocation_checks: checks.collect(), certificates })
                }
            }
        }
    }

    /// Checks that a connected peer is still trusted. A stale or missing CRL blocks new peers, but ends no connection.
    pub fn recheck(&self, peer: &Peer, now: SystemTime) -> Result<(), AuthError> {
        match &*self.0 {
            TrustAnchors::Pinned(keys) => keys.contains(&peer.key).ok_or(AuthError::NotPinned),
            TrustAnchors::Authorities(authorities) => {
                let (leaf, others) = peer.certificates.split_first().ok_or(AuthError::NoCertificate)?;
                authorities.check(leaf, others, now, ValidationMode::Recheck).map(drop)
            }
        }
    }

    /// The certificates on `peer`'s verified path to check against fetched CRLs. Empty if this trust has its own CRLs.
    pub fn select_revocation_checks<'a>(&self, peer: &'a Peer) -> &'a [RevocationCheck] {
        match self.as_authorities() {
            Some(authorities) if !authorities.has_crls() => &peer.revocation_checks,
            _ => &[],
        }
    }

    /// Lists the problems of the CAs and CRLs, such as expiry.
    pub fn warnings(&self, now: SystemTime) -> Vec<Warning> {
        self.as_authorities().map_or_else(Vec::new, |authorities| authorities.warnings(now))
    }

    fn as_authorities(&self) -> Option<&Authorities> {
        match &*self.0 {
            TrustAnchors::Pinned(_) => None,
            TrustAnchors::Authorities(authorities) => Some(authorities),
        }
    }
}

impl Peer {
    /// The peer's certificate, or `None` for a pinned key.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.certificates.first()
    }

    /// Whether both authenticated with the same certificate.
    pub fn has_same_certificate(&self, other: &Self) -> bool {
        self.certificate().zip(other.certificate()).is_some_and(|(leaf, other)| leaf.0.der == other.0.der)
    }

    /// The time from which [`Trust::recheck`] rejects the peer's certificate as expired.
    pub fn expires(&self) -> Option<SystemTime> {
        self.certificate().map(|leaf| leaf.0.validity.end())
    }

    /// Lists the peer's certificates that are outside their validity period or expire soon.
    pub fn warnings(&self, now: SystemTime) -> Vec<Warning> {
        let issuers = self.certificates.iter().filter(|other| !other.is_self_issued());
        let chain = self.certificate().map_or_default(|leaf| leaf.build_chain(issuers));
        chain.iter().filter_map(|certificate| certificate.get_warning(now)).collect()
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.certificate() {
            Some(_) => write!(f, "{} certificate", self.key.kind()),
            None => write!(f, "pinned {} key", self.key.kind()),
        }
    }
}

/// Encodes the body of a CERTREQ payload for the CAs of `trusts` (RFC 7296 section 3.7). Returns `None` if there are
/// none.
pub fn certificate_request<'a>(trusts: impl IntoIterator<Item = &'a Trust>) -> Option<Vec<u8>> {
    let mut hashes = Vec::new();
    for hash in trusts.into_iter().filter_map(Trust::as_authorities).flat_map(Authorities::key_hashes) {
        if hashes.len() < MAX_REQUESTED_AUTHORITIES && !hashes.contains(&hash) {
            hashes.push(hash);
        }
    }
    (!hashes.is_empty()).then(|| [vec![X509_ENCODING], hashes.concat()].concat())
}

/// Parses the X.509 certificates. Other encodings, such as CRLs and OCSP responses, are ignored.
fn parse_payloads(payloads: &[&[u8]]) -> Result<Arc<[Certificate]>, AuthError> {
    let certificates = payloads.iter().filter_map(|body| body.strip_prefix(&[X509_ENCODING])).take(MAX_CERTIFICATES);
    certificates
        .map(|der| {
            Certificate::from_der(der).ok_or_else(|| AuthError::Unusable("it is malformed or over 16 KiB".into()))
        })
        .collect()
}
