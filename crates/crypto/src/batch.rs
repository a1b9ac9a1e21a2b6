//! Batches of packets, which are a backend's unit of work.

use std::ops::Range;

use crate::key::Key;
use crate::layout::Framing;

/// A set of jobs and the buffer that holds their packets. It owns the buffer, so it can outlive the call that submitted
/// it, and it does not allocate after construction.
pub struct Batch {
    /// The operation of every job in the batch.
    pub direction: Direction,
    /// A value that the submitter sets, to identify the batch when it is returned.
    pub ticket: u64,
    /// The memory of the packets.
    pub buffer: Box<[u8]>,
    jobs: Vec<Job>,
    keys: Vec<Key>,
}

/// The operation on a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Encrypt and authenticate.
    Seal,
    /// Verify and decrypt.
    Open,
}

/// The encryption and authentication of one packet.
#[derive(Clone, Debug)]
pub struct Job {
    /// The packet's range in the buffer. The ranges of different jobs do not overlap.
    pub packet: Range<usize>,
    /// The packet's header length and extended sequence number.
    pub framing: Framing,
    /// Set by the backend.
    pub outcome: JobStatus,
    key: usize,
}

/// The status of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobStatus {
    /// Not yet processed.
    Pending,
    /// Processed successfully.
    Done,
    /// The ICV is wrong. The body must not be used.
    AuthenticationFailed,
    /// The backend could not process the job. The packet must not be used.
    Failed,
}

impl Job {
    /// The index of the job's key. Consecutive jobs with the same key have the same index.
    pub fn key_index(&self) -> usize {
        self.key
    }
}

impl Batch {
    /// Allocates an empty batch with a buffer of `buffer_len` bytes and capacity for `max_jobs` jobs.
    pub fn new(direction: Direction, buffer_len: usize, max_jobs: usize) -> Self {
        Self {
            direction,
            ticket: 0,
            buffer: vec![0; buffer_len].into(),
            jobs: Vec::with_capacity(max_jobs),
            keys: Vec::with_capacity(max_jobs),
        }
    }

    /// Adds a job for a packet that is already in the buffer. Panics if the batch is full.
    pub fn push(&mut self, key: &Key, packet: Range<usize>, framing: Framing) {
        assert!(!self.is_full());
        if !self.keys.last().is_some_and(|last| last.is(key)) {
            self.keys.push(key.clone());
        }
        self.jobs.push(Job { packet, framing, outcome: JobStatus::Pending, key: self.keys.len() - 1 });
    }

    /// The jobs, in the order in which they were pushed.
    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// Whether the batch holds its maximum number of jobs.
    pub fn is_full(&self) -> bool {
        self.jobs.len() == self.jobs.capacity()
    }

    /// The bytes of `job`'s packet.
    pub fn packet(&self, job: &Job) -> &[u8] {
        &self.buffer[job.packet.clone()]
    }

    /// Calls `process` with the key and the bytes of each job, and records the status that it returns.
    pub fn run(&mut self, mut process: impl FnMut(&Key, &mut [u8], Framing) -> JobStatus) {
        for job in &mut self.jobs {
            job.outcome = process(&self.keys[job.key], &mut self.buffer[job.packet.clone()], job.framing);
        }
    }

    /// Returns the buffer, the jobs, and the keys that [`Job::key_index`] indexes, for a backend that does not process
    /// the jobs sequentially.
    pub fn parts(&mut self) -> (&mut Box<[u8]>, &mut [Job], &[Key]) {
        (&mut self.buffer, &mut self.jobs, &self.keys)
    }

    /// Removes the jobs and drops their keys.
    pub fn clear(&mut self) {
        self.jobs.clear();
        self.keys.clear();
    }
}
