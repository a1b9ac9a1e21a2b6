"""`sprat doctor` detects each fault, and the command that it prints fixes it."""

import json
import socket
from dataclasses import replace

import pytest

from harness import sprat
from harness.sprat import Sprat
from harness.traffic import can_ping, can_transfer_tcp, ping

# Reduced versions of the rules that ufw and Docker install.
UFW_RULES = """*filter
:INPUT DROP
:FORWARD DROP
:ufw-before-input -
:ufw-before-forward -
:ufw-not-local -
:ufw-user-input -
:ufw-user-forward -
-A INPUT -j ufw-before-input
-A FORWARD -j ufw-before-forward
-A ufw-before-input -i lo -j ACCEPT
-A ufw-before-input -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A ufw-before-input -m conntrack --ctstate INVALID -j DROP
-A ufw-before-input -j ufw-not-local
-A ufw-before-input -j ufw-user-input
-A ufw-not-local -m addrtype --dst-type LOCAL -j RETURN
-A ufw-not-local -m limit --limit 3/min -j LOG
-A ufw-not-local -j DROP
-A ufw-user-input -p tcp --dport 22 -m comment --comment ssh -j ACCEPT
-A ufw-before-forward -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A ufw-before-forward -p icmp --icmp-type echo-request -j ACCEPT
-A ufw-before-forward -j ufw-user-forward
COMMIT
"""
DOCKER_RULES = """*filter
:FORWARD DROP
:DOCKER-USER -
-A FORWARD -j DOCKER-USER
-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -i docker0 ! -o docker0 -j ACCEPT
-A DOCKER-USER -j RETURN
COMMIT
*nat
-A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE
COMMIT
"""


def configure_gateway_with_lan(lab, version=4, **settings):
    a, b = lab.add_two_sites(inner_version=version)
    return Sprat.configure(a, [sprat.make_tunnel(a, b, **settings)]), a, b, lab.add_lan_host(a)


def get_findings(gateway, check, *wrapper):
    """Returns the findings of `check` whose level is not "ok"."""
    argv = [*wrapper, sprat.get_binary(), "doctor", "--json", "--config", str(gateway.config_path)]
    result = gateway.host.run_unchecked(*argv)
    findings = json.loads(result.stdout)
    assert result.returncode == any(finding["level"] == "problem" for finding in findings)
    assert check in {finding["check"] for finding in findings}
    failures = [
        finding for finding in findings if finding["check"] == check and finding["level"] != "ok"
    ]
    assert all(finding["fix"] for finding in failures)
    return failures


def apply_fixes(gateway, check, level="problem"):
    """Runs the suggested commands of `check`, and returns each finding's text and command."""
    findings = get_findings(gateway, check)
    assert {finding["level"] for finding in findings} == {level}
    for finding in findings:
        gateway.host.run("sh", "-c", finding["command"])
    assert get_findings(gateway, check) == []
    return " ".join(f"{finding['text']}: {finding['command']}" for finding in findings)


def is_unreachable(source, destination):
    return not ping(source, destination, "-c1", "-W0.3")


def test_healthy_gateway_passes_every_check(lab):
    _, a, b, _ = configure_gateway_with_lan(lab)
    left, _ = sprat.start_pair(a, b)
    before = a.host.get_network_state()
    report = a.host.run(sprat.get_binary(), "doctor", "--config", str(left.config_path))
    checks = "config tun capabilities ports forwarding rp_filter routes guards firewall fpga"
    assert all(f"ok       {check} " in report for check in checks.split()), report
    assert a.host.get_network_state() == before


def test_invalid_config_does_not_stop_other_checks(lab):
    gateway, a, _, _ = configure_gateway_with_lan(lab, psk=None, psk_file="missing")
    a.host.set_sysctl("ipv4/ip_forward", 0)
    argv = [sprat.get_binary(), "doctor", "--config", str(gateway.config_path)]
    report = a.host.run_unchecked(*argv).stdout
    assert "problem  config" in report
    assert "sysctl -w net.ipv4.ip_forward=1" in report


def test_missing_tun_device_is_reported(lab):
    gateway, *_ = configure_gateway_with_lan(lab)
    hide_tun_wrapper = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none /dev/net && exec "$@"',
        "-",
    ]
    [finding] = get_findings(gateway, "tun", *hide_tun_wrapper)
    assert "--device /dev/net/tun" in finding["fix"]


@pytest.mark.parametrize(
    ("capability", "encapsulation", "level"),
    [
        ("net_admin", "udp", "problem"),
        ("net_bind_service", "udp", "problem"),
        ("net_raw", "udp", "note"),
        ("net_raw", "raw", "problem"),
        ("setuid", "udp", "note"),
    ],
)
def test_missing_capability_is_reported(lab, capability, encapsulation, level):
    gateway, *_ = configure_gateway_with_lan(lab, encapsulation=encapsulation)
    [finding] = get_findings(gateway, "capabilities", "setpriv", f"--bounding-set=-{capability}")
    assert finding["level"] == level
    assert f"--cap-add {capability.upper()}" in finding["fix"]


@pytest.mark.parametrize("port", [500, 4500])
def test_port_in_use_is_reported_with_its_owner(lab, port):
    gateway, a, _, _ = configure_gateway_with_lan(lab)
    assert get_findings(gateway, "ports") == []
    a.host.open_socket(socket.AF_INET, socket.SOCK_DGRAM).bind(("", port))
    [finding] = get_findings(gateway, "ports")
    assert f"port {port} is taken by" in finding["text"]
    assert "(pid " in finding["text"]


@pytest.mark.parametrize(
    ("version", "setting"),
    [(4, "ipv4/ip_forward"), (4, "ipv4/conf/lan/forwarding"), (6, "ipv6/conf/all/forwarding")],
)
def test_disabled_forwarding_is_reported_and_fixed(lab, version, setting):
    gateway, a, b, lan = configure_gateway_with_lan(lab, version)
    sprat.start_pair(a, b)
    a.host.set_sysctl(setting, 0)
    assert is_unreachable(lan, b)
    assert "hosts on lan" in apply_fixes(gateway, "forwarding")
    assert can_ping(lan, b)


def test_host_without_lan_needs_no_forwarding(lab):
    a, b = lab.add_two_sites()
    assert get_findings(Sprat.configure(a, [sprat.make_tunnel(a, b)]), "forwarding") == []


def test_strict_rp_filter_is_reported_for_peer_inside_remote_subnet(lab):
    a, b = lab.add_two_sites()
    a.host.set_sysctl("ipv4/conf/all/rp_filter", 1)
    assert get_findings(Sprat.configure(a, [sprat.make_tunnel(a, b)]), "rp_filter") == []
    b = replace(b, subnet=f"{b.outer}/32")
    assert "strict on wan" in apply_fixes(
        Sprat.configure(a, [sprat.make_tunnel(a, b)]), "rp_filter"
    )


def test_strict_rp_filter_is_reported_for_redundant_route_based_tunnels(lab):
    a, b = lab.add_two_sites()
    a.host.set_sysctl("ipv4/conf/all/rp_filter", 1)
    gateway = sprat.start_daemon(
        a, *(sprat.make_tunnel(a, b, name=n, interface=n) for n in ("one", "two"))
    )
    assert "strict on two" in apply_fixes(gateway, "rp_filter")


def test_missing_peer_route_and_subnet_overlap_are_reported(lab):
    gateway, *_ = configure_gateway_with_lan(
        lab, remote="198.51.100.2", remote_subnets=["192.0.2.128/25"]
    )
    no_route, overlap = get_findings(gateway, "routes")
    assert "no route to 198.51.100.2" in no_route["text"]
    assert "overlaps 192.0.2.0/24 on wan" in overlap["text"]


def test_missing_and_stale_guards_are_reported(lab):
    gateway, *_ = configure_gateway_with_lan(lab)
    assert "leaves unencrypted" in get_findings(gateway, "guards")[0]["text"]
    gateway.start().process.stop()
    assert "sprat clear" in get_findings(gateway, "guards")[0]["fix"]


def test_docker_forward_policy_is_reported_and_fixed(lab):
    gateway, a, b, lan = configure_gateway_with_lan(lab)
    a.host.run("iptables-nft-restore", stdin=DOCKER_RULES)
    sprat.start_pair(a, b)
    assert is_unreachable(lan, b)
    assert "-I DOCKER-USER -i sprat0 -j ACCEPT" in apply_fixes(gateway, "firewall")
    assert can_transfer_tcp(lan, b)


def test_ufw_rules_that_drop_ike_and_forwarding_are_reported(lab):
    gateway, a, _, _ = configure_gateway_with_lan(lab)
    a.host.run("iptables-nft-restore", stdin=UFW_RULES)
    assert {
        finding["command"]: finding["level"] for finding in get_findings(gateway, "firewall")
    } == {
        "ufw allow 500,4500/udp": "note",
        "ufw route allow out on sprat0": "problem",
        "ufw route allow in on sprat0": "problem",
    }
    for rule in (
        "ufw-user-input -p udp -m multiport --dports 500,4500",
        "ufw-user-forward -i sprat0",
        "ufw-user-forward -o sprat0",
    ):
        a.host.run("iptables-nft", "-A", *rule.split(), "-j", "ACCEPT")
    assert get_findings(gateway, "firewall") == []


@pytest.mark.parametrize(
    "rule",
    [
        "iptables-nft -t nat -A POSTROUTING -s 10.1.0.0/24 -j MASQUERADE",
        "nft 'add table inet nat; add chain inet nat out { type nat hook postrouting priority 9; };"
        " add rule inet nat out ip saddr { 10.1.0.0/24, 10.7.0.0/16 } snat ip to 192.0.2.1'",
    ],
    ids=["iptables", "nft"],
)
def test_source_nat_of_tunnel_traffic_is_reported_and_fixed(lab, rule):
    gateway, a, b, lan = configure_gateway_with_lan(lab)
    # Masquerading takes the first address that it finds.
    a.host.run_ip(f"addr del {a.inner}/32 dev lo")
    a.host.run("sh", "-c", rule)
    sprat.start_pair(a, b)
    assert is_unreachable(lan, b)
    assert "rewrites the addresses of traffic from 10.1.0." in apply_fixes(gateway, "firewall")
    assert can_transfer_tcp(lan, b)


def test_masquerade_only_on_uplink_is_not_reported(lab):
    gateway, a, _, _ = configure_gateway_with_lan(lab)
    a.host.run("sh", "-c", "iptables-nft -t nat -A POSTROUTING -o wan -j MASQUERADE")
    assert get_findings(gateway, "firewall") == []


@pytest.mark.parametrize("hook", ["input", "output"])
def test_nftables_rules_that_drop_ike_and_esp_are_reported_and_fixed(lab, hook):
    gateway, a, b, _ = configure_gateway_with_lan(lab, encapsulation="raw")
    rules = "ct state vmap { invalid : drop }; udp dport 1-499 accept; meta l4proto != tcp reject"
    chain = f"chain walls {{ type filter hook {hook} priority 0; {rules}; }}"
    a.host.run("nft", "--file", "-", stdin=f"table inet filter {{\n{chain}\n}}\n")
    fixes = apply_fixes(gateway, "firewall")
    assert "of chain walls in table inet filter drops UDP 500" in fixes
    assert "drops ESP" in fixes
    sprat.start_pair(a, b, encapsulation="raw")
    assert can_transfer_tcp(a, b)


def test_unsupported_firewall_rule_is_reported_as_note(lab):
    gateway, a, _, _ = configure_gateway_with_lan(lab)
    chain = "chain forward { type filter hook forward priority 0; policy drop; meta cpu 0 accept; }"
    a.host.run("nft", "--file", "-", stdin=f"table inet filter {{\n{chain}\n}}\n")
    assert "not understood" in apply_fixes(gateway, "firewall", level="note")


def test_firewalld_finding_suggests_firewalld_command(lab):
    gateway, a, _, _ = configure_gateway_with_lan(lab)
    chain = "chain filter_FORWARD { type filter hook forward priority 10; reject; }"
    a.host.run("nft", "--file", "-", stdin=f"table inet firewalld {{\n{chain}\n}}\n")
    [finding] = get_findings(gateway, "firewall")
    assert "--zone=trusted --add-interface=sprat0" in finding["command"]


def test_unreadable_firewall_rules_are_reported(lab):
    gateway, a, _, _ = configure_gateway_with_lan(lab)
    [finding] = get_findings(gateway, "firewall", "setpriv", "--bounding-set=-net_admin")
    assert "cannot read" in finding["text"]
    a.host.run("iptables-legacy", "-P", "FORWARD", "DROP")
    assert "iptables-legacy" in get_findings(gateway, "firewall")[0]["text"]


def test_disabled_offloads_are_reported_and_fixed(lab):
    gateway, a, b, _ = configure_gateway_with_lan(lab)
    a.host.run("ethtool", "-K", "wan", "tx", "off", "gro", "off")
    fixes = apply_fixes(gateway, "offloads", level="note")
    assert "wan tx on" in fixes
    assert "wan gro on" in fixes
    no_offload_gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)], offload=False)
    assert "offload = false" in get_findings(no_offload_gateway, "offloads")[0]["text"]


def test_missing_fpga_is_reported(lab):
    a, b = lab.add_two_sites()
    gateway = Sprat.configure(
        a, [sprat.make_tunnel(a, b)], fpga={"device": f"sim:{lab.directory}/none"}
    )
    [stopped] = get_findings(gateway, "fpga")
    [running] = get_findings(gateway.start(), "fpga")
    assert all(f"{lab.directory}/none" in finding["text"] for finding in (stopped, running))
