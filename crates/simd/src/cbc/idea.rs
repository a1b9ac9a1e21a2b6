//! IDEA (Lai, 1992) on 16-bit lanes, without a branch for the zero that represents 65,536.

use fearless_simd::prelude::*;
use sprat_crypto::Secret;
use zeroize::Zeroizing;

use super::kernel::{Kernel, Row, SinglePacketFn};
use crate::vectors::{self, Vectors};

#[derive(Clone, Copy)]
pub struct Idea<S>(pub S);

const KEYS: usize = 52;
/// The number of interleaved vectors, which hides the latency of the dependent multiplications.
const WAYS: usize = 2;

/// IDEA's three group operations, on a word or on a vector of words.
trait GroupOperations: Copy {
    type Word: Copy + std::ops::BitXor<Output = Self::Word>;

    fn add(self, a: Self::Word, b: Self::Word) -> Self::Word;
    /// Multiplies modulo 65,537.
    fn multiply(self, word: Self::Word, key: Self::Word) -> Self::Word;
}

#[derive(Clone, Copy)]
struct Scalar;

/// 65,536 is congruent to -1, so a product is its low half minus its high half, plus one after a borrow. The halves are
/// equal only if a factor is 0, which also represents -1: the product is then one minus the other factor.
impl<S: Vectors> GroupOperations for Idea<S> {
    type Word = S::u16s;

    #[inline(always)]
    fn add(self, a: S::u16s, b: S::u16s) -> S::u16s {
        a + b
    }

    #[inline(always)]
    fn multiply(self, word: S::u16s, key: S::u16s) -> S::u16s {
        let (low, high) = (word * key, self.0.multiply_high(word, key));
        let difference = low - high;
        low.simd_eq(high)
            .select(S::u16s::splat(self.0, 1) - key - word, low.simd_lt(high).select(difference + 1, difference))
    }
}

/// The same operations, with comparisons done arithmetically, so that the compiler emits no branch.
impl GroupOperations for Scalar {
    type Word = u16;

    #[inline(always)]
    fn add(self, a: u16, b: u16) -> u16 {
        a.wrapping_add(b)
    }

    #[inline(always)]
    fn multiply(self, word: u16, key: u16) -> u16 {
        let widened = |word: u16| u64::from(word.wrapping_sub(1)) + 1;
        let product = widened(word).wrapping_mul(widened(key));
        let (low, high) = (product & 0xffff, product >> 16);
        low.wrapping_sub(high).wrapping_add((low < high).into()) as u16
    }
}

#[inline(always)]
fn run_rounds<G: GroupOperations, const N: usize>(
    groups: G,
    keys: &[[G::Word; N]; KEYS],
    mut blocks: [[G::Word; 4]; N],
) -> [[G::Word; 4]; N] {
    #[inline(always)]
    fn apply_key_layer<G: GroupOperations, const N: usize>(
        groups: G,
        [a, b, c, d]: [G::Word; 4],
        keys: &[[G::Word; N]],
        way: usize,
    ) -> [G::Word; 4] {
        [
            groups.multiply(a, keys[0][way]),
            groups.add(b, keys[1][way]),
            groups.add(c, keys[2][way]),
            groups.multiply(d, keys[3][way]),
        ]
    }
    let (full, last) = keys.as_chunks::<6>();
    for keys in full {
        for (way, block) in blocks.iter_mut().enumerate() {
            let [a, b, c, d] = apply_key_layer(groups, *block, keys, way);
            let first = groups.multiply(a ^ c, keys[4][way]);
            let second = groups.multiply(groups.add(b ^ d, first), keys[5][way]);
            let sum = groups.add(first, second);
            *block = [a ^ second, c ^ second, b ^ sum, d ^ sum];
        }
    }
    for (way, block) in blocks.iter_mut().enumerate() {
        let [a, b, c, d] = *block;
        *block = apply_key_layer(groups, [a, c, b, d], last, way);
    }
    blocks
}

impl<S: Vectors> Kernel for Idea<S> {
    const LANES: usize = WAYS * S::u16s::LEN;
    const BLOCK_LEN: usize = 8;
    const KEY_LEN: usize = 2;
    const MAX_KEYS: usize = KEYS;
    const ENCRYPT_SINGLE: Option<SinglePacketFn<Self>> = Some(|_, keys, chain| process_single::<true>(keys, chain));
    const DECRYPT_SINGLE: Option<(usize, SinglePacketFn<Self>)> =
        Some((4, |_, keys, chain| process_single::<false>(keys, chain)));

    type Blocks = [[S::u16s; 4]; WAYS];
    type Keys = [S::u16s; WAYS];

    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn create_zero_keys(self) -> Self::Keys {
        [S::u16s::splat(self.0, 0); WAYS]
    }

    #[inline(always)]
    fn set_keys(self, keys: &mut Self::Keys, lanes: u64, key: &[u8]) {
        let key = S::u16s::splat(self.0, u16::from_ne_bytes([key[0], key[1]]));
        for (way, keys) in keys.iter_mut().enumerate() {
            *keys = S::mask16s::from_bitmask(self.0, lanes >> (way * S::u16s::LEN)).select(key, *keys);
        }
    }

    #[inline(always)]
    fn load(self, row: &Row) -> Self::Blocks {
        let mut blocks = [[S::u16s::splat(self.0, 0); 4]; WAYS];
        for (way, block) in blocks.iter_mut().enumerate() {
            *block = swap_bytes(vectors::to_fields(vectors::load(self.0, &row.0[way * 4 * S::u8s::LEN..])));
        }
        blocks
    }

    #[inline(always)]
    fn store(self, blocks: Self::Blocks, row: &mut Row) {
        for (way, block) in blocks.iter().enumerate() {
            vectors::store(vectors::to_records(swap_bytes(*block)), &mut row.0[way * 4 * S::u8s::LEN..]);
        }
    }

    #[inline(always)]
    fn xor(self, mut a: Self::Blocks, b: &Self::Blocks) -> Self::Blocks {
        for way in 0..WAYS {
            a[way] = vectors::xor(a[way], &b[way]);
        }
        a
    }

    #[inline(always)]
    fn run_rounds(self, keys: &[Self::Keys], blocks: Self::Blocks) -> Self::Blocks {
        run_rounds(self, keys.first_chunk().expect("every key has as many"), blocks)
    }
}

#[inline(always)]
fn swap_bytes<S: Simd, V: SimdInt<S>>([a, b, c, d]: [V; 4]) -> [V; 4] {
    [a.swap_bytes(), b.swap_bytes(), c.swap_bytes(), d.swap_bytes()]
}

fn process_single<const ENCRYPT: bool>(keys: &[u8], chain: &mut [u8]) {
    let keys: &[[u8; 2]; KEYS] = keys.as_chunks().0.first_chunk().expect("every key has as many");
    let keys = Zeroizing::new(keys.map(|key| [u16::from_ne_bytes(key)]));
    let (blocks, _) = chain.as_chunks_mut::<2>().0.as_chunks_mut::<4>();
    let mut last = blocks[0].map(u16::from_be_bytes);
    for block in &mut blocks[1..] {
        let input = block.map(u16::from_be_bytes);
        let [mixed] = run_rounds(Scalar, &keys, [if ENCRYPT { vectors::xor(input, &last) } else { input }]);
        *block = if ENCRYPT { mixed } else { vectors::xor(mixed, &last) }.map(u16::to_be_bytes);
        last = if ENCRYPT { mixed } else { input };
    }
}

pub fn expand(key: &[u8]) -> [Secret; 2] {
    let key = Zeroizing::new(u128::from_be_bytes(key.try_into().expect("the length was checked")));
    let forward = |index: usize| (key.rotate_left((25 * (index / 8) + 16 * (index % 8 + 1)) as u32)) as u16;
    // Decryption inverts the rounds in reverse order. All but the outermost have their two additive keys swapped.
    let backward = |index: usize| {
        let (round, key_index) = (index / 6, index % 6);
        let inverted_round_start = 6 * (8 - round);
        match key_index {
            0 | 3 => invert(forward(inverted_round_start + key_index)),
            1 | 2 => {
                forward(inverted_round_start + if round % 8 == 0 { key_index } else { 3 - key_index }).wrapping_neg()
            }
            _ => forward(inverted_round_start - 6 + key_index),
        }
    };
    let collect_keys = |key: &dyn Fn(usize) -> u16| {
        let mut bytes = Vec::with_capacity(2 * KEYS);
        for index in 0..KEYS {
            bytes.extend(key(index).to_ne_bytes());
        }
        bytes.into()
    };
    [collect_keys(&forward), collect_keys(&backward)]
}

/// Computes the multiplicative inverse as the 65,535th power (Fermat). Euclid's algorithm would branch on the key.
fn invert(word: u16) -> u16 {
    (1..16).fold(word, |power, _| Scalar.multiply(Scalar.multiply(power, power), word))
}
