//! What the config says about addresses, indexed for the questions that the guards ask.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixSet;
use sprat_config::{AddressConfig, AddressPolicy, Config, Remote, is_default_like_prefix};

use super::prefixes::{is_private, list_overlapping};

/// The input from which routes and guards derive.
#[derive(Clone, Default)]
pub struct GuardPlan {
    /// The name of the interface that the tunnels share, unless they are route-based.
    pub interface: String,
    /// Interfaces that the operator trusts, even if they look like uplinks.
    pub trusted_interfaces: Vec<String>,
    /// The tunnels on the shared interface, most preferred first, and then the route-based ones.
    pub tunnels: Vec<AddressPolicy>,
    /// The local subnets of the guarded tunnels, without the default-like ones.
    pub(super) local_subnets: JointPrefixSet<IpNet>,
    /// The default-like local subnets of the guarded tunnels.
    pub(super) default_like_local_subnets: JointPrefixSet<IpNet>,
    peer_addresses: BTreeSet<IpAddr>,
    learns_prefixes: bool,
}

impl GuardPlan {
    /// Sorts and indexes `tunnels`.
    pub fn new(interface: String, trusted_interfaces: Vec<String>, mut tunnels: Vec<AddressPolicy>) -> Self {
        tunnels.sort_by_key(|tunnel| (tunnel.interface.is_some(), tunnel.priority));
        let guarded = || tunnels.iter().filter(|tunnel| tunnel.guarding.is_on);
        let local_subnets = || guarded().flat_map(|tunnel| tunnel.local_subnets.iter().copied());
        Self {
            local_subnets: local_subnets().filter(|subnet| !is_default_like_prefix(subnet)).collect(),
            default_like_local_subnets: local_subnets().filter(is_default_like_prefix).collect(),
            peer_addresses: tunnels.iter().filter_map(AddressPolicy::get_peer_address).collect(),
            learns_prefixes: guarded().any(|tunnel| tunnel.interface.is_some()),
            interface,
            trusted_interfaces,
            tunnels,
        }
    }

    /// Returns the shared interface's name, if any tunnel uses it.
    pub fn get_shared_interface(&self) -> Option<&str> {
        self.tunnels.first().filter(|tunnel| tunnel.interface.is_none()).map(|_| self.interface.as_str())
    }

    /// Returns the interface of each route-based tunnel.
    pub fn list_route_based_interfaces(&self) -> impl Iterator<Item = &str> {
        self.tunnels.iter().filter_map(|tunnel| tunnel.interface.as_deref())
    }

    /// Returns the tunnels that have `guard = true`.
    pub fn list_guarded_tunnels(&self) -> impl Iterator<Item = &AddressPolicy> {
        self.tunnels.iter().filter(|tunnel| tunnel.guarding.is_on)
    }

    /// Whether any tunnel has `guard = true`.
    pub fn has_guards(&self) -> bool {
        self.list_guarded_tunnels().next().is_some()
    }

    /// Whether the daemon has to resolve a peer's DNS name.
    pub fn has_peer_names(&self) -> bool {
        self.tunnels.iter().any(|tunnel| matches!(tunnel.remote, Remote::Name(_)))
    }

    pub(super) fn contains_peer(&self, prefix: &IpNet) -> bool {
        self.peer_addresses.range(prefix.network()..=prefix.broadcast()).next().is_some()
    }

    /// Whether the guards depend on where `network` is. Where the local subnets do not narrow it down, only attached
    /// and private networks count, so that the Internet's routing table is never recorded.
    pub(super) fn is_lan_candidate(&self, network: &IpNet, is_attached: bool) -> bool {
        let is_covered = self.learns_prefixes || self.default_like_local_subnets.get_lpm(network).is_some();
        (is_covered && (is_attached || is_private(network)))
            || list_overlapping(&self.local_subnets, network).next().is_some()
    }
}

impl From<&Config> for GuardPlan {
    fn from(config: &Config) -> Self {
        let tunnels = config.tunnels.iter().map(AddressPolicy::from).collect();
        Self::new(config.interface.clone(), config.trusted_interfaces.clone(), tunnels)
    }
}

impl From<AddressConfig> for GuardPlan {
    fn from(config: AddressConfig) -> Self {
        Self::new(config.interface, config.trusted_interfaces, config.tunnels)
    }
}
