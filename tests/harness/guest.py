"""A user-mode Linux guest, for machines whose own kernel has no ESP support."""

import json
import os
import shlex
import socket
import sys
from pathlib import Path

from .errors import HarnessError, require_program
from .lab import Site, append_prefix_length
from .polling import wait_until

PORT = 7000
MODULES = (
    "xfrm_user esp4 authenc echainiv cbc hmac drbg sha512_generic "
    "des_generic cast5_generic blowfish_generic serpent_generic twofish_generic"
)


class Guest:
    """The peer on `site`'s link. Its root file system is the host's, read-only."""

    outer = "192.0.2.2"
    inner = "10.2.0.1"
    subnet = "10.2.0.0/24"

    def __init__(self, site: Site, terminates_esp: bool = True) -> None:
        """With `terminates_esp`, the guest's kernel decapsulates ESP on UDP port 4500."""
        self.site = site
        host = site.host
        host.run_ip(
            "tuntap add wan mode tap",
            f"addr add {append_prefix_length(site.outer)} dev wan",
            "link set wan up",
        )
        process = host.spawn(
            # The guest switches to its processes with ptrace, which is much faster on one core.
            *(
                "taskset",
                "--cpu-list",
                str(min(os.sched_getaffinity(0))),
                require_program("linux.uml"),
            ),
            *("mem=256M", "rootfstype=hostfs", "rootflags=/", "ro", "quiet"),
            *("con=null", "con0=null,fd:1", "vec0:transport=tap,ifname=wan"),
            *(f"uml_dir={host.directory}", f"init={self._write_init(terminates_esp)}"),
            name="guest",
        )
        wait_until(
            "the guest", lambda: "guest ready" in process.read_log() or not process.is_running(), 90
        )
        if not process.is_running():
            raise HarnessError(f"the guest did not boot:\n{process.read_log()}")

    def run(self, *commands: str) -> str:
        """Runs shell `commands` in the guest and returns their output. Raises if one fails."""
        with self.site.host.open_socket(socket.AF_INET, socket.SOCK_STREAM) as connection:
            connection.connect((self.outer, PORT))
            connection.sendall("\n".join(commands).encode())
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile() as reply:
                status, output = json.load(reply)
        if status:
            raise HarnessError(f"{commands} failed in the guest:\n{output}")
        return str(output)

    def load_modules(self, *names: str) -> None:
        directory = str(self.site.host.directory)
        self.run(shlex.join([require_program("modprobe"), "--dirname", directory, "--all", *names]))

    def _write_init(self, terminates_esp: bool) -> Path:
        directory = self.site.host.directory
        (directory / "lib").mkdir()
        (directory / "lib/modules").symlink_to("/usr/lib/uml/modules")
        server = [sys.executable, "-IS", str(Path(__file__).with_name("guest_init.py"))]
        script = [
            "#!/bin/sh -e",
            "export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run",
            "mount -t proc none /proc",
            "mount -t tmpfs none /run",
            shlex.join(
                [
                    require_program("modprobe"),
                    "--dirname",
                    str(directory),
                    "--all",
                    *MODULES.split(),
                ]
            ),
            "ip link set lo up",
            "ip link set vec0 up",
            f"ip addr add {append_prefix_length(self.outer)} dev vec0",
            f"ip addr add {self.inner} dev lo",
            f"ip route add {self.site.subnet} via {self.site.outer} src {self.inner}",
            f"exec {shlex.join(server)} {self.outer} {PORT} {terminates_esp:d}",
        ]
        path = self.site.host.write_file("init", "\n".join(script) + "\n")
        path.chmod(0o700)
        return path
