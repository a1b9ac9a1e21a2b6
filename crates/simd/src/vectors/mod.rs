//! The operations that the kernels need and `fearless_simd` lacks.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod x86;

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

pub trait Vectors: Simd {
    type Aes: AesRounds;

    fn name(self) -> &'static str;

    /// `None` if the CPU has no AES instructions.
    fn aes(self) -> Option<Self::Aes>;

    /// Looks up `indices`, which must be below 64. The table is held in registers, so no address depends on an index.
    fn lookup(self, table: &[u8; 64], indices: Self::u8s) -> Self::u8s;

    /// The high half of each product.
    fn multiply_high(self, a: Self::u16s, b: Self::u16s) -> Self::u16s;

    /// In each byte, selects the bits of `mask` from `set` and the others from `clear`.
    #[inline(always)]
    fn merge(self, mask: u8, set: Self::u8s, clear: Self::u8s) -> Self::u8s {
        ((set ^ clear) & mask) ^ clear
    }
}

/// The AES instructions, on vectors of one or more blocks. The round key is XORed last, as on x86.
pub trait AesRounds: Copy + Send + 'static {
    type Simd: Simd;
    type Vector: SimdInt<Self::Simd, Element = u8, Block = u8x16<Self::Simd>>;
    /// The same instructions on vectors of one block.
    type Narrow: AesRounds;

    fn simd(self) -> Self::Simd;
    fn narrow(self) -> Self::Narrow;
    /// Runs `work`, which must be inlined, with these instructions enabled.
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;
    fn encrypt<const LAST: bool>(self, state: Self::Vector, key: Self::Vector) -> Self::Vector;
    fn decrypt<const LAST: bool>(self, state: Self::Vector, key: Self::Vector) -> Self::Vector;
}

/// The items of [`AesRounds`] that are common to tokens with vectors of one block. The token must be a newtype of
/// `$simd`, and must prove that the CPU has all of `$features`.
macro_rules! single_block_aes_items {
    ($simd:ty, $features:tt) => {
        type Simd = $simd;
        type Vector = u8x16<$simd>;
        type Narrow = Self;

        #[inline(always)]
        fn simd(self) -> $simd {
            self.0
        }

        #[inline(always)]
        fn narrow(self) -> Self {
            self
        }

        #[inline(always)]
        fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn run_with_features<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `self` proves the AES instructions, and the token inside it proves the other features.
            unsafe { run_with_features(work) }
        }
    };
}
use single_block_aes_items;

/// Transposes `rows`, a sequence of records of `N` fields each, so that row `n` holds field `n` of every record. `N`
/// must be a power of two.
#[inline(always)]
pub fn to_fields<S: Simd, V: SimdBase<S>, const N: usize>(mut rows: [V; N]) -> [V; N] {
    for _ in 0..N.ilog2() {
        let before = rows;
        for pair in 0..N / 2 {
            (rows[pair], rows[pair + N / 2]) = before[2 * pair].deinterleave(before[2 * pair + 1]);
        }
    }
    rows
}

/// Inverts [`to_fields`].
#[inline(always)]
pub fn to_records<S: Simd, V: SimdBase<S>, const N: usize>(mut rows: [V; N]) -> [V; N] {
    for _ in 0..N.ilog2() {
        let before = rows;
        for pair in 0..N / 2 {
            (rows[2 * pair], rows[2 * pair + 1]) = before[pair].interleave(before[pair + N / 2]);
        }
    }
    rows
}

/// Loads the first `N` vectors of `bytes`.
#[inline(always)]
pub fn load<S: Simd, V: SimdBase<S>, const N: usize>(simd: S, bytes: &[u8]) -> [V; N] {
    let len = V::ByteVector::LEN;
    let mut vectors = [V::splat(simd, V::Element::default()); N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = V::from_bytes(V::ByteVector::from_slice(simd, &bytes[index * len..][..len]));
    }
    vectors
}

#[inline(always)]
pub fn store<S: Simd, V: SimdBase<S>, const N: usize>(vectors: [V; N], bytes: &mut [u8]) {
    let len = V::ByteVector::LEN;
    for (index, vector) in vectors.iter().enumerate() {
        vector.to_bytes().store_slice(&mut bytes[index * len..][..len]);
    }
}

#[inline(always)]
pub fn xor<V: Copy + std::ops::BitXorAssign, const N: usize>(mut vectors: [V; N], others: &[V; N]) -> [V; N] {
    for index in 0..N {
        vectors[index] ^= others[index];
    }
    vectors
}
