//! The identities that a certificate can contain (RFC 4945 section 3.1).

mod distinguished;
mod text;

use std::fmt;
use std::net::IpAddr;

pub use distinguished::DistinguishedName;
pub use text::NameError;

/// An identity to match against a certificate.
///
/// DNS names and email addresses compare case-insensitively, and `*` is not a wildcard. `Display` escapes and
/// truncates, so it is safe for untrusted input.
#[derive(Clone, Debug)]
pub enum Name {
    /// An IP address.
    Address(IpAddr),
    /// A DNS name.
    Dns(String),
    /// An email address.
    Email(String),
    /// A subject name.
    Distinguished(DistinguishedName),
    /// An opaque key ID, which matches no certificate.
    KeyId(Vec<u8>),
}

const MAX_DISPLAYED_BYTES: usize = 256;

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Address(a), Self::Address(b)) => a == b,
            (Self::Dns(a), Self::Dns(b)) | (Self::Email(a), Self::Email(b)) => a.eq_ignore_ascii_case(b),
            (Self::Distinguished(a), Self::Distinguished(b)) => a == b,
            (Self::KeyId(a), Self::KeyId(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Name {}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, text) = match self {
            Self::Address(address) => return address.fmt(f),
            Self::Distinguished(name) => return name.fmt(f),
            // Some CAs and peers encode an address or a distinguished name as a DNS name. The prefix makes the type
            // visible.
            Self::Dns(name) if resembles_another_type(name) => ("@", name.as_bytes()),
            Self::Dns(text) | Self::Email(text) => ("", text.as_bytes()),
            Self::KeyId(data) => ("keyid:", &data[..]),
        };
        write_truncated(f, &format!("{prefix}{}", text.escape_ascii()))
    }
}

fn resembles_another_type(name: &str) -> bool {
    name.parse::<IpAddr>().is_ok() || name.contains(['@', '=']) || name.starts_with("keyid:")
}

fn write_truncated(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    match text.char_indices().find(|&(offset, _)| offset >= MAX_DISPLAYED_BYTES) {
        Some((offset, _)) => write!(f, "{}...", &text[..offset]),
        None => f.write_str(text),
    }
}
