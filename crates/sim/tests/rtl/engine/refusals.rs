//! Malformed descriptors. The memory's audit fails any that writes, or that accesses memory outside its buffer.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Result, ensure};
use rand::RngExt;
use sprat_fpga::layout::Status::*;
use sprat_fpga::layout::{Cipher, Descriptor, Hash, KeyRecord, MAX_LENGTH, Mode, Opcode, RINGS, SLOTS, Status};
use sprat_sim::bench::engine::{Host, release};
use sprat_sim::bench::{Bench, Job, Key};

use super::{expect_status, make_cbc_hmac_job, make_cipher_and_mac_key, start};
use crate::TestConfig;

const FULL: u8 = 1;
const CIPHER_ONLY: u8 = 2;
const MAC_ONLY: u8 = 3;
const EMPTY: u8 = 4;

/// Runs `$base` with some fields changed.
macro_rules! cases {
    ($host:expr, $base:ident: $($status:expr => { $($field:ident: $value:expr),* })*) => {
        $(expect_status(
            $host,
            stringify!($base with $($field = $value),*),
            Descriptor { $($field: $value,)* ..$base.clone() },
            $status,
        )?;)*
    };
}

pub fn refusals(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    for &core in test_config.configuration.ciphers.iter().filter(|core| !core.is_stream()) {
        let key = make_cipher_and_mac_key(&mut generator, |cipher| cipher == core).expect("the image has a hash");
        let cipher_only = Rc::new(Key { hash: Hash::None, ..(*key).clone() });
        let mac_only = Rc::new(Key { cipher: Cipher::None, ..(*key).clone() });
        host.rekey(&[(FULL, Some(key.clone())), (CIPHER_ONLY, Some(cipher_only)), (MAC_ONLY, Some(mac_only))])?;
        let job = generator.make_seal_job_in_mode(&key, Mode::Cbc, true, 64);
        let job = Job { associated: vec![0; 8], sequence_high: None, tag: vec![0; 12], ..job };
        // The largest of the changed jobs still has a buffer to itself.
        let oversized = host.stage(FULL, &Job { body: vec![0; MAX_LENGTH + 64], ..job.clone() });
        let seal = Descriptor { length: 64, ..oversized };
        let digest = test_config.configuration.hash(key.hash).expect("the key is for this image").digest_bytes as u8;
        let has_gcm = test_config.configuration.get_supported_modes(core).contains(&Mode::Gcm);

        check_opcodes_and_slots(&mut host, &seal)?;
        check_lengths(&mut host, &seal, digest, core.block_bytes())?;
        check_counter_modes(&mut host, &seal, core.block_bytes(), has_gcm)?;
        check_addresses(&mut host, &seal)?;
        check_installs(&mut host, test_config, &key)?;
        // The rejected jobs have left the key intact.
        job.check(&host.process(&[(FULL, &job)])?[0])?;
    }
    host.check_counters()
}

fn check_opcodes_and_slots(host: &mut Host, seal: &Descriptor) -> Result<()> {
    let (none, release) = (Mode::None as u8, release(EMPTY));
    expect_status(host, "a zeroed descriptor", Descriptor::default(), BadOpcode)?;
    for opcode in (Opcode::ALL.len() as u8..16).chain([0]) {
        cases!(host, seal: BadOpcode => { opcode: opcode });
    }
    for mode in Mode::ALL.len() as u8..8 {
        cases!(host, seal: BadOpcode => { mode: mode });
    }
    cases!(host, seal:
        Success => {}
        BadOpcode => { mode: none, tag_length: 0, associated_length: 0 }
        BadSlot => { slot: SLOTS as u8 }
        BadSlot => { slot: 128 + FULL }
        NoKey => { slot: EMPTY }
        NoKey => { slot: CIPHER_ONLY }
        Success => { slot: CIPHER_ONLY, tag_length: 0, associated_length: 0 }
        NoKey => { slot: MAC_ONLY }
        Success => { slot: MAC_ONLY, mode: none }
    );
    cases!(host, release:
        Success => {}
        BadSlot => { slot: SLOTS as u8 + FULL }
    );
    Ok(())
}

fn check_lengths(host: &mut Host, seal: &Descriptor, digest: u8, block_bytes: usize) -> Result<()> {
    let (none, max_length, half_block) = (Mode::None as u8, MAX_LENGTH as u16, block_bytes as u16 / 2);
    cases!(host, seal:
        BadLength => { length: max_length + 16 }
        BadLength => { length: max_length + 1, mode: none }
        BadLength => { length: 0x4040 }
        BadLength => { length: 65 }
        BadLength => { length: 64 + half_block }
        BadLength => { length: 64 + half_block, mode: Mode::Ecb as u8 }
        BadLength => { tag_length: 7 }
        Success => { tag_length: digest }
        BadLength => { tag_length: digest + 1 }
        BadLength => { tag_length: 64 + 12 }
        BadLength => { associated_length: 12 }
        BadLength => { associated_length: 32 }
        BadLength => { associated_length: 128 + 8 }
        BadLength => { tag_length: 0 }
        BadLength => { tag_length: 0, associated_length: 0, extended: 1 }
        BadLength => { mode: none, length: 62, extended: 1 }
        Success => { mode: none, length: 60, extended: 1 }
    );
    Ok(())
}

fn check_counter_modes(host: &mut Host, seal: &Descriptor, block_bytes: usize, has_gcm: bool) -> Result<()> {
    let gcm = Descriptor { mode: Mode::Gcm as u8, ..seal.clone() };
    cases!(host, seal: if block_bytes == 16 { Success } else { Unsupported } => { mode: Mode::Ctr as u8 });
    if !has_gcm {
        cases!(host, gcm: Unsupported => {});
        return Ok(());
    }
    cases!(host, gcm:
        Success => { slot: CIPHER_ONLY, associated_length: 24, tag_length: 16 }
        NoKey => { slot: MAC_ONLY }
        BadLength => { tag_length: 0, associated_length: 0 }
        BadLength => { tag_length: 7 }
        BadLength => { tag_length: 17 }
        BadLength => { associated_length: 25 }
        BadLength => { extended: 1 }
    );
    Ok(())
}

/// The body is 64 bytes, and the tag 12.
fn check_addresses(host: &mut Host, seal: &Descriptor) -> Result<()> {
    let (first, end) = (host.memory.memory_layout().buffers() as u32, host.memory.memory_layout().size as u32);
    let open = Descriptor { opcode: Opcode::Open as u8, ..seal.clone() };
    for address in [seal.source + 1, seal.source + 4, 0, first - 8, end - 56, end, 1 << 31 | first, u32::MAX - 7] {
        cases!(host, seal: BadAddress => { source: address } BadAddress => { destination: address });
        cases!(host, open: BadAddress => { source: address } BadAddress => { destination: address });
    }
    for job in [seal, &open] {
        cases!(host, job:
            Success => { source: first, destination: end - 80 }
            Success => { source: end - 64, destination: first }
            BadAddress => { destination: end - 72 }
            BadAddress => { mode: Mode::None as u8, destination: 1 }
            Success => { length: 0, source: 1 }
        );
    }
    Ok(())
}

fn check_installs(host: &mut Host, test_config: &TestConfig, key: &Key) -> Result<()> {
    let (install, configuration) = (host.stage_key(EMPTY, key), &test_config.configuration);
    let (first, end) = (host.memory.memory_layout().buffers() as u32, host.memory.memory_layout().size as u32);
    let last_record = end - KeyRecord::LEN as u32;
    cases!(host, install:
        SlotInUse => { slot: FULL }
        SlotInUse => { slot: CIPHER_ONLY }
        SlotInUse => { slot: MAC_ONLY }
        BadSlot => { slot: SLOTS as u8 }
        BadOpcode => { cipher: 0, hash: 0 }
        BadAddress => { source: install.source + 4 }
        BadAddress => { source: first - 8 }
        BadAddress => { source: last_record + 8 }
    );
    for number in 1..16 {
        if configuration.ciphers.iter().all(|&core| core as u8 != number) {
            cases!(host, install: Unsupported => { cipher: number });
        }
        if configuration.hashes.iter().all(|core| core.hash as u8 != number) {
            cases!(host, install: Unsupported => { hash: number });
        }
    }
    let valid = configuration.cipher(key.cipher).expect("the key is for this image").key_bytes();
    for length in [0, 8, 16, 24, 32, 40, valid[0] + 1, valid[0] + 64, 255].into_iter().filter(|n| !valid.contains(n)) {
        cases!(host, install: Unsupported => { key_length: length as u8 });
    }
    cases!(host, install: Success => { source: last_record });
    expect_status(host, "a release", release(EMPTY), Success)
}

/// Random descriptors, and valid ones with a few corrupted bytes, which pass more of the checks.
pub fn random_descriptors(test_config: &TestConfig) -> Result<()> {
    let (mut host, mut generator) = start(test_config)?;
    let keys = generator.keys(8);
    let jobs = generator.jobs(&keys, 700, 80);
    let mut requests = Vec::new();
    for (slot, job) in host.install(&jobs)?.into_iter().zip(&jobs) {
        let rng = &mut generator.rng;
        let valid = match rng.random_range(0..32) {
            0 => host.stage_key(rng.random_range(0..SLOTS as u8), &job.key),
            _ => host.stage(slot, job),
        };
        let mut bytes = valid.to_bytes();
        for _ in 0..rng.random_range(1..=3) {
            bytes[rng.random_range(0..16)] ^= if rng.random() { rng.random() } else { 1 << rng.random_range(0..8) };
        }
        requests
            .extend([bytes, rng.random()].map(|bytes| (rng.random_range(0..RINGS), Descriptor::from_bytes(&bytes))));
    }
    let seen: HashSet<Status> = host.execute(requests)?.into_iter().collect();
    let missed = [Success, BadOpcode, BadSlot, NoKey, BadLength, BadAddress].into_iter().find(|s| !seen.contains(s));
    ensure!(missed.is_none() && !seen.contains(&BusError), "the statuses were {seen:?}");
    host.check_counters()?;

    let job = make_cbc_hmac_job(&mut generator, 200)?;
    expect_status(&mut host, "a release", release(0), Success)?;
    host.rekey(&[(0, Some(job.key.clone()))])?;
    job.check(&host.process(&[(0, &job)])?[0])
}
