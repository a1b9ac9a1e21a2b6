//! The policy for each remote address, given the tunnels and the host's network. The longest matching prefix decides.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use prefix_trie::joint::{JointPrefixMap, JointPrefixSet};
use sprat_config::{AddressPolicy, is_default_like_prefix};
use sprat_ipsec::Spd;
use sprat_netlink::rtnl::{MAIN_TABLE, Target};

use super::delivery::{DeliveryPolicy, build_delivery_policy};
use super::plan::GuardPlan;
use super::prefixes::{LINK_SCOPE, get_default_prefix, is_routable};
use super::snapshot::NetworkSnapshot;
use super::topology::{LOOPBACK, Topology};

/// Everything that the routes and the nftables table are generated from.
#[derive(Default)]
pub struct Layout {
    /// The remote prefixes, and the prefixes inside them that bypass the tunnels.
    pub prefixes: JointPrefixMap<IpNet, PrefixPolicy>,
    /// The local subnets of the full tunnels.
    pub full_tunnel_local_subnets: Vec<IpNet>,
    /// The host's addresses on uplinks that lie inside those subnets, each with its network. Only connection tracking
    /// can tell whether a packet from such an address belongs in the tunnel.
    pub outer_addresses_in_local_subnets: Vec<(IpAddr, IpNet)>,
    /// The host's global addresses that are not on an uplink.
    pub internal_addresses: BTreeSet<IpAddr>,
    /// The default routers that lie inside a full tunnel. The host may ping them and renew its lease with them.
    pub uplink_routers: BTreeSet<IpAddr>,
    /// The trusted interfaces that have a LAN or a bypassed network.
    pub trusted_interfaces: BTreeSet<String>,
    /// Where decrypted packets may be forwarded.
    pub delivery: DeliveryPolicy,
}

/// What happens to the traffic of one prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrefixPolicy {
    /// How the traffic is routed and filtered.
    pub kind: PrefixKind,
    /// Whether a tunnel that has this prefix, or the one that it bypasses, has `guard = true`.
    pub is_guarded: bool,
    /// Whether a route to a route-based interface, and not the config, supplied the prefix.
    pub is_learned: bool,
    /// The index in the plan of the tunnel that sends to the prefix, or that the prefix bypasses.
    pub tunnel_index: usize,
    /// The route's preferred source, which makes the host's own packets match the tunnel's selectors.
    pub source: Option<IpAddr>,
}

/// How the traffic of a prefix is routed and filtered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrefixKind {
    /// A remote subnet on the shared interface, which never appears outside the tunnel.
    SplitTunnel,
    /// A remote subnet on the shared interface that is default-like or contains an outer address of the host. The
    /// administrator may be inside it, so the host still accepts and answers connections outside the tunnel.
    FullTunnel,
    /// The IP version that a full tunnel does not carry. It has the guards of a full tunnel, and no route.
    Blocked,
    /// As `SplitTunnel`, but the operator's routes lead to the interface of a route-based tunnel.
    RouteBased,
    /// As `FullTunnel`, for a route-based tunnel.
    RouteBasedFull,
    /// A prefix inside one of the others that stays outside the tunnel.
    Bypass(Bypass),
}

/// Why a prefix stays outside the tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bypass {
    /// It is in `exclude`.
    Excluded,
    /// It is in `local_subnets`.
    Local,
    /// It is attached to the trusted link with this index.
    Attached(u32),
    /// A trusted link reaches it through a gateway, or several trusted links are attached to it.
    Internal,
    /// No router forwards it.
    LinkScope,
}

impl PrefixKind {
    /// Whether sprat routes the prefix to the shared interface.
    pub fn uses_shared_interface(self) -> bool {
        matches!(self, Self::SplitTunnel | Self::FullTunnel)
    }

    /// Whether the operator routes the prefix to a route-based interface.
    pub fn is_route_based(self) -> bool {
        matches!(self, Self::RouteBased | Self::RouteBasedFull)
    }

    /// Whether the host accepts and answers connections from the prefix outside the tunnel.
    pub fn admits_administrator(self) -> bool {
        matches!(self, Self::FullTunnel | Self::Blocked | Self::RouteBasedFull)
    }

    /// Whether the prefix stays outside the tunnel.
    pub fn is_bypass(self) -> bool {
        matches!(self, Self::Bypass(_))
    }
}

struct LayoutBuilder<'a> {
    plan: &'a GuardPlan,
    topology: &'a Topology,
    snapshot: &'a NetworkSnapshot,
    /// The host's addresses on uplinks, each with its network and its link's name.
    outer_addresses: Vec<(IpAddr, IpNet, &'a str)>,
    layout: Layout,
}

impl Layout {
    /// `topology` must have observed `snapshot`.
    pub fn new(plan: &GuardPlan, topology: &Topology, snapshot: &NetworkSnapshot) -> Self {
        let mut builder =
            LayoutBuilder { plan, topology, snapshot, outer_addresses: Vec::new(), layout: Self::default() };
        builder.classify_addresses();
        builder.add_remote_subnets();
        builder.add_learned_prefixes();
        builder.block_other_ip_version();
        builder.add_configured_bypasses();
        builder.add_network_bypasses();
        builder.find_outer_addresses_in_local_subnets();
        builder.find_uplink_routers();
        builder.add_delivery_policy();
        builder.layout
    }

    /// Returns the policy of the longest prefix that contains `address`.
    pub fn lookup_address(&self, address: IpAddr) -> Option<&PrefixPolicy> {
        self.prefixes.get_lpm(&address.into()).map(|(_, policy)| policy)
    }

    /// Returns the prefixes that have guards.
    pub fn list_guarded(&self) -> impl Iterator<Item = (IpNet, &PrefixPolicy)> {
        self.prefixes.iter().filter(|(_, policy)| policy.is_guarded && !policy.kind.is_bypass())
    }
}

impl LayoutBuilder<'_> {
    /// Until an uplink has been identified, any link may be the one.
    fn can_bypass_tunnel(&self, name: &str) -> bool {
        let is_configured = self.plan.trusted_interfaces.iter().any(|trusted| trusted == name);
        is_configured || (!self.topology.uplinks.is_empty() && !self.topology.uplinks.contains(name))
    }

    fn classify_addresses(&mut self) {
        for found in self.snapshot.addresses.iter().filter(|found| found.is_global) {
            let address = found.address.addr();
            let is_local = self.plan.local_subnets.get_lpm(&address.into()).is_some();
            match self.snapshot.get_external_link(found.link).map(|link| link.name.as_str()) {
                Some(name)
                    if self.topology.uplinks.contains(name) || (self.topology.uplinks.is_empty() && !is_local) =>
                {
                    self.outer_addresses.push((address, found.network, name));
                }
                _ => _ = self.layout.internal_addresses.insert(address),
            }
        }
    }

    fn choose_kind(&self, tunnel: &AddressPolicy, prefix: &IpNet) -> PrefixKind {
        let is_full =
            is_default_like_prefix(prefix) || self.outer_addresses.iter().any(|(address, ..)| prefix.contains(address));
        match (tunnel.interface.is_some(), is_full) {
            (false, false) => PrefixKind::SplitTunnel,
            (false, true) => PrefixKind::FullTunnel,
            (true, false) => PrefixKind::RouteBased,
            (true, true) => PrefixKind::RouteBasedFull,
        }
    }

    fn add_remote_subnets(&mut self) {
        let source_ranks = self.rank_source_addresses();
        for (tunnel_index, tunnel) in self.plan.tunnels.iter().enumerate() {
            for subnet in &tunnel.remote_subnets {
                let kind = self.choose_kind(tunnel, subnet);
                // These selectors say nothing about what the operator will route to the interface.
                if kind.is_route_based() && (is_default_like_prefix(subnet) || tunnel.local_subnets.contains(subnet)) {
                    continue;
                }
                if kind == PrefixKind::FullTunnel {
                    let has_same_version = |local: &&IpNet| local.addr().is_ipv4() == subnet.addr().is_ipv4();
                    self.layout.full_tunnel_local_subnets.extend(tunnel.local_subnets.iter().filter(has_same_version));
                }
                // Of tunnels that share a subnet, the first sends, and any can have it guarded.
                let source = choose_source(tunnel, subnet, &source_ranks);
                let policy = PrefixPolicy { kind, is_guarded: false, is_learned: false, tunnel_index, source };
                self.layout.prefixes.entry(*subnet).or_insert(policy).is_guarded |= tunnel.guarding.is_on;
            }
        }
        self.layout.full_tunnel_local_subnets = IpNet::aggregate(&self.layout.full_tunnel_local_subnets);
    }

    /// Ranks the usable addresses in the kernel's order, with those on uplinks last.
    fn rank_source_addresses(&self) -> BTreeMap<IpAddr, (bool, usize)> {
        let shared_link = self.snapshot.find_link(&self.plan.interface).map(|link| link.index);
        let usable =
            self.snapshot.addresses.iter().filter(|found| !found.is_tentative || Some(found.link) == shared_link);
        let mut ranks = BTreeMap::new();
        for (index, address) in usable.map(|found| found.address.addr()).enumerate() {
            ranks.entry(address).or_insert((!self.layout.internal_addresses.contains(&address), index));
        }
        ranks
    }

    fn add_learned_prefixes(&mut self) {
        let excluded: JointPrefixSet<IpNet> =
            self.plan.tunnels.iter().flat_map(|tunnel| tunnel.guarding.exclude.iter().copied()).collect();
        for (tunnel_index, tunnel) in self.plan.tunnels.iter().enumerate() {
            let learned = tunnel.interface.as_ref().and_then(|name| self.topology.learned_prefixes.get(name));
            for prefix in learned.into_iter().flatten() {
                let is_configured = self.layout.prefixes.get_lpm(prefix).is_some_and(|(_, policy)| match policy.kind {
                    kind if kind.is_route_based() => policy.is_guarded && !policy.is_learned,
                    _ => excluded.get_lpm(prefix).is_none(),
                });
                let is_exempt = tunnel.guarding.exclude.iter().any(|subnet| subnet.contains(prefix))
                    || (!is_default_like_prefix(prefix) && tunnel.local_subnets.contains(prefix));
                if !is_configured && !is_exempt {
                    let kind = self.choose_kind(tunnel, prefix);
                    let policy = PrefixPolicy { kind, is_guarded: true, is_learned: true, tunnel_index, source: None };
                    self.layout.prefixes.entry(*prefix).or_insert(policy).is_guarded = true;
                }
            }
        }
    }

    /// A dual-stack client would otherwise reach the same destinations outside the tunnel.
    fn block_other_ip_version(&mut self) {
        let full_tunnels: Vec<_> =
            self.layout.list_guarded().filter(|(_, policy)| policy.kind == PrefixKind::FullTunnel).collect();
        let covered = IpNet::aggregate(&full_tunnels.iter().map(|(prefix, _)| *prefix).collect());
        let tunnel_index = full_tunnels.first().map_or(0, |(_, policy)| policy.tunnel_index);
        let kind = PrefixKind::Blocked;
        for is_ipv4 in [true, false] {
            if covered.contains(&get_default_prefix(is_ipv4)) && !covered.contains(&get_default_prefix(!is_ipv4)) {
                let policy = PrefixPolicy { kind, is_guarded: true, is_learned: false, tunnel_index, source: None };
                self.layout.prefixes.entry(get_default_prefix(!is_ipv4)).or_insert(policy);
            }
        }
    }

    fn add_configured_bypasses(&mut self) {
        let plan = self.plan;
        for is_route_based in [false, true] {
            let tunnels =
                plan.tunnels.iter().enumerate().filter(|(_, tunnel)| tunnel.interface.is_some() == is_route_based);
            // A route-based tunnel's settings do not change the routes of the shared interface.
            let can_override = |enclosing: &PrefixPolicy| !is_route_based || enclosing.kind.is_route_based();
            let selectors =
                tunnels.clone().map(|(index, tunnel)| (index, &tunnel.local_subnets[..], &tunnel.remote_subnets[..]));
            for subnet in Spd::new(selectors).bypass_prefixes() {
                self.override_prefix(*subnet, PrefixKind::Bypass(Bypass::Local), |enclosing, is_equal| {
                    can_override(enclosing) && (!is_equal || !is_route_based)
                });
            }
            for subnet in tunnels.flat_map(|(_, tunnel)| &tunnel.guarding.exclude) {
                self.override_prefix(*subnet, PrefixKind::Bypass(Bypass::Excluded), |enclosing, is_equal| {
                    can_override(enclosing) && (!is_equal || enclosing.kind == PrefixKind::Blocked)
                });
            }
        }
        for prefix in LINK_SCOPE {
            self.override_prefix(prefix, PrefixKind::Bypass(Bypass::LinkScope), |_, is_equal| !is_equal);
        }
    }

    /// Nothing here comes from an uplink, whose network could otherwise exempt any address from the tunnel.
    fn add_network_bypasses(&mut self) {
        let (plan, snapshot) = (self.plan, self.snapshot);
        let route_based: BTreeSet<_> = plan.list_route_based_interfaces().collect();
        for route in snapshot.routes.iter().filter(|route| route.table == MAIN_TABLE && is_routable(&route.subnet)) {
            if let Target::Link { index, .. } = route.target
                && route_based.contains(snapshot.get_link_name(index))
            {
                self.override_prefix(route.subnet, PrefixKind::RouteBased, |enclosing, is_equal| {
                    !is_equal && !enclosing.kind.is_route_based()
                });
            }
        }

        let mut attached = HashMap::<IpNet, BTreeMap<u32, (IpAddr, &String)>>::new();
        for (found, link) in snapshot.list_attached_networks() {
            if link.is_up && self.can_bypass_tunnel(&link.name) {
                attached
                    .entry(found.network)
                    .or_default()
                    .entry(link.index)
                    .or_insert((found.address.addr(), &link.name));
            }
        }
        // The longest first, so that a network inside another one gets a route of its own.
        let mut attached = Vec::from_iter(attached);
        attached.sort_by_key(|(network, _)| std::cmp::Reverse(network.prefix_len()));
        for (network, links) in attached {
            let only_link = links.first_key_value().filter(|_| links.len() == 1);
            let bypass = only_link.map_or(Bypass::Internal, |(index, _)| Bypass::Attached(*index));
            // A tunnel on the shared interface overrides an attached network that it names exactly. sprat installs no
            // such route for a route-based tunnel.
            let filter = |enclosing: &PrefixPolicy, is_equal: bool| !is_equal || enclosing.kind.is_route_based();
            if let Some(policy) = self.override_prefix(network, PrefixKind::Bypass(bypass), filter) {
                // The kernel deletes an IPv4 route together with its preferred source.
                policy.source = only_link.map(|(_, (address, _))| *address).filter(IpAddr::is_ipv4);
                self.layout.trusted_interfaces.extend(links.values().map(|(_, name)| (*name).clone()));
            }
        }

        // A learned prefix is only a route, so a longer route on a trusted link overrides it.
        for (network, names) in &self.topology.lan_networks {
            if names.iter().any(|name| name != LOOPBACK && self.can_bypass_tunnel(name)) {
                let filter = |enclosing: &PrefixPolicy, is_equal: bool| enclosing.is_learned && !is_equal;
                self.override_prefix(*network, PrefixKind::Bypass(Bypass::Internal), filter);
            }
        }
    }

    /// Gives `prefix` another kind if it lies in a remote prefix that `filter` accepts. The filter's second argument
    /// says whether the two prefixes are equal.
    fn override_prefix(
        &mut self,
        prefix: IpNet,
        kind: PrefixKind,
        filter: impl Fn(&PrefixPolicy, bool) -> bool,
    ) -> Option<&mut PrefixPolicy> {
        let (covering, &enclosing) = self.layout.prefixes.get_lpm(&prefix)?;
        if enclosing.kind.is_bypass() || !filter(&enclosing, covering == prefix) {
            return None;
        }
        self.layout.prefixes.insert(prefix, PrefixPolicy { kind, source: None, ..enclosing });
        self.layout.prefixes.get_mut(&prefix)
    }

    fn find_outer_addresses_in_local_subnets(&mut self) {
        for &(address, network, uplink) in &self.outer_addresses {
            // A lease from another interface's LAN must not open that LAN's addresses to the uplink.
            let belongs_elsewhere = self.topology.lan_networks.iter().any(|(lan, names)| {
                lan.contains(&address) && !names.contains(uplink) && self.topology.uplinks.contains(uplink)
            });
            if !belongs_elsewhere && self.layout.full_tunnel_local_subnets.iter().any(|local| local.contains(&address))
            {
                self.layout.outer_addresses_in_local_subnets.push((address, network));
            }
        }
    }

    fn find_uplink_routers(&mut self) {
        for route in self.snapshot.routes.iter().filter(|route| route.subnet.prefix_len() == 0) {
            if let Target::Gateway { address: Some(router), .. } = route.target
                && self.outer_addresses.iter().any(|(_, network, _)| network.contains(&router))
                && self.layout.lookup_address(router).is_some_and(|policy| policy.kind.admits_administrator())
            {
                self.layout.uplink_routers.insert(router);
            }
        }
    }

    fn add_delivery_policy(&mut self) {
        self.layout.delivery = build_delivery_policy(self.plan, self.topology, self.snapshot);
        let names = self.topology.lan_networks.values().flatten().chain(&self.plan.trusted_interfaces);
        let trusted = names.filter(|name| *name != LOOPBACK && self.topology.is_trusted(self.plan, name));
        self.layout.trusted_interfaces.extend(trusted.cloned());
    }
}

/// Returns `tunnel_address`, or else the best ranked of the host's addresses in `local_subnets`.
fn choose_source(tunnel: &AddressPolicy, remote: &IpNet, ranks: &BTreeMap<IpAddr, (bool, usize)>) -> Option<IpAddr> {
    let is_usable = |address: &IpAddr| {
        let is_link_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        address.is_ipv4() == remote.addr().is_ipv4() && !address.is_loopback() && !is_link_local
    };
    let configured = tunnel.tunnel_addresses.iter().find(|address| is_usable(address) && ranks.contains_key(address));
    let local = tunnel.local_subnets.iter().flat_map(|subnet| ranks.range(subnet.network()..=subnet.broadcast()));
    let find_best = || local.filter(|(address, _)| is_usable(address)).min_by_key(|(_, rank)| **rank);
    configured.or_else(|| find_best().map(|(address, _)| address)).copied()
}
