//! What the guards remember about the host's network: its uplinks, its LANs and the prefixes of route-based tunnels.
//!
//! The network on an uplink chooses that link's addresses and routes, and a failure removes those of any link. So the
//! current state cannot say what is protected. These facts only accumulate, until the config changes or the operator
//! releases a prefix.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixSet;
use sprat_config::is_default_like_prefix;
use sprat_netlink::rtnl::{LOCAL_TABLE, Link, MAIN_TABLE, Route};

use super::plan::GuardPlan;
use super::prefixes::{PRIVATE_RANGES, is_private, is_routable, list_overlapping, summarize_prefixes};
use super::snapshot::NetworkSnapshot;
use super::tables::TABLES;

/// The remembered facts. Interfaces are identified by name, which survives a reboot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    /// Interfaces that have led to the Internet or to a peer, or that their network configures.
    pub uplinks: BTreeSet<String>,
    /// Networks on this side of the tunnels, each with the interfaces that have reached it.
    pub lan_networks: BTreeMap<IpNet, BTreeSet<String>>,
    /// By route-based interface, the prefixes that have been routed to it.
    pub learned_prefixes: BTreeMap<String, BTreeSet<IpNet>>,
}

/// The name under which [`Topology::lan_networks`] records the host's own addresses on the loopback interface.
pub const LOOPBACK: &str = "lo";
/// For each interface and IP version. Above it, prefixes are shortened, so that none loses its guard.
pub const MAX_LEARNED_PREFIXES: usize = 10_000;
/// In addition to one for each local subnet.
pub const MAX_LAN_NETWORKS: usize = 4096;
/// Above it, the uplinks that no longer exist are forgotten.
const MAX_UPLINKS: usize = 1024;

impl Topology {
    /// Whether the guards may rely on the addresses and routes of the interface `name`.
    pub fn is_trusted(&self, plan: &GuardPlan, name: &str) -> bool {
        !self.uplinks.contains(name) || plan.trusted_interfaces.iter().any(|trusted| trusted == name)
    }

    /// Adds what `snapshot` shows.
    pub fn observe(&mut self, plan: &GuardPlan, snapshot: &NetworkSnapshot) {
        self.record_uplinks(plan, snapshot);
        self.record_lan_networks(plan, snapshot);
        self.record_learned_prefixes(plan, snapshot);
    }

    /// Forgets the facts that `plan` does not depend on.
    pub fn retain_for_plan(&mut self, plan: &GuardPlan) {
        self.lan_networks.retain(|network, _| plan.is_lan_candidate(network, true));
        let interfaces: HashSet<_> =
            plan.list_guarded_tunnels().filter_map(|tunnel| tunnel.interface.as_ref()).collect();
        self.learned_prefixes.retain(|interface, _| interfaces.contains(interface));
    }

    /// Forgets the LAN networks and learned prefixes inside `prefix`.
    pub fn release_prefix(&mut self, prefix: &IpNet) {
        self.lan_networks.retain(|network, _| !prefix.contains(network));
        for prefixes in self.learned_prefixes.values_mut() {
            prefixes.retain(|learned| !prefix.contains(learned));
        }
    }

    /// Returns the LAN networks that a trusted interface other than the loopback interface has reached.
    pub fn list_trusted_networks(&self, plan: &GuardPlan) -> JointPrefixSet<IpNet> {
        self.select_networks(|name| name != LOOPBACK && self.is_trusted(plan, name))
    }

    /// Returns the subnets for which decrypted packets may use an uplink only if `lan_networks` names it.
    pub fn list_confined_subnets(&self, plan: &GuardPlan, snapshot: &NetworkSnapshot) -> JointPrefixSet<IpNet> {
        let mut subnets = plan.local_subnets.clone();
        // A default-like local subnet does not say where the LAN is. It may be on the link that is not configured yet.
        if self.find_unconfigured_link(snapshot).is_some() && self.list_trusted_networks(plan).is_empty() {
            for range in PRIVATE_RANGES.iter().filter(|range| plan.default_like_local_subnets.get_lpm(range).is_some())
            {
                subnets.insert(*range);
            }
        }
        subnets
    }

    /// Whether there is no space for another LAN network.
    pub fn is_lan_table_full(&self, plan: &GuardPlan) -> bool {
        self.lan_networks.len() >= MAX_LAN_NETWORKS + plan.local_subnets.len()
    }

    fn select_networks(&self, filter: impl Fn(&str) -> bool) -> JointPrefixSet<IpNet> {
        let selected = self.lan_networks.iter().filter(|(_, names)| names.iter().any(|name| filter(name)));
        selected.map(|(network, _)| *network).collect()
    }

    /// Returns a link that is down or has no address, and that could therefore be a LAN that has never been seen.
    fn find_unconfigured_link<'a>(&self, snapshot: &'a NetworkSnapshot) -> Option<&'a Link> {
        let numbered = snapshot.list_external_addresses().filter(|(_, link)| link.is_up).map(|(_, link)| link.index);
        let in_use: HashSet<_> = numbered.chain(snapshot.links.values().filter_map(|link| link.parent_index)).collect();
        snapshot.links.values().find(|link| {
            link.can_be_lan
                && !link.has_controller
                && !in_use.contains(&link.index)
                && !self.uplinks.contains(&link.name)
        })
    }

    fn record_uplinks(&mut self, plan: &GuardPlan, snapshot: &NetworkSnapshot) {
        // A LAN gets dynamic addresses too, from prefix delegation or an unexpected router advertisement. So they count
        // only on a link that has no static address.
        let static_addresses = snapshot.list_external_addresses().filter(|(address, _)| !address.is_dynamic);
        let lan_names = self.lan_networks.values().flatten();
        let numbered: HashSet<_> = static_addresses.map(|(_, link)| &link.name).chain(lan_names).collect();
        let networks =
            snapshot.list_external_addresses().map(|(address, link)| (address.network, address.is_dynamic, link));
        let routes = list_external_routes(snapshot).map(|(route, link)| (route.subnet, route.is_dynamic, link));
        for (prefix, is_dynamic, link) in networks.chain(routes) {
            if is_default_like_prefix(&prefix)
                || plan.contains_peer(&prefix)
                || (is_dynamic && !numbered.contains(&link.name))
            {
                self.uplinks.insert(link.name.clone());
            }
        }
        if self.uplinks.len() > MAX_UPLINKS {
            let existing: HashSet<_> = snapshot.links.values().map(|link| &link.name).collect();
            self.uplinks.retain(|name| existing.contains(name));
        }
    }

    fn record_lan_networks(&mut self, plan: &GuardPlan, snapshot: &NetworkSnapshot) {
        let attached = snapshot.list_attached_networks().map(|(address, link)| (address.network, true, link));
        let routed = list_external_routes(snapshot).map(|(route, link)| (route.subnet, false, link));
        let mut on_uplinks = Vec::new();
        for (network, is_attached, link) in attached.chain(routed) {
            if is_default_like_prefix(&network) || !plan.is_lan_candidate(&network, is_attached) {
                continue;
            }
            match self.is_trusted(plan, &link.name) {
                true => self.insert_lan_network(plan, network, &link.name),
                false => on_uplinks.push((network, link)),
            }
        }
        for address in snapshot.addresses.iter().filter(|address| address.is_global) {
            let host = IpNet::from(address.address.addr());
            if snapshot.links.get(&address.link).is_some_and(|link| link.is_loopback)
                && plan.is_lan_candidate(&host, true)
            {
                self.insert_lan_network(plan, host, LOOPBACK);
            }
        }
        self.record_lans_on_uplinks(plan, snapshot, &on_uplinks);
    }

    /// An uplink counts as the way to a local subnet only where nothing else is known about that subnet. This is what
    /// lets a gateway with one interface work.
    fn record_lans_on_uplinks(&mut self, plan: &GuardPlan, snapshot: &NetworkSnapshot, networks: &[(IpNet, &Link)]) {
        let confined = self.list_confined_subnets(plan, snapshot);
        let trusted = self.list_trusted_networks(plan);
        let overlaps = |set: &JointPrefixSet<IpNet>, prefix: &IpNet| list_overlapping(set, prefix).next().is_some();

        let mut lan_networks = std::mem::take(&mut self.lan_networks);
        lan_networks.retain(|network, names| {
            if names.iter().any(|name| !self.is_trusted(plan, name))
                && list_overlapping(&confined, network).any(|subnet| overlaps(&trusted, &subnet))
            {
                names.retain(|name| self.is_trusted(plan, name));
            }
            !names.is_empty()
        });
        self.lan_networks = lan_networks;

        let known = self.select_networks(|name| name != LOOPBACK);
        for (network, link) in networks {
            for subnet in list_overlapping(&confined, network).filter(|subnet| !overlaps(&known, subnet)) {
                self.insert_lan_network(plan, if subnet.contains(network) { *network } else { subnet }, &link.name);
            }
        }

        if self.find_unconfigured_link(snapshot).is_some() {
            return;
        }
        // What remains is behind the default route, unless it is private and the gateway has a LAN elsewhere.
        let known = self.select_networks(|name| name != LOOPBACK);
        let has_lan = trusted.iter().any(|network| overlaps(&confined, &network));
        let numbered = snapshot.list_external_addresses().map(|(_, link)| link);
        let uplinks: BTreeSet<_> =
            numbered.map(|link| &link.name).filter(|name| self.uplinks.contains(*name)).collect();
        for subnet in confined.iter().filter(|subnet| !overlaps(&known, subnet) && !(has_lan && is_private(subnet))) {
            for name in &uplinks {
                self.insert_lan_network(plan, subnet, name);
            }
        }
    }

    fn insert_lan_network(&mut self, plan: &GuardPlan, network: IpNet, name: &str) {
        if self.lan_networks.contains_key(&network) || !self.is_lan_table_full(plan) {
            self.lan_networks.entry(network).or_default().insert(name.into());
        }
    }

    fn record_learned_prefixes(&mut self, plan: &GuardPlan, snapshot: &NetworkSnapshot) {
        let interfaces: HashSet<_> =
            plan.list_guarded_tunnels().filter_map(|tunnel| tunnel.interface.as_ref()).collect();
        let links = snapshot.links.values().filter(|link| interfaces.contains(&link.name));
        let names: HashMap<_, _> = links.map(|link| (link.index, &link.name)).collect();
        for route in snapshot.routes.iter().filter(|route| is_operator_route(route)) {
            // A default route in another table serves only the packets that a rule selects, not the whole host.
            if let Some(name) = route.get_link_index().and_then(|index| names.get(&index))
                && (route.table == MAIN_TABLE || !is_default_like_prefix(&route.subnet))
            {
                self.learned_prefixes.entry((*name).clone()).or_default().insert(route.subnet);
            }
        }
        for prefixes in self.learned_prefixes.values_mut().filter(|prefixes| prefixes.len() > MAX_LEARNED_PREFIXES) {
            let (ipv4, ipv6): (Vec<_>, Vec<_>) = prefixes.iter().partition(|prefix| prefix.addr().is_ipv4());
            let limit = |list: Vec<IpNet>| match list.len() > MAX_LEARNED_PREFIXES {
                true => summarize_prefixes(list, MAX_LEARNED_PREFIXES),
                false => list,
            };
            *prefixes = limit(ipv4).into_iter().chain(limit(ipv6)).collect();
        }
    }
}

/// Whether the route is a unicast route that neither sprat nor the kernel's local table owns.
pub fn is_operator_route(route: &Route) -> bool {
    route.table != LOCAL_TABLE && !TABLES.contains(&route.table) && is_routable(&route.subnet)
}

fn list_external_routes(snapshot: &NetworkSnapshot) -> impl Iterator<Item = (&Route, &Link)> {
    let routes = snapshot.routes.iter().filter(|route| is_operator_route(route));
    routes.filter_map(|route| Some((route, snapshot.get_external_link(route.get_link_index()?)?)))
}
