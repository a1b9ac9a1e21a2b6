//! CBC encryption. Each block depends on the previous one, so each lane processes a different packet.

use super::CbcJob;
use super::kernel::{Kernel, Row};
use super::key_table::KeyTable;
use crate::schedule::{Schedule, iter_lanes};

/// The number of blocks that a lane processes in one step of the schedule.
const DEPTH: usize = 8;

/// The data of one step: for each lane, its previous ciphertext block or its IV, followed by its next blocks.
pub type Tile = [Row; 1 + DEPTH];

/// Encrypts `chains`, and advances each past its encrypted blocks. Blocks remain only where fewer than `min_batch_size`
/// chains could share the lanes.
#[inline(always)]
pub fn encrypt_in_lanes<'a, 'k: 'a, K: Kernel>(
    kernel: K,
    (mut keys, tile): (KeyTable<'a, K>, &mut Tile),
    min_batch_size: usize,
    buffer: &mut [u8],
    chains: &mut [CbcJob<'k>],
) {
    let lens = chains.iter().map(|chain| chain.count_blocks::<K>().div_ceil(DEPTH));
    let Some(mut schedule) = Schedule::new(lens, K::LANES, min_batch_size) else { return };
    while let Some(interval) = schedule.next_interval() {
        for lane in iter_lanes(interval.starting) {
            keys.assign(1 << lane, &chains[schedule.job(lane)].key.encryption_keys);
        }
        let keys = keys.flush();
        for _ in 0..interval.steps {
            let mut max_depth = 0;
            for lane in iter_lanes(interval.busy) {
                let chain = &chains[schedule.job(lane)];
                let depth = chain.count_blocks::<K>().min(DEPTH);
                max_depth = max_depth.max(depth);
                // The common depth is a separate arm, so that the compiler unrolls it.
                match (depth, &buffer[chain.bytes.start..]) {
                    (DEPTH, bytes) => gather::<K>(bytes, tile, lane),
                    (_, bytes) => gather::<K>(bytes, &mut tile[..=depth], lane),
                }
            }
            let mut last = kernel.load(&tile[0]);
            for row in &mut tile[1..=max_depth] {
                last = kernel.run_rounds(keys, kernel.xor(kernel.load(row), &last));
                kernel.store(last, row);
            }
            for lane in iter_lanes(interval.busy) {
                let chain = &mut chains[schedule.job(lane)];
                let depth = chain.count_blocks::<K>().min(DEPTH);
                match (depth, &mut buffer[chain.bytes.start + K::BLOCK_LEN..]) {
                    (DEPTH, bytes) => scatter::<K>(&tile[1..], lane, bytes),
                    (_, bytes) => scatter::<K>(&tile[1..=depth], lane, bytes),
                }
                chain.bytes.start += depth * K::BLOCK_LEN;
            }
        }
    }
}

#[inline(always)]
fn gather<K: Kernel>(bytes: &[u8], rows: &mut [Row], lane: usize) {
    let blocks = bytes[..rows.len() * K::BLOCK_LEN].chunks_exact(K::BLOCK_LEN);
    for (row, block) in rows.iter_mut().zip(blocks) {
        row.0[lane % K::LANES * K::BLOCK_LEN..][..K::BLOCK_LEN].copy_from_slice(block);
    }
}

#[inline(always)]
fn scatter<K: Kernel>(rows: &[Row], lane: usize, bytes: &mut [u8]) {
    let blocks = bytes[..rows.len() * K::BLOCK_LEN].chunks_exact_mut(K::BLOCK_LEN);
    for (row, block) in rows.iter().zip(blocks) {
        block.copy_from_slice(&row.0[lane % K::LANES * K::BLOCK_LEN..][..K::BLOCK_LEN]);
    }
}
