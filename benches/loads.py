"""The loads that `compare` can measure."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from harness.iperf import run_iperf
from harness.traffic import ping
from implementations import Tunnel

SMALL_PAYLOAD_BYTES = 64


@dataclass(frozen=True)
class Load:
    description: str
    unit: str
    measure: Callable[[Tunnel, int], float]


def make_tcp_load(*options: str) -> Callable[[Tunnel, int], float]:
    return lambda tunnel, seconds: run_iperf(tunnel.a, tunnel.b, seconds, *options) / 1e9


def measure_small_packets(tunnel: Tunnel, seconds: int) -> float:
    options = ("--udp", "--bitrate", "0", "--length", str(SMALL_PAYLOAD_BYTES))
    return run_iperf(tunnel.a, tunnel.b, seconds, *options) / 8 / SMALL_PAYLOAD_BYTES / 1e3


def measure_round_trip(tunnel: Tunnel, _seconds: int) -> float:
    return statistics.median(ping(tunnel.a, tunnel.b, "-c200", "-i0.002"))


def measure_idle_cpu(tunnel: Tunnel, seconds: int) -> float:
    return tunnel.daemons[0].measure_cpu_seconds(seconds) * 1e3 / seconds if tunnel.daemons else 0


def measure_peak_memory(tunnel: Tunnel, _seconds: int) -> float:
    return max((daemon.get_peak_memory_mb() for daemon in tunnel.daemons), default=0)


# In execution order: the light loads before any that saturates the CPU, and memory last.
LOADS = {
    "idle": Load("one daemon's CPU time without traffic", "ms/s", measure_idle_cpu),
    "ping": Load("the median round trip", "us", measure_round_trip),
    "tcp": Load("one TCP stream", "Gb/s", make_tcp_load()),
    "tcp8": Load("eight TCP streams", "Gb/s", make_tcp_load("--parallel", "8")),
    "both": Load("a TCP stream each way, summed", "Gb/s", make_tcp_load("--bidir")),
    "small": Load("64-byte UDP payloads delivered", "kpps", measure_small_packets),
    "memory": Load("the larger daemon's peak resident size", "MB", measure_peak_memory),
}
