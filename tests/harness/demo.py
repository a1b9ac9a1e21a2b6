"""Shared by the tests of `sprat demo` and of scripts/demo."""

import re


def make_private_tun_wrapper(mode: str | None) -> list[str]:
    """Returns a command prefix that mounts a private /dev/net, empty if `mode` is None."""
    node = f"mknod -m {mode} /dev/net/tun c 10 200 &&" if mode else ""
    script = f'mount -t tmpfs none /dev/net && {node} exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh"]


def has_results(output: str) -> bool:
    return {"ping", "throughput"} <= set(re.findall(r"^\w+", output, re.MULTILINE))
