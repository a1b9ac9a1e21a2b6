//! Compresses whole blocks of many messages, each into its own state.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::algorithm::{HashKernel, Vector};
use crate::schedule::{MAX_LANES, Schedule, iter_lanes};
use crate::vectors;

pub struct HashJob<A: HashKernel> {
    pub state: [A::Word; 8],
    /// The range of the input, a whole number of blocks.
    pub bytes: Range<usize>,
}

/// Absorbs each job's bytes. Uses the lanes of `N` vectors while at least `min_batch_size` jobs remain.
#[inline]
pub fn absorb<S: Simd, A: HashKernel, const N: usize>(
    simd: S,
    min_batch_size: usize,
    source: &[u8],
    jobs: &mut [HashJob<A>],
) {
    if jobs.len() >= min_batch_size {
        absorb_in_lanes::<S, A, N>(simd, min_batch_size, source, jobs);
    }
    for job in jobs.iter_mut().filter(|job| !job.bytes.is_empty()) {
        A::compress_single(&mut job.state, &source[job.bytes.clone()]);
    }
}

/// Advances each job's range past the bytes that were absorbed.
#[inline(never)]
fn absorb_in_lanes<S: Simd, A: HashKernel, const N: usize>(
    simd: S,
    min_batch_size: usize,
    source: &[u8],
    jobs: &mut [HashJob<A>],
) {
    simd.vectorize(
        #[inline(always)]
        || {
            let width = Vector::<S, A>::LEN;
            let lens = jobs.iter().map(|job| job.bytes.len() / A::BLOCK_LEN);
            let Some(mut schedule) = Schedule::new(lens, N * width, min_batch_size) else { return };
            let mut states = [[Vector::<S, A>::splat(simd, A::Word::default()); 8]; N];
            // A lane reads at its origin plus `offset`, the number of bytes that each lane has processed.
            let (mut origins, mut offset) = ([0usize; MAX_LANES], 0);
            while let Some(interval) = schedule.next_interval() {
                for lane in iter_lanes(interval.starting) {
                    let job = &jobs[schedule.job(lane)];
                    origins[lane] = job.bytes.start.wrapping_sub(offset);
                    for (vector, word) in states[lane / width % N].iter_mut().zip(&job.state[..A::STATE_WORDS]) {
                        vector[lane % width] = *word;
                    }
                }
                for _ in 0..interval.steps {
                    compress::<S, A, N>(simd, &mut states, source, (&origins, offset));
                    offset += A::BLOCK_LEN;
                }
                for lane in iter_lanes(interval.ending) {
                    let job = &mut jobs[schedule.job(lane)];
                    job.bytes.start = origins[lane].wrapping_add(offset);
                    for (vector, word) in states[lane / width % N].iter().zip(&mut job.state[..A::STATE_WORDS]) {
                        *word = vector[lane % width];
                    }
                }
            }
        },
    );
}

#[inline(always)]
#[expect(clippy::erasing_op, reason = "`seq!` spells out the indices")]
fn compress<S: Simd, A: HashKernel, const N: usize>(
    simd: S,
    states: &mut [[Vector<S, A>; 8]; N],
    source: &[u8],
    (origins, offset): (&[usize; MAX_LANES], usize),
) {
    let width = Vector::<S, A>::LEN;
    let (per_lane, last) = (16 / width, source.len() - A::BLOCK_LEN);
    let mut blocks = [[states[0][0]; 16]; N];
    for (way, block) in blocks.iter_mut().enumerate() {
        seq_macro::seq!(ROW in 0..16 {
            // An idle lane reads whatever data follows, and its state is discarded.
            let start = origins[way * width + ROW / per_lane].wrapping_add(offset).min(last);
            [block[ROW]] = vectors::load(simd, &source[start..][ROW % per_lane * size_of::<Vector<S, A>>()..A::BLOCK_LEN]);
            if A::BIG_ENDIAN {
                block[ROW] = block[ROW].swap_bytes();
            }
        });
        *block = vectors::to_fields(*block);
    }
    let mixed = A::run_rounds::<S, N>(*states, &mut blocks);
    for way in 0..N {
        for word in 0..A::STATE_WORDS {
            states[way][word] += mixed[way][word];
        }
    }
}
