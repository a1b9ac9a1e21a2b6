//! The scheduler's state and counters, as plain data.

use std::collections::BTreeMap;
use std::fmt;

use sprat_crypto::Suite;
use sprat_crypto::device::Fault;

use crate::LibraryReport;

/// A snapshot of the scheduler's state and counters.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The traffic of both directions, by the backend that processed it. Self-tests and measurements are excluded, and
    /// a spot check does not count its packet again.
    pub backends: BTreeMap<&'static str, Volume>,
    /// The threshold of each suite that the device supports.
    pub thresholds: Vec<SuiteThreshold>,
    /// Whether the device is in use.
    pub health: Health,
    /// The description of the device that was attached last.
    pub description: Option<String>,
    /// The cause of the last failover. It remains after the device is reattached.
    pub last_fault: Option<Fault>,
    /// The cause of the last attach failure, unless an attach has succeeded since.
    pub attach_error: Option<Fault>,
    /// The reason why the device's memory is quarantined, until it is attached again.
    pub quarantine: Option<Fault>,
    /// The number of times that the device failed while in use.
    pub failovers: u64,
    /// The number of spilled packets, with an entry for every cause.
    pub spills: BTreeMap<Spill, u64>,
    /// The number of the device's jobs that the CPU repeated.
    pub spot_checks: u64,
    /// The number of spot checks whose results differed.
    pub failed_spot_checks: u64,
    /// Present with an image library.
    pub library: Option<LibraryReport>,
}

/// The traffic that one backend processed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    /// The number of packets.
    pub packets: u64,
    /// The total length of the ESP packets.
    pub bytes: u64,
    /// The number of batches of which this backend processed any part.
    pub batches: u64,
    /// The packet count of the largest such part.
    pub largest_batch: u64,
}

/// The dispatch threshold of one suite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SuiteThreshold {
    /// The suite.
    pub suite: Suite,
    /// Inner packets of at least this length go to the device. `None` keeps the suite on the CPU.
    pub bytes: Option<usize>,
    /// Whether the device has been benchmarked against the CPU in this suite.
    pub is_measured: bool,
    /// Whether any key of this suite has been installed.
    pub is_used: bool,
}

/// The state of the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Not attached yet, or stopped.
    #[default]
    Detached,
    /// Attached and in use.
    Healthy,
    /// Unavailable while another image is loaded.
    Loading,
    /// Failed in use or at attach. The supervisor will retry it.
    Failed,
}

/// The reason why the CPU processed a packet that was above the threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spill {
    /// The ring or its buffers were full.
    RingFull,
    /// No key slot was available.
    NoKeySlot,
    /// The image lacks the suite. This counts packets of every size.
    UnsupportedSuite,
    /// The device cannot process a packet of this length or framing.
    Shape,
    /// The device was detached.
    NoDevice,
    /// The job was outstanding when the device failed it or was detached.
    Redone,
}

impl Volume {
    /// The mean number of packets per batch.
    pub fn mean_batch(&self) -> f64 {
        self.packets as f64 / self.batches.max(1) as f64
    }
}

impl Spill {
    /// Every cause.
    pub const ALL: [Self; 6] =
        [Self::RingFull, Self::NoKeySlot, Self::UnsupportedSuite, Self::Shape, Self::NoDevice, Self::Redone];
}

impl fmt::Display for Spill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RingFull => "ring_full",
            Self::NoKeySlot => "no_key_slot",
            Self::UnsupportedSuite => "unsupported_suite",
            Self::Shape => "shape",
            Self::NoDevice => "no_device",
            Self::Redone => "redone",
        })
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Detached => "detached",
            Self::Healthy => "healthy",
            Self::Loading => "loading",
            Self::Failed => "failed",
        })
    }
}
