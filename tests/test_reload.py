"""A reload adds, changes and removes tunnels without affecting the others."""

import json
import signal
from datetime import UTC, datetime, timedelta

import pytest

from harness import sprat
from harness.certificates import CertificateEntity, format_subject, make_sprat_credentials
from harness.config_reload import reload_config, reload_expecting_failure, rewrite_config
from harness.flows import NumberedFlows
from harness.keys import PSK, make_manual_keys
from harness.polling import wait_until
from harness.traffic import can_ping, get_route, ping, wait_until_reachable

NO_SUBNETS = {"local_subnets": None, "remote_subnets": None}
TUNNEL_TYPES = ["ike", "manual", "route-based"]


def make_second_tunnels(tunnel_type, a, b):
    """Returns both peers' tables for a tunnel between two new subnets, and the new sites."""
    c, d = a.add_inner_address("10.3.0.1"), b.add_inner_address("10.4.0.1")
    settings = {"name": "second", "interface": "vpn" if tunnel_type == "route-based" else None}
    if tunnel_type == "manual":
        keys = make_manual_keys()
        tunnels = [
            sprat.make_manual_tunnel(c, d, keys, **settings),
            sprat.make_manual_tunnel(d, c, keys.swap_directions()),
        ]
    else:
        tunnels = [sprat.make_tunnel(c, d, **settings), sprat.make_tunnel(d, c)]
    return tunnels[0], {**tunnels[1], "name": "second"}, c, d


def list_spis(daemon, name="site"):
    return [
        (child["inbound_spi"], child["outbound_spi"])
        for child in daemon.get_tunnel_status(name)["children"]
    ]


def list_tunnel_names(daemon):
    return [tunnel["name"] for tunnel in daemon.get_status()["tunnels"]]


def list_interfaces(site):
    return {link_info["ifname"] for link_info in json.loads(site.host.run("ip", "-json", "link"))}


def dump_rules_and_routes(site):
    return site.host.run("nft", "list", "ruleset") + site.host.run_ip("route show table all")


@pytest.mark.parametrize("tunnel_type", TUNNEL_TYPES)
def test_adding_changing_and_removing_tunnel_does_not_affect_another(lab, tunnel_type):
    a, b = lab.add_two_sites()
    first = sprat.make_tunnel(a, b)
    local_tunnel, peer_tunnel, c, d = make_second_tunnels(tunnel_type, a, b)
    left, right = sprat.start_pair(a, b, {"workers": 2})
    wait_until_reachable(a, b)
    before = list_spis(left)

    with NumberedFlows(a, b, flow_count=3) as flows:
        assert reload_config(left, [local_tunnel, first], workers=2) == "reloaded: added second"
        reload_config(right, [sprat.make_responder_tunnel(b, a), peer_tunnel], workers=2)
        if tunnel_type == "route-based":
            a.host.run_ip(f"route add {d.subnet} dev vpn")
        wait_until_reachable(c, d)
        assert list_tunnel_names(left) == ["second", "site"]
        assert "10.4.0.0/24" in dump_rules_and_routes(a)
        flows.wait_for_more_packets()

        changed = {**local_tunnel, "local": a.outer}
        assert reload_config(left, [first, changed], workers=2) == "reloaded: restarted second"
        wait_until_reachable(c, d)
        flows.wait_for_more_packets()

        assert reload_config(left, [first], workers=2) == "reloaded: removed second"
        assert list_tunnel_names(left) == ["site"]
        assert not ping(d, c, "-c1", "-W0.3")
        flows.wait_for_more_packets()

    assert flows.find_lost_packets() == []
    assert flows.is_in_order()
    assert list_spis(left) == before
    assert left.get_tunnel_status()["traffic"]["packets_out"] >= 3 * flows.sent
    assert "10.4.0.0/24" not in dump_rules_and_routes(a)
    assert list_interfaces(a) == {"lo", "wan", "sprat0"}
    assert left.process.stop() == 0


def test_tunnel_moves_between_shared_and_dedicated_interface(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    reload_config(left, [sprat.make_tunnel(a, b, interface="vpn", tunnel_address="10.1.0.9/32")])
    assert list_interfaces(a) == {"lo", "wan", "vpn"}
    a.host.run_ip(f"route add {b.subnet} dev vpn")
    wait_until_reachable(a, b)

    reload_config(left, [sprat.make_tunnel(a, b)], interface="other0")
    assert list_interfaces(a) == {"lo", "wan", "other0"}
    wait_until_reachable(a, b)
    assert "other0" in get_route(a, b.inner)


def test_changed_psk_deletes_existing_sas(lab):
    a, b = lab.add_two_sites()
    left, right = sprat.start_pair(a, b)
    reload_config(right, [sprat.make_responder_tunnel(b, a, psk=PSK[::-1])])
    assert list_spis(right) == []
    assert not ping(a, b, "-c1", "-W0.3")
    reload_config(left, [sprat.make_tunnel(a, b, psk=PSK[::-1])])
    wait_until_reachable(a, b)


def test_trusted_peer_stays_connected_and_new_files_are_watched(lab):
    a, b = lab.add_two_sites()
    ca = CertificateEntity.create_root()
    sun, moon = ca.issue_gateway("sun"), ca.issue_gateway("moon")
    local_tunnel = sprat.make_tunnel(
        a, b, **make_sprat_credentials(a, sun, ca), remote_id=format_subject("moon")
    )
    sprat.start_daemon(
        b,
        sprat.make_responder_tunnel(
            b, a, **make_sprat_credentials(b, moon, ca), remote_id=format_subject("sun")
        ),
    )
    left = sprat.start_daemon(a, local_tunnel).wait_until_up()
    before = list_spis(left)

    crl = a.host.write_file("later.crl", ca.issue_crl())
    assert reload_config(left, [{**local_tunnel, "crl": str(crl)}]) == "reloaded: adjusted site"
    assert list_spis(left) == before
    a.host.write_file("draft.crl", ca.issue_crl(moon)).rename(crl)
    wait_until(
        "the revocation", lambda: "revoked" in (left.get_tunnel_status()["last_error"] or "")
    )
    assert list_spis(left) == []


def test_local_settings_apply_to_established_sas(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    before = list_spis(left)
    settings = {"name": "Site", "mtu": 1300, "priority": 5, "valid_until": "2099-01-01T00:00:00Z"}
    assert reload_config(left, [sprat.make_tunnel(a, b, **settings)]) == "reloaded: adjusted Site"
    assert {key: left.get_tunnel_status()[key] for key in settings} == settings
    assert "mtu 1300" in a.host.run_ip("link show sprat0")
    assert list_spis(left, "Site") == before

    reload_config(left, [sprat.make_tunnel(a, b, rekey_after_bytes="1GB")])
    wait_until("a rekey for the new limit", lambda: left.get_tunnel_status()["rekeys"] == 1)
    reload_config(left, [sprat.make_tunnel(a, b, rekey_after_bytes="1GB", rekey_after="1s")])
    wait_until("a rekey by the new time", lambda: left.get_tunnel_status()["rekeys"] > 1)


def test_disabled_tunnel_stays_down_after_change(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    left.run_control_command("down", "site")
    for tunnel in (sprat.make_tunnel(a, b), sprat.make_tunnel(a, b, local=a.outer)):
        reload_config(left, [tunnel])
        assert not ping(a, b, "-c1", "-W0.5")
        assert "sprat down" in left.get_tunnel_status()["last_error"]
    left.run_control_command("up", "site")
    wait_until_reachable(a, b)


@pytest.mark.parametrize("tunnel_type", TUNNEL_TYPES[:2])
def test_valid_until_expires_tunnel_and_later_value_restores_it(lab, tunnel_type):
    a, b = lab.add_two_sites()
    local_tunnel, peer_tunnel, c, d = make_second_tunnels(tunnel_type, a, b)
    sprat.start_daemon(b, peer_tunnel)
    left = sprat.start_daemon(a, local_tunnel).wait_until_up()
    expiry = (datetime.now(UTC) + timedelta(seconds=1)).isoformat(timespec="seconds")
    reload_config(left, [{**local_tunnel, "valid_until": expiry}])
    wait_until("the tunnel to expire", lambda: left.get_tunnel_status()["state"] == "expired")
    assert not ping(c, d, "-c1", "-W0.3")
    reload_config(left, [{**local_tunnel, "valid_until": "2099-01-01T00:00:00Z"}])
    wait_until_reachable(c, d)


def test_rejected_reload_changes_nothing(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, {"workers": 1})
    wait_until_reachable(a, b)
    first, (second, *_) = (
        sprat.make_tunnel(a, b, mtu=1300),
        make_second_tunnels("route-based", a, b),
    )
    keys = make_manual_keys(first_spi=left.wait_for_child_sa()["inbound_spi"] - 1)
    third = {**sprat.make_tunnel(a, b, name="third"), "remote_subnets": ["10.5.0.0/24"]}
    missing_board_settings = {
        "crypto": {"backend": "fpga"},
        "fpga": {"device": f"sim:{lab.directory}/none"},
    }
    before = (list_spis(left), left.get_tunnel_status()["mtu"], a.host.get_network_state())

    for tunnel, settings, expected_error in [
        ({**third, "mtu": "large"}, {}, "sprat.toml:"),
        (third, {"workers": 3}, "a change to workers needs a restart"),
        (third, {"offload": False}, "a change to offload needs a restart"),
        (third, {"interface": "other0"}, "interface needs a restart"),
        (third, missing_board_settings, "the device cannot be used"),
        ({**third, "interface": "wan"}, {}, "interface wan already exists"),
        (sprat.make_manual_tunnel(a, b, keys, name="third"), {}, "has the inbound spi"),
    ]:
        rewrite_config(left, [first, second, tunnel], **{"workers": 1, **settings})
        assert expected_error in reload_expecting_failure(left)
        assert expected_error in left.process.read_log()
        assert list_tunnel_names(left) == ["site"]
        assert (
            list_spis(left),
            left.get_tunnel_status()["mtu"],
            a.host.get_network_state(),
        ) == before
    left.config_path.unlink()
    assert "cannot read" in reload_expecting_failure(left)
    assert can_ping(a, b)


def test_partially_applied_reload_is_rolled_back(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    wait_until_reachable(a, b)
    second = sprat.make_tunnel(a, b, interface="vpn", tunnel_address="fd99::1/64", **NO_SUBNETS)
    a.host.run_ip("tuntap add mode tun name spare multi_queue")
    a.host.set_sysctl("ipv6/conf/default/disable_ipv6", 1)
    third = sprat.make_tunnel(a, b, name="third", interface="spare")
    rewrite_config(left, [second, third])
    assert "cannot add fd99::1/64" in reload_expecting_failure(left)
    assert list_interfaces(a) == {"lo", "wan", "sprat0", "spare"}
    assert "10.2.0.0/24" in dump_rules_and_routes(a)
    assert can_ping(a, b)


def test_sighup_reloads_config(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    left.config_path.write_text("nonsense")
    left.host.run("kill", f"-{signal.SIGHUP}", str(left.process.pid))
    wait_until("the reload to fail", lambda: "not reloaded" in left.process.read_log())
    rewrite_config(left, [sprat.make_tunnel(a, b), make_second_tunnels("ike", a, b)[0]])
    left.host.run("kill", f"-{signal.SIGHUP}", str(left.process.pid))
    wait_until("the new tunnel", lambda: list_tunnel_names(left) == ["site", "second"])


def test_manual_keys_reuse_no_sequence_number_and_accept_no_replay(esp_fixture):
    other_tunnel = sprat.make_tunnel(
        esp_fixture.gateway, esp_fixture.remote, name="other", remote="any", remote_id="x.example"
    )
    sequence_numbers, accepted = [], []
    for tunnels, settings in [
        ([{**esp_fixture.tunnel, "local": esp_fixture.gateway.outer}], {}),
        ([esp_fixture.tunnel], {"crypto": {"backend": "software"}}),
        ([esp_fixture.tunnel], {}),
        ([{**esp_fixture.tunnel, "name": "renamed"}], {}),
        ([other_tunnel], {}),
        ([esp_fixture.tunnel], {}),
    ]:
        reload_config(esp_fixture.sprat, tunnels, **settings)
        if tunnels != [other_tunnel]:
            esp_fixture.peer.send(*accepted)
            assert esp_fixture.delivers_only_new_traffic()
            accepted.append(esp_fixture.peer.seal(esp_fixture.make_inbound_packet()))
            esp_fixture.peer.send(accepted[-1])
            esp_fixture.receive_on_lan()
            esp_fixture.send_from_lan(*[esp_fixture.make_outbound_packet()] * 5)
            sequence_numbers += [esp_fixture.peer.receive().sequence for _ in range(5)]
    assert sequence_numbers == list(range(1, 26))

    esp_fixture.sprat.process.kill()
    esp_fixture.sprat.start()
    esp_fixture.send_from_lan(esp_fixture.make_outbound_packet())
    assert esp_fixture.peer.receive().sequence > 25


def test_corrupt_state_file_rejects_first_manual_tunnel(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    (left.state_dir / "manual-keys.json").write_text("{")
    rewrite_config(left, [sprat.make_tunnel(a, b), make_second_tunnels("manual", a, b)[0]])
    assert "is damaged" in reload_expecting_failure(left)
    assert list_tunnel_names(left) == ["site"]
