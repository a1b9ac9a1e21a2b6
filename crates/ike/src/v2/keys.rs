//! Key derivation (RFC 7296 sections 2.13 to 2.18, RFC 9370 sections 2.2.2 and 2.2.4).

use sprat_crypto::{Hash, Keys, Secret, Suite};

use crate::negotiation::proposal::IkeSuite;
use crate::types::{IkeSpi, Pair};

pub type Nonces = Pair<Vec<u8>>;

pub struct IkeKeys {
    pub derivation: Derivation,
    pub protection: Pair<Keys>,
    pub identity: Pair<Secret>,
}

/// SK_d, from which the keys of Child SAs and of the next IKE SA are derived.
pub struct Derivation {
    prf: Hash,
    key: Secret,
}

/// The shared secrets of the key exchanges for one SA. Each is empty if its exchange did not take place.
#[derive(Default)]
pub struct SharedSecrets {
    pub first: Secret,
    pub additional: Secret,
}

impl Nonces {
    /// Of two exchanges that collided, the one with the lowest nonce is redundant (section 2.8.1).
    pub fn get_lowest(&self) -> Vec<u8> {
        (&self.initiator).min(&self.responder).clone()
    }

    fn concatenate(&self) -> Vec<u8> {
        [&self.initiator[..], &self.responder].concat()
    }
}

impl IkeKeys {
    /// `parent` is the SK_d that these keys replace, at a rekey or after IKE_INTERMEDIATE.
    pub fn derive(
        suite: IkeSuite,
        parent: Option<&Derivation>,
        shared: &SharedSecrets,
        nonces: &Nonces,
        spis: Pair<IkeSpi>,
    ) -> Self {
        let nonces = nonces.concatenate();
        let seed = match parent {
            Some(parent) => parent.prf.hmac(&parent.key, &[&shared.first, &nonces, &shared.additional]),
            None => suite.prf.hmac(&nonces, &[&shared.first]),
        };
        let (prf_len, mac_len) = (suite.prf.output_len(), suite.protection.integrity_key_len());
        let cipher_len = suite.protection.cipher().keying_len();
        let [d, ai, ar, ei, er, pi, pr] = expand_keys(
            suite.prf,
            &seed,
            &[&nonces, &spis.initiator.to_be_bytes(), &spis.responder.to_be_bytes()],
            [prf_len, mac_len, mac_len, cipher_len, cipher_len, prf_len, prf_len],
        );
        Self {
            derivation: Derivation { prf: suite.prf, key: d },
            protection: make_key_pair([ei, ai, er, ar]),
            identity: Pair { initiator: pi, responder: pr },
        }
    }
}

impl Derivation {
    /// Returns the keys with which each peer sends.
    pub fn derive_child_keys(&self, suite: Suite, shared: &SharedSecrets, nonces: &Nonces) -> Pair<Keys> {
        let (cipher_len, mac_len) = (suite.cipher().keying_len(), suite.integrity_key_len());
        let seed: [&[u8]; 3] = [&shared.first, &nonces.concatenate(), &shared.additional];
        make_key_pair(expand_keys(self.prf, &self.key, &seed, [cipher_len, mac_len, cipher_len, mac_len]))
    }
}

impl From<Secret> for SharedSecrets {
    fn from(first: Secret) -> Self {
        Self { first, ..Self::default() }
    }
}

fn make_key_pair([ei, ai, er, ar]: [Secret; 4]) -> Pair<Keys> {
    Pair { initiator: Keys { encryption: ei, integrity: ai }, responder: Keys { encryption: er, integrity: ar } }
}

/// Computes prf+, and splits its output into keys of the lengths `lens`.
fn expand_keys<const N: usize>(prf: Hash, key: &[u8], seed: &[&[u8]], lens: [usize; N]) -> [Secret; N] {
    let mut block = Secret::default();
    let mut stream = (1..=u8::MAX).flat_map(|counter| {
        block = prf.hmac(key, &[&[&block[..]], seed, &[&[counter]]].concat());
        let block = block.clone();
        (0..block.len()).map(move |index| block[index])
    });
    lens.map(|len| {
        // Allocated at its final size, so that no reallocation leaves a copy of the key.
        let mut bytes = Vec::with_capacity(len);
        bytes.extend(stream.by_ref().take(len));
        bytes.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// RFC 9370 has no test vectors, so the expected keys are computed with another library's HMAC and HKDF.
    #[test]
    fn hybrid_keys_follow_the_formulas_of_rfc_9370() {
        use aws_lc_rs::{hkdf, hmac};
        struct Len(usize);
        impl hkdf::KeyType for Len {
            fn len(&self) -> usize {
                self.0
            }
        }
        let prf = |key: &[u8], data: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data).as_ref().to_vec();
        let prf_plus = |key: &[u8], seed: &[u8], len| {
            let (key, mut bytes) = (hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, key), vec![0; len]);
            key.expand(&[seed], Len(len)).unwrap().fill(&mut bytes).unwrap();
            bytes
        };
        let protection = "aes128gcm16".parse::<crate::EspProposal>().unwrap().suites()[0];
        let suite = IkeSuite { protection, prf: Hash::Sha256, group: &crate::negotiation::group::GROUPS[0], kem: None };
        let nonces = &Pair { initiator: b"Ni".to_vec(), responder: b"Nr".to_vec() };
        let derive = |parent, shared: &SharedSecrets, seed: Vec<u8>| {
            let keys =
                IkeKeys::derive(suite, parent, shared, nonces, Pair { initiator: IkeSpi(1), responder: IkeSpi(2) });
            let IkeKeys { derivation, protection: Pair { initiator, responder }, identity } = keys;
            let all = [
                &derivation.key,
                &initiator.encryption,
                &responder.encryption,
                &identity.initiator,
                &identity.responder,
            ];
            let expected = prf_plus(&seed, b"NiNr\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02", 3 * 32 + 2 * 20);
            assert_eq!(all.map(|key| key.to_vec()).concat(), expected);
            derivation
        };
        let secret = |text: &str| Secret::from(text.as_bytes());
        let first = derive(None, &secret("SK0").into(), prf(b"NiNr", b"SK0"));
        let second = derive(Some(&first), &secret("SK1").into(), prf(&first.key, b"SK1NiNr"));
        let both = &SharedSecrets { first: secret("SK0"), additional: secret("SK1") };
        derive(Some(&second), both, prf(&second.key, b"SK0NiNrSK1"));
        let Pair { initiator, responder } = second.derive_child_keys(protection, both, nonces);
        assert_eq!([&*initiator.encryption, &responder.encryption].concat(), prf_plus(&second.key, b"SK0NiNrSK1", 40));
    }

    /// prf+ is the same function as HKDF-Expand.
    #[test]
    fn expansion_matches_rfc_5869() {
        let key = hex::decode("077709362c2e32df0ddc3f0dc47bba6390b6c73bb50f9c3122ec844ad7c2b3e5").unwrap();
        let seed = hex::decode("f0f1f2f3f4f5f6f7f8f9").unwrap();
        let keys =
            expand_keys(Hash::Sha256, &key, &[&seed[..3], &seed[3..]], [20, 0, 22]).map(|key| hex::encode(&*key));
        assert_eq!(
            keys,
            ["3cb25f25faacd57a90434f64d0362f2a2d2d0a90", "", "cf1a5a4c5db02d56ecc4c5bf34007208d5b887185865"]
        );
    }
}
