"""Changes a running daemon's config."""

from collections.abc import Sequence
from typing import Any

from .errors import HarnessError
from .lab import Site
from .sprat import Sprat, Table, get_binary


def rewrite_config(daemon: Sprat, tunnels: Sequence[Table], **settings: Any) -> None:
    """Replaces the config file without reloading the daemon."""
    Sprat.configure(Site(daemon.host, "", "", ""), tunnels, daemon.config_path.stem, **settings)


def reload_config(daemon: Sprat, tunnels: Sequence[Table], **settings: Any) -> str:
    rewrite_config(daemon, tunnels, **settings)
    return daemon.run_control_command("reload").strip()


def reload_expecting_failure(daemon: Sprat) -> str:
    result = daemon.host.run_unchecked(
        get_binary(), "reload", "--socket", str(daemon.control_socket)
    )
    if result.returncode != 1:
        raise HarnessError(
            f"reload exited with {result.returncode}, expected 1: {result.stdout}{result.stderr}"
        )
    return result.stderr
