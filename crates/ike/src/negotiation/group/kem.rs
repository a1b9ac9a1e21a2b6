//! ML-KEM (FIPS 203), as the additional key exchange of RFC 9370.

use aws_lc_rs::kem::{Algorithm, DecapsulationKey, EncapsulationKey, ML_KEM_768, ML_KEM_1024};
use sprat_crypto::Secret;

use super::PublicValue;

#[derive(Debug)]
pub struct Kem {
    pub name: &'static str,
    pub keyword: &'static str,
    pub id: u16,
    algorithm: &'static Algorithm,
    ciphertext_len: usize,
}

/// The initiator's decapsulation key for one exchange.
pub struct KemShare {
    kem: &'static Kem,
    key: DecapsulationKey,
}

pub static KEMS: [Kem; 2] = [
    Kem { name: "mlkem768", keyword: "ke1_mlkem768", id: 36, algorithm: &ML_KEM_768, ciphertext_len: 1088 },
    Kem { name: "mlkem1024", keyword: "ke1_mlkem1024", id: 37, algorithm: &ML_KEM_1024, ciphertext_len: 1568 },
];

impl Kem {
    /// Returns a new decapsulation key and its encapsulation key.
    pub fn generate_share(&'static self) -> (KemShare, PublicValue) {
        let key = DecapsulationKey::generate(self.algorithm).expect("ML-KEM makes a key from any random bytes");
        let public = key.encapsulation_key().and_then(|public| public.key_bytes()).expect("the key was just made");
        (KemShare { kem: self, key }, self.make_public_value(public.as_ref()))
    }

    /// Returns the ciphertext and the shared secret, or `None` unless `peer_value` is a valid key for this KEM.
    pub fn encapsulate(&self, peer_value: Option<(u16, &[u8])>) -> Option<(PublicValue, Secret)> {
        let key = EncapsulationKey::new(self.algorithm, self.select_value(peer_value)?).ok()?;
        let (ciphertext, shared) = key.encapsulate().ok()?;
        Some((self.make_public_value(ciphertext.as_ref()), shared.as_ref().into()))
    }

    fn make_public_value(&self, value: &[u8]) -> PublicValue {
        PublicValue { group: self.id, value: value.into() }
    }

    fn select_value<'a>(&self, peer_value: Option<(u16, &'a [u8])>) -> Option<&'a [u8]> {
        peer_value.filter(|(method, _)| *method == self.id).map(|(_, value)| value)
    }
}

impl KemShare {
    pub fn agree(&self, peer_value: Option<(u16, &[u8])>) -> Option<Secret> {
        let ciphertext = self.kem.select_value(peer_value).filter(|value| value.len() == self.kem.ciphertext_len)?;
        Some(self.key.decapsulate(ciphertext.into()).ok()?.as_ref().into())
    }
}

impl PartialEq for Kem {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kem_peers_agree_and_reject_invalid_values() {
        for (kem, key_len) in KEMS.iter().zip([1184, 1568]) {
            let (share, public) = kem.generate_share();
            let (ciphertext, shared) = kem.encapsulate(Some((public.group, &public.value))).unwrap();
            assert_eq!(*share.agree(Some((ciphertext.group, &ciphertext.value))).unwrap(), *shared);

            assert!(kem.encapsulate(Some((kem.id, &vec![0; key_len]))).is_some());
            assert!(kem.encapsulate(Some((kem.id, &vec![0; key_len - 1]))).is_none());
            // FIPS 203 section 7.2: no coefficient reaches the modulus.
            assert!(kem.encapsulate(Some((kem.id, &vec![0xff; key_len]))).is_none());
            assert!(share.agree(Some((kem.id, &vec![0; kem.ciphertext_len + 1]))).is_none());
        }
    }
}
