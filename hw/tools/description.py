"""Reads description.toml into typed records."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HW = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Register:
    name: str
    offset: int
    access: str
    bits: int
    doc: str
    align: int = 0


@dataclass(frozen=True)
class Field:
    name: str
    first_bit: int
    bits: int
    is_bytes: bool
    doc: str


@dataclass(frozen=True)
class Description:
    ciphers: dict[str, dict[str, Any]]
    architectures: dict[str, str]
    hashes: dict[str, dict[str, int]]
    images: dict[str, dict[str, int]]
    configurations: dict[str, dict[str, int]]
    constants: dict[str, int]
    enums: dict[str, dict[str, str]]
    registers: list[Register]
    ring_registers: list[Register]
    records: dict[str, list[Field]]

    def get_config_index(self, name: str) -> int:
        return list(self.configurations).index(name)

    def get_cores(self, cipher: str) -> list[str]:
        """Returns the cores that implement `cipher`, in order of architecture number."""
        return [
            cipher,
            *(core for core, base_cipher in self.architectures.items() if base_cipher == cipher),
        ]

    def get_absent_cores(self, present_cores: Collection[str]) -> frozenset[str]:
        """Returns the cores whose files are unused. An architecture uses its cipher's files."""
        needed = {*present_cores, *(self.architectures.get(core) for core in present_cores)}
        return frozenset({*self.ciphers, *self.architectures, *self.hashes} - needed)


def load_description() -> Description:
    tables = tomllib.loads((HW / "description.toml").read_text())
    ciphers, hashes = tables["ciphers"], tables["hashes"]
    configurations = tables["images"] | tables["units"]
    architectures = tables["architectures"]
    for name, settings in configurations.items():
        if unknown := set(settings) - {"lanes", "ghash_cycles", *ciphers, *architectures, *hashes}:
            raise SystemExit(f"description.toml: {name} has unknown cores: {', '.join(unknown)}")
        if any(
            core in settings and base_cipher in settings
            for core, base_cipher in architectures.items()
        ):
            raise SystemExit(f"description.toml: {name} has two cores for one cipher")
    cores = {
        "cipher": {"none": "No cipher"}
        | {name: _describe_cipher(ciphers[name]) for name in ciphers},
        "hash": {"none": "No MAC"}
        | {name: f"Tags of up to {hashes[name]['digest_bytes']} bytes" for name in hashes},
    }
    return Description(
        ciphers=ciphers,
        architectures=architectures,
        hashes=hashes,
        images=tables["images"],
        configurations=configurations,
        constants=tables["constants"],
        enums=tables["enums"] | cores,
        registers=_parse_registers(tables["registers"]),
        ring_registers=_parse_registers(tables["ring_registers"]),
        records={name: _parse_fields(fields) for name, fields in tables["records"].items()},
    )


def to_camel_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def get_record_bytes(fields: list[Field]) -> int:
    return sum(field.bits for field in fields) // 8


def _describe_cipher(cipher: dict[str, Any]) -> str:
    lengths = " or ".join(map(str, cipher["key_bytes"]))
    unit = "A stream, in steps" if cipher.get("stream") else "Blocks"
    return f"{unit} of {cipher['block_bytes']} bytes, keys of {lengths}"


def _parse_registers(table: dict[str, dict[str, Any]]) -> list[Register]:
    return [Register(name, 4 * index, **table[name]) for index, name in enumerate(table)]


def _parse_fields(table: dict[str, dict[str, Any]]) -> list[Field]:
    fields: list[Field] = []
    for name, entry in table.items():
        bits = entry.get("bits") or 8 * entry["bytes"]
        first_bit = sum(field.bits for field in fields)
        fields.append(Field(name, first_bit, bits, "bytes" in entry, entry["doc"]))
    return fields
