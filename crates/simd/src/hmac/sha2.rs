//! SHA-256, SHA-384 and SHA-512 (FIPS 180-4 sections 6.2 to 6.5).

use fearless_simd::prelude::*;
use seq_macro::seq;
use sprat_crypto::Hash;

use super::algorithm::{HashKernel, choose, majority, rotate_left};
use super::constants::{CUBE_ROOTS, SQUARE_ROOTS, high_halves};

pub struct Sha256;
pub struct Sha512Family<const IS_384: bool>;
pub type Sha384 = Sha512Family<true>;
pub type Sha512 = Sha512Family<false>;

/// The right rotations of the functions Σ0, Σ1, σ0 and σ1. The last value of each σ is a shift.
type Sigmas = [[u32; 3]; 4];

impl HashKernel for Sha256 {
    type Word = u32;

    const HASH: Hash = Hash::Sha256;
    const BIG_ENDIAN: bool = true;
    const INITIAL: [u32; 8] = high_halves(&SQUARE_ROOTS);
    const STATE_WORDS: usize = 8;

    #[inline]
    fn compress_single(state: &mut [u32; 8], blocks: &[u8]) {
        sha2::block_api::compress256(state, blocks.as_chunks().0);
    }

    #[inline(always)]
    fn run_rounds<S: Simd, const N: usize>(
        states: [[S::u32s; 8]; N],
        blocks: &mut [[S::u32s; 16]; N],
    ) -> [[S::u32s; 8]; N] {
        const CONSTANTS: [u32; 64] = high_halves(&CUBE_ROOTS);
        run_rounds([[2, 13, 22], [6, 11, 25], [7, 18, 3], [17, 19, 10]], &CONSTANTS, states, blocks)
    }
}

impl<const IS_384: bool> HashKernel for Sha512Family<IS_384> {
    type Word = u64;

    const HASH: Hash = if IS_384 { Hash::Sha384 } else { Hash::Sha512 };
    const BIG_ENDIAN: bool = true;
    const INITIAL: [u64; 8] = SQUARE_ROOTS.as_chunks().0[IS_384 as usize];
    const STATE_WORDS: usize = 8;

    #[inline]
    fn compress_single(state: &mut [u64; 8], blocks: &[u8]) {
        sha2::block_api::compress512(state, blocks.as_chunks().0);
    }

    #[inline(always)]
    fn run_rounds<S: Simd, const N: usize>(
        states: [[S::u64s; 8]; N],
        blocks: &mut [[S::u64s; 16]; N],
    ) -> [[S::u64s; 8]; N] {
        run_rounds([[28, 34, 39], [14, 18, 41], [1, 8, 7], [19, 61, 6]], &CUBE_ROOTS, states, blocks)
    }
}

#[inline(always)]
fn run_rounds<S: Simd, V: SimdInt<S>, const N: usize>(
    sigmas: Sigmas,
    constants: &[V::Element],
    mut states: [[V; 8]; N],
    blocks: &mut [[V; 16]; N],
) -> [[V; 8]; N] {
    let (last, others) = constants.as_chunks::<16>().0.split_last().expect("there are rounds");
    for constants in others {
        seq!(STEP in 0..16 {
            for way in 0..N {
                run_step(sigmas, &mut states[way], blocks[way][STEP] + constants[STEP]);
                update_schedule::<S, V, STEP>(sigmas, &mut blocks[way]);
            }
        });
    }
    seq!(STEP in 0..16 {
        for way in 0..N {
            run_step(sigmas, &mut states[way], blocks[way][STEP] + last[STEP]);
        }
    });
    states
}

#[inline(always)]
fn run_step<S: Simd, V: SimdInt<S>>([of_a, of_e, ..]: Sigmas, state: &mut [V; 8], word: V) {
    let [a, b, c, d, e, f, g, h] = *state;
    let sum = h + word + choose(e, f, g) + (xor_two_rotations(e, of_e) ^ rotate_right(e, of_e[2]));
    *state =
        [sum + majority(a, b, c) + (xor_two_rotations(a, of_a) ^ rotate_right(a, of_a[2])), a, b, c, d + sum, e, f, g];
}

/// Replaces a word of the message schedule with the word for 16 steps later.
#[inline(always)]
fn update_schedule<S: Simd, V: SimdInt<S>, const STEP: usize>([_, _, of_old, of_new]: Sigmas, words: &mut [V; 16]) {
    let (old, new) = (words[(STEP + 1) % 16], words[(STEP + 14) % 16]);
    words[STEP] += (xor_two_rotations(old, of_old) ^ (old >> of_old[2]))
        + words[(STEP + 9) % 16]
        + (xor_two_rotations(new, of_new) ^ (new >> of_new[2]));
}

#[inline(always)]
fn xor_two_rotations<S: Simd, V: SimdInt<S>>(words: V, [first, second, _]: [u32; 3]) -> V {
    rotate_right(words, first) ^ rotate_right(words, second)
}

#[inline(always)]
fn rotate_right<S: Simd, V: SimdInt<S>>(words: V, bits: u32) -> V {
    rotate_left(words, 8 * size_of::<V::Element>() as u32 - bits)
}
