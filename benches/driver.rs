//! What the FPGA driver costs the CPU for each packet, against a board that completes at once and whose own time is
//! left out. The target is 150 ns more than `copies`, which moves the same bytes and does nothing else.
//! `fpga/install` is the host's share of installing a key.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Bencher, BenchmarkId, Criterion, criterion_group, criterion_main};
use sprat_crypto::device::{Device, Request};
use sprat_crypto::testing::random_keys;
use sprat_crypto::{Direction, Framing, JobStatus, Suite};
use sprat_fpga::testing::{Board, FakeBoard};

/// The segments of one TUN read.
const BURST: u32 = 45;
const MEMORY_LEN: usize = 8 << 20;

/// `burst` returns the time that counts. Criterion is told one packet's share.
fn per_packet(bencher: &mut Bencher<'_>, mut burst: impl FnMut() -> Duration) {
    bencher.iter_custom(|bursts| (0..bursts).map(|_| burst()).sum::<Duration>() / BURST);
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn driver(criterion: &mut Criterion) {
    let fake = FakeBoard::new(MEMORY_LEN, 0);
    let fpga = fake.fpga(true);
    let mut ring = fpga.attach().unwrap().open_ring();
    let mut board = fake.board();
    for name in ["aes128gcm16", "3des-md5"] {
        let suite: Suite = name.parse().unwrap();
        let (key, framing) = (fpga.prepare(suite, &random_keys(suite, &mut rand::rng())), Framing::esp(None));
        let mut group = criterion.benchmark_group(format!("fpga/{name}"));
        group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(2));
        for body_len in [64, 1408] {
            let body_start = framing.header_len + suite.iv_len();
            let mut packets = vec![vec![Board::FILLER; body_start + body_len + suite.tag_len()]; BURST as usize];
            for (label, direction) in [("seal", Direction::Seal), ("open", Direction::Open)] {
                group.bench_function(BenchmarkId::new(label, body_len), |bencher| {
                    per_packet(bencher, || {
                        let submitting = timed(|| {
                            for (ticket, packet) in (0..).zip(&packets) {
                                ring.push(Request { ticket, direction, key: &key, packet, framing }).unwrap();
                            }
                            ring.ring_doorbell();
                        });
                        board.complete_at_once();
                        let collecting = timed(|| {
                            for _ in 0..BURST {
                                let ticket = ring.poll().unwrap().expect("the board has finished");
                                assert_eq!(ring.take(&mut packets[ticket as usize]), JobStatus::Done);
                            }
                        });
                        submitting + collecting
                    });
                });
            }
            group.bench_function(BenchmarkId::new("copies", body_len), |bencher| {
                // In the buffers of a ring pair that is not in use.
                let (memory, stride) = (board.memory(), (body_len + suite.tag_len()).next_multiple_of(64));
                let inputs = || (MEMORY_LEN / 4..).step_by(stride);
                per_packet(bencher, || {
                    timed(|| {
                        for (input, packet) in inputs().zip(black_box(&packets)) {
                            memory.write(input, &packet[body_start..][..body_len]);
                        }
                        for (input, packet) in inputs().zip(black_box(&mut packets)) {
                            memory.read(input + MEMORY_LEN / 2, &mut packet[body_start..]);
                        }
                    })
                });
            });
        }
    }
}

/// A key goes in with its first packet, so one of 16 bytes is included. So is dropping the key, which wipes it.
fn install(criterion: &mut Criterion) {
    let fake = FakeBoard::new(MEMORY_LEN, 0);
    let fpga = fake.fpga(true);
    let mut ring = fpga.attach().unwrap().open_ring();
    let mut board = fake.board();
    let suite: Suite = "aes256-sha256".parse().unwrap();
    let (keys, framing) = (random_keys(suite, &mut rand::rng()), Framing::esp(None));
    let mut packet = vec![0; framing.header_len + suite.iv_len() + 16 + suite.tag_len()];
    let mut install_one = || {
        let start = Instant::now();
        let key = fpga.prepare(suite, &keys);
        ring.push(Request { ticket: 0, direction: Direction::Seal, key: &key, packet: &packet, framing }).unwrap();
        ring.ring_doorbell();
        let submitting = start.elapsed();
        board.complete_at_once();
        let collecting = timed(|| {
            assert_eq!((ring.poll(), ring.take(&mut packet)), (Ok(Some(0)), JobStatus::Done));
            drop(key);
        });
        submitting + collecting
    };
    let mut group = criterion.benchmark_group("fpga");
    group.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(2));
    group.bench_function("install", |bencher| bencher.iter_custom(|keys| (0..keys).map(|_| install_one()).sum()));
}

criterion_group!(benches, driver, install);
criterion_main!(benches);
