//! The interface of a hash kernel. Every hash has blocks of 16 words and a state of at most eight.

use fearless_simd::prelude::*;
use sprat_crypto::Hash;
use zeroize::DefaultIsZeroes;

pub trait HashKernel: Send + 'static {
    type Word: Word;

    const HASH: Hash;
    const BIG_ENDIAN: bool;
    const INITIAL: [Self::Word; 8];
    const STATE_WORDS: usize;
    const BLOCK_LEN: usize = 16 * size_of::<Self::Word>();

    /// Compresses whole blocks of one message with RustCrypto, which uses the CPU's SHA instructions if it has them.
    fn compress_single(state: &mut [Self::Word; 8], blocks: &[u8]);

    /// Runs the rounds on one block in each lane of `N` vectors. The caller adds the result to the state.
    fn run_rounds<S: Simd, const N: usize>(
        states: [[Vector<S, Self>; 8]; N],
        blocks: &mut [[Vector<S, Self>; 16]; N],
    ) -> [[Vector<S, Self>; 8]; N];
}

pub type Vector<S, A> = <<A as HashKernel>::Word as Word>::Vector<S>;

pub trait Word: SimdIntElement + DefaultIsZeroes + Into<u64> + Send {
    type Vector<S: Simd>: SimdInt<S, Element = Self>;

    fn truncate(word: u64) -> Self;
}

impl Word for u32 {
    type Vector<S: Simd> = S::u32s;

    fn truncate(word: u64) -> Self {
        word as Self
    }
}

impl Word for u64 {
    type Vector<S: Simd> = S::u64s;

    fn truncate(word: u64) -> Self {
        word
    }
}

#[inline(always)]
pub fn rotate_left<S: Simd, V: SimdInt<S>>(words: V, bits: u32) -> V {
    (words << bits) | (words >> (8 * size_of::<V::Element>() as u32 - bits))
}

/// Selects each bit from `set` where `selector` is 1, and from `clear` where it is 0.
#[inline(always)]
pub fn choose<S: Simd, V: SimdInt<S>>(selector: V, set: V, clear: V) -> V {
    ((set ^ clear) & selector) ^ clear
}

#[inline(always)]
pub fn majority<S: Simd, V: SimdInt<S>>(a: V, b: V, c: V) -> V {
    choose(b ^ c, a, b)
}
