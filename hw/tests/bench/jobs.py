"""Jobs with random contents, and their expected outputs from the `cryptography` package."""

import hmac
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.decrepit.ciphers.algorithms import IDEA, TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from bench import layout

CIPHERS: dict[str, Callable[[bytes], Any]] = {
    "des": lambda key: TripleDES((key * 3)[:24]),
    "idea": IDEA,
    "aes": algorithms.AES,
}


@dataclass(frozen=True)
class Suite:
    cipher: str
    key_length: int
    mode: str
    hash: str
    tag_length: int


@dataclass
class Job:
    """`output` is the data that a successful job writes, by offset from the destination."""

    fields: layout.Fields
    source: bytes = b""
    output: dict[int, bytes] = field(default_factory=dict)
    status: str = "success"
    is_stale: bool = False  # its descriptor has the checksum from before the ring wrapped


class Key:
    def __init__(self, suite: Suite, slot: int) -> None:
        self.suite = suite
        self.slot = slot
        self._cipher_key = random.randbytes(suite.key_length)
        self._mac_key = random.randbytes(0 if suite.hash == "none" else 20)

    def install(self) -> Job:
        suite = self.suite
        fields: layout.Fields = {"opcode": "install_key", "slot": self.slot, "hash": suite.hash}
        record: layout.Fields = {"mac_key": self._mac_key, "cipher_key": self._cipher_key}
        fields |= {"cipher": suite.cipher, "key_length": suite.key_length}
        return Job(fields, layout.pack_record("key_record", record))

    def release(self) -> Job:
        return Job({"opcode": "release_key", "slot": self.slot})

    def seal(self, length: int, *, extended: bool = False) -> Job:
        fields, plaintext, ciphertext, tag = self._make_packet(length, extended)
        output = self._get_body_output(ciphertext) | {round_up_to_words(length): tag}
        return Job(fields | {"opcode": "seal"}, plaintext, output)

    def open(self, length: int, *, extended: bool = False) -> Job:
        fields, plaintext, ciphertext, tag = self._make_packet(length, extended)
        output = self._get_body_output(plaintext) | {round_up_to_words(length): tag}
        return Job(fields | {"opcode": "open"}, ciphertext, output)

    def make_stale_job(self, length: int) -> Job:
        job = self.seal(length)
        job.is_stale, job.status = True, "stale_descriptor"
        return job

    def _get_body_output(self, data: bytes) -> dict[int, bytes]:
        return {} if self.suite.mode == "none" else {0: data}

    def _make_packet(
        self, length: int, extended: bool
    ) -> tuple[layout.Fields, bytes, bytes, bytes]:
        suite = self.suite
        plaintext, iv = random.randbytes(length), random.randbytes(16)
        associated = random.randbytes(random.choice([8, 16, 24]) if suite.tag_length else 0)
        sequence_high = random.getrandbits(32)
        if suite.mode == "gcm":
            sealed = AESGCM(self._cipher_key).encrypt(iv[:12], plaintext, associated)
            ciphertext, tag = sealed[:length], sealed[length:]
        else:
            ciphertext = self._encrypt(iv, plaintext)
            covered = associated + ciphertext + (sequence_high.to_bytes(4) if extended else b"")
            tag = hmac.digest(self._mac_key, covered, suite.hash) if suite.tag_length else b""
        fields: layout.Fields = {
            "mode": suite.mode,
            "extended": extended,
            "slot": self.slot,
            "length": length,
            "associated_length": len(associated),
            "tag_length": suite.tag_length,
            "iv": iv,
            "associated": associated,
            "sequence_high": sequence_high,
        }
        return fields, plaintext, ciphertext, tag[: suite.tag_length]

    def _encrypt(self, iv: bytes, plaintext: bytes) -> bytes:
        if self.suite.mode == "none":
            return plaintext
        cipher = CIPHERS[self.suite.cipher](self._cipher_key)
        iv = iv[: cipher.block_size // 8]
        chained: dict[str, Any] = {"ecb": modes.ECB(), "cbc": modes.CBC(iv), "ctr": modes.CTR(iv)}
        return bytes(Cipher(cipher, chained[self.suite.mode]).encryptor().update(plaintext))


def round_up_to_words(length: int) -> int:
    return -(-length // 8) * 8
