//! Formats session keys as the rows of Wireshark's two tables.

use std::net::IpAddr;

use sprat_control::wireshark::{CHACHA20, Row, Tables};
use sprat_crypto::{Algorithm, Hash, Keys, Mode, Suite};
use sprat_ike::IkeSaKeys;
use zeroize::Zeroizing;

/// A pair of ESP SAs. In both arrays, the outbound SA is first.
#[derive(Clone)]
pub struct EspKeys {
    pub spis: [u32; 2],
    pub suite: Suite,
    pub keys: [Keys; 2],
    pub peer: IpAddr,
    pub is_manual: bool,
}

pub fn build_tables(esp: impl Iterator<Item = EspKeys>, ike: &[IkeSaKeys]) -> Tables {
    let mut tables = Tables::default();
    for pair in esp {
        match format_esp_rows(&pair) {
            Some(rows) => tables.esp.extend(rows),
            None => drop(tables.unsupported.insert(format!("{} in ESP", pair.suite))),
        }
    }
    for sa in ike {
        match format_ike_row(sa) {
            Some(row) => tables.ike.push(row),
            None => drop(tables.unsupported.insert(format!("{} in IKE", sa.suite))),
        }
    }
    tables
}

fn format_esp_rows(pair: &EspKeys) -> Option<[Row; 2]> {
    let (cipher, mac) = (get_esp_cipher_name(pair.suite)?, get_mac_names(pair.suite)?[0]);
    let version = if pair.peer.is_ipv4() { "IPv4" } else { "IPv6" };
    // A random SPI identifies the SA on either side of a NAT. Manual tunnels may use one SPI for several peers.
    let peer = if pair.is_manual { pair.peer.to_string() } else { "*".into() };
    Some([(0, "*", &*peer), (1, &*peer, "*")].map(|(direction, from, to)| {
        let (spi, Keys { encryption, integrity }) = (pair.spis[direction], &pair.keys[direction]);
        let (key, mac_key, prefix) = (hex(encryption), hex(integrity), if integrity.is_empty() { "" } else { "0x" });
        let (key, mac_key) = (key.as_str(), mac_key.as_str());
        Row(format!(r#""{version}","{from}","{to}","{spi:#010x}","{cipher}","0x{key}","{mac}","{prefix}{mac_key}""#))
    }))
}

fn format_ike_row(IkeSaKeys { spis: [initiator, responder], suite, keys }: &IkeSaKeys) -> Option<Row> {
    let (cipher, mac) = (get_ike_cipher_name(*suite)?, get_mac_names(*suite)?[1]);
    let both = |key: fn(&Keys) -> &[u8]| Zeroizing::new(format!("{},{}", *hex(key(&keys[0])), *hex(key(&keys[1]))));
    let (keys, mac_keys) = (both(|keys| &keys.encryption), both(|keys| &keys.integrity));
    Some(Row(format!(r#"{initiator:016x},{responder:016x},{},"{cipher}",{},"{mac}""#, *keys, *mac_keys)))
}

fn get_esp_cipher_name(suite: Suite) -> Option<&'static str> {
    let cipher = suite.cipher();
    Some(match (cipher.algorithm, cipher.mode, cipher.key_len) {
        (Algorithm::Aes, Mode::Aead, _) => "AES-GCM with 16 octet ICV [RFC4106]",
        (Algorithm::Aes, Mode::Cbc, _) => "AES-CBC [RFC3602]",
        (Algorithm::Aes, Mode::Ctr, _) => "AES-CTR [RFC3686]",
        (Algorithm::ChaCha20, ..) => CHACHA20,
        (Algorithm::TripleDes, ..) => "TripleDES-CBC [RFC2451]",
        (Algorithm::Des, ..) => "DES-CBC [RFC2405]",
        (Algorithm::Cast5, ..) => "CAST5-CBC [RFC2144]",
        (Algorithm::Blowfish, _, 16) => "BLOWFISH-CBC [RFC2451]",
        (Algorithm::Twofish, _, 16 | 32) => "TWOFISH-CBC",
        _ => return None,
    })
}

fn get_ike_cipher_name(suite: Suite) -> Option<String> {
    let (cipher, bits) = (suite.cipher(), 8 * suite.cipher().key_len);
    Some(match (cipher.algorithm, cipher.mode) {
        (Algorithm::Aes, Mode::Aead) => format!("AES-GCM-{bits} with 16 octet ICV [RFC5282]"),
        (Algorithm::Aes, Mode::Cbc) => format!("AES-CBC-{bits} [RFC3602]"),
        (Algorithm::Aes, Mode::Ctr) => format!("AES-CTR-{bits} [RFC5930]"),
        (Algorithm::TripleDes, _) => "3DES [RFC2451]".into(),
        _ => return None,
    })
}

/// Returns the algorithm's name in the ESP table and in the IKE table.
fn get_mac_names(suite: Suite) -> Option<[&'static str; 2]> {
    Some(match suite.integrity().map(|mac| (mac.hash, 8 * mac.tag_len)) {
        None => ["NULL", "NONE [RFC4306]"],
        Some((Hash::Md5, 96)) => ["HMAC-MD5-96 [RFC2403]", "HMAC_MD5_96 [RFC2403]"],
        Some((Hash::Sha1, 96)) => ["HMAC-SHA-1-96 [RFC2404]", "HMAC_SHA1_96 [RFC2404]"],
        Some((Hash::Sha256, 96)) => [
            "HMAC-SHA-256-96 [draft-ietf-ipsec-ciph-sha-256-00]",
            "HMAC_SHA2_256_96 [draft-ietf-ipsec-ciph-sha-256-00]",
        ],
        Some((Hash::Sha256, 128)) => ["HMAC-SHA-256-128 [RFC4868]", "HMAC_SHA2_256_128 [RFC4868]"],
        Some((Hash::Sha384, 192)) => ["HMAC-SHA-384-192 [RFC4868]", "HMAC_SHA2_384_192 [RFC4868]"],
        Some((Hash::Sha512, 256)) => ["HMAC-SHA-512-256 [RFC4868]", "HMAC_SHA2_512_256 [RFC4868]"],
        Some(_) => return None,
    })
}

fn hex(key: &[u8]) -> Zeroizing<String> {
    hex::encode(key).into()
}
