//! Detects the CPU's vector instruction sets.

use std::str::FromStr;

use fearless_simd::Level;

/// A vector instruction set. A value proves that the CPU supports it.
#[derive(Clone, Copy, Debug)]
pub enum InstructionSet {
    /// AVX-512 with VBMI and VAES, as on Ice Lake, Zen 4 and later.
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    /// AVX2.
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    /// NEON.
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

/// Evaluates `$body` with `$simd` bound to the instruction set's token type.
macro_rules! with_vectors {
    ($instructions:expr, $simd:ident => $body:expr) => {
        match $instructions {
            #[cfg(target_arch = "x86_64")]
            $crate::InstructionSet::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::InstructionSet::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::InstructionSet::Neon($simd) => $body,
        }
    };
}
pub(crate) use with_vectors;

impl InstructionSet {
    /// Lists the sets that this CPU supports, fastest first.
    pub fn list_available() -> impl Iterator<Item = Self> {
        let level = Level::new();
        let sets: [Option<Self>; _] = [
            #[cfg(target_arch = "x86_64")]
            level.as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            level.as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            level.as_neon().map(Self::Neon),
        ];
        sets.into_iter().flatten()
    }

    /// The set's name, as `SPRAT_SIMD` accepts it.
    pub fn name(self) -> &'static str {
        with_vectors!(self, simd => crate::vectors::Vectors::name(simd))
    }
}

impl FromStr for InstructionSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::list_available().find(|set| set.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let names: Vec<_> = Self::list_available().map(Self::name).collect();
            format!("{text:?} is not among this CPU's vector instruction sets, {names:?}")
        })
    }
}
