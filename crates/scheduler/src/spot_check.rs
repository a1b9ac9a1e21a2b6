//! Repeats some of the device's jobs on the CPU, to detect a device that has begun to return wrong results.

use std::time::Duration;

use sprat_crypto::device::Ring;
use sprat_crypto::{Direction, Framing, JobStatus};

use crate::cpu::Cpu;
use crate::key::HybridKey;

pub struct SpotChecker {
    /// Indexed by suite and then by direction, so that a busy suite does not consume the checks of a quiet one.
    next: Box<[[NextCheck; 2]]>,
    input: Box<[u8]>,
    expected: Box<[u8]>,
}

#[derive(Clone, Copy, Default)]
struct NextCheck {
    after_packets: u32,
    deadline: Duration,
}

/// A prime, so that the checks do not synchronize with the device's lanes or a sender's bursts.
const PACKETS_PER_CHECK: u32 = 127;
const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(200);

impl SpotChecker {
    pub const MAX_PACKET_LEN: usize = 1 << 16;

    /// The first job of each suite and direction is checked.
    pub fn new(suites: usize) -> Self {
        let buffer = || vec![0; Self::MAX_PACKET_LEN].into();
        Self { next: vec![Default::default(); suites].into(), input: buffer(), expected: buffer() }
    }

    /// Call once for each finished job.
    #[inline]
    pub fn is_due(&mut self, key: &HybridKey, direction: Direction, now: Duration) -> bool {
        let next = &mut self.next[key.suite_index][direction as usize];
        let is_due = next.after_packets == 0 || now >= next.deadline;
        if is_due {
            *next = NextCheck { after_packets: PACKETS_PER_CHECK, deadline: now + MAX_CHECK_INTERVAL };
        }
        next.after_packets -= 1;
        is_due
    }

    /// Takes the ring's finished job. If the results of the device and the CPU differ, restores the job's input in
    /// `packet`, for the CPU to rerun, and returns `None`.
    #[cold]
    pub fn take_checked(
        &mut self,
        ring: &mut dyn Ring,
        cpu: &mut Cpu,
        (direction, key, framing): (Direction, &HybridKey, Framing),
        packet: &mut [u8],
    ) -> Option<JobStatus> {
        let len = packet.len();
        self.input[..len].copy_from_slice(packet);
        self.expected[..len].copy_from_slice(packet);
        let outcome = cpu.run_uncounted((direction, &key.cpu, framing), &mut self.expected, len, 1);
        // Nothing reads the tag of an opened packet, or any part of a packet that failed authentication.
        let used = ..if direction == Direction::Open { len - key.suite.tag_len() } else { len };
        let is_match =
            ring.take(packet) == outcome && (outcome != JobStatus::Done || packet[used] == self.expected[used]);
        if !is_match {
            packet.copy_from_slice(&self.input[..len]);
        }
        is_match.then_some(outcome)
    }
}
