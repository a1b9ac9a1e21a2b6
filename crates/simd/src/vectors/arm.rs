//! NEON.

use std::arch::aarch64::*;

use fearless_simd::prelude::*;
use fearless_simd::{Neon, kernel, u8x16, u8x64, u16x8};

use super::{AesRounds, Vectors, single_block_aes_items};

/// A value proves that the CPU has the AES instructions.
#[derive(Clone, Copy)]
pub struct ArmAes(Neon);

impl Vectors for Neon {
    type Aes = ArmAes;

    fn name(self) -> &'static str {
        "neon"
    }

    fn aes(self) -> Option<ArmAes> {
        std::arch::is_aarch64_feature_detected!("aes").then_some(ArmAes(self))
    }

    #[inline(always)]
    fn lookup(self, table: &[u8; 64], indices: u8x16<Self>) -> u8x16<Self> {
        kernel!(
            #[inline(always)]
            fn tbl(simd: Neon, table: uint8x16x4_t, indices: uint8x16_t) -> uint8x16_t {
                vqtbl4q_u8(table, indices)
            }
        );
        tbl(self, u8x64::load_array_ref(self, table).into(), indices.into()).simd_into(self)
    }

    #[inline(always)]
    fn multiply_high(self, a: u16x8<Self>, b: u16x8<Self>) -> u16x8<Self> {
        kernel!(
            #[inline(always)]
            fn high(simd: Neon, a: uint16x8_t, b: uint16x8_t) -> uint16x8_t {
                let (first, second) = (vmull_u16(vget_low_u16(a), vget_low_u16(b)), vmull_high_u16(a, b));
                vuzp2q_u16(vreinterpretq_u16_u32(first), vreinterpretq_u16_u32(second))
            }
        );
        high(self, a.into(), b.into()).simd_into(self)
    }
}

/// These instructions XOR their key first. They are given a zero key, and the compiler folds the preceding XOR into
/// them.
#[expect(unsafe_code)]
impl AesRounds for ArmAes {
    single_block_aes_items!(Neon, "aes,neon");

    #[inline(always)]
    fn encrypt<const LAST: bool>(self, state: u8x16<Neon>, key: u8x16<Neon>) -> u8x16<Neon> {
        // SAFETY: `self` proves the AES instructions.
        let state = unsafe {
            let substituted = vaeseq_u8(state.into(), vdupq_n_u8(0));
            if LAST { substituted } else { vaesmcq_u8(substituted) }
        };
        key ^ u8x16::simd_from(self.0, state)
    }

    #[inline(always)]
    fn decrypt<const LAST: bool>(self, state: u8x16<Neon>, key: u8x16<Neon>) -> u8x16<Neon> {
        // SAFETY: `self` proves the AES instructions.
        let state = unsafe {
            let substituted = vaesdq_u8(state.into(), vdupq_n_u8(0));
            if LAST { substituted } else { vaesimcq_u8(substituted) }
        };
        key ^ u8x16::simd_from(self.0, state)
    }
}
