"""The host's state after a start, a failed start and a stop."""

import re
import signal
import socket

import pytest

from harness import sprat
from harness.sprat import Sprat
from harness.traffic import can_ping


@pytest.mark.parametrize(
    "signal_number", [signal.SIGTERM, signal.SIGINT], ids=lambda signal_number: signal_number.name
)
@pytest.mark.parametrize(("version", "encapsulation"), [(4, "udp"), (6, "raw")])
def test_clean_stop_leaves_only_guards(lab, version, encapsulation, signal_number):
    a, b = lab.add_two_sites(version, version)
    before = a.host.get_network_state()
    left, _ = sprat.start_pair(a, b, encapsulation=encapsulation)
    assert can_ping(a, b)
    assert a.host.get_network_state() != before

    assert left.process.stop(signal_number) == 0
    assert "LOWER_UP" not in a.host.run_ip("link show sprat0")
    assert "dev sprat0" not in a.host.run_ip("route show table 7296")
    a.host.run(sprat.get_binary(), "clear")
    assert a.host.get_network_state() == before
    assert not left.control_socket.exists()
    assert left.process.list_session_pids() == []


def test_stop_does_not_wait_for_unresponsive_peer(lab):
    left, right = sprat.start_pair(*lab.add_two_sites())
    with right.process.suspend():
        assert left.process.stop() == 0


def test_start_cleans_up_after_crash(lab):
    a, b = lab.add_two_sites()
    before = a.host.get_network_state()
    left, _ = sprat.start_pair(a, b)
    left.process.kill()
    assert left.control_socket.exists()

    left.start().wait_until_up()
    assert can_ping(a, b)
    assert left.process.stop() == 0
    a.host.run(sprat.get_binary(), "clear")
    assert a.host.get_network_state() == before


def test_second_instance_fails_without_affecting_first(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b)
    routes = a.host.run_ip("rule show", "route show table 7296")

    second = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    assert str(left.state_dir) in second.start_expecting_failure()
    assert a.host.run_ip("rule show", "route show table 7296") == routes
    assert left.get_tunnel_status()["state"] == "up"
    assert can_ping(a, b)


def test_instance_with_separate_files_fails_without_affecting_first(lab):
    a, b = lab.add_two_sites()
    sprat.start_pair(a, b)
    second = Sprat.configure(a, [sprat.make_tunnel(a, b)], name="second", interface="sprat1")
    assert "500" in second.start_expecting_failure()
    assert can_ping(a, b)


@pytest.mark.parametrize("port", [500, 4500])
def test_port_in_use_is_reported(lab, port):
    a, b = lab.add_two_sites()
    a.host.open_socket(socket.AF_INET, socket.SOCK_DGRAM).bind(("", port))
    before = a.host.get_network_state()
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b)])
    assert str(port) in re.findall(r"\d+", gateway.start_expecting_failure())
    assert a.host.get_network_state() == before
    assert not gateway.control_socket.exists()


def test_config_error_changes_no_network_state(lab):
    a, b = lab.add_two_sites()
    invalid_tunnel = sprat.make_tunnel(
        a, b, name="second", remote_subnets=["10.3.0.0/24"], rekey_afer="1h"
    )
    gateway = Sprat.configure(a, [sprat.make_tunnel(a, b), invalid_tunnel])
    line_number = len(gateway.config_path.read_text().splitlines())
    before = a.host.get_network_state()

    error_log = gateway.start_expecting_failure()
    assert re.search(rf"{gateway.config_path}\D+{line_number}\b", error_log)
    assert "rekey_afer" in error_log
    assert a.host.get_network_state() == before
    assert not gateway.state_dir.exists()


def test_interface_has_configured_name(lab):
    a, b = lab.add_two_sites()
    sprat.start_pair(a, b, {"interface": "office"})
    assert "dev office" in a.host.run_ip(f"route get {b.inner}")
    assert can_ping(a, b)
