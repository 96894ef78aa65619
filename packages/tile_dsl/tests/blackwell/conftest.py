import numpy as np
import pytest

from warpyard import launcher


@pytest.fixture(autouse=True)
def target(aim):
    return aim()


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
