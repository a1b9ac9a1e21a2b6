//! Compares every instruction set of this CPU with RustCrypto and the published test vectors.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use sha2::Digest;
use sprat_crypto::testing::{
    CipherAnswer, Expected, MacAnswer, Sample, check_external_answers, conformance, get_built_in_cipher_answers,
    get_built_in_mac_answers, random_bytes, random_keys, read_external_cipher_answers, read_external_mac_answers,
};
use sprat_crypto::{Backend, Direction, Hash, Key, Suite};
use sprat_simd::cbc::{CbcJob, CbcKernels, CbcKey};
use sprat_simd::hmac::{HmacJob, HmacKernels, HmacKey};
use sprat_simd::{InstructionSet, MAX_JOBS, MinBatchSize, Simd};

/// With 1, all work runs in lanes. With 3, single packets and the tails of long ones run outside them.
const MIN_BATCH_SIZES: [MinBatchSize; 2] = [MinBatchSize::Fixed(1), MinBatchSize::Fixed(3)];

fn list_instruction_sets() -> Vec<InstructionSet> {
    let sets: Vec<_> = InstructionSet::list_available().collect();
    assert!(!sets.is_empty(), "this CPU has neither AVX2 nor NEON, so the kernels cannot be tested on it");
    eprintln!("instruction sets: {:?}", sets.iter().map(|set| set.name()).collect::<Vec<_>>());
    sets
}

fn list_configurations() -> impl Iterator<Item = (InstructionSet, MinBatchSize)> {
    list_instruction_sets().into_iter().flat_map(|set| MIN_BATCH_SIZES.map(|min_batch_size| (set, min_batch_size)))
}

#[test]
fn each_instruction_set_conforms() {
    for set in list_instruction_sets() {
        conformance(&Simd { instructions: Some(set), min_batch_size: MIN_BATCH_SIZES[1] });
    }
}

#[test]
fn without_instruction_set_non_aead_suites_use_software() {
    for suite in Suite::all() {
        let keys = random_keys(suite, &mut StdRng::seed_from_u64(0));
        let backend = |simd: Simd| simd.install(suite, &keys).unwrap().backend();
        let expected = if suite.cipher().is_aead() { "simd" } else { "software" };
        assert_eq!(backend(Simd { instructions: None, ..Simd::default() }), expected);
        assert_eq!(backend(Simd::default()), "simd");
    }
}

#[test]
fn batches_of_every_size_and_shape_equal_the_reference() {
    let mut rng = StdRng::seed_from_u64(2451);
    let suites = ["des-sha1", "3des-md5", "idea-sha256_96", "aes128-sha256", "aes192-sha384", "aes256-sha512"];
    // Lengths on both sides of every multiple of a lane's step, a hash's block and a row of lanes.
    let mut lens: Vec<usize> = (0..=272).step_by(8).chain([496, 504, 512, 520, 528, 1408, 8984, 9000]).collect();
    lens.extend((0..4).map(|_| rng.random_range(272..9000)));
    let mut pools = Vec::new();
    for suite in suites.map(|suite| suite.parse::<Suite>().unwrap()) {
        let sas = [(); 3].map(|()| {
            let keys = random_keys(suite, &mut rng);
            let samples: Vec<_> = lens.iter().map(|&len| Sample::new(suite, &keys, len, &mut rng)).collect();
            (keys, samples)
        });
        pools.push((suite, sas));
    }

    for (set, min_batch_size) in list_configurations().chain([(list_instruction_sets()[0], MinBatchSize::Measured)]) {
        let backend = Simd { instructions: Some(set), min_batch_size };
        let install =
            |(suite, sas): &(Suite, [(_, _); 3])| sas.each_ref().map(|sa| backend.install(*suite, &sa.0).unwrap());
        let installed: Vec<[Key; 3]> = pools.iter().map(install).collect();
        let mut queue = backend.open_queue();
        for size in (1..=130).chain([MAX_JOBS, MAX_JOBS + 1]) {
            // The batch sizes at which a kernel's lanes become full are tested with every suite.
            let is_boundary = size < 5 || [size - 1, size, size + 1].iter().any(|size| size.is_power_of_two());
            let chosen = if is_boundary { 0..suites.len() } else { size % suites.len()..size % suites.len() + 1 };
            for suite in chosen {
                let [mix_suites, mix_keys, mix_lens] = [0.1, 0.5, 0.7].map(|probability| rng.random_bool(probability));
                let usual_len = rng.random_range(0..if size < 10 { lens.len() } else { 41 });
                let packet = |_| {
                    let suite = if mix_suites { rng.random_range(0..suites.len()) } else { suite };
                    let sa = if mix_keys { rng.random_range(0..3) } else { 0 };
                    let len_count = if rng.random_ratio(1, 8) { lens.len() } else { 35 };
                    let len = if mix_lens { rng.random_range(0..len_count) } else { usual_len };
                    (&installed[suite][sa], pools[suite].1[sa].1[len].clone())
                };
                let packets: Vec<_> = (0..size).map(packet).collect();
                for direction in [Direction::Seal, Direction::Open] {
                    let (batch, expected) = Expected::batch(direction, packets.clone(), &mut rng);
                    expected.check(queue.finish(batch));
                }
            }
        }
    }
}

#[test]
fn built_in_vectors_match_in_lanes() {
    check_cipher_answers_in_lanes(&get_built_in_cipher_answers());
    check_mac_answers_in_lanes(&get_built_in_mac_answers());
}

#[test]
#[ignore = "requires SPRAT_VECTORS"]
fn each_instruction_set_matches_external_vectors() {
    for set in list_instruction_sets() {
        check_external_answers(&Simd { instructions: Some(set), min_batch_size: MIN_BATCH_SIZES[1] });
    }
    check_cipher_answers_in_lanes(&read_external_cipher_answers());
    check_mac_answers_in_lanes(&read_external_mac_answers());
}

/// The conformance suite submits one answer at a time. Here each has its own lane and key in a shared batch.
fn check_cipher_answers_in_lanes(answers: &[CipherAnswer]) {
    for set in list_instruction_sets() {
        let keyed =
            answers.iter().filter_map(|answer| Some((CbcKey::new(set, answer.cipher, &answer.keying)?, answer)));
        let (keyed, mut ciphers) = (keyed.collect::<Vec<_>>(), CbcKernels::new(set, MinBatchSize::Fixed(1)));
        assert!(keyed.len() >= 3);
        for keyed in keyed.chunks(130) {
            let (mut plain, mut encrypted, mut chains) = (Vec::new(), Vec::new(), Vec::new());
            for (key, answer) in keyed {
                let start = plain.len();
                plain.extend(answer.iv.iter().chain(&answer.plain));
                encrypted.extend(answer.iv.iter().chain(&answer.encrypted));
                chains.push(CbcJob { key, bytes: start..plain.len() });
            }
            let mut buffer = plain.clone();
            for (direction, expected) in [(Direction::Seal, encrypted), (Direction::Open, plain)] {
                ciphers.run(direction, &mut buffer, &mut chains.clone());
                assert!(buffer == expected, "{} {direction:?}", set.name());
            }
        }
    }
}

fn check_mac_answers_in_lanes(answers: &[MacAnswer]) {
    for (set, min_batch_size) in list_configurations() {
        let mut hmacs = HmacKernels::new(set, min_batch_size);
        for answer in answers {
            // RFC 2104 hashes a key that is longer than a block, and every such answer has one of 80 bytes or more.
            let key = match (answer.key.len() >= 80, answer.hash) {
                (false, _) => answer.key.clone(),
                (true, Hash::Md5) => md5::Md5::digest(&answer.key).to_vec(),
                (true, Hash::Sha1) => sha1::Sha1::digest(&answer.key).to_vec(),
                (true, Hash::Sha256) => sha2::Sha256::digest(&answer.key).to_vec(),
                (true, Hash::Sha384) => sha2::Sha384::digest(&answer.key).to_vec(),
                (true, Hash::Sha512) => sha2::Sha512::digest(&answer.key).to_vec(),
            };
            let key = HmacKey::new(answer.hash, &key);
            let mut messages = [HmacJob::new(&key, 0..answer.message.len(), None)];
            hmacs.run(&answer.message, &mut messages);
            let len = answer.tag.len().min(Suite::MAX_TAG_LEN);
            assert_eq!(messages[0].tag[..len], answer.tag[..len], "{} {:?}", set.name(), answer.hash);
        }
    }
}

/// ESP lengths are multiples of four, and would miss some padding boundaries.
#[test]
fn macs_of_every_length_equal_the_reference() {
    let mut rng = StdRng::seed_from_u64(2104);
    let buffer = random_bytes(300, &mut rng);
    for hash in [Hash::Md5, Hash::Sha1, Hash::Sha256, Hash::Sha384, Hash::Sha512] {
        let keys =
            [(); 3].map(|()| random_bytes(hash.output_len(), &mut rng)).map(|key| (HmacKey::new(hash, &key), key));
        for ((set, min_batch_size), suffix) in list_configurations()
            .flat_map(|configuration| [(configuration, None), (configuration, Some(0x0102_0304u32))])
        {
            let chosen: Vec<_> = (0..MAX_JOBS).map(|len| (keys.choose(&mut rng).unwrap(), 300 - len..300)).collect();
            let mut messages: Vec<_> =
                chosen.iter().map(|(key, bytes)| HmacJob::new(&key.0, bytes.clone(), suffix)).collect();
            HmacKernels::new(set, min_batch_size).run(&buffer, &mut messages);
            for ((key, bytes), message) in chosen.into_iter().zip(messages) {
                let suffix = suffix.map_or(Vec::new(), |suffix| suffix.to_be_bytes().into());
                let (expected, len) =
                    (hash.hmac(&key.1, &[&buffer[bytes.clone()], &suffix]), hash.output_len().min(32));
                assert_eq!(message.tag[..len], expected[..len], "{} {hash:?} of {} bytes", set.name(), bytes.len());
            }
        }
    }
}
