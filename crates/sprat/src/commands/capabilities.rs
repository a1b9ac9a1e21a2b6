//! Reads the effective capabilities of this process.

use rustix::thread::CapabilitySet;

pub fn has_net_admin() -> bool {
    has_capability(CapabilitySet::NET_ADMIN)
}

pub fn has_capability(capability: CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}
