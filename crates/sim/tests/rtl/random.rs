//! Seeded jobs of every shape that a configuration takes.

use std::rc::Rc;

use anyhow::Result;
use rand::RngExt;
use rand::seq::IndexedRandom;
use sprat_crypto::testing::random_bytes;
use sprat_fpga::layout::{Cipher, Hash, MAX_LENGTH, MIN_TAG_LENGTH, Mode, SLOTS};
use sprat_sim::bench::{Job, Key, Rng, StimulusTiming};
use sprat_sim::description::{Configuration, Kind};

use crate::TestConfig;

pub fn random_jobs(test_config: &TestConfig) -> Result<()> {
    let (mut bench, mut generator) =
        (test_config.bench(StimulusTiming::Randomized)?, JobGenerator::with_streams(test_config));
    let keys = generator.keys(SLOTS + 8);
    let saturating_count = 2 * test_config.configuration.lanes + 32;
    // Long packets are few, since a single one takes as many cycles as a full set of lanes.
    for (count, max_length) in
        [(1, 64), (saturating_count, 64), (saturating_count, 300), (5, 300), (40, 1500), (saturating_count, 130)]
            .repeat(3)
    {
        bench.run(&generator.jobs(&keys, count, max_length))?;
    }
    let lengths = [MAX_LENGTH, MAX_LENGTH - 1, 8192, 4097, 4096, generator.rng.random_range(1500..MAX_LENGTH)];
    bench.run(
        &[lengths.map(|length| generator.make_random_job(&keys, length)).into(), generator.jobs(&keys, 16, 1500)]
            .concat(),
    )?;
    bench.release_all()?;
    bench.run(&generator.jobs(&keys[..4], 16, 64)).map(drop)
}

pub fn get_iv_bytes(core: Cipher, mode: Mode) -> usize {
    match mode {
        Mode::None | Mode::Ecb => 0,
        Mode::Cbc | Mode::Ctr => core.block_bytes(),
        Mode::Gcm => 12,
    }
}

pub struct JobGenerator {
    configuration: Configuration,
    pub rng: Rng,
}

impl JobGenerator {
    /// Its jobs give the same result however often, and in whatever order, they run.
    pub fn new(test_config: &TestConfig) -> Self {
        let mut generator = Self::with_streams(test_config);
        generator.configuration.ciphers.retain(|core| !core.is_stream());
        generator
    }

    pub fn with_streams(test_config: &TestConfig) -> Self {
        Self { configuration: test_config.configuration.clone(), rng: test_config.rng() }
    }

    /// Most have both a cipher key and a MAC key, where the configuration has both.
    pub fn keys(&mut self, count: usize) -> Vec<Rc<Key>> {
        let Self { configuration, rng } = self;
        let key = |_| {
            let mut cores = (configuration.ciphers.choose(rng).copied(), configuration.hashes.choose(rng));
            match (cores, rng.random_range(0..10)) {
                ((Some(_), Some(_)), 0) => cores.0 = None,
                ((Some(_), Some(_)), 1) => cores.1 = None,
                _ => {}
            }
            let mut key = Key::NONE;
            if let Some(core) = cores.0 {
                let length = core.key_bytes()[rng.random_range(0..core.key_bytes().len())];
                (key.cipher, key.cipher_key) = (core, generate_edge_case_bytes(length, rng));
            }
            if let Some(core) = cores.1 {
                (key.hash, key.mac_key) = (core.hash, random_bytes(rng.random_range(1..=70), rng));
            }
            Rc::new(key)
        };
        (0..count).map(key).collect()
    }

    /// Half of their lengths lie near the boundary of a block, a hash block or a chunk.
    pub fn jobs(&mut self, keys: &[Rc<Key>], count: usize, max_length: usize) -> Vec<Job> {
        let job = |_| {
            let (length, unit) = (self.rng.random_range(0..=max_length), 8 << self.rng.random_range(0..=5));
            let deviation = [-24, -16, -9, -8, -4, -1, 0, 0, 0, 1, 4, 8][self.rng.random_range(0..12)];
            let boundary = (length - length % unit).saturating_add_signed(deviation).min(max_length);
            let length = if self.rng.random() { boundary } else { length };
            self.make_random_job(keys, length)
        };
        (0..count).map(job).collect()
    }

    /// Seals, opens, or opens a forgery.
    pub fn make_random_job(&mut self, keys: &[Rc<Key>], length: usize) -> Job {
        let key = &keys[self.rng.random_range(0..keys.len())];
        let sealing = self.make_seal_job(key, length);
        let mut opening = sealing.make_open_job(sealing.expected());
        if !opening.tag.is_empty() && self.rng.random_ratio(1, 4) {
            flip_random_bit(&mut opening.tag, &mut self.rng);
        }
        if self.rng.random() { sealing } else { opening }
    }

    /// `length` is rounded down to what the mode needs.
    pub fn make_seal_job(&mut self, key: &Rc<Key>, length: usize) -> Job {
        let modes = self.configuration.cipher(key.cipher).map(|core| self.configuration.get_supported_modes(core));
        let may_pass = key.hash != Hash::None || self.configuration.kind == Kind::CipherUnit;
        let passes = key.cipher == Cipher::None || (may_pass && self.rng.random_ratio(1, 8));
        let mode = modes.filter(|_| !passes).map_or(Mode::None, |modes| modes[self.rng.random_range(0..modes.len())]);
        let has_hmac = key.hash != Hash::None && (passes || self.rng.random_ratio(5, 6));
        self.make_seal_job_in_mode(key, mode, has_hmac, length)
    }

    /// GCM has its own tag, whatever `has_hmac` says.
    pub fn make_seal_job_in_mode(&mut self, key: &Rc<Key>, mode: Mode, has_hmac: bool, length: usize) -> Job {
        let Self { configuration, rng } = self;
        let core = configuration.cipher(key.cipher);
        let unit = core.filter(|_| matches!(mode, Mode::Ecb | Mode::Cbc)).map_or(1, Cipher::block_bytes);
        let mut job = Job::seal(key, mode, generate_edge_case_bytes(length - length % unit, rng));
        job.iv = random_bytes(core.map_or(0, |core| get_iv_bytes(core, mode)), rng);
        if mode == Mode::Ctr && rng.random() {
            // The count soon carries, through some of its bytes or off its end.
            let count = u32::MAX >> (8 * rng.random_range(0..4));
            *job.iv.last_chunk_mut().expect("a whole block") = (count - rng.random_range(0..4)).to_be_bytes();
        }
        let (associated, max_tag_length) = match configuration.hash(key.hash).filter(|_| has_hmac) {
            _ if mode == Mode::Gcm => (rng.random_range(0..=24), 16),
            Some(core) => {
                job.sequence_high = (job.body.len().is_multiple_of(4) && rng.random()).then(|| rng.random());
                (8 * rng.random_range(0..=3), core.digest_bytes)
            }
            None => return job,
        };
        job.associated = random_bytes(associated, rng);
        job.tag = vec![0; rng.random_range(MIN_TAG_LENGTH..=max_tag_length)];
        job
    }
}

pub fn flip_random_bit(bytes: &mut [u8], rng: &mut Rng) {
    bytes[rng.random_range(0..bytes.len())] ^= 1 << rng.random_range(0..8);
}

/// Sometimes rich in the 16-bit words 0, 1 and 65,535, which are the special cases of IDEA's multiplication.
fn generate_edge_case_bytes(length: usize, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = random_bytes(length, rng);
    if rng.random_ratio(1, 4) {
        for word in bytes.as_chunks_mut().0 {
            *word = [*word, [0, 0], [0, 0], [0, 1], [0xff, 0xff]][rng.random_range(0..5)];
        }
    }
    bytes
}
