//! Checks forwarding, reverse-path filtering, routes and guards.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use sprat_config::{AddressPolicy, Remote};
use sprat_netlink::rtnl::Address;
use sprat_privsep::guard::snapshot::{has_strict_reverse_path, ignores_marks, read_sysctl};
use sprat_privsep::guard::warnings::{self, truncate_lines};
use sprat_privsep::guard::{self, PrefixKind};

use super::HostSnapshot;
use super::finding::{Finding, Level, default_to_ok};
use crate::commands::capabilities::has_net_admin;
use crate::commands::guards::HostPreview;

pub fn check_forwarding(system: &HostSnapshot) -> Vec<Finding> {
    const CHECK: &str = "forwarding";
    let local_subnets: BTreeSet<_> = system.host.plan.tunnels.iter().flat_map(|tunnel| &tunnel.local_subnets).collect();
    let lans: BTreeSet<_> = local_subnets
        .iter()
        .filter_map(|local| Some((local.addr().is_ipv4(), system.find_lan_host(local)?.1)))
        .collect();
    let mut findings = Vec::new();
    for (is_ipv4, setting) in [(true, "ipv4/ip_forward"), (false, "ipv6/conf/all/forwarding")] {
        let mut links = lans.iter().filter(|(version, _)| *version == is_ipv4).map(|(_, link)| *link);
        let make_problem =
            |link, cause| Finding::problem(CHECK, format!("{cause}, so hosts on {link} cannot use the tunnel"));
        let name = format!("net.{}", setting.replace('/', "."));
        if read_sysctl(setting) != Some(1) {
            findings.extend(links.next().map(|link| make_problem(link, format!("{name} is 0")).with_sysctl(&name, 1)));
            if is_ipv4 && system.host.plan.tunnels.is_empty() {
                findings.push(
                    Finding::note(CHECK, format!("{name} is 0, so only this host can use a tunnel"))
                        .with_sysctl(&name, 1),
                );
            }
            continue;
        }
        // IPv4 also has a forwarding setting for each interface.
        for link in links.filter(|link| is_ipv4 && read_sysctl(&format!("ipv4/conf/{link}/forwarding")) == Some(0)) {
            findings.push(
                make_problem(link, "forwarding is off for one link".into())
                    .with_sysctl(&format_link_sysctl(link, "forwarding"), 1),
            );
        }
    }
    default_to_ok(findings, CHECK, if lans.is_empty() { "no local subnet has other hosts" } else { "on" })
}

pub fn check_reverse_path(system: &HostSnapshot) -> Vec<Finding> {
    const CHECK: &str = "rp_filter";
    let HostPreview { plan, layout, snapshot, .. } = &system.host;
    let suggest_loose_mode = |link: &str, dropped_traffic: String| {
        Finding::problem(CHECK, format!("it is strict on {link}, which drops {dropped_traffic}"))
            .with_sysctl(&format_link_sysctl(link, "rp_filter"), 2)
    };
    let mut findings = Vec::new();
    let is_marking =
        !snapshot.has_daemon() || !has_net_admin() || guard::read_installed_status().is_ok_and(|status| status.filter);
    for tunnel in &plan.tunnels {
        let Remote::Address(peer @ IpAddr::V4(_)) = tunnel.remote else { continue };
        let Some(policy) = layout
            .lookup_address(peer)
            .filter(|policy| matches!(policy.kind, PrefixKind::SplitTunnel | PrefixKind::FullTunnel))
        else {
            continue;
        };
        let Some(link) = system.find_route_link(peer).filter(|link| has_strict_reverse_path(link)) else { continue };
        let is_unmarked = !policy.is_guarded || !is_marking || snapshot.has_daemon() && ignores_marks(link);
        let needs_mark = policy.kind == PrefixKind::SplitTunnel || !layout.outer_addresses_in_local_subnets.is_empty();
        // ARP cannot be marked, and only a full tunnel has a rule that exempts it.
        let is_attached = policy.kind == PrefixKind::SplitTunnel
            && snapshot.list_attached_networks().any(|(entry, _)| entry.network.contains(&peer));
        if needs_mark && (is_unmarked || is_attached) {
            findings
                .push(suggest_loose_mode(link, format!("what {peer} sends, since that address is in remote_subnets")));
        }
    }
    if plan.list_route_based_interfaces().count() > 1 {
        let is_strict =
            |link: &&str| has_strict_reverse_path(if snapshot.find_link(link).is_some() { link } else { "default" });
        let strict = plan.list_route_based_interfaces().filter(is_strict);
        findings.extend(strict.map(|link| {
            suggest_loose_mode(link, "what the peer sends there while our route is another tunnel".into())
        }));
    }
    findings.truncate(warnings::MAX_LINES);
    default_to_ok(findings, CHECK, "it drops none of the tunnels' traffic")
}

pub fn check_routes(system: &HostSnapshot) -> Vec<Finding> {
    const CHECK: &str = "routes";
    let unreachable = system.host.plan.tunnels.iter().filter_map(|tunnel| match tunnel.remote {
        Remote::Address(peer) if system.find_route_link(peer).is_none() => Some(format!(
            "the main table has no route to {peer}, the peer of tunnel {}; add a default route",
            tunnel.name
        )),
        _ => None,
    });
    let problems =
        truncate_lines(unreachable).into_iter().map(|line| Finding::from_message(Level::Problem, CHECK, &line));
    let warnings = system.host.list_warnings();
    let notes = warnings.iter().map(|line| Finding::from_message(Level::Note, CHECK, line));
    default_to_ok(problems.chain(notes).collect(), CHECK, "no remote subnet overlaps the host's networks")
}

pub fn check_kernel_support(system: &HostSnapshot) -> Vec<Finding> {
    const CHECK: &str = "kernel";
    // A running daemon has passed this check, and owns the table. Without `CAP_NET_ADMIN`, nftables cannot be tested.
    if system.host.snapshot.has_daemon() || !has_net_admin() {
        return Vec::new();
    }
    vec![match sprat_privsep::runtime::block_on(guard::offline::check_kernel(&system.host.plan)) {
        Ok(()) => Finding::ok(CHECK, "it has the features that the guards need"),
        Err(error) => Finding::from_message(Level::Problem, CHECK, &format!("{error:#}")),
    }]
}

pub fn check_guards(system: &HostSnapshot) -> Vec<Finding> {
    const CHECK: &str = "guards";
    let installed = guard::read_installed_status().unwrap_or_default();
    let (is_any_installed, is_running) = (installed.routes || installed.filter, system.host.snapshot.has_daemon());
    let is_any_required = system.host.layout.list_guarded().next().is_some();
    vec![match () {
        () if is_any_installed && !is_running => {
            Finding::note(CHECK, "sprat is not running, and its guards block the remote subnets")
                .with_fix("start sprat, or remove them with `sprat clear`")
        }
        () if !has_net_admin() => Finding::note(CHECK, "nftables cannot be read").with_fix("run as root"),
        () if is_any_installed && !installed.filter => Finding::problem(CHECK, installed.describe_protection())
            .with_fix("see the daemon's log for why it cannot restore the nftables table"),
        () if is_any_installed => Finding::ok(CHECK, installed.describe_protection()),
        () if is_any_required => {
            Finding::note(CHECK, "none are installed yet, so traffic for the remote subnets leaves unencrypted")
                .with_fix("start sprat, or run `sprat guard --config FILE`")
        }
        () => Finding::ok(CHECK, "no tunnel requires any"),
    }]
}

impl HostSnapshot {
    /// Returns the interface of the main table's route to `address`, which the daemon's own packets use.
    pub(super) fn find_route_link(&self, address: IpAddr) -> Option<&str> {
        let routes = self.host.snapshot.list_main_routes().filter(|(subnet, _)| subnet.contains(&address));
        routes.max_by_key(|(subnet, ..)| subnet.prefix_len()).map(|(_, link)| self.host.snapshot.get_link_name(link))
    }

    pub(super) fn list_outer_addresses(&self) -> impl Iterator<Item = &Address> {
        let external = self.host.snapshot.list_external_addresses();
        external.filter(|(_, link)| self.host.topology.uplinks.contains(&link.name)).map(|(address, _)| address)
    }

    pub(super) fn list_uplinks(&self) -> BTreeSet<&str> {
        let defaults = self.list_outer_addresses().map(|entry| self.host.snapshot.get_link_name(entry.link));
        let peers = self
            .host
            .plan
            .tunnels
            .iter()
            .filter_map(AddressPolicy::get_peer_address)
            .filter_map(|peer| self.find_route_link(peer));
        defaults.chain(peers).collect()
    }

    /// Returns an address that another host in `local` could have, and the interface that leads to it.
    pub(super) fn find_lan_host(&self, local: &IpNet) -> Option<(IpAddr, &str)> {
        let is_host_address =
            |address: &IpAddr| self.host.snapshot.addresses.iter().any(|entry| entry.address.addr() == *address);
        let is_lan = |link| {
            self.host.snapshot.get_link_name(link) != "lo"
                && !self.host.snapshot.list_tunnel_links().any(|tunnel_link| tunnel_link.index == link)
        };
        self.host.snapshot.list_main_routes().find_map(|(subnet, link)| {
            let shared = if local.contains(&subnet) { subnet } else { *local };
            let is_suitable = subnet.prefix_len() > 0 && subnet.contains(&shared) && is_lan(link);
            let host = list_host_addresses(shared).find(|host| is_suitable && !is_host_address(host))?;
            let is_link_local = matches!(host, IpAddr::V6(host) if host.is_unicast_link_local());
            (!is_link_local).then(|| (host, self.host.snapshot.get_link_name(link)))
        })
    }
}

/// Returns up to 16 host addresses of `subnet`.
pub fn list_host_addresses(subnet: IpNet) -> impl Iterator<Item = IpAddr> {
    let has_host_range = subnet.prefix_len() + 1 < subnet.max_prefix_len();
    subnet.hosts().filter(move |host| !has_host_range || *host != subnet.network()).take(16)
}

/// Returns the sysctl name with slashes as separators, because an interface name may contain a dot.
fn format_link_sysctl(link: &str, setting: &str) -> String {
    format!("net/ipv4/conf/{link}/{setting}")
}
