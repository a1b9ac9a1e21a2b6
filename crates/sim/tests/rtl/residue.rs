//! Searches of a model's whole memory for what is left of keys.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use aes::hazmat;
use anyhow::{Result, ensure};
use rand::SeedableRng;
use sha2::digest::Update;
use sha2::digest::common::hazmat::SerializableState;
use sprat_crypto::Direction;
use sprat_crypto::testing::random_bytes;
use sprat_fpga::layout::{Cipher, Hash, Mode};
use sprat_sim::bench::{Bench, Job, Key, Rng, StimulusTiming};
use sprat_sim::description::{Configuration, Kind};

use crate::TestConfig;
use crate::random::JobGenerator;

pub const TIMING: StimulusTiming = StimulusTiming::Full { latency: 2 };

/// A 32-bit word of a secret: the number of its key, what it is part of, and its index there.
type SecretWord = (usize, Secret, usize);

/// Secret words, each with an offset at which it was found.
type Findings = BTreeMap<SecretWord, usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Secret {
    CipherKey,
    AesRoundKeys,
    AesInverseRoundKeys,
    GcmHashKey,
    MacKey,
    InnerPad,
    OuterPad,
    InnerState,
    OuterState,
}

pub fn release_leaves_no_key(test_config: &TestConfig) -> Result<()> {
    check_no_key_remains(test_config, || test_config.bench(TIMING), |bench, _| bench.release_all())
}

/// This holds however a core keeps its keys, even as DES's scattered bits: after a release, no byte of the model
/// depends on what the key was. Only units use their keys first, since an image retains its last output.
pub fn release_leaves_no_trace(test_config: &TestConfig) -> Result<()> {
    let states = |key_seed| -> Result<[Vec<u8>; 3]> {
        let (mut bench, keys) = (test_config.bench(TIMING)?, keys(&test_config.configuration, key_seed));
        let mut jobs = make_covering_jobs(test_config, &keys);
        jobs.retain(|job| job.direction == Direction::Seal);
        let fresh = bench.model().state().to_vec();
        let slots = bench.install(&jobs)?;
        if !test_config.is_image() {
            bench.run(&jobs)?;
        }
        let installed = bench.model().state().to_vec();
        bench.release_all()?;
        if test_config.configuration.kind == Kind::CipherUnit {
            // Blocks that pass by the cores displace the ciphertext that each lane has saved.
            let passing = Job::seal(&keys[0], Mode::None, vec![0; 8]);
            bench.process(&vec![(slots[0], &passing); test_config.configuration.lanes])?;
        }
        let mut released = bench.model().state().to_vec();
        if test_config.configuration.kind == Kind::HmacUnit {
            // The end of the last tag is no secret.
            released[bench.model().port("digest_word_o")?.get_offsets()].fill(0);
        }
        Ok([fresh, installed, released])
    };
    let (first, second) = (states(test_config.seed)?, states(!test_config.seed)?);
    // The bytes that differ from the start are the simulator's own pointers and padding.
    let [pointers, installed, released] = [0, 1, 2]
        .map(|n| (0..first[n].len()).filter(|&offset| first[n][offset] != second[n][offset]).collect::<BTreeSet<_>>());
    ensure!(!installed.is_subset(&pointers), "the comparison does not even see installed keys");
    let traces = &released - &pointers;
    ensure!(traces.is_empty(), "these bytes of Verilator's root object still depend on the keys: {traces:?}");
    Ok(())
}

/// Uses keys in every way, calls `erase` with the jobs that did so, and looks for the keys before and after.
pub fn check_no_key_remains<B: Bench + ?Sized>(
    test_config: &TestConfig,
    open: impl Fn() -> Result<Box<B>>,
    erase: impl Fn(&mut B, &[Job]) -> Result<()>,
) -> Result<()> {
    let configuration = &test_config.configuration;
    let search = |key_seed| -> Result<[Findings; 2]> {
        let (mut bench, keys) = (open()?, keys(configuration, key_seed));
        let jobs = make_covering_jobs(test_config, &keys);
        bench.run(&jobs)?;
        let before = find_secret_words(bench.model().state(), &keys);
        erase(&mut bench, &jobs)?;
        Ok([before, find_secret_words(bench.model().state(), &keys)])
    };
    // Any one word may match by chance, but not again with different keys.
    let (first, second) = (search(test_config.seed)?, search(!test_config.seed)?);
    let [mut before, mut after] = first;
    before.retain(|secret_word, _| second[0].contains_key(secret_word));
    after.retain(|secret_word, _| second[1].contains_key(secret_word));

    let has_aes = configuration.cipher(Cipher::Aes).is_some();
    let has_hmac = !configuration.hashes.is_empty();
    for (secret, is_held) in [
        (Secret::AesRoundKeys, has_aes),
        (Secret::CipherKey, has_aes),
        (Secret::GcmHashKey, configuration.modes.contains(&Mode::Gcm)),
        (Secret::InnerState, has_hmac),
        (Secret::OuterState, has_hmac),
    ] {
        ensure!(
            !is_held || before.keys().any(|secret_word| secret_word.1 == secret),
            "the search cannot see a live {secret:?}"
        );
    }
    ensure!(
        after.is_empty(),
        "these are left, as (key, secret, word) with an offset in Verilator's root object: {after:?}"
    );
    Ok(())
}

/// Each cipher at each key length, and each hash.
fn keys(configuration: &Configuration, seed: u64) -> Vec<Rc<Key>> {
    let mut rng = Rng::seed_from_u64(seed);
    let ciphers = configuration.ciphers.iter().flat_map(|&core| core.key_bytes().iter().map(move |&n| (core, n)));
    let (mut ciphers, mut hashes) = (ciphers.fuse(), configuration.hashes.iter());
    let keys = std::iter::from_fn(|| {
        let (cipher, hash) = Some((ciphers.next(), hashes.next())).filter(|(a, b)| a.is_some() || b.is_some())?;
        let ((cipher, length), hash) = (cipher.unwrap_or((Cipher::None, 0)), hash.map_or(Hash::None, |core| core.hash));
        let [cipher_key, mac_key] = [length, 64 * usize::from(hash != Hash::None)].map(|n| random_bytes(n, &mut rng));
        Some(Rc::new(Key { cipher, cipher_key, hash, mac_key }))
    });
    keys.collect()
}

/// Enough jobs to pass through every lane.
fn make_covering_jobs(test_config: &TestConfig, keys: &[Rc<Key>]) -> Vec<Job> {
    let (configuration, mut generator, mut jobs) =
        (&test_config.configuration, JobGenerator::with_streams(test_config), Vec::new());
    while jobs.len() < 4 * configuration.lanes {
        for key in keys {
            let modes = configuration
                .cipher(key.cipher)
                .map_or(vec![Mode::None], |core| configuration.get_supported_modes(core));
            for mode in modes {
                let job = generator.make_seal_job_in_mode(key, mode, true, if jobs.len() % 6 == 0 { 16 } else { 80 });
                jobs.extend([job.make_open_job(job.expected()), job]);
            }
        }
    }
    jobs
}

/// In either byte order, and at any bit of the state, since fields are packed side by side.
fn find_secret_words(state: &[u8], keys: &[Rc<Key>]) -> Findings {
    let mut needles: HashMap<u32, Vec<SecretWord>> = HashMap::new();
    for (number, key) in keys.iter().enumerate() {
        for (secret, bytes) in secrets(key) {
            for (index, &word) in bytes.as_chunks().0.iter().enumerate() {
                for value in [u32::from_be_bytes(word), u32::from_le_bytes(word)] {
                    needles.entry(value).or_default().push((number, secret, index));
                }
            }
        }
    }
    let mut is_likely = vec![false; 1 << 16];
    needles.keys().for_each(|&value| is_likely[usize::from(value as u16)] = true);
    let mut findings = Findings::new();
    for (offset, &bytes) in state.array_windows().enumerate().step_by(4) {
        let window = u64::from_le_bytes(bytes);
        let values =
            (0..32).map(|shift| (window >> shift) as u32).filter(|&value| is_likely[usize::from(value as u16)]);
        findings
            .extend(values.filter_map(|value| needles.get(&value)).flatten().map(|&secret_word| (secret_word, offset)));
    }
    findings
}

fn secrets(key: &Rc<Key>) -> Vec<(Secret, Vec<u8>)> {
    let [inner, outer] = [0x36, 0x5c].map(|pad| key.mac_key.iter().map(|byte| byte ^ pad).collect::<Vec<u8>>());
    let mut secrets = vec![
        (Secret::CipherKey, key.cipher_key.clone()),
        (Secret::MacKey, key.mac_key.clone()),
        (Secret::InnerState, compute_state_after(key.hash, &inner)),
        (Secret::OuterState, compute_state_after(key.hash, &outer)),
        (Secret::InnerPad, inner),
        (Secret::OuterPad, outer),
    ];
    if key.cipher == Cipher::Aes {
        let round_keys = expand_aes_key(&key.cipher_key);
        let mut inverse = round_keys.clone();
        inverse.as_chunks_mut::<16>().0.iter_mut().for_each(|block| hazmat::inv_mix_columns(block.into()));
        let hash_key = Job::seal(key, Mode::Ecb, vec![0; 16]).expected().body;
        secrets.extend([
            (Secret::AesRoundKeys, round_keys),
            (Secret::AesInverseRoundKeys, inverse),
            (Secret::GcmHashKey, hash_key),
        ]);
    }
    secrets
}

fn compute_state_after(hash: Hash, block: &[u8]) -> Vec<u8> {
    fn state<H: Default + Update + SerializableState>(block: &[u8], bytes: usize) -> Vec<u8> {
        H::default().chain(block).serialize()[..bytes].into()
    }
    match hash {
        Hash::None => Vec::new(),
        Hash::Md5 => state::<md5::Md5>(block, 16),
        Hash::Sha1 => state::<sha1::Sha1>(block, 20),
        Hash::Sha256 => state::<sha2::Sha256>(block, 32),
    }
}

/// FIPS 197 section 5.2.
fn expand_aes_key(key: &[u8]) -> Vec<u8> {
    // Four equal columns pass ShiftRows unchanged, which leaves SubBytes once MixColumns is undone.
    let substitute = |word: u32| {
        let mut block = aes::Block::from_fn(|n| word.to_be_bytes()[n % 4]);
        hazmat::cipher_round(&mut block, &aes::Block::default());
        hazmat::inv_mix_columns(&mut block);
        u32::from_be_bytes([block[0], block[1], block[2], block[3]])
    };
    let mut words: Vec<u32> = key.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect();
    let length = words.len();
    for n in length..4 * (length + 7) {
        let constant = |round: usize| [1, 2, 4, 8, 16, 32, 64, 128, 27, 54][round - 1] << 24;
        let mixed = match n % length {
            0 => substitute(words[n - 1].rotate_left(8)) ^ constant(n / length),
            4 if length == 8 => substitute(words[n - 1]),
            _ => words[n - 1],
        };
        words.push(words[n - length] ^ mixed);
    }
    words.into_iter().flat_map(u32::to_be_bytes).collect()
}
