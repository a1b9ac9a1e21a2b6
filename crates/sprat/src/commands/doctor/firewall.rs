//! Evaluates the host's firewall and NAT rules against the packets that a tunnel needs, without sending any.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::libc::{IPPROTO_ESP, IPPROTO_TCP, IPPROTO_UDP};
use sprat_config::{AddressPolicy, Remote, is_default_like_prefix};
use sprat_ike::{NAT_PORT, PORT};
use sprat_netlink::nftables::{Firewall, Hook, Probe, Verdict};
use sprat_privsep::guard::{self, MARK};

use super::HostSnapshot;
use super::finding::{Finding, Level, default_to_ok};
use super::network::list_host_addresses;
use super::rule_suggestion::{RequiredTraffic, suggest_rule};

const CHECK: &str = "firewall";
/// The number of tunnels to sample. Rules seldom distinguish between tunnels, and a hub may have 10,000.
const MAX_TUNNELS: usize = 256;
/// A firewall may deliberately permit only some services, so a rule is reported only if all of these are blocked.
const SERVICES: [(i32, u16); 4] = [(IPPROTO_TCP, 22), (IPPROTO_TCP, 80), (IPPROTO_TCP, 443), (IPPROTO_UDP, 53)];
const CLIENT_PORT: u16 = 40000;

struct FirewallCheck<'a> {
    system: &'a HostSnapshot,
    firewall: Firewall,
    findings: Vec<Finding>,
}

pub fn check_rules(system: &HostSnapshot) -> Vec<Finding> {
    let firewall = match Firewall::read(&[guard::TABLE, guard::OWNED_TABLE]) {
        Ok(firewall) => firewall,
        Err(error) => {
            let finding = Finding::note(CHECK, format!("cannot read the rules: {error}"));
            return vec![finding.with_fix("run as root, on a kernel with nf_tables")];
        }
    };
    let mut check = FirewallCheck { system, firewall, findings: Vec::new() };
    let tunnels = &system.host.plan.tunnels;
    for tunnel in tunnels.iter().step_by(tunnels.len().div_ceil(MAX_TUNNELS).max(1)) {
        check.check_outer_traffic(tunnel.get_peer_address(), tunnel.remote == Remote::Any);
        check.check_inner_traffic(tunnel);
    }
    if tunnels.is_empty() {
        check.check_outer_traffic(None, false);
    }
    let is_legacy = |name| std::fs::read(format!("/proc/self/net/{name}")).is_ok_and(|tables| !tables.is_empty());
    if ["ip_tables_names", "ip6_tables_names"].into_iter().any(is_legacy) {
        let finding = Finding::note(CHECK, "iptables-legacy is in use, and its rules were not examined");
        check.findings.push(finding.with_fix("look for DROP and MASQUERADE in `iptables-legacy-save`"));
    }
    default_to_ok(check.findings, CHECK, "no rule drops or translates the tunnels' traffic")
}

impl FirewallCheck<'_> {
    fn check_outer_traffic(&mut self, peer: Option<IpAddr>, is_responder_only: bool) {
        let system = self.system;
        let peer = peer.unwrap_or_else(|| {
            get_example_address(
                system.list_outer_addresses().next().is_none_or(|candidate| candidate.address.addr().is_ipv4()),
            )
        });
        let Some(link) = system.find_route_link(peer).or(system.list_uplinks().first().copied()) else { return };
        let on_link = system
            .host
            .snapshot
            .addresses
            .iter()
            .filter(|candidate| candidate.is_global && system.host.snapshot.get_link_name(candidate.link) == link);
        let Some(local_address) =
            on_link.map(|entry| entry.address.addr()).find(|local_address| local_address.is_ipv4() == peer.is_ipv4())
        else {
            return;
        };
        let raw = system.needs_raw_esp().then_some((IPPROTO_ESP, 0));
        for (protocol, port) in [(IPPROTO_UDP, PORT), (IPPROTO_UDP, NAT_PORT)].into_iter().chain(raw) {
            let (traffic, description) = if port == 0 {
                (RequiredTraffic::Esp, "ESP".into())
            } else {
                (RequiredTraffic::Ike, format!("UDP {port}"))
            };
            let (protocol, ports) = (protocol as u8, [port; 2]);
            let inbound_probe = Probe {
                input_interface: link,
                output_interface: "",
                source: peer,
                destination: local_address,
                protocol,
                ports,
                mark: 0,
                is_reply: false,
            };
            let evaluate = |probe: &Probe<'_>| self.find_first_verdict(&[Hook::Prerouting, Hook::Input], probe);
            if let Some((hook, verdict)) = evaluate(&inbound_probe) {
                let can_initiate =
                    !is_responder_only && port != 0 && evaluate(&Probe { is_reply: true, ..inbound_probe }).is_none();
                let (level, effect) =
                    if can_initiate { (Level::Note, ", so only this host can initiate") } else { (Level::Problem, "") };
                self.add_finding(
                    level,
                    hook,
                    &verdict,
                    traffic,
                    &inbound_probe,
                    &format!("{description} from {peer}{effect}"),
                );
            }
            let outbound_probe = Probe {
                input_interface: "",
                output_interface: link,
                source: local_address,
                destination: peer,
                mark: MARK,
                is_reply: is_responder_only,
                ..inbound_probe
            };
            // Address translation is not a problem here, because IKE supports NAT traversal.
            if let Some((hook, verdict)) = self
                .find_first_verdict(&[Hook::Output, Hook::Postrouting], &outbound_probe)
                .filter(|candidate| !candidate.1.is_translated)
            {
                self.add_finding(
                    Level::Problem,
                    hook,
                    &verdict,
                    traffic,
                    &outbound_probe,
                    &format!("{description} to {peer}"),
                );
            }
        }
    }

    fn check_inner_traffic(&mut self, tunnel: &AddressPolicy) {
        let system = self.system;
        let interface = tunnel.interface.as_deref().unwrap_or(&system.host.plan.interface);
        for (local_host, lan) in tunnel.local_subnets.iter().filter_map(|local| system.find_lan_host(local)) {
            let Some(remote) =
                tunnel.remote_subnets.iter().find(|candidate| candidate.addr().is_ipv4() == local_host.is_ipv4())
            else {
                continue;
            };
            let remote_host = list_host_addresses(*remote)
                .find(|_| !is_default_like_prefix(remote))
                .unwrap_or(get_example_address(local_host.is_ipv4()));
            let directions = [
                (RequiredTraffic::IntoTunnel(interface), lan, local_host, interface, remote_host),
                (RequiredTraffic::FromTunnel(interface, *remote), interface, remote_host, lan, local_host),
            ];
            for (traffic, input_interface, source, output_interface, destination) in directions {
                let probes = SERVICES.map(|(protocol, port)| {
                    let (protocol, ports) = (protocol as u8, [CLIENT_PORT, port]);
                    Probe {
                        input_interface,
                        output_interface,
                        source,
                        destination,
                        protocol,
                        ports,
                        mark: 0,
                        is_reply: false,
                    }
                });
                for hook in [Hook::Forward, Hook::Postrouting] {
                    let verdicts: Option<Vec<_>> =
                        probes.iter().map(|probe| self.firewall.predict_verdict(hook, probe)).collect();
                    let Some(verdict) = verdicts.as_ref().and_then(|verdicts| verdicts.first()) else { continue };
                    // Source NAT after decryption only hides the original source address.
                    let level = if verdict.is_translated && input_interface == interface {
                        Level::Note
                    } else {
                        Level::Problem
                    };
                    let description =
                        format!("traffic from {source} on {input_interface} to {destination} on {output_interface}");
                    self.add_finding(level, hook, verdict, traffic, &probes[0], &description);
                }
            }
        }
    }

    fn find_first_verdict(&self, hooks: &[Hook], probe: &Probe<'_>) -> Option<(Hook, Verdict)> {
        hooks.iter().find_map(|hook| Some((*hook, self.firewall.predict_verdict(*hook, probe)?)))
    }

    /// Adds a finding, keeping only the most severe one for each fix command.
    fn add_finding(
        &mut self,
        level: Level,
        hook: Hook,
        verdict: &Verdict,
        traffic: RequiredTraffic<'_>,
        probe: &Probe<'_>,
        description: &str,
    ) {
        let location = &verdict.location;
        let rule_name = match &location.rule {
            Some((chain, handle)) => format!("rule {handle} of chain {chain}"),
            None => format!("the policy of chain {}", location.base_chain),
        };
        let action = if verdict.is_translated { "rewrites the addresses of" } else { "drops" };
        let (level, caveat) = if verdict.is_certain {
            (level, "")
        } else {
            (Level::Note, ", unless a rule that was not understood accepts it")
        };
        let text =
            format!("{rule_name} in table {} {} {action} {description}{caveat}", location.family, location.table);
        let (fix, command) = suggest_rule(&self.firewall, hook, location, traffic, probe.source.is_ipv4());
        let finding = Finding::new(level, CHECK, text).with_fix(fix).with_command(command);
        match self.findings.iter_mut().find(|earlier| earlier.command == finding.command) {
            Some(earlier) if earlier.level == Level::Note && level == Level::Problem => *earlier = finding,
            Some(_) => {}
            None => self.findings.push(finding),
        }
    }
}

/// Returns a documentation address (RFC 5737, RFC 3849) that represents any host on the Internet.
fn get_example_address(is_ipv4: bool) -> IpAddr {
    if is_ipv4 {
        Ipv4Addr::new(203, 0, 113, 99).into()
    } else {
        Ipv6Addr::new(0x2001, 0xdb8, 0x99, 0, 0, 0, 0, 0x99).into()
    }
}
