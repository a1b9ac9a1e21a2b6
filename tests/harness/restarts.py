"""Kills and restarts one peer of a tunnel while the other keeps sending."""

import re
import time
from dataclasses import dataclass

from . import sprat
from .lab import Lab, Site
from .polling import wait_until
from .sprat import Sprat
from .strongswan import StrongSwan
from .traffic import wait_until_reachable


@dataclass(frozen=True)
class PeerRole:
    program: str
    is_initiator: bool

    def start(self, site: Site, peer: Site) -> Sprat | StrongSwan:
        if self.program == "sprat":
            make_config = sprat.make_tunnel if self.is_initiator else sprat.make_responder_tunnel
            # The DPD interval is one hour, so that DPD cannot be what restores the tunnel.
            return sprat.start_daemon(site, make_config(site, peer, dpd_delay="1h"))
        return StrongSwan(
            site,
            peer,
            connection={"dpd_delay": "1h", "keyingtries": 0},
            child={"start_action": "start", "dpd_action": "restart"} if self.is_initiator else {},
        )


SPRAT, SPRAT_HUB = PeerRole("sprat", is_initiator=True), PeerRole("sprat", is_initiator=False)
STRONGSWAN, STRONGSWAN_HUB = (
    PeerRole("strongswan", is_initiator=True),
    PeerRole("strongswan", is_initiator=False),
)

# The peer that is killed, and the one that keeps running. A hub is only a responder.
RESTART_CASES = {
    "sprat/sprat": (SPRAT, SPRAT),
    "sprat/sprat-hub": (SPRAT, SPRAT_HUB),
    "sprat-hub/sprat": (SPRAT_HUB, SPRAT),
    "sprat/strongswan": (SPRAT, STRONGSWAN),
    "sprat/strongswan-hub": (SPRAT, STRONGSWAN_HUB),
    "sprat-hub/strongswan": (SPRAT_HUB, STRONGSWAN),
    "strongswan/sprat": (STRONGSWAN, SPRAT),
    "strongswan/sprat-hub": (STRONGSWAN, SPRAT_HUB),
    "strongswan-hub/sprat": (STRONGSWAN_HUB, SPRAT),
}


class RestartScenario:
    def __init__(self, lab: Lab, case: str) -> None:
        self._sites = a, b = lab.add_two_sites()
        roles = dict(zip((a, b), RESTART_CASES[case], strict=True))
        # The responder starts first.
        start_order = sorted(((a, b), (b, a)), key=lambda pair: roles[pair[0]].is_initiator)
        daemons = {site: roles[site].start(site, peer) for site, peer in start_order}
        self._restarted_daemon = daemons[a]
        wait_until_reachable(b, a)
        if isinstance(self._restarted_daemon, Sprat) and not roles[a].is_initiator:
            # A hub writes peers.json asynchronously, which can take longer than a ping.
            wait_until(
                "the peer's address", (self._restarted_daemon.state_dir / "peers.json").exists
            )

    def measure_outage(self) -> float:
        """Returns the seconds from SIGKILL to the first reply to a ping that was sent after it."""
        a, b = self._sites
        ping = b.host.spawn("ping", "-nD", "-i0.01", "-w60", "-I", b.inner, a.inner)
        wait_until("a reply", lambda: "bytes from" in ping.read_log())
        kill_time = time.time()
        self._restarted_daemon.process.kill()
        exit_time = time.time()
        self._restarted_daemon.start()

        def find_first_reply_time() -> float | None:
            replies = re.findall(r"\[([\d.]+)] \d+ bytes from.*time=([\d.]+)", ping.read_log())
            return next(
                (
                    float(timestamp)
                    for timestamp, ms in replies
                    if float(timestamp) - float(ms) / 1e3 > exit_time
                ),
                0,
            )

        reply_time = wait_until("traffic to return", find_first_reply_time)
        ping.kill()
        return reply_time - kill_time
