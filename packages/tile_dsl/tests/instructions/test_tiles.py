"""Instructions on tiles, against NumPy."""

import textwrap

import ml_dtypes
import numpy as np
import pytest

import warpyard.tile_dsl as td
from warpyard.tile_dsl.casts import pack
from warpyard.tile_dsl.layout import column_spatial, spatial

HOST = {"bfloat16": ml_dtypes.bfloat16, "boolean": np.bool_}


@pytest.fixture
def compute(script, run):
    """Evaluates expressions of the tiles `a` and `b`, each converted to `result`."""

    def evaluate(expressions, a, b, result, setup="", target=None, **names):
        rows = "\n".join(f"out[{at}] = ({text}).to({result})" for at, text in enumerate(expressions))
        body = f"""
            views = (self.global_view(p, dtype=dtype, shape=[{a.size}]) for p in (x, y))
            a, b = (self.load_global(view, offsets=[0], shape=view.shape) for view in views)
            out = self.global_view(z, dtype={result}, shape=[{len(expressions)}, {a.size}])
        """
        kernel = script(
            "x: void_p, y: void_p, z: void_p",
            textwrap.dedent(body) + textwrap.dedent(setup) + "\n" + rows,
            dtype=getattr(td, a.dtype.name),
            **names,
        )
        out = np.zeros((len(expressions), a.size), HOST.get(result, result))
        run(kernel.using(target=target), a, b, out)
        return out

    return evaluate


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integer_operators_wrap_and_round_as_numpy_does(compute, rng, name):
    info = np.iinfo(name)
    a, b = rng.integers(info.min + 1, info.max, (2, 64), name)
    b[b == 0] = 1
    texts = ["a + b", "a - b", "a * b", "a // b", "a % b", "a & b", "a | 5", "3 ^ a", "~a", "-a", "a << 3", "a >> 2"]
    texts += ["abs(a)", "a // 4", "a % 7", "a ** 2", "a < b", "a + 1 > a * b", "100 - a", "a >> (b & 7)"]
    out = compute(texts, a, b, name)
    for text, row in zip(texts, out, strict=True):
        np.testing.assert_array_equal(row, eval(text), text)


@pytest.mark.parametrize(("name", "target"), [("float16", None), ("bfloat16", None), ("bfloat16", "sm_80")])
@pytest.mark.parametrize("size", [32, 96, 128])
def test_half_arithmetic_is_correctly_rounded(compute, rng, name, target, size):
    a, b = rng.normal(size=(2, size)).astype(HOST.get(name, name))
    x, y = a.astype(np.float64), b.astype(np.float64)
    cases = {"a + b": x + y, "a - b": x - y, "a * b": x * y, "-a": -x, "abs(a)": abs(x), "2.5 - a": 2.5 - x}
    cases |= {"self.maximum(a, b)": np.maximum(x, y), "self.fma(a, b, a)": x * y + x, "self.round(a)": np.round(x)}
    cases |= {"self.where(a > b, a, 0.25)": np.where(x > y, x, 0.25), "self.clip(a, -0.5, 1)": np.clip(x, -0.5, 1)}
    out = compute(list(cases), a, b, name, target=target)
    for (text, expected), row in zip(cases.items(), out, strict=True):
        np.testing.assert_array_equal(row.astype(np.float32), expected.astype(a.dtype).astype(np.float32), text)


@pytest.mark.parametrize(("name", "rtol"), [("float32", 2e-6), ("float64", 1e-14), ("float16", 1e-3)])
def test_functions(compute, rng, name, rtol):
    a, b = rng.uniform(0.1, 3, (2, 64)).astype(name)
    x, y = a.astype(np.float64), b.astype(np.float64)
    cases = {f"self.{f}(a)": getattr(np, f)(x) for f in "exp exp2 log log2 sqrt square sin cos tanh floor".split()}
    cases |= {"self.rsqrt(a)": x**-0.5, "a / b": x / y, "a ** b": x**y, "-a % b": -x % y, "-a // b": -x // y}
    out = compute(list(cases), a, b, name)
    for (text, expected), row in zip(cases.items(), out, strict=True):
        np.testing.assert_allclose(row, expected, rtol=rtol, err_msg=text)


def test_numbers_meet_tiles_as_in_numpy_but_a_slash_truncates(compute):
    a = np.arange(32, dtype=np.int32)
    texts = ["a * 0.5", "a > 2.5", "a / 4", "-a / 4", "a + b.to(float16) * 0.5", "not (a > 3 and a < 9 or a == 0)"]
    expected = [0.5 * a, a > 2.5, a // 4, -(a // 4), 1.5 * a, ~((a > 3) & (a < 9) | (a == 0))]
    with pytest.warns(td.ScriptWarning, match="truncates"):
        np.testing.assert_array_equal(compute(texts, a, a, "float32"), expected)


def test_special_floats(compute):
    a = np.resize(np.float32([np.nan, 0.5, 2.5, -1.5]), 32)
    fill = "self.register_tensor(dtype=float32, shape=[32], init=float('-inf'))"
    out = compute(["self.maximum(a, b)", "self.round(a)", fill, "self.isnan(a)"], a, np.ones(32, np.float32), "float32")
    np.testing.assert_array_equal(out, [np.fmax(a, 1), np.round(a), [np.finfo(np.float32).min] * 32, np.isnan(a)])


def test_inline_ptx_applies_to_each_element(compute, rng):
    a, b = rng.integers(0, 2**32, (2, 64), np.uint32)
    texts = [
        "self.inline_ptx('lop3.b32 $0, $1, $2, $3, 0xea;', [a, 0xFFFF0000, b], dtype=uint32)",
        "self.inline_ptx('{ .reg .b32 t; popc.b32 t, $1; add.u32 $0, t, $2; }', [a, self.gridDim.x], dtype=uint32)",
    ]
    np.testing.assert_array_equal(compute(texts, a, b, "uint32"), [a & 0xFFFF0000 | b, np.bitwise_count(a) + 1])


def test_a_view_shares_the_registers(compute, rng):
    a, b = rng.integers(0, 2**32, (2, 64), np.uint32)
    setup = """
        self.annotate_layout(a, spatial(32).local(2))
        self.annotate_layout(b, spatial(32).local(2))
        wide = self.view([a, b], dtype=uint64, layout=local(2).spatial(32))
        halves = self.view(a, dtype=uint16)
        halves += 1
    """
    out = compute(["a", "wide", "self.view(self.view(b, dtype=float32), dtype=uint32)"], a, b, "uint64", setup)
    np.testing.assert_array_equal(out, [(a.view(np.uint16) + 1).view(np.uint32), np.r_[a, b].view(np.uint64), b])


@pytest.mark.parametrize("nbits", [2, 3, 4, 6])
def test_bytes_viewed_as_narrow_integers_need_no_annotation(script, run, rng, nbits):
    body = f"""
        packed = self.global_view(x, dtype=uint8, shape=[4, {16 * nbits}])
        raw = self.load_global(packed, offsets=[0, 0], shape=packed.shape)
        self.global_view(y, dtype=float16, shape=[4, 128])[:] = self.view(raw, dtype=int{nbits}b).to(float16)
    """
    values, y = rng.integers(-(2 ** (nbits - 1)), 2 ** (nbits - 1), (4, 128)), np.zeros((4, 128), np.float16)
    run(script("x: ~uint8, y: ~float16", body), pack(values % 2**nbits, nbits), y)
    np.testing.assert_array_equal(y, values)


@pytest.mark.parametrize("dim", [None, 0, 2, [0, 1], -2])
@pytest.mark.parametrize("warps", [1, 6])
def test_reductions(script, run, rng, dim, warps):
    x = rng.integers(-5, 6, (6, 4, 16)).astype(np.int32)
    axis = tuple(dim) if isinstance(dim, list) else dim
    expected = np.array([x.sum(axis), x.max(axis), x.min(axis), (x > 4).any(axis), (x > -5).all(axis)], np.int32)
    body = """
        t = self.load_global(self.global_view(x, dtype=int32, shape=[6, 4, 16]), offsets=[0, 0, 0], shape=[6, 4, 16])
        out = self.global_view(y, dtype=int32, shape=shape)
        for at, (reduction, operand) in enumerate(
            [(self.sum, t), (self.max, t), (self.min, t), (self.any, t > 4), (self.all, t > -5)]
        ):
            out[at] = reduction(operand, dim=dim).to(int32)
    """
    y = np.zeros_like(expected)
    run(script("x: ~int32, y: ~int32", body, warps, dim=dim, shape=expected.shape), x, y)
    np.testing.assert_array_equal(y, expected)


def test_small_tiles_are_indexed_in_registers(script, run):
    body = """
        phases = self.register_tensor(dtype=uint32, shape=[3], init=0)
        table = self.register_tensor(dtype=int32, shape=[2, 3], init=lambda i, j: 10 * i + j)
        out = self.global_view(p, dtype=int32, shape=[4])
        for step in range(n):
            phases[step % 3] ^= 1
        for at, phase in enumerate(phases.tolist()):
            out[at] = phase
        out[3] = table[n % 2, n % 3].item() + table[None, -1, 1:].tolist()[1]
    """
    kernel, out = script("n: int32, p: ~int32", body, warps=2), np.zeros(4, np.int32)
    run(kernel, 5, out)
    assert out.tolist() == [0, 0, 1, 12 + 12]
    variant = kernel.compile(5, out).compiled_programs[0]
    assert ".local" not in variant.ptx and variant.launch.shared.value == 0


def test_conflicting_layouts_are_converted_and_reported(script, run, rng):
    body = """
        matrix = self.global_view(p, dtype=float32, shape=[8, 4])
        a, b = (self.load_global(matrix, offsets=[0, 0], layout=layout) for layout in layouts)
        total = a + b
        self.sync()
        self.store_global(matrix, total, offsets=[0, 0])
    """
    kernel, x = (
        script("p: ~float32", body, layouts=[spatial(8, 4), column_spatial(8, 4)]),
        rng.random((8, 4), np.float32),
    )
    expected = 2 * x
    run(kernel, x)
    np.testing.assert_array_equal(x, expected)
    (note,) = kernel.compile(x).compiled_programs[0].notes
    assert note.endswith(".py:12: layout conversion of tile b: float32[8, 4] through 128 bytes of shared memory")


@pytest.mark.parametrize("pinned", ["raw", "values", "raw, values"])
def test_a_view_without_a_layout_regroups_rows_whatever_layouts_its_sides_get(script, run, rng, pinned):
    body = f"""
        raw = self.load_global(self.global_view(x, dtype=uint8, shape=[8, 12]), offsets=[0, 0], shape=[8, 12])
        values = self.view(raw, dtype=uint3b)
        wide = values.to(int32)
        self.global_view(y, dtype=int32, shape=[8, 32])[:] = wide
        if "raw" in {pinned!r}:
            self.annotate_layout(raw, local(1, 3).spatial(8, 4))
        if "values" in {pinned!r}:
            self.annotate_layout(wide, local(8, 1).spatial(1, 32))
    """
    values, y = rng.integers(0, 8, (8, 32)), np.zeros((8, 32), np.int32)
    run(script("x: ~uint8, y: ~int32", body), pack(values, 3), y)
    np.testing.assert_array_equal(y, values)


@pytest.mark.parametrize(("name", "nbits"), [("uint3b", 3), ("uint4b", 4), ("uint64", 64)])
def test_updating_in_place_reads_only_old_values(script, run, rng, name, nbits):
    body = f"""
        words = self.global_view(p, dtype=uint32, shape=[32, 6])
        tile = self.load_global(words, offsets=[0, 0], layout=spatial(32, 1).local(1, 6))
        elements = self.view(tile, dtype={name})
        elements *= 3
        words[:] = tile
    """
    values = rng.integers(0, 2**nbits, 32 * 192 // nbits, np.uint64)
    words = pack(values, nbits).view(np.uint32).copy()
    run(script("p: ~uint32", body), words)
    assert words.tobytes() == pack(values * 3 & 2**nbits - 1, nbits).tobytes()


def test_a_row_of_a_large_tile_does_not_put_the_tile_in_every_thread(script, run, rng):
    body = """
        matrix = self.global_view(p, dtype=int32, shape=[96, 64])
        tile = self.load_global(matrix, offsets=[0, 0], shape=[96, 64])
        tile[n] = tile[n + 1] + sum(tile[2, 3:6].tolist())
        self.global_view(q, dtype=int32, shape=[64, 96])[:] = self.reshape(tile, [64, 96])
    """
    x, y = rng.integers(0, 99, (96, 64), np.int32), np.zeros((64, 96), np.int32)
    kernel = script("n: int32, p: ~int32, q: ~int32", body, warps=4)
    run(kernel, 17, x, y)
    assert kernel.compile(17, x, y).compiled_programs[0].resources.stack == 0
    x[17] = x[18] + x[2, 3:6].sum()
    np.testing.assert_array_equal(y, x.reshape(64, 96))
