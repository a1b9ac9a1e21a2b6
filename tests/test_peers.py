"""Each example in configs/peers, against strongSwan configured to behave like that peer."""

import ipaddress
import re
import tomllib
from dataclasses import replace

import pytest

from harness.interop import rekey_child_from_strongswan, wait_for_matching_child_sa
from harness.keys import PSK
from harness.polling import wait_until
from harness.sprat import ROOT, Sprat
from harness.strongswan import StrongSwan, make_connection
from harness.traffic import can_ping, can_transfer_tcp, wait_until_reachable

EXAMPLE_DIRECTORY = ROOT / "configs/peers"
AWS_GROUPS = "modp1024-modp2048-modp3072-modp4096-ecp256-ecp384-ecp521"
AWS_CBC = f"aes128-aes256-sha1-sha256-sha384-sha512-{AWS_GROUPS}"
# For each cloud: its IKE and ESP proposals, then our cipher and its PFS group after a rekey.
CLOUDS = {
    "aws": (
        f"{AWS_CBC}, aes128gcm16-aes256gcm16-prfsha1-prfsha256-prfsha384-prfsha512-{AWS_GROUPS}",
        f"aes128gcm16-aes256gcm16-{AWS_GROUPS}, {AWS_CBC}",
        ("AES_GCM_16", "ECP_384"),
    ),
    "azure": (
        "aes256-aes128-3des-sha1-sha256-modp1024",
        "aes256gcm16, aes256-aes128-3des-sha1-sha256",
        ("AES_GCM_16", None),
    ),
    "google-cloud": (
        "aes128gcm16-aes256gcm16-prfsha256-modp2048, aes128-aes256-sha256-modp2048",
        # Only a rekey negotiates the DH group, so only a rekey skips the first proposal.
        "aes128gcm16-aes256gcm16-ecp521, aes128-aes256-sha1-sha256-modp2048",
        ("AES_CBC", "MODP_2048"),
    ),
}


def start_example(site, name):
    text = (EXAMPLE_DIRECTORY / f"{name}.toml").read_text()
    text = re.sub(r"/etc/sprat/[\w-]+\.psk", str(site.host.write_file("psk", PSK)), text)
    return Sprat(site.host, text).start()


def rekey_from_both_peers(gateway, strongswan):
    """Returns strongSwan's view of the child SA after sprat's rekey, and after its own."""
    name, first = (
        gateway.get_tunnel_status()["name"],
        wait_for_matching_child_sa(gateway, strongswan),
    )
    gateway.run_control_command("rekey", name)
    after_sprat_rekey = wait_for_matching_child_sa(gateway, strongswan)
    assert after_sprat_rekey["spi-in"] != first["spi-in"]
    gateway.run_control_command("rekey", name, "--ike")
    rekey_child_from_strongswan(gateway, strongswan)
    return after_sprat_rekey, wait_for_matching_child_sa(gateway, strongswan)


def get_algorithms(child):
    return child["encr-alg"], child.get("dh-group")


def test_every_peer_example_is_tested():
    listed = {*CLOUDS, "fortigate", "mikrotik", "strongswan"}
    assert {path.stem for path in EXAMPLE_DIRECTORY.glob("*.toml")} == listed


def test_strongswan_example_connects_and_rekeys(lab):
    a, b = lab.add_two_sites()
    text = (EXAMPLE_DIRECTORY / "strongswan.swanctl.conf").read_text()
    strongswan = StrongSwan(b, a, text=text.replace("REPLACE-WITH-THE-KEY", PSK))
    gateway = start_example(a, "strongswan").wait_until_up()
    rekey_from_both_peers(gateway, strongswan)
    assert can_transfer_tcp(a, b)


def test_mikrotik_example_connects_and_rekeys(lab):
    a, b = lab.add_two_sites()
    gateway = start_example(a, "mikrotik")
    esp, ike = "aes256-aes192-aes128-sha1-modp1024", "aes128-3des-sha1-modp2048-modp1024"
    strongswan = StrongSwan(b, a, esp, ike, child={"start_action": "start"})
    gateway.wait_until_up()
    for child in rekey_from_both_peers(gateway, strongswan):
        assert get_algorithms(child) == ("AES_CBC", "MODP_1024")
    assert can_transfer_tcp(a, b)


def test_fortigate_example_keeps_one_sa_per_subnet_pair(lab):
    a, b = lab.add_two_sites()
    lans = {"lan": b, "second": b.add_inner_address("10.2.1.1")}
    groups = "modp2048-modp1536"
    ciphers = ("aes128-aes256-sha1-sha256", "aes128gcm16-aes256gcm16", "chacha20poly1305")
    esp = [f"{cipher}-{groups}" for cipher in ciphers]
    children = {
        name: {"local_ts": lan.subnet, "remote_ts": a.subnet, "esp_proposals": esp}
        for name, lan in lans.items()
    }
    connection = {"proposals": f"aes128-aes256-sha256-{groups}", "children": children}
    # A connection that differs in any setting gets an IKE SA of its own.
    reverse_connection = {**make_connection(b, a, "", ""), **connection, "keyingtries": 2}
    strongswan = StrongSwan(
        b, a, connection=connection, swanctl={"connections": {"back": reverse_connection}}
    )
    gateway = start_example(a, "fortigate").wait_until_up()

    def wait_for_matching_spis(excluded_spis=frozenset()):
        """Returns the SPIs once both peers have one SA per pair, none in `excluded_spis`."""

        def find_matching_spis():
            sprat_spis = {
                child["inbound_spi"]
                for child in gateway.get_tunnel_status()["children"]
                if child["sending"]
            }
            strongswan_spis = {int(child["spi-out"], 16) for child in strongswan.list_child_sas()}
            return (
                sprat_spis == strongswan_spis
                and len(sprat_spis) == len(lans)
                and not sprat_spis & excluded_spis
                and sprat_spis
            )

        matching_spis = wait_until("one SA for each pair", find_matching_spis)
        assert all(can_ping(a, lan) for lan in lans.values())
        return matching_spis

    wait_for_matching_spis()
    for name in lans:
        strongswan.run_swanctl("--initiate", "--ike", "back", "--child", name)
    before = wait_for_matching_spis()
    assert "initiating IKE_SA back" in strongswan.process.read_log()
    wait_until("one IKE SA", lambda: len(strongswan.list_ike_sas()) == 1)
    gateway.run_control_command("rekey", "fortigate")
    before = wait_for_matching_spis(excluded_spis=before)
    for name in lans:
        strongswan.rekey_child(name)
    wait_for_matching_spis(excluded_spis=before)
    assert {child["dh-group"] for child in strongswan.list_child_sas()} == {"MODP_2048"}
    assert not gateway.get_tunnel_status()["uncovered"]


def start_cloud_gateway(site, a, name, table):
    """Starts a route-based strongSwan. Returns it, and the two tunnel addresses as sites."""
    ike, esp, _ = CLOUDS[name]
    wildcard_selectors = {"local_ts": "0.0.0.0/0", "remote_ts": "0.0.0.0/0"}
    strongswan = StrongSwan(
        site, a, esp, ike, child=wildcard_selectors, charon={"install_routes": "no"}
    )
    local_interface = ipaddress.ip_interface(table["tunnel_address"])
    peer_address = local_interface.network[1]
    site.host.run_ip(f"addr add {peer_address}/30 dev ipsec0", f"route add {a.subnet} dev ipsec0")
    return (
        strongswan,
        replace(a, inner=str(local_interface.ip)),
        replace(site, inner=str(peer_address)),
    )


@pytest.mark.parametrize("name", CLOUDS)
def test_cloud_example_connects_rekeys_and_fails_over(lab, name):
    _, (a, b, standby) = lab.add_routed_sites(3)
    # Both cloud gateways lead to the same network.
    standby = standby.add_inner_address(b.inner)
    tables = tomllib.loads((EXAMPLE_DIRECTORY / f"{name}.toml").read_text())["tunnel"]
    cloud_gateways = [
        start_cloud_gateway(site, a, name, tables[n]) for n, site in enumerate((b, standby))
    ]
    gateway = start_example(a, name)
    a.host.set_sysctl(f"ipv4/conf/{tables[0]['interface']}/ignore_routes_with_linkdown", 1)
    for metric, (table, (_, local, remote)) in enumerate(zip(tables, cloud_gateways, strict=True)):
        gateway.wait_until_up(table["name"])
        a.host.run_ip(
            f"route add {b.subnet} dev {table['interface']} src {a.inner} metric {metric}"
        )
        wait_until_reachable(local, remote)

    strongswan = cloud_gateways[0][0]
    assert wait_for_matching_child_sa(gateway, strongswan)["encr-alg"] == "AES_GCM_16"
    for child in rekey_from_both_peers(gateway, strongswan):
        assert get_algorithms(child) == CLOUDS[name][2]
    assert can_transfer_tcp(a, b)
    assert not gateway.get_tunnel_status()["warnings"]

    strongswan.process.stop()
    wait_until_reachable(a, standby)
    assert can_transfer_tcp(a, standby)
