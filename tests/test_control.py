"""`sprat up`, `down` and `rekey`, `valid_until`, and the commands that make keys."""

import socket
import time
from datetime import datetime, timedelta, timezone

import pytest

from harness import sprat
from harness.keys import PSK, make_manual_keys
from harness.polling import wait_until
from harness.traffic import can_ping, ping, wait_until_reachable


def run_expecting_failure(gateway, *arguments):
    socket_path = str(gateway.control_socket)
    result = gateway.host.run_unchecked(sprat.get_binary(), *arguments, "--socket", socket_path)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def is_unreachable(a, b):
    return not ping(a, b, "-c1", "-W0.3") and not ping(b, a, "-c1", "-W0.3")


def start_both_initiators(a, b, keying, **local_settings):
    """Both peers initiate, so each tries to re-establish a tunnel after the other's `down`."""
    if keying == "ike":
        tunnels = sprat.make_tunnel(a, b, **local_settings), sprat.make_tunnel(b, a)
    else:
        keys = make_manual_keys()
        tunnels = (
            sprat.make_manual_tunnel(a, b, keys, **local_settings),
            sprat.make_manual_tunnel(b, a, keys.swap_directions()),
        )
    right = sprat.start_daemon(b, tunnels[1])
    return sprat.start_daemon(a, tunnels[0]), right


@pytest.mark.parametrize("keying", ["ike", "manual"])
def test_down_persists_until_up_although_peer_initiates(lab, keying):
    a, b = lab.add_two_sites()
    left, right = start_both_initiators(a, b, keying)
    wait_until_reachable(a, b)
    packet_count = sum(backend["packets"] for backend in left.get_status()["backends"].values())

    assert left.run_control_command("down", "SITE") == "site: down\n"
    assert is_unreachable(a, b)
    status = left.get_tunnel_status()
    assert (status["state"], status["sending"], status["children"]) == ("down", False, [])
    assert "sprat up site" in status["last_error"]

    assert left.run_control_command("up", "site") == "site: up\n"
    assert (
        sum(backend["packets"] for backend in left.get_status()["backends"].values())
        == packet_count
    )
    assert can_ping(a, b)
    assert left.get_tunnel_status()["last_error"] is None
    assert "replayed" not in right.get_drops()


def test_rekey_returns_after_keys_are_replaced(lab):
    a, b = lab.add_two_sites()
    left, right = sprat.start_pair(a, b)
    for gateway in (left, right):
        before = gateway.get_tunnel_status()
        assert gateway.run_control_command("rekey", "site") == "site: rekeyed\n"
        assert gateway.get_tunnel_status()["rekeys"] == before["rekeys"] + 1
        assert can_ping(a, b)
        assert gateway.wait_for_child_sa()["inbound_spi"] != before["children"][0]["inbound_spi"]
        gateway.run_control_command("rekey", "site", "--ike")
        assert gateway.get_tunnel_status()["ike_rekeys"] == before["ike_rekeys"] + 1
        assert can_ping(a, b)


def test_failed_command_reports_the_reason(lab):
    a, b = lab.add_two_sites()
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a, psk=PSK[::-1]))
    assert f"waiting for {a.outer} to initiate" in right.get_tunnel_status()["last_error"]
    assert "not up after 1 s" in run_expecting_failure(right, "up", "site", "--timeout", "1")

    left = sprat.start_daemon(a, sprat.make_tunnel(a, b))
    assert "authentication" in run_expecting_failure(left, "up", "site")
    assert "nothing to rekey" in run_expecting_failure(left, "rekey", "site")
    assert 'did you mean "site"' in run_expecting_failure(left, "down", "sitte")
    assert right.get_tunnel_status()["peer_id"] == a.outer
    assert f"last sent the identity {a.outer}" in right.get_status_text()


def test_rekey_fails_with_unresponsive_peer_or_manual_keys(lab):
    _, (a, b, c) = lab.add_routed_sites(3)
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    manual_tunnel = sprat.make_manual_tunnel(a, c, make_manual_keys(), name="fixed")
    left = sprat.start_daemon(a, sprat.make_tunnel(a, b), manual_tunnel).wait_until_up("site")
    with right.process.suspend():
        assert "not rekeyed after 1 s" in run_expecting_failure(
            left, "rekey", "site", "--timeout", "1"
        )
    assert "manual keys" in run_expecting_failure(left, "rekey", "fixed")


def test_malformed_control_request_closes_only_that_connection(esp_fixture):
    for request in (b"\n", b"\xff\n", b'{"verb": "down"}\n', b"{" * 5000):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(esp_fixture.sprat.control_socket))
            client.sendall(request)
            with pytest.raises((ConnectionResetError, IndexError)):
                client.recv(1)[0]
    assert esp_fixture.sprat.get_tunnel_status()["state"] == "up"


@pytest.mark.parametrize("keying", ["ike", "manual"])
def test_valid_until_disables_tunnel_across_restarts(lab, keying):
    a, b = lab.add_two_sites()
    zone = timezone(timedelta(hours=-7))
    expiry = datetime.fromtimestamp(int(time.time()) + 4, zone)
    left, right = start_both_initiators(a, b, keying, valid_until=expiry.isoformat())
    wait_until_reachable(a, b)

    # Polls the log, because a status request would wake a daemon whose timer had not fired.
    wait_until("the tunnel to expire", lambda: "valid_until passed" in left.process.read_log())
    assert time.time() >= expiry.timestamp()
    assert is_unreachable(a, b)
    assert left.get_tunnel_status()["state"] == "expired"
    assert "valid_until passed" in run_expecting_failure(left, "up", "site")
    assert keying == "manual" or right.get_tunnel_status()["state"] != "up"

    left.process.stop()
    assert left.start().get_tunnel_status()["state"] == "expired"
    assert is_unreachable(a, b)


def test_keys_from_keypair_establish_tunnel(lab):
    a, b = lab.add_two_sites()
    paths = [site.host.directory / "site.key" for site in (a, b)]
    public_keys = [
        a.host.run(sprat.get_binary(), "keypair", str(path), *options)
        for path, options in zip(paths, ([], ["--type", "ecdsa"]), strict=True)
    ]
    assert paths[0].stat().st_mode & 0o777 == 0o600
    assert "exists" in a.host.run_unchecked(sprat.get_binary(), "keypair", str(paths[0])).stderr
    assert a.host.run(sprat.get_binary(), "pubkey", str(paths[0])) == public_keys[0]

    pinned_key_path = b.host.write_file(
        "peer.pub", a.host.run(sprat.get_binary(), "pubkey", "--pem", str(paths[0]))
    )
    peer_settings = {"psk": None, "private_key": "site.key", "remote_public_key_file": "peer.pub"}
    local_settings = {"psk": None, "private_key": "site.key", "remote_public_key": public_keys[1]}
    right = sprat.start_daemon(b, sprat.make_responder_tunnel(b, a, **peer_settings))
    sprat.start_daemon(a, sprat.make_tunnel(a, b, **local_settings)).wait_until_up()
    assert can_ping(a, b)

    pinned_key_path.write_text("damaged")
    [warning] = wait_until("a warning", lambda: right.get_tunnel_status()["warnings"])
    assert str(pinned_key_path) in warning
    assert can_ping(a, b)
    pinned_key_path.write_text(public_keys[1])
    wait_until("the old key to be rejected", lambda: right.get_tunnel_status()["state"] == "down")
    assert right.get_tunnel_status()["warnings"] == []


def test_manual_tunnel_follows_peer_to_new_port(esp_fixture):
    new_port_socket = esp_fixture.remote.host.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
    new_port_socket.bind((esp_fixture.remote.outer, 40001))
    new_port_socket.sendto(
        esp_fixture.peer.seal(esp_fixture.make_inbound_packet()), (esp_fixture.gateway.outer, 4500)
    )
    wait_until(
        "the new port",
        lambda: (
            esp_fixture.sprat.wait_for_child_sa()["peer"] == f"{esp_fixture.remote.outer}:40001"
        ),
    )
    esp_fixture.send_from_lan(esp_fixture.make_outbound_packet())
    assert new_port_socket.recv(2000)[:4] == esp_fixture.keys.outbound.spi.to_bytes(4, "big")
