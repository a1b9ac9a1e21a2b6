//! A few built-in test vectors for each algorithm.

use super::process;
use super::vector_types::{CipherAnswer, MacAnswer};
use crate::{Backend, Cipher, Direction, Framing, Hash, JobStatus, Keys, Suite};

/// Cipher, key, IV, plaintext, ciphertext: from NIST SP 800-38A and 800-67, FIPS 81, RFC 3686, RFC 2144, and the
/// designers' own test sets.
#[rustfmt::skip]
const CIPHERS: &[[&str; 5]] = &[
    ["aes128", "2b7e151628aed2a6abf7158809cf4f3c", "000102030405060708090a0b0c0d0e0f", "6bc1bee22e409f96e93d7e117393172a", "7649abac8119b246cee98e9b12e9197d"],
    ["aes192", "8e73b0f7da0e6452c810f32b809079e562f8ead2522c6b7b", "000102030405060708090a0b0c0d0e0f", "6bc1bee22e409f96e93d7e117393172a", "4f021db243bc633d7178183a9fa071e8"],
    ["aes256", "603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4", "000102030405060708090a0b0c0d0e0f", "6bc1bee22e409f96e93d7e117393172a", "f58c4c04d6e5f1ba779eabfb5f7bfbd6"],
    ["aes128ctr", "ae6852f8121067cc4bf7a5765577f39e00000030", "0000000000000000", "53696e676c6520626c6f636b206d7367", "e4095d4fb7a7b3792d6175a3261311b8"],
    ["des", "0123456789abcdef", "1234567890abcdef", "4e6f772069732074", "e5c7cdde872bf27c"],
    ["3des", "0123456789abcdef23456789abcdef01456789abcdef0123", "0000000000000000", "5468652071756663", "a826fd8ce53b855f"],
    ["idea", "00010002000300040005000600070008", "0000000000000000", "0000000100020003", "11fbed2b01986de5"],
    ["cast128", "0123456712345678234567893456789a", "0000000000000000", "0123456789abcdef", "238b4fe5847e44b2"],
    ["blowfish128", "0123456789abcdeff0e1d2c3b4a59687", "fedcba9876543210", "3736353433323120", "6b77b4d63006dee6"],
    ["serpent128", "00000000000000000000000000000000", "00000000000000000000000000000000", "d29d576fcea3a3a7ed9099f29273d78e", "b2288b968ae8b08648d1ce9606fd992d"],
    ["twofish128", "00000000000000000000000000000000", "00000000000000000000000000000000", "00000000000000000000000000000000", "9f589f5cf6122c32b6bfec2f2ae8c35a"],
];

/// Test case 2 of RFC 2202 and RFC 4231, truncated to ESP's tag lengths.
const MACS: &[(Hash, &str)] = &[
    (Hash::Md5, "750c783e6ab0b503eaa86e31"),
    (Hash::Sha1, "effcdf6ae5eb2fa2d27416d5"),
    (Hash::Sha256, "5bdcc146bf60754e6a042426089575c7"),
    (Hash::Sha384, "af45d2e376484031617f78d2b58a6b1b9c7ef464f5a01b47"),
    (Hash::Sha512, "164b7a7bfcf819e2e395fbe73b56e0a387bd64222e831fd610270cd7ea250554"),
];

/// Body and tag of whole packets, worked out with OpenSSL. Keys count up from 0, the IV from 0x40, the body from 0x60.
const PACKETS: &[(&str, Option<u32>, &str)] = &[
    ("aes128gcm16", None, "5c4b96683311b1a58ed12d6065f1e4faa58f8def5120b9a23da1fd2b6d68b73c"),
    ("aes128gcm16", Some(7), "5c4b96683311b1a58ed12d6065f1e4fa5c535675921c2c16d3d5feb7827a508f"),
    ("aes192gcm16", None, "c821ba7131ae797d97cc84ca64aa9572a4d5de38495a97839a43e3ea9c0f352f"),
    ("aes256gcm16", None, "03032104abaffccd50ab0baa04195e7e7e390398eb3046d99e3cf079769df823"),
    ("chacha20poly1305", None, "8f51efabb6eb5ddadcd1543513615b3f28848d3d1b8e4c6f61201ee05df17f27"),
    ("chacha20poly1305", Some(7), "8f51efabb6eb5ddadcd1543513615b3f1a955ff73a8a623ed5fcb2d9d588de96"),
    ("aes128-sha256", None, "9e3c311788a3dae7a3a6018da2c98cc657ff91b9b4e91a4932b254dd2a7739d1"),
    ("aes128-sha256", Some(7), "9e3c311788a3dae7a3a6018da2c98cc60d2d0b6b13c58b0c7739808538c1d7a7"),
];

const HEADER: [u8; 8] = [0, 0, 0x10, 0x01, 0, 0, 0, 2];

/// Returns the cipher answers that need no external file.
pub fn get_built_in_cipher_answers() -> Vec<CipherAnswer> {
    CIPHERS
        .iter()
        .map(|[keyword, fields @ ..]| {
            let [keying, iv, plain, encrypted] = fields.map(|text| hex::decode(text).unwrap());
            CipherAnswer { cipher: Cipher::from_keyword(keyword).unwrap(), keying, iv, plain, encrypted }
        })
        .collect()
}

/// Returns the HMAC answers that need no external file.
pub fn get_built_in_mac_answers() -> Vec<MacAnswer> {
    MACS.iter()
        .map(|&(hash, tag)| MacAnswer {
            hash,
            key: b"Jefe".into(),
            message: b"what do ya want for nothing?".into(),
            tag: hex::decode(tag).unwrap(),
        })
        .collect()
}

pub(super) fn check_packets(backend: &dyn Backend) {
    for (suite, sequence_high, expected) in PACKETS {
        let suite: Suite = suite.parse().unwrap();
        let counting = |from: u8, len| (from..).take(len).collect::<Vec<u8>>();
        let keys = Keys {
            encryption: counting(0, suite.cipher().keying_len()).into(),
            integrity: counting(0, suite.integrity_key_len()).into(),
        };
        let framing = Framing::esp(*sequence_high);
        let sealed = round_trip(backend, (suite, &keys), framing, &counting(0x40, suite.iv_len()), &counting(0x60, 16));
        assert_eq!(hex::encode(sealed), *expected, "{suite}");
    }
}

/// Seals, checks that the result opens again, and returns its body and tag.
pub(super) fn round_trip(
    backend: &dyn Backend,
    keyed: (Suite, &Keys),
    framing: Framing,
    iv: &[u8],
    plain: &[u8],
) -> Vec<u8> {
    let packet = [&HEADER, iv, plain, &vec![0; keyed.0.tag_len()]].concat();
    let body = HEADER.len() + iv.len();
    let (sealing, sealed) = process(backend, Direction::Seal, keyed, &packet, framing);
    let (opening, opened) = process(backend, Direction::Open, keyed, &sealed, framing);
    assert_eq!((sealing, opening, &opened[body..][..plain.len()]), (JobStatus::Done, JobStatus::Done, plain));
    sealed[body..].to_vec()
}
