"""scripts/demo on the real program, with stubs for cargo, apt-get and sudo."""

import shutil

import pytest

from harness import sprat
from harness.demo import has_results, make_private_tun_wrapper
from harness.errors import require_program
from harness.marks import saturates_cpu

BUILD_COMMAND = "cargo build --release --locked --package sprat"
INSTALL_COMMAND = "apt-get install --yes --no-install-recommends build-essential"


class Clone:
    """A copy of scripts/ that any user can run, with a PATH whose stubs record their calls."""

    def __init__(self, lab, stubs):
        self.host = lab.add_host("clone")
        self.root = self.host.directory
        shutil.copytree(sprat.ROOT / "scripts", self.root / "scripts")
        (self.root / "target/release").mkdir(parents=True)
        shutil.copy(sprat.get_binary(), self.root / "target/release/sprat")
        self.call_log = self.host.write_file("calls", "")
        self.call_log.chmod(0o666)
        self.bin_directory = self.root / "bin"
        self.bin_directory.mkdir()
        for program in ("bash", "dirname", "env", "true", "unshare"):
            (self.bin_directory / program).symlink_to(require_program(program))
        for program in stubs:
            stub = self.bin_directory / program
            stub.write_text(f'#!/bin/sh\necho {program} "$@" >>{self.call_log}\n')
            stub.chmod(0o755)

    def run_demo(self, *wrapper):
        environment = ("env", "-i", f"PATH={self.bin_directory}")
        script = str(self.root / "scripts/demo")
        return self.host.run_unchecked(*wrapper, *environment, script, "--seconds", "1", timeout=60)

    def get_calls(self):
        return self.call_log.read_text().splitlines()


@saturates_cpu
def test_missing_compiler_is_installed_before_build_and_demo(lab):
    clone = Clone(lab, ["apt-get", "cargo", "sudo"])
    result = clone.run_demo()
    assert result.returncode == 0, result.stderr
    assert has_results(result.stdout)
    assert clone.get_calls() == ["apt-get update", INSTALL_COMMAND, BUILD_COMMAND]


@saturates_cpu
def test_user_with_compiler_and_tun_access_needs_no_sudo(lab, unprivileged_wrapper):
    clone = Clone(lab, ["apt-get", "cargo", "cc", "sudo"])
    result = clone.run_demo(*make_private_tun_wrapper("666"), *unprivileged_wrapper)
    assert result.returncode == 0, result.stderr
    assert has_results(result.stdout)
    assert clone.get_calls() == [BUILD_COMMAND]


def test_user_without_compiler_or_tun_access_uses_sudo_except_for_build(lab, nobody_wrapper):
    clone = Clone(lab, ["apt-get", "cargo", "sudo"])
    assert clone.run_demo(*make_private_tun_wrapper("600"), *nobody_wrapper).returncode == 0
    assert clone.get_calls() == [
        "sudo apt-get update",
        f"sudo env DEBIAN_FRONTEND=noninteractive {INSTALL_COMMAND}",
        BUILD_COMMAND,
        "sudo target/release/sprat demo --seconds 1",
    ]


@pytest.mark.parametrize(
    ("stubs", "expected_error"), [(["apt-get", "cc"], "rustup"), (["cargo"], "build-essential")]
)
def test_prerequisite_that_cannot_be_installed_is_named(lab, stubs, expected_error):
    clone = Clone(lab, stubs)
    result = clone.run_demo()
    assert result.returncode == 1
    assert expected_error in result.stderr
    assert clone.get_calls() == []
