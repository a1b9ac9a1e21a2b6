//! Key exchange groups, and their public values as IKE carries them (RFC 5903, RFC 8031).

mod kem;
mod modp;
mod primes;

use std::fmt;

use aws_lc_rs::agreement::{self, Algorithm, ECDH_P256, ECDH_P384, PrivateKey, UnparsedPublicKey, X25519};
use rand::Rng;
use rand::rngs::StdRng;
use sprat_crypto::Secret;
use zeroize::Zeroizing;

pub use self::kem::{KEMS, Kem, KemShare};
use self::modp::Modp;

pub struct Group {
    pub keyword: &'static str,
    pub id: u16,
    method: GroupMethod,
}

/// The local private and public values of one key exchange.
pub struct KeyShare {
    pub group: &'static Group,
    private: PrivateValue,
    public: Vec<u8>,
}

/// The value that one peer sends in a key exchange.
pub struct PublicValue {
    /// The transform ID of the group or KEM.
    pub group: u16,
    pub value: Vec<u8>,
}

enum GroupMethod {
    /// `prefix` is the bytes that precede IKE's encoding of a point in the library's encoding.
    Curve {
        algorithm: &'static Algorithm,
        scalar_len: usize,
        prefix: &'static [u8],
    },
    Modp(Modp),
}

enum PrivateValue {
    Curve { key: PrivateKey, prefix: &'static [u8] },
    Modp { group: &'static Modp, exponent: Secret },
}

const UNCOMPRESSED_POINT: &[u8] = &[4];

/// In order of preference. Each exponent length is the larger estimate of RFC 3526 section 8.
#[rustfmt::skip]
pub static GROUPS: [Group; 8] = [
    Group { keyword: "x25519", id: 31, method: GroupMethod::Curve { algorithm: &X25519, scalar_len: 32, prefix: &[] } },
    Group { keyword: "ecp256", id: 19, method: GroupMethod::nist(&ECDH_P256, 32) },
    Group { keyword: "ecp384", id: 20, method: GroupMethod::nist(&ECDH_P384, 48) },
    Group { keyword: "modp2048", id: 14, method: GroupMethod::Modp(Modp::new(primes::MODP_2048, 320)) },
    Group { keyword: "modp3072", id: 15, method: GroupMethod::Modp(Modp::new(primes::MODP_3072, 448)) },
    Group { keyword: "modp4096", id: 16, method: GroupMethod::Modp(Modp::new(primes::MODP_4096, 512)) },
    Group { keyword: "modp1536", id: 5, method: GroupMethod::Modp(Modp::new(primes::MODP_1536, 256)) },
    Group { keyword: "modp1024", id: 2, method: GroupMethod::Modp(Modp::new(primes::MODP_1024, 256)) },
];

impl Group {
    pub fn from_keyword(word: &str) -> Option<&'static Self> {
        let word = if word == "curve25519" { "x25519" } else { word };
        GROUPS.iter().find(|group| group.keyword == word)
    }

    pub fn is_legacy(&self) -> bool {
        matches!(&self.method, GroupMethod::Modp(modp) if modp.bits() < 2048)
    }

    /// Roughly how many X25519 exchanges take as long as one in this group.
    pub fn estimate_cost(&self) -> u32 {
        match &self.method {
            GroupMethod::Curve { scalar_len: ..=32, .. } => 1,
            GroupMethod::Curve { .. } => 5,
            GroupMethod::Modp(modp) => modp.bits().div_ceil(1024).pow(3),
        }
    }

    pub fn generate_share(&'static self, rng: &mut StdRng) -> KeyShare {
        let mut private = Zeroizing::new(match &self.method {
            GroupMethod::Curve { scalar_len, .. } => vec![0; *scalar_len],
            GroupMethod::Modp(modp) => vec![0; modp.exponent_len()],
        });
        // A scalar that exceeds the curve's order is generated again.
        loop {
            rng.fill_bytes(&mut private);
            if let Some(share) = self.make_share(&private) {
                return share;
            }
        }
    }

    fn make_share(&'static self, private: &[u8]) -> Option<KeyShare> {
        let (public, private) = match &self.method {
            GroupMethod::Curve { algorithm, prefix, .. } => {
                let key = PrivateKey::from_private_key(algorithm, private).ok()?;
                let public = key.compute_public_key().ok()?.as_ref().strip_prefix(*prefix)?.to_vec();
                (public, PrivateValue::Curve { key, prefix })
            }
            GroupMethod::Modp(group) => {
                (group.compute_public_value(private), PrivateValue::Modp { group, exponent: private.into() })
            }
        };
        Some(KeyShare { group: self, private, public })
    }
}

impl KeyShare {
    pub fn to_public_value(&self) -> PublicValue {
        PublicValue { group: self.group.id, value: self.public.clone() }
    }

    /// Returns the shared secret, or `None` unless `peer_value` is the ID and a valid value of this share's group.
    pub fn agree(&self, peer_value: Option<(u16, &[u8])>) -> Option<Secret> {
        let (group, value) = peer_value?;
        if group != self.group.id || value.len() != self.public.len() {
            return None;
        }
        match &self.private {
            // The library rejects points that are not on the curve, and X25519's all-zero result.
            PrivateValue::Curve { key, prefix } => {
                let point = UnparsedPublicKey::new(key.algorithm(), [prefix, value].concat());
                agreement::agree(key, point, (), |shared| Ok(shared.into())).ok()
            }
            PrivateValue::Modp { group, exponent } => group.agree(exponent, value),
        }
    }
}

impl GroupMethod {
    const fn nist(algorithm: &'static Algorithm, scalar_len: usize) -> Self {
        Self::Curve { algorithm, scalar_len, prefix: UNCOMPRESSED_POINT }
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.keyword)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn agree(share: &KeyShare, value: Vec<u8>) -> Option<String> {
        share.agree(Some((share.group.id, &value))).map(|shared| hex::encode(&*shared))
    }

    fn assert_known_answer(keyword: &str, private: &str, peer: &str, shared: &str) {
        let share = Group::from_keyword(keyword).unwrap().make_share(&hex::decode(private).unwrap()).unwrap();
        assert_eq!(agree(&share, hex::decode(peer).unwrap()).unwrap(), shared);
    }

    #[test]
    fn p256_matches_rfc_5903() {
        assert_known_answer(
            "ecp256",
            "c88f01f510d9ac3f70a292daa2316de544e9aab8afe84049c62a9c57862d1433",
            "d12dfb5289c8d4f81208b70270398c342296970a0bccb74c736fc7554494bf63\
             56fbf3ca366cc23e8157854c13c58d6aac23f046ada30f8353e74f33039872ab",
            "d6840f6b42f6edafd13116e0e12565202fef8e9ece7dce03812464d04b9442de",
        );
    }

    #[test]
    fn x25519_matches_rfc_7748() {
        assert_known_answer(
            "x25519",
            "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a",
            "de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f",
            "4a5d9d5ba4ce2de1728e3bf480350f25e07e21c947d19e3376f09b3c1e161742",
        );
    }

    #[test]
    fn every_group_agrees_and_rejects_degenerate_values() {
        let mut rng = StdRng::seed_from_u64(1);
        for group in &GROUPS {
            let (local_share, peer_share) = (group.generate_share(&mut rng), group.generate_share(&mut rng));
            assert_eq!(
                agree(&local_share, peer_share.public.clone()).unwrap(),
                agree(&peer_share, local_share.public.clone()).unwrap()
            );
            assert_eq!(agree(&local_share, vec![0; local_share.public.len()]), None, "{group:?}");
            assert_eq!(agree(&local_share, peer_share.public[1..].to_vec()), None, "{group:?}");
        }
    }

    #[test]
    fn modp_rejects_boundary_values() {
        let share = Group::from_keyword("modp1024").unwrap().generate_share(&mut StdRng::seed_from_u64(1));
        for (mut value, last) in
            [(vec![0; 128], 1), (hex::decode(primes::MODP_1024).unwrap(), 0xfe), (vec![0xff; 128], 0xff)]
        {
            value[127] = last;
            assert_eq!(agree(&share, value), None);
        }
    }
}
