"""Rows chosen by tiles of indices, and loads that fill what lies outside."""

import re

import numpy as np
import pytest

import warpyard.tile_dsl as td
from warpyard.core import CompileError

PRELUDE = """
source, result = (self.global_view(p, dtype=dtype, shape=[rows, columns]) for p in (x, y))
ids = self.load_global(self.global_view(chosen, dtype=int32, shape=[32]), offsets=[0], shape=[32])
box = self.shared_tensor(dtype=dtype, shape=[32, 64])
"""
STORE = "\nself.store_global(result, tile, offsets=[0, 0])"
GATHERS = {
    "load": "tile = self.load_global(source, offsets=[ids, at], shape=[32, 64])",
    "turned": "tile = self.load_global(source, offsets=[ids, at], shape=[64, 32], dims=[1, 0]).T",
    "broadcast": "tile = self.gather(source[:, at:], dim=0, indices=self.broadcast_to(ids[:, None], [32, 64]))",
    "repeated": "tile = self.gather(source[:, at:], dim=0, indices=self.repeat(ids[:, None], [1, 64]) + 0)",
    "copy": "self.copy_async(source, box, [ids, at]); self.copy_async_wait_all(); self.sync()\n"
    "tile = self.load_shared(box)",
}
SCATTERS = {
    "store": "self.store_global(result, tile, offsets=[ids, 0])",
    "broadcast": "index = self.broadcast_to(ids[:, None], [32, 64])\n"
    "self.store_global_scatter(result, dim=0, indices=index, values=tile)",
}
CASES = [("float16", 80, 8), ("float16", 61, 3), ("uint8", 128, 16)]


def kernel_of(script, name, body):
    parameters = "rows: int32, columns: int32, at: int32, x: ~dtype, chosen: ~int32, y: ~dtype"
    return script(parameters, PRELUDE + body, warps=4, dtype=getattr(td, name))


def operands(rng, name, columns):
    ids = rng.permutation(np.arange(-3, 43, dtype=np.int32))[:32]
    return rng.integers(1, 99, (40, columns)).astype(name), ids, np.zeros((40, columns), name)


@pytest.mark.parametrize(("name", "columns", "at"), CASES)
@pytest.mark.parametrize("how", GATHERS)
def test_rows_are_gathered_and_those_outside_read_as_zero(script, run, rng, how, name, columns, at):
    kernel, (x, ids, y) = kernel_of(script, name, GATHERS[how] + STORE), operands(rng, name, columns)
    run(kernel, 40, columns, at, x, ids, y)
    expected = np.pad(x, ((0, 8), (0, 64)))[ids, at : at + 64][:, :columns]
    np.testing.assert_array_equal(y[:32, :64], expected)
    if at % 8 == 0:
        ptx = kernel.compile(40, columns, at, x, ids, y).compiled_programs[0].ptx
        wide = re.findall(r"ld\.global\.v4|cp\.async\.cg", ptx)
        assert len(wide) * 16 * 128 == 32 * 64 * x.itemsize and not re.search(r"ld\.global\.u(8|16)", ptx)


@pytest.mark.parametrize(("name", "columns", "at"), CASES)
@pytest.mark.parametrize("how", SCATTERS)
def test_rows_are_scattered_and_those_outside_are_skipped(script, run, rng, how, name, columns, at):
    body = "tile = self.load_global(source, offsets=[0, 0], shape=[32, 64])\n" + SCATTERS[how]
    kernel, (x, ids, y) = kernel_of(script, name, body), operands(rng, name, columns)
    expected, inside = np.zeros_like(y), (ids >= 0) & (ids < 40)
    expected[ids[inside], :64] = x[:32][inside, :64]
    run(kernel, 40, columns, at, x, ids, y)
    np.testing.assert_array_equal(y, expected)
    if at % 8 == 0:
        assert "st.global.v4" in kernel.compile(40, columns, at, x, ids, y).compiled_programs[0].ptx


@pytest.mark.parametrize(
    "change",
    ["index[:, 1] = 5", "if at > 0: index = self.where(self.arange(64) == 1, 5, index)", "self.view(index)[:, 1] = 5"],
)
def test_indices_that_differ_within_a_row_are_each_obeyed(script, run, rng, change):
    body = (
        f"index = self.broadcast_to(ids[:, None], [32, 64])\n{change}\ntile = self.gather(source, dim=0, indices=index)"
    )
    x, ids, y = operands(rng, "float16", 64)
    run(kernel_of(script, "float16", body + STORE), 40, 64, 8, x, ids, y)
    expected = np.pad(x, ((0, 8), (0, 0)))[ids]
    expected[:, 1] = x[5, 1]
    np.testing.assert_array_equal(y[:32], expected)


def test_two_tiles_of_indices_choose_a_page_and_a_row_in_it(script, run, rng):
    body = """pages = self.global_view(x, dtype=dtype, shape=[5, 8, columns])
tile = self.load_global(pages, offsets=[ids[:, None] // 8, ids % 8, 0], shape=[32, 64], dims=[1, 2], other=-1)"""
    x, ids, y = operands(rng, "float32", 64)
    run(kernel_of(script, "float32", body + STORE), 40, 64, 0, x, ids, y)
    np.testing.assert_array_equal(y[:32], np.pad(x, ((0, 8), (0, 0)), constant_values=-1)[ids])


@pytest.mark.parametrize(("name", "other"), [("float16", "-math.inf"), ("float32", "at * 0.5"), ("int8", "-7")])
@pytest.mark.parametrize("at", [-3, 0, 20])
def test_other_fills_what_lies_outside(script, run, rng, name, other, at):
    body = f"tile = self.load_global(source, offsets=[at, at], shape=[32, 64], other={other})"
    x, ids, y = operands(rng, name, 70)
    run(kernel_of(script, name, body + STORE), 40, 70, at, x, ids, y)
    padded = np.pad(x, 64, constant_values=eval(other, {"math": np, "at": at}))
    np.testing.assert_array_equal(y[:32, :64], padded[64 + at :, 64 + at :][:32, :64])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("source[ids]", "use self.gather"),
        ("self.load_global(source, offsets=[ids, 0], shape=[16, 64])", "an index for each place"),
        ("self.load_global(source, offsets=[ids * 0.5, 0], shape=[32, 64])", "must be integers"),
        ("self.load_global(source, offsets=[0, 0], shape=[32, 64], other=0.5)", "that int8 holds"),
    ],
)
def test_refusals(script, rng, line, reason):
    with pytest.raises(CompileError, match=reason):
        kernel_of(script, "int8", line).compile(40, 64, 0, *operands(rng, "int8", 64))
