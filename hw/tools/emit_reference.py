"""Generates the tables of the register and descriptor reference."""

from description import Description, Field, Register
from markdown import format_table

ACCESS = {"r": "read", "rw": "read, write", "setup": "read; write unless running"}


def build_tables(description: Description) -> dict[str, str]:
    tables = {
        "registers": _format_registers(description.registers),
        "ring_registers": _format_registers(description.ring_registers),
        "images": _format_images(description),
    }
    for name, values in description.enums.items():
        rows = ((number, f"`{value}`", values[value]) for number, value in enumerate(values))
        tables[name] = format_table(["Number", name.capitalize(), "Meaning"], rows)
    for name, fields in description.records.items():
        field_rows = ((*_format_position(field), f"`{field.name}`", field.doc) for field in fields)
        tables[name] = format_table(["Byte", "Size", "Field", "Meaning"], field_rows)
    return tables


def _format_registers(registers: list[Register]) -> str:
    rows = (
        (f"{r.offset:#04x}", f"`{r.name}`", f"{r.bits - 1}:{r.align}", ACCESS[r.access], r.doc)
        for r in registers
    )
    return format_table(["Offset", "Register", "Bits", "Access", "Meaning"], rows)


def _format_images(description: Description) -> str:
    def format_cores(image: dict[str, int]) -> str:
        return ", ".join(f"`{name}` {value}" for name, value in image.items() if name != "lanes")

    rows = (
        (description.get_config_index(name), f"`{name}`", image["lanes"], format_cores(image))
        for name, image in description.images.items()
    )
    return format_table(["Number", "Image", "`lanes`", "Cores"], rows)


def _format_position(field: Field) -> tuple[str, str]:
    byte, bit = divmod(field.first_bit, 8)
    size = f"{field.bits // 8} B" if field.bits % 8 == 0 else f"{field.bits} b"
    return f"{byte}, bit {bit}" if bit else str(byte), size
