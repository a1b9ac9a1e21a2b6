//! Descriptors of the encryption and integrity algorithms. They are plain data, which every backend interprets.

use std::fmt;

use crate::secret::Salt;

/// An encryption transform: an algorithm in one mode with one key length.
pub struct Cipher {
    /// The name in the config, such as `aes128gcm16`.
    pub keyword: &'static str,
    pub(crate) aliases: &'static [&'static str],
    /// The IKEv2 transform ID of type ENCR.
    pub transform_id: u16,
    /// The value of IKE's Key Length attribute, which only transforms with several key lengths have.
    pub key_bits_attribute: Option<u16>,
    /// The underlying block or stream cipher.
    pub algorithm: Algorithm,
    /// The mode of operation.
    pub mode: Mode,
    /// The key length in bytes, without the salt.
    pub key_len: usize,
    /// The length of a packet's body is a multiple of this many bytes.
    pub block_len: usize,
}

/// An integrity transform: HMAC with a truncated tag.
#[derive(Debug, PartialEq, Eq)]
pub struct Integrity {
    /// The name in the config, such as `sha256`.
    pub keyword: &'static str,
    pub(crate) aliases: &'static [&'static str],
    /// The IKEv2 transform ID of type INTEG.
    pub transform_id: u16,
    /// The hash function of the HMAC.
    pub hash: Hash,
    /// The length of the ICV in bytes.
    pub tag_len: usize,
}

/// A block or stream cipher, without its mode and key length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// AES (FIPS 197).
    Aes,
    /// ChaCha20 (RFC 8439).
    ChaCha20,
    /// Serpent.
    Serpent,
    /// Twofish.
    Twofish,
    /// Three-key 3DES (NIST SP 800-67).
    TripleDes,
    /// Single DES (FIPS 46-3).
    Des,
    /// IDEA.
    Idea,
    /// CAST-128 (RFC 2144).
    Cast5,
    /// Blowfish.
    Blowfish,
    /// RC4, which has no ESP transform.
    Rc4,
    /// RC6 with 32-bit words and 20 rounds, which has no ESP transform.
    Rc6,
    /// MARS, which has no ESP transform.
    Mars,
}

/// A mode of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// GCM for AES (RFC 4106), and Poly1305 for ChaCha20 (RFC 7634).
    Aead,
    /// Cipher block chaining (RFC 3602, RFC 2451).
    Cbc,
    /// Counter mode (RFC 3686).
    Ctr,
}

/// A hash function for HMAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hash {
    /// MD5 (RFC 2403).
    Md5,
    /// SHA-1 (RFC 2404).
    Sha1,
    /// SHA-256 (RFC 4868).
    Sha256,
    /// SHA-384 (RFC 4868).
    Sha384,
    /// SHA-512 (RFC 4868).
    Sha512,
}

impl Cipher {
    pub(crate) const fn new(
        algorithm: Algorithm,
        mode: Mode,
        keyword: &'static str,
        transform_id: u16,
        key_bits: usize,
    ) -> Self {
        let block_len = match (mode, algorithm.block_len()) {
            (Mode::Cbc, Some(block_len)) => block_len,
            _ => 1,
        };
        let key_len = key_bits / 8;
        Self { keyword, aliases: &[], transform_id, key_bits_attribute: None, algorithm, mode, key_len, block_len }
    }

    /// The length of the keying material in bytes: the key, followed by the salt in the counter modes.
    pub fn keying_len(&self) -> usize {
        self.key_len + if self.mode == Mode::Cbc { 0 } else { Salt::LEN }
    }

    /// Whether the cipher authenticates without an integrity transform.
    pub fn is_aead(&self) -> bool {
        self.mode == Mode::Aead
    }

    /// Whether the cipher has 64-bit blocks, which collide within gigabytes under one key.
    pub fn is_legacy(&self) -> bool {
        self.block_len == 8
    }

    pub(crate) const fn with_key_bits_attribute(self) -> Self {
        Self { key_bits_attribute: Some(self.key_len as u16 * 8), ..self }
    }

    pub(crate) const fn with_aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }
}

impl PartialEq for Cipher {
    fn eq(&self, other: &Self) -> bool {
        self.keyword == other.keyword
    }
}

impl Eq for Cipher {}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.keyword)
    }
}

impl Integrity {
    /// The key length in bytes, which equals the output length of the hash function.
    pub fn key_len(&self) -> usize {
        self.hash.output_len()
    }

    /// Whether the config must set `legacy = true` to use this transform.
    pub fn is_legacy(&self) -> bool {
        self.hash == Hash::Md5
    }
}

impl Algorithm {
    /// The block length in bytes, or `None` for a stream cipher.
    pub(crate) const fn block_len(self) -> Option<usize> {
        match self {
            Self::Aes | Self::Serpent | Self::Twofish | Self::Rc6 | Self::Mars => Some(16),
            Self::TripleDes | Self::Des | Self::Idea | Self::Cast5 | Self::Blowfish => Some(8),
            Self::ChaCha20 | Self::Rc4 => None,
        }
    }
}

impl Hash {
    /// The digest length in bytes.
    pub const fn output_len(self) -> usize {
        match self {
            Self::Md5 => 16,
            Self::Sha1 => 20,
            Self::Sha256 => 32,
            Self::Sha384 => 48,
            Self::Sha512 => 64,
        }
    }
}
