//! Describes how the tunnels relate to the host's own networks, for the log, `status`, `check` and `doctor`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixMap;
use sprat_config::is_default_like_prefix;

use super::layout::{Bypass, Layout, PrefixKind};
use super::plan::GuardPlan;
use super::resolvers::list_name_servers;
use super::snapshot::NetworkSnapshot;
use super::topology::{LOOPBACK, MAX_LAN_NETWORKS, Topology};

/// The maximum number of lines of one kind. A hub may have ten thousand tunnels with the same warning.
pub const MAX_LINES: usize = 32;

/// Returns one line for each prefix, in the order of their addresses.
pub fn describe_routes(plan: &GuardPlan, layout: &Layout, snapshot: &NetworkSnapshot) -> Vec<String> {
    truncate_lines(layout.prefixes.iter().filter_map(|(prefix, policy)| {
        let tunnel = &plan.tunnels[policy.tunnel_index].name;
        let guard = if policy.is_guarded { "guarded" } else { "not guarded" };
        let source = policy.source.map_or(String::new(), |source| format!(" src {source}"));
        let bypass_reason = match policy.kind {
            PrefixKind::SplitTunnel | PrefixKind::FullTunnel => {
                return Some(format!("{prefix} dev {}{source}: tunnel {tunnel}, {guard}", plan.interface));
            }
            PrefixKind::Blocked => return Some(format!("{prefix} unreachable: tunnel {tunnel} does not carry it")),
            PrefixKind::RouteBased | PrefixKind::RouteBasedFull => {
                let origin = if policy.is_learned { ", learned from a route" } else { "" };
                return Some(format!("{prefix} by your routes to a route-based tunnel{origin}, {guard}"));
            }
            PrefixKind::Bypass(Bypass::LinkScope) => return None,
            PrefixKind::Bypass(Bypass::Attached(index)) => {
                format!("it is attached to {}", snapshot.get_link_name(index).escape_debug())
            }
            PrefixKind::Bypass(Bypass::Internal) => "a trusted interface reaches it".into(),
            PrefixKind::Bypass(Bypass::Excluded) => "it is in exclude".into(),
            PrefixKind::Bypass(Bypass::Local) => "it is in local_subnets".into(),
        };
        Some(format!("{prefix} stays outside: {bypass_reason}"))
    }))
}

/// Returns the warnings that the daemon logs and shows in its status.
pub fn list_warnings(
    plan: &GuardPlan,
    topology: &Topology,
    layout: &Layout,
    snapshot: &NetworkSnapshot,
) -> Vec<String> {
    let mut warnings = Vec::from_iter(describe_other_ip_version(layout));
    warnings.extend(truncate_lines(list_overlaps(plan, layout, snapshot)));
    warnings.extend(truncate_lines(list_undeliverable_subnets(plan, topology, layout, snapshot)));
    if topology.is_lan_table_full(plan) {
        warnings.push(format!(
            "the host has had more than {MAX_LAN_NETWORKS} internal networks, and the guards do not record new ones; \
             list the LANs in local_subnets, or forget old ones with `sprat release`"
        ));
    }
    let is_full = layout
        .prefixes
        .iter()
        .any(|(prefix, entry)| entry.kind == PrefixKind::FullTunnel && is_default_like_prefix(&prefix));
    if is_full && plan.has_peer_names() && list_name_servers().iter().all(IpAddr::is_loopback) {
        warnings.push(
            "the host's resolver is local, and its own queries wait for the tunnel, so the peer's name may not resolve; \
             add its upstream servers to `exclude`"
                .into(),
        );
    }
    warnings
}

/// Describes the routes of the main table that a tunnel overrides.
pub fn list_overridden_routes(plan: &GuardPlan, layout: &Layout, snapshot: &NetworkSnapshot) -> Vec<String> {
    let attached: BTreeSet<_> = snapshot.addresses.iter().map(|found| (found.network, found.link)).collect();
    let routes = snapshot.list_main_routes().filter(|route| route.0.prefix_len() > 0 && !attached.contains(route));
    truncate_lines(routes.filter_map(|(subnet, link)| {
        let (remote, policy) =
            layout.prefixes.get_lpm(&subnet).filter(|(_, entry)| entry.kind.uses_shared_interface())?;
        let (link, tunnel) = (snapshot.get_link_name(link).escape_debug(), &plan.tunnels[policy.tunnel_index].name);
        let fix = if remote == subnet { "" } else { "; to keep it, add it to `exclude`" };
        Some(format!("{remote} of tunnel {tunnel} outranks the route to {subnet} on {link}{fix}"))
    }))
}

/// `connection` has the form of `SSH_CONNECTION`: the client's address and port, then the server's.
pub fn describe_ssh_session_at_risk(layout: &Layout, connection: &str) -> Option<String> {
    let addresses: Vec<IpAddr> = connection.split(' ').filter_map(|word| word.parse().ok()).collect();
    let &[client, server] = &addresses[..] else { return None };
    let is_inner = layout.full_tunnel_local_subnets.iter().any(|subnet| subnet.contains(&server))
        && !layout.outer_addresses_in_local_subnets.iter().any(|(address, _)| *address == server);
    let kind = layout.lookup_address(client)?.kind;
    (kind == PrefixKind::SplitTunnel || kind == PrefixKind::FullTunnel && is_inner).then(|| {
        format!(
            "this SSH session comes from {client}, which will be reachable only through the tunnel; \
             unless it already runs there, add that address to `exclude`"
        )
    })
}

/// Returns the first [`MAX_LINES`] lines, and a count of the others.
pub fn truncate_lines(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut shown: Vec<_> = lines.by_ref().take(MAX_LINES).collect();
    shown.extend(Some(lines.count()).filter(|rest| *rest > 0).map(|rest| format!("and {rest} more")));
    shown
}

fn describe_other_ip_version(layout: &Layout) -> Option<String> {
    let (prefix, _) = layout.prefixes.iter().find(|(_, policy)| policy.kind == PrefixKind::Blocked)?;
    let (tunnelled, blocked) = if prefix.addr().is_ipv4() { ("IPv6", "IPv4") } else { ("IPv4", "IPv6") };
    Some(format!(
        "all of {tunnelled} is tunnelled, so {blocked} is blocked outside the tunnel; add {prefix} to remote_subnets \
         to carry it, or to `exclude` to let it leave unencrypted"
    ))
}

fn list_overlaps(plan: &GuardPlan, layout: &Layout, snapshot: &NetworkSnapshot) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for (found, link) in snapshot.list_attached_networks() {
        let (network, link) = (found.network, link.name.escape_debug());
        let mut add = |remote: IpNet, tunnel_index: usize, outcome: &str| {
            let tunnel = &plan.tunnels[tunnel_index].name;
            lines.insert(format!("{remote} of tunnel {tunnel} overlaps {network} on {link}, {outcome}"));
        };
        for (remote, policy) in layout.prefixes.children(&network).filter(|(_, entry)| !entry.kind.is_bypass()) {
            add(remote, policy.tunnel_index, "and the tunnel takes those addresses; renumber one of them");
        }
        // A default-like prefix is expected to contain the host's networks.
        let covering = layout.prefixes.cover(&network).filter(|(shorter, _)| *shorter != network).last();
        let covering = covering.filter(|(remote, entry)| !entry.kind.is_bypass() && !is_default_like_prefix(remote));
        let Some((remote, policy)) = covering else { continue };
        match layout.prefixes.get(&network).map(|policy| policy.kind) {
            Some(PrefixKind::Bypass(Bypass::Attached(_))) => {
                add(remote, policy.tunnel_index, "which stays outside the tunnel; renumber one of them");
            }
            None => add(
                remote,
                policy.tunnel_index,
                "and the tunnel keeps those addresses, since an uplink's network is not trusted; to reach that network \
                 unencrypted, add it to `exclude`",
            ),
            Some(_) => {}
        }
    }
    lines
}

fn list_undeliverable_subnets(
    plan: &GuardPlan,
    topology: &Topology,
    layout: &Layout,
    snapshot: &NetworkSnapshot,
) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for (found, link) in snapshot.list_attached_networks().filter(|(_, link)| !topology.is_trusted(plan, &link.name)) {
        let policy = layout.delivery.get_lpm(&found.network).filter(|(_, uplinks)| !uplinks.contains(&link.name));
        if let Some((subnet, _)) = policy {
            let (network, link) = (found.network, link.name.escape_debug());
            lines.insert(format!(
                "{network} on the uplink {link} lies in the local subnet {subnet}, which is on another interface, so \
                 decrypted packets are not forwarded to it; if the subnet has moved, run `sprat release {subnet}`, and \
                 if it is on both, add {link} to trusted_interfaces"
            ));
        }
    }
    if topology.uplinks.is_empty() {
        return lines;
    }
    let available: BTreeSet<_> =
        snapshot.list_external_addresses().filter(|entry| entry.1.is_up).map(|entry| &entry.1.name).collect();
    let lans: JointPrefixMap<IpNet, _> =
        topology.lan_networks.iter().map(|(network, names)| (*network, names)).collect();
    let own_addresses: BTreeSet<_> = plan.tunnels.iter().flat_map(|tunnel| &tunnel.tunnel_addresses).collect();
    for subnet in topology.list_confined_subnets(plan, snapshot).iter() {
        let names: BTreeSet<_> =
            lans.cover(&subnet).chain(lans.children(&subnet)).flat_map(|(_, names)| *names).collect();
        let is_elsewhere = own_addresses.range(subnet.network()..=subnet.broadcast()).next().is_some()
            || layout.prefixes.get_lpm(&subnet).is_some_and(|(_, policy)| !policy.kind.is_bypass());
        if is_elsewhere || names.iter().any(|name| *name == LOOPBACK || available.contains(name)) {
            continue;
        }
        if let Some(name) = names.first() {
            lines.insert(format!(
                "the local subnet {subnet} was on {}, which is down or has no address, so decrypted packets for it are \
                 dropped; if the subnet has moved behind an uplink, run `sprat release {subnet}`",
                name.escape_debug()
            ));
        } else if plan.trusted_interfaces.is_empty() && plan.local_subnets.contains(&subnet) {
            lines.insert(format!(
                "the host has no route to the local subnet {subnet}, and decrypted packets do not take the default \
                 route, since the subnet may be on another interface; add a route to it"
            ));
        } else if plan.trusted_interfaces.is_empty() {
            lines.insert(
                "no LAN has been seen and an interface is not configured, so decrypted packets for private addresses \
                 do not take the default route; configure that interface, or add a route to the LAN"
                    .into(),
            );
        }
    }
    lines
}
