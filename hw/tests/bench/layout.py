"""Registers and records by name, from description.toml."""

import zlib

import description

DESCRIPTION = description.load_description()
CONSTANTS = DESCRIPTION.constants

# A field is given as a number, as bytes, or as the name of a value in the table of its own name.
Fields = dict[str, int | bytes | str]


def get_enum_value(table: str, name: str) -> int:
    return list(DESCRIPTION.enums[table]).index(name)


def get_enum_name(table: str, value: int) -> str:
    return list(DESCRIPTION.enums[table])[value]


def get_register_offset(register_name: str, ring: int | None = None) -> int:
    if ring is None:
        return next(r.offset for r in DESCRIPTION.registers if r.name == register_name)
    first = CONSTANTS["ring_registers"] + ring * CONSTANTS["ring_register_stride"]
    return first + next(r.offset for r in DESCRIPTION.ring_registers if r.name == register_name)


def get_record_bytes(record: str) -> int:
    return description.get_record_bytes(DESCRIPTION.records[record])


def pack_record(record: str, values: Fields) -> bytes:
    fields = {field.name: field for field in DESCRIPTION.records[record]}
    packed = 0
    for field, value in values.items():
        if isinstance(value, str):
            value = get_enum_value(field, value)
        elif isinstance(value, bytes):
            value = int.from_bytes(value, "little")
        assert value.bit_length() <= fields[field].bits, f"{field} = {value} is too wide"
        packed |= value << fields[field].first_bit
    return packed.to_bytes(get_record_bytes(record), "little")


def pack_descriptor(values: Fields, index: int) -> bytes:
    """Returns the ring entry for job number `index` of its ring, with its checksum."""
    covered = pack_record("descriptor", values)[:-4]
    return pack_record("descriptor", values | {"checksum": zlib.crc32(covered, index % 2**16)})


def unpack_record(record: str, data: bytes) -> dict[str, int]:
    packed = int.from_bytes(data, "little")
    return {f.name: packed >> f.first_bit & (1 << f.bits) - 1 for f in DESCRIPTION.records[record]}
