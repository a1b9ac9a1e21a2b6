"""Two tunnels to one subnet: the one with the lower `priority` sends, and both receive."""

import pytest

from harness import sprat
from harness.polling import wait_until
from harness.traffic import can_ping, open_udp_pair, wait_until_reachable


class RedundantTunnels:
    """A local site, and two remote gateways that have the same inner address."""

    def __init__(self, lab, **settings):
        _, (self.local_site, first, second) = lab.add_routed_sites(3)
        self.sites = {"backup": second.add_inner_address(first.inner), "primary": first}
        self.peers = {
            name: sprat.start_daemon(site, sprat.make_responder_tunnel(site, self.local_site))
            for name, site in self.sites.items()
        }
        # The backup is first in the config, so that only `priority` can select the primary.
        tables = (
            sprat.make_tunnel(
                self.local_site, self.sites[name], name=name, priority=priority, **settings
            )
            for name, priority in (("backup", 20), ("primary", 10))
        )
        self.gateway = sprat.start_daemon(self.local_site, *tables)
        for name in self.sites:
            self.gateway.wait_until_up(name)

    def list_sending_tunnels(self):
        return [
            tunnel["name"] for tunnel in self.gateway.get_status()["tunnels"] if tunnel["sending"]
        ]

    def is_sending_on(self, name):
        """Whether a ping uses the tunnel `name`, and status reports it as the only sender."""
        before = self.peers[name].wait_for_child_sa()["packets_in"]
        is_answered = can_ping(self.local_site, self.sites[name])
        received_count = self.peers[name].wait_for_child_sa()["packets_in"] - before
        return is_answered and received_count == 1 and self.list_sending_tunnels() == [name]


@pytest.fixture
def tunnels(lab):
    return RedundantTunnels(lab)


def test_preferred_tunnel_sends_and_both_receive(tunnels):
    assert tunnels.is_sending_on("primary")
    assert tunnels.peers["backup"].wait_for_child_sa()["packets_in"] == 0
    text = tunnels.gateway.get_status_text()
    assert "10, sending" in text
    assert "20, standing by" in text

    for site in tunnels.sites.values():
        local_socket, remote_socket = open_udp_pair(tunnels.local_site, site)
        remote_socket.send(b"hello")
        assert local_socket.recv(100) == b"hello"
    assert tunnels.gateway.get_drops() == {}


def test_unresponsive_peer_causes_failover_and_failback(lab):
    tunnels = RedundantTunnels(lab, dpd_delay="1s", dpd_timeout="2s")
    with tunnels.peers["primary"].process.suspend():
        # Well under the 30 s of the default settings, and without traffic to trigger DPD.
        wait_until("the failover", lambda: tunnels.list_sending_tunnels() == ["backup"], timeout=15)
        assert tunnels.is_sending_on("backup")
        assert tunnels.gateway.get_tunnel_status("primary")["last_error"]
    wait_until("the failback", lambda: tunnels.list_sending_tunnels() == ["primary"])
    wait_until_reachable(tunnels.local_site, tunnels.sites["primary"])
    assert tunnels.is_sending_on("primary")


def test_clean_peer_shutdown_causes_immediate_failover(tunnels):
    tunnels.peers["primary"].process.stop()
    wait_until("the failover", lambda: tunnels.list_sending_tunnels() == ["backup"], timeout=9)
    assert tunnels.is_sending_on("backup")


def test_down_and_up_move_traffic_before_returning(tunnels):
    tunnels.gateway.run_control_command("down", "primary")
    assert tunnels.is_sending_on("backup")
    tunnels.gateway.run_control_command("up", "primary")
    assert tunnels.is_sending_on("primary")
