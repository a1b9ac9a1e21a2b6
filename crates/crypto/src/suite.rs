//! Cipher suites: an AEAD, or a cipher with an integrity algorithm, and the lengths that follow from the pair.

use std::fmt;
use std::str::FromStr;

use rand::CryptoRng;

use crate::algorithm::{Cipher, Integrity, Mode};
use crate::secret::Keys;
use crate::table::{CIPHERS, INTEGRITIES, WITHOUT_TRANSFORM};

/// An AEAD alone, or a cipher with a MAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suite {
    cipher: &'static Cipher,
    integrity: Option<&'static Integrity>,
}

/// The reason why a suite's name is invalid.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SuiteError {
    /// The first word is not a cipher.
    #[error("unknown cipher {0:?}; use one of {list}", list = list(CIPHERS.iter().map(|cipher| cipher.keyword)))]
    UnknownCipher(String),
    #[error(
        "{0} cannot carry a tunnel, as no ESP transform is defined for it; use another cipher, such as aes128gcm16. \
         `sprat bench --cipher {0}` times it alone"
    )]
    /// The cipher exists only as a raw cipher.
    NoTransform(&'static str),
    /// The second word is not an integrity algorithm.
    #[error("unknown integrity {0:?}; use one of {list}", list = list(INTEGRITIES.iter().map(|mac| mac.keyword)))]
    UnknownIntegrity(String),
    /// The cipher is not an AEAD, and has no integrity algorithm.
    #[error("{0} does not authenticate; add a MAC, as in \"{0}-sha256\"")]
    MissingIntegrity(&'static str),
    /// The cipher is an AEAD, and also has an integrity algorithm.
    #[error("{0} authenticates by itself; remove the MAC")]
    NeedlessIntegrity(&'static str),
}

/// The reason why a backend rejected a set of keys.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InstallError {
    /// A key has the wrong length for the suite.
    #[error("{0} takes an encryption key of {e} bytes and an integrity key of {i}", e = .0.cipher().keying_len(), i = .0.integrity_key_len())]
    KeyLength(Suite),
}

impl SuiteError {
    /// Returns the error for `word` if it names, with any key length, a raw cipher that has no ESP transform.
    pub fn no_transform(word: &str) -> Option<Self> {
        let word = word.trim().to_ascii_lowercase();
        let is_named = |keyword| {
            word.strip_prefix(keyword).is_some_and(|bits| bits.chars().all(|it| it == '_' || it.is_ascii_digit()))
        };
        WITHOUT_TRANSFORM.iter().map(|&(keyword, ..)| keyword).find(|&keyword| is_named(keyword)).map(Self::NoTransform)
    }
}

impl Suite {
    /// The longest IV of any suite, in bytes.
    pub const MAX_IV_LEN: usize = 16;
    /// The longest ICV of any suite, in bytes.
    pub const MAX_TAG_LEN: usize = 32;
    const AEAD_TAG_LEN: usize = 16;

    /// Pairs `cipher` with `integrity`, which must be `None` exactly if the cipher is an AEAD.
    pub fn new(cipher: &'static Cipher, integrity: Option<&'static Integrity>) -> Result<Self, SuiteError> {
        match (cipher.is_aead(), integrity) {
            (true, Some(_)) => Err(SuiteError::NeedlessIntegrity(cipher.keyword)),
            (false, None) => Err(SuiteError::MissingIntegrity(cipher.keyword)),
            _ => Ok(Self { cipher, integrity }),
        }
    }

    /// Every valid suite.
    pub fn all() -> impl Iterator<Item = Self> {
        CIPHERS.iter().flat_map(|cipher| {
            let macs = INTEGRITIES.iter().map(Some).chain([None]);
            macs.filter_map(move |integrity| Self::new(cipher, integrity).ok())
        })
    }

    /// The encryption transform.
    pub fn cipher(self) -> &'static Cipher {
        self.cipher
    }

    /// The integrity transform, or `None` for an AEAD.
    pub fn integrity(self) -> Option<&'static Integrity> {
        self.integrity
    }

    /// The length of the IV in a packet, in bytes.
    pub fn iv_len(self) -> usize {
        match self.cipher.mode {
            Mode::Cbc => self.cipher.block_len,
            Mode::Aead | Mode::Ctr => 8,
        }
    }

    /// Writes the IV, which must be unpredictable for CBC and unique for the counter modes. `count` must never repeat
    /// under one key, and `iv` is [`iv_len`](Self::iv_len) bytes long.
    #[inline]
    pub fn write_iv(self, iv: &mut [u8], count: u64, rng: &mut impl CryptoRng) {
        match self.cipher.mode {
            Mode::Cbc => rng.fill_bytes(iv),
            Mode::Aead | Mode::Ctr => iv.copy_from_slice(&count.to_be_bytes()),
        }
    }

    /// The length of a packet's body is a multiple of this many bytes.
    pub fn block_len(self) -> usize {
        self.cipher.block_len
    }

    /// The length of the ICV in bytes.
    pub fn tag_len(self) -> usize {
        self.integrity.map_or(Self::AEAD_TAG_LEN, |integrity| integrity.tag_len)
    }

    /// The length of the integrity key in bytes, which is 0 for an AEAD.
    pub fn integrity_key_len(self) -> usize {
        self.integrity.map_or(0, Integrity::key_len)
    }

    /// Verifies the lengths of `keys`.
    pub fn check(self, keys: &Keys) -> Result<(), InstallError> {
        let is_valid =
            keys.encryption.len() == self.cipher.keying_len() && keys.integrity.len() == self.integrity_key_len();
        is_valid.ok_or(InstallError::KeyLength(self))
    }
}

impl FromStr for Suite {
    type Err = SuiteError;

    fn from_str(text: &str) -> Result<Self, SuiteError> {
        let (cipher, integrity) = text.split_once('-').map_or((text, None), |(cipher, mac)| (cipher, Some(mac)));
        let unknown = || SuiteError::no_transform(cipher).unwrap_or_else(|| SuiteError::UnknownCipher(cipher.into()));
        Self::new(
            Cipher::from_keyword(cipher).ok_or_else(unknown)?,
            integrity
                .map(|word| Integrity::from_keyword(word).ok_or_else(|| SuiteError::UnknownIntegrity(word.into())))
                .transpose()?,
        )
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cipher.keyword)?;
        self.integrity.map_or(Ok(()), |integrity| write!(f, "-{}", integrity.keyword))
    }
}

pub(crate) fn list(keywords: impl Iterator<Item = &'static str>) -> String {
    keywords.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_suite_parses_from_its_name_and_fits_the_stated_bounds() {
        for suite in Suite::all() {
            assert_eq!(suite.to_string().to_uppercase().parse(), Ok(suite));
            assert!(suite.iv_len() <= Suite::MAX_IV_LEN && suite.tag_len() <= Suite::MAX_TAG_LEN);
        }
    }

    #[test]
    fn cipher_without_transform_has_its_own_error() {
        for (text, keyword) in [("rc4", "rc4"), ("RC6_256-sha256", "rc6"), ("mars128-sha1", "mars")] {
            assert_eq!(text.parse::<Suite>(), Err(SuiteError::NoTransform(keyword)));
        }
        assert_eq!("marsh".parse::<Suite>(), Err(SuiteError::UnknownCipher("marsh".into())));
    }

    #[test]
    fn a_cipher_has_exactly_one_way_to_authenticate() {
        assert_eq!("aes128".parse::<Suite>(), Err(SuiteError::MissingIntegrity("aes128")));
        assert_eq!("aes128gcm-sha1".parse::<Suite>(), Err(SuiteError::NeedlessIntegrity("aes128gcm16")));
    }
}
