//! HMAC over each hash.

use hmac::{Hmac, KeyInit, Mac};

use crate::algorithm::Hash;
use crate::secret::Secret;

pub(super) trait KeyedMac: Send + Sync {
    /// Fills `tag` with the first bytes of the MAC.
    fn sign(&self, input: &[&[u8]], tag: &mut [u8]);
    fn verify(&self, input: &[&[u8]], tag: &[u8]) -> bool;
}

impl Hash {
    /// Computes the HMAC of the concatenation of `parts`, under a key of any length.
    pub fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Secret {
        let mut output = vec![0; self.output_len()];
        keyed(self, key).sign(parts, &mut output);
        output.into()
    }
}

pub(super) fn keyed(hash: Hash, key: &[u8]) -> Box<dyn KeyedMac> {
    fn boxed<M: KeyedMac + KeyInit + 'static>(key: &[u8]) -> Box<dyn KeyedMac> {
        Box::new(M::new_from_slice(key).expect("HMAC takes keys of any length"))
    }
    match hash {
        Hash::Md5 => boxed::<Hmac<md5::Md5>>(key),
        Hash::Sha1 => boxed::<Hmac<sha1::Sha1>>(key),
        Hash::Sha256 => boxed::<Hmac<sha2::Sha256>>(key),
        Hash::Sha384 => boxed::<Hmac<sha2::Sha384>>(key),
        Hash::Sha512 => boxed::<Hmac<sha2::Sha512>>(key),
    }
}

impl<M: Mac + Clone + Send + Sync> KeyedMac for M {
    fn sign(&self, input: &[&[u8]], tag: &mut [u8]) {
        tag.copy_from_slice(&update_clone(self, input).finalize().as_bytes()[..tag.len()]);
    }

    fn verify(&self, input: &[&[u8]], tag: &[u8]) -> bool {
        update_clone(self, input).verify_truncated_left(tag).is_ok()
    }
}

fn update_clone<M: Mac + Clone>(keyed: &M, input: &[&[u8]]) -> M {
    let mut mac = keyed.clone();
    for part in input {
        mac.update(part);
    }
    mac
}
