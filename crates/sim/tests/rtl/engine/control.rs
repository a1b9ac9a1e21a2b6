//! Starting, stopping and reset.

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use sprat_fpga::layout::{MAX_RING_ORDER, RINGS, State, Status, ring_register};
use sprat_sim::bench::engine::{Host, MemoryLayout, get_ring_offset};
use sprat_sim::bench::{Bench, Job, StimulusTiming};

use super::{expect_status, make_cbc_hmac_job, start};
use crate::TestConfig;
use crate::random::JobGenerator;
use crate::residue::{TIMING, check_no_key_remains};

pub fn misconfigured(test_config: &TestConfig) -> Result<()> {
    let mut host = Host::stopped(&test_config.configuration, StimulusTiming::Randomized, test_config.seed)?;
    let good = MemoryLayout { ring_order: 7, ..host.memory.memory_layout() };
    for (memory_layout, expected) in [
        (MemoryLayout { ring_order: MAX_RING_ORDER as u32 + 1, ..good }, State::Misconfigured),
        (MemoryLayout { ring_order: 15, size: 1 << 31, ..good }, State::Misconfigured),
        (MemoryLayout { ring_order: 0, size: 0, ..good }, State::Misconfigured),
        (MemoryLayout { size: good.buffers() - 4096, ..good }, State::Misconfigured),
        (MemoryLayout { size: good.buffers(), ..good }, State::Running),
    ] {
        let state = host.try_start(memory_layout)?;
        ensure!(state == expected, "with {memory_layout:x?} the engine is {state:?}");
        if state == State::Misconfigured {
            host.write(get_ring_offset(0, ring_register::SUBMITTED), 1)?;
            check_bus_stays_idle(&mut host)?;
        }
        host.stop()?;
    }
    host.start(good)?;
    host.run(&[make_cbc_hmac_job(&mut JobGenerator::new(test_config), 100)?]).map(drop)
}

/// At random moments, among packets and among key jobs.
pub fn stop_with_jobs_in_flight_allows_restart(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    for round in 0..8 {
        let keys = generator.keys(3);
        let jobs = generator.jobs(&keys, test_config.configuration.lanes + 8, 600);
        let slots = host.install(&jobs)?;
        host.randomize_timing();
        if round % 4 == 3 {
            let install = host.stage_key(slots[0] ^ 1, &keys[0]);
            host.enqueue(0, install);
        }
        enqueue_all(&mut host, &slots, &jobs);
        let max_cycles = 64 << (round % 6);
        host.wait(generator.rng.random_range(max_cycles / 4..max_cycles))?;
        host.stop().with_context(|| format!("round {round}"))?;
        check_bus_stays_idle(&mut host)?;

        host.start(MemoryLayout { ring_order: generator.rng.random_range(2..=8), ..host.memory.memory_layout() })?;
        let stale = host.stage(slots[0], &jobs[0]);
        expect_status(&mut host, "a job for a key from before the stop", stale, Status::NoKey)?;
        host.run(&generator.jobs(&keys, test_config.configuration.lanes + 8, 48)).context("after a restart")?;
        host.check_counters()?;
    }
    Ok(())
}

pub fn stopping_leaves_no_key(test_config: &TestConfig) -> Result<()> {
    check_keys_erased_by(test_config, Host::stop)
}

pub fn reset_leaves_no_key(test_config: &TestConfig) -> Result<()> {
    check_keys_erased_by(test_config, Host::reset)
}

/// Once with the pipelines full, and once in the middle of an install.
fn check_keys_erased_by(test_config: &TestConfig, halt: fn(&mut Host) -> Result<()>) -> Result<()> {
    let open = || Host::new(&test_config.configuration, TIMING, test_config.seed).map(Box::new);
    check_no_key_remains(test_config, open, |host, jobs| {
        let slots = host.install(jobs)?;
        enqueue_all(host, &slots, jobs);
        host.wait(20 * test_config.configuration.lanes)?;
        halt(host)
    })
    .context("among packets")?;
    check_no_key_remains(test_config, open, |host, jobs| {
        let install = host.stage_key(1, &jobs[0].key);
        host.enqueue(0, install);
        host.wait(80)?;
        halt(host)
    })
    .context("during an install")
}

fn enqueue_all(host: &mut Host, slots: &[u8], jobs: &[Job]) {
    for (n, (&slot, job)) in slots.iter().zip(jobs).enumerate() {
        let descriptor = host.stage(slot, job);
        host.enqueue(n % RINGS, descriptor);
    }
}

fn check_bus_stays_idle(host: &mut Host) -> Result<()> {
    (0..200).try_for_each(|_| {
        host.step()?;
        ensure!(host.accelerator.bus.is_idle(), "an engine that is not running used the bus");
        Ok(())
    })
}
