//! The result of NAT detection, and the encapsulation that follows from it (RFC 3948).

use crate::NAT_PORT;
use crate::types::{Encapsulation, Path};

#[derive(Clone, Copy, Debug, Default)]
pub struct NatStatus {
    /// Whether either peer is behind a NAT, or simulates one to force UDP encapsulation.
    pub is_detected: bool,
    pub is_local_behind_nat: bool,
}

impl NatStatus {
    pub fn select_encapsulation(self, path: Path) -> Encapsulation {
        if self.is_detected && path.local.port() == NAT_PORT { Encapsulation::Udp } else { Encapsulation::Raw }
    }
}
