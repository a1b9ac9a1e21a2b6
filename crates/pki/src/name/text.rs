//! The text form of distinguished names that strongSwan and OpenSSL use: in certificate order, the reverse of LDAP's.

use std::fmt::{self, Write};
use std::str::FromStr;

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::asn1::{Any, ObjectIdentifier, PrintableStringRef};
use x509_cert::der::{Decode, Encode, Tag};
use x509_cert::name::{RdnSequence, RelativeDistinguishedName};

use super::distinguished::{MAX_BYTES, Value};
use super::{DistinguishedName, write_truncated};

/// Why a string is not a distinguished name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    /// The syntax is invalid.
    #[error(
        "a distinguished name looks like \"C=CH, O=Example, CN=gateway\"; put a value that holds a comma in double \
         quotes, or a backslash before the comma"
    )]
    Malformed,
    /// This attribute keyword is unknown.
    #[error("{0:?} is not an attribute of a distinguished name; use one such as C, ST, L, O, OU, CN or E, or an OID")]
    UnknownAttribute(String),
    /// A value is `*`.
    #[error("a distinguished name cannot hold a wildcard; give each peer a tunnel with its whole name")]
    Wildcard,
    /// The name exceeds the size limit.
    #[error("a distinguished name is at most {MAX_BYTES} bytes; identify the peer by a DNS name instead")]
    TooLong,
}

const EMAIL: &str = "1.2.840.113549.1.9.1";
const DOMAIN_COMPONENT: &str = "0.9.2342.19200300.100.1.25";

/// Attribute OIDs and their keywords, of which `Display` uses the first. `SN` is the surname, as in OpenSSL.
const ATTRIBUTES: &[(&str, &[&str])] = &[
    ("2.5.4.3", &["CN", "commonName"]),
    ("2.5.4.4", &["SN", "surname"]),
    ("2.5.4.5", &["serialNumber"]),
    ("2.5.4.6", &["C", "countryName"]),
    ("2.5.4.7", &["L", "localityName"]),
    ("2.5.4.8", &["ST", "stateOrProvinceName"]),
    ("2.5.4.9", &["street", "streetAddress"]),
    ("2.5.4.10", &["O", "organizationName"]),
    ("2.5.4.11", &["OU", "organizationalUnitName"]),
    ("2.5.4.12", &["title", "T"]),
    ("2.5.4.13", &["description", "D"]),
    ("2.5.4.15", &["businessCategory"]),
    ("2.5.4.17", &["postalCode"]),
    ("2.5.4.41", &["name", "N"]),
    ("2.5.4.42", &["GN", "givenName", "G"]),
    ("2.5.4.43", &["initials", "I"]),
    ("2.5.4.46", &["dnQualifier"]),
    ("2.5.4.65", &["pseudonym"]),
    ("2.5.4.97", &["organizationIdentifier"]),
    ("0.9.2342.19200300.100.1.1", &["UID", "userId"]),
    (DOMAIN_COMPONENT, &["DC", "domainComponent"]),
    (EMAIL, &["E", "emailAddress", "email"]),
    ("1.2.840.113549.1.9.2", &["unstructuredName", "UN"]),
    ("1.2.840.113549.1.9.8", &["unstructuredAddress", "UA"]),
];
const MAX_KEYWORD_BYTES: usize = 64;

/// Parses `C=CH, CN=moon`, `/C=CH/CN=moon` and the output of `openssl x509 -subject`.
impl FromStr for DistinguishedName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        // An escaped byte takes three characters.
        if text.len() > 3 * MAX_BYTES {
            return Err(NameError::TooLong);
        }
        let text = text.trim_start();
        let text = text.trim_prefix("subject=").trim_start();
        let (mut rest, commas_separate) = text.strip_prefix('/').map_or((text, true), |rest| (rest, false));
        let (mut parts, mut part) = (RdnSequence::default(), RelativeDistinguishedName::default());
        loop {
            let (keyword, after) = rest.split_once('=').ok_or(NameError::Malformed)?;
            let oid = parse_attribute(keyword).ok_or_else(|| make_attribute_error(keyword.trim()))?;
            let (raw_value, after) = after.split_at(find_value_end(after, commas_separate));
            let value = parse_value(oid, raw_value.trim_start())?;
            part.insert(AttributeTypeAndValue { oid, value }).map_err(|_| NameError::Malformed)?;
            if !after.starts_with('+') {
                parts.push(std::mem::take(&mut part));
            }
            match after.get(1..) {
                Some(after) => rest = after,
                None => return parts.to_der().ok().and_then(|der| Self::from_der(&der)).ok_or(NameError::TooLong),
            }
        }
    }
}

impl fmt::Display for DistinguishedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_attribute = |(oid, value): &(ObjectIdentifier, Value)| {
            let oid = oid.to_string();
            let keyword = ATTRIBUTES.iter().find(|(known, _)| *known == oid).map_or(&oid[..], |(_, words)| words[0]);
            format!("{keyword}={value}")
        };
        let parts: Vec<_> = self
            .decode_rdns()
            .iter()
            .map(|part| part.iter().map(format_attribute).collect::<Vec<_>>().join(" + "))
            .collect();
        write_truncated(f, &if parts.is_empty() { "an empty name".into() } else { parts.join(", ") })
    }
}

impl fmt::Debug for DistinguishedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(der) => {
                f.write_char('#')?;
                for byte in der {
                    write!(f, "{byte:02X}")?;
                }
                Ok(())
            }
            Self::Text(text) if text.trim().is_empty() => f.write_str("\"\""),
            Self::Text(text) if text.trim() == "*" => f.write_str("\\*"),
            Self::Text(text) => {
                for c in text.chars() {
                    write_escaped_char(f, c)?;
                }
                Ok(())
            }
        }
    }
}

fn write_escaped_char(f: &mut fmt::Formatter<'_>, c: char) -> fmt::Result {
    match c {
        ',' | '=' | '"' | '#' | '\\' => write!(f, "\\{c}"),
        _ if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => f.write_char(c),
        _ => {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                write!(f, "\\{byte:02X}")?;
            }
            Ok(())
        }
    }
}

fn parse_attribute(keyword: &str) -> Option<ObjectIdentifier> {
    let keyword = keyword.trim();
    let known = ATTRIBUTES.iter().find(|(_, words)| words.iter().any(|word| word.eq_ignore_ascii_case(keyword)));
    ObjectIdentifier::new(known.map_or(keyword, |(oid, _)| oid)).ok()
}

fn make_attribute_error(keyword: &str) -> NameError {
    let is_word = (1..=MAX_KEYWORD_BYTES).contains(&keyword.len()) && keyword.chars().all(char::is_alphanumeric);
    if is_word { NameError::UnknownAttribute(keyword.into()) } else { NameError::Malformed }
}

/// Returns the length of the value that starts `text`. `/` and `+` are common in values, so they are separators only if
/// an attribute follows.
fn find_value_end(text: &str, commas_separate: bool) -> usize {
    let starts_attribute =
        |text: &str| text.split_once('=').is_some_and(|(keyword, _)| parse_attribute(keyword).is_some());
    let (mut escaped, mut quoted) = (false, false);
    for (offset, c) in text.char_indices() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            _ if quoted => {}
            ',' if commas_separate => return offset,
            '/' | '+' if starts_attribute(&text[offset + 1..]) => return offset,
            _ => {}
        }
    }
    text.len()
}

fn parse_value(oid: ObjectIdentifier, raw_value: &str) -> Result<Any, NameError> {
    match raw_value.trim_end() {
        "" => return Err(NameError::Malformed),
        "*" => return Err(NameError::Wildcard),
        _ => {}
    }
    let der =
        raw_value.trim_end().strip_prefix('#').and_then(|hex| hex.as_bytes().chunks(2).map(decode_hex_byte).collect());
    if let Some(any) = der.and_then(|der: Vec<u8>| Any::from_der(&der).ok()) {
        return Ok(any);
    }
    let text = unescape(raw_value).ok_or(NameError::Malformed)?;
    let text = text.trim();
    let tag = if text.is_ascii() && [EMAIL, DOMAIN_COMPONENT].contains(&&oid.to_string()[..]) {
        Tag::Ia5String
    } else if PrintableStringRef::new(text).is_ok() {
        Tag::PrintableString
    } else {
        Tag::Utf8String
    };
    Any::new(tag, text.as_bytes()).map_err(|_| NameError::TooLong)
}

/// Removes quotes and escapes. An unescaped `=` is rejected, because it nearly always indicates a missing comma.
fn unescape(raw_value: &str) -> Option<String> {
    let (mut rest, mut bytes, mut quoted) = (raw_value.as_bytes(), Vec::new(), false);
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'"' => quoted = !quoted,
            b'=' if !quoted => return None,
            b'\\' => {
                let (byte, len) = match rest.get(..2).and_then(decode_hex_byte) {
                    Some(byte) => (byte, 2),
                    None => (*rest.first().filter(|byte| !byte.is_ascii_alphanumeric())?, 1),
                };
                bytes.push(byte);
                rest = &rest[len..];
            }
            _ => bytes.push(byte),
        }
    }
    String::from_utf8(bytes).ok().filter(|_| !quoted)
}

fn decode_hex_byte(digits: &[u8]) -> Option<u8> {
    let &[high, low] = digits else { return None };
    u8::try_from(char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?).ok()
}
