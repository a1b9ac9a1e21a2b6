//! Certificate revocation lists.

use std::fmt;
use std::sync::Arc;

use webpki::{CertRevocationList, OwnedCertRevocationList};
use x509_cert::crl::TbsCertList;
use x509_cert::der::asn1::{AnyRef, BitStringRef, ObjectIdentifier};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode, Reader, SliceReader, Tag, Tagged};
use x509_cert::ext::pkix::AuthorityKeyIdentifier;

use crate::certificate::extract_key_id;
use crate::encoding::{self, ContentType, Der};
use crate::validity::Validity;
use crate::{Certificate, DistinguishedName, FileError, PublicKey};

/// A parsed CRL, whose signature is not yet verified. Clones share their data.
#[derive(Clone)]
pub struct Crl(pub(crate) Arc<CrlFields>);

pub(crate) struct CrlFields {
    pub list: CertRevocationList<'static>,
    pub issuer: DistinguishedName,
    pub issuer_key_id: Option<Vec<u8>>,
    pub validity: Validity,
    /// The DER of its CRL number, which sorts in numeric order.
    pub number: Vec<u8>,
    signed: SignedCrl,
}

/// The three outer fields of a CRL.
pub(crate) struct SignedCrl {
    tbs_cert_list: Vec<u8>,
    algorithm: Vec<u8>,
    signature: Vec<u8>,
}

const CONTENT_TYPE: ContentType = ContentType { description: "CRL", labels: &["X509 CRL"] };
const CRL_NUMBER: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.20");

impl Crl {
    /// Parses all CRLs of a PEM or DER file. The result is never empty.
    pub fn parse_all(file: &[u8]) -> Result<Vec<Self>, FileError> {
        decode_blocks(file)?.iter().map(|der| Self::from_der(der)).collect()
    }

    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.0.signed.is_signed_by(key)
    }

    pub(crate) fn is_revoked(&self, certificate: &Certificate) -> bool {
        self.0.issuer == certificate.0.issuer && matches!(self.0.list.find_serial(&certificate.0.serial), Ok(Some(_)))
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self, FileError> {
        let unreadable = || FileError::Unreadable(CONTENT_TYPE.description);
        let outer = SignedCrl::from_der(der).ok_or_else(unreadable)?;
        let signed = AnyRef::from_der(&outer.tbs_cert_list).map_err(|_| unreadable())?;
        let fields = match signed.decode_as::<TbsCertList>() {
            Ok(fields) if fields.crl_extensions.is_some() => fields,
            Ok(_) => return Err(FileError::OldCrl),
            Err(_) => return Err(if is_version_1(signed) { FileError::OldCrl } else { unreadable() }),
        };
        let list =
            OwnedCertRevocationList::from_der(der).map_err(|error| FileError::UnsupportedCrl(error.to_string()))?;
        let extension = |oid| {
            Some(
                fields
                    .crl_extensions
                    .as_ref()?
                    .iter()
                    .find(|extension| extension.extn_id == oid)?
                    .extn_value
                    .as_bytes(),
            )
        };
        let read = || {
            let number = extension(CRL_NUMBER).unwrap_or_default();
            Some(CrlFields {
                list: list.into(),
                issuer: DistinguishedName::from_der(&fields.issuer.to_der().ok()?)?,
                issuer_key_id: extension(AuthorityKeyIdentifier::OID)
                    .and_then(|id| extract_key_id(Decode::from_der(id).ok()?)),
                validity: Validity {
                    not_before: fields.this_update.to_system_time(),
                    not_after: fields.next_update?.to_system_time(),
                },
                number: number.to_vec(),
                signed: outer,
            })
        };
        read().map(|fields| Self(Arc::new(fields))).ok_or_else(unreadable)
    }
}

impl SignedCrl {
    /// Splits a CRL without parsing `tbsCertList`.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let outer = AnyRef::from_der(der).ok().filter(|outer| outer.tag() == Tag::Sequence)?;
        let mut reader = SliceReader::new(outer.value()).ok()?;
        let mut read_field = || AnyRef::decode(&mut reader).ok();
        let (tbs_cert_list, algorithm, signature) = (read_field()?, read_field()?, read_field()?);
        reader.finish().ok()?;
        Some(Self {
            tbs_cert_list: tbs_cert_list.to_der().ok()?,
            algorithm: algorithm.value().to_vec(),
            signature: signature.decode_as::<BitStringRef>().ok()?.as_bytes()?.to_vec(),
        })
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.verify_with_algorithm(&self.algorithm, &self.tbs_cert_list, &self.signature)
    }
}

/// Returns the DER of each CRL in a PEM or DER file.
pub(crate) fn decode_blocks(file: &[u8]) -> Result<Vec<Der>, FileError> {
    encoding::decode_file(file, CONTENT_TYPE)
}

impl fmt::Debug for Crl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Crl").field(&self.0.issuer).finish()
    }
}

/// A version 1 CRL has no version field, so it starts with the algorithm, the issuer and a date.
fn is_version_1(signed: AnyRef) -> bool {
    let tags: Vec<_> = signed.decode_as::<Vec<AnyRef>>().unwrap_or_default().iter().map(Tagged::tag).collect();
    matches!(tags[..], [Tag::Sequence, Tag::Sequence, Tag::UtcTime | Tag::GeneralizedTime, ..])
}
