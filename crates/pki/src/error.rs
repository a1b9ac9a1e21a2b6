//! Errors. Each message is one sentence: the cause, then the corrective action.

use std::time::SystemTime;

use crate::date::to_date_time;
use crate::{DistinguishedName, MAX_FILE_BYTES, Name};

/// An error in a local key, certificate or CRL file. The caller adds the file's path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    /// The file exceeds [`MAX_FILE_BYTES`].
    #[error("it is larger than {} MiB; check that it is the right file", MAX_FILE_BYTES >> 20)]
    TooLarge,
    /// The file contains no parsable object of the given type.
    #[error("it holds no readable {0}; give one as PEM or DER")]
    Unreadable(&'static str),
    /// The file contains only PEM blocks of other types.
    #[error("it holds \"{found}\" and no {expected}; give the {expected} as PEM or DER")]
    OtherContent {
        /// The expected type of object.
        expected: &'static str,
        /// The label of the first PEM block, escaped and truncated.
        found: String,
    },
    /// A PEM block is truncated or is not base64.
    #[error("a PEM block is cut short or is not base64; copy it again, whole")]
    MalformedPem,
    /// The file contains several objects of the given type, where one is expected.
    #[error("it holds more than one {0}; keep only the one to use")]
    MultipleObjects(&'static str),
    /// The private key is protected by a passphrase.
    #[error("the private key is encrypted; remove its passphrase with `openssl pkey -in FILE -out NEW`")]
    EncryptedKey,
    /// The file is a PKCS #12 bundle.
    #[error("it is a PKCS #12 bundle; unpack it with `openssl pkcs12 -noenc -in FILE -out NEW`")]
    Pkcs12,
    /// The key is corrupt, weak or of an unsupported type.
    #[error("the key is corrupt or of an unsupported kind; {SUPPORTED_KEYS}")]
    UnsupportedKey,
    /// No certificate matches the private key. Holds the subject of the first.
    #[error("the certificate of {0} is not for this private key; give the key that it was requested with")]
    KeyMismatch(DistinguishedName),
    /// The local certificate does not contain the local identity.
    #[error("our certificate does not name {name}; set local_id to one of: {}", format_names(.names))]
    LocalNameMismatch {
        /// The local identity.
        name: Name,
        /// The names in the certificate.
        names: Vec<Name>,
    },
    /// The certificate with this subject is configured as a CA, but may not issue certificates.
    #[error(
        "the certificate of {0} is not a CA's; give its issuer's, or pin it with remote_public_key_file instead of ca"
    )]
    NotAuthority(DistinguishedName),
    /// The CA with this subject has a weak or unsupported key.
    #[error("the CA {0} has a key of an unsupported kind; {SUPPORTED_KEYS}")]
    UnsupportedAuthority(DistinguishedName),
    /// The CRL is version 1, or has no extensions.
    #[error(
        "the CRL is of version 1 or has no extensions; issue one of version 2 (in OpenSSL, set crlnumber in the CA's \
         config)"
    )]
    OldCrl,
    /// webpki rejected the CRL, for the given reason.
    #[error("the CRL is a delta, indirect or otherwise unsupported ({0}); give the CA's complete CRL")]
    UnsupportedCrl(String),
    /// The CRL's signature does not verify with the key of this issuer.
    #[error("{}", AuthError::BadCrl(.0.clone()))]
    BadCrl(DistinguishedName),
}

/// Why the peer is rejected, or why no signature can be made for it. In the messages, "it" is the peer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    /// The peer sent no X.509 certificate.
    #[error("it sent no certificate; set it to always send one, or pin its key with remote_public_key")]
    NoCertificate,
    /// The certificate is invalid for the given reason, which has no variant of its own.
    #[error("its certificate cannot be used ({0}); issue it a new one")]
    Unusable(String),
    /// The certificate with this subject is X.509 version 1.
    #[error(
        "the certificate of {0} is X.509 version 1; issue it again with an extension such as subjectAltName, or pin \
         it with remote_public_key_file"
    )]
    OldCertificate(DistinguishedName),
    /// The path ends at this issuer, which is not trusted.
    #[error(
        "its certificate leads to {0}, which is not a trusted CA; add that CA to ca, or have the peer send its \
         intermediate certificates"
    )]
    UnknownAuthority(DistinguishedName),
    /// The peer's certificate is self-signed, or is a CA certificate.
    #[error(
        "its certificate is self-signed or a CA's own; pin it with remote_public_key_file, or issue it one from a CA"
    )]
    SelfSigned,
    /// A certificate names this CA as its issuer, but the signature does not verify.
    #[error(
        "its certificate names the CA {0} but that CA's key did not sign it; check whether the CA was replaced, and \
         put the right one in ca"
    )]
    WrongAuthorityKey(DistinguishedName),
    /// An issuer violates its basic constraints, key usage or name constraints.
    #[error("a CA on its path may not issue this certificate; check the CAs' basic constraints, key usage and names")]
    IssuerConstraintViolated,
    /// A certificate on the path has expired.
    #[error("the certificate of {subject} expired at {}; renew it, or correct this host's clock", to_date_time(*.at))]
    Expired {
        /// The certificate's subject.
        subject: DistinguishedName,
        /// Its `notAfter`.
        at: SystemTime,
    },
    /// A certificate on the path is not valid yet.
    #[error("the certificate of {subject} is not valid before {}; correct the clock here or at its CA", to_date_time(*.at))]
    NotYetValid {
        /// The certificate's subject.
        subject: DistinguishedName,
        /// Its `notBefore`.
        at: SystemTime,
    },
    /// The certificate with this subject is revoked.
    #[error("the certificate of {0} is revoked; if the peer is to connect, issue it a new one with a new key")]
    Revoked(DistinguishedName),
    /// No CRL from this issuer is configured.
    #[error("no CRL from {0} covers its certificate; add that CA's CRL to crl")]
    NoCrl(DistinguishedName),
    /// The newest CRL of a CA on the path has expired.
    #[error("the CRL from {issuer} ran out at {}; renew the crl file, or set allow_stale_crl = true", to_date_time(*.at))]
    StaleCrl {
        /// The CRL's issuer.
        issuer: DistinguishedName,
        /// Its `nextUpdate`.
        at: SystemTime,
    },
    /// The CRL of this issuer has an invalid or unsupported signature.
    #[error("the CRL that names {0} is not signed by that CA with SHA-2 or Ed25519; fetch the CRL from the CA again")]
    BadCrl(DistinguishedName),
    /// The certificate's key usage or extended key usage excludes IKE.
    #[error(
        "its certificate is not for IKE; issue one with digitalSignature, and with ipsecIKE or no extended key usage"
    )]
    WrongPurpose,
    /// The certificate does not contain the peer's identity.
    #[error("its certificate does not name {name}; set the peer's identity and remote_id to one of: {}", format_names(.names))]
    WrongName {
        /// The peer's identity.
        name: Name,
        /// The names in the certificate.
        names: Vec<Name>,
    },
    /// The certificate has a weak or unsupported key.
    #[error("its certificate has a weak or unsupported key; {SUPPORTED_KEYS}")]
    UnsupportedKey,
    /// A certificate is signed with an unsupported algorithm.
    #[error("its certificate is signed with SHA-1 or another unsupported algorithm; issue it again with SHA-256")]
    WeakCertificate,
    /// The AUTH payload's method is not a signature method.
    #[error("it does not sign with a key; set it to use its certificate or key instead of a pre-shared key or EAP")]
    NotSigned,
    /// The AUTH payload is signed with an unsupported algorithm.
    #[error("it signed with SHA-1 or another unsupported algorithm; set it to sign with SHA-256, SHA-384 or SHA-512")]
    UnsupportedSignature,
    /// The AUTH signature does not verify with the certificate's key.
    #[error("its signature is not from its certificate's key; give the peer the matching private key")]
    BadSignature,
    /// The AUTH signature does not verify with any pinned key.
    #[error("its key is not the pinned one; set remote_public_key to what `sprat pubkey` prints for the peer's key")]
    NotPinned,
    /// The peer accepts no signature that a local key of this type can make.
    #[error(
        "it accepts no signature that our {0} key can make; enable digital signatures (RFC 7427) on it, or use an \
         ECDSA private_key"
    )]
    CannotSign(&'static str),
}

const SUPPORTED_KEYS: &str = "use RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";
const MAX_DISPLAYED_NAMES: usize = 6;

fn format_names(names: &[Name]) -> String {
    let displayed: Vec<_> = names.iter().take(MAX_DISPLAYED_NAMES).map(|name| format!("\"{name}\"")).collect();
    displayed.join(", ") + if names.len() > MAX_DISPLAYED_NAMES { ", ..." } else { "" }
}
