//! A CRL from a distribution point. It is verified once, and only its serial numbers and dates are kept.

use std::sync::Arc;
use std::time::SystemTime;

use webpki::BorrowedCertRevocationList;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::crl::dp::IssuingDistributionPoint;

use crate::crl::{self, SignedCrl};
use crate::date::to_date_time;
use crate::validity::Validity;
use crate::{Certificate, Crl, CrlSource, DistinguishedName, FileError};

/// A CRL whose signature, issuer and scope match its [`CrlSource`].
#[derive(Clone, Debug)]
pub struct FetchedCrl {
    validity: Validity,
    number: Vec<u8>,
    /// The revoked serial numbers, sorted.
    serials: Arc<[Box<[u8]>]>,
}

/// Why a response body is not a usable CRL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CrlError {
    /// The body is not a CRL.
    #[error("the response is not a CRL in DER or PEM")]
    Malformed,
    /// The signature does not verify with the key of this issuer.
    #[error("the CRL is not signed by {0} with SHA-2 or Ed25519")]
    BadSignature(DistinguishedName),
    /// This issuer's key is unsupported, or may not sign CRLs.
    #[error("the certificate of {0} has an unsupported key or lacks the key usage cRLSign")]
    NotCrlSigner(DistinguishedName),
    /// The CRL has this issuer instead of the expected one.
    #[error("the CRL names the issuer {0}")]
    WrongIssuer(DistinguishedName),
    /// The CRL's `issuingDistributionPoint` excludes the certificate.
    #[error("the CRL's issuingDistributionPoint does not cover the certificate")]
    OutOfScope,
    /// The CRL is unsupported, for the given reason.
    #[error("the CRL is unsupported ({0})")]
    Unsupported(String),
}

/// Limits the work, since each block costs a signature verification.
const MAX_PEM_BLOCKS: usize = 32;
/// For each serial number: its pointer and length, and a heap allocation of up to 21 bytes.
const BYTES_PER_SERIAL: usize = 48;

impl FetchedCrl {
    /// Returns the newest CRL in `body` that is valid for `source`. A large `body` takes long enough to block a caller.
    pub fn verify_body(source: &CrlSource, body: &[u8]) -> Result<Self, CrlError> {
        let blocks = crl::decode_blocks(body).map_err(|_| CrlError::Malformed)?;
        let results = blocks.iter().take(MAX_PEM_BLOCKS).map(|der| Self::verify_der(source, der));
        let best = results.reduce(|best, next| match (&best, &next) {
            (Ok(best), Ok(crl)) if best.is_older_than(crl) => next,
            (Err(_), Ok(_)) => next,
            _ => best,
        });
        best.unwrap_or(Err(CrlError::Malformed))
    }

    /// Whether the CRL lists `certificate`, which must be one that the CRL's source covers.
    pub fn is_revoked(&self, certificate: &Certificate) -> bool {
        self.serials.binary_search_by(|serial| serial[..].cmp(&certificate.0.serial)).is_ok()
    }

    /// Compares `thisUpdate`, and then the CRL number.
    pub fn is_older_than(&self, other: &Self) -> bool {
        (self.validity.not_before, &self.number) < (other.validity.not_before, &other.number)
    }

    /// Its `nextUpdate`.
    pub fn next_update(&self) -> SystemTime {
        self.validity.not_after
    }

    /// Its `nextUpdate` in RFC 3339 format.
    pub fn format_next_update(&self) -> String {
        to_date_time(self.validity.not_after).to_string()
    }

    /// The approximate heap memory that it occupies.
    pub fn estimate_bytes(&self) -> usize {
        self.number.len() + self.serials.len() * BYTES_PER_SERIAL
    }

    fn verify_der(source: &CrlSource, der: &[u8]) -> Result<Self, CrlError> {
        let issuer = &source.0.issuer;
        let key = source.0.issuer_key.as_ref().ok_or_else(|| CrlError::NotCrlSigner(issuer.clone()))?;
        // HTTP is not authenticated, and decoding the entries takes several times their size in memory.
        if !SignedCrl::from_der(der).ok_or(CrlError::Malformed)?.is_signed_by(key) {
            return Err(CrlError::BadSignature(issuer.clone()));
        }
        let Crl(fields) = Crl::from_der(der).map_err(|error| match error {
            FileError::OldCrl => CrlError::Unsupported("version 1, or no extensions".into()),
            FileError::UnsupportedCrl(cause) => CrlError::Unsupported(cause),
            _ => CrlError::Malformed,
        })?;
        if fields.issuer != *issuer {
            return Err(CrlError::WrongIssuer(fields.issuer.clone()));
        }
        if let Some(scope) = fields.list.issuing_distribution_point()
            && !IssuingDistributionPoint::from_der(scope).is_ok_and(|scope| source.is_in_scope(&scope))
        {
            return Err(CrlError::OutOfScope);
        }
        let mut serials = Vec::<Box<[u8]>>::new();
        for entry in &BorrowedCertRevocationList::from_der(der).map_err(|_| CrlError::Malformed)? {
            serials.push(entry.map_err(|_| CrlError::Malformed)?.serial_number.into());
        }
        serials.sort_unstable();
        Ok(Self { validity: fields.validity, number: fields.number.clone(), serials: serials.into() })
    }
}
