//! Key jobs among packets.

use anyhow::{Result, ensure};
use sprat_fpga::layout::{SLOTS, Status};
use sprat_sim::bench::Bench;
use sprat_sim::bench::engine::release;

use super::{check_output, expect_status, make_cbc_hmac_job, start};
use crate::TestConfig;

/// Several times over in one slot, so that a job which ran early or late would meet another key.
pub fn one_batch_installs_uses_and_releases(test_config: &TestConfig) -> Result<()> {
    const SLOT: u8 = 9;
    let (mut host, mut generator) = start(test_config)?;
    let (mut steps, mut expected) = (Vec::new(), Vec::new());
    for key in generator.keys(5) {
        let jobs = generator.jobs(std::slice::from_ref(&key), 4, 300);
        let job_after_release = host.stage(SLOT, &jobs[0]);
        steps.push(host.stage_key(SLOT, &key));
        steps.extend(jobs.iter().map(|job| host.stage(SLOT, job)));
        steps.extend([release(SLOT), job_after_release]);
        expected.push(Err(Status::Success));
        expected.extend(jobs.into_iter().map(Ok));
        expected.extend([Err(Status::Success), Err(Status::NoKey)]);
    }
    let statuses = host.execute(steps.iter().map(|descriptor| (3, descriptor.clone())))?;
    for (n, (status, expected)) in statuses.into_iter().zip(expected).enumerate() {
        match expected {
            Ok(job) => check_output(&mut host, &job, &steps[n], status)?,
            Err(expected) => ensure!(status == expected, "step {n} gave {status:?}, not {expected:?}"),
        }
    }
    host.check_counters()
}

pub fn a_release_waits_for_other_rings(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    let job = make_cbc_hmac_job(&mut generator, 1024)?;
    let slot = host.install(std::slice::from_ref(&job))?[0];
    let (descriptor, writes) = (host.stage(slot, &job), host.memory.writes());
    host.enqueue(0, descriptor.clone());
    host.wait_for("the first output", |host| (host.memory.writes() > writes).then_some(()))?;
    host.enqueue(1, release(slot));
    let finished = host.drain()?;
    ensure!(finished[0].ring == 0 && finished[1].status == Status::Success, "the completions are {finished:?}");
    check_output(&mut host, &job, &descriptor, finished[0].status)
}

/// And a release empties no slot but its own.
pub fn every_slot_holds_its_own_key(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    let jobs: Vec<_> = generator.keys(SLOTS).iter().map(|key| generator.make_seal_job(key, 48)).collect();
    host.rekey(&(0..).zip(&jobs).map(|(slot, job)| (slot, Some(job.key.clone()))).collect::<Vec<_>>())?;
    let mut held: Vec<_> = (0..).zip(&jobs).collect();
    for released in [63, 42, 21, 0] {
        let outputs = host.process(&held)?;
        held.iter().zip(&outputs).try_for_each(|((_, job), output)| job.check(output))?;
        let (slot, job) = held.remove(released);
        host.rekey(&[(slot, None)])?;
        let descriptor = host.stage(slot, job);
        expect_status(&mut host, "a job for a released slot", descriptor, Status::NoKey)?;
    }
    Ok(())
}
