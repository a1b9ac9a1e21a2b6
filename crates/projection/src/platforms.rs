//! The stated costs in `platforms.toml`, which says what each one means.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Platforms {
    pub buses: BTreeMap<String, Bus>,
    pub cases: Vec<Case>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bus {
    pub write_mbps: Figure,
    pub read_mbps: Figure,
    pub job_ns: Figure,
    pub doorbell_ns: Figure,
    pub poll_ns: Figure,
    pub memory_latency_ns: Figure,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub bus: String,
    pub suite: String,
    pub image: String,
    pub cpu_mbps: Figure,
    pub cpu_packet_ns: Figure,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figure {
    pub value: f64,
    source: Option<String>,
}

impl Figure {
    /// Of a figure in nanoseconds.
    pub fn time(&self) -> Duration {
        Duration::from_secs_f64(self.value / 1e9)
    }

    /// Of a figure in Mb/s.
    pub fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_secs_f64(bytes as f64 * 8.0 / (self.value * 1e6))
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.value, self.source.as_deref().unwrap_or("assumed"))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.bus, self.suite)
    }
}
