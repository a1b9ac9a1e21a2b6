"""Every ESP suite, with the software backend on one peer and the SIMD backend on the other."""

import pytest

from harness import sprat
from harness.polling import wait_until
from harness.suites import AEADS, SUITES, compute_tunnel_mtu
from harness.traffic import can_transfer_tcp


def start_software_and_simd(a, b, proposal):
    simd = sprat.start_daemon(
        b, sprat.make_responder_tunnel(b, a, esp=[proposal]), crypto={"backend": "simd"}
    )
    software = sprat.start_daemon(
        a, sprat.make_tunnel(a, b, esp=[proposal]), crypto={"backend": "software"}
    )
    return software.wait_until_up(), simd.wait_until_up()


@pytest.mark.parametrize("suite", SUITES)
def test_each_suite_interoperates_between_backends(lab, suite):
    a, b = lab.add_two_sites()
    software, simd = start_software_and_simd(a, b, suite)
    assert can_transfer_tcp(a, b)
    assert software.wait_for_child_sa()["esp"] == suite
    assert software.get_tunnel_status()["mtu"] == compute_tunnel_mtu(suite, 1500, 4, "udp")
    assert software.get_drops() == simd.get_drops() == {}


@pytest.mark.parametrize("suite", [*AEADS, "3des-md5", "aes128-sha256"])
def test_configured_backend_processes_the_packets(lab, suite):
    a, b = lab.add_two_sites()
    software, simd = start_software_and_simd(a, b, suite)
    assert can_transfer_tcp(a, b, size=100_000)

    def list_busy_backends(gateway):
        backends = gateway.get_status()["backends"]
        return [name for name, counters in backends.items() if counters["bytes"] >= 200_000]

    assert wait_until("the counters", lambda: list_busy_backends(software)) == ["software"]
    assert wait_until("the counters", lambda: list_busy_backends(simd)) == ["simd"]


@pytest.mark.parametrize("keyword", ["esn", "noesn"])
@pytest.mark.parametrize("suite", ["aes128gcm16", "chacha20poly1305", "aes256-sha384"])
def test_extended_sequence_numbers_are_negotiated(lab, suite, keyword):
    a, b = lab.add_two_sites()
    for gateway in start_software_and_simd(a, b, f"{suite}-{keyword}"):
        assert gateway.wait_for_child_sa()["esn"] == (keyword == "esn")
    assert can_transfer_tcp(a, b)
