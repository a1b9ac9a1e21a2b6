//! The interfaces by which a decrypted packet may be forwarded.

use std::collections::BTreeSet;

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixMap;

use super::plan::GuardPlan;
use super::snapshot::NetworkSnapshot;
use super::topology::{LOOPBACK, Topology};

/// By destination, the uplinks that decrypted packets may use; the longest match decides. A trusted interface is always
/// permitted. A destination with no match, such as the Internet behind a hub, may use any interface.
pub type DeliveryPolicy = JointPrefixMap<IpNet, BTreeSet<String>>;

/// Derives the policy from the LAN networks of `topology`.
pub fn build_delivery_policy(plan: &GuardPlan, topology: &Topology, snapshot: &NetworkSnapshot) -> DeliveryPolicy {
    let confined = topology.list_confined_subnets(plan, snapshot);
    let mut policy: DeliveryPolicy = confined.iter().map(|subnet| (subnet, BTreeSet::new())).collect();
    for (network, names) in &topology.lan_networks {
        let uplinks = || names.iter().filter(|name| !topology.is_trusted(plan, name)).cloned();
        let is_confined = confined.get_lpm(network).is_some();
        let is_default_like_local = !is_confined && plan.default_like_local_subnets.get_lpm(network).is_some();
        // An address that the host has had on its loopback interface is never behind an uplink.
        if is_default_like_local || (is_confined && names.contains(LOOPBACK)) {
            policy.entry(*network).or_default().extend(uplinks());
        }
        if uplinks().next().is_some() {
            for subnet in super::prefixes::list_overlapping(&confined, network) {
                policy.entry(subnet).or_default().extend(uplinks());
            }
        }
    }
    policy
}
