"""iperf3 between the inner addresses of two sites."""

import json

from .errors import HarnessError
from .lab import Site
from .polling import DEFAULT_TIMEOUT, wait_until


def run_iperf(a: Site, b: Site, duration: int, *options: str) -> float:
    """Sends from `a` to `b` for `duration` seconds, and returns the received bits per second."""
    server = b.host.spawn("iperf3", "--server", "--one-off", "--forceflush", "--bind", b.inner)
    wait_until("iperf3 to listen", lambda: "listening" in server.read_log())
    rate = run_iperf_client(a, b.inner, duration, *options)
    server.wait()
    return rate


def run_iperf_client(site: Site, server: str, duration: int, *options: str) -> float:
    """Returns the received bits per second, summed over both directions."""
    output = site.host.run(
        *("iperf3", "--json", "--bind", site.inner, "--client", server, "--time", str(duration)),
        *options,
        timeout=duration + DEFAULT_TIMEOUT,
    )
    report = json.loads(output)
    if "error" in report:
        raise HarnessError(f"iperf3: {report['error']}")
    sums = (total for name, total in report["end"].items() if name.startswith("sum_received"))
    return sum(float(total["bits_per_second"]) for total in sums)
