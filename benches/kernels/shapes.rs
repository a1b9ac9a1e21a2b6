//! How many times faster `simd` is than `software`, over batch sizes, packet sizes and numbers of SAs. It prints the
//! range for each suite, and every shape at which `simd` is behind. Arguments name the suites.

use std::time::{Duration, Instant};

use sprat_crypto::testing::random_keys;
use sprat_crypto::{Backend, Batch, Direction, Framing, JobStatus, Queue, Software, Suite};
use sprat_simd::{InstructionSet, Simd};

const SUITES: [&str; 10] = [
    "aes128gcm16",
    "chacha20poly1305",
    "aes128-sha1",
    "aes128-sha256",
    "aes256-sha384",
    "aes128ctr-sha256",
    "3des-md5",
    "des-sha1",
    "idea-sha1",
    "cast128-sha1",
];
const BATCHES: [usize; 11] = [1, 2, 3, 4, 6, 9, 13, 20, 45, 65, 130];
/// Inner lengths, taken in turn. The last is the simple IMIX.
const MIXES: [&[usize]; 6] =
    [&[28], &[64], &[576], &[1408], &[8900], &[40, 576, 40, 1500, 40, 576, 40, 40, 576, 40, 576, 40]];
const SAS: [usize; 2] = [1, 100];
/// Closer than this is a tie: where both run the same code, they differ by this much.
const NOISE: f64 = 0.03;

struct Contender {
    queue: Box<dyn Queue>,
    batch: Option<Batch>,
    best: [Duration; 2],
}

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for name in if named.is_empty() { SUITES.map(String::from).into() } else { named } {
        let suite = name.parse().unwrap();
        for set in InstructionSet::list_available() {
            let simd = Simd { instructions: Some(set), ..Simd::default() };
            let (mut ratios, mut behind) = (Vec::new(), Vec::new());
            for (lens, sas) in MIXES.into_iter().flat_map(|lens| SAS.map(|sas| (lens, sas))) {
                for packets in BATCHES.into_iter().filter(|&packets| packets > 1 || sas == 1) {
                    let mut pair = [&simd as &dyn Backend, &Software].map(|backend| {
                        Contender::new(backend, suite, lens.iter().copied().cycle().take(packets), sas.min(packets))
                    });
                    for (verb, ratio) in ["seal", "open"].into_iter().zip(race(&mut pair)) {
                        ratios.push(ratio);
                        if ratio < 1.0 - NOISE {
                            behind.push(format!("{verb} {packets} of {lens:?} bytes, {sas} SAs: {ratio:.2}"));
                        }
                    }
                }
            }
            ratios.sort_by(f64::total_cmp);
            let [min, median, max] = [0, ratios.len() / 2, ratios.len() - 1].map(|index| ratios[index]);
            println!("{name:<18}{:<8}least {min:.2}, median {median:.2}, most {max:.1}", set.name());
            behind.iter().for_each(|shape| println!("    behind: {shape}"));
        }
    }
}

/// They take turns, and each one's best time counts. A loss is run for longer, in case it was an interruption.
fn race([simd, software]: &mut [Contender; 2]) -> [f64; 2] {
    let (start, mut rounds) = (Instant::now(), 0);
    loop {
        simd.round_trip();
        software.round_trip();
        rounds += 1;
        let ratios = [0, 1].map(|direction| software.best[direction].div_duration_f64(simd.best[direction]));
        let (millis, least_rounds) = if ratios[0].min(ratios[1]) < 1.0 { (20, 8) } else { (1, 1) };
        if rounds >= least_rounds && start.elapsed() > Duration::from_millis(millis) {
            return ratios;
        }
    }
}

impl Contender {
    fn new(backend: &dyn Backend, suite: Suite, lens: impl Iterator<Item = usize>, sas: usize) -> Self {
        let keys: Vec<_> =
            (0..sas).map(|_| backend.install(suite, &random_keys(suite, &mut rand::rng())).unwrap()).collect();
        let around = Framing::ESP_HEADER_LEN + suite.iv_len() + suite.tag_len();
        let lens: Vec<_> = lens.map(|len| around + (len + 2).next_multiple_of(suite.block_len().max(4))).collect();
        let (mut batch, mut start) = (Batch::new(Direction::Seal, lens.iter().sum(), lens.len()), 0);
        for (len, key) in lens.into_iter().zip(keys.iter().cycle()) {
            batch.push(key, start..start + len, Framing::esp(None));
            start += len;
        }
        Self { queue: backend.open_queue(), batch: Some(batch), best: [Duration::MAX; 2] }
    }

    fn round_trip(&mut self) {
        for (best, direction) in self.best.iter_mut().zip([Direction::Seal, Direction::Open]) {
            let mut batch = self.batch.take().unwrap();
            batch.direction = direction;
            let start = Instant::now();
            let batch = self.queue.finish(batch);
            *best = start.elapsed().min(*best);
            assert!(batch.jobs().iter().all(|job| job.outcome == JobStatus::Done));
            self.batch = Some(batch);
        }
    }
}
