//! The output of `sprat status`, as JSON and as text.

mod fpga;
mod guards;
mod privilege;
mod table;
mod text;
mod tunnel;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

pub use fpga::{FpgaStatus, ImageStatus, LibraryStatus, Threshold};
pub use guards::GuardStatus;
pub use privilege::Privilege;
use serde::{Deserialize, Serialize};
pub use table::{format_quantity, format_table};
pub use text::Overview;
pub use tunnel::{ChildStatus, Rejected, State, Traffic, TunnelStatus, Uncovered};

/// The status of the whole gateway.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// The status of each tunnel.
    pub tunnels: Vec<TunnelStatus>,
    /// The dropped packets, by cause.
    pub drops: BTreeMap<String, u64>,
    /// The traffic of each crypto backend.
    pub backends: Backends,
    /// `None` if no device is configured.
    pub fpga: Option<FpgaStatus>,
    /// The number of worker threads.
    pub workers: usize,
    /// The kernel offloads in use.
    pub offloads: Offloads,
    /// The status of leak protection.
    pub guards: GuardStatus,
    /// The gateway's sandbox. The control server fills this in.
    pub privilege: Option<Privilege>,
}

/// Traffic counters by backend name.
pub type Backends = BTreeMap<String, Volume>;

/// The traffic that one backend processed, in both directions.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Volume {
    /// The number of packets.
    pub packets: u64,
    /// The total size of the ESP packets.
    pub bytes: u64,
    /// The scheduler counts batches, so this is `None` without a device.
    pub batches: Option<Batches>,
}

/// Statistics of a backend's share of the batches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Batches {
    /// The number of batches in which the backend processed a packet.
    pub count: u64,
    /// The mean number of packets in its share.
    pub mean: f64,
    /// The maximum number of packets in its share.
    pub largest: u64,
}

/// Which kernel offloads are in use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Offloads {
    /// Checksum and TCP segmentation offload on the TUN device.
    pub tun: bool,
    /// UDP segmentation offload on the TUN device.
    pub tun_udp: bool,
    /// UDP GSO on the socket.
    pub udp_segment: bool,
    /// UDP GRO on the socket.
    pub udp_gro: bool,
}

/// Returns the value of the `encapsulation` setting for ESP in UDP or raw ESP.
pub fn encapsulation_name(in_udp: bool) -> &'static str {
    if in_udp { "udp" } else { "raw" }
}

impl Display for Volume {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", format_traffic(self.packets, self.bytes))?;
        match self.batches {
            Some(Batches { count: 1.., mean, largest }) => write!(f, ", {mean:.1} a batch and at most {largest}"),
            _ => Ok(()),
        }
    }
}

fn format_traffic(packets: u64, bytes: u64) -> String {
    format!("{} packets, {}", indicatif::HumanCount(packets), format_quantity(bytes as f64, "B"))
}

/// Formats the nonzero counters.
fn format_counts(by_cause: &BTreeMap<String, u64>) -> String {
    let counts: Vec<_> = by_cause.iter().filter(|(_, n)| **n > 0).map(|(cause, n)| format!("{cause} {n}")).collect();
    if counts.is_empty() { "none".into() } else { counts.join(", ") }
}
