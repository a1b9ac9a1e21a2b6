//! Parses X.509 certificates. `authorities` validates them.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use rustls_pki_types::CertificateDer;
use x509_cert::Version;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{AuthorityKeyIdentifier, BasicConstraints, KeyUsage, SubjectAltName};

use crate::distribution_point::DistributionPoints;
use crate::encoding::{self, ContentType};
use crate::validity::Validity;
use crate::{AuthError, DistinguishedName, FileError, Name, PublicKey, Warning};

/// A parsed X.509 certificate, not necessarily trusted. Clones share their data.
#[derive(Clone)]
pub struct Certificate(pub(crate) Arc<CertificateFields>);

pub(crate) struct CertificateFields {
    pub der: CertificateDer<'static>,
    pub serial: Vec<u8>,
    pub issuer: DistinguishedName,
    pub issuer_key_id: Option<Vec<u8>>,
    pub validity: Validity,
    pub is_version_3: bool,
    /// Whether it may sign certificates.
    pub is_authority: bool,
    /// The path length constraint: the maximum number of CAs between it and an end entity.
    pub max_depth: Option<u8>,
    /// Whether it may sign AUTH payloads (RFC 4945 section 5.1.3.2).
    pub may_sign: bool,
    pub may_sign_crls: bool,
    /// `None` without the extension, and empty if it is malformed.
    pub distribution_points: Option<DistributionPoints>,
    subject: DistinguishedName,
    names: Vec<Name>,
    key: Option<PublicKey>,
}

/// The encoding of a CERT or CERTREQ payload: "X.509 Certificate - Signature".
pub const X509_ENCODING: u8 = 4;

const CONTENT_TYPE: ContentType =
    ContentType { description: "certificate", labels: &["CERTIFICATE", "X509 CERTIFICATE"] };
const MAX_BYTES: usize = 16 << 10;

impl Certificate {
    /// Parses all certificates of a PEM or DER file. The result is never empty.
    pub fn parse_all(file: &[u8]) -> Result<Vec<Self>, FileError> {
        let blocks = encoding::decode_file(file, CONTENT_TYPE)?;
        blocks.iter().map(|der| Self::from_der(der).ok_or(FileError::Unreadable(CONTENT_TYPE.description))).collect()
    }

    /// The subject name.
    pub fn subject(&self) -> &DistinguishedName {
        &self.0.subject
    }

    /// The subject, unless it is empty, then the alternative names. A CN is not a DNS name (RFC 4945 section 3.1.9).
    pub fn names(&self) -> &[Name] {
        &self.0.names
    }

    /// Whether `name` is one of [`Self::names`].
    pub fn has_name(&self, name: &Name) -> bool {
        self.0.names.contains(name)
    }

    /// The last second of the validity period.
    pub fn not_after(&self) -> SystemTime {
        self.0.validity.not_after
    }

    /// Encodes the certificate as PEM.
    pub fn to_pem(&self) -> String {
        encoding::encode_pem(CONTENT_TYPE.labels[0], &self.0.der).to_string()
    }

    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        if der.len() > MAX_BYTES {
            return None;
        }
        let certificate = x509_cert::Certificate::from_der(der).ok()?;
        let fields = certificate.tbs_certificate();
        let subject = DistinguishedName::from_der(&fields.subject().to_der().ok()?)?;
        let issuer = DistinguishedName::from_der(&fields.issuer().to_der().ok()?)?;
        let mut names = Vec::from_iter((!subject.is_empty()).then(|| Name::Distinguished(subject.clone())));
        if let Some((_, SubjectAltName(others))) = fields.get_extension().ok()? {
            names.extend(others.iter().filter_map(convert_general_name));
        }
        let usage = fields.get_extension::<KeyUsage>().ok()?.map(|(_, usage)| usage);
        let constraints = fields.get_extension::<BasicConstraints>().ok()?.map(|(_, constraints)| constraints);
        let is_authority = match &constraints {
            Some(constraints) => constraints.ca && usage.is_none_or(|usage| usage.key_cert_sign()),
            // Version 1 roots have no basic constraints extension.
            None => fields.version() == Version::V1 && subject == issuer,
        };
        Some(Self(Arc::new(CertificateFields {
            der: der.to_vec().into(),
            serial: fields.serial_number().as_bytes().to_vec(),
            issuer,
            issuer_key_id: fields.get_extension().ok().flatten().and_then(|(_, id)| extract_key_id(id)),
            validity: Validity {
                not_before: fields.validity().not_before.to_system_time(),
                not_after: fields.validity().not_after.to_system_time(),
            },
            is_version_3: fields.version() == Version::V3,
            is_authority,
            max_depth: constraints.and_then(|constraints| constraints.path_len_constraint),
            may_sign: usage.is_none_or(|usage| usage.digital_signature() || usage.non_repudiation()),
            may_sign_crls: usage.is_none_or(|usage| usage.crl_sign()),
            distribution_points: match fields.get_extension() {
                Ok(extension) => extension.map(|(_, points)| DistributionPoints::new(&points)),
                Err(_) => Some(DistributionPoints::default()),
            },
            subject,
            names,
            key: PublicKey::from_der(&fields.subject_public_key_info().to_der().ok()?),
        })))
    }

    /// `None` if the key is weak or unsupported.
    pub(crate) fn public_key(&self) -> Option<&PublicKey> {
        self.0.key.as_ref()
    }

    pub(crate) fn is_self_issued(&self) -> bool {
        self.0.subject == self.0.issuer
    }

    pub(crate) fn check_dates(&self, now: SystemTime) -> Result<(), AuthError> {
        self.0.validity.check(self.subject(), now)
    }

    pub(crate) fn get_warning(&self, now: SystemTime) -> Option<Warning> {
        self.0.validity.get_warning(self.subject(), now)
    }

    /// Returns this certificate followed by its issuers among `others`, matching names only. Among issuers with the
    /// same subject, it selects the one that expires last.
    pub(crate) fn build_chain<'a>(&'a self, others: impl Iterator<Item = &'a Self> + Clone) -> Vec<&'a Self> {
        let mut chain = vec![self];
        while let Some(issuer) = chain.last().map(|last| &last.0.issuer)
            && chain.iter().all(|known| known.subject() != issuer)
            && let Some(next) =
                others.clone().filter(|other| other.subject() == issuer).max_by_key(|candidate| candidate.not_after())
        {
            chain.push(next);
        }
        chain
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Certificate").field(self.subject()).finish()
    }
}

pub fn extract_key_id(authority: AuthorityKeyIdentifier) -> Option<Vec<u8>> {
    authority.key_identifier.map(|id| id.as_bytes().to_vec())
}

fn convert_general_name(general: &GeneralName) -> Option<Name> {
    match general {
        GeneralName::DnsName(name) => Some(Name::Dns(name.to_string())),
        GeneralName::Rfc822Name(email) => Some(Name::Email(email.to_string())),
        GeneralName::IpAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from)).ok().map(Name::Address)
        }
        _ => None,
    }
}
