//! The status of the guards, which protect against plaintext leaks.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// Which guards are active, and their counters.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GuardStatus {
    /// The number of prefixes to guard.
    pub subnets: usize,
    /// Whether routes prevent their traffic from leaving unencrypted.
    pub routes: bool,
    /// Whether nftables does so too, and also drops plaintext packets with spoofed source addresses in them.
    pub filter: bool,
    /// The inbound plaintext packets that nftables dropped.
    pub cleartext_in: u64,
    /// The outbound plaintext packets that nftables dropped.
    pub cleartext_out: u64,
    /// How often the nftables table was restored after another program changed it.
    pub repairs: u64,
    /// The interfaces whose addresses and routes the guards do not rely on, unless `trusted_interfaces` lists them.
    pub uplinks: Vec<String>,
    /// How many of `subnets` were learned from routes to route-based interfaces.
    pub learned_prefixes: usize,
    /// Problems that need the operator's attention.
    pub warnings: Vec<String>,
}

impl GuardStatus {
    /// Describes which guards are active.
    pub fn describe_protection(&self) -> &'static str {
        match (self.routes, self.filter) {
            (true, true) => "routes and nftables",
            (false, true) => "nftables only",
            (true, false) => "routes only, so spoofed plaintext packets are accepted",
            (false, false) => "none",
        }
    }
}

impl Display for GuardStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.describe_protection())?;
        if self.filter {
            write!(f, "; cleartext dropped: {} in, {} out", self.cleartext_in, self.cleartext_out)?;
        }
        if self.learned_prefixes > 0 {
            write!(f, "; learned prefixes: {}", self.learned_prefixes)?;
        }
        Ok(())
    }
}
