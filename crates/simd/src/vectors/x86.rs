//! AVX-512 and AVX2.

use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, kernel, u8x16, u8x32, u8x64, u16x16, u16x32};

use super::{AesRounds, Vectors, single_block_aes_items};

/// A value proves that the CPU has AES-NI.
#[derive(Clone, Copy)]
pub struct AesNi(Avx2);

impl Vectors for Avx512 {
    type Aes = Self;

    fn name(self) -> &'static str {
        "avx512"
    }

    fn aes(self) -> Option<Self> {
        Some(self)
    }

    #[inline(always)]
    fn lookup(self, table: &[u8; 64], indices: u8x64<Self>) -> u8x64<Self> {
        u8x64::load_array_ref(self, table).swizzle_dyn(indices)
    }

    #[inline(always)]
    fn multiply_high(self, a: u16x32<Self>, b: u16x32<Self>) -> u16x32<Self> {
        kernel!(
            #[inline(always)]
            fn high(simd: Avx512, a: __m512i, b: __m512i) -> __m512i {
                _mm512_mulhi_epu16(a, b)
            }
        );
        high(self, a.into(), b.into()).simd_into(self)
    }

    #[inline(always)]
    fn merge(self, mask: u8, set: u8x64<Self>, clear: u8x64<Self>) -> u8x64<Self> {
        kernel!(
            #[inline(always)]
            fn select(simd: Avx512, set: __m512i, clear: __m512i, mask: __m512i) -> __m512i {
                _mm512_ternarylogic_epi32::<0xe4>(set, clear, mask)
            }
        );
        select(self, set.into(), clear.into(), u8x64::splat(self, mask).into()).simd_into(self)
    }
}

impl Vectors for Avx2 {
    type Aes = AesNi;

    fn name(self) -> &'static str {
        "avx2"
    }

    fn aes(self) -> Option<AesNi> {
        is_x86_feature_detected!("aes").then_some(AesNi(self))
    }

    /// `vpshufb` indexes 16 entries, and returns zero for a negative index. Each quarter of the table therefore XORs in
    /// its difference from the previous quarter, for the indices at or above its start.
    #[inline(always)]
    fn lookup(self, table: &[u8; 64], indices: u8x32<Self>) -> u8x32<Self> {
        kernel!(
            #[inline(always)]
            fn shuffle(simd: Avx2, table: __m256i, indices: __m256i) -> __m256i {
                _mm256_shuffle_epi8(table, indices)
            }
        );
        let (mut found, mut before) = (u8x32::splat(self, 0), u8x32::splat(self, 0));
        for quarter in 0..4 {
            let entries = u8x32::block_splat(u8x16::from_slice(self, &table[16 * quarter..][..16]));
            let part = shuffle(self, (entries ^ before).into(), (indices - 16 * quarter as u8).into());
            found ^= u8x32::simd_from(self, part);
            before = entries;
        }
        found
    }

    #[inline(always)]
    fn multiply_high(self, a: u16x16<Self>, b: u16x16<Self>) -> u16x16<Self> {
        kernel!(
            #[inline(always)]
            fn high(simd: Avx2, a: __m256i, b: __m256i) -> __m256i {
                _mm256_mulhi_epu16(a, b)
            }
        );
        high(self, a.into(), b.into()).simd_into(self)
    }
}

impl AesRounds for Avx512 {
    type Simd = Self;
    type Vector = u8x64<Self>;
    type Narrow = AesNi;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline(always)]
    fn narrow(self) -> AesNi {
        AesNi(self.level().as_avx2().expect("AVX-512 includes AVX2"))
    }

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        Simd::vectorize(self, work)
    }

    #[inline(always)]
    fn encrypt<const LAST: bool>(self, state: u8x64<Self>, key: u8x64<Self>) -> u8x64<Self> {
        kernel!(
            #[inline(always)]
            fn round<const LAST: bool>(simd: Avx512, state: __m512i, key: __m512i) -> __m512i {
                if LAST { _mm512_aesenclast_epi128(state, key) } else { _mm512_aesenc_epi128(state, key) }
            }
        );
        round::<LAST>(self, state.into(), key.into()).simd_into(self)
    }

    #[inline(always)]
    fn decrypt<const LAST: bool>(self, state: u8x64<Self>, key: u8x64<Self>) -> u8x64<Self> {
        kernel!(
            #[inline(always)]
            fn round<const LAST: bool>(simd: Avx512, state: __m512i, key: __m512i) -> __m512i {
                if LAST { _mm512_aesdeclast_epi128(state, key) } else { _mm512_aesdec_epi128(state, key) }
            }
        );
        round::<LAST>(self, state.into(), key.into()).simd_into(self)
    }
}

#[expect(unsafe_code)]
impl AesRounds for AesNi {
    single_block_aes_items!(Avx2, "aes,avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave");

    #[inline(always)]
    fn encrypt<const LAST: bool>(self, state: u8x16<Avx2>, key: u8x16<Avx2>) -> u8x16<Avx2> {
        let (state, key) = (state.into(), key.into());
        // SAFETY: `self` proves AES-NI.
        unsafe { if LAST { _mm_aesenclast_si128(state, key) } else { _mm_aesenc_si128(state, key) } }.simd_into(self.0)
    }

    #[inline(always)]
    fn decrypt<const LAST: bool>(self, state: u8x16<Avx2>, key: u8x16<Avx2>) -> u8x16<Avx2> {
        let (state, key) = (state.into(), key.into());
        // SAFETY: `self` proves AES-NI.
        unsafe { if LAST { _mm_aesdeclast_si128(state, key) } else { _mm_aesdec_si128(state, key) } }.simd_into(self.0)
    }
}
