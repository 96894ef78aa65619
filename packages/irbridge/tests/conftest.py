from pathlib import Path

import numpy as np
import pytest

from warpyard import irbridge, launcher
from warpyard.irbridge.languages import language_of


def require_compiler(name):
    """The error of a missing one skips the test, except in CI."""
    language_of(str(name)).compiler()


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    """The emulator looks for races and for reads of unwritten memory in every test."""
    monkeypatch.setenv("WARPYARD_CHECK", "1")


@pytest.fixture
def needs():
    return require_compiler


@pytest.fixture
def clang():
    require_compiler("any.c")


@pytest.fixture(params=["c", "rs", "zig"])
def suffix(request):
    require_compiler(f"any.{request.param}")
    return request.param


@pytest.fixture
def sample():
    """A kernel of one of the files in kernels/."""

    def load(name, file, **how):
        require_compiler(file)
        return irbridge.kernel(name, Path(__file__).parent / "kernels" / file, **how)

    return load


@pytest.fixture
def inline():
    """The kernel called `kernel` in some text."""

    def load(file, text, name="kernel", **how):
        require_compiler(file)
        return irbridge.kernel(name, irbridge.Code(file, text), **how)

    return load


@pytest.fixture
def run():
    """Launches with copies of the NumPy arguments, and returns those arrays as the kernel left them."""

    def launch(kernel, *args, **options):
        values = [launcher.to_device(arg.copy()) if isinstance(arg, np.ndarray) else arg for arg in args]
        kernel.using(**options)(*values)
        return [value.numpy() for value in values if isinstance(value, launcher.Array)]

    return launch


@pytest.fixture
def rng():
    return np.random.default_rng(7)
