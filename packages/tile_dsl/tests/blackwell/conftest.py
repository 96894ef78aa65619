import numpy as np
import pytest

from warpyard import launcher
from warpyard.launcher.frontends import devices


@pytest.fixture
def aim(monkeypatch):
    """Chooses the target. Kernels then run on the card if it has that target, and else on the emulator."""
    own = devices.named().target.name

    def choose(target):
        monkeypatch.setenv("WARPYARD_TARGET", target)
        if own != target:
            monkeypatch.setenv("WARPYARD_DEVICE", "emulator")

    choose.own = own
    return choose


@pytest.fixture(autouse=True)
def target(aim):
    chosen = "sm_103a" if aim.own == "sm_103a" else "sm_100a"
    aim(chosen)
    return chosen


@pytest.fixture
def run(run):
    """Also gives the variant that ran, which must have no spills."""

    def launch(kernel, *args):
        run(kernel, *args)
        placed = [launcher.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        variant = kernel.variant(*placed)
        assert not variant.resources.spill_stores
        return variant

    return launch
