//! The tunnels and interfaces of one config. Each has an ID, which it keeps across reloads.

use std::collections::{HashMap, HashSet};
use std::ops::Index;

use sprat_config::Tunnel;
use sprat_datapath::TunnelBinding;
use sprat_ipsec::Spd;

#[derive(Default)]
pub struct TunnelRegistry {
    /// In the file's order.
    tunnels: Vec<(TunnelBinding, Tunnel)>,
    /// For each ID, the index in `tunnels`.
    indices: Vec<Option<usize>>,
    /// The tunnel IDs, keyed by name in lower case.
    ids: HashMap<String, usize>,
    /// The interface IDs, keyed by name.
    interfaces: HashMap<String, usize>,
    shared_interface: String,
}

impl TunnelRegistry {
    /// Builds the registry of the next config, in which each remaining name keeps its ID.
    pub fn build_next(&self, tunnels: Vec<Tunnel>, shared_interface: String) -> Self {
        let ids = assign_ids(&self.ids, tunnels.iter().map(|tunnel| tunnel.name.to_lowercase()));
        let get_interface_name = |tunnel: &Tunnel| tunnel.interface.as_ref().unwrap_or(&shared_interface).clone();
        let interfaces = assign_ids(&self.interfaces, tunnels.iter().map(get_interface_name));
        let mut indices = vec![None; get_id_limit(&ids)];
        let binding = |(index, tunnel): (usize, Tunnel)| {
            let binding = TunnelBinding {
                tunnel: ids[&tunnel.name.to_lowercase()],
                interface: interfaces[&get_interface_name(&tunnel)],
            };
            indices[binding.tunnel] = Some(index);
            (binding, tunnel)
        };
        Self {
            tunnels: tunnels.into_iter().enumerate().map(binding).collect(),
            indices,
            ids,
            interfaces,
            shared_interface,
        }
    }

    /// Returns each tunnel with its ID, in the file's order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Tunnel)> + Clone {
        self.tunnels.iter().map(|(binding, tunnel)| (binding.tunnel, tunnel))
    }

    pub fn get(&self, tunnel: usize) -> Option<&Tunnel> {
        Some(&self.tunnels[(*self.indices.get(tunnel)?)?].1)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.ids.get(&name.to_lowercase()).copied()
    }

    pub fn get_binding(&self, tunnel: usize) -> TunnelBinding {
        self.get_entry(tunnel).0
    }

    pub fn get_interface_name(&self, tunnel: usize) -> &str {
        self[tunnel].interface.as_ref().unwrap_or(&self.shared_interface)
    }

    /// `None` if every tunnel is route-based.
    pub fn shared_interface(&self) -> Option<&str> {
        self.iter().any(|(_, tunnel)| tunnel.interface.is_none()).then_some(&self.shared_interface)
    }

    /// The shared interface is first, followed by the others in the file's order.
    pub fn interface_names(&self) -> impl Iterator<Item = &str> {
        self.shared_interface().into_iter().chain(self.iter().filter_map(|(_, tunnel)| tunnel.interface.as_deref()))
    }

    /// Calls `callback` with each interface's name, and returns the results indexed by interface ID.
    pub fn map_interfaces<T>(&self, mut callback: impl FnMut(&str) -> Option<T>) -> Vec<Option<T>> {
        let mut all: Vec<_> = (0..get_id_limit(&self.interfaces)).map(|_| None).collect();
        for (name, &interface) in &self.interfaces {
            all[interface] = callback(name);
        }
        all
    }

    /// Builds the SPD of each interface, indexed by interface ID.
    pub fn build_spds(&self) -> Vec<Spd> {
        let mut tunnels_by_interface = vec![Vec::new(); get_id_limit(&self.interfaces)];
        for (binding, tunnel) in &self.tunnels {
            tunnels_by_interface[binding.interface].push((binding.tunnel, tunnel));
        }
        let build_spd = |mut tunnels: Vec<(usize, &Tunnel)>| {
            tunnels.sort_by_key(|(_, tunnel)| tunnel.priority);
            Spd::new(tunnels.iter().map(|&(id, tunnel)| {
                // Routes select the traffic of a route-based interface, so its local subnets create no bypass entries.
                let local = if tunnel.interface.is_some() { &[] } else { &tunnel.local_subnets[..] };
                (id, local, &tunnel.remote_subnets[..])
            }))
        };
        tunnels_by_interface.into_iter().map(build_spd).collect()
    }

    fn get_entry(&self, tunnel: usize) -> &(TunnelBinding, Tunnel) {
        &self.tunnels[self.indices[tunnel].expect("no reference to a removed tunnel remains")]
    }
}

impl Index<usize> for TunnelRegistry {
    type Output = Tunnel;

    fn index(&self, tunnel: usize) -> &Tunnel {
        &self.get_entry(tunnel).1
    }
}

/// A new name gets the lowest ID that `earlier` does not use. An ID therefore never passes directly from one name to
/// another while packets of the first are in flight.
fn assign_ids(earlier: &HashMap<String, usize>, names: impl Iterator<Item = String>) -> HashMap<String, usize> {
    let taken: HashSet<_> = earlier.values().collect();
    let (mut free, mut ids) = ((0..).filter(|id| !taken.contains(id)), HashMap::new());
    for name in names {
        ids.entry(name).or_insert_with_key(|name| {
            earlier.get(name).copied().or_else(|| free.next()).expect("the range of IDs is unbounded")
        });
    }
    ids
}

fn get_id_limit(ids: &HashMap<String, usize>) -> usize {
    ids.values().max().map_or(0, |last| last + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_keeps_id_and_freed_id_is_unused_for_one_config() {
        let mut ids = HashMap::new();
        for (names, expected) in [("a b a c", [0, 1, 0, 2]), ("c d e a", [2, 3, 4, 0]), ("f a g d", [1, 0, 5, 3])] {
            ids = assign_ids(&ids, names.split(' ').map(String::from));
            assert_eq!(Vec::from_iter(names.split(' ').map(|name| ids[name])), expected);
        }
    }
}
