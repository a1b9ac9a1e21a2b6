//! MD5 (RFC 1321).

use fearless_simd::prelude::*;
use seq_macro::seq;
use sprat_crypto::Hash;

use super::algorithm::{HashKernel, choose, rotate_left};
use super::constants::{MD5_SHA1_INITIAL_STATE, SINES};

pub struct Md5;

const ROTATIONS: [[u32; 4]; 4] = [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]];

impl HashKernel for Md5 {
    type Word = u32;

    const HASH: Hash = Hash::Md5;
    const BIG_ENDIAN: bool = false;
    const INITIAL: [u32; 8] = MD5_SHA1_INITIAL_STATE;
    const STATE_WORDS: usize = 4;

    #[inline]
    fn compress_single([a, b, c, d, ..]: &mut [u32; 8], blocks: &[u8]) {
        let mut state = [*a, *b, *c, *d];
        md5::block_api::compress(&mut state, blocks.as_chunks().0);
        [*a, *b, *c, *d] = state;
    }

    #[inline(always)]
    fn run_rounds<S: Simd, const N: usize>(
        mut states: [[S::u32s; 8]; N],
        blocks: &mut [[S::u32s; 16]; N],
    ) -> [[S::u32s; 8]; N] {
        // The compiler would add a known constant last, which puts it on the critical path.
        let sines = std::hint::black_box(&SINES);
        seq!(STEP in 0..64 {
            for way in 0..N {
                run_step::<S, STEP>(&mut states[way], &blocks[way], sines);
            }
        });
        states
    }
}

#[inline(always)]
fn run_step<S: Simd, const STEP: usize>([a, b, c, d, ..]: &mut [S::u32s; 8], block: &[S::u32s; 16], sines: &[u32; 64]) {
    let (mixed, word) = match STEP / 16 {
        0 => (choose(*b, *c, *d), STEP),
        1 => (choose(*d, *b, *c), 5 * STEP + 1),
        2 => (*c ^ *d ^ *b, 3 * STEP + 5),
        _ => (*c ^ (*b | !*d), 7 * STEP),
    };
    let sum = *a + block[word % 16] + sines[STEP] + mixed;
    [*a, *b, *c, *d] = [*d, *b + rotate_left(sum, ROTATIONS[STEP / 16][STEP % 4]), *b, *c];
}
