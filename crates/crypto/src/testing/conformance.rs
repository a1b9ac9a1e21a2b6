//! The test suite that every backend must pass.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Expected, Sample, answers, process, random_keys};
use crate::{Backend, Direction, Framing, InstallError, JobStatus, Key, Keys, Suite};

/// Runs the suite on `backend`, and panics at the first wrong result.
pub fn conformance(backend: &dyn Backend) {
    let mut rng = StdRng::seed_from_u64(4303);
    answers::check_built_in_answers(backend);
    for suite in Suite::all() {
        check_against_reference(backend, suite, &mut rng);
        check_bit_flips_are_rejected(backend, suite, &mut rng);
        check_bad_lengths_are_rejected(backend, suite, &mut rng);
    }
    for direction in [Direction::Seal, Direction::Open] {
        check_mixed_batches(backend, direction, &mut rng);
    }
}

fn check_against_reference(backend: &dyn Backend, suite: Suite, rng: &mut StdRng) {
    let keys = random_keys(suite, rng);
    for len in [0, 1, 16, 17, 64, 255, rng.random_range(256..1408), 1408, 9000] {
        let sample = Sample::new(suite, &keys, len, rng);
        for direction in [Direction::Seal, Direction::Open] {
            let (outcome, output) =
                process(backend, direction, (suite, &keys), sample.input(direction), sample.framing);
            sample.check(direction, outcome, &output);
        }
    }
}

fn check_bit_flips_are_rejected(backend: &dyn Backend, suite: Suite, rng: &mut StdRng) {
    let keys = random_keys(suite, rng);
    let sample = Sample::new(suite, &keys, 16, rng);
    let open = |packet: &[u8], framing| process(backend, Direction::Open, (suite, &keys), packet, framing).0;
    for index in 0..sample.sealed.len() {
        let mut packet = sample.sealed.clone();
        packet[index] ^= 1 << rng.random_range(0..8);
        assert_eq!(open(&packet, sample.framing), JobStatus::AuthenticationFailed, "{suite}, byte {index}");
    }
    let other_high = Framing::esp(Some(sample.framing.sequence_high.map_or(0, |high| high ^ 1)));
    assert_eq!(open(&sample.sealed, other_high), JobStatus::AuthenticationFailed, "{suite}, high sequence bits");
}

fn check_bad_lengths_are_rejected(backend: &dyn Backend, suite: Suite, rng: &mut StdRng) {
    let keys = random_keys(suite, rng);
    let short = Keys { encryption: keys.encryption[1..].into(), ..keys.clone() };
    assert_eq!(backend.install(suite, &short).err(), Some(InstallError::KeyLength(suite)));

    let empty_len = Framing::ESP_HEADER_LEN + suite.iv_len() + suite.tag_len();
    let unaligned_len = (suite.block_len() > 1).then_some(empty_len + 1);
    for len in [0, empty_len - 1].into_iter().chain(unaligned_len) {
        for direction in [Direction::Seal, Direction::Open] {
            let (outcome, _) = process(backend, direction, (suite, &keys), &vec![0; len], Framing::esp(None));
            assert_eq!(outcome, JobStatus::Failed, "{suite}, {len} bytes");
        }
    }
}

/// Many batches in flight, each of many suites.
fn check_mixed_batches(backend: &dyn Backend, direction: Direction, rng: &mut StdRng) {
    let install = |suite| {
        let keys = random_keys(suite, rng);
        (suite, backend.install(suite, &keys).unwrap(), keys)
    };
    let installed: Vec<(Suite, Key, Keys)> = Suite::all().map(install).collect();
    let mut expected = Vec::new();
    let mut unsent = Vec::new();
    for (ticket, jobs) in [1, 2, 45, 64, 130, 256].into_iter().enumerate() {
        let packet = |_| {
            let (suite, key, keys) = installed.choose(rng).unwrap();
            (key, Sample::new(*suite, keys, rng.random_range(0..400), rng))
        };
        let (mut batch, answer) = Expected::batch(direction, (0..jobs).map(packet).collect(), rng);
        batch.ticket = ticket as u64;
        expected.push(Some(answer));
        unsent.push(batch);
    }
    // Batches keep their keys alive.
    drop(installed);

    let mut queue = backend.open_queue();
    while expected.iter().any(Option::is_some) {
        if let Some(Err(refused)) = unsent.pop().map(|batch| queue.submit(batch)) {
            unsent.push(refused);
        }
        let Some(batch) = queue.poll() else { continue };
        expected[batch.ticket as usize].take().expect("a batch finished twice").check(batch);
    }
    assert!(queue.poll().is_none());
}
