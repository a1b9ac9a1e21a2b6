//! Fuzzes the FPGA driver with a device that completes jobs in any order, and may write arbitrary completions.
//!
//! While the completions are valid, each packet must be returned once, with its own output. The first invalid
//! completion must put the driver in its error state.

mod device;

use std::collections::HashMap;

use rand::SeedableRng;
use rand::rngs::StdRng;
use sprat_crypto::device::{Attachment, Device as _, Request, Ring, SubmitError};
use sprat_crypto::testing::random_keys;
use sprat_crypto::{Direction, Framing, JobStatus, Key, Suite};
use sprat_fpga::Fpga;
use sprat_fpga::layout::{Completion, MAX_LENGTH, SLOTS};
use sprat_fpga::testing::FakeBoard;

use self::device::{CompletionValidity, Device, TAG};
use crate::Target;
use crate::input::{Input, steps};

pub const TARGET: Target = Target { name: "completions", run: run_input, seeds: build_seeds };

steps! {
    Push,
    Doorbell,
    /// The device completes some of its jobs.
    Complete,
    /// The device flips bits of a completion.
    CorruptCompletion,
    Collect,
    DropKey,
    /// A worker exits, possibly with jobs in flight, and another starts.
    Reopen,
}

/// These sizes give 16, 32 and 256 entries per ring, and the last gives two queue pairs.
const MEMORY_LENS: [usize; 3] = [32 << 10, 64 << 10, 448 << 10];
const SUITES: [&str; 4] = ["aes128gcm16", "aes256-sha256", "aes192ctr-sha1", "des-md5"];
const WORKER_COUNT: usize = 3;
const MAX_STEPS: usize = 100;

struct Host {
    fpga: Fpga,
    rings: Vec<Box<dyn Ring>>,
    keys: HashMap<usize, (Suite, Key)>,
    /// The submitted packets, by ticket.
    in_flight: HashMap<u32, Packet>,
    last_ticket: u32,
    collected_count: usize,
}

struct Packet {
    worker: usize,
    suite: Suite,
    direction: Direction,
    bytes: Vec<u8>,
}

fn run_input(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let fake = FakeBoard::new(input.pick(&MEMORY_LENS), 0);
    let fpga = fake.fpga(false);
    let attachment = fpga.attach_untested().unwrap();
    let mut device = Device::new(fake.board());
    let rings = (0..WORKER_COUNT).map(|_| attachment.clone().open_ring()).collect();
    let mut host =
        Host { fpga, rings, keys: HashMap::new(), in_flight: HashMap::new(), last_ticket: 0, collected_count: 0 };
    let mut are_completions_valid = true;
    for _ in 0..MAX_STEPS {
        let Some(step) = input.step(Step::ALL).filter(|_| are_completions_valid) else { break };
        let worker = input.below(WORKER_COUNT);
        match step {
            Step::Push => host.push_packets(worker, input),
            Step::Doorbell => host.rings[worker].ring_doorbell(),
            Step::Complete => device.complete_jobs(input.byte().into(), input.byte().into(), input.flag()),
            Step::CorruptCompletion => {
                let (ring, completion) = device.corrupt_completion(input.byte().into(), input.array());
                are_completions_valid = host.inject_completion(&*attachment, &mut device, ring, &completion);
            }
            Step::Collect => host.collect_packets(worker, input.byte().into(), &mut device),
            Step::DropKey => drop(host.keys.remove(&input.below(SLOTS + 8))),
            Step::Reopen => {
                host.rings[worker] = attachment.clone().open_ring();
                host.in_flight.retain(|_, packet| packet.worker != worker);
            }
        }
    }
    if are_completions_valid {
        for ring in &mut host.rings {
            ring.ring_doorbell();
        }
        device.complete_jobs(usize::MAX, 0, false);
        for worker in 0..WORKER_COUNT {
            host.collect_packets(worker, usize::MAX, &mut device);
        }
        assert!(host.in_flight.is_empty(), "a submitted packet was never returned");
        attachment.progress().unwrap();
    }
    device.stop();
    attachment.detach().unwrap();
    host.collected_count > 0
}

impl Host {
    /// Submits a series of packets, each with its ticket at the start of its body.
    fn push_packets(&mut self, worker: usize, input: &mut Input<'_>) {
        let (count, first_key, key_step) = (input.below(80), input.below(SLOTS + 8), input.below(2));
        let direction = input.pick(&[Direction::Seal, Direction::Open]);
        let body_len = (usize::from(input.word()) % (MAX_LENGTH + 64) + 1).next_multiple_of(16);
        for key_index in (0..count).map(|index| (first_key + index * key_step) % (SLOTS + 8)) {
            let (suite, key) = self.keys.entry(key_index).or_insert_with(|| {
                let suite = SUITES[key_index % SUITES.len()].parse().unwrap();
                (suite, self.fpga.prepare(suite, &random_keys(suite, &mut StdRng::seed_from_u64(1))))
            });
            self.last_ticket += 1;
            let (ticket, body_start) = (self.last_ticket, Framing::ESP_HEADER_LEN + suite.iv_len());
            let mut bytes = vec![ticket as u8; body_start + body_len];
            bytes.resize(bytes.len() + suite.tag_len(), if direction == Direction::Open { TAG } else { 0 });
            bytes[body_start..][..4].copy_from_slice(&ticket.to_le_bytes());
            let request = Request { ticket, direction, key, packet: &bytes, framing: Framing::esp(None) };
            let pushed = self.rings[worker].push(request);
            assert_eq!(pushed == Err(SubmitError::Unsupported), body_len > MAX_LENGTH);
            if pushed.is_ok() {
                self.in_flight.insert(ticket, Packet { worker, suite: *suite, direction, bytes });
            }
        }
    }

    fn collect_packets(&mut self, worker: usize, max_count: usize, device: &mut Device<'_>) {
        for _ in 0..max_count {
            let Some(ticket) = self.rings[worker].poll().expect("every completion was valid") else { return };
            let Packet { worker: owner, suite, direction, mut bytes } =
                self.in_flight.remove(&ticket).expect("the ticket is in flight");
            let outcome = device.outcomes.remove(&ticket).expect("the device has completed the job");
            let mut expected = bytes.clone();
            if outcome == JobStatus::Done {
                let parts = Framing::esp(None).split(suite, &mut expected).unwrap();
                for byte in parts.body.iter_mut() {
                    *byte = !*byte;
                }
                if direction == Direction::Seal {
                    parts.tag.fill(TAG);
                }
            }
            assert_eq!((owner, self.rings[worker].take(&mut bytes)), (worker, outcome));
            assert!(bytes == expected, "packet {ticket} was returned with unexpected bytes");
            self.collected_count += 1;
        }
    }

    /// Makes the device write `completion`, checks the driver's reaction, and returns whether the completion was valid.
    fn inject_completion(
        &mut self,
        attachment: &dyn Attachment,
        device: &mut Device<'_>,
        ring: usize,
        completion: &Completion,
    ) -> bool {
        let validity = device.write_completion(ring, completion);
        if validity == CompletionValidity::Valid {
            return true;
        }
        for ring in &mut self.rings {
            let _ = ring.poll();
        }
        let Err(error) = attachment.progress() else {
            // The driver's interrupt thread may have just submitted a job that makes the completion valid.
            assert!(
                validity == CompletionValidity::ValidIfRacing || device.has_job(ring, completion.index),
                "the driver accepted an invalid completion"
            );
            return false;
        };
        let suite = SUITES[0].parse().unwrap();
        let key = &self.fpga.prepare(suite, &random_keys(suite, &mut StdRng::seed_from_u64(1)));
        for ring in &mut self.rings {
            let (direction, framing) = (Direction::Seal, Framing::esp(None));
            assert_eq!(
                ring.push(Request { ticket: 0, direction, key, packet: &[0; 64], framing }),
                Err(SubmitError::Full)
            );
            assert_eq!(ring.poll(), Err(error.clone()));
        }
        false
    }
}

fn build_seeds() -> Vec<Vec<u8>> {
    let round = |worker: u8, key_step: u8| {
        [
            Step::Push.with(&[&[worker, 70, 3, key_step, worker, 0, 100]]),
            Step::Doorbell.with(&[&[worker]]),
            Step::Complete.with(&[&[0, 200, 7, worker]]),
            Step::Collect.with(&[&[worker, 200]]),
        ]
        .concat()
    };
    let unfinished = [Step::Push.with(&[&[0, 4, 3, 0, 1, 0, 40]]), Step::Doorbell.with(&[&[0]])].concat();
    let corrupt_step = |mask: u64| Step::CorruptCompletion.with(&[&[0, 1], &mask.to_le_bytes()]);
    let endings = [
        [Step::DropKey.with(&[&[0, 3]]), Step::Reopen.with(&[&[0]]), round(0, 0)].concat(),
        [0, 1, 2].repeat(5).into_iter().flat_map(|worker| round(worker, 1)).collect(),
        corrupt_step(1),
        corrupt_step(1 << 8),
        corrupt_step(1 << 16),
        corrupt_step(1 << 24),
        corrupt_step(1 << 40),
    ];
    let start = [round(0, 0), round(1, 0), unfinished].concat();
    let seeds = |memory| endings.each_ref().map(|ending| [&[memory], &start[..], ending].concat());
    (0..MEMORY_LENS.len() as u8).flat_map(seeds).collect()
}
