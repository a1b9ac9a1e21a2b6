//! The batch size from which lanes are faster than processing packets singly. It depends on the CPU, especially on its
//! SHA instructions, so it is measured.

use std::time::{Duration, Instant};

/// The minimum number of packets for which a kernel uses its lanes. Fewer are processed one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MinBatchSize {
    /// Each queue measures it for each kernel on first use, with dummy data, in well under a millisecond.
    Measured,
    /// A fixed size, which must be at least 1.
    Fixed(usize),
}

/// The number of jobs in a calibration run.
pub const CALIBRATION_JOBS: usize = 4;
const SAMPLE_COUNT: usize = 12;
const RUNS_PER_SAMPLE: usize = 4;

impl MinBatchSize {
    /// Measures the minimum batch size. `run_jobs` must process [`CALIBRATION_JOBS`] short jobs with the minimum that
    /// it is given. The lanes must be faster by one eighth.
    pub(crate) fn measure(mut run_jobs: impl FnMut(usize)) -> usize {
        let mut best = [Duration::MAX; 2];
        for _ in 0..SAMPLE_COUNT {
            for (best, min_batch_size) in best.iter_mut().zip([1, usize::MAX]) {
                let start = Instant::now();
                for _ in 0..RUNS_PER_SAMPLE {
                    run_jobs(min_batch_size);
                }
                *best = start.elapsed().min(*best);
            }
        }
        let [lanes, single] = best.map(|time| time.as_nanos().max(1));
        (9 * CALIBRATION_JOBS as u128 * lanes).div_ceil(8 * single).max(2) as usize
    }

    pub(crate) fn as_fixed(self) -> Option<usize> {
        match self {
            Self::Measured => None,
            Self::Fixed(min_batch_size) => Some(min_batch_size),
        }
    }
}
