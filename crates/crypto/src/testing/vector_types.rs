//! The common form of the built-in and the external test vectors.

use crate::{Cipher, Hash};

/// A test vector for a cipher.
pub struct CipherAnswer {
    /// The encryption transform.
    pub cipher: &'static Cipher,
    /// The key, followed by the salt in the counter modes.
    pub keying: Vec<u8>,
    /// The IV as an ESP packet carries it.
    pub iv: Vec<u8>,
    /// The plaintext.
    pub plain: Vec<u8>,
    /// The expected ciphertext.
    pub encrypted: Vec<u8>,
}

/// A test vector for HMAC.
pub struct MacAnswer {
    /// The hash function.
    pub hash: Hash,
    /// The key, of any length.
    pub key: Vec<u8>,
    /// The input.
    pub message: Vec<u8>,
    /// The expected MAC, which may be truncated.
    pub tag: Vec<u8>,
}
