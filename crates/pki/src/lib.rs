//! Public-key authentication for IKEv2 (RFC 4945, 7427). The crate does no I/O and reads no clock: callers pass file
//! contents and the time.
//!
//! A [`Credential`] authenticates this host, and a [`Trust`] verifies the peer. rustls-webpki validates paths and
//! parses CRLs, x509-cert parses the fields that webpki does not expose, and aws-lc-rs signs and verifies.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod algorithm;
mod authorities;
mod certificate;
mod credential;
mod crl;
mod date;
mod distribution_point;
mod encoding;
mod error;
mod fetched_crl;
mod name;
mod private_key;
mod public_key;
mod public_key_file;
mod revocation_check;
mod signature;
#[cfg(feature = "testing")]
pub mod testing;
mod trust;
mod validity;

pub use certificate::Certificate;
pub use credential::Credential;
pub use crl::Crl;
pub use error::{AuthError, FileError};
pub use fetched_crl::{CrlError, FetchedCrl};
pub use name::{DistinguishedName, Name, NameError};
pub use private_key::{KeyKind, PrivateKey, UnknownKeyKind};
pub use public_key::PublicKey;
pub use revocation_check::{CrlSource, RevocationCheck};
pub use signature::{HASH_ALGORITHMS, Signature, is_signature_method};
pub use trust::{Peer, Trust, certificate_request};
pub use validity::Warning;

/// The size limit of a key, certificate or CRL file.
pub const MAX_FILE_BYTES: usize = 16 << 20;
