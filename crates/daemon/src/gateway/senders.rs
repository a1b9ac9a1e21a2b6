//! Determines which tunnels send, and which are standbys for a tunnel of higher priority.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use sprat_config::Tunnel;
use sprat_ipsec::{Selector, Selectors};

use super::registry::TunnelRegistry;
use super::sa_manager::SaManager;

/// The selectors that higher-priority tunnels to one subnet carry, indexed by the first address of each local selector.
/// Thousands of tunnels may share a remote subnet and differ only in their local subnets.
#[derive(Default)]
struct CoveredSelectors<'a>(HashMap<IpAddr, Vec<(&'a Selector, &'a [Selector])>>);

pub fn find_senders(registry: &TunnelRegistry, sa_manager: &SaManager) -> HashSet<usize> {
    let subnets_of = |(index, tunnel): (usize, &Tunnel)| {
        let interface = registry.get_binding(index).interface;
        tunnel.remote_subnets.clone().into_iter().map(move |subnet| (interface, subnet))
    };
    let (table, mut senders) = (sa_manager.table(), HashSet::new());
    for (interface, subnet) in registry.iter().flat_map(subnets_of).collect::<HashSet<_>>() {
        let mut covered = CoveredSelectors::default();
        for &owner in table.spds[interface].lookup_tunnels_for_subnet(subnet) {
            let carried = || table.sad.get_sending_pairs(owner).iter().map(|pair| &pair.selectors);
            if carried().any(|selectors| covered.has_uncovered_part(selectors, subnet)) {
                senders.insert(owner);
                for selectors in carried() {
                    covered.add(selectors);
                }
            }
        }
    }
    senders
}

impl<'a> CoveredSelectors<'a> {
    fn add(&mut self, selectors: &'a Selectors) {
        for local in &selectors.local {
            self.0.entry(*local.addresses().start()).or_default().push((local, &selectors.remote));
        }
    }

    fn has_uncovered_part(&self, selectors: &Selectors, subnet: IpNet) -> bool {
        let is_same_version = |local: &&Selector| local.addresses().start().is_ipv4() == subnet.addr().is_ipv4();
        let mut remotes = selectors.remote.iter().filter_map(|remote| remote.intersect(&subnet.into()));
        remotes.any(|remote| selectors.local.iter().filter(is_same_version).any(|local| !self.contains(local, &remote)))
    }

    fn contains(&self, local: &Selector, remote: &Selector) -> bool {
        let supernets = std::iter::successors(Some(IpNet::from(*local.addresses().start())), IpNet::supernet);
        let mut candidates = supernets.filter_map(|subnet| self.0.get(&subnet.network())).flatten();
        candidates.any(|(ours, theirs)| ours.covers(local) && theirs.iter().any(|theirs| theirs.covers(remote)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tunnel_is_standby_only_if_fully_covered() {
        let remote: IpNet = "10.2.0.0/24".parse().unwrap();
        let from = |locals: &str| {
            let locals: Vec<IpNet> = locals.split(' ').map(|subnet| subnet.parse().unwrap()).collect();
            Selectors::from_subnets(&locals, &[remote])
        };
        let (better, mut covered) = ([from("10.1.0.0/16"), from("10.3.0.0/24")], CoveredSelectors::default());
        better.iter().for_each(|selectors| covered.add(selectors));
        for (locals, sends) in [
            ("10.1.0.0/16", false),
            ("10.1.7.0/24 10.3.0.0/24 fd01::/64", false),
            ("10.1.0.0/16 10.4.0.0/24", true),
            ("10.3.0.0/23", true),
        ] {
            assert_eq!(covered.has_uncovered_part(&from(locals), remote), sends, "{locals}");
        }
    }
}
