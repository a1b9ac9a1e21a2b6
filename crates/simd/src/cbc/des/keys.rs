//! The key schedule.
//!
//! Each half block is stored already XORed with the key of the round that will read it. A round XORs the difference
//! between two round keys along with its own result, which keeps the key off the critical path of the lookups.

use sprat_crypto::Secret;
use zeroize::Zeroizing;

use super::standard::{PC1, PC2, SHIFTS};
use super::wiring::permute_input;

/// The number of 8-byte keys for each DES pass: one XORed before the 16 rounds, one for each round, and one removed
/// after them.
pub const KEYS_PER_PASS: usize = 18;

/// Computes the encryption and decryption keys from an 8-byte DES key, or a 24-byte 3DES key, whose middle pass is
/// reversed.
pub fn expand(key: &[u8]) -> [Secret; 2] {
    let mut encryption_keys = Vec::with_capacity(key.len() * KEYS_PER_PASS);
    for (pass, key) in key.as_chunks().0.iter().enumerate() {
        // Two zero keys at each end represent the halves entering and leaving without a key.
        let mut keys = Zeroizing::new([0u64; 16 + 4]);
        fill_round_keys(u64::from_be_bytes(*key), &mut keys[2..18]);
        if pass == 1 {
            keys.reverse();
        }
        for window in keys.windows(3) {
            encryption_keys.extend((window[0] ^ window[2]).to_ne_bytes());
        }
    }
    let mut decryption_keys = encryption_keys.clone();
    decryption_keys.as_chunks_mut::<8>().0.reverse();
    [encryption_keys.into(), decryption_keys.into()]
}

fn fill_round_keys(key: u64, round_keys: &mut [u64]) {
    const HALF: u64 = (1 << 28) - 1;
    let mut halves = permute_bits(key, 64, &PC1);
    for (round_key, shift) in round_keys.iter_mut().zip(SHIFTS) {
        let rotated = |half: u64| (half << shift | half >> (28 - shift)) & HALF;
        halves = rotated(halves >> 28) << 28 | rotated(halves & HALF);
        let by_box =
            std::array::from_fn(|sbox| permute_input(sbox, permute_bits(halves, 56, &PC2[6 * sbox..][..6]) as u8));
        *round_key = u64::from_ne_bytes(by_box);
    }
}

fn permute_bits(bits: u64, width: u8, bit_numbers: &[u8]) -> u64 {
    bit_numbers.iter().fold(0, |picked, number| picked << 1 | bits >> (width - number) & 1)
}
