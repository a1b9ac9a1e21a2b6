"""A Debian container that runs a real systemd, for testing the package."""

import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from .errors import HarnessError, UnavailableError, require_program
from .host import Host
from .polling import wait_until
from .sprat import ROOT

BOOT_SCRIPT = Path(__file__).with_name("system_boot.sh")
# Package managers are slow on a busy machine.
COMMAND_TIMEOUT = 120.0
ENVIRONMENT = (
    "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME=/root",
    "LANG=C.UTF-8",
    "DEBIAN_FRONTEND=noninteractive",
)
# Lists the routing rules and nftables tables, which implement the guards.
LIST_RULES_COMMAND = "ip -4 rule; ip -6 rule; nft list tables"


def find_package() -> Path:
    for path in ROOT.glob("target/sprat_*.deb"):
        return path
    raise UnavailableError("there is no package in target/: run scripts/build-deb")


class SystemdContainer:
    """Uses the network namespace of `host`, and cannot access the work tree. `home` is /root.

    To simulate a reboot, pass the `disk` of a stopped container and a new `host`.
    """

    def __init__(self, host: Host, disk: Path | None = None) -> None:
        require_program("systemctl")
        self.host = host
        self.disk = disk or host.directory / "disk"
        self.home = self.disk / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self._cgroup = _create_cgroup()
        host.add_cleanup(self._wait_until_empty)
        self._init = host.spawn(
            *("unshare", "--mount", "--pid", "--uts", "--ipc", "--kill-child"),
            *("sh", str(BOOT_SCRIPT), str(self.disk), str(self._cgroup)),
            name="systemd",
        )
        wait_until("systemd to boot", self._has_booted, COMMAND_TIMEOUT)

    def run_unchecked(self, script: str) -> subprocess.CompletedProcess[str]:
        """Runs shell commands as root in /root, until one fails."""
        pid = self._init.pid
        return self.host.run_unchecked(
            *("nsenter", f"--target={pid}", "--mount", "--uts", "--ipc"),
            f"--pid=/proc/{pid}/ns/pid_for_children",
            *("env", "--ignore-environment", "--chdir=/root", *ENVIRONMENT),
            *("bash", "-eo", "pipefail", "-c", script),
            timeout=COMMAND_TIMEOUT,
        )

    def run(self, script: str) -> str:
        """Runs `script` and returns its stdout. Raises if it fails."""
        result = self.run_unchecked(script)
        if result.returncode:
            raise HarnessError(
                f"{script} failed:\n{result.stdout}{result.stderr}\n{self.read_journal()}"
            )
        return result.stdout

    def copy_file(self, file: Path | str, path: str = ".") -> None:
        """Copies `file` to `path`, which is relative to `home`."""
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, self.home / path)

    def read_journal(self) -> str:
        return self.run_unchecked("journalctl --sync; journalctl --output=cat --lines=80").stdout

    def get_unit_property(self, name: str, unit: str = "sprat") -> str:
        return self.run(f"systemctl show --value --property={name} {unit}").strip()

    def power_off(self) -> None:
        self._init.kill()
        self._wait_until_empty()

    def _wait_until_empty(self) -> None:
        wait_until("the container to stop", lambda: _remove_cgroup(self._cgroup))

    def _has_booted(self) -> bool:
        if not self._init.is_running():
            raise HarnessError(f"systemd did not boot:\n{self._init.read_log()}")
        # Until systemd has created this cgroup, a command would see the host's file system.
        if not (self._cgroup / "init.scope").exists():
            return False
        return self.run_unchecked("systemctl is-system-running").stdout.strip() in (
            "running",
            "degraded",
        )


def _create_cgroup() -> Path:
    """Creates a child of the current cgroup, so that the same resource limits apply."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    current_cgroup = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    for _, mount_point, file_system, *_ in mounts:
        if file_system == "cgroup2":
            with suppress(OSError):
                cgroup = Path(
                    tempfile.mkdtemp(prefix="sprat-", dir=Path(mount_point, current_cgroup))
                )
                cgroup.chmod(0o755)
                return cgroup
    raise UnavailableError("systemd needs a writable cgroup2 file system")


def _remove_cgroup(cgroup: Path) -> bool:
    """Returns False while `cgroup` still contains a process."""
    with suppress(OSError):
        for events in sorted(cgroup.rglob("cgroup.events"), reverse=True, key=lambda p: p.parent):
            events.parent.rmdir()
    return not cgroup.exists()
