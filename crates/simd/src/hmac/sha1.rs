//! SHA-1 (FIPS 180-4 section 6.1).

use fearless_simd::prelude::*;
use seq_macro::seq;
use sprat_crypto::Hash;

use super::algorithm::{HashKernel, choose, majority, rotate_left};
use super::constants::MD5_SHA1_INITIAL_STATE;

pub struct Sha1;

static CONSTANTS: [u32; 4] = [0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6];

impl HashKernel for Sha1 {
    type Word = u32;

    const HASH: Hash = Hash::Sha1;
    const BIG_ENDIAN: bool = true;
    const INITIAL: [u32; 8] = MD5_SHA1_INITIAL_STATE;
    const STATE_WORDS: usize = 5;

    #[inline]
    fn compress_single(state: &mut [u32; 8], blocks: &[u8]) {
        sha1::block_api::compress(state.first_chunk_mut().expect("five of eight"), blocks.as_chunks().0);
    }

    #[inline(always)]
    fn run_rounds<S: Simd, const N: usize>(
        mut states: [[S::u32s; 8]; N],
        blocks: &mut [[S::u32s; 16]; N],
    ) -> [[S::u32s; 8]; N] {
        // As in MD5, this keeps the constants' addition off the critical path.
        let constants = std::hint::black_box(&CONSTANTS);
        seq!(STEP in 0..80 {
            for way in 0..N {
                run_step::<S, STEP>(&mut states[way], &mut blocks[way], constants);
            }
        });
        states
    }
}

#[inline(always)]
fn run_step<S: Simd, const STEP: usize>(
    [a, b, c, d, e, ..]: &mut [S::u32s; 8],
    words: &mut [S::u32s; 16],
    constants: &[u32; 4],
) {
    if STEP >= 16 {
        let earlier = words[STEP % 16] ^ words[(STEP + 2) % 16] ^ words[(STEP + 8) % 16] ^ words[(STEP + 13) % 16];
        words[STEP % 16] = rotate_left(earlier, 1);
    }
    let mixed = match STEP / 20 {
        0 => choose(*b, *c, *d),
        2 => majority(*b, *c, *d),
        _ => *b ^ *c ^ *d,
    };
    let sum = *e + constants[STEP / 20] + words[STEP % 16] + mixed + rotate_left(*a, 5);
    [*a, *b, *c, *d, *e] = [sum, *a, rotate_left(*b, 30), *c, *d];
}
