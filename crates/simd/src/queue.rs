//! Splits a batch into work for the cipher kernels and for the hash kernels.

use arrayvec::ArrayVec;
use ctutils::CtEq;
use sprat_crypto::{
    Batch, CpuQueue, Direction, Hash, InstallError, Job, JobStatus, Key, Keys, Queue, SoftwareKey, Suite,
};

use crate::cbc::{CbcJob, CbcKernels, CbcKey};
use crate::hmac::{HmacJob, HmacKernels, HmacKey};
use crate::{InstructionSet, MAX_JOBS, MinBatchSize};

/// One direction's keys, for a suite with an HMAC.
pub struct LaneKey {
    suite: Suite,
    cipher: CipherKey,
    mac: HmacKey,
}

enum CipherKey {
    Kernel(CbcKey),
    /// The cipher has no kernel on this CPU, so only the HMAC is vectorized.
    Software(SoftwareKey),
}

pub struct LaneQueue {
    ciphers: CbcKernels,
    hmacs: HmacKernels,
    finished: Option<Batch>,
}

/// The jobs in progress, with their keys.
type Pending<'a> = ArrayVec<(&'a mut Job, &'a LaneKey), MAX_JOBS>;

impl LaneKey {
    pub fn new(instructions: InstructionSet, suite: Suite, hash: Hash, keys: &Keys) -> Result<Self, InstallError> {
        suite.check(keys)?;
        let cipher = match CbcKey::new(instructions, suite.cipher(), &keys.encryption) {
            Some(key) => CipherKey::Kernel(key),
            None => CipherKey::Software(SoftwareKey::new(suite, keys)?),
        };
        Ok(Self { suite, cipher, mac: HmacKey::new(hash, &keys.integrity) })
    }

    fn tag_start(&self, job: &Job) -> usize {
        job.packet.end - self.suite.tag_len()
    }
}

impl Queue for LaneQueue {
    fn submit(&mut self, mut batch: Batch) -> Result<(), Batch> {
        if self.finished.is_some() {
            return Err(batch);
        }
        let direction = batch.direction;
        let (buffer, jobs, keys) = batch.parts();
        for jobs in jobs.chunks_mut(MAX_JOBS) {
            self.run(direction, buffer, jobs, keys);
        }
        self.finished = Some(batch);
        Ok(())
    }

    fn poll(&mut self) -> Option<Batch> {
        self.finished.take()
    }
}

impl LaneQueue {
    pub fn new(instructions: InstructionSet, min_batch_size: MinBatchSize) -> Self {
        Self {
            ciphers: CbcKernels::new(instructions, min_batch_size),
            hmacs: HmacKernels::new(instructions, min_batch_size),
            finished: None,
        }
    }

    fn run(&mut self, direction: Direction, buffer: &mut [u8], jobs: &mut [Job], keys: &[Key]) {
        let mut pending = Pending::new();
        for jobs in jobs.chunk_by_mut(|a, b| a.key_index() == b.key_index()) {
            let key = &keys[jobs[0].key_index()];
            let lane_key = key.state::<LaneKey>();
            for job in jobs {
                match lane_key {
                    None => job.outcome = CpuQueue::run(key, direction, &mut buffer[job.packet.clone()], job.framing),
                    Some(key) if job.framing.body_len(key.suite, job.packet.len()).is_some() => {
                        job.outcome = JobStatus::Done;
                        pending.push((job, key));
                    }
                    Some(_) => job.outcome = JobStatus::Failed,
                }
            }
        }
        match direction {
            _ if pending.is_empty() => {}
            Direction::Seal => {
                self.apply_cipher(direction, buffer, &mut pending);
                self.authenticate(direction, buffer, &mut pending);
            }
            Direction::Open => {
                self.authenticate(direction, buffer, &mut pending);
                self.apply_cipher(direction, buffer, &mut pending);
            }
        }
    }

    /// Packets that failed authentication are not decrypted.
    #[inline(never)]
    fn apply_cipher(&mut self, direction: Direction, buffer: &mut [u8], pending: &mut Pending<'_>) {
        let mut chains = ArrayVec::<CbcJob<'_>, MAX_JOBS>::new();
        for (job, lane_key) in pending.iter_mut().filter(|(job, _)| job.outcome == JobStatus::Done) {
            match &lane_key.cipher {
                CipherKey::Kernel(key) => chains
                    .push(CbcJob { key, bytes: job.packet.start + job.framing.header_len..lane_key.tag_start(job) }),
                CipherKey::Software(key) => {
                    job.outcome = key.cipher_only(direction, &mut buffer[job.packet.clone()], job.framing)
                }
            }
        }
        self.ciphers.run(direction, buffer, &mut chains);
    }

    #[inline(never)]
    fn authenticate(&mut self, direction: Direction, buffer: &mut [u8], pending: &mut Pending<'_>) {
        pending.sort_unstable_by_key(|(_, key)| key.mac.hash() as u8);
        let mut messages = ArrayVec::<HmacJob<'_>, MAX_JOBS>::new();
        for (job, key) in pending.iter() {
            // RFC 4303 section 3.3.2.1: the high half of an extended sequence number follows the body.
            messages.push(HmacJob::new(&key.mac, job.packet.start..key.tag_start(job), job.framing.sequence_high));
        }
        self.hmacs.run(buffer, &mut messages);
        for ((job, _), message) in pending.iter_mut().zip(&messages) {
            let tag = &mut buffer[message.bytes.end..job.packet.end];
            let expected = &message.tag[..tag.len()];
            match direction {
                Direction::Seal => tag.copy_from_slice(expected),
                Direction::Open if expected.ct_eq(tag).to_bool() => {}
                Direction::Open => job.outcome = JobStatus::AuthenticationFailed,
            }
        }
    }
}
