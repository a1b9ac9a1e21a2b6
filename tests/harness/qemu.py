"""Linux under QEMU, with simulated boards as its PCI cards, for a real kernel's UIO and VFIO."""

import base64
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from . import initramfs, sprat
from .board import Board
from .errors import HarnessError, require_program
from .host import Host

FIRST_SLOT = 0x10
MEMORY_MB = 256
# Software emulation is slow, and slower still on a busy machine.
GUEST_TIMEOUT = 180.0
MODULES = (
    "drivers/net/tun.ko*",
    "drivers/net/veth.ko*",
    "drivers/uio/*.ko*",
    "drivers/vfio/**/*.ko*",
    "lib/libcrc32c.ko*",
    "net/netfilter/nf_tables.ko*",
    "net/netfilter/nfnetlink.ko*",
    "virt/lib/irqbypass.ko*",
)
# A card's DMA bypasses QEMU's IOMMU, so the guest must not translate addresses either.
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 intel_iommu=on iommu=pt hugepages=8"


class QemuGuest:
    """A guest with sprat, iproute2 and BusyBox, and no NIC. `slots` holds the PCI addresses."""

    def __init__(self, host: Host, boards: Sequence[Board]) -> None:
        programs = {"sprat": sprat.get_binary(), "ip": require_program("ip")}
        init = Path(__file__).with_name("qemu_init.sh")
        archive = initramfs.build_archive(host.directory, init, programs, MODULES)
        self.slots = [f"0000:00:{FIRST_SLOT + n:x}.0" for n in range(len(boards))]
        self._serial_port, guest_socket = socket.socketpair()
        self._serial_port.settimeout(GUEST_TIMEOUT)
        self._responses = self._serial_port.makefile("rb")
        host.add_cleanup(self._serial_port.close)
        host.add_cleanup(self._responses.close)

        with guest_socket, ExitStack() as inherited:
            cards = [inherited.enter_context(_connect_to_board(board)).fileno() for board in boards]
            self.process = host.spawn(
                *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"),
                *("-machine", "q35,memory-backend=ram", "-accel", "tcg", "-m", str(MEMORY_MB)),
                *("-object", f"memory-backend-memfd,id=ram,size={MEMORY_MB}M"),
                *("-device", "intel-iommu,intremap=on"),
                *("-kernel", str(initramfs.find_kernel()), "-initrd", str(archive)),
                *("-append", KERNEL_ARGUMENTS, "-serial", "stdio"),
                *(
                    "-chardev",
                    f"socket,id=port,fd={guest_socket.fileno()}",
                    "-serial",
                    "chardev:port",
                ),
                *(
                    argument
                    for slot, card in enumerate(cards, FIRST_SLOT)
                    for argument in ("-device", f"x-pci-proxy-dev,addr={slot:x},fd={card}")
                ),
                pass_fds=[guest_socket.fileno(), *cards],
            )
        self._read_response("at boot")
        # BusyBox's modprobe ignores the soft dependency on vfio_iommu_type1.
        self.run("modprobe -a tun veth nf_tables uio_pci_generic vfio-pci vfio_iommu_type1")

    def run_unchecked(self, *commands: str) -> tuple[int, str]:
        """Runs shell commands until one fails. Returns the exit status and the output."""
        self._serial_port.sendall(base64.b64encode("\n".join(commands).encode()) + b"\n")
        return self._read_response(f"to {commands}")

    def run(self, *commands: str) -> str:
        """Runs shell `commands` in the guest and returns their output. Raises if one fails."""
        status, output = self.run_unchecked(*commands)
        if status:
            raise HarnessError(f"{commands} failed in the guest:\n{output}")
        return output

    def bind_driver(self, slot: str, driver: str | None) -> None:
        """Binds the card at `slot` to the kernel driver `driver`, or unbinds it if that is None."""
        card = f"/sys/bus/pci/devices/{slot}"
        self.run(f"if [ -e {card}/driver ]; then echo {slot} > {card}/driver/unbind; fi")
        if driver:
            self.run(
                f"echo {driver} > {card}/driver_override",
                f"echo {slot} > /sys/bus/pci/drivers/{driver}/bind",
            )

    def _read_response(self, operation: str) -> tuple[int, str]:
        try:
            status, _, output = self._responses.readline().partition(b" ")
            return int(status), base64.b64decode(output).decode(errors="replace")
        except (OSError, ValueError) as error:
            raise HarnessError(
                f"no guest response {operation}:\n{self.process.read_log()}"
            ) from error


def _connect_to_board(board: Board) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(board.path / "pci"))
    return connection
