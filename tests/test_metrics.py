"""Prometheus metrics, read with Prometheus's own parser."""

import re
import socket
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import sprat
from harness.polling import wait_until
from harness.sprat import ROOT, Sprat
from harness.traffic import can_ping

PORT = 7296
METRICS_REQUEST = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"


def open_connection(site, address="127.0.0.1"):
    client = site.host.open_socket(socket.AF_INET, socket.SOCK_STREAM)
    client.connect((address, PORT))
    return client


def send_request(site, request, address="127.0.0.1"):
    with open_connection(site, address) as client, client.makefile("rb") as response:
        client.sendall(request)
        head, _, body = response.read().decode().partition("\r\n\r\n")
    assert f"Content-Length: {len(body.encode())}\r\n" in head
    return int(head.split()[1]), body


def scrape_metrics(site, address="127.0.0.1"):
    """Returns the sample values, keyed by metric name and label values."""
    code, body = send_request(site, METRICS_REQUEST, address)
    assert code == 200
    families = text_string_to_metric_families(body)
    samples = [sample for family in families for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(values) == len(samples)
    return values


def list_listening_addresses(site):
    return [line.split()[3] for line in site.host.run("ss", "-Hltn").splitlines()]


def test_metrics_are_disabled_by_default_and_listen_on_loopback(lab):
    a, b = lab.add_two_sites()
    for settings, expected in [
        ({}, []),
        ({"metrics": {}}, [f"127.0.0.1:{PORT}"]),
        ({"metrics": {"listen": 9100}}, ["127.0.0.1:9100"]),
    ]:
        gateway = sprat.start_daemon(a, sprat.make_tunnel(a, b), **settings)
        assert list_listening_addresses(a) == expected
        gateway.process.stop()
    sprat.start_daemon(a, sprat.make_tunnel(a, b), metrics={"listen": f"{a.outer}:{PORT}"})
    assert scrape_metrics(b, a.outer)["sprat_tunnel_up", "site"] == 0


def test_counters_persist_across_rekey_and_labels_are_escaped(lab):
    a, b = lab.add_two_sites()
    name, identity = 'a"} 1 \\n é', 'x"}\\'
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a, local_id=identity))
    gateway = sprat.start_daemon(
        a, sprat.make_tunnel(a, b, name=name, remote_id=identity), metrics={}
    )
    gateway.wait_until_up()
    assert all(can_ping(a, b) for _ in range(3))
    gateway.run_control_command("rekey", name)
    wait_until(
        "the old SA to be deleted", lambda: len(gateway.get_tunnel_status()["children"]) == 1
    )
    assert all(can_ping(a, b) for _ in range(2))
    wait_until(
        "5 packets", lambda: scrape_metrics(a)["sprat_tunnel_packets_total", name, "in"] == 5
    )

    values, tunnel = scrape_metrics(a), gateway.get_tunnel_status()
    assert values["sprat_tunnel_up", name] == values["sprat_tunnel_rekeys_total", name, "esp"] == 1
    assert values["sprat_tunnel_bytes_total", name, "out"] == tunnel["traffic"]["bytes_out"] > 0
    assert values["sprat_backend_packets_total", "simd"] == 10
    assert values["sprat_guard_in_force", "filter"] == 1
    assert values["sprat_drops_total", "replayed"] == 0
    assert ("sprat_tunnel_info", name, tunnel["peer_id"], tunnel["ike"], "aes128gcm16") in values
    documented = re.findall(r"`(sprat_\w+)", (ROOT / "docs/reference/monitoring.md").read_text())
    assert {key[0] for key in values} == {metric for metric in documented if "_fpga_" not in metric}


def test_invalid_requests_are_rejected(lab):
    a, b = lab.add_two_sites()
    sprat.start_daemon(a, sprat.make_tunnel(a, b), metrics={})
    assert send_request(a, b"GET / HTTP/1.0\r\n\r\n")[0] == 404
    assert send_request(a, b"POST /metrics HTTP/1.0\r\n\r\n")[0] == 405
    assert send_request(a, b"\x16\x03\x01\n")[0] == 400
    assert send_request(a, b"GET /metrics HTTP/1.0\r\nA: ".ljust(8192, b"a"))[0] == 400
    assert send_request(a, b"GET /metrics?a=b HTTP/1.0\r\n\r\n")[0] == 200


def test_idle_connections_are_bounded_and_do_not_block_scrapes(lab):
    a, b = lab.add_two_sites()
    sprat.start_daemon(a, sprat.make_tunnel(a, b), metrics={})
    idle_clients = [open_connection(a) for _ in range(100)]
    for client in idle_clients[::2]:
        with suppress(ConnectionError):
            client.sendall(METRICS_REQUEST[:10])
    assert scrape_metrics(a)["sprat_tunnel_up", "site"] == 0
    assert len(a.host.run("ss", "-Htn", "state", "established", f"sport {PORT}").splitlines()) <= 16


def test_port_in_use_is_reported(lab):
    a, b = lab.add_two_sites()
    listener = a.host.open_socket(socket.AF_INET, socket.SOCK_STREAM)
    listener.bind(("127.0.0.1", PORT))
    listener.listen()
    log = Sprat.configure(a, [sprat.make_tunnel(a, b)], metrics={}).start_expecting_failure()
    assert f"cannot serve metrics at 127.0.0.1:{PORT}" in log


@pytest.mark.parametrize("listen", [0, 70000, "192.0.2.1", ":9100", "example.net:9100", True])
def test_invalid_listen_address_is_rejected(lab, listen):
    a, b = lab.add_two_sites()
    assert (
        "listen: "
        in Sprat.configure(
            a, [sprat.make_tunnel(a, b)], metrics={"listen": listen}
        ).start_expecting_failure()
    )
