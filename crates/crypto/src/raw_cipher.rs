//! Raw ciphers, which have no ESP framing and no MAC: CBC, or RC4's keystream. They are the reference against which a
//! device's cores are tested and timed.

use std::fmt;
use std::str::FromStr;

use cipher::{InvalidLength, KeyInit, StreamCipher};
use rc4::Rc4;

use crate::algorithm::{Algorithm, Cipher, Mode};
use crate::batch::{Direction, JobStatus};
use crate::layout::{Framing, Parts};
use crate::software::cipher::{KeyedCipher, build_cipher};
use crate::suite::list;
use crate::table::{CIPHERS, WITHOUT_TRANSFORM};

/// A raw cipher with one key length.
#[derive(Clone, Copy)]
pub struct RawCipher {
    /// The name that `sprat bench --cipher` takes.
    pub keyword: &'static str,
    /// The underlying block or stream cipher.
    pub algorithm: Algorithm,
    /// The key length in bytes.
    pub key_len: usize,
    /// The IV length in bytes: one block, or 0 for a stream cipher.
    pub iv_len: usize,
}

/// An expanded raw cipher key.
pub struct RawKey(Keyed);

enum Keyed {
    Cbc(Box<dyn KeyedCipher>),
    Stream(Box<Rc4>),
}

/// The error for a name that is not a raw cipher.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown cipher {0:?}; use one of {list}", list = list(RawCipher::all().map(|cipher| cipher.keyword)))]
pub struct UnknownRawCipher(String);

impl RawCipher {
    /// Every CBC transform, followed by the ciphers that have no ESP transform.
    pub fn all() -> impl Iterator<Item = Self> {
        let cbc_transforms = CIPHERS.iter().filter(|cipher| cipher.mode == Mode::Cbc);
        let entries = cbc_transforms.map(|cipher| (cipher.keyword, cipher.algorithm, cipher.key_len * 8));
        entries.chain(WITHOUT_TRANSFORM.iter().copied()).map(|(keyword, algorithm, key_bits)| Self {
            keyword,
            algorithm,
            key_len: key_bits / 8,
            iv_len: algorithm.block_len().unwrap_or(0),
        })
    }

    /// Whether this is a stream cipher.
    pub fn is_stream(self) -> bool {
        self.algorithm == Algorithm::Rc4
    }

    /// Expands `key`, which must be `key_len` bytes long.
    pub fn key(self, key: &[u8]) -> Result<RawKey, InvalidLength> {
        if key.len() != self.key_len {
            return Err(InvalidLength);
        }
        Ok(RawKey(if self.is_stream() {
            Keyed::Stream(Box::new(Rc4::new_from_slice(key)?))
        } else {
            Keyed::Cbc(build_cipher(self.algorithm, Mode::Cbc, key)?)
        }))
    }
}

impl RawKey {
    /// Encrypts or decrypts `body` in place. `iv` is one block and `body` is whole blocks. A stream cipher ignores
    /// `iv`, and continues its keystream from the previous call.
    pub fn apply(&mut self, direction: Direction, iv: &[u8], body: &mut [u8]) {
        let (parts, framing) = (&mut Parts { header: &[], iv, body, tag: &mut [] }, Framing::esp(None));
        let outcome = match (&mut self.0, direction) {
            (Keyed::Stream(stream), _) => return stream.apply_keystream(parts.body),
            (Keyed::Cbc(cipher), Direction::Seal) => cipher.encrypt(parts, framing),
            (Keyed::Cbc(cipher), Direction::Open) => cipher.decrypt(parts, framing),
        };
        assert_eq!(outcome, JobStatus::Done, "an IV is one block");
    }
}

impl FromStr for RawCipher {
    type Err = UnknownRawCipher;

    fn from_str(word: &str) -> Result<Self, UnknownRawCipher> {
        let keyword = Cipher::from_keyword(word).map_or(word.trim(), |cipher| cipher.keyword);
        let found = Self::all().find(|cipher| cipher.keyword.eq_ignore_ascii_case(keyword));
        found.ok_or_else(|| UnknownRawCipher(word.into()))
    }
}

impl fmt::Debug for RawCipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.keyword)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From RFC 6229 and the designers of RC6 and MARS.
    #[test]
    fn ciphers_without_transform_match_published_vectors() {
        for (name, key, answer) in [
            ("RC4", "0102030405060708090a0b0c0d0e0f10", "9ac7cc9a609d1ef7b2932899cde41b97"),
            ("rc6", "00000000000000000000000000000000", "8fc3a53656b1f778c129df4e9848a41e"),
            (" mars", "00000000000000000000000000000000", "dcc07b8dfb0738d6e30a22dfcf27e886"),
        ] {
            let (cipher, key) = (name.parse::<RawCipher>().unwrap(), hex::decode(key).unwrap());
            let mut block = [0; 16];
            cipher.key(&key).unwrap().apply(Direction::Seal, &[0; 16], &mut block);
            assert_eq!(hex::encode(block), answer);
            cipher.key(&key).unwrap().apply(Direction::Open, &[0; 16], &mut block);
            assert_eq!(block, [0; 16]);
        }
    }
}
