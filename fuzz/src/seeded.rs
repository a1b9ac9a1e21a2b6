//! Runs each target on its seeds, and on mutations of them that are determined by `SPRAT_SEED`.

use std::panic::catch_unwind;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Target;

const BOUNDARY_BYTES: &[u8] = b"\x00\x01\x02\x04\x08\x7f\x80\xfe\xff\t\n\x1b \"#,-./09:=[\\]{}";
const DICTIONARY: &[&str] = &["\\n", "\\u001b", "é", "\u{9b}", "18446744073709551616"];

fn run_mutations(target: &Target, round_count: usize) {
    let run = |input: &[u8]| {
        catch_unwind(|| (target.run)(input)).unwrap_or_else(|_| {
            let path = std::env::temp_dir().join(format!("sprat-fuzz-{}-{}", target.name, std::process::id()));
            std::fs::write(&path, input).unwrap();
            panic!("to reproduce: cargo run -p sprat-fuzz --bin {} {}", target.name, path.display());
        })
    };
    let seeds = (target.seeds)();
    for (index, seed) in seeds.iter().enumerate() {
        assert!(run(seed), "seed {index} was rejected: {}", seed.escape_ascii());
    }
    let rng = &mut StdRng::seed_from_u64(std::env::var("SPRAT_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let accepted_count = (0..round_count).filter(|_| run(&mutate_seed(&seeds, rng))).count();
    assert!(
        (round_count / 50..round_count).contains(&accepted_count),
        "{accepted_count} of {round_count} mutations were accepted"
    );
}

fn mutate_seed(seeds: &[Vec<u8>], rng: &mut StdRng) -> Vec<u8> {
    let mut bytes = seeds.choose(rng).unwrap().clone();
    for _ in 0..rng.random_range(1..=4) {
        let (offset, other) = (rng.random_range(..=bytes.len()), seeds.choose(rng).unwrap());
        let (replaced_len, new) = match rng.random_range(0..9) {
            0 | 1 => (1, vec![bytes.get(offset).unwrap_or(&0) ^ 1 << rng.random_range(0..8)]),
            2 | 3 => (1, vec![*BOUNDARY_BYTES.choose(rng).unwrap()]),
            4 => (1, vec![rng.random()]),
            5 => (rng.random_range(1..16), Vec::new()),
            6 => (0, other[rng.random_range(..other.len())..].iter().take(rng.random_range(1..40)).copied().collect()),
            7 => (0, DICTIONARY.choose(rng).unwrap().as_bytes().into()),
            _ => {
                let lines = Vec::from_iter(other.split_inclusive(|&byte| byte == b'\n'));
                let offset = bytes[..offset].iter().rposition(|&byte| byte == b'\n').map_or(bytes.len(), |end| end + 1);
                bytes.splice(offset..offset, lines.choose(rng).unwrap().iter().copied());
                continue;
            }
        };
        bytes.splice(offset..bytes.len().min(offset + replaced_len), new);
    }
    bytes
}

#[test]
fn completions_target_survives_mutations() {
    run_mutations(&crate::completions::TARGET, 1000);
}

#[test]
fn config_target_survives_mutations() {
    run_mutations(&crate::config::TARGET, 10_000);
}

#[test]
fn esp_target_survives_mutations() {
    run_mutations(&crate::esp::TARGET, 10_000);
}

#[test]
fn ike_target_survives_mutations() {
    run_mutations(&crate::ike::TARGET, 1000);
}

#[test]
fn import_target_survives_mutations() {
    run_mutations(&crate::import::TARGET, 5000);
}

#[test]
fn offloads_target_survives_mutations() {
    run_mutations(&crate::offloads::TARGET, 5000);
}
