//! CBC decryption. Its blocks are independent, so the lanes process consecutive blocks.

use arrayvec::ArrayVec;

use super::CbcJob;
use super::kernel::{Kernel, Row};
use super::key_table::KeyTable;
use crate::schedule::{MAX_LANES, make_lane_mask};

/// Decrypts `chains`. Each packet is processed from its end, so that the preceding block is still ciphertext.
#[inline(always)]
pub fn decrypt_in_lanes<'a, 'k: 'a, K: Kernel>(
    kernel: K,
    mut keys: KeyTable<'a, K>,
    [blocks, previous]: [&mut Row; 2],
    buffer: &mut [u8],
    chains: &[CbcJob<'k>],
) {
    let row_len = K::LANES * K::BLOCK_LEN;
    let mut bodies = chains.iter().map(|chain| (chain.key, chain.bytes.start + K::BLOCK_LEN..chain.bytes.end));
    let mut current = bodies.next();
    let mut destinations = ArrayVec::<_, MAX_LANES>::new();
    while current.is_some() {
        let mut filled = 0;
        while let Some((key, body)) = current.as_mut().filter(|_| filled < row_len) {
            let len = body.len().min(row_len - filled);
            if len == 0 {
                current = bodies.next();
                continue;
            }
            body.end -= len;
            keys.assign(make_lane_mask(filled / K::BLOCK_LEN..(filled + len) / K::BLOCK_LEN), &key.decryption_keys);
            blocks.0[filled..][..len].copy_from_slice(&buffer[body.end..][..len]);
            previous.0[filled..][..len].copy_from_slice(&buffer[body.end - K::BLOCK_LEN..][..len]);
            destinations.push((body.end, filled..filled + len));
            filled += len;
        }
        if filled == 0 {
            return;
        }
        kernel.store(kernel.run_rounds(keys.flush(), kernel.load(blocks)), blocks);
        for index in 0..row_len {
            blocks.0[index] ^= previous.0[index];
        }
        for (start, lanes) in destinations.drain(..) {
            buffer[start..][..lanes.len()].copy_from_slice(&blocks.0[lanes]);
        }
    }
}
