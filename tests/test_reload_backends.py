"""A reload switches the backend while SAs are established and carry traffic."""

import pytest

from harness import sprat
from harness.board import Board
from harness.config_reload import reload_config, reload_expecting_failure, rewrite_config
from harness.flows import NumberedFlows
from harness.keys import make_manual_keys
from harness.marks import uses_simulator
from harness.polling import wait_until
from harness.traffic import can_ping, wait_until_reachable

pytestmark = uses_simulator

BACKEND_SEQUENCE = [
    "software",
    "fpga",
    "simd",
    "fpga",
    "software",
    "simd",
    "software",
    "fpga",
    "software",
    "simd",
]


def sum_packets(backends):
    return sum(backend["packets"] for backend in backends.values())


def wait_for_backend_packets(daemon, backend):
    before = daemon.get_backend_packet_count(backend)
    wait_until(
        f"packets on {backend}", lambda: daemon.get_backend_packet_count(backend) > before + 10
    )


@pytest.mark.parametrize(("keying", "workers"), [("ike", 2), ("manual", 1)])
def test_ten_backend_switches_under_traffic_lose_no_packet(lab, keying, workers):
    a, b = lab.add_two_sites()
    if keying == "ike":
        local_tunnel, peer_tunnel = sprat.make_tunnel(a, b), sprat.make_responder_tunnel(b, a)
    else:
        keys = make_manual_keys()
        local_tunnel, peer_tunnel = (
            sprat.make_manual_tunnel(a, b, keys),
            sprat.make_manual_tunnel(b, a, keys.swap_directions()),
        )
    board = Board(a.host).start()
    right = sprat.start_daemon(b, peer_tunnel)
    left = sprat.start_daemon(a, local_tunnel, workers=workers)
    wait_until_reachable(a, b)
    spi = left.wait_for_child_sa()["inbound_spi"]

    with NumberedFlows(a, b, flow_count=2, size=(64, 64, 64, 200), interval=0.004) as flows:
        for backend in BACKEND_SEQUENCE:
            settings = {"crypto": {"backend": backend}}
            if backend == "fpga":
                settings = board.make_settings(small_packet_bytes=128)
            output = reload_config(left, [local_tunnel], workers=workers, **settings)
            assert output == f"reloaded: no tunnel changed; the backend is now {backend}"
            assert (left.get_status()["fpga"] is not None) == (backend == "fpga")
            wait_for_backend_packets(left, backend)

    assert flows.find_lost_packets() == []
    assert flows.is_in_order()
    status = left.get_status()
    [child] = status["tunnels"][0]["children"]
    assert child["inbound_spi"] == spi
    assert (
        sum_packets(status["backends"])
        == child["packets_in"] + child["packets_out"]
        >= 4 * flows.sent
    )
    assert set(left.get_drops()) | set(right.get_drops()) <= {"no_sa"}


def test_device_applies_new_settings_and_is_restored_after_rejected_reload(lab):
    a, b = lab.add_two_sites()
    board = Board(a.host).start()
    left = sprat.start_with_default_peer(a, b, board.make_settings(small_packet_bytes=500))
    tunnel = sprat.make_tunnel(a, b)

    def is_ping_sent_to_board():
        before = left.get_backend_packet_count("fpga")
        assert can_ping(a, b, "-s200")
        return left.get_backend_packet_count("fpga") > before

    assert not is_ping_sent_to_board()
    reload_config(left, [tunnel], **board.make_settings(small_packet_bytes=100))
    assert is_ping_sent_to_board()

    conflicting_tunnel = sprat.make_tunnel(a, b, name="other", interface="wan")
    rewrite_config(
        left, [tunnel, conflicting_tunnel], **board.make_settings(small_packet_bytes=500)
    )
    assert "already exists" in reload_expecting_failure(left)
    assert is_ping_sent_to_board()
    assert left.process.stop() == 0
