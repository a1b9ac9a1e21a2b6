"""A key for a 64-bit block cipher must not protect more than 1 GB."""

from harness import sprat
from harness.iperf import run_iperf
from harness.keys import make_manual_keys
from harness.marks import saturates_cpu
from harness.polling import wait_until

pytestmark = saturates_cpu

SUITE = "blowfish128-sha1"
BYTE_LIMIT = 1 << 30


def send_more_than_limit(a, b, gateway):
    def has_exceeded_limit():
        run_iperf(a, b, 2)
        return (
            sum(backend["bytes"] for backend in gateway.get_status()["backends"].values())
            > 1.1 * BYTE_LIMIT
        )

    wait_until("a gigabyte to pass", has_exceeded_limit, timeout=240)


def test_negotiated_key_is_replaced_at_byte_limit(lab):
    a, b = lab.add_two_sites()
    left, _ = sprat.start_pair(a, b, esp=[SUITE])
    send_more_than_limit(a, b, left)
    assert left.get_tunnel_status()["rekeys"] >= 1
    assert all(child["bytes_out"] <= BYTE_LIMIT for child in left.get_tunnel_status()["children"])


def test_manual_key_continues_with_warning_at_byte_limit(lab):
    a, b = lab.add_two_sites()
    keys = make_manual_keys(SUITE)
    sprat.start_daemon(b, sprat.make_manual_tunnel(b, a, keys.swap_directions()))
    left = sprat.start_daemon(a, sprat.make_manual_tunnel(a, b, keys))
    send_more_than_limit(a, b, left)
    [warning] = wait_until("a warning", lambda: left.get_tunnel_status()["warnings"])
    assert "1 GB" in warning
    assert "1 GB" in left.process.read_log()
