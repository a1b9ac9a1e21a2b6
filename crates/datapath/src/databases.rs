//! The lookups that need both the SPD and the SAD.

use std::sync::Arc;

use sprat_ipsec::{Flow, Spd};

use super::{DropCause, SaPair, Sad};

/// The SPDs and the SAD. They are published together as an immutable snapshot, so a worker never sees a partial update.
#[derive(Clone, Default)]
pub struct SecurityDatabases {
    /// One SPD per TUN interface, indexed by interface.
    pub spds: Arc<[Spd]>,
    /// The SA pairs of all interfaces.
    pub sad: Sad,
}

impl SecurityDatabases {
    /// Selects the pair for `flow`, which was read from `interface`: of the tunnels that the SPD lists for the
    /// destination, the most preferred one that has an SA whose selectors match.
    pub fn select_outbound_sa(&self, interface: usize, flow: &Flow) -> Result<&Arc<SaPair>, DropCause> {
        let mut cause = DropCause::NoPolicy;
        for &tunnel in self.spds[interface].lookup_tunnels(flow.remote) {
            let pairs = self.sad.get_sending_pairs(tunnel);
            if let Some(pair) = pairs.iter().rev().find(|pair| pair.selectors.matches(flow)) {
                return Ok(pair);
            }
            if pairs.is_empty() {
                cause = DropCause::NoSa;
            }
        }
        Err(cause)
    }

    /// Whether the peer of `pair` may send `flow`: the SA's selectors match it, and no other tunnel has a longer prefix
    /// for its source address.
    pub fn check_inbound_policy(&self, pair: &SaPair, flow: &Flow) -> bool {
        pair.selectors.matches(flow) && self.spds[pair.interface].lookup_tunnels(flow.remote).contains(&pair.tunnel)
    }
}
