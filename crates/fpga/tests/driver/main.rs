//! Tests the driver against the software board. `crates/sim` tests it against the RTL.

mod attaching;
mod faults;
mod integrity;
mod keys;
mod packets;
mod waking;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_crypto::device::{Attachment, Device, Fault, Request, Ring, SubmitError};
use sprat_crypto::testing::{random_bytes, random_keys};
use sprat_crypto::{Direction, Framing, JobStatus, Key, Keys, PacketKey, SoftwareKey, Suite};
use sprat_fpga::Fpga;
use sprat_fpga::testing::FakeBoard;

/// Only a test that is failing waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

struct DriverFixture {
    attachment: Arc<dyn Attachment>,
    fpga: Fpga,
    fake: FakeBoard,
}

struct Sa {
    suite: Suite,
    keys: Keys,
    key: Key,
}

#[derive(Clone)]
struct Packet {
    direction: Direction,
    framing: Framing,
    bytes: Vec<u8>,
    expected: (JobStatus, Vec<u8>),
}

impl DriverFixture {
    fn new() -> Self {
        Self::with(8 << 20, true, 1)
    }

    fn with(memory_len: usize, interrupts: bool, seed: u64) -> Self {
        let fake = FakeBoard::new(memory_len, seed);
        let fpga = fake.fpga(interrupts);
        let attachment = fpga.attach().unwrap();
        fake.board().installs = 0;
        Self { attachment, fpga, fake }
    }

    fn ring(&self) -> Box<dyn Ring> {
        self.attachment.clone().open_ring()
    }

    fn sa(&self, suite: &str, rng: &mut StdRng) -> Sa {
        let suite = suite.parse().unwrap();
        let keys = random_keys(suite, rng);
        Sa { suite, key: self.fpga.prepare(suite, &keys), keys }
    }

    fn make_sas(&self, count: usize, rng: &mut StdRng) -> Vec<Sa> {
        let suites = ["aes128gcm16", "aes256-sha256", "aes192ctr-sha1", "des-md5"];
        suites.iter().cycle().take(count).map(|suite| self.sa(suite, rng)).collect()
    }
}

impl Sa {
    fn make_plaintext_packet(&self, len: usize, rng: &mut StdRng) -> Packet {
        let (suite, body_len) = (self.suite, len.next_multiple_of(self.suite.block_len()));
        let framing = Framing::esp((body_len.is_multiple_of(4) && rng.random()).then(|| rng.random()));
        let bytes = random_bytes(framing.header_len + suite.iv_len() + body_len + suite.tag_len(), rng);
        let mut sealed = bytes.clone();
        let outcome = SoftwareKey::new(suite, &self.keys).unwrap().seal(&mut sealed, framing);
        Packet { direction: Direction::Seal, framing, bytes, expected: (outcome, sealed) }
    }

    /// Returns a packet to seal, a packet to open, or a corrupted packet, which must be left unchanged.
    fn any_packet(&self, len: usize, rng: &mut StdRng) -> Packet {
        let packet = self.make_plaintext_packet(len, rng);
        let (mut sealed, tag) = (packet.expected.1.clone(), packet.bytes.len() - self.suite.tag_len());
        let expected = match rng.random_range(0..5) {
            0 | 1 => return packet,
            2 | 3 => (JobStatus::Done, [&packet.bytes[..tag], &sealed[tag..]].concat()),
            _ => {
                sealed[tag] ^= 1;
                (JobStatus::AuthenticationFailed, sealed.clone())
            }
        };
        Packet { direction: Direction::Open, bytes: sealed, expected, ..packet }
    }

    fn push(&self, ring: &mut dyn Ring, ticket: u32, packet: &Packet) -> Result<(), SubmitError> {
        let Packet { direction, framing, .. } = *packet;
        ring.push(Request { ticket, direction, key: &self.key, packet: &packet.bytes, framing })
    }

    /// Submits one packet, and checks its result.
    fn round_trip(&self, ring: &mut dyn Ring, rng: &mut StdRng) -> Result<(), SubmitError> {
        let packet = self.any_packet(32, rng);
        self.push(ring, 0, &packet)?;
        finish(ring, vec![packet]);
        Ok(())
    }
}

impl Packet {
    fn take_and_check(mut self, ring: &mut dyn Ring) {
        assert!((ring.take(&mut self.bytes), self.bytes) == self.expected, "a wrong {:?}", self.direction);
    }
}

/// Waits for packets whose tickets are their indices.
fn finish(ring: &mut dyn Ring, packets: Vec<Packet>) {
    let mut packets: Vec<_> = packets.into_iter().map(Some).collect();
    ring.ring_doorbell();
    for _ in 0..packets.len() {
        let ticket = wait_for_ticket(ring).unwrap();
        packets[ticket as usize].take().expect("a ticket came twice").take_and_check(ring);
    }
    assert_eq!(ring.poll(), Ok(None));
}

fn wait_for_ticket(ring: &mut dyn Ring) -> Result<u32, Fault> {
    wait_for_value(|| ring.poll().transpose())
}

#[track_caller]
fn wait_for_value<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        match attempt() {
            Some(result) => return result,
            None => assert!(Instant::now() < deadline, "it never happened"),
        }
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    wait_for_value(|| condition().then_some(()));
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T, Fault>, expected: &str) {
    let Fault(text) = result.err().unwrap_or_else(|| panic!("no fault, where {expected:?} was expected"));
    assert!(text.contains(expected), "{text:?} lacks {expected:?}");
}

fn rng() -> StdRng {
    StdRng::seed_from_u64(4303)
}
