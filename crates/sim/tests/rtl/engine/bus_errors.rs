//! Packet memory that returns a bus error for some accesses.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use sprat_fpga::layout::{Cipher, Descriptor, KeyRecord, Mode, RINGS, Status, register};
use sprat_sim::bench::engine::{Host, get_tag_offset};
use sprat_sim::bench::{Bench, Job};

use super::{check_output, expect_status, make_cbc_hmac_job, make_cipher_and_mac_key, start};
use crate::TestConfig;
use crate::residue::{TIMING, check_no_key_remains};

#[derive(Clone, Copy, Debug)]
enum Part {
    Descriptor,
    BodyRead,
    BodyWrite,
    TagWrite,
}

const PARTS: [Part; 4] = [Part::Descriptor, Part::BodyRead, Part::BodyWrite, Part::TagWrite];

impl Part {
    /// Its offsets, which are none if the job has no such part. The descriptor is at `entry`.
    fn get_range(self, job: &Job, descriptor: &Descriptor, entry: usize) -> Range<usize> {
        let (source, destination) = (descriptor.source as usize, descriptor.destination as usize);
        let (start, bytes) = match self {
            Self::Descriptor => (entry, Descriptor::LEN),
            Self::BodyRead => (source, job.body.len()),
            Self::BodyWrite => (destination, if job.mode == Mode::None { 0 } else { job.body.len() }),
            Self::TagWrite => (destination + get_tag_offset(job.body.len()), job.tag.len()),
        };
        start..start + bytes
    }

    fn fail_at(self, host: &mut Host, offset: usize) {
        let is_write = matches!(self, Self::BodyWrite | Self::TagWrite);
        if is_write { &mut host.memory.failing_writes } else { &mut host.memory.failing_reads }
            .push(offset..offset + 1);
    }
}

/// The first, a middle and the last byte of each part, between two jobs that must be unaffected.
pub fn bus_errors_fail_only_their_job(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    let sealing = make_cbc_hmac_job(&mut generator, 272)?;
    let mut jobs = vec![sealing.make_open_job(sealing.expected()), sealing];
    if test_config.configuration.modes.contains(&Mode::Gcm) {
        let key = make_cipher_and_mac_key(&mut generator, |cipher| cipher == Cipher::Aes).context("no AES")?;
        let sealing = generator.make_seal_job_in_mode(&key, Mode::Gcm, false, 250);
        jobs.extend([sealing.make_open_job(sealing.expected()), sealing]);
    }
    for (slot, job) in host.install(&jobs)?.into_iter().zip(&jobs) {
        for (part, half) in PARTS.into_iter().flat_map(|part| [0, 1, 2].map(|half| (part, half))) {
            let descriptors = [(); 3].map(|()| host.stage(slot, job));
            let entry = host.memory.memory_layout().descriptor(1, host.memory.completed(1) + 1);
            let offsets = part.get_range(job, &descriptors[1], entry);
            if offsets.is_empty() {
                continue;
            }
            part.fail_at(&mut host, offsets.start + (offsets.len() - 1) * half / 2);
            let context = || format!("{part:?} failing {half}/2 of the way: {job}");
            let statuses = host.execute(descriptors.clone().map(|descriptor| (1, descriptor))).with_context(context)?;
            ensure!(statuses[1] == Status::BusError, "{statuses:?} with {}", context());
            for n in [0, 2] {
                check_output(&mut host, job, &descriptors[n], statuses[n]).with_context(context)?;
            }
            (host.memory.failing_reads, host.memory.failing_writes) = Default::default();
        }
    }
    host.check_counters()
}

pub fn an_unreadable_key_is_not_installed(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    let job = make_cbc_hmac_job(&mut generator, 32)?;
    for byte in [0, 56, 64, KeyRecord::LEN - 1] {
        let (install, seal) = (host.stage_key(7, &job.key), host.stage(7, &job));
        Part::BodyRead.fail_at(&mut host, install.source as usize + byte);
        expect_status(&mut host, "an install from failing memory", install, Status::BusError)?;
        expect_status(&mut host, "a job after a failed install", seal, Status::NoKey)?;
    }
    host.rekey(&[(7, Some(job.key.clone()))])?;
    job.check(&host.process(&[(7, &job)])?[0])?;
    host.check_counters()
}

/// Such a job ends just after its first step, which for GCM is to compute the hash key.
pub fn an_unreadable_body_leaves_no_key(test_config: &TestConfig) -> Result<()> {
    let open = || Host::new(&test_config.configuration, TIMING, test_config.seed).map(Box::new);
    check_no_key_remains(test_config, open, |host, jobs| {
        let job = jobs.iter().max_by_key(|job| job.mode as u8).context("there is no job")?;
        let job = Job { associated: Vec::new(), ..job.clone() };
        let slot = host.install(std::slice::from_ref(&job))?[0];
        let descriptor = host.stage(slot, &job);
        Part::BodyRead.fail_at(host, descriptor.source as usize);
        expect_status(host, "a job in failing memory", descriptor, Status::BusError)?;
        host.release_all()
    })
}

pub fn a_lost_completion_is_counted(test_config: &TestConfig) -> Result<()> {
    let (mut host, _) = start(test_config)?;
    let lost = host.memory.memory_layout().completion(2, 1);
    Part::BodyWrite.fail_at(&mut host, lost);
    host.execute(vec![(2, Descriptor::default()); 3])?;
    host.check_counters()?;
    host.expect("lost_completions", register::LOST_COMPLETIONS, 1)?;
    host.expect("jobs", register::JOBS, 2)
}

/// About a third of many concurrent jobs fail, and their lanes are then reused by other jobs.
pub fn scattered_bus_errors(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    let keys = generator.keys(8);
    let jobs = generator.jobs(&keys, 2 * test_config.configuration.lanes + 100, 300);
    let (mut descriptors, mut expects_bus_error) = (Vec::new(), Vec::new());
    for (slot, job) in host.install(&jobs)?.into_iter().zip(&jobs) {
        let (descriptor, part) = (host.stage(slot, job), PARTS[generator.rng.random_range(1..PARTS.len())]);
        let offsets =
            Some(part.get_range(job, &descriptor, 0)).filter(|offsets| !offsets.is_empty() && generator.rng.random());
        expects_bus_error.push(offsets.is_some());
        offsets.into_iter().for_each(|offsets| part.fail_at(&mut host, generator.rng.random_range(offsets)));
        descriptors.push(descriptor);
    }
    let statuses = host.execute((0..RINGS).cycle().zip(descriptors.clone()))?;
    for (n, job) in jobs.iter().enumerate() {
        match expects_bus_error[n] {
            true => ensure!(statuses[n] == Status::BusError, "{:?} from failing memory: {job}", statuses[n]),
            false => check_output(&mut host, job, &descriptors[n], statuses[n])?,
        }
    }
    host.check_counters()
}
