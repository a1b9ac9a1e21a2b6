//! A scheduler with its fake board and clock, and packets with known results.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_crypto::testing::{random_bytes, random_keys};
use sprat_crypto::{
    Backend, Batch, CpuQueue, Direction, Framing, InstallError, JobStatus, Key, Keys, PacketKey, Queue, SoftwareKey,
    Suite,
};
use sprat_scheduler::{Clock, Health, Hybrid, Policy, SimulatedClock, Spill, Threshold};

use crate::board::Board;
use crate::log;

pub const GCM: &str = "aes128gcm16";
pub const CBC: &str = "aes128-sha256";
/// The board lacks this one.
pub const CHACHA: &str = "chacha20poly1305";
pub const FIXED: Policy = Policy { threshold: Threshold::Fixed(128), only_where_faster: false };
pub const CPU_TIME_PER_BYTE: Duration = Duration::from_nanos(10);
pub const SECOND: Duration = Duration::from_secs(1);

pub struct SchedulerFixture {
    pub clock: Arc<SimulatedClock>,
    pub board: Board,
    pub hybrid: Hybrid,
    pub queue: Box<dyn Queue>,
    pub rng: StdRng,
}

pub struct Sa {
    pub suite: Suite,
    pub key: Key,
    reference: SoftwareKey,
}

pub struct Packet {
    key: Key,
    framing: Framing,
    pub input: Vec<u8>,
    outcome: JobStatus,
    output: Vec<u8>,
}

/// The reference, taking simulated time.
struct TimedCpu(Arc<SimulatedClock>);
struct TimedKey(Arc<SimulatedClock>, SoftwareKey);

pub fn suite(name: &str) -> Suite {
    name.parse().unwrap()
}

impl SchedulerFixture {
    pub fn new(policy: Policy, seed: u64) -> Self {
        log::capture();
        let clock = Arc::<SimulatedClock>::default();
        let board = Board::new(clock.clone(), vec![suite(GCM), suite(CBC)], seed);
        let cpu = Arc::new(TimedCpu(clock.clone()));
        let hybrid = Hybrid::with_clock(cpu, Arc::new(board.clone()), policy, clock.clone());
        Self { clock, board, queue: hybrid.open_queue(), hybrid, rng: StdRng::seed_from_u64(seed) }
    }

    pub fn attached() -> Self {
        let fixture = Self::new(FIXED, 0);
        fixture.hybrid.attach().unwrap();
        fixture
    }

    pub fn sa(&mut self, name: &str) -> Sa {
        let (suite, keys) = (suite(name), random_keys(suite(name), &mut self.rng));
        Sa {
            suite,
            key: self.hybrid.install(suite, &keys).unwrap(),
            reference: SoftwareKey::new(suite, &keys).unwrap(),
        }
    }

    pub fn packets(&mut self, sa: &Sa, direction: Direction, inner_lens: &[usize]) -> Vec<Packet> {
        inner_lens.iter().map(|&len| sa.packet(direction, len, &mut self.rng)).collect()
    }

    /// Submits packets to seal, and does not wait.
    pub fn submit(&mut self, sa: &Sa, inner_lens: &[usize]) -> Vec<Packet> {
        let packets = self.packets(sa, Direction::Seal, inner_lens);
        assert!(self.queue.submit(batch(Direction::Seal, &packets)).is_ok());
        packets
    }

    /// Waits for the submitted packets, and checks them.
    #[track_caller]
    pub fn wait(&mut self, packets: &[Packet]) {
        check(&wait(&mut *self.queue), packets);
    }

    #[track_caller]
    pub fn seal(&mut self, sa: &Sa, inner_lens: &[usize]) -> Vec<Packet> {
        let packets = self.submit(sa, inner_lens);
        self.wait(&packets);
        packets
    }

    /// Returns whether every result is right.
    pub fn run(&mut self, direction: Direction, packets: &[Packet]) -> bool {
        assert!(self.queue.submit(batch(direction, packets)).is_ok());
        is_correct(&wait(&mut *self.queue), packets)
    }

    /// Runs the supervisor until the device is reattached or `timeout` has passed, and returns the elapsed time.
    pub fn supervise(&self, timeout: Duration) -> Duration {
        let started = self.clock.now();
        while let Some(wait) = self.hybrid.run_maintenance().filter(|_| self.clock.now() - started < timeout) {
            self.clock.advance(wait);
        }
        self.clock.now() - started
    }

    /// Packets done by the CPU, and by the device.
    pub fn get_packet_counts(&self) -> (u64, u64) {
        let backends = self.hybrid.report().backends;
        (backends.get("cpu").map_or(0, |volume| volume.packets), backends["fpga"].packets)
    }

    pub fn spills(&self) -> Vec<(Spill, u64)> {
        self.hybrid.report().spills.into_iter().filter(|&(_, packets)| packets > 0).collect()
    }

    pub fn is_healthy(&self) -> bool {
        self.hybrid.report().health == Health::Healthy
    }
}

impl Sa {
    pub fn packet(&self, direction: Direction, inner_len: usize, rng: &mut StdRng) -> Packet {
        let framing = Framing::esp(rng.random::<bool>().then(|| rng.random()));
        let body_len = (inner_len + 2).next_multiple_of(self.suite.block_len());
        let mut input = random_bytes(framing.header_len + self.suite.iv_len() + body_len + self.suite.tag_len(), rng);
        let mut output = input.clone();
        assert_eq!(self.reference.seal(&mut output, framing), JobStatus::Done);
        if direction == Direction::Open {
            std::mem::swap(&mut input, &mut output);
            output.truncate(output.len() - self.suite.tag_len());
        }
        Packet { key: self.key.clone(), framing, input, outcome: JobStatus::Done, output }
    }
}

impl Packet {
    /// Of a packet to open.
    pub fn forge(&mut self) {
        self.input[0] ^= 1;
        self.outcome = JobStatus::AuthenticationFailed;
    }

    pub fn truncate(&mut self, len: usize) {
        self.input.truncate(len);
        self.outcome = JobStatus::Failed;
    }
}

pub fn batch(direction: Direction, packets: &[Packet]) -> Batch {
    let mut batch = Batch::new(direction, total_len(packets) as usize, packets.len());
    fill(&mut batch, packets);
    batch
}

pub fn fill(batch: &mut Batch, packets: &[Packet]) {
    let mut end = 0;
    for packet in packets {
        let range = end..end + packet.input.len();
        end = range.end;
        batch.buffer[range.clone()].copy_from_slice(&packet.input);
        batch.push(&packet.key, range, packet.framing);
    }
}

pub fn total_len(packets: &[Packet]) -> u64 {
    packets.iter().map(|packet| packet.input.len() as u64).sum()
}

pub fn wait(queue: &mut dyn Queue) -> Batch {
    (0..1_000_000).find_map(|_| queue.poll()).expect("the batch never came back")
}

#[track_caller]
pub fn check(batch: &Batch, packets: &[Packet]) {
    assert!(is_correct(batch, packets), "a wrong result");
}

pub fn is_correct(batch: &Batch, packets: &[Packet]) -> bool {
    batch.jobs().len() == packets.len()
        && batch.jobs().iter().zip(packets).all(|(job, packet)| {
            job.outcome == packet.outcome
                && (job.outcome != JobStatus::Done || batch.packet(job).starts_with(&packet.output))
        })
}

impl Backend for TimedCpu {
    fn name(&self) -> &'static str {
        "cpu"
    }

    fn install(&self, suite: Suite, keys: &Keys) -> Result<Key, InstallError> {
        Ok(CpuQueue::key(self.name(), TimedKey(self.0.clone(), SoftwareKey::new(suite, keys)?)))
    }

    fn open_queue(&self) -> Box<dyn Queue> {
        Box::new(CpuQueue::default())
    }
}

impl PacketKey for TimedKey {
    fn seal(&self, packet: &mut [u8], framing: Framing) -> JobStatus {
        self.0.advance(CPU_TIME_PER_BYTE * packet.len() as u32);
        self.1.seal(packet, framing)
    }

    fn open(&self, packet: &mut [u8], framing: Framing) -> JobStatus {
        self.0.advance(CPU_TIME_PER_BYTE * packet.len() as u32);
        self.1.open(packet, framing)
    }
}
