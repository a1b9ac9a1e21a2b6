//! What only a whole image does, seen through its AXI ports.

mod bus_errors;
mod control;
mod key_jobs;
mod packets;
mod refusals;
mod registers;
mod rings;

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
pub use packets::every_write_order;
pub use rings::stale_descriptors_are_rejected;
use sprat_fpga::layout::{Cipher, Descriptor, Hash, Mode, Status};
use sprat_sim::bench::engine::Host;
use sprat_sim::bench::{Job, Key, StimulusTiming};

use crate::random::JobGenerator;
use crate::{Test, TestConfig, named};

pub fn tests() -> Vec<(&'static str, Test)> {
    named![
        packets::esp_packets,
        packets::tampering,
        packets::every_write_order,
        refusals::refusals,
        refusals::random_descriptors,
        bus_errors::bus_errors_fail_only_their_job,
        bus_errors::an_unreadable_key_is_not_installed,
        bus_errors::an_unreadable_body_leaves_no_key,
        bus_errors::a_lost_completion_is_counted,
        bus_errors::scattered_bus_errors,
        key_jobs::one_batch_installs_uses_and_releases,
        key_jobs::a_release_waits_for_other_rings,
        key_jobs::every_slot_holds_its_own_key,
        rings::every_ring_order_wraps,
        rings::stale_descriptors_are_rejected,
        rings::rings_are_served_round_robin,
        rings::interrupt,
        registers::identity,
        registers::register_writes,
        registers::counters,
        control::misconfigured,
        control::stop_with_jobs_in_flight_allows_restart,
        control::stopping_leaves_no_key,
        control::reset_leaves_no_key,
    ]
}

/// These take many cycles, and their logic is the same in every image.
pub fn list_long_tests() -> Vec<(&'static str, Test)> {
    named![rings::counts_wrap_at_16_bits]
}

/// Returns a host with randomized timing whose engine is running, and a job generator for it.
fn start(test_config: &TestConfig) -> Result<(Host, JobGenerator)> {
    Ok((
        Host::new(&test_config.configuration, StimulusTiming::Randomized, test_config.seed)?,
        JobGenerator::new(test_config),
    ))
}

/// A key with both parts, for a cipher that `filter` accepts.
fn make_cipher_and_mac_key(generator: &mut JobGenerator, filter: impl Fn(Cipher) -> bool) -> Option<Rc<Key>> {
    generator
        .keys(64)
        .into_iter()
        .find(|key| key.hash != Hash::None && key.cipher != Cipher::None && filter(key.cipher))
}

/// A CBC and HMAC job that seals.
fn make_cbc_hmac_job(generator: &mut JobGenerator, length: usize) -> Result<Job> {
    let key = make_cipher_and_mac_key(generator, |_| true).context("the image lacks a cipher or a hash")?;
    Ok(generator.make_seal_job_in_mode(&key, Mode::Cbc, true, length))
}

fn check_output(host: &mut Host, job: &Job, descriptor: &Descriptor, status: Status) -> Result<()> {
    host.output(job, descriptor, status).and_then(|output| job.check(&output)).with_context(|| job.to_string())
}

fn expect_status(host: &mut Host, what: &str, descriptor: Descriptor, expected: Status) -> Result<()> {
    let status = host.execute_one(descriptor).with_context(|| what.to_owned())?;
    ensure!(status == expected, "{what} gave {status:?}, not {expected:?}");
    Ok(())
}
