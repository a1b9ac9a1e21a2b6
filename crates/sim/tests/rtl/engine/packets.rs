//! Whole packets, good and bad.

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use sprat_crypto::testing::{random_bytes, random_keys};
use sprat_crypto::{Direction, Framing, JobStatus, PacketKey, SoftwareKey, Suite};
use sprat_fpga::layout::{Mode, RINGS};
use sprat_sim::Stalls;
use sprat_sim::axi::{Timing, WriteOrder};
use sprat_sim::bench::{Bench, Job, make_esp_job};

use super::{check_output, start};
use crate::TestConfig;
use crate::random::flip_random_bit;

/// Every suite of the daemon's that the image has the cores for: sealed, opened, and forged in each part.
pub fn esp_packets(test_config: &TestConfig) -> Result<()> {
    let ((mut host, _), mut rng) = (start(test_config)?, test_config.rng());
    let (mut jobs, mut expected) = (Vec::new(), Vec::new());
    for suite in Suite::all() {
        let keys = random_keys(suite, &mut rng);
        let software = SoftwareKey::new(suite, &keys)?;
        for framing in [Framing::esp(None), Framing::esp(Some(rng.random()))] {
            let body_start = framing.header_len + suite.iv_len();
            let tag_start = body_start + rng.random_range(1..400usize).next_multiple_of(suite.block_len().max(4));
            let plain = random_bytes(tag_start + suite.tag_len(), &mut rng);
            let mut sealed = plain.clone();
            ensure!(software.seal(&mut sealed, framing) == JobStatus::Done, "{suite} did not seal");

            let mut add = |direction, packet: &[u8], output: Option<&[u8]>| {
                let job = make_esp_job(suite, &keys, direction, framing, packet);
                if let Some(job) = job.filter(|job| job.runs_on(&test_config.configuration)) {
                    jobs.push(job);
                    expected.push((suite, output.map(Vec::from)));
                }
            };
            add(Direction::Seal, &plain, Some(&sealed[body_start..]));
            for part in [
                0..0,
                0..framing.header_len,
                framing.header_len..body_start,
                body_start..tag_start,
                tag_start..plain.len(),
            ] {
                let mut received = sealed.clone();
                if !part.is_empty() {
                    flip_random_bit(&mut received[part], &mut rng);
                }
                let mut opened = received.clone();
                let is_authentic = software.open(&mut opened, framing) == JobStatus::Done;
                add(Direction::Open, &received, is_authentic.then_some(&opened[body_start..tag_start]));
            }
        }
    }
    ensure!(!jobs.is_empty(), "the image has no suite");
    for ((output, job), (suite, expected)) in host.run(&jobs)?.into_iter().zip(&jobs).zip(expected) {
        ensure!(
            (!output.has_tag_mismatch).then(|| [output.body, output.tag].concat()) == expected,
            "{suite} differs: {job}"
        );
    }
    Ok(())
}

/// One bit of each part, and each byte of the tag, among packets that are left alone.
pub fn tampering(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    let mut jobs = Vec::new();
    for key in generator.keys(12) {
        for _ in 0..3 {
            let length = generator.rng.random_range(16..150);
            let sealing = generator.make_seal_job(&key, length);
            if sealing.tag.is_empty() {
                continue;
            }
            let (good, rng) = (sealing.make_open_job(sealing.expected()), &mut generator.rng);
            let mut forge = |change: &mut dyn FnMut(&mut Job)| {
                let mut job = good.clone();
                change(&mut job);
                jobs.push((job, true));
            };
            forge(&mut |job| flip_random_bit(&mut job.body, rng));
            forge(&mut |job| *job.body.last_mut().expect("a body") ^= 1);
            (0..good.tag.len()).for_each(|byte| forge(&mut |job| job.tag[byte] ^= 1 << rng.random_range(0..8)));
            // ESP's IV is associated data under HMAC, and the nonce under GCM.
            if !good.associated.is_empty() {
                forge(&mut |job| flip_random_bit(&mut job.associated, rng));
            }
            if good.mode == Mode::Gcm {
                forge(&mut |job| flip_random_bit(&mut job.iv, rng));
            }
            if let Some(high) = good.sequence_high {
                forge(&mut |job| job.sequence_high = Some(high ^ 1 << rng.random_range(0..32)));
            }
            jobs.push((good, false));
        }
    }
    let (jobs, forged): (Vec<Job>, Vec<bool>) = jobs.into_iter().unzip();
    let mismatches: Vec<bool> = host.run(&jobs)?.iter().map(|output| output.has_tag_mismatch).collect();
    ensure!(forged.contains(&true) && mismatches == forged, "the tag mismatches are {mismatches:?}");
    host.check_counters()
}

/// With all five channels stalling.
pub fn every_write_order(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    let keys = generator.keys(8);
    for write_order in WriteOrder::ALL {
        let jobs = generator.jobs(&keys, test_config.configuration.lanes + 16, 300);
        let slots = host.install(&jobs)?;
        let descriptors: Vec<_> = slots.into_iter().zip(&jobs).map(|(slot, job)| host.stage(slot, job)).collect();
        let stalls = std::array::from_fn(|_| Stalls::random(&mut generator.rng));
        host.accelerator.bus.timing = Timing { latency: 1..=40, write_order, stalls };
        descriptors.iter().enumerate().for_each(|(n, descriptor)| host.enqueue(n % RINGS, descriptor.clone()));
        for done in host.drain().with_context(|| format!("{write_order:?}"))? {
            check_output(&mut host, &jobs[done.number], &descriptors[done.number], done.status)?;
        }
    }
    host.check_counters()
}
