//! Chained runs in the style of NIST's Monte Carlo tests: each output is the next input, and each round's last outputs
//! change the key. One chain runs for each cipher, key length, mode and direction, and for each hash.

use std::rc::Rc;

use anyhow::{Result, ensure};
use sprat_crypto::Direction;
use sprat_crypto::testing::{random_bytes, read_records};
use sprat_fpga::layout::{Cipher, Mode};
use sprat_sim::bench::{Job, Key, Output, Rng, StimulusTiming};
use sprat_sim::description::Configuration;

use crate::TestConfig;
use crate::random::get_iv_bytes;

const ROUNDS: usize = 4;
/// Limits the run time of cores whose blocks take many hundreds of cycles.
const MAX_ROUND_CYCLES: u64 = 350_000;

struct Chain {
    job: Job,
    outputs: Vec<u8>,
}

pub fn monte_carlo(test_config: &TestConfig) -> Result<()> {
    let steps = if test_config.is_image() { 100 } else { 1000 };
    let mut bench = test_config.bench(StimulusTiming::Full { latency: 1 })?;
    let jobs = make_initial_jobs(&test_config.configuration, &mut test_config.rng());
    let mut chains: Vec<Chain> = jobs.into_iter().map(|job| Chain { job, outputs: Vec::new() }).collect();
    for _ in 0..ROUNDS {
        let deadline = bench.model().cycles() + MAX_ROUND_CYCLES;
        for _ in 0..steps {
            let jobs: Vec<Job> = chains.iter().map(|chain| chain.job.clone()).collect();
            chains.iter_mut().zip(bench.run(&jobs)?).for_each(|(chain, output)| chain.step(output));
            if bench.model().cycles() > deadline {
                break;
            }
        }
        chains.iter_mut().for_each(Chain::change_key);
    }
    Ok(())
}

/// NESSIE gives a block's 100th and 1,000th encryption. CBC over zeros goes through the same values.
pub fn iterated_idea(test_config: &TestConfig) -> Result<()> {
    let mut records = read_records("pyca/ciphers/IDEA/idea-ecb.txt");
    records.retain(|record| record.contains_key("ciphertext1000"));
    ensure!(!records.is_empty(), "there is no iterated answer");
    let records: Vec<_> = records.iter().step_by(records.len().div_ceil(12)).collect();
    let jobs = records.iter().map(|record| {
        let key = Rc::new(Key { cipher: Cipher::Idea, cipher_key: record["key"].clone(), ..Key::NONE });
        Job { iv: record["plaintext"].clone(), ..Job::seal(&key, Mode::Cbc, vec![0; 8 * 1000]) }
    });
    let outputs = test_config.bench(StimulusTiming::Full { latency: 1 })?.run(&jobs.collect::<Vec<_>>())?;
    for (record, output) in records.into_iter().zip(outputs) {
        for count in [100, 1000] {
            let block = &output.body[8 * (count - 1)..][..8];
            ensure!(block == record[&format!("ciphertext{count}")], "encryption {count} is wrong: {record:x?}");
        }
    }
    Ok(())
}

impl Chain {
    /// The output becomes the body. The old body becomes the IV, and GCM's tag the associated data.
    fn step(&mut self, Output { body, tag, .. }: Output) {
        let job = &mut self.job;
        job.iv = job.body[..job.iv.len()].into();
        job.body = if job.mode == Mode::None { tag.clone() } else { body };
        if job.mode == Mode::Gcm {
            job.associated = tag;
        }
        self.outputs.extend(&job.body);
    }

    fn change_key(&mut self) {
        let key = Rc::make_mut(&mut self.job.key);
        let bytes = key.cipher_key.iter_mut().chain(&mut key.mac_key);
        bytes.rev().zip(self.outputs.drain(..).rev()).for_each(|(key, output)| *key ^= output);
    }
}

fn make_initial_jobs(configuration: &Configuration, rng: &mut Rng) -> Vec<Job> {
    let mut jobs = Vec::new();
    for &core in &configuration.ciphers {
        for &length in core.key_bytes() {
            let key = Rc::new(Key { cipher: core, cipher_key: random_bytes(length, rng), ..Key::NONE });
            for mode in configuration.get_supported_modes(core) {
                let (iv, tag) =
                    (random_bytes(get_iv_bytes(core, mode), rng), vec![0; 16 * usize::from(mode == Mode::Gcm)]);
                let job = Job { iv, tag, ..Job::seal(&key, mode, random_bytes(core.block_bytes(), rng)) };
                jobs.extend([Job { direction: Direction::Open, ..job.clone() }, job]);
            }
        }
    }
    for core in &configuration.hashes {
        let key = Rc::new(Key { hash: core.hash, mac_key: random_bytes(64, rng), ..Key::NONE });
        jobs.push(Job { tag: vec![0; core.digest_bytes], ..Job::seal(&key, Mode::None, random_bytes(64, rng)) });
    }
    jobs
}
