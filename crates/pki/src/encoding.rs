//! PEM and DER encoding and decoding.
//!
//! The PEM readers of the dependencies reject indented or concatenated files, and do not report which other labels a
//! file contains.

use base64ct::{Base64, Encoding};
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::{Decode, Encode, Tag};
use zeroize::Zeroizing;

use crate::{FileError, MAX_FILE_BYTES};

/// The DER of one object. It may be a private key.
pub type Der = Zeroizing<Vec<u8>>;

/// The type of object that a file is expected to contain.
#[derive(Clone, Copy)]
pub struct ContentType {
    pub description: &'static str,
    pub labels: &'static [&'static str],
}

const PEM_WIDTH: usize = 64;
const MAX_DISPLAYED_LABEL_BYTES: usize = 40;

/// Returns every PEM block with an `expected` label, or the whole file if it is DER or bare base64. The result is never
/// empty.
pub fn decode_file(file: &[u8], expected: ContentType) -> Result<Vec<Der>, FileError> {
    if file.len() > MAX_FILE_BYTES {
        return Err(FileError::TooLarge);
    }
    if AnyRef::from_der(file).is_ok() && file.first() == Some(&0x30) {
        return Ok(vec![file.to_vec().into()]);
    }
    let file = file.trim_prefix("\u{feff}".as_bytes());
    let (mut rest, mut found, mut other) = (file, Vec::new(), None);
    while let Some((_, block)) = split_once(rest, b"-----BEGIN ") {
        let (label, block) = split_once(block, b"-----").ok_or(FileError::MalformedPem)?;
        let (body, after) = split_once(block, b"-----").ok_or(FileError::MalformedPem)?;
        rest = after.strip_prefix(b"END ").ok_or(FileError::MalformedPem)?;
        if !expected.labels.iter().any(|expected| expected.as_bytes() == label) {
            other.get_or_insert(label);
        } else if label.starts_with(b"ENCRYPTED") || split_once(body, b"Proc-Type:").is_some() {
            return Err(FileError::EncryptedKey);
        } else {
            found.push(decode_base64(body).ok_or(FileError::MalformedPem)?);
        }
    }
    match other {
        _ if !found.is_empty() => Ok(found),
        Some(label) => Err(FileError::OtherContent {
            expected: expected.description,
            found: label[..label.len().min(MAX_DISPLAYED_LABEL_BYTES)].escape_ascii().to_string(),
        }),
        None => decode_base64(file).map(|der| vec![der]).ok_or(FileError::Unreadable(expected.description)),
    }
}

pub fn encode_base64(der: &[u8]) -> String {
    Base64::encode_string(der)
}

pub fn encode_pem(label: &str, der: &[u8]) -> Zeroizing<String> {
    let body = Zeroizing::new(encode_base64(der));
    // Reallocation would leave an unwiped copy of a private key in memory.
    let mut text = Zeroizing::new(String::with_capacity(2 * (body.len() + label.len()) + PEM_WIDTH));
    text.extend(["-----BEGIN ", label, "-----\n"]);
    for start in (0..body.len()).step_by(PEM_WIDTH) {
        text.extend([&body[start..body.len().min(start + PEM_WIDTH)], "\n"]);
    }
    text.extend(["-----END ", label, "-----\n"]);
    text
}

pub fn encode_tagged(tag: Tag, parts: &[&[u8]]) -> Vec<u8> {
    AnyRef::new(tag, &parts.concat()).and_then(|value| value.to_der()).expect("our values are far below DER's limit")
}

/// Encodes a `[number] EXPLICIT` field.
pub fn encode_explicit(number: u32, value: &[u8]) -> Vec<u8> {
    encode_tagged(Tag::ContextSpecific { constructed: true, number: x509_cert::der::TagNumber(number) }, &[value])
}

pub fn encode_sequence(parts: &[&[u8]]) -> Vec<u8> {
    encode_tagged(Tag::Sequence, parts)
}

fn decode_base64(text: &[u8]) -> Option<Der> {
    let mut bytes = Zeroizing::new(text.to_vec());
    bytes.retain(|byte| !byte.is_ascii_whitespace());
    let len = Base64::decode_in_place(&mut bytes).ok()?.len();
    bytes.truncate(len);
    Some(bytes)
}

fn split_once<'a>(text: &'a [u8], delimiter: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let offset = text.windows(delimiter.len()).position(|window| window == delimiter)?;
    Some((&text[..offset], &text[offset + delimiter.len()..]))
}
