//! RC4, whose keystream position advances with every job.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, ensure};
use sprat_fpga::layout::{Cipher, Descriptor, Mode, Status};
use sprat_sim::bench::engine::Host;
use sprat_sim::bench::{Bench, Job, Key, StimulusTiming};

use crate::TestConfig;

/// From RFC 6229: keys that count up from 1, and their first 16 bytes of keystream.
const ANSWERS: [(u8, &str); 4] = [
    (8, "97ab8a1bf0afb96132f2f67258da15a8"),
    (16, "9ac7cc9a609d1ef7b2932899cde41b97"),
    (24, "0595e57fe5f0bb3c706edac8a4b2db11"),
    (32, "eaa6bd25880bf93d3f5d1e4ca2611d91"),
];

fn make_keystream_job(key_bytes: u8, bytes: usize) -> Job {
    let key = Rc::new(Key { cipher: Cipher::Rc4, cipher_key: (1..=key_bytes).collect(), ..Key::NONE });
    Job::seal(&key, Mode::Ecb, vec![0; bytes])
}

pub fn keystream_continues_across_jobs(test_config: &TestConfig) -> Result<()> {
    let jobs: Vec<Job> =
        ANSWERS.iter().flat_map(|&(key_bytes, _)| [8, 8].map(|n| make_keystream_job(key_bytes, n))).collect();
    let outputs = test_config.bench(StimulusTiming::Randomized)?.run(&jobs)?;
    for ([first, second], (key_bytes, published)) in outputs.as_chunks().0.iter().zip(ANSWERS) {
        let actual_hex = hex::encode([&first.body[..], &second.body].concat());
        ensure!(actual_hex == published, "the key of {key_bytes} bytes gave {actual_hex}");
    }
    Ok(())
}

/// A host should not do this, but it must not cost the secrecy of its data.
pub fn jobs_that_share_a_slot_share_no_keystream(test_config: &TestConfig) -> Result<()> {
    const JOBS: usize = 24;
    let (mut bench, job) = (test_config.bench(StimulusTiming::Randomized)?, make_keystream_job(16, 64));
    let slot = bench.install(std::slice::from_ref(&job))?[0];
    let actual: Vec<u8> = bench.process(&[(slot, &job); JOBS])?.into_iter().flat_map(|output| output.body).collect();
    let expected = make_keystream_job(16, 64 * JOBS).expected().body;
    let [actual, expected] = [&actual, &expected].map(|bytes| bytes.chunks(8).collect::<BTreeSet<_>>());
    ensure!(actual == expected, "the jobs did not divide the keystream among them");
    Ok(())
}

pub fn stream_cipher_rejects_chained_modes(test_config: &TestConfig) -> Result<()> {
    let (mut host, job) = (
        Host::new(&test_config.configuration, StimulusTiming::Randomized, test_config.seed)?,
        make_keystream_job(16, 64),
    );
    let slot = host.install(std::slice::from_ref(&job))?[0];
    for mode in [Mode::Cbc, Mode::Ctr] {
        let descriptor = Descriptor { mode: mode as u8, ..host.stage(slot, &job) };
        let status = host.execute_one(descriptor)?;
        ensure!(status == Status::Unsupported, "{mode:?} gave {status:?}");
    }
    // The rejected jobs consumed no keystream.
    host.run(&[job]).map(drop)
}
