//! Counts the traffic of each suite that a device could process, whichever image it runs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use sprat_crypto::{Batch, JobStatus, Suite};

use crate::key::KeyFinder;

pub struct Demand {
    /// For each suite, the smallest inner length that is counted.
    min_inner_len: Box<[AtomicUsize]>,
    /// For each suite, the bytes since the last sample.
    bytes: Box<[AtomicU64]>,
    is_sampling: AtomicBool,
}

impl Demand {
    pub fn new(min_inner_len: usize) -> Self {
        Self {
            min_inner_len: Suite::all().map(|_| min_inner_len.into()).collect(),
            bytes: Suite::all().map(|_| 0.into()).collect(),
            is_sampling: false.into(),
        }
    }

    /// Counts a finished batch, so that packets that failed authentication have no effect. Returns whether the
    /// supervisor must be woken.
    pub fn count(&self, batch: &mut Batch) -> bool {
        let (_, jobs, keys) = batch.parts();
        let (mut keys, mut has_counted) = (KeyFinder::new(keys), false);
        for run in jobs.chunk_by(|one, next| one.key_index() == next.key_index()) {
            let Some(key) = keys.find(run[0].key_index()) else { continue };
            let min_inner_len = self.min_inner_len[key.suite_index].load(Relaxed);
            let done = run.iter().filter(|job| job.outcome == JobStatus::Done);
            let large = done.filter(|job| key.inner_len(job.framing, job.packet.len()) >= Some(min_inner_len));
            let bytes: usize = large.map(|job| job.packet.len()).sum();
            if bytes > 0 {
                self.bytes[key.suite_index].fetch_add(bytes as u64, Relaxed);
                has_counted = true;
            }
        }
        has_counted && !self.is_sampling() && !self.is_sampling.swap(true, Relaxed)
    }

    pub fn set_min_inner_len(&self, suite_index: usize, inner_len: usize) {
        self.min_inner_len[suite_index].store(inner_len, Relaxed);
    }

    pub fn take_sample(&self) -> Vec<u64> {
        self.bytes.iter().map(|bytes| bytes.swap(0, Relaxed)).collect()
    }

    pub fn is_sampling(&self) -> bool {
        self.is_sampling.load(Relaxed)
    }

    /// Stops the sampling until the next packet is counted.
    pub fn stop_sampling(&self) {
        self.is_sampling.store(false, Relaxed);
    }
}
