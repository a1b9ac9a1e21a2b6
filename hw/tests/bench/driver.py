"""The host driver of docs/fpga/registers.md, over any transport to registers and packet memory."""

import random
from dataclasses import dataclass
from typing import Protocol

from bench import layout
from bench.jobs import Job, round_up_to_words
from bench.signals import wait_cycles

RINGS = layout.CONSTANTS["rings"]
DESCRIPTOR_BYTES = layout.get_record_bytes("descriptor")
COMPLETION_BYTES = layout.get_record_bytes("completion")
POLL_CYCLES = 100
GUARD_BYTES = 8


class Port(Protocol):
    """Memory is addressed by offset, and transferred in whole 64-bit words."""

    async def read_register(self, offset: int) -> int: ...
    async def write_register(self, offset: int, value: int) -> None: ...
    async def read_memory(self, offset: int, length: int) -> bytes: ...
    async def write_memory(self, offset: int, data: bytes) -> None: ...


@dataclass(frozen=True)
class Submitted:
    job: Job
    index: int
    destination: int
    expected: bytes  # the destination and a guard after it, once the job has succeeded


class Driver:
    def __init__(self, port: Port, base: int, size: int, ring_order: int) -> None:
        self.port = port
        self._setup = {
            "memory_base_low": base % 2**32,
            "memory_base_high": base >> 32,
            "memory_size": size,
            "ring_order": ring_order,
        }
        self._entries = 1 << ring_order
        self._completion_rings = RINGS * self._entries * DESCRIPTOR_BYTES
        self._buffers = self._completion_rings + RINGS * self._entries * COMPLETION_BYTES
        self.next_buffer = self._buffers
        self._submitted = [0] * RINGS

    async def read(self, register: str, ring: int | None = None) -> int:
        return await self.port.read_register(layout.get_register_offset(register, ring))

    async def write(self, register: str, value: int, ring: int | None = None) -> None:
        await self.port.write_register(layout.get_register_offset(register, ring), value)

    async def wait_for(self, register: str, value: int, ring: int | None = None) -> None:
        while await self.read(register, ring) != value:
            await wait_cycles(POLL_CYCLES)

    async def stop(self) -> None:
        await self.write("enable", 0)
        await self.wait_for("state", layout.get_enum_value("state", "stopped"))

    async def start(self) -> None:
        await self.stop()
        for register, value in self._setup.items():
            await self.write(register, value)
        zeros = bytes(self._buffers - self._completion_rings)
        await self.port.write_memory(self._completion_rings, zeros)
        for ring in range(RINGS):
            await self.write("submitted", 0, ring)
            await self.write("acknowledged", 0, ring)
        self._submitted = [0] * RINGS
        await self.write("enable", 1)
        await self.wait_for("state", layout.get_enum_value("state", "running"))

    async def run(self, jobs: list[Job], ring: int = 0) -> None:
        await self.check(await self.submit(jobs, ring), ring)

    async def submit(self, jobs: list[Job], ring: int = 0) -> list[Submitted]:
        assert len(jobs) <= self._entries
        batch = [await self.prepare(job, ring) for job in jobs]
        await self.ring_doorbell(ring)
        return batch

    async def prepare(self, job: Job, ring: int = 0) -> Submitted:
        """Writes a job's buffers and its descriptor."""
        padding = random.randbytes(round_up_to_words(len(job.source)) - len(job.source))
        source = await self._allocate_buffer(job.source + padding)
        end = max((offset + len(data) for offset, data in job.output.items()), default=0)
        expected = bytearray(random.randbytes(round_up_to_words(end) + GUARD_BYTES))
        destination = await self._allocate_buffer(bytes(expected))
        for offset, data in job.output.items():
            expected[offset : offset + len(data)] = data

        index = self._submitted[ring]
        self._submitted[ring] += 1
        fields = job.fields | {"source": source, "destination": destination}
        descriptor = layout.pack_descriptor(fields, index - self._entries * job.is_stale)
        await self.port.write_memory(
            self._get_entry_index(ring, index) * DESCRIPTOR_BYTES, descriptor
        )
        return Submitted(job, index, destination, bytes(expected))

    async def ring_doorbell(self, ring: int = 0) -> None:
        await self.write("submitted", self._submitted[ring], ring)

    async def check(self, batch: list[Submitted], ring: int = 0) -> None:
        """Waits for a ring's whole batch, and checks each completion and each output."""
        await self.wait_for("completed", self._submitted[ring], ring)
        pending = {submitted.index: submitted for submitted in batch}
        for count in sorted(pending):
            offset = self._completion_rings + self._get_entry_index(ring, count) * COMPLETION_BYTES
            completion = layout.unpack_record(
                "completion", await self.port.read_memory(offset, COMPLETION_BYTES)
            )
            assert (completion["phase"], completion["reserved"]) == (
                1 - count // self._entries % 2,
                0,
            )
            finished = pending.pop(completion["index"])
            assert layout.get_enum_name("status", completion["status"]) == finished.job.status, (
                finished.job.fields
            )
            output = await self.port.read_memory(finished.destination, len(finished.expected))
            # A job that failed may have written anything, but not past its buffer.
            first = 0 if finished.job.status == "success" else len(output) - GUARD_BYTES
            mismatches = [n for n in range(first, len(output)) if output[n] != finished.expected[n]]
            assert not mismatches, (
                f"bytes {mismatches[0]} to {mismatches[-1]} are wrong in {finished.job.fields}"
            )

    def _get_entry_index(self, ring: int, count: int) -> int:
        return ring * self._entries + count % self._entries

    async def _allocate_buffer(self, contents: bytes) -> int:
        offset = self.next_buffer
        self.next_buffer += len(contents)
        assert self.next_buffer <= self._setup["memory_size"]
        await self.port.write_memory(offset, contents)
        return offset
