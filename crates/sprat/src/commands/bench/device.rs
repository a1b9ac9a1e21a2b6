//! Benchmarks a device directly through its ring, bypassing the scheduler so that no packet falls back to the CPU.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sprat_crypto::device::{Attachment, Device, Request, Ring};
use sprat_crypto::{Direction, Framing, JobStatus, Key, Suite};
use sprat_fpga::{Fpga, Settings};
use sprat_ipsec::EspLayout;

use crate::workload::{Workload, generate_keys, generate_random_bytes};

/// An attached FPGA, which is detached on drop.
pub struct AttachedDevice {
    fpga: Fpga,
    attachment: Arc<dyn Attachment>,
    is_simulated: bool,
}

pub struct DeviceWorkload {
    ring: Box<dyn Ring>,
    key: Key,
    pub packets: Vec<Vec<u8>>,
}

/// The simulated board needs about one second to process this many bytes of 3DES.
const SIMULATED_ROUND_BYTES: usize = 8 << 10;
const SIMULATED_PACKETS: usize = 16;
const ROUND_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the number of packets or buffers of `inner_len` bytes to submit to a device in one round.
pub fn get_packets_per_round(is_simulated: bool, inner_len: usize) -> usize {
    if is_simulated { (SIMULATED_ROUND_BYTES / inner_len).clamp(1, SIMULATED_PACKETS) } else { Workload::PACKET_COUNT }
}

impl AttachedDevice {
    pub fn new(settings: Settings, is_simulated: bool) -> Result<Self> {
        let fpga = crate::commands::fpga::create_driver(settings, false);
        Ok(Self { attachment: fpga.attach()?, fpga, is_simulated })
    }

    /// Returns `None` if the device does not support `suite`.
    pub fn create_workload(&self, suite: Suite, inner_len: usize) -> Result<Option<DeviceWorkload>> {
        if !self.attachment.supports(suite) {
            return Ok(None);
        }
        let mut workload = DeviceWorkload {
            ring: self.attachment.clone().open_ring(),
            key: self.fpga.prepare(suite, &generate_keys(suite)),
            packets: vec![generate_random_bytes(EspLayout::new(suite).packet_len(0))],
        };
        // A key is installed with its first job, so that job is excluded from the measurement.
        workload.time_direction(Direction::Seal)?;
        let count = get_packets_per_round(self.is_simulated, inner_len);
        workload.packets =
            (0..count).map(|_| generate_random_bytes(EspLayout::new(suite).packet_len(inner_len))).collect();
        Ok(Some(workload))
    }
}

impl Drop for AttachedDevice {
    fn drop(&mut self) {
        if let Err(error) = self.attachment.detach() {
            eprintln!("sprat: {error}");
        }
    }
}

impl DeviceWorkload {
    pub fn time_round_trip(&mut self) -> Result<[Duration; 2]> {
        Ok([self.time_direction(Direction::Seal)?, self.time_direction(Direction::Open)?])
    }

    fn time_direction(&mut self, direction: Direction) -> Result<Duration> {
        let (start, mut submitted_count, mut completed_count) = (Instant::now(), 0, 0);
        while completed_count < self.packets.len() {
            let (key, framing) = (&self.key, Framing::esp(None));
            let unsubmitted = self.packets.iter().zip(0..).skip(submitted_count);
            let requests = unsubmitted.map(|(packet, ticket)| Request { ticket, direction, key, packet, framing });
            submitted_count +=
                self.ring.push_burst(requests).context("the device does not support this packet length")?;
            while let Some(ticket) = self.ring.poll()? {
                let outcome = self.ring.take(&mut self.packets[ticket as usize]);
                ensure!(outcome == JobStatus::Done, "the device failed a job; run `sprat fpga selftest`");
                completed_count += 1;
            }
            ensure!(start.elapsed() < ROUND_TIMEOUT, "the device did not complete its jobs within {ROUND_TIMEOUT:?}");
            std::thread::yield_now();
        }
        Ok(start.elapsed())
    }
}
