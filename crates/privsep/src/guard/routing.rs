//! The routes into the shared interface, the unreachable routes behind every tunnel, and the rules that select them.
//!
//! The routes are in tables of their own, which the daemon's sockets skip by their mark. So a remote subnet may contain
//! the peer's outer address, or the whole Internet, without a routing loop.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use sprat_netlink::rtnl::{
    Action, MAIN_TABLE, Netlink, Route, Rule, Selector, Target, delete_routes, list_routes, replace_routes,
};

use super::MARK;
use super::layout::{Bypass, Layout, PrefixKind, PrefixPolicy};
use super::prefixes::get_default_prefix;
use super::tables::{
    FULL_GUARD_TABLE, FULL_TABLE, RELEASE_TABLE, ROUTE_BASED_FULL_TABLE, ROUTE_BASED_TABLE, SPLIT_TABLE, TABLES,
};

/// The interface group of route-based interfaces. The rules need only that it is not the default group.
pub const ROUTE_BASED_GROUP: u32 = MARK;
const ROUTE_METRIC: u32 = 1;
const GUARD_METRIC: u32 = 2;

/// The priority of each rule.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Priority {
    Split = MARK,
    /// The daemon's own packets skip the full tunnels.
    SkipMarked,
    /// An outer address in `local_subnets` skips the unreachable routes, because a packet needs a route before
    /// nftables can mark it as a reply to the administrator.
    OuterInLocal,
    SkipOuterInLocal,
    Inner,
    /// No tunnel carries the host's other addresses, so replies from them use the main table.
    SkipOuter,
    Full,
    FullGuard,
    End,
    /// These follow the operator's rules and precede the main table's. The first accepts a route of the main table if
    /// it leads to a route-based interface, and the others reject what remains of a guarded prefix.
    RouteBased = 32760,
    RouteBasedGuard,
    RouteBasedSkipMarked,
    RouteBasedInternal,
    RouteBasedSkipOuter,
    RouteBasedFullGuard,
}

/// What the kernel supports for one IP version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RoutingSupport {
    /// Routing rules and multiple tables.
    PolicyRouting,
    /// Only the main table, which suffices for a tunnel with `guard = false`.
    MainTableOnly,
    /// The kernel lacks the IP version, so no traffic of it exists.
    Absent,
}

/// A desired set of routes and rules.
#[derive(Default)]
pub struct Routing {
    routes: Vec<Route>,
    rules: Vec<Rule>,
}

impl Routing {
    /// With no `shared_link` index, the result has only the guards.
    pub fn new(layout: &Layout, shared_link: Option<u32>, get_support: impl Fn(bool) -> RoutingSupport) -> Self {
        let mut routing = Self::default();
        for (prefix, policy) in layout.prefixes.iter() {
            // With global scope, the kernel does not resolve a new route's gateway to the tunnel.
            let to_tunnel = shared_link.filter(|_| policy.kind.uses_shared_interface());
            let to_tunnel = to_tunnel.map(|index| Target::Link { index, source: policy.source, has_link_scope: false });
            match get_support(prefix.addr().is_ipv4()) {
                RoutingSupport::PolicyRouting => routing.add_prefix(layout, prefix, policy, to_tunnel),
                RoutingSupport::MainTableOnly => {
                    routing.routes.extend(to_tunnel.map(|target| Route::new(MAIN_TABLE, prefix, MARK, target)));
                }
                RoutingSupport::Absent => {}
            }
        }
        // A bypass must exist before the route that it overrides.
        routing.routes.sort_by_key(|route| std::cmp::Reverse(route.subnet.prefix_len()));
        for is_ipv4 in [true, false] {
            routing.add_shared_rules(layout, is_ipv4);
            routing.add_route_based_rules(layout, is_ipv4);
        }
        routing
    }

    /// Makes the kernel's routes and rules equal these. Everything new is added before anything old is deleted.
    /// `installed` is the result of [`list_installed_routes`], and `previous` the last value that was installed.
    pub async fn install(&self, netlink: &Netlink, installed: &[Route], previous: &Self) -> Result<()> {
        let present: HashSet<_> = installed.iter().collect();
        let missing: Vec<_> = self.routes.iter().filter(|route| !present.contains(route)).copied().collect();
        let added = replace_routes(&missing).context("cannot add a route");

        let mut present_rules = Vec::new();
        for is_ipv4 in [true, false] {
            let rules = netlink.list_rules(is_ipv4).await.context("cannot list the routing rules")?;
            present_rules.extend(rules.into_iter().flatten().filter(is_own_rule));
        }
        for rule in self.rules.iter().filter(|rule| !present_rules.contains(rule)) {
            netlink.add_rule(*rule).await.context("cannot add a routing rule")?;
        }
        for rule in present_rules.iter().rev().filter(|rule| !self.rules.contains(rule)) {
            netlink.delete_rule(*rule).await.context("cannot remove a routing rule")?;
        }

        let get_key = |route: &Route| (route.table, route.subnet, route.metric);
        let desired: HashSet<_> = self.routes.iter().map(get_key).collect();
        let in_main_table = previous.routes.iter().filter(|route| route.table == MAIN_TABLE);
        let old = installed.iter().chain(in_main_table).filter(|route| !desired.contains(&get_key(route)));
        let mut old: Vec<_> = old.copied().collect();
        old.sort_by_key(|route| route.subnet.prefix_len());
        added.and(delete_routes(&old).context("cannot remove a route"))
    }

    /// Whether any route is an unreachable route.
    pub fn has_guards(&self) -> bool {
        self.routes.iter().any(is_guard)
    }

    fn add_prefix(&mut self, layout: &Layout, prefix: IpNet, policy: &PrefixPolicy, to_tunnel: Option<Target>) {
        let mut add = |table, metric, target| self.routes.push(Route::new(table, prefix, metric, target));
        let own_tables = get_tables(policy.kind);
        if let Some([route_table, guard_table]) = own_tables {
            if let Some(target) = to_tunnel {
                add(route_table, ROUTE_METRIC, target);
            }
            if policy.is_guarded {
                add(guard_table, GUARD_METRIC, Target::Unreachable);
            }
        }
        if policy.kind.uses_shared_interface() {
            return;
        }
        // The prefix must not match the routes of the shorter ones that contain it.
        let covering = layout.prefixes.cover(&prefix).filter(|(shorter, _)| *shorter != prefix);
        let is_overridden = |enclosing: &PrefixPolicy| {
            !(policy.kind.is_route_based() && policy.is_guarded && enclosing.kind.is_route_based())
        };
        let tables = covering
            .filter(|(_, enclosing)| is_overridden(enclosing))
            .filter_map(|(_, enclosing)| get_tables(enclosing.kind));
        let target = match policy.kind {
            // Unlike a throw route, this one disappears with the link, and the prefix does not take the default route.
            PrefixKind::Bypass(Bypass::Attached(index)) if policy.is_guarded => {
                Target::Link { index, source: policy.source, has_link_scope: prefix.addr().is_ipv4() }
            }
            _ => Target::Throw,
        };
        for table in tables.flatten().collect::<BTreeSet<_>>() {
            add(table, ROUTE_METRIC, target);
        }
    }

    fn is_table_used(&self, table: u32, is_ipv4: bool) -> bool {
        let routes =
            self.routes.iter().filter(|route| route.table == table && route.subnet.addr().is_ipv4() == is_ipv4);
        routes.into_iter().any(|route| route.target != Target::Throw)
    }

    /// A rule's `goto` target comes before it, and an exception before the rule that it overrides.
    fn add_shared_rules(&mut self, layout: &Layout, is_ipv4: bool) {
        let has_split = self.is_table_used(SPLIT_TABLE, is_ipv4);
        let has_full = self.is_table_used(FULL_TABLE, is_ipv4) || self.is_table_used(FULL_GUARD_TABLE, is_ipv4);
        let mut add = |priority: Priority, selector, action| {
            self.rules.push(Rule { is_ipv4, priority: priority as u32, selector, action });
        };
        if has_split {
            add(Priority::Split, Selector::NotMarked(MARK), Action::Lookup(SPLIT_TABLE));
        }
        if !has_full {
            return;
        }
        let skip = Action::GoTo(Priority::End as u32);
        add(Priority::End, Selector::All, Action::Nop);
        add(Priority::SkipMarked, Selector::Marked(MARK), skip);
        for &(address, network) in
            layout.outer_addresses_in_local_subnets.iter().filter(|entry| entry.0.is_ipv4() == is_ipv4)
        {
            // A strict reverse-path filter applies to ARP, which cannot be marked. nftables drops the other packets.
            let covering = layout.prefixes.get_lpm(&network).filter(|(prefix, _)| *prefix != network);
            if is_ipv4 && covering.is_some_and(|(_, policy)| policy.kind == PrefixKind::FullTunnel) {
                add(Priority::SkipMarked, Selector::LocalBetween(address.into(), network), skip);
            }
            add(Priority::OuterInLocal, Selector::LocalFrom(address.into()), Action::Lookup(FULL_TABLE));
            add(Priority::SkipOuterInLocal, Selector::LocalFrom(address.into()), skip);
        }
        for selector in list_router_selectors(layout, is_ipv4) {
            // In IPv6 the selector has no source, so it must follow the rules for the addresses that the tunnel carries.
            add(if is_ipv4 { Priority::SkipMarked } else { Priority::SkipOuter }, selector, skip);
        }
        let inner =
            layout.full_tunnel_local_subnets.iter().copied().filter(|subnet| subnet.addr().is_ipv4() == is_ipv4);
        for subnet in inner.chain(get_unselected_source(is_ipv4)).flat_map(split_default_prefix) {
            add(Priority::Inner, Selector::LocalFrom(subnet), Action::GoTo(Priority::Full as u32));
        }
        for half in split_default_prefix(get_default_prefix(is_ipv4)) {
            add(Priority::SkipOuter, Selector::LocalFrom(half), skip);
        }
        add(Priority::Full, Selector::All, Action::Lookup(FULL_TABLE));
        add(Priority::FullGuard, Selector::All, Action::Lookup(FULL_GUARD_TABLE));
    }

    fn add_route_based_rules(&mut self, layout: &Layout, is_ipv4: bool) {
        let has_split = self.is_table_used(ROUTE_BASED_TABLE, is_ipv4);
        let has_full = self.is_table_used(ROUTE_BASED_FULL_TABLE, is_ipv4);
        let mut add = |priority: Priority, selector, action| {
            self.rules.push(Rule { is_ipv4, priority: priority as u32, selector, action });
        };
        if has_split || has_full {
            add(Priority::RouteBased, Selector::All, Action::LookupOutsideDefaultGroup(MAIN_TABLE));
        }
        if has_split {
            add(Priority::RouteBasedGuard, Selector::NotMarked(MARK), Action::Lookup(ROUTE_BASED_TABLE));
        }
        if !has_full {
            return;
        }
        add(Priority::RouteBasedSkipMarked, Selector::Marked(MARK), Action::Lookup(MAIN_TABLE));
        for selector in list_router_selectors(layout, is_ipv4) {
            let priority = if is_ipv4 { Priority::RouteBasedSkipMarked } else { Priority::RouteBasedSkipOuter };
            add(priority, selector, Action::Lookup(MAIN_TABLE));
        }
        let internal = layout.internal_addresses.iter().filter(|address| address.is_ipv4() == is_ipv4);
        for source in internal.copied().map(IpNet::from).chain(get_unselected_source(is_ipv4)) {
            add(Priority::RouteBasedInternal, Selector::LocalFrom(source), Action::Lookup(ROUTE_BASED_FULL_TABLE));
        }
        for half in split_default_prefix(get_default_prefix(is_ipv4)) {
            add(Priority::RouteBasedSkipOuter, Selector::LocalFrom(half), Action::Lookup(MAIN_TABLE));
        }
        add(Priority::RouteBasedFullGuard, Selector::All, Action::Lookup(ROUTE_BASED_FULL_TABLE));
    }
}

/// Returns the routes in sprat's tables. The cost does not depend on the size of other tables.
pub fn list_installed_routes() -> Result<Vec<Route>> {
    let mut routes = Vec::new();
    for table in TABLES {
        routes.extend(list_routes(Some(table)).with_context(|| format!("cannot list the routes of table {table}"))?);
    }
    Ok(routes)
}

/// Whether the route is one of sprat's unreachable routes.
pub fn is_guard(route: &Route) -> bool {
    TABLES.contains(&route.table) && route.target == Target::Unreachable
}

/// Whether the route is a request to release its prefix. Installing any [`Routing`] deletes it.
pub fn is_release_request(route: &Route) -> bool {
    route.table == RELEASE_TABLE
}

/// Returns the route that asks the guards to forget what they remember inside `prefix`.
pub fn make_release_request(prefix: IpNet) -> Route {
    Route::new(RELEASE_TABLE, prefix, ROUTE_METRIC, Target::Throw)
}

/// Returns the table of a prefix's route, and the table of its unreachable route.
fn get_tables(kind: PrefixKind) -> Option<[u32; 2]> {
    match kind {
        PrefixKind::SplitTunnel => Some([SPLIT_TABLE; 2]),
        PrefixKind::FullTunnel | PrefixKind::Blocked => Some([FULL_TABLE, FULL_GUARD_TABLE]),
        PrefixKind::RouteBased => Some([ROUTE_BASED_TABLE; 2]),
        PrefixKind::RouteBasedFull => Some([ROUTE_BASED_FULL_TABLE; 2]),
        PrefixKind::Bypass(_) => None,
    }
}

/// Another program may use the same priorities.
fn is_own_rule(rule: &Rule) -> bool {
    let has_priority = |priority: Priority| rule.priority == priority as u32;
    match (rule.action, rule.selector) {
        (Action::Lookup(MAIN_TABLE), Selector::Marked(MARK) | Selector::LocalBetween(..)) => {
            has_priority(Priority::RouteBasedSkipMarked)
        }
        (Action::Lookup(MAIN_TABLE), Selector::LocalFrom(_) | Selector::LocalTo(_)) => {
            has_priority(Priority::RouteBasedSkipOuter)
        }
        (Action::Lookup(table), _) => TABLES.contains(&table) && rule.priority >= Priority::Split as u32,
        (Action::LookupOutsideDefaultGroup(_), _) => has_priority(Priority::RouteBased),
        (Action::GoTo(target), _) => {
            rule.priority >= Priority::Split as u32 && [Priority::Full as u32, Priority::End as u32].contains(&target)
        }
        (Action::Nop, _) => has_priority(Priority::End),
    }
}

/// Matches the sockets that address an uplink's router before they have selected a source. They get the outer address,
/// from which nftables lets only DHCP and echo requests leave.
fn list_router_selectors(layout: &Layout, is_ipv4: bool) -> impl Iterator<Item = Selector> {
    let routers =
        layout.uplink_routers.iter().filter(move |router| router.is_ipv4() == is_ipv4).copied().map(IpNet::from);
    routers.map(move |router| match get_unselected_source(is_ipv4) {
        Some(source) => Selector::LocalBetween(source, router),
        None => Selector::LocalTo(router),
    })
}

/// The source of an IPv4 socket that has not selected its address. In IPv6, no rule with a source matches such a socket.
fn get_unselected_source(is_ipv4: bool) -> Option<IpNet> {
    is_ipv4.then(|| IpAddr::from([0; 4]).into())
}

/// A rule with a source of length 0 has no source at all, so a default prefix becomes its two halves.
fn split_default_prefix(prefix: IpNet) -> impl Iterator<Item = IpNet> {
    prefix.subnets(prefix.prefix_len().max(1)).into_iter().flatten()
}
