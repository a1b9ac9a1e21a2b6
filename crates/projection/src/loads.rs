//! Traffic through a backend, in simulated time. Rates are in Mb/s of inner packets.

use std::time::Duration;

use rand::SeedableRng;
use sprat_crypto::testing::random_keys;
use sprat_crypto::{Backend, Batch, Direction, Framing, Key, OrderedQueue};
use sprat_scheduler::Clock;
use sprat_sim::bench::Rng;

use crate::machine::Machine;

/// A worker's pool, and what one read of a TCP flow yields.
pub const BATCHES: usize = 4;
pub const BURST: usize = 45;
pub const SEGMENT_LEN: usize = 1408;
const ACK_LEN: usize = 52;
const SEGMENTS_PER_ACK: usize = 2;
const WINDOW: usize = BATCHES * BURST;
/// Enough that filling, draining and spot checks have their true weight.
const ROUNDS: usize = 250;

#[derive(Clone, Copy)]
pub struct Tcp {
    pub mbps: f64,
    /// The mean, from an ACK's submission until it is back.
    pub ack_delay: Duration,
}

/// One direction of a worker, carrying packets of one length.
struct Stream<'a> {
    machine: &'a Machine,
    /// Each batch carries its submission time.
    queue: OrderedQueue<Duration>,
    key: Key,
    packet_len: usize,
}

/// Keeps `batches` of `packets` each in flight.
pub fn measure_steady_rate(
    machine: &Machine,
    backend: &dyn Backend,
    inner_len: usize,
    batches: usize,
    packets: usize,
) -> f64 {
    let mut stream = Stream::new(machine, backend, Direction::Seal, inner_len, batches);
    let (started, mut sent, mut done) = (machine.clock.now(), 0, 0);
    while done < ROUNDS {
        sent += usize::from(sent < ROUNDS && stream.send(packets));
        done += usize::from(stream.receive().is_some());
    }
    mbps(ROUNDS * packets * inner_len, machine.clock.now() - started)
}

/// The sender's gateway seals bursts and opens the ACKs that advance the window. The receiver acknowledges immediately.
pub fn measure_tcp(machine: &Machine, backend: &dyn Backend) -> Tcp {
    let mut data = Stream::new(machine, backend, Direction::Seal, SEGMENT_LEN, BATCHES);
    let mut acks = Stream::new(machine, backend, Direction::Open, ACK_LEN, BATCHES);
    let (started, total) = (machine.clock.now(), ROUNDS * BURST);
    let (mut sent, mut sealed, mut acks_sent, mut acks_opened, mut ack_delays) = (0, 0, 0, 0, Duration::ZERO);
    while acks_opened < total / SEGMENTS_PER_ACK {
        if sent < total && sent + BURST <= acks_opened * SEGMENTS_PER_ACK + WINDOW && data.send(BURST) {
            sent += BURST;
        }
        sealed += data.receive().map_or(0, |(packets, _)| packets);
        let arrived = sealed / SEGMENTS_PER_ACK - acks_sent;
        if arrived > 0 && acks.send(arrived) {
            acks_sent += arrived;
        }
        if let Some((packets, delay)) = acks.receive() {
            acks_opened += packets;
            ack_delays += delay * packets as u32;
        }
    }
    Tcp { mbps: mbps(total * SEGMENT_LEN, machine.clock.now() - started), ack_delay: ack_delays / acks_opened as u32 }
}

fn mbps(bytes: usize, time: Duration) -> f64 {
    bytes as f64 * 8.0 / time.as_secs_f64() / 1e6
}

impl<'a> Stream<'a> {
    fn new(
        machine: &'a Machine,
        backend: &dyn Backend,
        direction: Direction,
        inner_len: usize,
        batches: usize,
    ) -> Self {
        let suite = machine.suite;
        let key = backend.install(suite, &random_keys(suite, &mut Rng::seed_from_u64(0))).expect("the keys fit");
        let body_len = (inner_len + 2).next_multiple_of(suite.block_len().max(4));
        let packet_len = Framing::ESP_HEADER_LEN + suite.iv_len() + body_len + suite.tag_len();
        let pool = (0..batches).map(|_| (Batch::new(direction, WINDOW * packet_len, WINDOW), Duration::ZERO));
        Self { machine, queue: OrderedQueue::new(backend.open_queue(), pool.collect()), key, packet_len }
    }

    /// False if every batch is in flight.
    fn send(&mut self, packets: usize) -> bool {
        let Some((mut batch, _)) = self.queue.take_free() else { return false };
        for start in (0..packets).map(|index| index * self.packet_len) {
            batch.push(&self.key, start..start + self.packet_len, Framing::esp(None));
        }
        self.queue.submit(batch, self.machine.clock.now());
        true
    }

    /// The packets in the next batch, and how long they took.
    fn receive(&mut self) -> Option<(usize, Duration)> {
        let (batch, submitted) = self.queue.take_finished()?;
        let packets = batch.jobs().len();
        self.queue.recycle(batch, submitted);
        Some((packets, self.machine.clock.now() - submitted))
    }
}
