//! MARS against Crypto++, since both its core and its reference are ours.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use sprat_crypto::testing::random_bytes;
use sprat_fpga::layout::{Cipher, Mode};
use sprat_sim::bench::{Job, Key, Output, StimulusTiming};

use crate::TestConfig;

/// About a third of all keys have a subkey that the schedule must modify.
const KEYS: usize = 3000;
const KEYS_FOR_THE_CORE: usize = 256;

pub fn is_installed() -> bool {
    Path::new("/usr/include/crypto++/mars.h").exists()
}

pub fn mars_agrees_with_cryptopp(test_config: &TestConfig) -> Result<()> {
    let mut rng = test_config.rng();
    let job = |length| {
        let key = Rc::new(Key { cipher: Cipher::Mars, cipher_key: random_bytes(length, &mut rng), ..Key::NONE });
        Job::seal(&key, Mode::Ecb, random_bytes(64, &mut rng))
    };
    let sealing: Vec<Job> = Cipher::Mars.key_bytes().iter().copied().cycle().take(KEYS).map(job).collect();
    let cryptopp_outputs = encrypt(&sealing)?;
    ensure!(cryptopp_outputs.len() == KEYS, "Crypto++ gave {} answers", cryptopp_outputs.len());

    let in_both_directions = |(job, body): (&Job, Vec<u8>)| {
        let sealed = Output { body, ..Output::default() };
        [(job.make_open_job(sealed.clone()), job.body.clone()), (job.clone(), sealed.body)]
    };
    let (jobs, expected): (Vec<Job>, Vec<Vec<u8>>) =
        sealing.iter().zip(cryptopp_outputs).flat_map(in_both_directions).unzip();
    for (job, expected) in jobs.iter().zip(&expected) {
        ensure!(job.expected().body == *expected, "on the CPU, {job} differs");
    }
    let outputs = test_config.bench(StimulusTiming::Full { latency: 1 })?.run(&jobs[..2 * KEYS_FOR_THE_CORE])?;
    for ((output, expected), job) in outputs.iter().zip(&expected).zip(&jobs) {
        ensure!(output.body == *expected, "on the core, {job} differs");
    }
    Ok(())
}

fn encrypt(jobs: &[Job]) -> Result<Vec<Vec<u8>>> {
    let directory = tempfile::tempdir()?;
    let [source, program, input] = ["mars.cpp", "mars", "input"].map(|name| directory.path().join(name));
    fs::write(&source, include_str!("cryptopp.cpp"))?;
    let built = Command::new("g++").arg("-std=c++23").arg(source).arg("-o").arg(&program).arg("-lcrypto++").status()?;
    ensure!(built.success(), "cannot build against Crypto++; install libcrypto++-dev");

    let line = |job: &Job| format!("{} {}\n", hex::encode(&job.key.cipher_key), hex::encode(&job.body));
    fs::write(&input, jobs.iter().map(line).collect::<String>())?;
    let output = String::from_utf8(Command::new(program).stdin(File::open(input)?).output()?.stdout)?;
    output.lines().map(|line| hex::decode(line).context("Crypto++'s answer")).collect()
}
