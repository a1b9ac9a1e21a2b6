//! Benchmarks the device against the CPU on bursts of packets, to find the length from which the device is faster.

use std::sync::Arc;
use std::time::Duration;

use sprat_crypto::device::{Attachment, Fault, Request, Ring};
use sprat_crypto::{Direction, Framing, JobStatus, Key, Keys, Suite};

use crate::cpu::Cpu;
use crate::device_state::Failure;
use crate::key::TRAILER_LEN;
use crate::shared::SharedState;
use crate::watchdog::Watchdog;

/// The step between the inner packet lengths that are tested.
const LEN_STEP: usize = 64;
/// Shorter packets, such as TCP ACKs, always stay on the CPU: they arrive singly, and the sender is waiting for them.
const MIN_INNER_LEN: usize = 128;
const MAX_INNER_LEN: usize = 1408;
/// The approximate number of segments in one GSO packet of a TCP flow.
const BURST_PACKETS: usize = 45;
/// The fastest of this many runs counts, because an interruption only adds time.
const RUN_COUNT: usize = 3;
/// A device that is slower than the CPU in a run of this duration gets no second run.
const SLOW_RUN_TIME: Duration = Duration::from_millis(20);
const RUN_TIMEOUT: Duration = Duration::from_secs(1);

struct CrossoverBenchmark<'a> {
    shared: &'a SharedState,
    attachment: &'a dyn Attachment,
    suite: Suite,
    ring: Box<dyn Ring>,
    device_key: Key,
    cpu: Cpu,
    cpu_key: Key,
    /// A burst of identical packets, as the CPU sealed it.
    sealed: Box<[u8]>,
}

/// Returns the inner length from which the device is faster, or `None` if it is slower at every length.
pub fn find(shared: &SharedState, attachment: &Arc<dyn Attachment>, suite: Suite) -> Result<Option<usize>, Failure> {
    let mut benchmark = CrossoverBenchmark::new(shared, attachment, suite);
    // A single packet is tested first, so that a very slow device is not given a burst. The first run also installs the
    // key.
    if benchmark.time_device(MIN_INNER_LEN, 1)?.is_none()
        || !benchmark.is_device_faster(MAX_INNER_LEN, 1)?
        || !benchmark.is_device_faster(MAX_INNER_LEN, BURST_PACKETS)?
    {
        return Ok(None);
    }
    let (mut slower_step, mut faster_step) = (MIN_INNER_LEN / LEN_STEP - 1, MAX_INNER_LEN / LEN_STEP);
    while faster_step - slower_step > 1 {
        let middle = slower_step.midpoint(faster_step);
        if benchmark.is_device_faster(middle * LEN_STEP, BURST_PACKETS)? {
            faster_step = middle;
        } else {
            slower_step = middle;
        }
    }
    Ok(Some(faster_step * LEN_STEP))
}

impl<'a> CrossoverBenchmark<'a> {
    fn new(shared: &'a SharedState, attachment: &'a Arc<dyn Attachment>, suite: Suite) -> Self {
        let keys = Keys {
            encryption: generate_test_data(suite.cipher().keying_len()).into(),
            integrity: generate_test_data(suite.integrity_key_len()).into(),
        };
        Self {
            shared,
            attachment: &**attachment,
            suite,
            ring: attachment.clone().open_ring(),
            device_key: shared.device.prepare(suite, &keys),
            cpu: Cpu::new(&*shared.cpu),
            cpu_key: shared.cpu.install(suite, &keys).expect("the keys were generated with the required length"),
            sealed: Box::default(),
        }
    }

    /// Whether the device seals `count` packets in less time than the CPU needs for a whole burst.
    fn is_device_faster(&mut self, inner_len: usize, count: usize) -> Result<bool, Failure> {
        let cpu_time = (0..RUN_COUNT).map(|_| self.time_cpu(inner_len, BURST_PACKETS)).min();
        for _ in 0..RUN_COUNT {
            match self.time_device(inner_len, count)? {
                time @ Some(_) if time < cpu_time => return Ok(true),
                Some(time) if time < SLOW_RUN_TIME => {}
                _ => break,
            }
        }
        Ok(false)
    }

    fn time_cpu(&mut self, inner_len: usize, count: usize) -> Duration {
        let packet = self.build_packet(inner_len);
        self.sealed = packet.repeat(count).into();
        let (started, work) = (self.shared.clock.now(), (Direction::Seal, &self.cpu_key, Framing::esp(None)));
        self.cpu.run_uncounted(work, &mut self.sealed, packet.len(), count);
        self.shared.clock.now() - started
    }

    /// Returns `None` if the device rejects such packets or times out. The output is compared with the CPU's.
    fn time_device(&mut self, inner_len: usize, count: usize) -> Result<Option<Duration>, Failure> {
        let input = self.build_packet(inner_len);
        let mut outputs = vec![input.clone(); count];
        let Some(time) = self.run_device(&input, &mut outputs)? else { return Ok(None) };
        self.time_cpu(inner_len, 1);
        match outputs.iter().all(|output| **output == *self.sealed) {
            true => Ok(Some(time)),
            false => Err(Failure::wrong_result(self.suite, Direction::Seal)),
        }
    }

    fn run_device(&mut self, packet: &[u8], outputs: &mut [Vec<u8>]) -> Result<Option<Duration>, Fault> {
        let (clock, mut watchdog) = (&self.shared.clock, Watchdog::default());
        let (started, mut pushed, mut finished) = (clock.now(), 0, 0);
        while finished < outputs.len() {
            let (direction, key, framing) = (Direction::Seal, &self.device_key, Framing::esp(None));
            let request = |ticket| Request { ticket: ticket as u32, direction, key, packet, framing };
            let Some(newly_pushed) = self.ring.push_burst((pushed..outputs.len()).map(request)) else {
                return Ok(None);
            };
            pushed += newly_pushed;
            if let Some(ticket) = self.ring.poll()? {
                let output = outputs.get_mut(ticket as usize).ok_or_else(crate::queue::make_unknown_ticket_error)?;
                if self.ring.take(output) != JobStatus::Done {
                    return Err(Fault(format!("it could not seal a packet in {}", self.suite)));
                }
                finished += 1;
                watchdog.record_completion();
            } else if finished < pushed {
                watchdog.check_progress(clock.now(), self.attachment)?;
            }
            if clock.now() - started >= RUN_TIMEOUT {
                return Ok(None);
            }
        }
        Ok(Some(clock.now() - started))
    }

    fn build_packet(&self, inner_len: usize) -> Vec<u8> {
        let body_len = (inner_len + TRAILER_LEN).next_multiple_of(self.suite.block_len());
        generate_test_data(Framing::ESP_HEADER_LEN + self.suite.iv_len() + body_len + self.suite.tag_len())
    }
}

fn generate_test_data(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index * 37) as u8).collect()
}
