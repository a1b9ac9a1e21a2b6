//! Key material, which `Debug` hides and dropping wipes.

use std::fmt;
use std::ops::Deref;

use zeroize::{Zeroize, Zeroizing};

/// Secret bytes.
#[derive(Clone, Default)]
pub struct Secret(Zeroizing<Vec<u8>>);

/// The keys of one direction of an SA.
#[derive(Clone, Debug)]
pub struct Keys {
    /// The cipher's key followed by its salt, if it has one.
    pub encryption: Secret,
    /// Empty for an AEAD.
    pub integrity: Secret,
}

/// The secret prefix of a counter mode's nonce.
pub struct Salt([u8; Self::LEN]);

impl From<Vec<u8>> for Secret {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Zeroizing::new(bytes))
    }
}

impl From<&[u8]> for Secret {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl Deref for Secret {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl Salt {
    /// The length in bytes.
    pub const LEN: usize = 4;

    /// Splits keying material, whose length [`Suite::check`](crate::Suite::check) has accepted, into key and salt.
    pub fn split(keying: &[u8]) -> (&[u8], Self) {
        let (key, salt) = keying.split_last_chunk().expect("the length was checked");
        (key, Self(*salt))
    }

    /// Concatenates the salt and the packet's 8-byte IV.
    pub fn nonce(&self, iv: &[u8]) -> [u8; 12] {
        let mut nonce = [0; 12];
        nonce[..Self::LEN].copy_from_slice(&self.0);
        nonce[Self::LEN..].copy_from_slice(iv);
        nonce
    }
}

impl Drop for Salt {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}
