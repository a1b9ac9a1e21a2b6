//! Peer identities (RFC 7296 section 3.5).

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::str::FromStr;

use sprat_pki::{DistinguishedName, Name, NameError};

/// An IKE identity. Names and email addresses compare case-insensitively. `Display` escapes untrusted text.
#[derive(Clone, Debug)]
pub enum Identity {
    /// An IPv4 or IPv6 address.
    Address(IpAddr),
    /// A fully qualified domain name.
    Name(String),
    /// An email address.
    Email(String),
    /// An X.500 distinguished name.
    Distinguished(DistinguishedName),
    /// An opaque key ID, written `keyid:TEXT`.
    KeyId(Vec<u8>),
    /// Any other ID type, or invalid data. It can be received but not configured.
    Other {
        /// The ID type.
        kind: u8,
        /// The identification data.
        data: Vec<u8>,
    },
}

/// Why a string is not an identity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdentityError {
    /// It contains `=`, but is not a valid distinguished name.
    #[error(transparent)]
    Distinguished(#[from] NameError),
    /// It is empty or too long, or contains white space or control characters.
    #[error(
        "an identity is a distinguished name such as \"O=Example, CN=gw\", or else an address, a DNS name, an email \
         address or keyid:TEXT, of 1 to 255 bytes without spaces"
    )]
    Invalid,
}

const IPV4: u8 = 1;
const NAME: u8 = 2;
const EMAIL: u8 = 3;
const IPV6: u8 = 5;
const DISTINGUISHED: u8 = 9;
const KEY_ID: u8 = 11;
const MAX_LEN: usize = 255;
const MAX_SHOWN_BYTES: usize = 100;

impl Identity {
    /// Returns the body of an identification payload.
    pub(crate) fn emit(&self) -> Vec<u8> {
        let (kind, data) = match self {
            Self::Address(IpAddr::V4(address)) => (IPV4, &address.octets()[..]),
            Self::Address(IpAddr::V6(address)) => (IPV6, &address.octets()[..]),
            Self::Name(name) => (NAME, name.as_bytes()),
            Self::Email(email) => (EMAIL, email.as_bytes()),
            Self::Distinguished(name) => (DISTINGUISHED, name.as_der()),
            Self::KeyId(data) => (KEY_ID, &data[..]),
            Self::Other { kind, data } => (*kind, &data[..]),
        };
        [&[kind, 0, 0, 0], data].concat()
    }

    pub(crate) fn parse(body: &[u8]) -> Option<Self> {
        let (&[kind, ..], data) = body.split_first_chunk::<4>()?;
        let text = || String::from_utf8(data.to_vec()).ok();
        let known = match kind {
            IPV4 => <[u8; 4]>::try_from(data).ok().map(|octets| Self::Address(octets.into())),
            IPV6 => <[u8; 16]>::try_from(data).ok().map(|octets| Self::Address(octets.into())),
            NAME => text().map(Self::Name),
            EMAIL => text().map(Self::Email),
            DISTINGUISHED => DistinguishedName::from_der(data).map(Self::Distinguished),
            KEY_ID => Some(Self::KeyId(data.to_vec())),
            _ => None,
        };
        Some(known.unwrap_or_else(|| Self::Other { kind, data: data.to_vec() }))
    }

    /// Returns the identity as a name that a certificate can contain.
    pub fn to_name(&self) -> Option<Name> {
        Some(match self.clone() {
            Self::Address(address) => Name::Address(address),
            Self::Name(name) => Name::Dns(name),
            Self::Email(email) => Name::Email(email),
            Self::Distinguished(name) => Name::Distinguished(name),
            Self::KeyId(data) => Name::KeyId(data),
            Self::Other { .. } => return None,
        })
    }

    fn emit_case_folded(&self) -> Vec<u8> {
        let mut body = self.emit();
        if matches!(self, Self::Name(_) | Self::Email(_)) {
            body.make_ascii_lowercase();
        }
        body
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Distinguished(name), Self::Distinguished(other_name)) => name == other_name,
            _ => self.emit_case_folded() == other.emit_case_folded(),
        }
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Distinguished(name) => name.hash(state),
            _ => self.emit_case_folded().hash(state),
        }
    }
}

impl FromStr for Identity {
    type Err = IdentityError;

    fn from_str(text: &str) -> Result<Self, IdentityError> {
        let parse_word = |word: &str| {
            let printable = !word.contains(|c: char| c.is_whitespace() || c.is_control());
            (printable && (1..=MAX_LEN).contains(&word.len())).then(|| word.to_owned()).ok_or(IdentityError::Invalid)
        };
        if let Ok(address) = text.parse() {
            Ok(Self::Address(address))
        } else if let Some(key_id) = text.strip_prefix("keyid:") {
            Ok(Self::KeyId(parse_word(key_id)?.into_bytes()))
        } else if let Some(name) = text.strip_prefix('@') {
            parse_word(name).map(Self::Name)
        } else if text.contains('=') {
            Ok(Self::Distinguished(text.parse()?))
        } else if text.contains('@') {
            parse_word(text).map(Self::Email)
        } else {
            parse_word(text).map(Self::Name)
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other { kind, data } => {
                let ellipsis = if data.len() > MAX_SHOWN_BYTES { "..." } else { "" };
                write!(f, "type{kind}:{}{ellipsis}", data[..data.len().min(MAX_SHOWN_BYTES)].escape_ascii())
            }
            _ => self.to_name().expect("every other kind is a name").fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn text_and_wire_forms_round_trip() {
        let plain = ["192.0.2.1", "2001:db8::1", "Gw.example", "ops@example.com", "keyid:branch7"];
        for text in plain.into_iter().chain(["@192.0.2.1", "@CN=gw", "@keyid:branch7"]) {
            let identity: Identity = text.parse().unwrap();
            assert_eq!(Identity::parse(&identity.emit()).unwrap().to_string(), text);
        }
        assert_eq!("192.0.2.1".parse::<Identity>().unwrap().emit(), [1, 0, 0, 0, 192, 0, 2, 1]);
        let name: Identity = "O=Example, CN=gw".parse().unwrap();
        assert_eq!((name.emit()[0], Identity::parse(&name.emit())), (9, "/O=example/CN=GW".parse().ok()));
        assert_eq!("".parse::<Identity>(), Err(IdentityError::Invalid));
    }

    #[test]
    fn only_names_compare_without_case() {
        let distinct: HashSet<Identity> =
            ["gw.example", "@GW.Example", "keyid:a", "keyid:A"].iter().map(|text| text.parse().unwrap()).collect();
        assert_eq!(distinct.len(), 3);
    }

    #[test]
    fn untrusted_identity_is_escaped_and_truncated() {
        let formatted = Identity::Name("\x1b[2J\n".repeat(1000)).to_string();
        assert!(formatted.len() < 410 && !formatted.contains(char::is_control), "{formatted}");
    }
}
