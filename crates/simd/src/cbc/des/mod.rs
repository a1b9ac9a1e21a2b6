//! DES and 3DES (FIPS 46-3), byte-sliced.
//!
//! A half block is stored expanded, in eight vectors: byte `n` of vector `s` holds the six input bits of S-box `s` for
//! lane `n`. One table lookup then evaluates that S-box in every lane, and [`wiring`] routes the results to the next
//! round.

mod keys;
mod standard;
mod wiring;

use fearless_simd::prelude::*;
use seq_macro::seq;

pub use self::keys::expand;
use self::wiring::{FEEDS, PAIRS, WIRING};
use super::kernel::{Kernel, Row, SinglePacketFn};
use crate::vectors::{self, Vectors};

#[derive(Clone, Copy)]
pub struct Des<S>(pub S);

type Half<S> = [<S as Simd>::u8s; 8];

impl<S: Vectors> Kernel for Des<S> {
    const LANES: usize = S::u8s::LEN;
    const BLOCK_LEN: usize = 8;
    const KEY_LEN: usize = 1;
    const MAX_KEYS: usize = 3 * keys::KEYS_PER_PASS * 8;
    // Every faster single-block implementation has memory addresses that depend on the key.
    const ENCRYPT_SINGLE: Option<SinglePacketFn<Self>> = None;
    const DECRYPT_SINGLE: Option<(usize, SinglePacketFn<Self>)> = None;

    /// The halves after the initial permutation, which cancels with the final one between passes and along a chain.
    type Blocks = [Half<S>; 2];
    type Keys = S::u8s;

    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        self.0.vectorize(work)
    }

    #[inline(always)]
    fn create_zero_keys(self) -> S::u8s {
        S::u8s::splat(self.0, 0)
    }

    #[inline(always)]
    fn set_keys(self, keys: &mut S::u8s, lanes: u64, key: &[u8]) {
        *keys = S::mask8s::from_bitmask(self.0, lanes).select(S::u8s::splat(self.0, key[0]), *keys);
    }

    /// The initial permutation treats a block as an 8 by 8 bit matrix, and assigns its columns to the halves
    /// alternately.
    #[inline(always)]
    fn load(self, row: &Row) -> Self::Blocks {
        let columns = self.transpose(vectors::to_fields(vectors::load(self.0, &row.0)));
        let [l3, r3, l2, r2, l1, r1, l0, r0] = columns;
        [self.expand_half([l0, l1, l2, l3]), self.expand_half([r0, r1, r2, r3])]
    }

    #[inline(always)]
    fn store(self, [left, right]: Self::Blocks, row: &mut Row) {
        let ([l0, l1, l2, l3], [r0, r1, r2, r3]) = (self.contract_half(left), self.contract_half(right));
        vectors::store(vectors::to_records(self.transpose([l3, r3, l2, r2, l1, r1, l0, r0])), &mut row.0);
    }

    #[inline(always)]
    fn xor(self, [left, right]: Self::Blocks, other: &Self::Blocks) -> Self::Blocks {
        [vectors::xor(left, &other[0]), vectors::xor(right, &other[1])]
    }

    #[inline(always)]
    fn run_rounds(self, keys: &[S::u8s], [mut left, mut right]: Self::Blocks) -> Self::Blocks {
        for [first, keys @ .., last] in keys.as_chunks::<8>().0.as_chunks::<{ keys::KEYS_PER_PASS }>().0 {
            right = vectors::xor(right, first);
            for [even, odd] in keys.as_chunks().0 {
                self.round(&mut left, &right, even);
                self.round(&mut right, &left, odd);
            }
            (left, right) = (right, vectors::xor(left, last));
        }
        [left, right]
    }
}

#[expect(clippy::erasing_op, clippy::identity_op, reason = "`seq!` spells out the indices")]
impl<S: Vectors> Des<S> {
    /// `input` already includes this round's key, and `key` applies the next round's key to the result.
    #[inline(always)]
    fn round(self, half: &mut Half<S>, input: &Half<S>, key: &Half<S>) {
        let simd = self.0;
        let outputs = seq!(BOX in 0..8 { [#(simd.lookup(&WIRING.boxes[BOX], input[BOX]),)*] });
        let pairs = seq!(PAIR in 0..9 { [#(simd.merge(0x55, outputs[PAIRS[PAIR][0]], outputs[PAIRS[PAIR][1]]),)*] });
        seq!(BOX in 0..8 {
            let [low, middle, high] = FEEDS[BOX];
            half[BOX] ^= key[BOX] ^ simd.merge(0x0f, simd.merge(0x33, pairs[low], pairs[middle]), pairs[high]);
        });
    }

    /// Expands the four bytes of a half, most significant first. An S-box's input is a nibble and the bit on each side
    /// of it.
    #[inline(always)]
    fn expand_half(self, bytes: [S::u8s; 4]) -> Half<S> {
        let simd = self.0;
        let mut half = [bytes[0]; 8];
        seq!(BYTE in 0..4 {
            let (before, byte, after) = (bytes[(BYTE + 3) % 4], bytes[BYTE], bytes[(BYTE + 1) % 4]);
            let high = simd.merge(0x1f, shift_right::<S>(byte, 3), shift_left::<S>(before, 5));
            let low = simd.merge(0x01, shift_right::<S>(after, 7), shift_left::<S>(byte, 1));
            half[2 * BYTE] = simd.lookup(&WIRING.permuted[2 * BYTE], high & 0x3f);
            half[2 * BYTE + 1] = simd.lookup(&WIRING.permuted[2 * BYTE + 1], low & 0x3f);
        });
        half
    }

    #[inline(always)]
    fn contract_half(self, half: Half<S>) -> [S::u8s; 4] {
        let nibbles = seq!(BOX in 0..8 { [#(self.0.lookup(&WIRING.nibbles[BOX], half[BOX]),)*] });
        seq!(BYTE in 0..4 { [#(nibbles[2 * BYTE] | nibbles[2 * BYTE + 1],)*] })
    }

    /// Swaps bit `b` of vector `v` with bit `v` of vector `b`, in every lane.
    #[inline(always)]
    fn transpose(self, mut rows: [S::u8s; 8]) -> [S::u8s; 8] {
        seq!(LEVEL in 0..3 {
            let (distance, mask) = (1 << LEVEL, [0x55, 0x33, 0x0f][LEVEL]);
            for low in 0..8 {
                if low & distance == 0 {
                    let (a, b) = (rows[low], rows[low | distance]);
                    rows[low] = self.0.merge(mask, a, shift_left::<S>(b, distance as u32));
                    rows[low | distance] = self.0.merge(mask, shift_right::<S>(a, distance as u32), b);
                }
            }
        });
        rows
    }
}

// x86 has no byte shifts, so these shift in bits of the adjacent byte, which the callers mask off.

#[inline(always)]
fn shift_left<S: Simd>(bytes: S::u8s, by: u32) -> S::u8s {
    (S::u16s::from_bytes(bytes) << by).to_bytes()
}

#[inline(always)]
fn shift_right<S: Simd>(bytes: S::u8s, by: u32) -> S::u8s {
    (S::u16s::from_bytes(bytes) >> by).to_bytes()
}
