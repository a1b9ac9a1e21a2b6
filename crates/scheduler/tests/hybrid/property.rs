//! Under any device fault except a wrong result, every packet is returned once, correct and in order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use sprat_crypto::device::SubmitError;
use sprat_crypto::{Backend, Batch, Direction, OrderedQueue};
use sprat_scheduler::{Report, Spill};

use crate::fixture::{self, CBC, CHACHA, FIXED, GCM, Packet, SECOND, Sa, SchedulerFixture};

const SEEDS: u64 = 100;
const STEPS: usize = 600;
const MAX_JOBS: usize = 12;
const MAX_INNER_LEN: usize = 400;

/// One direction of a worker, with SAs of its own.
struct Flow {
    direction: Direction,
    sas: [Sa; 3],
    lane: OrderedQueue<()>,
    expected: VecDeque<Vec<Packet>>,
    packets: u64,
    bytes: u64,
}

#[test]
fn every_packet_returns_once_correct_and_in_order() {
    let (mut spills, mut causes, mut on_device) = (BTreeMap::<Spill, u64>::new(), Vec::new(), 0);
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let report = run(seed, &mut causes);
        report.spills.iter().for_each(|(&cause, packets)| *spills.entry(cause).or_default() += packets);
        on_device += report.backends["fpga"].packets;
    }
    // Asserts that the runs covered the failure cases.
    assert!(on_device > 10_000 && spills.values().all(|&packets| packets > 100), "{on_device} {spills:?}");
    for cause in ["no progress", "did not have", "bad completion", "unfinished", "gone"] {
        assert!(causes.iter().any(|seen| seen.contains(cause)), "never saw {cause:?}");
    }
}

fn run(seed: u64, causes: &mut Vec<String>) -> Report {
    let mut fixture = SchedulerFixture::new(FIXED, seed);
    fixture.hybrid.attach().unwrap();
    let mut flows =
        [Direction::Seal, Direction::Open, Direction::Seal].map(|direction| Flow::new(&mut fixture, direction));
    for _ in 0..STEPS {
        let flow = &mut flows[fixture.rng.random_range(..3usize)];
        match fixture.rng.random_range(0..100) {
            0..35 => flow.send(&mut fixture),
            35..80 => flow.receive(),
            80..85 => randomize_board(&mut fixture),
            85..88 => flow.sas[0] = fixture.sa(GCM),
            88..94 => fixture.clock.advance(SECOND.mul_f64(fixture.rng.random())),
            _ => {
                fixture.hybrid.run_maintenance();
                causes.extend(fixture.hybrid.report().last_fault.map(|fault| fault.0));
            }
        }
    }
    for flow in &mut flows {
        for _ in 0..100_000 {
            if !flow.lane.is_idle() {
                fixture.clock.advance(SECOND / 20);
                flow.receive();
            }
        }
        assert!(flow.lane.is_idle() && flow.expected.is_empty(), "packets never came out");
    }
    let report = fixture.hybrid.report();
    causes.extend(report.last_fault.clone().map(|fault| fault.0));
    let counted = report.backends.values().fold((0, 0), |sum, volume| (sum.0 + volume.packets, sum.1 + volume.bytes));
    assert_eq!(counted, flows.iter().fold((0, 0), |sum, flow| (sum.0 + flow.packets, sum.1 + flow.bytes)));
    report
}

fn randomize_board(SchedulerFixture { board, rng, .. }: &mut SchedulerFixture) {
    let mut board = board.state();
    board.jitter = Duration::from_micros(1 << rng.random_range(0..18));
    board.ring_len = rng.random_range(1..80);
    board.is_stalled = rng.random_ratio(1, 6);
    board.fault_probability = *[0.0, 0.0, 0.01, 0.1].choose(rng).unwrap();
    board.refusal =
        rng.random_ratio(1, 8).then(|| *[SubmitError::NoKeySlot, SubmitError::Unsupported].choose(rng).unwrap());
    board.fault = board.fault.or(rng.random_ratio(1, 30).then_some("it is gone"));
}

impl Flow {
    fn new(fixture: &mut SchedulerFixture, direction: Direction) -> Self {
        // Some pools hold more batches than a queue takes.
        let pool_len = fixture.rng.random_range(1..24);
        let pool = (0..pool_len).map(|_| (Batch::new(direction, MAX_JOBS * (MAX_INNER_LEN + 64), MAX_JOBS), ()));
        let lane = OrderedQueue::new(fixture.hybrid.open_queue(), pool.collect());
        let sas = [GCM, CBC, CHACHA].map(|name| fixture.sa(name));
        Self { direction, sas, lane, expected: VecDeque::new(), packets: 0, bytes: 0 }
    }

    fn send(&mut self, SchedulerFixture { rng, .. }: &mut SchedulerFixture) {
        let Some((mut batch, ())) = self.lane.take_free() else { return };
        let mut packets = Vec::new();
        for _ in 0..rng.random_range(0..=MAX_JOBS) {
            let mut packet =
                self.sas.choose(rng).unwrap().packet(self.direction, rng.random_range(..MAX_INNER_LEN), rng);
            match rng.random_range(0..20) {
                0 => packet.truncate(rng.random_range(0..24)),
                1 if self.direction == Direction::Open => packet.forge(),
                _ => {}
            }
            packets.push(packet);
        }
        fixture::fill(&mut batch, &packets);
        self.packets += packets.len() as u64;
        self.bytes += fixture::total_len(&packets);
        self.expected.push_back(packets);
        self.lane.submit(batch, ());
    }

    /// Packets are random, so a reordered or duplicated packet has the wrong contents.
    fn receive(&mut self) {
        if let Some((batch, ())) = self.lane.take_finished() {
            fixture::check(&batch, &self.expected.pop_front().expect("a batch came out twice"));
            self.lane.recycle(batch, ());
        }
    }
}
