//! Suggests the firewall rule to add, in the syntax of the tool that manages the table.

use ipnet::IpNet;
use sprat_netlink::nftables::{Firewall, Hook, RuleLocation};

/// The traffic that the firewall must accept.
#[derive(Clone, Copy)]
pub enum RequiredTraffic<'a> {
    Ike,
    Esp,
    IntoTunnel(&'a str),
    /// The tunnel interface and the remote subnet.
    FromTunnel(&'a str, IpNet),
}

const IPTABLES_CHAINS: [&str; 5] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

/// Returns a description of the fix, and the command that applies it.
pub fn suggest_rule(
    firewall: &Firewall,
    hook: Hook,
    location: &RuleLocation,
    traffic: RequiredTraffic<'_>,
    is_ipv4: bool,
) -> (&'static str, String) {
    const ADD_AND_SAVE: &str = "add this rule, and save it with the others";
    let RuleLocation { family, table, base_chain, .. } = location;
    if table == "firewalld" {
        let change = match traffic {
            RequiredTraffic::Ike | RequiredTraffic::Esp => "--add-service=ipsec".into(),
            RequiredTraffic::IntoTunnel(link) | RequiredTraffic::FromTunnel(link, _) => {
                format!("--zone=trusted --add-interface={link}")
            }
        };
        return ("add this rule with firewalld", format!("firewall-cmd --permanent {change} && firewall-cmd --reload"));
    }
    if *family == "inet" || !IPTABLES_CHAINS.contains(&base_chain.as_str()) {
        let condition = match traffic {
            RequiredTraffic::Ike => "udp dport '{ 500, 4500 }'".into(),
            RequiredTraffic::Esp => "meta l4proto esp".into(),
            RequiredTraffic::IntoTunnel(link) => format!("oifname '\"{link}\"'"),
            RequiredTraffic::FromTunnel(link, _) => format!("iifname '\"{link}\"'"),
        };
        return (ADD_AND_SAVE, format!("nft insert rule {family} {table} {base_chain} {condition} accept"));
    }
    let has_ufw =
        table == "filter" && ["ufw-user-input", "ufw6-user-input"].iter().any(|chain| firewall.has_chain(table, chain));
    let ufw_rule = match (traffic, hook) {
        (RequiredTraffic::Ike, Hook::Input) => "allow 500,4500/udp".into(),
        (RequiredTraffic::Ike, _) => "allow out 500,4500/udp".into(),
        (RequiredTraffic::Esp, Hook::Input) => "allow proto esp from any".into(),
        (RequiredTraffic::Esp, _) => "allow out proto esp to any".into(),
        (RequiredTraffic::IntoTunnel(link), _) => format!("route allow out on {link}"),
        (RequiredTraffic::FromTunnel(link, _), _) => format!("route allow in on {link}"),
    };
    if has_ufw {
        return ("add this rule with ufw", format!("ufw {ufw_rule}"));
    }
    let condition = match (traffic, hook) {
        (RequiredTraffic::Ike, _) => "-p udp -m multiport --dports 500,4500".into(),
        (RequiredTraffic::Esp, _) => "-p esp".into(),
        (RequiredTraffic::IntoTunnel(link), _) => format!("-o {link}"),
        // iptables does not accept `-i` in POSTROUTING.
        (RequiredTraffic::FromTunnel(_, remote), Hook::Postrouting) => format!("-s {remote}"),
        (RequiredTraffic::FromTunnel(link, _), _) => format!("-i {link}"),
    };
    // Docker rewrites the FORWARD chain, but preserves DOCKER-USER.
    let chain =
        if hook == Hook::Forward && firewall.has_chain(table, "DOCKER-USER") { "DOCKER-USER" } else { base_chain };
    let program = if is_ipv4 { "iptables" } else { "ip6tables" };
    (ADD_AND_SAVE, format!("{program} -t {table} -I {chain} {condition} -j ACCEPT"))
}
