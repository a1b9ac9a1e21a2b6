//! The nftables table. It drops unencrypted packets from remote subnets, keeps decrypted packets off the uplinks, and
//! backs up the unreachable routes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use nix::libc;
use nix::libc::{IPPROTO_TCP, IPPROTO_UDP};
use sprat_netlink::nftables::{Chain, Field, Hook, Rule, Set, Table, encode_interface_name};

use super::MARK;
use super::layout::{Bypass, Layout, PrefixKind};
use super::matches::{
    ACK, SYN, TCP_FLAGS, match_dhcp_replies, match_dhcp_requests, match_echo_reply, match_echo_request,
    match_icmp_errors, match_ike_and_esp, match_later_udp_fragment, match_neighbour_discovery, match_too_big,
};
use super::plan::GuardPlan;
use super::prefixes::compute_range_edges;

/// The chain that counts and drops a packet that arrived unencrypted.
pub const CLEARTEXT_IN: &str = "cleartext_in";
/// The chain that counts and drops a packet that would leave unencrypted.
pub const CLEARTEXT_OUT: &str = "cleartext_out";
const DECRYPTED: &str = "decrypted";
const TO_LAN: &str = "to_lan";
const FROM_FULL_TUNNEL: &str = "from_full_tunnel";
const TO_FULL_TUNNEL: &str = "to_full_tunnel";
const FROM_ROUTE_BASED_FULL: &str = "from_route_based_full";
const TO_ROUTE_BASED_FULL: &str = "to_route_based_full";

// Sets of addresses. The IP version is appended to each name.
const SPLIT_TUNNEL: &str = "split_tunnel";
const FULL_TUNNEL: &str = "full_tunnel";
const ROUTE_BASED: &str = "route_based";
const ROUTE_BASED_FULL: &str = "route_based_full";
/// The networks that bypass a guarded prefix only on a trusted interface.
const BYPASS: &str = "bypass";
const LOCAL: &str = "local";
const OUTER_IN_LOCAL: &str = "outer_in_local";
const INTERNAL: &str = "internal";
const UPLINK_ROUTERS: &str = "uplink_routers";
const LAN: &str = "lan";
const UDP_CLIENTS: &str = "udp_clients";
/// The unguarded addresses from which a route-based tunnel has recently delivered a packet.
const TUNNEL_SOURCES: &str = "tunnel_sources";
// Sets of interfaces.
const ROUTE_BASED_INTERFACES: &str = "route_based_interfaces";
const TRUSTED_INTERFACES: &str = "trusted_interfaces";

const MARK_BYTES: [u8; 4] = MARK.to_ne_bytes();
/// The mark of a connection that has used a tunnel, and so may never continue outside it.
const TUNNELLED_MARK: u32 = MARK + 1;
const UDP_CLIENT_TIMEOUT: Duration = Duration::from_secs(300);
/// Exceeds the longest delay of an ICMP error, which is the IPv6 reassembly timeout of 60 s.
const TUNNEL_SOURCE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_DYNAMIC_ELEMENTS: u32 = 65535;
/// After connection tracking and before NAT.
const MARKING_PRIORITY: i32 = libc::NF_IP_PRI_MANGLE;
const FILTER_PRIORITY: i32 = -10;

/// Generates the table for one layout.
pub struct Ruleset<'a> {
    plan: &'a GuardPlan,
    layout: &'a Layout,
    sets: BTreeMap<String, Set>,
    /// Each uplink that has a LAN behind it, with the name of the set of that LAN's addresses.
    lan_uplinks: Vec<(&'a str, String)>,
}

impl<'a> Ruleset<'a> {
    /// Computes the sets.
    pub fn new(plan: &'a GuardPlan, layout: &'a Layout) -> Self {
        let mut ruleset = Self { plan, layout, sets: BTreeMap::new(), lan_uplinks: Vec::new() };
        let used: BTreeSet<_> = layout.prefixes.values().filter_map(|policy| get_set_of_kind(policy.kind)).collect();
        for name in used {
            let edges = compute_range_edges(&layout.prefixes, |entry| {
                entry.is_guarded && get_set_of_kind(entry.kind) == Some(name)
            });
            ruleset.add_ranges(name, &edges);
        }
        for is_ipv4 in ruleset.list_versions(FULL_TUNNEL) {
            let clients = Set::Dynamic {
                is_ipv4,
                port_count: 2,
                lifetime: UDP_CLIENT_TIMEOUT,
                max_elements: MAX_DYNAMIC_ELEMENTS,
            };
            ruleset.sets.insert(format_set_name(UDP_CLIENTS, is_ipv4), clients);
        }
        if ruleset.has_set(FULL_TUNNEL) {
            ruleset.add_prefixes(LOCAL, layout.full_tunnel_local_subnets.iter().copied());
            ruleset.add_prefixes(
                OUTER_IN_LOCAL,
                layout.outer_addresses_in_local_subnets.iter().map(|entry| entry.0.into()),
            );
        }
        if ruleset.has_set(ROUTE_BASED_FULL) {
            ruleset.add_prefixes(INTERNAL, layout.internal_addresses.iter().copied().map(IpNet::from));
        }
        ruleset.add_prefixes(UPLINK_ROUTERS, layout.uplink_routers.iter().copied().map(IpNet::from));
        ruleset.add_ranges(LAN, &compute_range_edges(&layout.delivery, |_| true));
        for (index, uplink) in layout.delivery.values().flatten().collect::<BTreeSet<_>>().into_iter().enumerate() {
            let name = format!("uplink{index}_lan");
            ruleset.add_ranges(&name, &compute_range_edges(&layout.delivery, |uplinks| uplinks.contains(uplink)));
            ruleset.lan_uplinks.push((uplink, name));
        }
        let route_based: Vec<_> = plan.list_route_based_interfaces().map(Into::into).collect();
        if !route_based.is_empty() {
            ruleset.sets.insert(ROUTE_BASED_INTERFACES.into(), Set::Interfaces(route_based));
            for is_ipv4 in [true, false] {
                let (lifetime, max_elements) = (TUNNEL_SOURCE_TIMEOUT, MAX_DYNAMIC_ELEMENTS);
                let sources = Set::Dynamic { is_ipv4, port_count: 0, lifetime, max_elements };
                ruleset.sets.insert(format_set_name(TUNNEL_SOURCES, is_ipv4), sources);
            }
        }
        let trusted = Set::Interfaces(layout.trusted_interfaces.iter().cloned().collect());
        ruleset.sets.insert(TRUSTED_INTERFACES.into(), trusted);
        ruleset
    }

    /// Whether packets that belong outside the tunnels can come from a prefix that is routed into one. A reverse-path
    /// filter drops those unless they are marked, and the replies to them need a mark to leave.
    pub fn needs_marks(&self) -> bool {
        let is_split = |address| {
            let kind = self.layout.lookup_address(address).map(|policy| policy.kind);
            matches!(kind, Some(PrefixKind::SplitTunnel | PrefixKind::RouteBased))
        };
        let has_split = self.has_set(SPLIT_TUNNEL) || self.has_set(ROUTE_BASED);
        self.has_set(OUTER_IN_LOCAL)
            || self.has_set(ROUTE_BASED_FULL)
            || (has_split && self.plan.tunnels.iter().any(|tunnel| tunnel.get_peer_address().is_none_or(is_split)))
    }

    /// Returns `None` if no tunnel is guarded. Without `use_marks` the table needs neither `nft_ct` nor `nft_socket`.
    pub fn build_table(&self, use_marks: bool) -> Option<Table> {
        let marking = |rules: Vec<Rule>| if use_marks { rules } else { Vec::new() };
        let chains = [
            ("prerouting", Some((Hook::Prerouting, MARKING_PRIORITY)), marking(self.build_inbound_marks())),
            ("record_sources", Some((Hook::Prerouting, FILTER_PRIORITY)), self.build_source_recording()),
            ("input", Some((Hook::Input, FILTER_PRIORITY)), self.build_input()),
            ("forward", Some((Hook::Forward, FILTER_PRIORITY)), self.build_forward()),
            ("output", Some((Hook::Output, MARKING_PRIORITY)), marking(self.build_reply_marks())),
            ("postrouting", Some((Hook::Postrouting, FILTER_PRIORITY)), self.build_postrouting()),
            (DECRYPTED, None, self.build_decrypted()),
            (TO_LAN, None, self.build_to_lan()),
            (FROM_FULL_TUNNEL, None, self.build_from_full_tunnel()),
            (TO_FULL_TUNNEL, None, self.build_to_full_tunnel()),
            (FROM_ROUTE_BASED_FULL, None, self.build_from_route_based_full(use_marks)),
            (TO_ROUTE_BASED_FULL, None, self.build_to_route_based_full(use_marks)),
            (CLEARTEXT_IN, None, vec![Rule::new().count_packets().drop_packet()]),
            (CLEARTEXT_OUT, None, vec![Rule::new().count_packets().drop_packet()]),
        ];
        let chains = chains.into_iter().filter(|(.., rules)| !rules.is_empty());
        let chains = chains.map(|(name, hook, rules)| Chain { name, hook, rules }).collect();
        self.plan.has_guards().then(|| Table { sets: self.sets.clone().into_iter().collect(), chains })
    }

    /// A route-based tunnel may deliver packets from an address that is not routed back into it. An ICMP error about
    /// such a packet would take an uplink, and routing itself can raise one, so the source is recorded before routing.
    fn build_source_recording(&self) -> Vec<Rule> {
        let Some(from_tunnel) = self.match_route_based_interface(Field::INPUT_INTERFACE) else { return Vec::new() };
        let mut rules = Vec::new();
        for is_ipv4 in [true, false] {
            let (mut rule, source) = (from_tunnel.clone().match_ip_version(is_ipv4), [Field::source(is_ipv4)]);
            for set in [ROUTE_BASED, ROUTE_BASED_FULL] {
                if self.list_versions(set).contains(&is_ipv4) {
                    rule = rule.match_not_in_set(&source, &format_set_name(set, is_ipv4));
                }
            }
            rules.push(rule.update_set(&source, &format_set_name(TUNNEL_SOURCES, is_ipv4)));
        }
        rules
    }

    /// The data path's own packets match the first rules, here and in the other base chains.
    fn build_input(&self) -> Vec<Rule> {
        let mut rules =
            accept(self.match_shared_interface(Field::INPUT_INTERFACE).into_iter().chain(match_ike_and_esp()));
        rules.extend(accept([
            Rule::new().match_equal(Field::INPUT_INTERFACE, &encode_interface_name("lo")),
            Rule::new().match_equal(Field::MARK, &MARK_BYTES),
        ]));
        rules.extend(accept([match_too_big(true), match_too_big(false)]));
        rules.extend(accept([match_neighbour_discovery(), match_later_udp_fragment()]));
        rules.extend(go_to(CLEARTEXT_IN, self.match_source(SPLIT_TUNNEL)));
        rules.extend(go_to(FROM_FULL_TUNNEL, self.match_source(FULL_TUNNEL)));
        rules.extend(go_to(FROM_ROUTE_BASED_FULL, self.match_source(ROUTE_BASED_FULL)));
        rules.extend(accept(self.match_route_based_interface(Field::INPUT_INTERFACE)));
        rules.extend(go_to(CLEARTEXT_IN, self.match_source(ROUTE_BASED)));
        rules.extend(go_to(CLEARTEXT_IN, match_untrusted(Field::INPUT_INTERFACE, self.match_source(BYPASS))));
        rules
    }

    fn build_forward(&self) -> Vec<Rule> {
        let mut rules = go_to(DECRYPTED, self.match_shared_interface(Field::INPUT_INTERFACE));
        for set in [SPLIT_TUNNEL, FULL_TUNNEL] {
            rules.extend(go_to(CLEARTEXT_IN, self.match_source(set)));
        }
        rules.extend(go_to(DECRYPTED, self.match_route_based_interface(Field::INPUT_INTERFACE)));
        for set in [ROUTE_BASED, ROUTE_BASED_FULL] {
            rules.extend(go_to(CLEARTEXT_IN, self.match_source(set)));
        }
        rules.extend(go_to(CLEARTEXT_IN, match_untrusted(Field::INPUT_INTERFACE, self.match_source(BYPASS))));
        rules.extend(self.build_forward_egress());
        rules
    }

    /// The exceptions that `postrouting` makes for full tunnels are for the host's own packets, not forwarded ones.
    fn build_forward_egress(&self) -> Vec<Rule> {
        let mut rules = accept(self.match_shared_interface(Field::OUTPUT_INTERFACE));
        rules.extend(go_to(CLEARTEXT_OUT, self.match_destination(FULL_TUNNEL)));
        rules.extend(accept(self.match_route_based_interface(Field::OUTPUT_INTERFACE)));
        rules.extend(go_to(CLEARTEXT_OUT, self.match_destination(ROUTE_BASED_FULL)));
        rules
    }

    fn build_decrypted(&self) -> Vec<Rule> {
        let mut rules = self.build_forward_egress();
        rules.extend(self.build_to_lan());
        rules
    }

    fn build_to_lan(&self) -> Vec<Rule> {
        let mut rules = vec![Rule::new().match_in_set(&[Field::OUTPUT_INTERFACE], TRUSTED_INTERFACES).accept()];
        for (uplink, set) in &self.lan_uplinks {
            let on_uplink = Rule::new().match_equal(Field::OUTPUT_INTERFACE, &encode_interface_name(uplink));
            rules.extend(accept(self.match_address(&on_uplink, Field::destination, set)));
        }
        rules.extend(go_to(CLEARTEXT_OUT, self.match_destination(LAN)));
        rules
    }

    fn build_postrouting(&self) -> Vec<Rule> {
        let mut rules = vec![Rule::new().match_equal(Field::MARK, &MARK_BYTES).accept()];
        rules.extend(accept(self.match_shared_interface(Field::OUTPUT_INTERFACE)));
        rules.extend(accept([
            Rule::new().match_equal(Field::OUTPUT_INTERFACE, &encode_interface_name("lo")),
            match_neighbour_discovery(),
        ]));
        rules.extend(go_to(CLEARTEXT_OUT, self.match_destination(SPLIT_TUNNEL)));
        rules.extend(go_to(TO_FULL_TUNNEL, self.match_destination(FULL_TUNNEL)));
        rules.extend(accept(self.match_route_based_interface(Field::OUTPUT_INTERFACE)));
        rules.extend(go_to(CLEARTEXT_OUT, self.match_destination(ROUTE_BASED)));
        rules.extend(go_to(TO_ROUTE_BASED_FULL, self.match_destination(ROUTE_BASED_FULL)));
        rules.extend(go_to(CLEARTEXT_OUT, match_untrusted(Field::OUTPUT_INTERFACE, self.match_destination(BYPASS))));
        // An error about a decrypted packet quotes its plaintext.
        for (is_ipv4, icmp_error) in self.list_versions(TUNNEL_SOURCES).into_iter().zip(match_icmp_errors()) {
            let to_source = icmp_error
                .match_ip_version(is_ipv4)
                .match_in_set(&[Field::destination(is_ipv4)], &format_set_name(TUNNEL_SOURCES, is_ipv4));
            rules.extend(go_to(CLEARTEXT_OUT, match_untrusted(Field::OUTPUT_INTERFACE, vec![to_source])));
        }
        // An error about a packet for a tunnel that is down quotes that packet's plaintext.
        rules.extend(go_to(TO_LAN, match_icmp_errors()));
        rules
    }

    /// A full tunnel's prefix may connect to any address of the host that the tunnel does not carry.
    fn build_from_full_tunnel(&self) -> Vec<Rule> {
        let mut rules = go_to(CLEARTEXT_IN, self.match_destination(LOCAL));
        for is_ipv4 in self.list_versions(FULL_TUNNEL) {
            let flow = [Field::source(is_ipv4), Field::SOURCE_PORT, Field::DESTINATION_PORT];
            let udp = Rule::new().match_ip_version(is_ipv4).match_protocol(IPPROTO_UDP);
            rules.push(udp.update_set(&flow, &format_set_name(UDP_CLIENTS, is_ipv4)));
        }
        rules
    }

    /// From an address that the tunnel does not carry, the host may reply, renew its lease and ping its router, but not
    /// open a connection. This needs no connection tracking, which would slow every packet and would not know the
    /// sessions that predate it.
    fn build_to_full_tunnel(&self) -> Vec<Rule> {
        if !self.has_set(FULL_TUNNEL) {
            return Vec::new();
        }
        let mut rules = go_to(CLEARTEXT_OUT, self.match_source(LOCAL));
        let tcp = || Rule::new().match_protocol(IPPROTO_TCP);
        rules.extend([tcp().match_masked(TCP_FLAGS, &[SYN | ACK], &[SYN]).go_to(CLEARTEXT_OUT), tcp().accept()]);
        for is_ipv4 in self.list_versions(FULL_TUNNEL) {
            let flow = [Field::destination(is_ipv4), Field::DESTINATION_PORT, Field::SOURCE_PORT];
            let udp = Rule::new().match_ip_version(is_ipv4).match_protocol(IPPROTO_UDP);
            rules.push(udp.match_in_set(&flow, &format_set_name(UDP_CLIENTS, is_ipv4)).accept());
            rules.push(match_echo_reply(is_ipv4).accept());
        }
        rules.extend(accept(
            match_dhcp_requests().into_iter().chain(self.match_router_echo(match_echo_request, Field::destination)),
        ));
        rules.push(Rule::new().go_to(CLEARTEXT_OUT));
        rules
    }

    /// A route-based tunnel may carry any address of the host, so each connection is marked by how it arrived.
    fn build_from_route_based_full(&self, use_marks: bool) -> Vec<Rule> {
        if !self.has_set(ROUTE_BASED_FULL) {
            return Vec::new();
        }
        let from_tunnel = self.match_route_based_interface(Field::INPUT_INTERFACE);
        let mut rules =
            accept(from_tunnel.map(|rule| if use_marks { rule.set_connection_mark(TUNNELLED_MARK) } else { rule }));
        rules.extend(go_to(CLEARTEXT_IN, self.match_destination(INTERNAL)));
        rules.extend(use_marks.then(|| mark_outside_connection(Rule::new()).accept()));
        rules.extend(accept(
            match_dhcp_replies().into_iter().chain(self.match_router_echo(match_echo_reply, Field::source)),
        ));
        rules.push(Rule::new().go_to(CLEARTEXT_IN));
        rules
    }

    fn build_to_route_based_full(&self, use_marks: bool) -> Vec<Rule> {
        if !self.has_set(ROUTE_BASED_FULL) {
            return Vec::new();
        }
        let mut rules = go_to(CLEARTEXT_OUT, self.match_source(INTERNAL));
        rules.extend(use_marks.then(|| Rule::new().match_equal(Field::CONNECTION_MARK, &MARK_BYTES).accept()));
        rules.extend(accept(
            match_dhcp_requests().into_iter().chain(self.match_router_echo(match_echo_request, Field::destination)),
        ));
        rules.push(Rule::new().go_to(CLEARTEXT_OUT));
        rules
    }

    /// `forward` still drops a packet that is marked here, if it turns out to be for another host.
    fn build_inbound_marks(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        let tunnels = self
            .match_shared_interface(Field::INPUT_INTERFACE)
            .into_iter()
            .chain(self.match_route_based_interface(Field::INPUT_INTERFACE));
        for from_tunnel in tunnels {
            let to_outer = self.match_address(&from_tunnel, Field::destination, OUTER_IN_LOCAL);
            rules.extend(to_outer.into_iter().map(|rule| rule.set_connection_mark(TUNNELLED_MARK)));
            rules.push(from_tunnel.accept());
        }
        let dns_response =
            Rule::new().match_protocol(IPPROTO_UDP).match_equal(Field::SOURCE_PORT, &53u16.to_be_bytes());
        let dns_response = self.plan.has_peer_names().then(|| dns_response.match_equal(Field::SocketMark, &MARK_BYTES));
        for set in [SPLIT_TUNNEL, FULL_TUNNEL, ROUTE_BASED, ROUTE_BASED_FULL] {
            // Only IPv4 has a reverse-path filter, but the mark also admits a DNS response.
            for is_ipv4 in self.list_versions(set) {
                for packet in
                    match_ike_and_esp().into_iter().chain([match_too_big(is_ipv4)]).chain(dns_response.clone())
                {
                    let packet = packet
                        .match_ip_version(is_ipv4)
                        .match_in_set(&[Field::source(is_ipv4)], &format_set_name(set, is_ipv4));
                    rules.push(packet.set_mark(MARK).accept());
                }
            }
        }
        for request in self.match_between(FULL_TUNNEL, OUTER_IN_LOCAL) {
            rules.push(mark_outside_connection(request).set_mark(MARK));
        }
        rules
    }

    fn build_reply_marks(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        for from_outer in self.match_source(OUTER_IN_LOCAL) {
            rules.push(from_outer.match_equal(Field::CONNECTION_MARK, &MARK_BYTES).set_mark(MARK).accept());
        }
        // A session that is older than connection tracking must first be seen from its client's side.
        for outbound in self.match_between(OUTER_IN_LOCAL, FULL_TUNNEL) {
            rules.push(
                outbound
                    .match_protocol(IPPROTO_TCP)
                    .match_any_bits(TCP_FLAGS, &[ACK])
                    .match_new_connection()
                    .drop_packet(),
            );
        }
        rules
    }

    fn match_shared_interface(&self, side: Field) -> Option<Rule> {
        self.plan.get_shared_interface().map(|name| Rule::new().match_equal(side, &encode_interface_name(name)))
    }

    fn match_route_based_interface(&self, side: Field) -> Option<Rule> {
        self.sets
            .contains_key(ROUTE_BASED_INTERFACES)
            .then(|| Rule::new().match_in_set(&[side], ROUTE_BASED_INTERFACES))
    }

    fn match_router_echo(&self, match_echo: fn(bool) -> Rule, get_field: fn(bool) -> Field) -> Vec<Rule> {
        let build = |is_ipv4| {
            match_echo(is_ipv4)
                .match_ip_version(is_ipv4)
                .match_in_set(&[get_field(is_ipv4)], &format_set_name(UPLINK_ROUTERS, is_ipv4))
        };
        self.list_versions(UPLINK_ROUTERS).into_iter().map(build).collect()
    }

    fn match_source(&self, set: &str) -> Vec<Rule> {
        self.match_address(&Rule::new(), Field::source, set)
    }

    fn match_destination(&self, set: &str) -> Vec<Rule> {
        self.match_address(&Rule::new(), Field::destination, set)
    }

    fn match_between(&self, sources: &str, destinations: &str) -> Vec<Rule> {
        let mut rules = Vec::new();
        for is_ipv4 in self.list_versions(sources) {
            if self.list_versions(destinations).contains(&is_ipv4) {
                let from = Rule::new()
                    .match_ip_version(is_ipv4)
                    .match_in_set(&[Field::source(is_ipv4)], &format_set_name(sources, is_ipv4));
                rules.push(from.match_in_set(&[Field::destination(is_ipv4)], &format_set_name(destinations, is_ipv4)));
            }
        }
        rules
    }

    /// Returns one extension of `start` for each IP version that the set has.
    fn match_address(&self, start: &Rule, get_field: fn(bool) -> Field, set: &str) -> Vec<Rule> {
        let extend = |is_ipv4| {
            start.clone().match_ip_version(is_ipv4).match_in_set(&[get_field(is_ipv4)], &format_set_name(set, is_ipv4))
        };
        self.list_versions(set).into_iter().map(extend).collect()
    }

    /// Returns `is_ipv4` for each IP version that the set has.
    fn list_versions(&self, set: &str) -> Vec<bool> {
        [true, false].into_iter().filter(|is_ipv4| self.sets.contains_key(&format_set_name(set, *is_ipv4))).collect()
    }

    fn has_set(&self, set: &str) -> bool {
        !self.list_versions(set).is_empty()
    }

    fn add_prefixes(&mut self, name: &str, prefixes: impl Iterator<Item = IpNet>) {
        self.add_ranges(name, &compute_range_edges(&prefixes.map(|prefix| (prefix, ())).collect(), |()| true));
    }

    /// An empty set is left out.
    fn add_ranges(&mut self, name: &str, edges: &[IpAddr]) {
        for is_ipv4 in [true, false] {
            let edges: Vec<_> = edges.iter().copied().filter(|address| address.is_ipv4() == is_ipv4).collect();
            if !edges.is_empty() {
                self.sets.insert(format_set_name(name, is_ipv4), Set::Addresses { is_ipv4, edges });
            }
        }
    }
}

fn get_set_of_kind(kind: PrefixKind) -> Option<&'static str> {
    match kind {
        PrefixKind::SplitTunnel => Some(SPLIT_TUNNEL),
        PrefixKind::FullTunnel | PrefixKind::Blocked => Some(FULL_TUNNEL),
        PrefixKind::RouteBased => Some(ROUTE_BASED),
        PrefixKind::RouteBasedFull => Some(ROUTE_BASED_FULL),
        PrefixKind::Bypass(Bypass::Attached(_) | Bypass::Internal) => Some(BYPASS),
        PrefixKind::Bypass(Bypass::Excluded | Bypass::Local | Bypass::LinkScope) => None,
    }
}

fn format_set_name(name: &str, is_ipv4: bool) -> String {
    format!("{name}{}", if is_ipv4 { 4 } else { 6 })
}

/// Marks the connection of a packet from its client, unless the connection has used a tunnel.
fn mark_outside_connection(rule: Rule) -> Rule {
    let from_client = rule.match_equal(Field::Connection(libc::NFT_CT_DIRECTION), &[0]);
    from_client.match_not_equal(Field::CONNECTION_MARK, &TUNNELLED_MARK.to_ne_bytes()).set_connection_mark(MARK)
}

fn match_untrusted(side: Field, rules: Vec<Rule>) -> impl Iterator<Item = Rule> {
    rules.into_iter().map(move |rule| rule.match_not_in_set(&[side], TRUSTED_INTERFACES))
}

fn accept(rules: impl IntoIterator<Item = Rule>) -> Vec<Rule> {
    rules.into_iter().map(Rule::accept).collect()
}

fn go_to(chain: &str, rules: impl IntoIterator<Item = Rule>) -> Vec<Rule> {
    rules.into_iter().map(|rule| rule.go_to(chain)).collect()
}
