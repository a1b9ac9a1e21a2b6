//! The effect of a reload on each tunnel.

use sprat_config::ChangeImpact;

use crate::gateway::registry::TunnelRegistry;

/// Tunnel IDs, in the order of the config files.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<usize>,
    pub removed: Vec<usize>,
    /// These tunnels lose their SAs.
    pub restarted: Vec<usize>,
    /// These tunnels keep their SAs.
    pub adjusted: Vec<usize>,
}

const MAX_NAMED: usize = 5;

impl Changes {
    pub fn between(old: &TunnelRegistry, new: &TunnelRegistry) -> Self {
        let mut changes = Self::default();
        for (id, tunnel) in new.iter() {
            match old.get(id).map(|earlier| earlier.get_change_impact(tunnel)) {
                None => changes.added.push(id),
                Some(ChangeImpact::Renegotiate) => changes.restarted.push(id),
                Some(ChangeImpact::Local) => changes.adjusted.push(id),
                Some(ChangeImpact::None) => {}
            }
        }
        changes.removed.extend(old.iter().map(|(id, _)| id).filter(|&id| new.get(id).is_none()));
        changes
    }

    pub fn list_ending(&self) -> impl Iterator<Item = usize> {
        self.removed.iter().chain(&self.restarted).copied()
    }

    pub fn list_starting(&self) -> impl Iterator<Item = usize> {
        self.restarted.iter().chain(&self.added).copied()
    }

    /// Returns a clause for each kind of change that occurred.
    pub fn describe(&self, old: &TunnelRegistry, new: &TunnelRegistry) -> Vec<String> {
        let kinds = [
            ("added", &self.added, new),
            ("restarted", &self.restarted, new),
            ("adjusted", &self.adjusted, new),
            ("removed", &self.removed, old),
        ];
        let clause = |(verb, ids, registry): (_, &Vec<usize>, &TunnelRegistry)| {
            let names: Vec<_> = ids.iter().take(MAX_NAMED).map(|&id| registry[id].name.as_str()).collect();
            match ids.len() - names.len() {
                0 => format!("{verb} {}", names.join(", ")),
                others => format!("{verb} {} and {others} more", names.join(", ")),
            }
        };
        kinds.into_iter().filter(|(_, ids, _)| !ids.is_empty()).map(clause).collect()
    }
}
