"""What is checked before a launch, and during one."""

import inspect
import re

import numpy as np
import pytest

from warpyard.core import DeviceError, WarpyardError
from warpyard.tile_dsl import ScriptWarning
from warpyard.tile_dsl.program.registry import entries

pytestmark = pytest.mark.filterwarnings("error::warpyard.tile_dsl.ScriptWarning")


@pytest.mark.parametrize(
    ("view", "fits", "too_many"),
    [
        ("p, dtype=float32, shape=[n]", 16, 17),
        ("p + 4, dtype=float32, shape=[n]", 12, 13),
        ("p, dtype=float32, shape=[n, 2], strides=[7, 1]", 3, 4),
        ("p, dtype=float32, shape=[99, n], strides=[7, 1]", 0, 1),
        ("p, dtype=int4b, shape=[n]", 128, 129),
    ],
)
def test_a_view_that_is_longer_than_its_array_draws_a_warning_before_the_launch(script, view, fits, too_many):
    body = f"v = self.global_view({view})\nself.load_global(v, offsets=[0] * v.rank, shape=[1] * v.rank)"
    kernel, array = script("n: int32, p: ~float32", body), np.zeros(16, np.float32)
    kernel.offline_call(fits, array)
    with pytest.warns(ScriptWarning, match="which has only 64") as caught:
        kernel.offline_call(too_many, array)
    assert caught[0].lineno == 10


def test_a_view_that_the_arguments_leave_unused_draws_none(script):
    body = "v = self.global_view(p, dtype=float32, shape=[99])\nif used:\n    v[0] = 1"
    kernel = script("used: boolean, p: ~float32", body)
    kernel.offline_call(False, np.zeros(1, np.float32))
    with pytest.warns(ScriptWarning, match="396 bytes"):
        kernel.offline_call(True, np.zeros(1, np.float32))


def test_reading_one_float_type_as_another_draws_a_warning_unless_the_pointer_is_cast(script, run):
    body = "self.global_view({}, dtype=bfloat16, shape=[1])[0] = 2"
    array = np.zeros(1, np.float16)
    run(script("p: ~float16", body.format("(~bfloat16)(p)")), array)
    with pytest.warns(ScriptWarning, match=re.escape("(~bfloat16)(pointer)")):
        run(script("p: ~float16", body.format("p")), array)
    assert array.view(np.uint16) == 0x4000


def test_a_tma_store_never_writes_past_a_row(script):
    body = """
        box = self.shared_tensor(dtype=float16, shape=[8, 64])
        rows = self.global_view(p, dtype=float16, shape=[8, n], strides=[64, 1])
        self.tma.shared_to_global(box, rows, [0, 0])
    """
    kernel, array = script("n: int32, p: ~float16", body).using(target="sm_90a"), np.zeros((8, 64), np.float16)
    assert kernel.compile(56, array).valid_programs
    with pytest.raises(WarpyardError, match="whole pieces of 16 bytes"):
        kernel.compile(60, array)


@pytest.mark.emulator  # A failed assertion ends a GPU's context.
@pytest.mark.parametrize(
    ("assertion", "message"), [("n < 4, 'too many'", "too many"), ("self.arange(64) != n * 9", "n * 9")]
)
def test_an_assertion_fires_only_under_the_checker(script, run, monkeypatch, assertion, message):
    kernel = script("n: int32", f"assert {assertion}", warps=2)
    run(kernel, -1)
    with pytest.raises(DeviceError, match=re.escape(message)) as caught:
        run(kernel, 5)
    assert re.search(r"script_\d+\.py:10", str(caught.value))
    monkeypatch.delenv("WARPYARD_CHECK")
    run(kernel, 5)
    assert "assert" not in kernel.variant(5).ptx


def test_every_instruction_has_a_docstring():
    found = {name: entry for name, entry in entries().items() if not name.startswith("_")}
    for name, entry in list(found.items()):
        if not inspect.isfunction(entry) and not isinstance(entry, property):
            members = {**vars(type(found.pop(name))), **vars(entry)}.items()
            methods = ((key, each) for key, each in members if inspect.isfunction(each) or isinstance(each, property))
            found |= {f"{name}.{key}": each for key, each in methods if not key.startswith("_")}
    assert len(found) > 100 and [name for name, entry in found.items() if not entry.__doc__] == []


STATED = """
class Copy(td.Script):
    stores_only_to = stated

    def __call__(self, n: int32, source: ~float32, out: ~float32):
        self.attrs.warps, self.attrs.blocks = 1, 1
        x, y = (self.global_view(each, dtype=float32, shape=[n]) for each in (source, out))
        self.store_global(y, self.load_global(x, offsets=[0], shape=[4]), offsets=[0])
"""


def test_stated_stores_spare_the_checks_of_views_except_under_the_checker(load, run, monkeypatch):
    source, out = np.arange(4, dtype=np.float32), np.zeros(4, np.float32)
    with pytest.warns(ScriptWarning, match="which has only 16"):
        load(STATED, stated=["out"])["Copy"]().offline_call(5, source, out)
    monkeypatch.setenv("WARPYARD_CHECK", "0")
    kernel = load(STATED, stated=["out"])["Copy"]()
    assert [each.access for each in kernel.offline_call(5, source, out).signature[1:]] == ["r", "rw"]
    run(kernel, 4, source, out)
    np.testing.assert_array_equal(out, [0, 1, 2, 3])


@pytest.mark.parametrize("check", ["0", "1"])
def test_a_store_that_is_not_stated_is_refused(load, run, monkeypatch, check):
    monkeypatch.setenv("WARPYARD_CHECK", check)
    with pytest.raises(WarpyardError, match="writes out, which stores_only_to leaves out"):
        run(load(STATED, stated=["source"])["Copy"](), 4, *np.zeros((2, 4), np.float32))
