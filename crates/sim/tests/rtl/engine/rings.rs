//! The rings and the interrupt. The memory's audit checks each completion's address, index and phase.

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use sprat_fpga::layout::{Descriptor, MAX_RING_ORDER, RINGS, SLOTS, Status, ring_register};
use sprat_sim::bench::engine::{Host, MemoryLayout, get_ring_offset, release};
use sprat_sim::bench::{Bench, StimulusTiming};

use super::{make_cbc_hmac_job, start};
use crate::TestConfig;
use crate::random::JobGenerator;

/// The engine rejects these immediately, in a pattern that shows whether it read the right entry.
fn run_rejected_jobs(host: &mut Host, counts: [usize; RINGS]) -> Result<()> {
    let kinds = [(Descriptor::default(), Status::BadOpcode), (release(SLOTS as u8), Status::BadSlot)];
    let requests =
        (0..RINGS).flat_map(|ring| (0..counts[ring]).map(move |n| (ring, (n + ring).count_ones() as usize % 2)));
    let statuses = host.execute(requests.clone().map(|(ring, kind)| (ring, kinds[kind].0.clone())))?;
    ensure!(requests.map(|(_, kind)| kinds[kind].1).eq(statuses), "a descriptor was read from the wrong entry");
    host.check_counters()
}

pub fn every_ring_order_wraps(test_config: &TestConfig) -> Result<()> {
    let mut host = Host::stopped(&test_config.configuration, StimulusTiming::Full { latency: 2 }, test_config.seed)?;
    for ring_order in 0..=MAX_RING_ORDER as u32 {
        let memory_layout = MemoryLayout { ring_order, ..host.memory.memory_layout() };
        // Small rings wrap three times; of the large ones, one wraps once.
        let mut counts = [3 * memory_layout.entries().min(32) + 1; RINGS];
        counts[ring_order as usize % RINGS] += memory_layout.entries();
        host.start(memory_layout)?;
        run_rejected_jobs(&mut host, counts).with_context(|| format!("ring order {ring_order}"))?;
        host.stop()?;
    }
    Ok(())
}

pub fn counts_wrap_at_16_bits(test_config: &TestConfig) -> Result<()> {
    let mut host = Host::new(&test_config.configuration, StimulusTiming::Full { latency: 1 }, test_config.seed)?;
    run_rejected_jobs(&mut host, [0, (1 << 16) + 300, 0, 0])
}

/// An entry from before the ring wrapped, an entry with any one such stale word, and zeroed memory. None may write
/// output.
pub fn stale_descriptors_are_rejected(test_config: &TestConfig) -> Result<()> {
    let mut host = Host::stopped(&test_config.configuration, StimulusTiming::Full { latency: 1 }, test_config.seed)?;
    host.start(MemoryLayout { ring_order: 0, ..host.memory.memory_layout() })?;
    let mut generator = JobGenerator::new(test_config);
    let keys = generator.keys(1);
    let job = generator.make_seal_job(&keys[0], 64);
    let slot = host.install(std::slice::from_ref(&job))?[0];
    let offset = host.memory.memory_layout().descriptor(0, 0);
    let read_entry = |host: &mut Host| host.memory.bytes()[offset..][..Descriptor::LEN].to_vec();
    let words = (0..Descriptor::LEN).step_by(8).map(|start| (start..start + 8, false));
    for (range, is_zeroed) in [(0..Descriptor::LEN, false), (0..Descriptor::LEN, true)].into_iter().chain(words) {
        let descriptor = host.stage(slot, &job);
        ensure!(host.execute([(0, descriptor)])? == [Status::Success], "a fresh descriptor was rejected");
        let stale_entry = if is_zeroed { vec![0; Descriptor::LEN] } else { read_entry(&mut host) };
        // Each word of this descriptor differs from the previous one's.
        let descriptor =
            Descriptor { iv: generator.rng.random(), associated: generator.rng.random(), ..host.stage(slot, &job) };
        host.enqueue(0, Descriptor { length: descriptor.length + 16, ..descriptor });
        // One cycle writes the entry and starts the doorbell write, so the engine has not read the entry yet.
        host.step()?;
        host.memory.bytes()[offset..][range.clone()].copy_from_slice(&stale_entry[range.clone()]);
        let status = host.drain()?[0].status;
        ensure!(status == Status::StaleDescriptor, "a descriptor with stale bytes {range:?} gave {status:?}");
    }
    host.check_counters()
}

pub fn rings_are_served_round_robin(test_config: &TestConfig) -> Result<()> {
    let (mut host, lanes) = (
        Host::new(&test_config.configuration, StimulusTiming::Full { latency: 4 }, 0)?,
        test_config.configuration.lanes,
    );
    let job = make_cbc_hmac_job(&mut JobGenerator::new(test_config), 16)?;
    let slot = host.install(std::slice::from_ref(&job))?[0];
    let jobs_per_ring = lanes + 32;
    for ring in (0..RINGS).flat_map(|ring| std::iter::repeat_n(ring, jobs_per_ring)) {
        let descriptor = host.stage(slot, &job);
        host.enqueue(ring, descriptor);
    }
    let finished = host.drain()?;
    for ring in 0..RINGS {
        let share = finished[..finished.len() / 2].iter().filter(|job| job.ring == ring).count();
        ensure!(
            share.abs_diff(jobs_per_ring / 2) <= jobs_per_ring / 8,
            "ring {ring} had {share} of the first {} completions",
            2 * jobs_per_ring
        );
    }
    Ok(())
}

pub fn interrupt(test_config: &TestConfig) -> Result<()> {
    fn expect(host: &mut Host, level: bool, when: &str) -> Result<()> {
        host.check_counters()?;
        ensure!(host.accelerator.interrupt() == level, "the interrupt is {} {when}", !level);
        Ok(())
    }
    let (mut host, _) = start(test_config)?;
    for ring in 0..RINGS {
        let [enable, acknowledged] = [ring_register::INTERRUPT_ENABLE, ring_register::ACKNOWLEDGED];
        let [enable, acknowledged] = [enable, acknowledged].map(|register| get_ring_offset(ring, register));
        host.execute(vec![(ring, Descriptor::default()); 2])?;
        expect(&mut host, false, "while it is disabled")?;
        host.write(enable, 1)?;
        expect(&mut host, true, "once enabled, with two completions unacknowledged")?;
        host.write(acknowledged, 1)?;
        expect(&mut host, true, "with one completion unacknowledged")?;
        host.write(acknowledged, 2)?;
        expect(&mut host, false, "with every completion acknowledged")?;

        host.enqueue(ring, Descriptor::default());
        host.wait_for("the interrupt", |host| host.accelerator.interrupt().then_some(()))?;
        ensure!(host.memory.completed(ring) == 3, "the interrupt came before its completion");
        host.drain()?;
        host.write(enable, 0)?;
        expect(&mut host, false, "once disabled again")?;
    }
    host.write(get_ring_offset(0, ring_register::INTERRUPT_ENABLE), 1)?;
    host.stop()?;
    expect(&mut host, false, "with the engine stopped")
}
