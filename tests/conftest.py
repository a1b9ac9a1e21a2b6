import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import sprat
from harness.errors import UnavailableError
from harness.esp_fixture import EspFixture
from harness.lab import Lab

NOBODY = 65534


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def esp_fixture(lab):
    return EspFixture(lab)


@pytest.fixture
def vectors_directory():
    """The directory of external vectors. A test fails if a file that it opens there is missing."""
    if "SPRAT_VECTORS" not in os.environ:
        pytest.skip("requires SPRAT_VECTORS")
    return Path(os.environ["SPRAT_VECTORS"])


@pytest.fixture
def nobody_wrapper():
    """A command prefix that runs a program as the user nobody."""
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


@pytest.fixture
def unprivileged_wrapper(lab, nobody_wrapper):
    if (
        lab.add_host("probe")
        .run_unchecked(*nobody_wrapper, "unshare", "--map-root-user", "true")
        .returncode
    ):
        raise UnavailableError("this machine allows no unprivileged user namespaces")
    return nobody_wrapper


@pytest.fixture
def public_binary(lab):
    """A copy of the sprat binary that any user can execute, unlike one in the work tree."""
    binary_copy = lab.directory / "sprat"
    shutil.copyfile(sprat.get_binary(), binary_copy)
    binary_copy.chmod(0o755)
    return str(binary_copy)


@contextmanager
def skip_if_unavailable():
    try:
        yield
    except UnavailableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{error} (see scripts/test)")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skip_if_unavailable():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with skip_if_unavailable():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds the daemons' logs and status to the report of a failure."""
    report = yield
    lab = item.funcargs.get("lab")
    if report.failed and report.when != "teardown" and lab:
        report.sections.append(("logs", lab.collect_logs()))
        for host in lab.hosts:
            for control_socket in host.directory.glob("*.control"):
                status = host.run_unchecked(
                    sprat.get_binary(), "status", "--json", "--socket", str(control_socket)
                )
                report.sections.append(
                    (host.directory.name, " ".join(status.stdout.split())[:3000])
                )
    return report
