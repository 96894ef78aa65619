"""Settings common to every package's tests."""

import os
import re
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "warpyard", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("warpyard")

MISSING_COMPILER = re.compile(
    r"(needs clang, which Zig includes|Rust needs rustc|(Zig's compiler|nvcc) was not found|nvcc needs g.*?)"
    "; install"
)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long sweeps")


def pytest_configure(config):
    if "WARPYARD_CACHE_DIR" not in os.environ:
        cache = os.environ["WARPYARD_CACHE_DIR"] = tempfile.mkdtemp(prefix="warpyard-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skips a test that stopped for want of a C, Rust or Zig compiler, here or in a subprocess. CI must have them."""
    report = yield
    if report.failed and call.excinfo and not os.environ.get("CI"):
        if found := MISSING_COMPILER.search(f"{call.excinfo.value} {report.capstdout} {report.capstderr}"):
            report.outcome, report.longrepr = "skipped", (*item.location[:2], f"a compiler is missing: {found[1]}")
    return report


@pytest.fixture(autouse=True)
def private_wisdom(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("KERNEL_LAUNCHER_WISDOM", str(tmp_path_factory.mktemp("wisdom")))


@pytest.fixture(autouse=True)
def chosen_device(request, monkeypatch):
    if request.node.get_closest_marker("emulator"):
        monkeypatch.setenv("WARPYARD_DEVICE", "emulator")
    elif request.node.get_closest_marker("gpu"):
        from warpyard.launcher.devices import gpu_count

        if not gpu_count():
            pytest.skip("needs a GPU")
