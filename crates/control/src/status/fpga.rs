//! The status of the FPGA.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use sprat_text::Printable;

use super::format_counts;

/// The state and counters of the configured device.
#[derive(Debug, Serialize, Deserialize)]
pub struct FpgaStatus {
    /// The `device` setting.
    pub device: String,
    /// The driver's description of the device, once it has been opened.
    pub description: Option<String>,
    /// `healthy`, `failed` or `loading`.
    pub health: String,
    /// The cause of the last failover.
    pub last_fault: Option<String>,
    /// Why the device cannot be attached.
    pub attach_error: Option<String>,
    /// Why the device's memory is quarantined.
    pub quarantine: Option<String>,
    /// The number of failovers to the CPU.
    pub failovers: u64,
    /// The number of jobs that the CPU repeated to verify the device's result.
    pub spot_checks: u64,
    /// The number of spot checks whose results differed.
    pub failed_spot_checks: u64,
    /// The packets that the CPU processed instead of the device, by cause.
    pub spills: BTreeMap<String, u64>,
    /// The dispatch threshold of each suite that the device supports.
    pub thresholds: BTreeMap<String, Threshold>,
    /// `None` if no image library is configured.
    pub library: Option<LibraryStatus>,
}

/// The status of the image library.
#[derive(Debug, Serialize, Deserialize)]
pub struct LibraryStatus {
    /// The duration of the last successful load, including the self-test.
    pub last_load_ms: Option<u64>,
    /// The library's images.
    pub images: Vec<ImageStatus>,
}

/// The status of one FPGA image.
#[derive(Debug, Serialize, Deserialize)]
pub struct ImageStatus {
    /// The image's name.
    pub name: String,
    /// Whether the device is running this image.
    pub in_use: bool,
    /// The rate of recent traffic whose suites the image supports.
    pub covers_bytes_per_second: u64,
    /// The number of successful loads.
    pub loads: u64,
    /// The number of failed loads.
    pub failures: u64,
    /// The error of the last load, until one succeeds.
    pub error: Option<String>,
}

/// The packet size from which a suite is dispatched to the device.
#[derive(Debug, Serialize, Deserialize)]
pub struct Threshold {
    /// The minimum packet size. `None` keeps the suite on the CPU.
    pub bytes: Option<usize>,
    /// Whether the device has been benchmarked against the CPU for the suite.
    pub measured: bool,
    /// Whether a tunnel has used the suite.
    pub used: bool,
}

impl FpgaStatus {
    /// The library's images, or none without a library.
    pub fn images(&self) -> impl Iterator<Item = &ImageStatus> {
        self.library.iter().flat_map(|library| &library.images)
    }
}

impl Display for FpgaStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "fpga {}: {}", Printable(&self.device), self.health)?;
        let mut write_line = |label: &str, text: &dyn Display| writeln!(f, "  {label:<9}{}", Printable(text));
        if let Some(description) = &self.description {
            write_line("device", description)?;
        }
        if let Some(error) = &self.attach_error {
            write_line("error", error)?;
        }
        if let Some(reason) = &self.quarantine {
            write_line("warning", &format_args!("its memory is quarantined: {reason}"))?;
        }
        if let Some(fault) = &self.last_fault {
            write_line("dropped", &format_args!("{} in all, last because {fault}", self.failovers))?;
        }
        for image in self.images() {
            write_line("image", image)?;
        }
        for (suite, threshold) in self.thresholds.iter().filter(|(_, threshold)| threshold.used) {
            write_line("takes", &format_args!("{suite}: {threshold}"))?;
        }
        write_line("spills", &format_counts(&self.spills))?;
        write_line("checks", &format_args!("{} against the CPU, {} failed", self.spot_checks, self.failed_spot_checks))
    }
}

impl Display for ImageStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (verb, megabits) =
            (if self.in_use { "in use, covers" } else { "would cover" }, self.covers_bytes_per_second as f64 * 8e-6);
        write!(
            f,
            "{}: {verb} {megabits:.1} Mb/s, {} load{}",
            self.name,
            self.loads,
            if self.loads == 1 { "" } else { "s" }
        )?;
        if let Some(error) = &self.error {
            write!(f, ", failed: {error}")?;
        }
        Ok(())
    }
}

impl Display for Threshold {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.bytes {
            Some(bytes) => write!(f, "packets of {bytes} bytes and more"),
            None => f.write_str("nothing"),
        }
    }
}
