use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use ipnet::IpNet;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sprat_config::{AddressPolicy, Config};
use sprat_netlink::nftables::Set;
use sprat_netlink::rtnl::{Address, Link, MAIN_TABLE, Route, Target};

use super::layout::Bypass;
use super::topology::MAX_LEARNED_PREFIXES;
use super::*;

const TUNNEL_HEADER: &str =
    "[[tunnel]]\nname = 'a'\nremote = '198.51.100.2'\npsk = 'Qm7vX2kL9pR4tY8wZ3nB6cH1jF5dS0gA'\n";
const SUBNETS: &str = "local_subnets = ['10.1.0.0/24']\nremote_subnets = ['10.2.0.0/16']\n";
const TUNNEL_LINK: u32 = 99;

fn parse_prefixes(list: &str) -> Vec<IpNet> {
    list.split_whitespace().map(|prefix| prefix.parse().unwrap()).collect()
}

fn parse_config(lines: &str) -> anyhow::Result<Config> {
    Config::parse(&format!("{TUNNEL_HEADER}{lines}"), Path::new("sprat.toml"))
}

fn make_tunnel(local: &str, remote: &str) -> AddressPolicy {
    let default = AddressPolicy::from(&parse_config(SUBNETS).unwrap().tunnels[0]);
    AddressPolicy { local_subnets: parse_prefixes(local), remote_subnets: parse_prefixes(remote), ..default }
}

fn make_plan(local: &str, remote: &str) -> GuardPlan {
    GuardPlan::new("sprat0".into(), Vec::new(), vec![make_tunnel(local, remote)])
}

fn make_route_based_plan() -> GuardPlan {
    let tunnel = AddressPolicy { interface: Some("vpn".into()), ..make_tunnel("0.0.0.0/0", "0.0.0.0/0") };
    GuardPlan::new("sprat0".into(), Vec::new(), vec![tunnel])
}

fn make_gateway_route(prefix: &str, index: u32) -> Route {
    Route::new(MAIN_TABLE, prefix.parse().unwrap(), 0, Target::Gateway { index, address: None })
}

/// Each item lists the addresses of one link: `eth1`, which has the default route, then `eth2` and so on.
fn make_snapshot(links: &[&str]) -> NetworkSnapshot {
    let mut snapshot = NetworkSnapshot::default();
    for (index, addresses) in (1..).zip(links) {
        let link = Link { index, name: format!("eth{index}"), is_up: true, can_be_lan: true, ..Link::default() };
        snapshot.links.insert(index, link);
        for address in parse_prefixes(addresses) {
            let (network, is_dynamic, is_tentative, is_global) = (address.trunc(), false, false, true);
            snapshot.addresses.push(Address { link: index, address, network, is_dynamic, is_tentative, is_global });
        }
    }
    let (name, alias) = ("vpn".into(), ROUTE_BASED_ALIAS.into());
    snapshot.links.insert(TUNNEL_LINK, Link { index: TUNNEL_LINK, name, alias, is_tun: true, ..Link::default() });
    snapshot.routes.push(make_gateway_route("0.0.0.0/0", 1));
    snapshot
}

/// Returns the layout after the host has passed through `snapshots`.
fn build_layout(plan: &GuardPlan, snapshots: &[NetworkSnapshot]) -> Layout {
    let mut topology = Topology::default();
    for snapshot in snapshots {
        topology.observe(plan, snapshot);
    }
    Layout::new(plan, &topology, snapshots.last().unwrap())
}

fn get_kind(layout: &Layout, address: &str) -> Option<PrefixKind> {
    layout.lookup_address(address.parse().unwrap()).map(|policy| policy.kind)
}

/// Whether a decrypted packet for `address` may leave by `eth1`.
fn is_delivered_by_uplink(layout: &Layout, address: &str) -> bool {
    let address: IpAddr = address.parse().unwrap();
    layout.delivery.get_lpm(&address.into()).is_none_or(|(_, uplinks)| uplinks.contains("eth1"))
}

#[test]
fn full_tunnel_bypasses_only_trusted_networks_that_it_does_not_name() {
    let plan = make_plan("10.1.0.0/16", "0.0.0.0/0 172.17.0.0/16");
    let layout =
        build_layout(&plan, &[make_snapshot(&["192.0.2.1/24", "10.1.0.1/24", "172.17.0.1/16", "172.18.0.1/16"])]);
    for (address, expected) in [
        ("203.0.113.9", PrefixKind::FullTunnel),
        ("192.0.2.9", PrefixKind::FullTunnel),
        ("172.17.0.9", PrefixKind::SplitTunnel),
        ("172.18.0.9", PrefixKind::Bypass(Bypass::Attached(4))),
        ("10.1.9.9", PrefixKind::Bypass(Bypass::Local)),
        ("255.255.255.255", PrefixKind::Bypass(Bypass::LinkScope)),
        ("2001:db8::1", PrefixKind::Blocked),
        ("fe80::1", PrefixKind::Bypass(Bypass::LinkScope)),
    ] {
        assert_eq!(get_kind(&layout, address), Some(expected), "{address}");
    }
    assert_eq!(layout.lookup_address([203, 0, 113, 9].into()).unwrap().source, Some([10, 1, 0, 1].into()));
    assert!(layout.outer_addresses_in_local_subnets.is_empty());
}

#[test]
fn private_range_is_a_full_tunnel_only_if_it_contains_an_uplink_address() {
    let plan = make_plan("10.1.0.0/24", "10.0.0.0/8");
    let build = |links: &[&str]| build_layout(&plan, &[make_snapshot(links)]);
    assert_eq!(get_kind(&build(&["192.0.2.1/24", "10.1.0.1/24"]), "10.7.0.1"), Some(PrefixKind::SplitTunnel));
    assert_eq!(get_kind(&build(&["10.5.0.1/24", "10.1.0.1/24"]), "10.7.0.1"), Some(PrefixKind::FullTunnel));
    let expected = [(IpAddr::from([10, 1, 0, 1]), "10.1.0.0/24".parse().unwrap())];
    assert_eq!(build(&["10.1.0.1/24"]).outer_addresses_in_local_subnets, expected);
}

#[test]
fn uplink_stays_untrusted_without_its_default_route() {
    let plan = make_plan("10.1.0.0/24", "10.2.0.0/16");
    let without_route = NetworkSnapshot { routes: Vec::new(), ..make_snapshot(&["10.2.5.7/24", "10.1.0.1/24"]) };
    let layout = build_layout(&plan, &[make_snapshot(&["192.0.2.1/24", "10.1.0.1/24"]), without_route]);
    assert_eq!(get_kind(&layout, "10.2.5.9"), Some(PrefixKind::FullTunnel));
}

#[test]
fn no_network_bypasses_the_tunnel_before_an_uplink_is_known() {
    let snapshot = NetworkSnapshot { routes: Vec::new(), ..make_snapshot(&["10.2.5.7/24", "10.1.0.1/24"]) };
    let layout = build_layout(&make_plan("10.1.0.0/24", "10.2.0.0/16"), &[snapshot]);
    assert_eq!(get_kind(&layout, "10.2.5.9"), Some(PrefixKind::FullTunnel));
}

#[test]
fn lease_of_a_lan_address_does_not_open_it_to_the_uplink() {
    let plan = make_plan("10.1.0.0/24", "0.0.0.0/0");
    let layout =
        build_layout(&plan, &[make_snapshot(&["192.0.2.1/24", "10.1.0.1/24"]), make_snapshot(&["10.1.0.1/24", ""])]);
    assert!(layout.outer_addresses_in_local_subnets.is_empty());
    assert!(!is_delivered_by_uplink(&layout, "10.1.0.2"));
}

#[test]
fn decrypted_packets_use_an_uplink_only_if_nothing_else_can_be_the_lan() {
    let cases: [(&str, &[&str], &str, bool); 9] = [
        ("10.1.0.0/24", &["192.0.2.1/24"], "10.1.0.2", true),
        ("10.1.0.0/24", &["192.0.2.1/24", "172.17.0.1/16"], "10.1.0.2", true),
        ("10.1.0.0/24", &["192.0.2.1/24", ""], "10.1.0.2", false),
        ("10.1.0.0/16", &["10.1.0.1/24", ""], "10.1.9.2", true),
        ("10.1.0.0/16", &["10.1.9.1/24", "10.1.0.1/24"], "10.1.9.2", false),
        ("10.1.0.0/24 10.3.0.0/24", &["192.0.2.1/24", "10.1.0.1/24"], "10.3.0.2", false),
        ("10.1.0.0/24 203.0.113.0/24", &["192.0.2.1/24", "10.1.0.1/24"], "203.0.113.2", true),
        ("0.0.0.0/0", &["192.0.2.1/24", ""], "10.1.0.2", false),
        ("0.0.0.0/0", &["192.0.2.1/24", "10.1.0.1/24"], "203.0.113.2", true),
    ];
    for (local, links, address, expected) in cases {
        let layout = build_layout(&make_plan(local, "10.2.0.0/16"), &[make_snapshot(links)]);
        assert_eq!(is_delivered_by_uplink(&layout, address), expected, "{address} in {local} on {links:?}");
    }
}

#[test]
fn lan_that_appears_later_ends_delivery_by_the_uplink() {
    let plan = make_plan("10.1.0.0/24", "10.2.0.0/16");
    let links: [&[&str]; 3] = [&["192.0.2.1/24"], &["192.0.2.1/24", "10.1.0.1/24"], &["192.0.2.1/24"]];
    assert!(!is_delivered_by_uplink(&build_layout(&plan, &links.map(make_snapshot)), "10.1.0.2"));
}

#[test]
fn longer_route_on_a_trusted_link_overrides_a_learned_prefix() {
    let mut snapshot = make_snapshot(&["192.0.2.1/24", "10.1.0.1/24"]);
    let routes = [("10.0.0.0/8", TUNNEL_LINK), ("10.3.0.0/24", 2), ("10.4.0.0/24", 1)];
    snapshot.routes.extend(routes.map(|(prefix, index)| make_gateway_route(prefix, index)));
    let layout = build_layout(&make_route_based_plan(), &[snapshot]);
    assert_eq!(get_kind(&layout, "10.1.0.9"), Some(PrefixKind::Bypass(Bypass::Attached(2))));
    assert_eq!(get_kind(&layout, "10.3.0.9"), Some(PrefixKind::Bypass(Bypass::Internal)));
    assert_eq!(get_kind(&layout, "10.4.0.9"), Some(PrefixKind::RouteBased));
    assert_eq!(get_kind(&layout, "203.0.113.9"), None);
}

#[test]
fn learned_prefixes_are_bounded_and_stay_covered() {
    let (plan, mut topology, mut random) = (make_route_based_plan(), Topology::default(), StdRng::seed_from_u64(7296));
    let mut learned = Vec::new();
    for _ in 0..3 {
        let mut snapshot = make_snapshot(&["192.0.2.1/24"]);
        for _ in 0..MAX_LEARNED_PREFIXES {
            let address = Ipv4Addr::new(random.random_range(11..100), random.random(), random.random(), 0);
            snapshot.routes.push(make_gateway_route(&format!("{address}/24"), TUNNEL_LINK));
            learned.push(IpAddr::from(address));
        }
        topology.observe(&plan, &snapshot);
        assert!(topology.learned_prefixes["vpn"].len() <= MAX_LEARNED_PREFIXES);
    }
    let layout = Layout::new(&plan, &topology, &NetworkSnapshot::default());
    assert!(learned.iter().all(|address| layout.lookup_address(*address).is_some_and(|policy| policy.is_guarded)));
}

#[test]
fn filter_contains_an_address_exactly_if_its_longest_prefix_is_guarded() {
    let mut random = StdRng::seed_from_u64(7296);
    for _ in 0..300 {
        // At the top of the address space, where a range has no end.
        let make_address = |last| IpAddr::from(Ipv4Addr::new(255, 255, 255, last));
        let mut tunnels = Vec::new();
        for _ in 0..random.random_range(1..8) {
            let mut tunnel = make_tunnel("10.1.0.0/24", "");
            let subnet = IpNet::new(make_address(random.random()), random.random_range(24..=32)).unwrap();
            tunnel.remote_subnets.push(subnet.trunc());
            tunnel.guarding.is_on = random.random_bool(0.7);
            tunnels.push(tunnel);
        }
        let plan = GuardPlan::new("sprat0".into(), Vec::new(), tunnels);
        let layout = build_layout(&plan, &[NetworkSnapshot::default()]);
        let sets = Ruleset::new(&plan, &layout).build_table(false).map(|table| table.sets).unwrap_or_default();
        let edges = match sets.into_iter().find(|(name, _)| name == "split_tunnel4") {
            Some((_, Set::Addresses { edges, .. })) => edges,
            _ => Vec::new(),
        };
        for address in (0..255).map(make_address) {
            let matching = plan.tunnels.iter().filter(|tunnel| tunnel.remote_subnets[0].contains(&address));
            let longest = matching.map(|tunnel| (tunnel.remote_subnets[0].prefix_len(), tunnel.guarding.is_on)).max();
            let is_in_set = edges.iter().filter(|edge| **edge <= address).count() % 2 == 1;
            assert_eq!(is_in_set, longest.is_some_and(|(_, is_on)| is_on), "{address} in {:?}", plan.tunnels);
        }
    }
}

#[test]
fn exclude_without_effect_is_refused() {
    for (lines, cause) in [
        (format!("{SUBNETS}exclude = ['10.3.0.0/24']"), "not inside one of remote_subnets"),
        (format!("{SUBNETS}exclude = ['10.2.0.0/16']"), "in remote_subnets too"),
        (format!("{SUBNETS}exclude = ['::/0']"), "not inside one of remote_subnets"),
        (format!("{SUBNETS}interface = 'a'\nexclude = ['10.3.0.0/24']"), "not inside one of remote_subnets"),
    ] {
        let error = parse_config(&lines).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
