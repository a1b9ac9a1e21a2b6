//! Fuzzes one inbound SA of any suite with valid, forged and replayed packets, and with arbitrary sealed plaintext.
//!
//! The `software` backend seals and the `simd` backend opens. Each result is compared with a model of RFC 4303.

use std::collections::HashSet;
use std::sync::{LazyLock, OnceLock};

use rand::SeedableRng;
use rand::rngs::StdRng;
use sprat_crypto::testing::random_keys;
use sprat_crypto::{Backend, Batch, CpuQueue, Direction, JobStatus, Key, Queue, Software, Suite};
use sprat_ip::IpHeader;
use sprat_ipsec::{DatagramKind, InboundSa, OutboundSa, RejectReason, ReplayWindow, Sa};
use sprat_simd::Simd;

use crate::input::{Input, chunk, damage, steps};
use crate::{Target, inner};

pub const TARGET: Target = Target { name: "esp", run: run_input, seeds: build_seeds };

steps! {
    /// Sends an inner packet with the ESP trailer that sprat writes.
    Frame,
    /// Sends arbitrary plaintext, including its trailer.
    Seal,
    /// Resends the last packet with modifications.
    Forge,
    /// Sends arbitrary bytes, as a sender without the key could.
    Raw,
    /// Moves the sender's sequence number forward or backward.
    Skip,
}

const SPI: u32 = 0x1001;
const INITIAL_SEQUENCE_NUMBERS: [u64; 4] = [0, 70_000, u32::MAX as u64 - 3, (7 << 32) - 3];

/// Each suite, with the sender's and the receiver's key, which are installed on first use.
static SUITES: LazyLock<Vec<(Suite, OnceLock<[Key; 2]>)>> =
    LazyLock::new(|| Suite::all().map(|suite| (suite, OnceLock::new())).collect());

struct SaPair {
    outbound: OutboundSa,
    inbound: InboundSa,
    queue: Box<dyn Queue>,
    rng: StdRng,
    sequence: u64,
    last_sent: Vec<u8>,
    /// The model of the replay window treats all sequence numbers up to `start` as received.
    start: u64,
    highest: u64,
    seen: HashSet<u64>,
}

fn run_input(input: &[u8]) -> bool {
    let input = &mut Input(input);
    let mut pair = SaPair::new(input);
    let (suite, layout) = (pair.outbound.sa.suite, pair.outbound.sa.layout);
    let (outer_class, mtu) = (input.byte(), input.word().into());
    let mut is_delivered = false;
    while let Some(step) = input.step(Step::ALL) {
        let packet = match step {
            Step::Frame => {
                let mut packet = input.chunk().to_vec();
                inner::fix_checksums(&mut packet);
                let Some(header) = IpHeader::parse(&packet) else { continue };
                let mut framed = vec![0; layout.packet_len(packet.len())];
                framed[layout.inner_start()..][..packet.len()].copy_from_slice(&packet);
                layout.write_trailer(&mut framed, packet.len(), header.is_ipv4());
                pair.send_packet(framed, Ok(&packet[..header.len]))
            }
            Step::Seal => {
                let plaintext = input.chunk();
                let plaintext = &plaintext[plaintext.len() % suite.block_len()..];
                pair.send_packet(
                    [&vec![0; layout.inner_start()], plaintext, &vec![0; suite.tag_len()]].concat(),
                    strip_trailer(plaintext),
                )
            }
            Step::Forge => {
                let mut forged = pair.last_sent.clone();
                forged.resize(forged.len().saturating_add_signed(input.byte().cast_signed().into()), 0);
                input.damage(&mut forged);
                if forged != pair.last_sent {
                    pair.assert_rejected(&forged);
                }
                None
            }
            Step::Raw => {
                pair.assert_rejected(input.chunk());
                None
            }
            Step::Skip => {
                let distance = i64::from(input.word().cast_signed()) << input.below(15);
                pair.sequence = pair.highest.saturating_add_signed(distance);
                None
            }
        };
        if let Some(packet) = packet {
            inner::check_inbound_processing(&packet, outer_class, mtu);
            is_delivered = true;
        }
    }
    is_delivered
}

impl SaPair {
    fn new(input: &mut Input<'_>) -> Self {
        let (suite, keys) = &SUITES[usize::from(input.word()) % SUITES.len()];
        let [sealing, opening] = keys.get_or_init(|| {
            let keys = random_keys(*suite, &mut StdRng::seed_from_u64(1));
            [Software.install(*suite, &keys).unwrap(), Simd::default().install(*suite, &keys).unwrap()]
        });
        let is_extended = input.flag();
        let sa = |key: &Key| Sa::negotiated(SPI, *suite, key.clone(), is_extended);
        let start = input.pick(&INITIAL_SEQUENCE_NUMBERS).min(sa(sealing).max_sequence_number());
        Self {
            outbound: OutboundSa::new(sa(sealing)),
            inbound: InboundSa::new(sa(opening), start),
            queue: Simd::default().open_queue(),
            rng: StdRng::seed_from_u64(2),
            sequence: start,
            last_sent: Vec::new(),
            start,
            highest: start,
            seen: HashSet::new(),
        }
    }

    /// `content` is the expected result if the packet passes the replay check. Returns the delivered inner packet.
    fn send_packet(&mut self, mut packet: Vec<u8>, content: Result<&[u8], RejectReason>) -> Option<Vec<u8>> {
        self.sequence = (self.sequence + 1).min(self.outbound.sa.max_sequence_number());
        let framing = self.outbound.write_header(&mut packet, self.sequence, &mut self.rng);
        assert_eq!(CpuQueue::run(&self.outbound.sa.key, Direction::Seal, &mut packet, framing), JobStatus::Done);
        assert_eq!(DatagramKind::classify(&packet, true), DatagramKind::Esp { spi: SPI });
        let expected = match self.sequence {
            _ if content == Err(RejectReason::Truncated) => content,
            sequence if sequence + ReplayWindow::LEN <= self.highest => Err(RejectReason::TooOld),
            sequence if sequence <= self.start || !self.seen.insert(sequence) => Err(RejectReason::Replayed),
            sequence => {
                self.highest = self.highest.max(sequence);
                content
            }
        };
        let received = self.receive_packet(&packet).expect("the tag is valid");
        assert_eq!(received, expected.map(Vec::from));
        assert_eq!(self.inbound.lock().highest_seen(), self.highest);
        self.last_sent = packet;
        received.ok()
    }

    /// Checks that `packet` is rejected, and changes neither the packet counter nor the replay window.
    fn assert_rejected(&mut self, packet: &[u8]) {
        let packet_count = self.inbound.sa.packets();
        if let DatagramKind::Esp { .. } = DatagramKind::classify(packet, true) {
            let verdict = self.receive_packet(packet);
            assert!(matches!(
                verdict,
                None | Some(Err(RejectReason::Truncated | RejectReason::TooOld | RejectReason::Replayed))
            ));
        }
        assert_eq!((self.inbound.sa.packets(), self.inbound.lock().highest_seen()), (packet_count, self.highest));
    }

    /// Processes `packet` as a worker does. Returns `None` if authentication fails.
    fn receive_packet(&mut self, packet: &[u8]) -> Option<Result<Vec<u8>, RejectReason>> {
        let (sa, mut guard) = (&self.inbound.sa, self.inbound.lock());
        let framing = match guard.check_replay(packet) {
            Ok(framing) => framing,
            Err(reject) => return Some(Err(reject)),
        };
        let mut batch = Batch::new(Direction::Open, packet.len(), 1);
        batch.buffer.copy_from_slice(packet);
        batch.push(&sa.key, 0..packet.len(), framing);
        let batch = self.queue.finish(batch);
        if batch.jobs()[0].outcome == JobStatus::AuthenticationFailed {
            return None;
        }
        assert_eq!(batch.jobs()[0].outcome, JobStatus::Done);
        let header =
            guard.update_replay_window(&batch.buffer, framing).and_then(|()| sa.layout.read_inner(&batch.buffer));
        Some(header.map(|header| batch.buffer[sa.layout.inner_start()..][..header.len].into()))
    }
}

/// The reference parser of the ESP trailer ( RFC 4303, sections 2.4 to 2.7).
fn strip_trailer(plaintext: &[u8]) -> Result<&[u8], RejectReason> {
    let [padded @ .., pad_len, next_header] = plaintext else {
        return Err(if plaintext.is_empty() { RejectReason::Truncated } else { RejectReason::BadPadding });
    };
    let packet = padded.strip_suffix(&Vec::from_iter(1..=*pad_len)[..]).ok_or(RejectReason::BadPadding)?;
    match (next_header, IpHeader::parse(packet)) {
        (59, _) => Err(RejectReason::Dummy),
        (4, Some(header)) if packet[0] >> 4 == 4 => Ok(&packet[..header.len]),
        (41, Some(header)) if packet[0] >> 4 == 6 => Ok(&packet[..header.len]),
        _ => Err(RejectReason::BadInner),
    }
}

fn build_seeds() -> Vec<Vec<u8>> {
    let samples = inner::build_sample_packets();
    let seed = |(number, packet): (u16, &Vec<u8>)| {
        let mut plaintext = packet.clone();
        plaintext.resize((packet.len() + 5).next_multiple_of(16) - 5, 0);
        plaintext.extend([1, 2, 3, 3, if inner::parse_exact_packet(packet).is_ipv4() { 4 } else { 41 }]);
        let is_extended = number / 3 % 2;
        let start = number / 5 % 2 + 2 * is_extended;
        let frame = Step::Frame.with(&[&chunk(packet)]);
        [
            [&number.to_be_bytes()[..], &[is_extended as u8, start as u8, 3, 5, 0]].concat(),
            Step::Skip.with(&[&[0, 2, 0]]),
            frame.clone(),
            Step::Forge.with(&[&[0], &damage(6, &[1])]),
            Step::Skip.with(&[&[0xff, 0xfe, 0]]),
            Step::Seal.with(&[&chunk(&plaintext)]),
            frame,
            Step::Raw.with(&[&chunk(&[0x10; 64])]),
        ]
        .concat()
    };
    (0..SUITES.len() as u16).zip(samples.iter().cycle()).map(seed).collect()
}
