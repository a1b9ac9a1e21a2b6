"""The driver under a real kernel's UIO, sysfs and VFIO, with the RTL as a PCI card.

The guest boots once. QEMU delivers no interrupts from these cards, so the driver polls. Their DMA
also bypasses QEMU's IOMMU, so VFIO is tested only with a huge page's physical address.
"""

import json
from dataclasses import dataclass

import pytest

from bench import layout
from harness.board import Board
from harness.keys import PSK
from harness.lab import Lab
from harness.marks import uses_simulator
from harness.polling import wait_until
from harness.qemu import GUEST_TIMEOUT, QemuGuest

pytestmark = uses_simulator

HUGE_PAGE_OPTIONS = ("--memory-file", "/huge/packets")
PING_COUNT = 5

MEMORY_ENABLE, BUS_MASTER = 2, 4


@dataclass
class Card:
    machine: QemuGuest
    board: Board
    slot: str

    def bind_driver(self, driver):
        """Returns the name by which sprat finds the card."""
        self.machine.bind_driver(self.slot, driver)
        if driver == "uio_pci_generic":
            return "uio:/dev/" + self.machine.run(f"ls {self.sysfs_path}/uio").strip()
        return f"pci:{self.slot}"

    def run_selftest(self, device, *options):
        return self.machine.run_unchecked(
            f"sprat fpga selftest --device {device} {' '.join(options)}"
        )

    def get_cycle_count(self):
        return self.board.send_command("status")["cycles"]

    def write_pci_command(self, bits):
        """Sets the low byte of the PCI command register."""
        self.machine.run(rf"printf '\{bits:o}' | dd of={self.sysfs_path}/config bs=1 seek=4")

    def access_register(self, name, *value, ring=None):
        """Reads a register, or writes one."""
        offset = layout.get_register_offset(name, ring)
        base = int(self.machine.run(f"head -n 1 {self.sysfs_path}/resource").split()[0], 16)
        output = self.machine.run(" ".join(map(str, ["devmem", base + offset, 32, *value])))
        return int(output or "0", 16)

    @property
    def sysfs_path(self):
        return f"/sys/bus/pci/devices/{self.slot}"


@pytest.fixture(scope="module")
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def cards(lab):
    """Two cards, keyed by the location of their packet memory."""
    boards = {
        memory_location: Board(lab.add_host(memory_location)).start("--pci", memory_location)
        for memory_location in ("card", "host")
    }
    machine = QemuGuest(lab.add_host("guest"), list(boards.values()))
    return {
        memory_location: Card(machine, board, slot)
        for (memory_location, board), slot in zip(boards.items(), machine.slots, strict=True)
    }


@pytest.mark.parametrize(
    ("memory", "driver", "options"),
    [
        pytest.param("card", "uio_pci_generic", (), id="uio"),
        pytest.param("host", "uio_pci_generic", HUGE_PAGE_OPTIONS, id="uio-dma"),
        pytest.param("card", None, (), id="sysfs"),
        pytest.param("host", None, HUGE_PAGE_OPTIONS, id="sysfs-dma"),
        pytest.param("card", "vfio-pci", (), id="vfio"),
        pytest.param("host", "vfio-pci", HUGE_PAGE_OPTIONS, id="vfio-dma"),
    ],
)
def test_selftest_passes_on_rtl(cards, memory, driver, options):
    card = cards[memory]
    before = card.get_cycle_count()
    status, output = card.run_selftest(card.bind_driver(driver), *options)
    assert status == 0, output
    assert "self-test passed" in output
    assert card.get_cycle_count() - before > 100_000


@pytest.mark.parametrize(
    ("fault", "expected_error"), [("corrupt", "computes wrongly"), ("vanish", "all ones")]
)
def test_selftest_fails_on_faulty_card(cards, fault, expected_error):
    card = cards["card"]
    device = card.bind_driver("uio_pci_generic")
    card.board.send_command(fault)
    try:
        status, output = card.run_selftest(device)
    finally:
        card.board.send_command("heal")
    assert status == 1
    assert expected_error in output


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [((), "name a memory_file"), (("--memory-file", "/tmp/packets"), "not on hugetlbfs")],
)
def test_dma_through_sysfs_requires_huge_pages(cards, options, expected_error):
    card = cards["host"]
    status, output = card.run_selftest(card.bind_driver(None), *options)
    assert status == 1
    assert expected_error in output


@pytest.mark.parametrize(
    ("bus_master_bit", "counter"), [(0, "lost_completions"), (BUS_MASTER, "jobs")]
)
def test_dma_succeeds_only_with_bus_mastering(cards, bus_master_bit, counter):
    """Shows that the preceding tests would fail if the driver did not enable bus mastering."""
    card = cards["host"]
    card.bind_driver(None)
    card.write_pci_command(MEMORY_ENABLE | bus_master_bit)
    card.access_register("enable", 0)
    wait_until(
        "a stop", lambda: layout.get_enum_name("state", card.access_register("state")) == "stopped"
    )
    # Linux leaves the first 64 KiB unused. Any data there counts as a job, even an invalid one.
    setup = {"memory_base_low": 0x8000, "memory_size": 0x1000, "ring_order": 0}
    for name, value in setup.items():
        card.access_register(name, value)
    for ring in range(layout.CONSTANTS["rings"]):
        card.access_register("submitted", int(ring == 0), ring=ring)
    card.access_register("enable", 1)
    wait_until("the job", lambda: card.access_register("completed", ring=0))
    counts = {register: card.access_register(register) for register in ("jobs", "lost_completions")}
    card.access_register("enable", 0)
    card.write_pci_command(0)
    assert counts == {"jobs": 0, "lost_completions": 0, counter: 1}


@pytest.fixture(scope="module")
def machine(cards):
    """The guest, with two network namespaces and a gateway running in the second."""
    machine = cards["card"].machine
    machine.run(
        "ip netns add site1",
        "ip netns add site2",
        "ip link add wan netns site1 type veth peer wan netns site2",
    )
    for site in (1, 2):
        machine.run(
            f"ip -n site{site} addr add 192.0.2.{site}/24 dev wan",
            f"ip -n site{site} addr add 10.{site}.0.1 dev lo",
            f"ip -n site{site} link set wan up",
            f"ip -n site{site} link set lo up",
        )
    start_daemon(machine, 2, 1, 'backend = "software"')
    return machine


@pytest.mark.parametrize(
    ("memory", "driver"),
    [("card", "uio_pci_generic"), ("host", None), ("host", "vfio-pci")],
    ids=["uio", "sysfs-dma", "vfio-dma"],
)
def test_sandboxed_gateway_uses_card_and_reattaches_it_after_fault(cards, machine, memory, driver):
    card = cards[memory]
    device = card.bind_driver(driver)
    crypto_config = f'backend = "fpga"\n[fpga]\ndevice = "{device}"\nsmall_packet_bytes = 128\n'
    crypto_config += f'memory_file = "{HUGE_PAGE_OPTIONS[1]}"' if memory == "host" else ""
    ping_command = "ip netns exec site1 ping -c 1 -W 60 -s 1200 -I 10.1.0.1 10.2.0.1"

    def get_fpga_packet_count():
        return get_status(machine, 1)["backends"]["fpga"]["packets"]

    def get_health():
        return get_status(machine, 1)["fpga"]["health"]

    try:
        start_daemon(machine, 1, 2, crypto_config)
        for site in (1, 2):
            wait_until("the tunnel", lambda site=site: is_up(machine, site), GUEST_TIMEOUT)
        machine.run(*[ping_command] * (PING_COUNT - 1))
        # `fpga info` must not affect the card's owner. VFIO does not let a second process map it.
        if driver != "vfio-pci":
            machine.run(f"ip netns exec site1 sprat fpga info --device {device}")
        machine.run(ping_command)
        gateway_status = get_status(machine, 1)
        assert gateway_status["privilege"]["warnings"] == []
        assert gateway_status["backends"]["fpga"]["packets"] == 2 * PING_COUNT
        assert gateway_status["backends"]["fpga"]["bytes"] >= 2 * PING_COUNT * 1200

        card.board.send_command("stall")
        machine.run(ping_command)
        assert get_health() == "failed"
        card.board.send_command("heal")
        wait_until("the card", lambda: get_health() == "healthy", GUEST_TIMEOUT)
        before = get_fpga_packet_count()
        machine.run(ping_command)
        assert get_fpga_packet_count() == before + 2
    finally:
        card.board.send_command("heal")
        stop_command = (
            "kill $(cat /run/1.pid) && while [ -e /run/1.control ]; do sleep 0.2; done || true"
        )
        print(machine.run(stop_command, "tail -n 40 /run/*.log"))


def start_daemon(machine, site, peer, crypto):
    config = f"""
        control_socket = "/run/{site}.control"
        state_dir = "/run/{site}.state"
        [crypto]
        {crypto}
        [[tunnel]]
        name = "site"
        remote = "192.0.2.{peer}"
        local_subnets = ["10.{site}.0.0/24"]
        remote_subnets = ["10.{peer}.0.0/24"]
        psk = "{PSK}"
        esp = ["aes128gcm16"]
    """
    machine.run(
        f"umask 077; echo '{config}' > /run/{site}.toml",
        f"ip netns exec site{site} sprat run --config /run/{site}.toml > /run/{site}.log 2>&1 &",
        f"echo $! > /run/{site}.pid",
        f"until [ -e /run/{site}.control ]; do kill -0 $!; sleep 0.2; done",
    )


def get_status(machine, site):
    return json.loads(machine.run(f"sprat status --json --socket /run/{site}.control"))


def is_up(machine, site):
    return get_status(machine, site)["tunnels"][0]["state"] == "up"
