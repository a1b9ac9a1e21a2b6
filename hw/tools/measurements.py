"""Reads measurements.toml: the rows to measure, and the design of each."""

import tomllib
from dataclasses import dataclass
from enum import Enum, auto

import description
from description import HW


class Kind(Enum):
    IMAGE = auto()
    UNIT = auto()
    BARE_CORE = auto()


@dataclass(frozen=True)
class Design:
    """A top level with its parameters, as it is routed."""

    name: str
    kind: Kind
    top: str
    parameters: dict[str, int]
    nextpnr_flags: list[str]
    absent_cores: frozenset[str]


@dataclass(frozen=True)
class Measurement:
    algorithm: str
    configuration: str
    target_gbps: float | None = None
    target_mbps_per_lut4: float | None = None


@dataclass(frozen=True)
class Plan:
    measurements: list[Measurement]
    designs: dict[str, Design]


def load_plan() -> Plan:
    tables = tomllib.loads((HW / "measurements.toml").read_text())
    hardware = description.load_description()
    designs: dict[str, Design] = {}

    def add_design(
        name: str, kind: Kind, top: str, parameters: dict[str, int], *cores: str
    ) -> None:
        flags = tables["nextpnr_flags"].get(name, "").split()
        designs[name] = Design(name, kind, top, parameters, flags, hardware.get_absent_cores(cores))

    for name, settings in hardware.configurations.items():
        config = {"Config": hardware.get_config_index(name)}
        if name in hardware.images:
            clock = {"ClockMhz": tables["board_mhz"][name]}
            add_design(name, Kind.IMAGE, "sprat_ecp5", config | clock, *settings)
        elif settings.keys() & hardware.hashes:
            add_design(name, Kind.UNIT, "sprat_hmac_unit", config, *settings)
        else:
            add_design(name, Kind.UNIT, "sprat_cipher_unit", config, *settings)
    for name, core in tables["bare_cores"].items():
        top = core["top"]
        add_design(
            name, Kind.BARE_CORE, f"{top}_registered", core["parameters"], top[len("sprat_") :]
        )

    measurements = [Measurement(**row) for row in tables["rows"]]
    referenced = {row.configuration for row in measurements} | set(tables["nextpnr_flags"])
    if unknown := referenced - set(designs):
        raise SystemExit(
            f"measurements.toml has unknown configurations: {', '.join(sorted(unknown))}"
        )
    return Plan(measurements, designs)
