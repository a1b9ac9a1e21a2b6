//! A statistical check that time does not depend on secrets, for the instruction sets that valgrind cannot run too.
//!
//! It follows "Dude, is my code constant time?" (Reparaz, Balasch and Verbauwhede, 2017): batches with keys and contents
//! of all zeros, and of random bytes, are timed in random order and compared by Welch's t-test. Zeros are IDEA's special
//! case, so RustCrypto's IDEA must be found out, or the test is too blunt to mean anything.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_crypto::testing::random_bytes;
use sprat_crypto::{Backend, Batch, Direction, Framing, Keys, Software, Suite};
use sprat_simd::{InstructionSet, MinBatchSize, Simd};

/// The paper's bound for a certain leak. Its other, 4.5, would give false alarms over this many comparisons.
const LEAK: f64 = 10.0;
const DURATION: Duration = Duration::from_millis(1200);
const PACKETS: usize = 4;
const BODY_LEN: usize = 128;

fn main() -> ExitCode {
    let mut is_right = true;
    let mut check = |label: String, backend: &dyn Backend, suite: &str, should_leak: bool| {
        let (samples, [seal, open]) = measure(backend, suite.parse().unwrap());
        let leaks = seal.max(open) > LEAK;
        let verdict = if leaks { "leaks" } else { "no leak seen" };
        println!("{suite:<16}{label:<16}{samples:>7} batches, |t| {seal:>6.1} sealing, {open:>6.1} opening: {verdict}");
        is_right &= leaks == should_leak;
    };
    for suite in ["3des-md5", "idea-sha1", "aes128-sha256", "aes256-sha512"] {
        for set in InstructionSet::list_available() {
            for (way, min_batch_size) in [("lanes", 1), ("alone", usize::MAX)] {
                let simd = Simd { instructions: Some(set), min_batch_size: MinBatchSize::Fixed(min_batch_size) };
                check(format!("{} {way}", set.name()), &simd, suite, false);
            }
        }
    }
    check("software".into(), &Software, "idea-sha1", true);
    if is_right { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn measure(backend: &dyn Backend, suite: Suite) -> (usize, [f64; 2]) {
    let len = Framing::ESP_HEADER_LEN + suite.iv_len() + BODY_LEN + suite.tag_len();
    let (mut rng, mut queue) = (StdRng::seed_from_u64(2017), backend.open_queue());
    let mut batch = Batch::new(Direction::Seal, PACKETS * len, PACKETS);
    let (mut times, start) = ([Vec::new(), Vec::new()], Instant::now());
    while start.elapsed() < DURATION {
        // Both classes are prepared by the same steps, so that they leave the caches and predictors alike.
        let mask = u8::from(rng.random::<bool>()).wrapping_neg();
        let mut secret =
            |len| random_bytes(len, &mut rng).iter().map(|byte| byte & std::hint::black_box(mask)).collect::<Vec<_>>();
        let keys = Keys {
            encryption: secret(suite.cipher().keying_len()).into(),
            integrity: secret(suite.integrity_key_len()).into(),
        };
        batch.buffer.copy_from_slice(&secret(PACKETS * len));
        let key = backend.install(suite, &keys).unwrap();
        batch.clear();
        (0..PACKETS).for_each(|index| batch.push(&key, index * len..(index + 1) * len, Framing::esp(None)));
        for (times, direction) in times.iter_mut().zip([Direction::Seal, Direction::Open]) {
            batch.direction = direction;
            let start = Instant::now();
            batch = queue.finish(batch);
            times.push((start.elapsed(), mask & 1));
        }
    }
    (times[0].len(), times.map(largest_t))
}

/// Interruptions make a long tail that hides small differences, so several cuts of it are tried.
fn largest_t(mut times: Vec<(Duration, u8)>) -> f64 {
    times.sort_by_key(|&(time, _)| time);
    let t = |percent: usize| {
        let kept = &times[..times.partition_point(|(time, _)| *time <= times[times.len() * percent / 100].0)];
        let [(mean_a, error_a), (mean_b, error_b)] = [0, 1].map(|class| {
            let nanos: Vec<_> =
                kept.iter().filter(|sample| sample.1 == class).map(|sample| sample.0.as_nanos() as f64).collect();
            let (count, sum) = (nanos.len() as f64, nanos.iter().sum::<f64>());
            (sum / count, nanos.iter().map(|time| (time - sum / count).powi(2)).sum::<f64>() / (count - 1.0) / count)
        });
        (mean_a - mean_b).abs() / (error_a + error_b).sqrt()
    };
    [50, 75, 90, 99].map(t).into_iter().fold(0.0, f64::max)
}
