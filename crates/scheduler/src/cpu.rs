//! Runs a subset of a batch's jobs on the CPU backend, in place and as one batch, so that SIMD lanes are filled.

use std::mem;

use sprat_crypto::{Backend, Batch, Direction, Framing, JobStatus, Key, Queue};

use crate::counters::{self, BatchCounters, QueueCounters};
use crate::key::KeyFinder;

pub struct Cpu {
    queue: Box<dyn Queue>,
    /// A batch that borrows the caller's buffer. It is `None` only during a call.
    proxy: Option<Batch>,
    batch_counters: Vec<(&'static str, BatchCounters)>,
}

const MAX_JOBS_PER_BATCH: usize = 256;

impl Cpu {
    pub fn new(backend: &dyn Backend) -> Self {
        let proxy = Some(Batch::new(Direction::Seal, 0, MAX_JOBS_PER_BATCH));
        Self { queue: backend.open_queue(), proxy, batch_counters: Vec::new() }
    }

    /// `cpu_jobs` holds the indices of the jobs to run, all of which have hybrid keys.
    pub fn run(&mut self, batch: &mut Batch, cpu_jobs: &[usize], counters: &mut QueueCounters) {
        let direction = batch.direction;
        let (buffer, jobs, keys) = batch.parts();
        let mut keys = KeyFinder::new(keys);
        for chunk in cpu_jobs.chunks(MAX_JOBS_PER_BATCH) {
            let mut proxy = self.take_proxy();
            for job in chunk.iter().map(|&index| &jobs[index]) {
                let key = &keys.find(job.key_index()).expect("other keys are not chosen").cpu;
                counters::get_or_insert(&mut self.batch_counters, key.backend()).add(job.packet.len());
                proxy.push(key, job.packet.clone(), job.framing);
            }
            self.finish(proxy, direction, buffer, |index, outcome| jobs[chunk[index]].outcome = outcome);
        }
        for (backend, totals) in self.batch_counters.drain(..) {
            counters.add_batch(backend, totals);
        }
    }

    /// Runs `count` packets of `len` bytes from the start of `buffer`, without counting them. Returns the last one's
    /// status.
    pub fn run_uncounted(
        &mut self,
        (direction, key, framing): (Direction, &Key, Framing),
        buffer: &mut Box<[u8]>,
        len: usize,
        count: usize,
    ) -> JobStatus {
        let (mut proxy, mut last) = (self.take_proxy(), JobStatus::Failed);
        for index in 0..count {
            proxy.push(key, index * len..(index + 1) * len, framing);
        }
        self.finish(proxy, direction, buffer, |_, outcome| last = outcome);
        last
    }

    fn take_proxy(&mut self) -> Batch {
        self.proxy.take().expect("every call restores the proxy batch")
    }

    fn finish(
        &mut self,
        mut proxy: Batch,
        direction: Direction,
        buffer: &mut Box<[u8]>,
        mut record: impl FnMut(usize, JobStatus),
    ) {
        proxy.direction = direction;
        mem::swap(&mut proxy.buffer, buffer);
        let mut proxy = self.queue.finish(proxy);
        mem::swap(&mut proxy.buffer, buffer);
        for (index, job) in proxy.jobs().iter().enumerate() {
            record(index, job.outcome);
        }
        proxy.clear();
        self.proxy = Some(proxy);
    }
}
