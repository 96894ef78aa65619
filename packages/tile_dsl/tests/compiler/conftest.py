import numpy as np
import pytest

from warpyard import launcher


@pytest.fixture(scope="session")
def run():
    """Launches a kernel on NumPy arrays, wherever kernels run here, and writes the results back into them."""

    def launch(kernel, *args):
        placed = [launcher.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        kernel(*placed)
        for arg, result in zip(args, placed, strict=True):
            if isinstance(arg, np.ndarray):
                arg[...] = result.numpy()

    return launch


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    """The emulator then also reports races and reads of shared memory that was never written."""
    monkeypatch.setenv("WARPYARD_CHECK", "1")


@pytest.fixture
def rng():
    return np.random.default_rng(7)
