"""UDP flows with sequence numbers, to detect packet loss and reordering."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from .errors import HarnessError
from .lab import Site
from .polling import wait_until
from .traffic import open_udp_pair

# Limits the duration of a flow that its test never stops.
MAX_BURSTS = 50_000


class NumberedFlows:
    """UDP flows that run in both directions for the duration of a `with` block.

    A tuple for `size` is used round-robin. `interval` is the time between bursts, in seconds.
    """

    def __init__(
        self,
        a: Site,
        b: Site,
        *,
        flow_count: int = 1,
        burst_size: int = 1,
        size: int | tuple[int, ...] = 64,
        interval: float = 0.002,
    ) -> None:
        self.sent = 0
        self._burst_size = burst_size
        self._sizes = (size,) if isinstance(size, int) else size
        self._interval = interval
        self._received_numbers: dict[socket.socket, list[int]] = {
            flow_socket: [] for _ in range(flow_count) for flow_socket in open_udp_pair(a, b)
        }
        for flow_socket in self._received_numbers:
            flow_socket.setblocking(False)
        self._stop_event = threading.Event()
        self._pool = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        self._send_future = self._pool.submit(self._send)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._pool.shutdown()
        self._send_future.result()

    def wait_for_more_packets(self) -> None:
        """Waits for more than 20 further packets per flow, to exercise a preceding change."""
        sent = self.sent
        wait_until("more traffic", lambda: self.sent > sent + 20)

    def get_min_received_count(self) -> int:
        return min(len(numbers) for numbers in self._received_numbers.values())

    def find_lost_packets(self, timeout: float = 5) -> list[int]:
        """Returns the sequence numbers that have not been received within `timeout` seconds."""

        def find_missing() -> list[int]:
            self._receive_pending()
            sent = set(range(self.sent))
            return [
                n
                for numbers in self._received_numbers.values()
                for n in sorted(sent - set(numbers))
            ]

        with suppress(HarnessError):
            wait_until("the last datagrams", lambda: not find_missing(), timeout)
        return find_missing()

    def is_in_order(self) -> bool:
        return all(numbers == sorted(set(numbers)) for numbers in self._received_numbers.values())

    def _send(self) -> None:
        for _ in range(MAX_BURSTS):
            for flow_socket in self._received_numbers:
                for number in range(self.sent, self.sent + self._burst_size):
                    size = self._sizes[number % len(self._sizes)]
                    flow_socket.send(number.to_bytes(4).ljust(size, b"\0"))
            self.sent += self._burst_size
            self._receive_pending()
            if self._stop_event.wait(self._interval):
                return

    def _receive_pending(self) -> None:
        for flow_socket, numbers in self._received_numbers.items():
            with suppress(BlockingIOError):
                while True:
                    numbers.append(int.from_bytes(flow_socket.recv(4)))
