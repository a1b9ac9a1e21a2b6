//! The tables of all encryption and integrity transforms, and their lookup by keyword.

use crate::algorithm::Algorithm::{self, *};
use crate::algorithm::Mode::{Aead, Cbc, Ctr};
use crate::algorithm::{Cipher, Hash, Integrity};

/// The encryption transforms. The keywords are strongSwan's. The transform IDs are IANA's, except that Serpent and
/// Twofish, which have none, use strongSwan's IDs from the private range.
#[rustfmt::skip]
pub static CIPHERS: &[Cipher] = &[
    Cipher::new(Aes, Aead, "aes128gcm16", 20, 128).with_key_bits_attribute().with_aliases(&["aes128gcm", "aes128gcm128"]),
    Cipher::new(Aes, Aead, "aes192gcm16", 20, 192).with_key_bits_attribute().with_aliases(&["aes192gcm", "aes192gcm128"]),
    Cipher::new(Aes, Aead, "aes256gcm16", 20, 256).with_key_bits_attribute().with_aliases(&["aes256gcm", "aes256gcm128"]),
    Cipher::new(ChaCha20, Aead, "chacha20poly1305", 28, 256),
    Cipher::new(Aes, Cbc, "aes128", 12, 128).with_key_bits_attribute().with_aliases(&["aes"]),
    Cipher::new(Aes, Cbc, "aes192", 12, 192).with_key_bits_attribute(),
    Cipher::new(Aes, Cbc, "aes256", 12, 256).with_key_bits_attribute(),
    Cipher::new(Aes, Ctr, "aes128ctr", 13, 128).with_key_bits_attribute(),
    Cipher::new(Aes, Ctr, "aes192ctr", 13, 192).with_key_bits_attribute(),
    Cipher::new(Aes, Ctr, "aes256ctr", 13, 256).with_key_bits_attribute(),
    Cipher::new(Serpent, Cbc, "serpent128", 1026, 128).with_key_bits_attribute().with_aliases(&["serpent"]),
    Cipher::new(Serpent, Cbc, "serpent192", 1026, 192).with_key_bits_attribute(),
    Cipher::new(Serpent, Cbc, "serpent256", 1026, 256).with_key_bits_attribute(),
    Cipher::new(Twofish, Cbc, "twofish128", 1027, 128).with_key_bits_attribute().with_aliases(&["twofish"]),
    Cipher::new(Twofish, Cbc, "twofish192", 1027, 192).with_key_bits_attribute(),
    Cipher::new(Twofish, Cbc, "twofish256", 1027, 256).with_key_bits_attribute(),
    Cipher::new(TripleDes, Cbc, "3des", 3, 192),
    Cipher::new(Des, Cbc, "des", 2, 64),
    Cipher::new(Idea, Cbc, "idea", 5, 128),
    Cipher::new(Cast5, Cbc, "cast128", 6, 128).with_key_bits_attribute().with_aliases(&["cast5"]),
    Cipher::new(Blowfish, Cbc, "blowfish128", 7, 128).with_key_bits_attribute().with_aliases(&["blowfish"]),
    Cipher::new(Blowfish, Cbc, "blowfish192", 7, 192).with_key_bits_attribute(),
    Cipher::new(Blowfish, Cbc, "blowfish256", 7, 256).with_key_bits_attribute(),
];

/// The keyword, algorithm and key length in bits of each cipher that has no ESP transform, and so carries no tunnel.
#[rustfmt::skip]
pub(crate) static WITHOUT_TRANSFORM: &[(&str, Algorithm, usize)] = &[
    ("rc4", Rc4, 128),
    ("rc4_64", Rc4, 64),
    ("rc4_192", Rc4, 192),
    ("rc4_256", Rc4, 256),
    ("rc6", Rc6, 128),
    ("rc6_192", Rc6, 192),
    ("rc6_256", Rc6, 256),
    ("mars", Mars, 128),
    ("mars192", Mars, 192),
    ("mars256", Mars, 256),
];

/// The integrity transforms.
#[rustfmt::skip]
pub static INTEGRITIES: &[Integrity] = &[
    Integrity { keyword: "sha256", aliases: &["sha2_256"], transform_id: 12, hash: Hash::Sha256, tag_len: 16 },
    Integrity { keyword: "sha384", aliases: &["sha2_384"], transform_id: 13, hash: Hash::Sha384, tag_len: 24 },
    Integrity { keyword: "sha512", aliases: &["sha2_512"], transform_id: 14, hash: Hash::Sha512, tag_len: 32 },
    // Peers that follow a draft of RFC 4868 negotiate the standard number, then send 96 bits.
    Integrity { keyword: "sha256_96", aliases: &["sha2_256_96"], transform_id: 12, hash: Hash::Sha256, tag_len: 12 },
    Integrity { keyword: "sha1", aliases: &["sha"], transform_id: 2, hash: Hash::Sha1, tag_len: 12 },
    Integrity { keyword: "md5", aliases: &[], transform_id: 1, hash: Hash::Md5, tag_len: 12 },
];

impl Cipher {
    /// Looks up a keyword or an alias, ignoring case and surrounding whitespace.
    pub fn from_keyword(word: &str) -> Option<&'static Self> {
        CIPHERS.iter().find(|cipher| is_named(word, cipher.keyword, cipher.aliases))
    }
}

impl Integrity {
    /// Looks up a keyword or an alias, ignoring case and surrounding whitespace.
    pub fn from_keyword(word: &str) -> Option<&'static Self> {
        INTEGRITIES.iter().find(|integrity| is_named(word, integrity.keyword, integrity.aliases))
    }
}

fn is_named(word: &str, keyword: &str, aliases: &[&str]) -> bool {
    aliases.iter().chain([&keyword]).any(|name| name.eq_ignore_ascii_case(word.trim()))
}
