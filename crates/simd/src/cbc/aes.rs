//! AES (FIPS 197) on the CPU's AES instructions. A round has a latency of several cycles, so blocks are interleaved.

use fearless_simd::prelude::*;
use fearless_simd::u8x16;
use sprat_crypto::Secret;

use super::kernel::{Kernel, Row, SinglePacketFn};
use crate::schedule::iter_lanes;
use crate::vectors::{self, AesRounds};

#[derive(Clone, Copy)]
pub struct Aes<R>(pub R);

const BLOCK_LEN: usize = 16;
/// The number of interleaved vectors.
const WAYS: usize = 8;

impl<R: AesRounds> Kernel for Aes<R> {
    const LANES: usize = WAYS * R::Vector::LEN / BLOCK_LEN;
    const BLOCK_LEN: usize = BLOCK_LEN;
    const KEY_LEN: usize = BLOCK_LEN;
    const MAX_KEYS: usize = 15;
    const ENCRYPT_SINGLE: Option<SinglePacketFn<Self>> =
        Some(|aes, keys, chain| encrypt_single(aes.0.narrow(), keys, chain));
    const DECRYPT_SINGLE: Option<(usize, SinglePacketFn<Self>)> =
        Some((usize::MAX, |aes, keys, chain| decrypt_single(aes.0, keys, chain)));

    type Blocks = [R::Vector; WAYS];
    type Keys = [R::Vector; WAYS];

    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn create_zero_keys(self) -> Self::Keys {
        [R::Vector::splat(self.0.simd(), 0); WAYS]
    }

    #[inline(always)]
    fn set_keys(self, keys: &mut Self::Keys, lanes: u64, key: &[u8]) {
        let per_vector = Self::LANES / WAYS;
        if lanes.count_ones() as usize == Self::LANES {
            *keys = [broadcast_block(self.0, key); WAYS];
            return;
        }
        for lane in iter_lanes(lanes) {
            let vector = keys[lane / per_vector].as_mut_slice();
            vector[lane % per_vector * BLOCK_LEN..][..BLOCK_LEN].copy_from_slice(key);
        }
    }

    #[inline(always)]
    fn load(self, row: &Row) -> Self::Blocks {
        vectors::load(self.0.simd(), &row.0)
    }

    #[inline(always)]
    fn store(self, blocks: Self::Blocks, row: &mut Row) {
        vectors::store(blocks, &mut row.0);
    }

    #[inline(always)]
    fn xor(self, a: Self::Blocks, b: &Self::Blocks) -> Self::Blocks {
        vectors::xor(a, b)
    }

    #[inline(always)]
    fn run_rounds(self, keys: &[Self::Keys], blocks: Self::Blocks) -> Self::Blocks {
        run_rounds::<R, WAYS, true>(
            self.0,
            keys.len() - 1,
            #[inline(always)]
            |round, way| keys[round][way],
            blocks,
        )
    }
}

#[inline(always)]
fn run_rounds<R: AesRounds, const N: usize, const ENCRYPT: bool>(
    aes: R,
    count: usize,
    key: impl Fn(usize, usize) -> R::Vector,
    mut blocks: [R::Vector; N],
) -> [R::Vector; N] {
    #[inline(always)]
    fn round<R: AesRounds, const ENCRYPT: bool, const LAST: bool>(aes: R, block: &mut R::Vector, key: R::Vector) {
        *block = if ENCRYPT { aes.encrypt::<LAST>(*block, key) } else { aes.decrypt::<LAST>(*block, key) };
    }
    assert!(count >= 10);
    for (way, block) in blocks.iter_mut().enumerate() {
        *block ^= key(0, way);
    }
    // The rounds that all key sizes share are a separate range, so that the compiler unrolls them.
    for range in [1..10, 10..count] {
        for index in range {
            for (way, block) in blocks.iter_mut().enumerate() {
                round::<R, ENCRYPT, false>(aes, block, key(index, way));
            }
        }
    }
    for (way, block) in blocks.iter_mut().enumerate() {
        round::<R, ENCRYPT, true>(aes, block, key(count, way));
    }
    blocks
}

#[inline(always)]
fn run_rounds_with_one_key<R: AesRounds, const N: usize, const ENCRYPT: bool>(
    aes: R,
    keys: &[u8],
    blocks: [R::Vector; N],
) -> [R::Vector; N] {
    let (keys, _) = keys.as_chunks::<BLOCK_LEN>();
    run_rounds::<R, N, ENCRYPT>(
        aes,
        keys.len() - 1,
        #[inline(always)]
        |round, _| broadcast_block(aes, &keys[round]),
        blocks,
    )
}

#[inline(always)]
fn broadcast_block<R: AesRounds>(aes: R, block: &[u8]) -> R::Vector {
    R::Vector::block_splat(u8x16::from_slice(aes.simd(), block))
}

/// Encrypts one packet. `aes` must have vectors of one block.
fn encrypt_single<R: AesRounds>(aes: R, keys: &[u8], chain: &mut [u8]) {
    aes.vectorize(
        #[inline(always)]
        || {
            let (iv, body) = chain.split_at_mut(BLOCK_LEN);
            let mut last = [broadcast_block(aes, iv)];
            for block in body.as_chunks_mut::<BLOCK_LEN>().0 {
                last = run_rounds_with_one_key::<R, 1, true>(aes, keys, [broadcast_block(aes, block) ^ last[0]]);
                vectors::store(last, block);
            }
        },
    );
}

fn decrypt_single<R: AesRounds>(aes: R, keys: &[u8], chain: &mut [u8]) {
    aes.vectorize(
        #[inline(always)]
        || {
            let chain = decrypt_from_end::<R, WAYS>(aes, keys, chain);
            let chain = decrypt_from_end::<R, 1>(aes, keys, chain);
            decrypt_from_end::<R::Narrow, 1>(aes.narrow(), keys, chain);
        },
    );
}

/// Decrypts from the end, so that the preceding block is still ciphertext. Returns the prefix that is too short for `N`
/// vectors.
#[inline(always)]
fn decrypt_from_end<'a, R: AesRounds, const N: usize>(aes: R, keys: &[u8], mut chain: &'a mut [u8]) -> &'a mut [u8] {
    while let Some(start) = chain.len().checked_sub(BLOCK_LEN + N * R::Vector::LEN) {
        let part = &mut chain[start..];
        let plain = run_rounds_with_one_key::<R, N, false>(aes, keys, vectors::load(aes.simd(), &part[BLOCK_LEN..]));
        vectors::store(vectors::xor(plain, &vectors::load(aes.simd(), part)), &mut part[BLOCK_LEN..]);
        chain = &mut chain[..start + BLOCK_LEN];
    }
    chain
}

/// Computes the round keys for encryption (section 5.2) and for the equivalent inverse cipher (section 5.3.5).
pub fn expand<R: AesRounds>(aes: R, key: &[u8]) -> [Secret; 2] {
    let (key_words, count) = (key.len() / 4, key.len() / 4 + 6);
    let zero = R::Vector::splat(aes.simd(), 0);
    // With four equal columns, ShiftRows has no effect, so a final round applies only the S-box.
    let substitute = |word: u32| {
        let columns = broadcast_block(aes, [word.to_le_bytes(); 4].as_flattened());
        u32::from_le_bytes(*aes.encrypt::<true>(columns, zero).as_slice().first_chunk().expect("a block is longer"))
    };
    let mut encryption_keys = vec![0; (count + 1) * BLOCK_LEN];
    encryption_keys[..key.len()].copy_from_slice(key);
    let (words, _) = encryption_keys.as_chunks_mut();
    let mut constant = 1;
    for index in key_words..words.len() {
        let mut word = u32::from_le_bytes(words[index - 1]);
        if index % key_words == 0 {
            word = substitute(word.rotate_right(8)) ^ constant;
            constant = (constant << 1) ^ ((constant >> 7) * 0x11b);
        } else if key_words == 8 && index % key_words == 4 {
            word = substitute(word);
        }
        words[index] = (word ^ u32::from_le_bytes(words[index - key_words])).to_le_bytes();
    }

    let mut decryption_keys = Vec::with_capacity(encryption_keys.len());
    for (round, key) in encryption_keys.rchunks(BLOCK_LEN).enumerate() {
        let mut key = broadcast_block(aes, key);
        if round % count != 0 {
            // All steps except InvMixColumns cancel out.
            key = aes.decrypt::<false>(aes.encrypt::<true>(key, zero), zero);
        }
        decryption_keys.extend(&key.as_slice()[..BLOCK_LEN]);
    }
    [encryption_keys.into(), decryption_keys.into()]
}
