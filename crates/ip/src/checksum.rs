//! The Internet checksum (RFC 1071).

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64, u32x16};

use crate::{read_be16, write_be16};

const BLOCK_LEN: usize = 64;

/// A one's-complement sum that is not yet folded to 16 bits. Words are added in native byte order, which yields the
/// same checksum bytes (RFC 1071 section 2).
#[derive(Clone, Copy, Default)]
pub struct PartialChecksum(u64);

impl PartialChecksum {
    /// Sums `bytes`.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::default().add_bytes(bytes)
    }

    /// Adds `bytes`. Only the last slice added may have an odd length.
    #[inline]
    pub fn add_bytes(self, bytes: &[u8]) -> Self {
        let (even, odd) = bytes.split_at(bytes.len() & !1);
        let even = if even.len() < BLOCK_LEN {
            sum_short(even)
        } else {
            dispatch!(Level::new(), simd => sum_long(simd, even))
        };
        Self(self.0 + even).add_word(odd.first().map_or(0, |&byte| u16::from(byte) << 8))
    }

    /// Adds one 16-bit `word`.
    #[inline]
    pub fn add_word(self, word: u16) -> Self {
        Self(self.0 + u64::from(word.to_be()))
    }

    /// Subtracts the word at `offset` in `bytes`, which must have been added before.
    #[inline]
    pub fn subtract_word_at(self, bytes: &[u8], offset: usize) -> Self {
        self.add_word(!read_be16(bytes, offset))
    }

    /// Returns the sum folded to 16 bits, not inverted.
    #[inline]
    pub fn fold(self) -> u16 {
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        u16::from_be((half.wrapping_add(half.rotate_left(16)) >> 16) as u16)
    }

    /// Returns the value for a checksum field.
    #[inline]
    pub fn finish(self) -> u16 {
        !self.fold()
    }

    /// Whether the checksum is correct, given that the summed bytes include the checksum field.
    #[inline]
    pub fn is_valid(self) -> bool {
        self.finish() == 0
    }
}

/// Incrementally updates the checksum at `offset` after the sum of the modified words changed from `old` to `new` (RFC
/// 1624). An incorrect checksum remains incorrect.
pub fn update_checksum(packet: &mut [u8], offset: usize, old: u16, new: u16) {
    let sum = PartialChecksum::default().subtract_word_at(packet, offset).add_word(!old).add_word(new);
    write_be16(packet, offset, sum.finish());
}

/// Computes and writes the checksum of the IPv4 `header`.
#[inline]
pub fn write_ipv4_checksum(header: &mut [u8]) {
    write_be16(header, 10, 0);
    write_be16(header, 10, PartialChecksum::from_bytes(header).finish());
}

#[inline]
fn sum_short(even: &[u8]) -> u64 {
    let (words, half) = even.as_chunks::<4>();
    let half = half.first_chunk().map_or(0, |half| u16::from_ne_bytes(*half));
    words.iter().fold(half.into(), |sum, word| sum + u64::from(u32::from_ne_bytes(*word)))
}

/// Sums 32-bit lanes with wraparound, and separately their high halves, from which the carries are recovered. This
/// costs three vector instructions per load. No lane overflows within the maximum length of an IP packet.
#[inline(always)]
fn sum_long<S: Simd>(simd: S, even: &[u8]) -> u64 {
    const KEEP_LAST: [[u8; BLOCK_LEN]; 2] = [[0; BLOCK_LEN], [0xff; BLOCK_LEN]];
    let (blocks, remainder) = even.as_chunks::<BLOCK_LEN>();
    // The remainder is loaded as the last `BLOCK_LEN` bytes, with the bytes that `blocks` covers masked out.
    let last = u8x64::from_slice(simd, &even[even.len() - BLOCK_LEN..]);
    let mask = u8x64::from_slice(simd, &KEEP_LAST.as_flattened()[remainder.len()..][..BLOCK_LEN]);
    let mut wrapped: u32x16<S> = (last & mask).bitcast();
    let mut high = wrapped >> 16;
    for block in blocks {
        let lanes: u32x16<S> = u8x64::from_slice(simd, block).bitcast();
        wrapped += lanes;
        high += lanes >> 16;
    }
    (wrapped - (high << 16) + high).as_slice().iter().sum::<u32>().into()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn sum_matches_rfc_1071_example() {
        assert_eq!(PartialChecksum::from_bytes(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]).fold(), 0xddf2);
    }

    #[test]
    fn sum_matches_scalar_reference_at_every_length() {
        let mut random = vec![0; 65535];
        StdRng::seed_from_u64(1071).fill_bytes(&mut random);
        for bytes in [random, vec![0xff; 65535]] {
            for len in (1..300).chain([65535]) {
                let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
                let total: u64 = bytes[..len].chunks(2).map(word).sum();
                assert_eq!(
                    u64::from(PartialChecksum::from_bytes(&bytes[..len]).fold()),
                    (total - 1) % 0xffff + 1,
                    "{len} bytes"
                );
            }
        }
    }
}
