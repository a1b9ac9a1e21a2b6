//! The batch of packets that `sprat bench` and the criterion benchmarks measure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::Rng;
use sprat_config::BackendChoice;
use sprat_crypto::{Backend, Batch, Direction, Framing, Hash, JobStatus, Keys, Queue, Suite};
use sprat_ipsec::EspLayout;

/// A backend, suite and packet size to measure.
#[derive(Clone)]
pub struct BenchmarkCase {
    pub backend: Arc<dyn Backend>,
    pub suite: Suite,
    /// The inner packet's length.
    pub bytes: usize,
}

/// A batch of random packets, and the backend queue that processes it.
pub struct Workload {
    queue: Box<dyn Queue>,
    batch: Option<Batch>,
}

/// The inner packet lengths to measure, in bytes.
pub const PACKET_SIZES: [usize; 4] = [64, 512, 1408, 8192];

/// Returns a case for each CPU backend and packet size.
pub fn list_cases(suite: Suite) -> Result<Vec<BenchmarkCase>> {
    let backends = [
        sprat_daemon::create_cpu_backend(BackendChoice::Software)?,
        sprat_daemon::create_cpu_backend(BackendChoice::Simd)?,
    ];
    Ok(backends
        .iter()
        .flat_map(|backend| PACKET_SIZES.map(|bytes| BenchmarkCase { backend: backend.clone(), suite, bytes }))
        .collect())
}

/// Returns each cipher with the MAC that is commonly paired with it, and AES-128-CBC and 3DES with the other MACs.
pub fn list_default_suites() -> Vec<Suite> {
    let is_default = |suite: &Suite| {
        suite.integrity().is_none_or(|mac| match suite.cipher().keyword {
            "aes128" => mac.keyword != "sha256_96",
            "3des" => matches!(mac.hash, Hash::Md5 | Hash::Sha1),
            _ => mac.keyword == if suite.cipher().is_legacy() { "sha1" } else { "sha256" },
        })
    };
    Suite::all().filter(is_default).collect()
}

/// Generates random keys of the lengths that `suite` requires.
pub fn generate_keys(suite: Suite) -> Keys {
    Keys {
        encryption: generate_random_bytes(suite.cipher().keying_len()).into(),
        integrity: generate_random_bytes(suite.integrity_key_len()).into(),
    }
}

/// Generates `len` random bytes.
pub fn generate_random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rand::rng().fill_bytes(&mut bytes);
    bytes
}

impl Workload {
    /// The number of packets in a batch.
    pub const PACKET_COUNT: usize = 64;

    /// Returns `None` if the backend delegates the suite to another backend.
    pub fn new(&BenchmarkCase { ref backend, suite, bytes }: &BenchmarkCase) -> Result<Option<Self>> {
        let key = backend.install(suite, &generate_keys(suite))?;
        let len = EspLayout::new(suite).packet_len(bytes);
        let mut batch = Batch::new(Direction::Seal, Self::PACKET_COUNT * len, Self::PACKET_COUNT);
        batch.buffer = generate_random_bytes(batch.buffer.len()).into();
        for index in 0..Self::PACKET_COUNT {
            batch.push(&key, index * len..(index + 1) * len, Framing::esp(None));
        }
        Ok((key.backend() == backend.name()).then(|| Self { queue: backend.open_queue(), batch: Some(batch) }))
    }

    /// Seals the batch, opens it, and returns the duration of each operation.
    pub fn time_round_trip(&mut self) -> Result<[Duration; 2]> {
        Ok([self.time_direction(Direction::Seal)?, self.time_direction(Direction::Open)?])
    }

    fn time_direction(&mut self, direction: Direction) -> Result<Duration> {
        let mut batch = self.batch.take().context("the backend did not return the batch")?;
        batch.direction = direction;
        let start = Instant::now();
        ensure!(self.queue.submit(batch).is_ok(), "the idle backend rejected a batch");
        while self.batch.is_none() {
            self.batch = self.queue.poll();
        }
        let elapsed = start.elapsed();
        ensure!(
            self.batch.iter().flat_map(Batch::jobs).all(|job| job.outcome == JobStatus::Done),
            "the backend failed a job"
        );
        Ok(elapsed)
    }
}
