//! Runs every load on one machine.

use anyhow::{Result, ensure};
use sprat_crypto::Backend;
use sprat_scheduler::{Policy, Threshold};

use crate::loads::{self, BATCHES, BURST, SEGMENT_LEN, Tcp};
use crate::machine::{Cpu, Machine};

pub const LENS: [usize; 13] = [20, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, SEGMENT_LEN];
pub const POLICIES: [&str; 3] = ["all CPU", "all device", "split by size"];
const SPLIT_AT: usize = 128;

/// Mb/s at each of [`LENS`].
pub type Curve = [f64; LENS.len()];

pub struct Projection {
    pub machine: &'static Machine,
    pub cpu: Curve,
    /// One packet at a time, as the thesis did it.
    pub single_packet: Curve,
    pub bursts: Curve,
    /// What `backend = "auto"` settles on.
    pub threshold: Option<usize>,
    /// Under each of [`POLICIES`].
    pub tcp: [Tcp; POLICIES.len()],
}

pub fn run(machine: &'static Machine) -> Result<Projection> {
    let from = |bytes| machine.hybrid(Policy { threshold: Threshold::Fixed(bytes), only_where_faster: false });
    let (cpu, device, split) = (Cpu(machine), from(0)?, from(SPLIT_AT)?);
    let auto = machine.hybrid(Policy { threshold: Threshold::Measured, only_where_faster: true })?;
    let curve =
        |backend, batches, packets| LENS.map(|len| loads::measure_steady_rate(machine, backend, len, batches, packets));
    let projection = Projection {
        machine,
        cpu: curve(&cpu, BATCHES, BURST),
        single_packet: curve(&device, 1, 1),
        bursts: curve(&device, BATCHES, BURST),
        threshold: auto.report().thresholds[0].bytes,
        tcp: [&cpu as &dyn Backend, &device, &split].map(|backend| loads::measure_tcp(machine, backend)),
    };
    let spills = [device, split].map(|hybrid| hybrid.report().spills.values().sum::<u64>());
    ensure!(spills == [0, 0], "{}: the CPU did some of the device's work", machine.case);
    Ok(projection)
}

impl Projection {
    /// The length and the rate from which `device` stays ahead of the CPU.
    pub fn crossover(&self, device: &Curve) -> Option<(f64, f64)> {
        let Some(behind) = (0..LENS.len()).rfind(|&index| device[index] <= self.cpu[index]) else {
            return Some((LENS[0] as f64, device[0]));
        };
        let ahead = Some(behind + 1).filter(|&index| index < LENS.len())?;
        // Linear interpolation on a log-log scale.
        let lead = |index: usize| (device[index] / self.cpu[index]).ln();
        let interpolate = |low: f64, high: f64| low * (high / low).powf(lead(behind) / (lead(behind) - lead(ahead)));
        Some((interpolate(LENS[behind] as f64, LENS[ahead] as f64), interpolate(device[behind], device[ahead])))
    }
}
