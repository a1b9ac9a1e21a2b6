//! Distinguished names in DER, and their comparison (RFC 5280 section 7.1).

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use x509_cert::der::asn1::{Any, ObjectIdentifier};
use x509_cert::der::{Decode, Encode, Tag, Tagged};
use x509_cert::name::RdnSequence;

/// An X.501 distinguished name.
///
/// Two names are equal if they have the same attributes in the same order, ignoring string types, letter case and
/// repeated spaces. Unicode is not normalised. `Display` escapes and truncates, so it is safe for untrusted input.
#[derive(Clone)]
pub struct DistinguishedName(Arc<NameEncodings>);

struct NameEncodings {
    der: Vec<u8>,
    normalized: Vec<Vec<Attribute>>,
}

pub(super) type Attribute = (ObjectIdentifier, Value);

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Value {
    Text(String),
    /// The DER of a value that is not a string.
    Other(Vec<u8>),
}

pub(super) const MAX_BYTES: usize = 2048;

impl DistinguishedName {
    /// Parses an `RDNSequence`. Returns `None` if it is malformed or too long.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        if der.len() > MAX_BYTES {
            return None;
        }
        let mut normalized = decode(der)?;
        for part in &mut normalized {
            for (_, value) in part.iter_mut() {
                if let Value::Text(text) = value {
                    *text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
                }
            }
            part.sort();
        }
        Some(Self(Arc::new(NameEncodings { der: der.to_vec(), normalized })))
    }

    /// The original encoding.
    pub fn as_der(&self) -> &[u8] {
        &self.0.der
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.normalized.is_empty()
    }

    /// Decodes the relative distinguished names, without normalising them. Each nearly always has one attribute.
    pub(super) fn decode_rdns(&self) -> Vec<Vec<Attribute>> {
        decode(self.as_der()).unwrap_or_default()
    }
}

impl PartialEq for DistinguishedName {
    fn eq(&self, other: &Self) -> bool {
        self.0.normalized == other.0.normalized
    }
}

impl Eq for DistinguishedName {}

impl Hash for DistinguishedName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.normalized.hash(state);
    }
}

fn decode(der: &[u8]) -> Option<Vec<Vec<Attribute>>> {
    let value = |any: &Any| decode_string(any).map(Value::Text).or_else(|| any.to_der().ok().map(Value::Other));
    // The decoder accepts a padded OID, which would display as the canonical one but not compare equal to it.
    let oid = |oid: ObjectIdentifier| (ObjectIdentifier::new(&oid.to_string()) == Ok(oid)).then_some(oid);
    let parts = RdnSequence::from_der(der).ok()?;
    parts.iter().map(|part| part.iter().map(|entry| Some((oid(entry.oid)?, value(&entry.value)?))).collect()).collect()
}

fn decode_string(any: &Any) -> Option<String> {
    let bytes = any.value();
    let utf8 = || String::from_utf8(bytes.to_vec()).ok();
    match any.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::VisibleString | Tag::NumericString => utf8(),
        // In practice it holds Latin-1 or UTF-8.
        Tag::TeletexString => utf8().or_else(|| Some(bytes.iter().copied().map(char::from).collect())),
        Tag::BmpString => match bytes.as_chunks() {
            (units, []) => char::decode_utf16(units.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect(),
            _ => None,
        },
        _ => None,
    }
}
