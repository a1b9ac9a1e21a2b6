//! HMAC (RFC 2104) on many packets at once.

mod algorithm;
mod constants;
mod lanes;
mod md5;
mod passes;
mod sha1;
mod sha2;

use std::ops::Range;

use sprat_crypto::{Hash, Suite};
use zeroize::Zeroizing;

use self::md5::Md5;
use self::passes::{Hmac, HmacDriver};
use self::sha1::Sha1;
use self::sha2::{Sha256, Sha384, Sha512};
use crate::instructions::with_vectors;
use crate::{InstructionSet, MinBatchSize};

/// An HMAC key, as precomputed hash states.
pub struct HmacKey {
    hash: Hash,
    /// The hash states after the inner and the outer key block.
    states: Zeroizing<[[u64; 8]; 2]>,
}

/// The HMAC operation on one packet.
pub struct HmacJob<'a> {
    key: &'a HmacKey,
    /// The range of the authenticated bytes in the buffer.
    pub bytes: Range<usize>,
    suffix: Option<u32>,
    /// The computed tag, truncated to the size of this array.
    pub tag: [u8; Suite::MAX_TAG_LEN],
}

/// The HMAC kernels, with the scratch space of one thread.
pub struct HmacKernels {
    /// In the order of [`Hash`].
    by_hash: [Box<dyn Hmac>; 5],
}

impl HmacKey {
    /// Precomputes the states for `key`, which must be no longer than the hash's block, as in ESP.
    pub fn new(hash: Hash, key: &[u8]) -> Self {
        let states = match hash {
            Hash::Md5 => passes::compute_key_states::<Md5>(key),
            Hash::Sha1 => passes::compute_key_states::<Sha1>(key),
            Hash::Sha256 => passes::compute_key_states::<Sha256>(key),
            Hash::Sha384 => passes::compute_key_states::<Sha384>(key),
            Hash::Sha512 => passes::compute_key_states::<Sha512>(key),
        };
        Self { hash, states }
    }

    /// The key's hash function.
    pub fn hash(&self) -> Hash {
        self.hash
    }
}

impl<'a> HmacJob<'a> {
    /// Describes the HMAC of `bytes`, followed by `suffix` in big-endian order if there is one.
    #[inline]
    pub fn new(key: &'a HmacKey, bytes: Range<usize>, suffix: Option<u32>) -> Self {
        Self { key, bytes, suffix, tag: [0; _] }
    }
}

impl HmacKernels {
    /// Creates the kernels for `instructions`. An MD5 round is so short that two interleaved vectors take little longer
    /// than one.
    pub fn new(instructions: InstructionSet, min_batch_size: MinBatchSize) -> Self {
        let by_hash = with_vectors!(instructions, simd => [
            HmacDriver::<_, Md5, 2>::boxed(simd, min_batch_size),
            HmacDriver::<_, Sha1, 1>::boxed(simd, min_batch_size),
            HmacDriver::<_, Sha256, 1>::boxed(simd, min_batch_size),
            HmacDriver::<_, Sha384, 1>::boxed(simd, min_batch_size),
            HmacDriver::<_, Sha512, 1>::boxed(simd, min_batch_size),
        ]);
        Self { by_hash }
    }

    /// Computes the tags of at most [`MAX_JOBS`](crate::MAX_JOBS) messages. Adjacent messages with the same hash share
    /// lanes.
    pub fn run(&mut self, buffer: &[u8], messages: &mut [HmacJob<'_>]) {
        for messages in messages.chunk_by_mut(|a, b| a.key.hash == b.key.hash) {
            self.by_hash[messages[0].key.hash as usize].run(buffer, messages);
        }
    }
}
