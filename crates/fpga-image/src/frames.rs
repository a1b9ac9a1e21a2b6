//! Transposition of bitstreams. A bitstream consists mostly of frames of one length, and the bits of one logic cell are
//! at the same offset in adjacent frames. Transposing makes them contiguous. No vendor's format is assumed.

use std::ops::RangeInclusive;

/// The supported frame lengths, in bytes. An ECP5-85F frame has 145, including its CRC.
pub const LENGTHS: RangeInclusive<usize> = 16..=1024;
const PROBES: usize = 16;
const PROBE_BYTES: usize = 4096;

/// Estimates the frame length as the distance at which most bytes repeat. Zeros are ignored, since they repeat at any
/// distance.
pub fn guess_length(bytes: &[u8]) -> usize {
    let repeats = |&distance: &usize| -> usize {
        let starts = (0..PROBES).map(|probe| bytes.len() / PROBES * probe);
        let in_probe = |start: usize| {
            count_matching_bytes(&bytes[start..], bytes.get(start + distance..).unwrap_or(&[]), PROBE_BYTES)
        };
        starts.map(in_probe).sum()
    };
    let best = LENGTHS.max_by_key(repeats).expect("the range is not empty");
    // A multiple of the frame length may score slightly higher than the length itself.
    (*LENGTHS.start()..best)
        .find(|len| best.is_multiple_of(*len) && 4 * repeats(len) >= 3 * repeats(&best))
        .unwrap_or(best)
}

/// Counts the bytes that are equal and nonzero among the first `max_len` of both slices.
pub fn count_matching_bytes(left: &[u8], right: &[u8], max_len: usize) -> usize {
    left.iter().zip(right).take(max_len).filter(|&(left, right)| left == right && *left != 0).count()
}

/// Returns the first bit of every frame, then the second, and so on. A remainder shorter than eight frames is copied
/// unchanged.
pub fn to_columns(bytes: &[u8], frame_len: usize) -> Vec<u8> {
    transpose(bytes, bytes.len() / (8 * frame_len), frame_len)
}

/// Inverts [`to_columns`].
pub fn from_columns(bytes: &[u8], frame_len: usize) -> Vec<u8> {
    transpose(bytes, frame_len, bytes.len() / (8 * frame_len))
}

/// Transposes a bit matrix of `height` by `width` blocks of 8 by 8 bits.
fn transpose(bytes: &[u8], height: usize, width: usize) -> Vec<u8> {
    let mut result = bytes.to_vec();
    for (row, column) in (0..height).flat_map(|row| (0..width).map(move |column| (row, column))) {
        let block = u64::from_be_bytes(std::array::from_fn(|line| bytes[(8 * row + line) * width + column]));
        for (line, byte) in transpose_block(block).to_be_bytes().into_iter().enumerate() {
            result[(8 * column + line) * height + row] = byte;
        }
    }
    result
}

/// Transposes 8 by 8 bits by swapping the off-diagonal quadrants of blocks of two, four and then eight bits.
fn transpose_block(block: u64) -> u64 {
    let corners = [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0x0000_0000_f0f0_f0f0)];
    corners.into_iter().fold(block, |block, (distance, corner)| {
        let differences = (block ^ (block >> distance)) & corner;
        block ^ differences ^ (differences << distance)
    })
}
