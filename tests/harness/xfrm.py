"""The Linux kernel's own ESP, with manual keys, in the guest."""

import re

from .guest import Guest
from .keys import ManualKeys, ManualSa
from .suites import CBC_KEY_BYTES, TAG_BYTES

CIPHERS = [cipher for cipher in CBC_KEY_BYTES if cipher != "idea"]


def install_tunnel(guest: Guest, keys: ManualKeys, encapsulation: str) -> None:
    """Replaces the guest's SAs and policies. `keys` are from the guest's point of view."""
    site = guest.site
    outbound_endpoints, inbound_endpoints = (
        f"src {guest.outer} dst {site.outer}",
        f"src {site.outer} dst {guest.outer}",
    )
    guest.run(
        "ip xfrm state flush",
        "ip xfrm policy flush",
        _build_state_command(outbound_endpoints, keys.outbound, keys.suite, encapsulation),
        _build_state_command(inbound_endpoints, keys.inbound, keys.suite, encapsulation),
        _build_policy_command(outbound_endpoints, f"dir out src {guest.subnet} dst {site.subnet}"),
        _build_policy_command(inbound_endpoints, f"dir in src {site.subnet} dst {guest.subnet}"),
    )


def get_sa_counters(guest: Guest, sa: ManualSa) -> dict[str, int]:
    """Returns the number of packets that `sa` accepted, and that it dropped for each cause."""
    state = guest.run(f"ip -s xfrm state list spi {sa.spi}")
    pattern = r"current:\s+\d+\(bytes\), (\d+)\(packets\).*window (\d+) replay (\d+) failed (\d+)"
    values = map(int, re.findall(pattern, state, re.DOTALL)[0])
    return dict(zip(("accepted", "too_old", "replayed", "auth_failed"), values, strict=True))


def _build_state_command(endpoints: str, sa: ManualSa, suite: str, encapsulation: str) -> str:
    cipher, mac = suite.split("-")
    kernel_cipher = {"3des": "des3_ede", "cast128": "cast5"}.get(
        cipher, cipher.rstrip("0123456789")
    )
    return (
        f"ip xfrm state add {endpoints} proto esp spi {sa.spi} mode tunnel replay-window 32"
        f" enc 'cbc({kernel_cipher})' 0x{sa.encryption_key.hex()}"
        f" auth-trunc 'hmac({mac.removesuffix('_96')})' 0x{sa.integrity_key.hex()}"
        f" {8 * TAG_BYTES[mac]}"
        + (" encap espinudp 4500 4500 0.0.0.0" if encapsulation == "udp" else "")
    )


def _build_policy_command(endpoints: str, selector: str) -> str:
    return f"ip xfrm policy add {selector} tmpl {endpoints} proto esp mode tunnel"
