"""Secrets for test tunnels."""

import random
from dataclasses import dataclass

from .suites import CBC_KEY_BYTES, MAC_KEY_BYTES

PSK = "m1Qe7vXw0cTz9LkR4bHs2NdY6uJa8GfP3oVi5ExC"


@dataclass(frozen=True)
class ManualSa:
    spi: int
    encryption_key: bytes
    integrity_key: bytes


@dataclass(frozen=True)
class ManualKeys:
    """The two SAs of a tunnel, from one peer's point of view."""

    suite: str
    outbound: ManualSa
    inbound: ManualSa

    def swap_directions(self) -> ManualKeys:
        return ManualKeys(self.suite, self.inbound, self.outbound)


def make_manual_keys(suite: str = "aes128-sha256", first_spi: int = 0x1001) -> ManualKeys:
    cipher, mac = suite.split("-")
    rng = random.Random(f"{suite} {first_spi}")
    outbound, inbound = (
        ManualSa(spi, rng.randbytes(CBC_KEY_BYTES[cipher]), rng.randbytes(MAC_KEY_BYTES[mac]))
        for spi in (first_spi, first_spi + 1)
    )
    return ManualKeys(suite, outbound, inbound)
