//! Parsers for single values, which follow strongSwan's rules.

use std::net::IpAddr;

use base64ct::{Base64, Encoding};
use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use sprat_crypto::Secret;
use sprat_ike::Identity;

pub fn strip_prefix_ignore_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

pub fn parse_bool(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "yes" | "true" | "enabled" | "1" => Ok(true),
        "no" | "false" | "disabled" | "0" => Ok(false),
        _ => Err(format!("{text:.64?} is neither yes nor no")),
    }
}

pub fn parse_seconds(text: &str) -> Result<u64, String> {
    parse_scaled(text, &[('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)])
        .ok_or(format!("{text:.64?} is not a time; write a whole number, then s, m, h or d"))
}

pub fn parse_bytes(text: &str) -> Result<u64, String> {
    parse_scaled(text, &[('k', 1 << 10), ('m', 1 << 20), ('g', 1 << 30)])
        .ok_or(format!("{text:.64?} is not a size; write a whole number, then k, m or g"))
}

/// Parses a number and an optional unit. The number is in C notation, so a leading zero makes it octal.
fn parse_scaled(text: &str, units: &[(char, u64)]) -> Option<u64> {
    let (text, radix) = match strip_prefix_ignore_case(text, "0x") {
        Some(digits) => (digits, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_digit(radix)).unwrap_or(text.len()));
    let factor = match unit.trim_start().as_bytes() {
        [] => 1,
        [unit] => units.iter().find(|(name, _)| name.eq_ignore_ascii_case(&char::from(*unit)))?.1,
        _ => return None,
    };
    u64::from_str_radix(digits, radix).ok()?.checked_mul(factor)
}

/// Parses a secret: plain text, hex after `0x`, or base64 after `0s`.
pub fn parse_secret(text: &str) -> Result<Secret, String> {
    let bytes = match (strip_prefix_ignore_case(text, "0x"), strip_prefix_ignore_case(text, "0s")) {
        (Some(digits), _) => decode_hex(digits).ok_or("after 0x, it is not hex")?,
        (_, Some(digits)) => Base64::decode_vec(digits).map_err(|_| "after 0s, it is not base64 with its padding")?,
        _ => text.into(),
    };
    if bytes.is_empty() { Err("it is empty".into()) } else { Ok(bytes.into()) }
}

fn decode_hex(text: &str) -> Option<Vec<u8>> {
    let digits = zeroize::Zeroizing::new(text.replace(':', ""));
    hex::decode(zeroize::Zeroizing::new(["0".repeat(digits.len() % 2).as_str(), &digits].concat())).ok()
}

pub fn is_any(text: &str) -> bool {
    ["", "*", "%any", "%any4", "%any6", "0.0.0.0", "::", "0::0"].iter().any(|any| any.eq_ignore_ascii_case(text))
}

/// Parses an address, a subnet or an address range into the subnets that cover it.
pub fn parse_subnets(text: &str) -> Option<Vec<IpNet>> {
    let address = |text: &str| text.trim().parse::<IpAddr>().ok();
    if let Some((first, last)) = text.split_once('-') {
        return match (address(first)?, address(last)?) {
            (first, last) if first > last => None,
            (IpAddr::V4(first), IpAddr::V4(last)) => Some(Ipv4Subnets::new(first, last, 0).map(Into::into).collect()),
            (IpAddr::V6(first), IpAddr::V6(last)) => Some(Ipv6Subnets::new(first, last, 0).map(Into::into).collect()),
            _ => None,
        };
    }
    let subnet = match text.split_once('/') {
        Some((first, prefix)) => IpNet::new(address(first)?, prefix.trim().parse().ok()?).ok()?.trunc(),
        None => IpNet::new(address(text)?, 0)
            .ok()
            .filter(|all| all.addr().is_unspecified())
            .or(address(text).map(Into::into))?,
    };
    Some(vec![subnet])
}

/// Parses an identity. `None` means any identity.
pub fn parse_identity(text: &str) -> Result<Option<Identity>, String> {
    if is_any(text) {
        return Ok(None);
    }
    if text.contains('*') || (text.parse::<IpAddr>().is_err() && parse_subnets(text).is_some()) {
        return Err("sprat has no wildcards in identities; write a connection for each peer".into());
    }
    let identity = parse_typed_identity(text).filter(|identity| identity.to_string().parse().as_ref() == Ok(identity));
    identity.map(Some).ok_or(
        "sprat cannot write this identity; use an address, a DNS name, an email address, a distinguished name, \
         or a key ID of plain text without spaces"
            .into(),
    )
}

fn parse_typed_identity(text: &str) -> Option<Identity> {
    let data = |text: &str| text.strip_prefix('#').map_or(Some(text.into()), decode_hex);
    let string = |text: &str| String::from_utf8(data(text)?).ok();
    let (kind, rest) = text.split_once(':').unwrap_or_default();
    Some(match kind.to_lowercase().as_str() {
        "fqdn" | "dns" => Identity::Name(string(rest)?),
        "rfc822" | "email" | "userfqdn" => Identity::Email(string(rest)?),
        "keyid" => Identity::KeyId(data(rest)?),
        "ipv4" => Identity::Address(<[u8; 4]>::try_from(data(rest)?).ok()?.into()),
        "ipv6" => Identity::Address(<[u8; 16]>::try_from(data(rest)?).ok()?.into()),
        "asn1dn" => Identity::Distinguished(sprat_pki::DistinguishedName::from_der(&data(rest)?)?),
        "ipv4net" | "ipv6net" | "ipv4range" | "ipv6range" | "asn1gn" | "xmppaddr" | "uri" => return None,
        _ if kind.starts_with('{') => return None,
        _ if text.contains('=') => Identity::Distinguished(text.parse().ok()?),
        _ if text.starts_with("@#") => Identity::KeyId(data(&text[1..])?),
        _ if text.starts_with("@@") => Identity::Email(text[2..].into()),
        _ if text.contains(':') && !text.contains('@') && text.parse::<IpAddr>().is_err() => {
            Identity::KeyId(text.into())
        }
        _ => text.parse().ok()?,
    })
}
