//! Key expansion.

use zeroize::Zeroizing;

use crate::Subkeys;
use crate::sbox::SBOX;

const STATE_WORDS: usize = 15;
/// The index of four S-box words that have no long run of equal bits.
const PATTERNS_INDEX: usize = 265;

pub fn expand(key: &[u8]) -> Zeroizing<Subkeys> {
    let mut state = Zeroizing::new([0; STATE_WORDS]);
    for (word, bytes) in state.iter_mut().zip(key.as_chunks().0) {
        *word = u32::from_le_bytes(*bytes);
    }
    state[key.len() / 4] = key.len() as u32 / 4;

    let mut subkeys = Zeroizing::new([0; 40]);
    for (pass, chunk) in subkeys.chunks_mut(10).enumerate() {
        let index_before = |n, distance| (n + STATE_WORDS - distance) % STATE_WORDS;
        for n in 0..STATE_WORDS {
            state[n] ^= (state[index_before(n, 7)] ^ state[index_before(n, 2)]).rotate_left(3) ^ (4 * n + pass) as u32;
        }
        for n in (0..STATE_WORDS).cycle().take(4 * STATE_WORDS) {
            state[n] = state[n].wrapping_add(SBOX[state[index_before(n, 1)] as usize % 512]).rotate_left(9);
        }
        for (n, subkey) in chunk.iter_mut().enumerate() {
            *subkey = state[4 * n % STATE_WORDS];
        }
    }
    for [addend, factor] in subkeys[4..36].as_chunks_mut().0 {
        let pattern = SBOX[PATTERNS_INDEX + *factor as usize % 4].rotate_left(*addend);
        *factor |= 3;
        *factor ^= pattern & compute_long_run_mask(*factor);
    }
    subkeys
}

/// Returns the mask of bits 2 to 30 that are inside a run of ten or more equal bits, excluding the ends of the run.
fn compute_long_run_mask(word: u32) -> u32 {
    let is_run = |shift: &u32| matches!(word >> shift & 0x3ff, 0 | 0x3ff);
    (0..=22).filter(is_run).fold(0, |mask, shift| mask | 0x1fe << shift) & !3
}
