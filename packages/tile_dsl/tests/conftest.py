import itertools
import re
import subprocess
import textwrap
from pathlib import Path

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
    """The emulator then also reports races, the use of values that nothing wrote, and workspaces left unclean."""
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


def written_registers(text):
    """By one line of machine code. Stores and comparisons name registers too, but write none."""
    opcode = text.split()[0]
    first = re.match(r"\S+\s+(?:P\w+, )?R(\d+)", text)
    if not first or re.match(r"ST|RED|R2|WARPSYNC|NANOSLEEP|BAR|BRX|RET|CALL|\w+SETP", opcode):
        return set()
    width = 4 if re.search(r"\.(128|4)\b", opcode) else 2 if re.search(r"\.(64|2|WIDE)\b|^CS2R$", opcode) else 1
    return set(range(int(first[1]), int(first[1]) + width))


@pytest.fixture
def overwritten_operands(tmp_path):
    """The lines of a variant's machine code that write a register which, on some path, a `wgmma` may still be reading.

    The emulator runs PTX, and cannot show what the assembler does with these.
    """

    def find(variant):
        tool = Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/bin/cuobjdump"
        (tmp_path / "kernel.cubin").write_bytes(variant.cubin)
        command, search = [tool, "-sass", tmp_path / "kernel.cubin"], {"PATH": str(tool.parent)}
        listing = subprocess.run(command, env=search, capture_output=True, text=True, check=True).stdout
        code = {int(at, 16): rest for at, *rest in re.findall(r"/\*(\w{4,5})\*/\s+(@\S+ )?(.*?) ?;", listing)}
        assert any("GMMA" in text for _, text in code.values())
        found, seen, pending = set(), set(), [(0, (frozenset(),))]
        while pending:
            at, batches = state = pending.pop()
            if state in seen or at not in code:
                continue
            seen.add(state)
            guard, text = code[at]
            if written_registers(text) & frozenset().union(*batches):
                found.add(f"{at:x}: {text}")
            if operand := re.search(r"GMMA\S+ R\d+, R(\d+), gdesc", text):
                batches = (*batches[:-1], batches[-1] | set(range(int(operand[1]), int(operand[1]) + 4)))
            if wait := re.match(r"WARPGROUP.DEPBAR.LE gsb0, 0x(\w+)", text):
                batches = batches[-1 - int(wait[1], 16) :]
            elif text.endswith("gsb0") and "GMMA" in text:
                batches = (*batches, frozenset())[-16:]
            if text.startswith("BRA"):
                pending.append((int(text.split()[-1], 16), batches))
            if guard or not re.fullmatch(r"BRA \w+|EXIT", text):
                pending.append((at + 16, batches))
        return found

    return find
