import itertools
import textwrap

import numpy as np
import pytest

from warpyard import launcher
from warpyard.launcher.frontends import devices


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
    """The emulator then also reports races and the use of values that nothing wrote."""
    monkeypatch.setenv("WARPYARD_CHECK", "1")


@pytest.fixture
def aim(monkeypatch):
    """Chooses a target, by default one with tensor memory. Kernels run on a card that has it, else on the emulator."""
    own = devices.named().target.name

    def choose(target="sm_103a" if own == "sm_103a" else "sm_100a"):
        monkeypatch.setenv("WARPYARD_TARGET", target)
        if own != target:
            monkeypatch.setenv("WARPYARD_DEVICE", "emulator")
        return target

    return choose


@pytest.fixture
def rng():
    return np.random.default_rng(7)


HEADER = """\
import math
import warpyard.tile_dsl as td
from warpyard.tile_dsl import *
from warpyard.tile_dsl.layout import *
from warpyard.tile_dsl.utils import cdiv

"""


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """Runs Python text from a file of its own, since a script's source must be found, and returns its globals."""
    folder, numbers = tmp_path_factory.mktemp("scripts"), itertools.count()

    def module(text, **names):
        path = folder / f"script_{next(numbers)}.py"
        path.write_text(HEADER + textwrap.dedent(text))
        scope = {"__name__": path.stem, **names}
        exec(compile(path.read_text(), str(path), "exec"), scope)
        return scope

    return module


@pytest.fixture(scope="session")
def script(load):
    """A one-block kernel with this body."""

    def make(parameters, body, warps=1, blocks="1", **names):
        head = f"class Kernel(td.Script):\n    def __call__(self, {parameters}):\n"
        body = f"self.attrs.warps, self.attrs.blocks = {warps}, {blocks}\n{textwrap.dedent(body).strip()}\n"
        return load(head + textwrap.indent(body, " " * 8), **names)["Kernel"]()

    return make
