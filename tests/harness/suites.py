"""The ESP suites, by their proposal keywords."""

import re

KEY_BITS = (128, 192, 256)

AEADS = [*(f"aes{bits}gcm16" for bits in KEY_BITS), "chacha20poly1305"]
CTR_CIPHERS = [f"aes{bits}ctr" for bits in KEY_BITS]
CBC_KEY_BYTES = {
    "des": 8,
    "3des": 24,
    "idea": 16,
    "cast128": 16,
    **{
        f"{name}{bits}": bits // 8
        for name in ("aes", "blowfish", "serpent", "twofish")
        for bits in KEY_BITS
    },
}
MAC_KEY_BYTES = {"md5": 16, "sha1": 20, "sha256": 32, "sha256_96": 32, "sha384": 48, "sha512": 64}
TAG_BYTES = {"md5": 12, "sha1": 12, "sha256": 16, "sha256_96": 12, "sha384": 24, "sha512": 32}

SUITES = AEADS + [
    f"{cipher}-{mac}" for cipher in (*CBC_KEY_BYTES, *CTR_CIPHERS) for mac in MAC_KEY_BYTES
]

BLOCK_64_BIT_CIPHERS = "des|idea|cast|blowfish"


def needs_legacy(proposal: str) -> bool:
    return re.search(f"{BLOCK_64_BIT_CIPHERS}|md5|modp1024|modp1536", proposal) is not None


def compute_tunnel_mtu(suite: str, path_mtu: int, outer_version: int, encapsulation: str) -> int:
    """Returns the size of the largest inner packet that fits `path_mtu` (RFC 4303 layout)."""
    cipher, _, mac = suite.partition("-")
    if cipher in CBC_KEY_BYTES:
        iv_bytes = alignment = 8 if re.search(BLOCK_64_BIT_CIPHERS, cipher) else 16
    else:
        iv_bytes, alignment = 8, 4
    header_bytes = (
        {4: 20, 6: 40}[outer_version] + {"udp": 8, "raw": 0}[encapsulation] + 8 + iv_bytes
    )
    encrypted_bytes = path_mtu - header_bytes - (TAG_BYTES[mac] if mac else 16)
    return encrypted_bytes - encrypted_bytes % alignment - 2
