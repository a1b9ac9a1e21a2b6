//! Keeps each interface's MTU, and each route-based tunnel's carrier, consistent with the SAs.

use std::collections::{BTreeSet, HashMap, HashSet};

use sprat_privsep::MonitorClient;

use super::registry::TunnelRegistry;

pub struct Interfaces {
    monitor: MonitorClient,
    /// The interface, MTU and tunnel of each tunnel that has an SA, ordered so that an interface's largest MTU needs no
    /// search.
    sorted_entries: BTreeSet<MtuEntry>,
    /// The same entries, keyed by tunnel.
    entries: HashMap<usize, MtuEntry>,
    /// The MTU last set on each interface.
    mtus: HashMap<usize, usize>,
    carriers: HashSet<usize>,
}

type MtuEntry = (usize, usize, usize);

impl Interfaces {
    pub fn new(monitor: MonitorClient) -> Self {
        let (sorted_entries, entries, mtus, carriers) = Default::default();
        Self { monitor, sorted_entries, entries, mtus, carriers }
    }

    pub fn retain_registered(&mut self, registry: &TunnelRegistry) {
        let binding = |tunnel| registry.get(tunnel).map(|_| registry.get_binding(tunnel));
        self.entries.retain(|&tunnel, entry| binding(tunnel).is_some_and(|binding| binding.interface == entry.0));
        self.sorted_entries = self.entries.values().copied().collect();
        let kept: HashSet<_> = registry.iter().map(|(tunnel, _)| registry.get_binding(tunnel).interface).collect();
        self.mtus.retain(|interface, _| kept.contains(interface));
        self.carriers.retain(|interface| kept.contains(interface));
    }

    /// An interface gets the largest MTU of its tunnels. The data path enforces a smaller tunnel MTU itself.
    pub async fn update_mtu(&mut self, registry: &TunnelRegistry, tunnel: usize, mtu: Option<usize>) {
        let interface = registry.get_binding(tunnel).interface;
        if let Some(old) = self.entries.remove(&tunnel) {
            self.sorted_entries.remove(&old);
        }
        // Below 1280 the kernel would disable IPv6 on the interface.
        if let Some(entry) = mtu.map(|mtu| (interface, mtu.max(sprat_ip::IPV6_MIN_MTU), tunnel)) {
            self.entries.insert(tunnel, entry);
            self.sorted_entries.insert(entry);
        }
        if let Some(&(_, max_mtu, _)) = self.sorted_entries.range((interface, 0, 0)..(interface + 1, 0, 0)).next_back()
            && self.mtus.insert(interface, max_mtu) != Some(max_mtu)
        {
            let name = registry.get_interface_name(tunnel).into();
            self.monitor.set_mtu(name, max_mtu).await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
    }

    pub async fn update_carrier(&mut self, registry: &TunnelRegistry, tunnel: usize, has_carrier: bool) {
        let interface = registry.get_binding(tunnel).interface;
        let has_changed = if has_carrier { self.carriers.insert(interface) } else { self.carriers.remove(&interface) };
        if has_changed {
            let name = registry.get_interface_name(tunnel).into();
            self.monitor.set_carrier(name, has_carrier).await.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
    }
}
