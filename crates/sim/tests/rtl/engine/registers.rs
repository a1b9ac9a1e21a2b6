//! The register map. Every read of the host's also fails if it gives all ones.

use anyhow::{Result, ensure};
use sprat_fpga::layout::{self, RINGS, register, ring_register};
use sprat_sim::bench::engine::{Host, get_ring_offset};
use sprat_sim::bench::{Bench, StimulusTiming};

use super::start;
use crate::TestConfig;

const SPACE_BYTES: usize = 4096;

fn bits(numbers: impl Iterator<Item = u8>) -> usize {
    numbers.map(|number| 1 << number).sum()
}

pub fn identity(test_config: &TestConfig) -> Result<()> {
    let configuration = &test_config.configuration;
    let mut host = Host::stopped(configuration, StimulusTiming::Randomized, test_config.seed)?;
    let modes = configuration
        .ciphers
        .iter()
        .flat_map(|&core| configuration.get_supported_modes(core))
        .map(|mode| 1 << mode as u8);
    [
        ("identity", register::IDENTITY, layout::IDENTITY),
        ("version", register::VERSION, layout::VERSION),
        ("image", register::IMAGE, configuration.design.parameters["Config"]),
        ("ciphers", register::CIPHERS, bits(configuration.ciphers.iter().map(|&core| core as u8))),
        ("hashes", register::HASHES, bits(configuration.hashes.iter().map(|core| core.hash as u8))),
        ("modes", register::MODES, modes.fold(1 << layout::Mode::None as u8, |all, mode| all | mode)),
        ("slots", register::SLOTS, layout::SLOTS),
        ("rings", register::RINGS, RINGS),
        ("lanes", register::LANES, configuration.lanes),
        ("max_length", register::MAX_LENGTH, layout::MAX_LENGTH),
    ]
    .into_iter()
    .try_for_each(|(name, offset, expected)| host.expect(name, offset, expected))
}

/// Writes all ones everywhere but to `enable`. Only the documented bits may change.
pub fn register_writes(test_config: &TestConfig) -> Result<()> {
    let mut host = Host::stopped(&test_config.configuration, StimulusTiming::Randomized, test_config.seed)?;
    let setup = [
        (register::MEMORY_BASE_LOW, 0xffff_f000),
        (register::MEMORY_BASE_HIGH, 0xf_ffff),
        (register::MEMORY_SIZE, 0xffff_f000),
        (register::RING_ORDER, 0xf),
    ];
    let per_ring = [
        (ring_register::SUBMITTED, 0xffff),
        (ring_register::ACKNOWLEDGED, 0xffff),
        (ring_register::INTERRUPT_ENABLE, 1),
    ];
    let ring_registers =
        (0..RINGS).flat_map(|ring| per_ring.map(|(offset, bits)| (get_ring_offset(ring, offset), bits)));
    let writable: Vec<(usize, usize)> = setup.into_iter().chain(ring_registers).collect();

    let offsets = (0..SPACE_BYTES).step_by(4);
    let before: Vec<usize> = offsets.clone().map(|offset| host.read(offset)).collect::<Result<_>>()?;
    for (&(offset, _), strobes) in writable.iter().zip([0, 1, 3, 7, 0xe].into_iter().cycle()) {
        ensure!(!host.write_bytes(offset, u32::MAX, strobes)?.is_okay, "a write of part of {offset:#x} was accepted");
        host.expect("a register after a partial write", offset, before[offset / 4])?;
    }
    host.randomize_timing();
    offsets.clone().filter(|&offset| offset != register::ENABLE).try_for_each(|offset| host.write(offset, u32::MAX))?;
    for (offset, before) in offsets.zip(before) {
        let written = writable.iter().find(|register| register.0 == offset);
        host.expect("a register", offset, written.map_or(before, |register| register.1))?;
    }

    host.start(host.memory.memory_layout())?;
    host.write(register::ENABLE, u32::MAX)?;
    host.expect("enable", register::ENABLE, 1)?;
    setup.into_iter().try_for_each(|(offset, _)| {
        let value = host.read(offset)?;
        host.write(offset, !value as u32)?;
        host.expect("a setup register of a running engine", offset, value)
    })
}

pub fn counters(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    host.expect("busy_cycles", register::BUSY_CYCLES, 0)?;
    let (keys, first_cycle) = (generator.keys(4), host.model().cycles());
    host.run(&generator.jobs(&keys, 40, 300))?;
    let elapsed = (host.model().cycles() - first_cycle) as usize;
    host.check_counters()?;
    let busy = host.read(register::BUSY_CYCLES)?;
    let upper_bound = (host.model().cycles() - first_cycle) as usize;
    ensure!(elapsed / 2 < busy && busy < upper_bound, "busy for {busy} cycles of {elapsed}");
    let steps = host.read(register::STEPS)?;
    ensure!(40 < steps && steps < busy, "{steps} steps for 40 jobs in {busy} cycles");
    host.wait(100)?;
    host.expect("steps of an idle engine", register::STEPS, steps)?;
    host.expect("busy_cycles of an idle engine", register::BUSY_CYCLES, busy)?;

    host.stop()?;
    host.check_counters()?;
    host.expect("busy_cycles", register::BUSY_CYCLES, 0)
}
