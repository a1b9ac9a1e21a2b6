//! A device that loses writes, reads stale descriptors or misreports tags exposes no plaintext and admits no forgery.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use sprat_crypto::{Backend, Batch, OrderedQueue, Software};
use sprat_fpga::layout::{Descriptor, KeyRecord, MAX_LENGTH, Opcode, Status, register};
use sprat_scheduler::{Hybrid, Policy, Spill, Threshold};

use super::*;

const SUITES: [&str; 3] = ["aes128gcm16", "aes256-sha256", "des-md5"];

impl Sa {
    fn make_genuine_packet(&self, len: usize, rng: &mut StdRng) -> Packet {
        let packet = self.make_plaintext_packet(len, rng);
        let (sealed, tag_start) = (packet.expected.1.clone(), packet.bytes.len() - self.suite.tag_len());
        let expected = (JobStatus::Done, [&packet.bytes[..tag_start], &sealed[tag_start..]].concat());
        Packet { direction: Direction::Open, bytes: sealed, expected, ..packet }
    }

    fn make_packet(&self, direction: Direction, len: usize, rng: &mut StdRng) -> Packet {
        match direction {
            Direction::Seal => self.make_plaintext_packet(len, rng),
            Direction::Open => self.make_genuine_packet(len, rng),
        }
    }

    /// Runs one job, and returns its outcome and the packet's bytes afterwards.
    fn run_job(&self, ring: &mut dyn Ring, packet: &Packet) -> (JobStatus, Vec<u8>) {
        self.push(ring, 0, packet).unwrap();
        ring.ring_doorbell();
        wait_for_ticket(ring).unwrap();
        let mut bytes = packet.bytes.clone();
        (ring.take(&mut bytes), bytes)
    }
}

fn get_memory_path(fake: &FakeBoard) -> std::path::PathBuf {
    let sprat_fpga::DeviceSpec::Sim(directory) = fake.settings().device else { unreachable!() };
    directory.join("memory")
}

#[test]
fn a_lost_output_write_leaves_the_input_unchanged_and_is_a_fault() {
    // The whole output, the first word, a word in the middle, the last word of the body, and the tag.
    let lost_ranges = [0..1024, 0..8, 128..136, 248..256, 256..1024];
    for (suite, lost_range) in SUITES.iter().cycle().zip(lost_ranges) {
        for direction in [Direction::Seal, Direction::Open] {
            let (fixture, rng) = (DriverFixture::with(64 << 10, false, 1), &mut rng());
            let (sa, mut ring) = (fixture.sa(suite, rng), fixture.ring());
            // This job's plaintext passes through the buffers that the next job uses.
            let earlier = sa.make_genuine_packet(256, rng);
            assert!(sa.run_job(&mut *ring, &earlier) == earlier.expected);

            let lost_range = lost_range.clone();
            fixture.fake.board().output_filter = Some(Box::new(move |_, offset, _| !lost_range.contains(&offset)));
            let packet = sa.make_packet(direction, 256, rng);
            assert!(sa.run_job(&mut *ring, &packet) == (JobStatus::Failed, packet.bytes), "{suite} {direction:?}");
            assert_error_contains(ring.poll(), "without writing all of its output");
        }
    }
}

#[test]
fn a_lost_write_of_a_final_half_word_fails_the_job() {
    let (fixture, rng) = (DriverFixture::with(64 << 10, false, 1), &mut rng());
    let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    fixture.fake.board().output_filter = Some(Box::new(|_, offset, _| offset != 128));
    let packet = sa.make_genuine_packet(132, rng);
    assert!(sa.run_job(&mut *ring, &packet) == (JobStatus::Failed, packet.bytes));
}

#[test]
fn ciphertext_is_never_read_from_memory_that_has_held_plaintext() {
    for memory_len in [32 << 10, 100 << 10, 448 << 10, 1 << 20] {
        let (fake, rng) = (FakeBoard::new(memory_len, 1), &mut rng());
        let descriptors = Arc::new(Mutex::new(Vec::new()));
        let recorded = descriptors.clone();
        fake.board().descriptor_filter =
            Some(Box::new(move |entry| recorded.lock().unwrap().push(Descriptor::from_bytes(entry))));
        let fpga = fake.fpga(false);
        let fixture = DriverFixture { attachment: fpga.attach().unwrap(), fpga, fake };
        let mut rings: Vec<_> = (0..4).map(|_| fixture.ring()).collect();
        for round in 0..40 {
            let (sa, ring) = (fixture.sa("aes128gcm16", rng), &mut rings[round % 4]);
            let mut packets = Vec::new();
            for ticket in 0..20 {
                let packet = sa.any_packet(rng.random_range(0..=MAX_LENGTH) >> rng.random_range(0..4), rng);
                if sa.push(&mut **ring, ticket, &packet).is_err() {
                    break;
                }
                packets.push(packet);
            }
            finish(&mut **ring, packets);
        }

        let (mut has_held_plaintext, mut sent_ranges) = (vec![false; memory_len], Vec::new());
        for descriptor in descriptors.lock().unwrap().iter() {
            let len = usize::from(descriptor.length) + usize::from(descriptor.tag_length);
            let get_range = |start: u32, len: usize| -> Range<usize> { start as usize..start as usize + len };
            match Opcode::ALL[usize::from(descriptor.opcode)] {
                Opcode::InstallKey => has_held_plaintext[get_range(descriptor.source, KeyRecord::LEN)].fill(true),
                Opcode::Open => has_held_plaintext[get_range(descriptor.destination, len)].fill(true),
                Opcode::Seal => {
                    has_held_plaintext[get_range(descriptor.source, len)].fill(true);
                    sent_ranges.push(get_range(descriptor.destination, len));
                }
                _ => {}
            }
        }
        assert!(sent_ranges.len() > 40, "only {} packets were sealed", sent_ranges.len());
        for range in sent_ranges {
            assert!(!has_held_plaintext[range.clone()].contains(&true), "{range:?} in {memory_len} bytes");
        }
    }
}

#[test]
fn packet_memory_keeps_no_plaintext_of_an_earlier_owner_or_of_a_finished_job() {
    let (fake, rng) = (FakeBoard::new(64 << 10, 1), &mut rng());
    let path = get_memory_path(&fake);
    let is_in_memory = |secret: &[u8]| std::fs::read(&path).unwrap().windows(16).any(|window| window == secret);
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    std::io::Write::write_all(&mut &file, &[0xa5; 64 << 10]).unwrap();
    let fpga = fake.fpga(false);
    let fixture = DriverFixture { attachment: fpga.attach().unwrap(), fpga, fake };
    assert!(!is_in_memory(&[0xa5; 16]));

    let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    let (make_plaintext_packet, to_open) = (sa.make_plaintext_packet(256, rng), sa.make_genuine_packet(256, rng));
    for (packet, plaintext) in [(&make_plaintext_packet, &make_plaintext_packet.bytes), (&to_open, &to_open.expected.1)]
    {
        assert!(sa.run_job(&mut *ring, packet) == packet.expected);
        assert!(!is_in_memory(&plaintext[100..116]), "after {:?}", packet.direction);
    }
}

#[test]
fn stale_descriptor_is_not_run() {
    // The whole entry, or only the word with the variable part of GCM's nonce.
    for stale_range in [0..Descriptor::LEN, 24..32] {
        let (fixture, rng) = (DriverFixture::with(32 << 10, false, 1), &mut rng());
        let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
        let entry_count = 1 << fixture.fake.board().register(register::RING_ORDER);
        for _ in 0..entry_count {
            let packet = sa.make_plaintext_packet(64, rng);
            assert!(sa.run_job(&mut *ring, &packet) == packet.expected);
        }
        let board = fixture.fake.board();
        let mut previous_lap = vec![0; entry_count * Descriptor::LEN];
        board.memory().read(0, &mut previous_lap);
        sa.push(&mut *ring, 0, &sa.make_plaintext_packet(64, rng)).unwrap();
        for (index, entry) in previous_lap.chunks(Descriptor::LEN).enumerate() {
            board.memory().write(index * Descriptor::LEN + stale_range.start, &entry[stale_range.clone()]);
        }
        drop(board);
        ring.ring_doorbell();
        assert_error_contains(wait_for_ticket(&mut *ring), "stale_descriptor");
    }
}

#[test]
fn a_device_that_reports_success_for_every_job_admits_no_forgery() {
    let (fixture, rng) = (DriverFixture::new(), &mut rng());
    fixture.fake.board().completion_filter = Some(Box::new(|completion| completion.status = Status::Success as u8));
    for suite in SUITES {
        let (sa, mut ring) = (fixture.sa(suite, rng), fixture.ring());
        let genuine = sa.make_genuine_packet(32, rng);
        for index in 0..genuine.bytes.len() {
            // The genuine packet goes first, so that its tag was the last one in the output buffer.
            assert!(sa.run_job(&mut *ring, &genuine) == genuine.expected);
            let mut forged = genuine.clone();
            forged.bytes[index] ^= 1 << rng.random_range(0..8);
            assert!(
                sa.run_job(&mut *ring, &forged) == (JobStatus::AuthenticationFailed, forged.bytes),
                "{suite}, byte {index}"
            );
        }
    }
}

#[test]
fn the_device_is_not_given_the_received_tag() {
    let (fixture, rng) = (DriverFixture::with(64 << 10, false, 1), &mut rng());
    let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    let packet = sa.make_genuine_packet(64, rng);
    let _paused_board = fixture.fake.board();
    sa.push(&mut *ring, 0, &packet).unwrap();
    let memory = std::fs::read(get_memory_path(&fixture.fake)).unwrap();
    let is_in_memory = |offset: usize| memory.windows(8).any(|window| window == &packet.bytes[offset..][..8]);
    let tag_start = packet.bytes.len() - sa.suite.tag_len();
    assert_eq!([tag_start - 8, tag_start, tag_start + 8].map(is_in_memory), [true, false, false]);
}

#[test]
fn a_received_tag_that_a_stuck_output_would_match_stays_on_the_cpu() {
    let (fixture, rng) = (DriverFixture::with(64 << 10, false, 1), &mut rng());
    let (sa, mut ring) = (fixture.sa("aes128gcm16", rng), fixture.ring());
    for constant in [0, 0xff] {
        let mut packet = sa.make_genuine_packet(64, rng);
        let tag_start = packet.bytes.len() - sa.suite.tag_len();
        packet.bytes[tag_start..].fill(constant);
        assert_eq!(sa.push(&mut *ring, 0, &packet), Err(SubmitError::Unsupported));
    }
}

/// Makes the board lose one output write, or read one descriptor twice, at a random point.
fn inject_fault(fake: &FakeBoard, is_lost_write: bool, rng: &mut StdRng) {
    if is_lost_write {
        let mut words_left = rng.random_range(1..3000);
        fake.board().output_filter = Some(Box::new(move |_, _, _| {
            words_left -= 1;
            words_left != 0
        }));
        return;
    }
    let (mut reads_left, mut previous_entry) = (rng.random_range(2..80), [0; Descriptor::LEN]);
    fake.board().descriptor_filter = Some(Box::new(move |entry| {
        reads_left -= 1;
        if reads_left == 0 {
            *entry = previous_entry;
        }
        previous_entry = *entry;
    }));
}

/// The expected bytes are the CPU's for the original input, so a redo with another input, IV or sequence number fails.
#[test]
fn through_the_scheduler_each_packet_comes_out_once_correct_and_in_order() {
    const BATCH_COUNT: usize = 30;
    const JOB_COUNT: usize = 8;
    const STRIDE: usize = 1024;
    for seed in 0..12 {
        let (fake, rng) = (FakeBoard::new(256 << 10, seed), &mut StdRng::seed_from_u64(seed));
        let policy = Policy { threshold: Threshold::Fixed(128), only_where_faster: false };
        let hybrid = Hybrid::new(Arc::new(Software), Arc::new(fake.fpga(false)), policy);
        hybrid.attach().unwrap();
        inject_fault(&fake, seed % 2 == 0, rng);
        let direction = if seed % 4 < 2 { Direction::Seal } else { Direction::Open };
        let suite = SUITES[seed as usize % SUITES.len()].parse().unwrap();
        let keys = random_keys(suite, rng);
        let sa = Sa { suite, key: hybrid.install(suite, &keys).unwrap(), keys };

        let pool = (0..4).map(|_| (Batch::new(direction, JOB_COUNT * STRIDE, JOB_COUNT), ()));
        let (mut lane, mut expected) = (OrderedQueue::new(hybrid.open_queue(), pool.collect()), VecDeque::new());
        let mut submitted_count = 0;
        wait_until(|| {
            while submitted_count < BATCH_COUNT
                && let Some((mut batch, ())) = lane.take_free()
            {
                for start in (0..JOB_COUNT).map(|index| index * STRIDE) {
                    let packet = sa.make_packet(direction, 8 * rng.random_range(1..110), rng);
                    let range = start..start + packet.bytes.len();
                    batch.buffer[range.clone()].copy_from_slice(&packet.bytes);
                    batch.push(&sa.key, range, packet.framing);
                    expected.push_back(packet.expected);
                }
                lane.submit(batch, ());
                submitted_count += 1;
            }
            while let Some((batch, ())) = lane.take_finished() {
                for job in batch.jobs() {
                    let result = (job.outcome, batch.packet(job).to_vec());
                    assert!(Some(result) == expected.pop_front(), "a wrong packet with seed {seed}");
                }
                lane.recycle(batch, ());
            }
            submitted_count == BATCH_COUNT && expected.is_empty()
        });
        let report = hybrid.report();
        assert!(report.failovers == 1 && report.spills[&Spill::Redone] > 0, "seed {seed}: {report:?}");
    }
}
