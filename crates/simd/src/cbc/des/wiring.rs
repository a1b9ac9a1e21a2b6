//! The permutation P and the expansion E, implemented without shifts.
//!
//! Each S-box drives six input bits of the next round, and is driven by six S-boxes. Each of those 48 wires has a bit
//! position in a byte, the same at both of its ends, and the tables are built to match. An S-box's input is then six
//! outputs merged under masks. The outputs are first merged into nine pairs, which the S-boxes share, and an input
//! takes two positions from each of three pairs. A round therefore needs 25 merges and three masks.
//!
//! `PAIRS` and `FEEDS` were found with a SAT solver. The rest is derived from them, and fails to compile if they are
//! wrong.

use super::standard::{BOXES, P};

/// The S-boxes whose outputs are merged: the first supplies the even bit positions, and the second the odd ones.
pub const PAIRS: [[usize; 2]; 9] = [[0, 2], [1, 5], [2, 4], [3, 6], [4, 1], [5, 0], [6, 7], [7, 3], [7, 4]];

/// For each S-box, the pairs that supply positions 0 and 1 of its input, 2 and 3, and 4 and 5.
pub const FEEDS: [[usize; 3]; 8] =
    [[3, 8, 1], [2, 6, 5], [5, 4, 3], [4, 0, 6], [1, 0, 7], [0, 3, 8], [7, 1, 2], [3, 1, 0]];

pub const WIRING: Wiring = Wiring::new();

pub struct Wiring {
    /// For each S-box, maps its permuted input to its permuted output.
    pub boxes: [[u8; 64]; 8],
    /// For each S-box, maps its input in standard bit order to its permuted input.
    pub permuted: [[u8; 64]; 8],
    /// For each S-box, maps its permuted input to its four middle bits, at their position in a byte of the half block.
    pub nibbles: [[u8; 64]; 8],
}

/// The bit position of each S-box's input bits, most significant first.
const POSITIONS: [[usize; 6]; 8] = {
    let (mut positions, mut wire) = ([[0; 6]; 8], 0);
    while wire < 48 {
        let position = &mut positions[wire / 6][wire % 6];
        while PAIRS[FEEDS[wire / 6][*position / 2]][*position % 2] != find_source_bit(wire) / 4 {
            *position += 1;
        }
        wire += 1;
    }
    positions
};

/// Returns which of a round's 32 output bits drives `wire`, one of the next round's 48 input bits.
const fn find_source_bit(wire: usize) -> usize {
    P[(4 * (wire / 6) + wire % 6 + 31) % 32] as usize - 1
}

/// Moves an S-box's six input bits to their positions.
pub const fn permute_input(sbox: usize, input: u8) -> u8 {
    let (mut permuted, mut bit) = (0, 0);
    while bit < 6 {
        permuted |= (input >> (5 - bit) & 1) << POSITIONS[sbox][bit];
        bit += 1;
    }
    permuted
}

impl Wiring {
    const fn new() -> Self {
        // For each output bit, the mask of the positions that it drives.
        let (mut filled, mut wire) = ([0u8; 32], 0);
        while wire < 48 {
            filled[find_source_bit(wire)] |= 1 << POSITIONS[wire / 6][wire % 6];
            wire += 1;
        }

        let (mut wiring, mut entry) = (Self { boxes: [[0; 64]; 8], permuted: [[0; 64]; 8], nibbles: [[0; 64]; 8] }, 0);
        while entry < 8 * 64 {
            let (sbox, input) = (entry / 64, entry % 64);
            let (permuted, middle) = (permute_input(sbox, input as u8), input >> 1 & 0xf);
            wiring.permuted[sbox][input] = permuted;
            wiring.nibbles[sbox][permuted as usize] = (middle as u8) << if sbox % 2 == 0 { 4 } else { 0 };

            let output = BOXES[sbox][input >> 4 & 2 | input & 1][middle];
            let (mut used, mut bit) = (0, 0);
            while bit < 4 {
                let positions = filled[4 * sbox + bit];
                assert!(used & positions == 0, "two output bits of an S-box need the same position");
                used |= positions;
                wiring.boxes[sbox][permuted as usize] |= (output >> (3 - bit) & 1) * positions;
                bit += 1;
            }
            entry += 1;
        }
        wiring
    }
}
