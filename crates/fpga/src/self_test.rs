//! Known-answer tests against the CPU: a short set at each attach, and a long set for `sprat fpga selftest`.

use std::fmt;
use std::sync::Arc;

use sprat_crypto::device::{Attachment, Fault, Request, Ring};
use sprat_crypto::{Direction, Framing, JobStatus, Key, Keys, PacketKey, RawCipher, SoftwareKey, Suite};

use crate::attachment::AttachedDevice;
use crate::hardware::POLL_INTERVAL;
use crate::interrupt_thread::{self, DeferredWork};
use crate::key::HostKey;
use crate::layout::{MAX_LENGTH, RINGS, SLOTS};
use crate::raw_cipher::{Chain, RawCipherDevice};
use crate::waiting::ProgressWatchdog;

/// Body lengths, before rounding up to whole blocks. The engine's chunks are 128 bytes, and hash blocks are 64 bytes.
const QUICK_LENGTHS: &[usize] = &[36];
const FULL_LENGTHS: &[usize] = &[0, 1, 32, 52, 128, 132, 1408];

/// The result of a self-test that passed.
#[derive(Debug)]
pub struct Report {
    device: String,
    /// Each suite, with the number of packets that were tested.
    pub suites: Vec<(Suite, usize)>,
    /// Each raw cipher, with the number of jobs that were tested.
    pub ciphers: Vec<(RawCipher, usize)>,
}

struct TestCase {
    direction: Direction,
    framing: Framing,
    packet: Vec<u8>,
    expected: (JobStatus, Vec<u8>),
}

struct TestRunner<'a> {
    attached: &'a Arc<AttachedDevice>,
    /// Used in round-robin order, so that every queue pair is tested.
    rings: Vec<Box<dyn Ring>>,
    /// Kept until the end, so that each key occupies a different slot.
    keys: Vec<Key>,
    rng_state: u64,
}

pub fn run_known_answer_tests(attached: &Arc<AttachedDevice>) -> Result<(), Fault> {
    let (mut runner, covering) = (TestRunner::new(attached), select_covering_suites(attached));
    if covering.is_empty() {
        return Err(Fault("its cores make up no ESP suite; build an image with a cipher and a hash".into()));
    }
    covering.iter().try_for_each(|&suite| runner.run(suite, QUICK_LENGTHS).map(drop))?;
    for cipher in list_raw_ciphers(attached).into_iter().filter(|&cipher| !is_covered(cipher, &covering)) {
        runner.run_raw(cipher, QUICK_LENGTHS)?;
    }
    runner.finish()
}

pub fn run_raw_known_answer_tests(attached: &Arc<AttachedDevice>) -> Result<(), Fault> {
    let mut runner = TestRunner::new(attached);
    list_raw_ciphers(attached).into_iter().try_for_each(|cipher| runner.run_raw(cipher, QUICK_LENGTHS).map(drop))?;
    runner.finish()
}

pub fn run_self_test(attached: &Arc<AttachedDevice>) -> Result<Report, Fault> {
    let mut runner = TestRunner::new(attached);
    let covering = select_covering_suites(attached);
    let ciphers = list_raw_ciphers(attached).into_iter().map(|cipher| {
        let lengths = match (is_covered(cipher, &covering), cipher.key_len) {
            (true, _) => QUICK_LENGTHS.into(),
            (false, 16) => [FULL_LENGTHS, &[MAX_LENGTH]].concat(),
            (false, _) => FULL_LENGTHS.into(),
        };
        Ok((cipher, runner.run_raw(cipher, &lengths)?))
    });
    let ciphers = ciphers.collect::<Result<_, Fault>>()?;
    runner.wait_for_key_erasure()?;
    let suites = attached.engine.capabilities.suites().map(|suite| {
        let longest: &[usize] = if covering.contains(&suite) { &[MAX_LENGTH] } else { &[] };
        Ok((suite, runner.run(suite, &[FULL_LENGTHS, longest].concat())?))
    });
    let suites = suites.collect::<Result<_, Fault>>()?;
    let untested_slot_count = SLOTS.saturating_sub(runner.keys.len());
    covering
        .iter()
        .cycle()
        .take(untested_slot_count)
        .try_for_each(|&suite| runner.run(suite, QUICK_LENGTHS).map(drop))?;
    runner.finish().map(|()| Report { device: attached.description(), suites, ciphers })
}

fn list_raw_ciphers(attached: &Arc<AttachedDevice>) -> Vec<RawCipher> {
    RawCipherDevice(attached.clone()).ciphers().collect()
}

fn is_covered(cipher: RawCipher, suites: &[Suite]) -> bool {
    suites.iter().any(|suite| suite.cipher().algorithm == cipher.algorithm)
}

/// Returns a small set of suites that together use each cipher in each of its modes and key lengths, and each hash.
fn select_covering_suites(attached: &AttachedDevice) -> Vec<Suite> {
    let mut chosen: Vec<Suite> = Vec::new();
    loop {
        let count_new_features = |suite: Suite| {
            let hash = |suite: Suite| suite.integrity().map(|integrity| integrity.hash);
            let same_algorithm =
                || chosen.iter().map(|old| old.cipher()).filter(|old| old.algorithm == suite.cipher().algorithm);
            usize::from(same_algorithm().all(|old| old.mode != suite.cipher().mode))
                + usize::from(same_algorithm().all(|old| old.key_len != suite.cipher().key_len))
                + usize::from(chosen.iter().all(|&old| hash(old) != hash(suite)))
        };
        let candidates = attached.engine.capabilities.suites().filter(|&suite| count_new_features(suite) > 0);
        match candidates.max_by_key(|&suite| count_new_features(suite)) {
            Some(suite) => chosen.push(suite),
            None => return chosen,
        }
    }
}

impl<'a> TestRunner<'a> {
    fn new(attached: &'a Arc<AttachedDevice>) -> Self {
        Self {
            attached,
            rings: (0..RINGS).map(|_| attached.clone().open_ring()).collect(),
            keys: Vec::new(),
            rng_state: 0,
        }
    }

    /// Returns the number of packets.
    fn run(&mut self, suite: Suite, lengths: &[usize]) -> Result<usize, Fault> {
        let keys = Keys {
            encryption: self.generate_test_data(suite.cipher().keying_len()).into(),
            integrity: self.generate_test_data(suite.integrity_key_len()).into(),
        };
        let (key, mut cases) = (HostKey::prepare(suite, &keys), self.build_cases(suite, &keys, lengths));
        self.rings.rotate_left(1);
        let ring = &mut self.rings[0];
        let (mut pushed, mut checked) = (0, 0);
        wait_until(self.attached, || {
            let requests = cases.iter().zip(0..).skip(pushed).map(|(case, ticket)| Request {
                ticket,
                direction: case.direction,
                key: &key,
                packet: &case.packet,
                framing: case.framing,
            });
            pushed += ring.push_burst(requests).expect("the cases are of shapes that the device takes");
            while let Some(ticket) = ring.poll()? {
                let case = &mut cases[ticket as usize];
                let outcome = ring.take(&mut case.packet);
                self.attached.engine.check_health()?;
                case.check(suite, outcome)?;
                checked += 1;
            }
            Ok(checked == cases.len())
        })?;
        self.keys.push(key);
        Ok(checked)
    }

    /// Returns the number of jobs. They share one key, so a stream cipher must keep its position between jobs.
    fn run_raw(&mut self, cipher: RawCipher, lengths: &[usize]) -> Result<usize, Fault> {
        let (device, key) = (RawCipherDevice(self.attached.clone()), self.generate_test_data(cipher.key_len));
        let mut cpu = cipher.key(&key).expect("the key was generated with the required length");
        let key = device.prepare(cipher.algorithm, &key).expect("the cipher is one of the device's");
        let (block_len, mut jobs) = (key.core().block_bytes(), 0);
        for len in lengths.iter().filter(|&&len| len > 0) {
            for direction in [Direction::Seal, Direction::Open] {
                let (iv, mut body) =
                    (self.generate_test_data(block_len), self.generate_test_data(len.next_multiple_of(block_len)));
                let mut expected = body.clone();
                cpu.apply(direction, &iv, &mut expected);
                device.run_chains(&mut [Chain::new(&key, direction, &iv, &mut body)], &mut |_| true)?;
                if body != expected {
                    return Err(make_mismatch_error(cipher.keyword, "gave a wrong answer"));
                }
                jobs += 1;
            }
        }
        Ok(jobs)
    }

    /// Leaves the device idle and without keys.
    fn finish(mut self) -> Result<(), Fault> {
        self.keys.clear();
        self.wait_for_key_erasure()
    }

    fn wait_for_key_erasure(&self) -> Result<(), Fault> {
        wait_until(self.attached, || {
            Ok(matches!(interrupt_thread::run_deferred_work(&self.attached.engine)?, DeferredWork::Done))
        })
    }

    /// Each length is sealed with an extended sequence number and opened without one, or the reverse. The first length
    /// is also opened with a wrong tag.
    fn build_cases(&mut self, suite: Suite, keys: &Keys, lengths: &[usize]) -> Vec<TestCase> {
        let cpu = SoftwareKey::new(suite, keys).expect("the keys were generated with the required length");
        let mut cases = Vec::new();
        for (index, len) in lengths.iter().enumerate() {
            let body_len = len.next_multiple_of(suite.block_len());
            let plain = self.generate_test_data(Framing::ESP_HEADER_LEN + suite.iv_len() + body_len + suite.tag_len());
            let mut framings = [Framing::esp(body_len.is_multiple_of(4).then_some(0x0102_0304)), Framing::esp(None)];
            framings.rotate_left(index % 2);
            let [sealing, opening] = framings;
            let (_, mut sealed) = TestCase::new(&cpu, Direction::Seal, opening, plain.clone()).expected;
            cases.push(TestCase::new(&cpu, Direction::Seal, sealing, plain));
            cases.push(TestCase::new(&cpu, Direction::Open, opening, sealed.clone()));
            if index == 0 {
                *sealed.last_mut().expect("it has a tag") ^= 1;
                cases.push(TestCase::new(&cpu, Direction::Open, opening, sealed));
            }
        }
        cases
    }

    /// The data is the same at every attach, so that one defect always gives the same message.
    fn generate_test_data(&mut self, len: usize) -> Vec<u8> {
        let next = || {
            self.rng_state = self.rng_state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (self.rng_state >> 56) as u8
        };
        std::iter::repeat_with(next).take(len).collect()
    }
}

impl TestCase {
    fn new(cpu: &SoftwareKey, direction: Direction, framing: Framing, packet: Vec<u8>) -> Self {
        let mut output = packet.clone();
        let outcome = match direction {
            Direction::Seal => cpu.seal(&mut output, framing),
            Direction::Open => cpu.open(&mut output, framing),
        };
        Self { direction, framing, packet, expected: (outcome, output) }
    }

    fn check(&self, suite: Suite, outcome: JobStatus) -> Result<(), Fault> {
        let symptom = match (self.expected.0, outcome) {
            (JobStatus::AuthenticationFailed, JobStatus::AuthenticationFailed) => return Ok(()),
            (JobStatus::AuthenticationFailed, _) => "accepted a forged packet",
            (_, JobStatus::Done) if self.packet == self.expected.1 => return Ok(()),
            (_, JobStatus::Done) => "gave a wrong answer",
            _ => "rejected a good packet",
        };
        Err(make_mismatch_error(suite, symptom))
    }
}

fn make_mismatch_error(subject: impl fmt::Display, symptom: &str) -> Fault {
    Fault(format!(
        "it computes wrongly: in the known answers for {subject} it {symptom}; \
         check the bitstream, its clock and its packet memory"
    ))
}

fn wait_until(attached: &AttachedDevice, mut is_done: impl FnMut() -> Result<bool, Fault>) -> Result<(), Fault> {
    let mut watchdog = ProgressWatchdog::new();
    while !is_done()? {
        watchdog.check(attached)?;
        std::thread::sleep(POLL_INTERVAL);
    }
    attached.progress().map(drop)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.device)?;
        for (suite, packets) in &self.suites {
            writeln!(f, "  {:22}ok, {packets} packets", suite.to_string())?;
        }
        for (cipher, jobs) in &self.ciphers {
            writeln!(f, "  {:22}ok, {jobs} buffers", format!("{} alone", cipher.keyword))?;
        }
        let (suites, ciphers) = (self.suites.len(), self.ciphers.len());
        let count = |number, noun| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
        write!(
            f,
            "self-test passed: {} and {} alone agree with the CPU",
            count(suites, "suite"),
            count(ciphers, "cipher")
        )
    }
}
