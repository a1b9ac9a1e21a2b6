//! Packets and batches whose expected results come from the reference backend.

use rand::RngExt;
use rand::rngs::StdRng;

use super::random_bytes;
use crate::{Batch, Direction, Framing, JobStatus, Key, Keys, PacketKey, SoftwareKey, Suite};

/// A packet before and after the reference has sealed it.
#[derive(Clone)]
pub struct Sample {
    suite: Suite,
    pub(super) framing: Framing,
    plain: Vec<u8>,
    pub(super) sealed: Vec<u8>,
}

impl Sample {
    /// Generates a packet whose body is `about_len` bytes, rounded up to whole blocks.
    pub fn new(suite: Suite, keys: &Keys, about_len: usize, rng: &mut StdRng) -> Self {
        let framing = Framing::esp(rng.random::<bool>().then(|| rng.random()));
        let body_len = about_len.next_multiple_of(suite.block_len());
        let plain = random_bytes(framing.header_len + suite.iv_len() + body_len + suite.tag_len(), rng);
        let mut sealed = plain.clone();
        assert_eq!(SoftwareKey::new(suite, keys).unwrap().seal(&mut sealed, framing), JobStatus::Done);
        Self { suite, framing, plain, sealed }
    }

    pub(super) fn input(&self, direction: Direction) -> &[u8] {
        if direction == Direction::Seal { &self.plain } else { &self.sealed }
    }

    pub(super) fn check(&self, direction: Direction, outcome: JobStatus, output: &[u8]) {
        let untagged = ..self.plain.len() - self.suite.tag_len();
        let is_correct = match direction {
            Direction::Seal => output == self.sealed,
            Direction::Open => output[untagged] == self.plain[untagged],
        };
        assert!(
            outcome == JobStatus::Done && is_correct,
            "{} {direction:?} of {} bytes: {outcome:?}",
            self.suite,
            output.len()
        );
    }
}

/// The expected result of a batch.
pub struct Expected {
    /// Each sample, and whether its packet was corrupted.
    samples: Vec<(Sample, bool)>,
}

const GAP: u8 = 0xa5;

impl Expected {
    /// Builds a batch of `packets`, with gaps that must stay unchanged. For `Open`, some packets are corrupted.
    pub fn batch(direction: Direction, packets: Vec<(&Key, Sample)>, rng: &mut StdRng) -> (Batch, Self) {
        let buffer_len = packets.iter().map(|(_, sample)| sample.plain.len() + 16).sum();
        let (mut batch, mut samples, mut end) = (Batch::new(direction, buffer_len, packets.len()), Vec::new(), 0);
        batch.buffer.fill(GAP);
        for (key, sample) in packets {
            let start = end + rng.random_range(0..16);
            end = start + sample.plain.len();
            batch.buffer[start..end].copy_from_slice(sample.input(direction));
            let forged = direction == Direction::Open && rng.random_ratio(1, 8);
            batch.buffer[start] ^= u8::from(forged);
            batch.push(key, start..end, sample.framing);
            samples.push((sample, forged));
        }
        (batch, Self { samples })
    }

    /// Panics unless `batch` has the expected result.
    pub fn check(self, mut batch: Batch) {
        assert_eq!(batch.jobs().len(), self.samples.len());
        for (job, (sample, forged)) in batch.jobs().to_vec().into_iter().zip(self.samples) {
            match forged {
                true => assert_eq!(job.outcome, JobStatus::AuthenticationFailed),
                false => sample.check(batch.direction, job.outcome, batch.packet(&job)),
            }
            batch.buffer[job.packet].fill(GAP);
        }
        assert!(batch.buffer.iter().all(|&byte| byte == GAP), "a write outside any job");
    }
}
