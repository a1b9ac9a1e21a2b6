"""A link that drops, delays and duplicates frames. A thread forwards them, in place of netem."""

import heapq
import random
import select
import socket
import threading
import time
from collections import Counter
from contextlib import suppress

from harness.capture import ETH_P_ALL
from harness.lab import Lab, Site

LOSS_RATE = 0.03
DUPLICATION_RATE = 0.01
DELAY_RATE = 0.1
MAX_DELAY = 0.1


class LossyLink:
    def __init__(self, lab: Lab, a: Site, b: Site) -> None:
        self.counts = Counter[str]()
        bridge = lab.add_host("wire")
        self._sockets: list[socket.socket] = []
        for number, site in enumerate((a, b)):
            port = f"port{number}"
            lab.add_link((site.host, "wan", site.outer), (bridge, port, f"203.0.113.{number + 1}"))
            # Frames must be segmented and checksummed before the packet socket reads them.
            site.host.run("ethtool", "--offload", "wan", "tx", "off")
            self._sockets.append(bridge.open_socket(socket.AF_PACKET, socket.SOCK_RAW))
            self._sockets[-1].bind((port, ETH_P_ALL))
        self._rng = random.Random(1)
        self._delayed: list[tuple[float, int, bytes]] = []
        self._stop_event = threading.Event()
        thread = threading.Thread(target=self._forward_frames, daemon=True)
        thread.start()
        bridge.add_cleanup(thread.join)
        bridge.add_cleanup(self._stop_event.set)

    def _forward_frames(self) -> None:
        while not self._stop_event.is_set():
            while self._delayed and self._delayed[0][0] <= time.monotonic():
                self._send(*heapq.heappop(self._delayed)[1:])
            timeout = self._delayed[0][0] - time.monotonic() if self._delayed else 0.1
            for port_socket in select.select(self._sockets, [], [], max(timeout, 0))[0]:
                # A site's namespace is destroyed before this one, which deletes its link.
                with suppress(OSError):
                    frame, (_, _, packet_type, _, _) = port_socket.recvfrom(1 << 16)
                    if packet_type != socket.PACKET_OUTGOING:
                        self._impair_frame(1 - self._sockets.index(port_socket), frame)

    def _impair_frame(self, port_index: int, frame: bytes) -> None:
        actions = ("lost", "doubled", "delayed", "passed")
        weights = (
            LOSS_RATE,
            DUPLICATION_RATE,
            DELAY_RATE,
            1 - LOSS_RATE - DUPLICATION_RATE - DELAY_RATE,
        )
        [action] = self._rng.choices(actions, weights)
        self.counts[action] += 1
        if action in ("doubled", "passed"):
            self._send(port_index, frame)
        if action in ("doubled", "delayed"):
            send_time = time.monotonic() + self._rng.uniform(0, MAX_DELAY)
            heapq.heappush(self._delayed, (send_time, port_index, frame))

    def _send(self, port_index: int, frame: bytes) -> None:
        # The destination interface may be down.
        with suppress(OSError):
            self._sockets[port_index].send(frame)
