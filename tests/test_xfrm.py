"""sprat against the Linux kernel's ESP, with manual keys."""

import itertools

import pytest

from harness import sprat, xfrm
from harness.board import Board, compile_image
from harness.guest import Guest
from harness.iperf import run_iperf_client
from harness.keys import make_manual_keys
from harness.lab import Lab, Site
from harness.marks import saturates_cpu
from harness.polling import wait_until
from harness.suites import MAC_KEY_BYTES
from harness.traffic import ping

pytestmark = saturates_cpu

# Every cipher and every MAC, though not every pair of them.
SUITES = [f"{cipher}-{mac}" for cipher, mac in zip(xfrm.CIPHERS, itertools.cycle(MAC_KEY_BYTES))]
NO_DROPS = {"too_old": 0, "replayed": 0, "auth_failed": 0}

parametrize_encapsulation = pytest.mark.parametrize("encapsulation", ["raw", "udp"])
spi_counter = itertools.count(0x1000, 2)


@pytest.fixture(scope="module")
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def guest(lab):
    return Guest(lab.add_site(1, "192.0.2.1"))


@pytest.fixture(scope="module")
def board(guest):
    compile_image("alternative")
    return Board(guest.site.host).start("--image", "alternative")


@pytest.fixture
def guest_site(guest):
    return Site(None, guest.outer, guest.inner, guest.subnet)


@pytest.fixture
def start_tunnel(guest, guest_site):
    """Configures both peers, and returns the guest's inbound SA and the gateway."""
    gateways = []

    def start_tunnel(suite, encapsulation, **daemon_settings):
        keys = make_manual_keys(suite, next(spi_counter))
        xfrm.install_tunnel(guest, keys.swap_directions(), encapsulation)
        tunnel = sprat.make_manual_tunnel(guest.site, guest_site, keys, encapsulation=encapsulation)
        gateways.append(sprat.start_daemon(guest.site, tunnel, **daemon_settings))
        return keys.outbound, gateways[-1].wait_until_up()

    yield start_tunnel
    for gateway in gateways:
        gateway.process.stop()


@parametrize_encapsulation
@pytest.mark.parametrize("suite", SUITES)
def test_each_suite_interoperates_with_xfrm(guest, guest_site, start_tunnel, suite, encapsulation):
    sa, _ = start_tunnel(suite, encapsulation)
    for size in (17, 56, 1300):
        assert len(ping(guest.site, guest_site, "-c2", "-i0.002", "-w10", f"-s{size}")) >= 2
    counters = xfrm.get_sa_counters(guest, sa)
    assert counters.pop("accepted") >= 6
    assert counters == NO_DROPS


@pytest.mark.parametrize("suite", ["cast128-sha1", "serpent192-sha256", "twofish256-sha256"])
def test_simulated_board_interoperates_with_xfrm(guest, guest_site, board, start_tunnel, suite):
    sa, gateway = start_tunnel(suite, "udp", **board.make_settings(small_packet_bytes=0))
    for size in (17, 56, 1300):
        assert ping(guest.site, guest_site, "-c1", "-W30", f"-s{size}", timeout=40)
    assert xfrm.get_sa_counters(guest, sa) == {"accepted": 3, **NO_DROPS}
    status = gateway.get_status()
    assert {
        name: backend["packets"]
        for name, backend in status["backends"].items()
        if backend["packets"]
    } == {"fpga": 6}


@parametrize_encapsulation
def test_four_workers_stay_within_32_packet_replay_window(guest, start_tunnel, encapsulation):
    sa, _ = start_tunnel("aes128-sha1", encapsulation, workers=4)
    guest.run(f"iperf3 --server --one-off --daemon --bind {guest.inner}")
    wait_until("iperf3 to listen", lambda: ":5201" in guest.run("ss -Hltn"))
    run_iperf_client(guest.site, guest.inner, 3, "--parallel", "8")
    wait_until("iperf3 to exit", lambda: ":5201" not in guest.run("ss -Hltn"))
    counters = xfrm.get_sa_counters(guest, sa)
    assert counters.pop("accepted") > 1000
    assert counters == NO_DROPS
