"""Seeded random configs and host events, checked against the invariant in harness/leak_model.py.

SPRAT_LEAK_SEQUENCES sets the number of sequences.
"""

import os
import random
import time

import pytest

from harness.host_events import HostEvents
from harness.leak_model import PRIMARY_UPLINK, Direction, generate_model
from harness.leak_network import LeakNetwork
from harness.polling import wait_until

SEQUENCE_COUNT = int(os.environ.get("SPRAT_LEAK_SEQUENCES", "20"))
EVENTS_PER_SEQUENCE = 12
# Longer than the daemon's debounce interval, so that probes run before and after it expires.
EVENT_INTERVAL = 0.04


def wait_for_traffic_in_both_directions(network):
    """Checks that probes are forwarded, so that their absence on an uplink is significant."""
    lan_link = "lan" if network.model.has_lan_interface else PRIMARY_UPLINK
    tunnel_names = {tunnel.name for tunnel in network.model.tunnels if not tunnel.is_route_based}

    def has_traffic():
        network.send_probes()
        seen = {(probe.direction, link) for probe, link in network.observed}
        is_encrypted = any((Direction.OUTBOUND, name) in seen for name in tunnel_names)
        return (Direction.DECRYPTED, lan_link) in seen and (is_encrypted or not tunnel_names)

    wait_until("probes in both directions", has_traffic)


def run_sequence(lab, seed, guard=True):
    """Returns the first violations, and the events up to them."""
    generator = random.Random(seed)
    network = LeakNetwork(lab, generate_model(generator), guard)
    events = HostEvents(network, generator)
    events.start_daemon()
    wait_for_traffic_in_both_directions(network)
    network.set_probing(True)
    history = [str(network.model)]
    for _ in range(EVENTS_PER_SEQUENCE):
        history.append(events.apply_random_event())
        network.send_probes()
        time.sleep(EVENT_INTERVAL)
        network.send_probes()
        if violations := network.list_violations():
            return violations, history
    return [], history


@pytest.mark.parametrize("seed", range(SEQUENCE_COUNT))
def test_random_host_events_leak_no_packet(lab, seed):
    violations, history = run_sequence(lab, seed)
    assert not violations, "\n".join([*violations, *history])


def test_model_detects_leaks_without_guards(lab):
    violations, _ = run_sequence(lab, seed=0, guard=False)
    assert violations
