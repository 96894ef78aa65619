"""Random programs under random layouts, against NumPy, on sizes that the tile does not divide."""

import math
import random

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import warpyard.tile_dsl as td
from warpyard.tile_dsl.casts import pack, unpack
from warpyard.tile_dsl.layout import RegisterLayout, Swizzle, shared_column_major, shared_row_major

HOST = {"int8": np.int8, "int16": np.int16, "int32": np.int32, "int64": np.int64, "float64": np.float64}
HOST |= {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32}
GROUPS = [(0, 32), (0, 64), (0, 96), (0, 128), (32, 64), (64, 32), (8, 16), (16, 48)]
SEEDS = st.integers(0, 2**32)


def factors(n):
    return [p for p in (2, 3, 5) for power in range(1, 12) if n % p**power == 0]


def random_layout(chance, shape, threads):
    """Any assignment of the shape's prime factors to thread and slot digits, in any order, with copies to fill up."""
    digits = []
    for axis, extent in enumerate(shape):
        step = 1
        for size in chance.sample(factors(extent), len(factors(extent))):
            digits.append((size, axis, step))
            step *= size
    if chance.random() < 0.5:
        chance.shuffle(digits)
    else:
        digits = [d for d in digits if d[1] != len(shape) - 1 or d[2] > 4] + digits[::-1]
    spatial, local = [], []
    for digit in dict.fromkeys(digits):
        taken = threads % digit[0] == 0 and chance.random() < 0.9
        (spatial if taken else local).append(digit)
        threads //= digit[0] if taken else 1
    for size in factors(threads):
        spatial.insert(chance.randint(0, len(spatial)), (size, None, 0))
    return RegisterLayout.from_digits(shape, spatial, local)


def random_shared_layout(chance, shape):
    layout = chance.choice([shared_row_major, shared_column_major])(*shape)
    if math.prod(shape) % 64 == 0 and chance.random() < 0.5:
        return layout.apply_swizzle(Swizzle(chance.randint(0, 3), chance.randint(1, 3), 3))
    return layout


def steps(chance, m, n):
    """(kernel text, NumPy text) of one statement that makes `t` from `a` and `b`. Values stay small integers."""
    axis, row, half = chance.randint(0, 1), chance.randrange(m), n // 2
    return [
        ("t = a + b", "t = a + b"),
        (
            "t = self.dot(self.dot(a.to(f16), b.T.to(f16), acc_dtype=f32).to(f16) % 3, a.to(f16), b.to(f32)); "
            "t = (t % 8).to(dtype)",
            "t = (a @ b.T % 3 @ a + b) % 8",
        ),
        ("t = a * b - 1", "t = a * b - 1"),
        ("t = self.where(a > b, -a, 2)", "t = np.where(a > b, -a, 2)"),
        ("t = self.minimum(abs(a), b) // 2", "t = np.minimum(abs(a), b) // 2"),
        (f"t = a - self.max(b, dim={axis}, keepdim=True)", f"t = a - b.max({axis}, keepdims=True)"),
        ("t = a + self.sum(b % 2, dim=0) % 4", "t = a + (b % 2).sum(0) % 4"),
        ("t = a + self.min(b).item()", "t = a + b.min()"),
        (f"t = self.reshape(a.transpose(), [{m}, {n}])", f"t = a.T.reshape({m}, {n})"),
        (f"t = a + b[{row}]", f"t = a + b[{row}]"),
        (f"t = a + b[:, rows % {n}].unsqueeze(1)", f"t = a + b[:, rows % {n}, None]"),
        (f"t = self.concat([a[:, {half}:], b[:, :{half}]], dim=1)", f"t = np.hstack([a[:, {half}:], b[:, :{half}]])"),
        (f"t = self.repeat(a[:, :{half}], [1, 2])", f"t = np.tile(a[:, :{half}], 2)"),
        (f"t = self.repeat_interleave(a[:, :{half}], [2])", f"t = np.repeat(a[:, :{half}], 2, 1)"),
        (f"t = +a + 0; t[rows % {m}] = b[0]; t[0, 1] = 3", f"t = a + 0; t[rows % {m}] = b[0]; t[0, 1] = 3"),
        ("self.sync(); self.store_shared(box[1], a); self.sync(); t = self.load_shared(box[1])", "t = a"),
        (
            f"t = a + self.register_tensor(dtype=dtype, shape=[{m}, {n}], init=lambda i, j: (i - j) % 3)",
            f"t = a + (np.c_[:{m}] - np.r_[:{n}]) % 3",
        ),
    ]


def check_program(script, run, seed):
    chance = random.Random(seed)
    name, (begin, threads) = chance.choice(list(HOST)), chance.choice(GROUPS)
    m, n = chance.choice([1, 2, 8, 12, 16, 16]), chance.choice([2, 8, 16, 24])
    rows, columns = chance.randint(1, 2 * m + 1), chance.choice([chance.randint(1, 2 * n + 1), n + 8])
    lines = [
        "gx, gy, gz = (self.global_view(p, dtype=dtype, shape=[rows, columns]) for p in (x, y, z))",
        f"at = [self.blockIdx.x * {m}, self.blockIdx.y * {n}]",
        f"box = self.shared_tensor(dtype=dtype, shape=[2, {m}, {n}])",
        f"t0, t1 = (self.load_global(g, offsets=at, shape=[{m}, {n}]) for g in (gx, gy))",
    ]
    reference, count = [], chance.randint(3, 6)
    for at in range(2, count):
        ours, theirs = chance.choice(steps(chance, m, n))
        a, b = at - 1, chance.randrange(at)
        lines += ["for _ in [0]:", f"    a, b = t{a}, t{b}", f"    {ours}", "    kept.append(self.clip(t, -9, 9))"]
        lines += [f"t{at} = kept[-1]"]
        reference += [f"a, b = t{a}, t{b}", theirs, f"t{at} = np.clip(t, -9, 9)"]
    layouts = {f"t{at}": random_layout(chance, (m, n), threads) for at in range(count) if chance.random() < 0.4}
    if chance.random() < 0.5:
        layouts["box"] = random_shared_layout(chance, (2, m, n))
    lines = ["kept = []", *lines, f"self.store_global(gz, t{count - 1}, offsets=at)"]
    lines += [f"self.annotate_layout({key}, layouts['{key}'])" for key in layouts]
    kernel = script(
        "rows: int32, columns: int32, x: ~dtype, y: ~dtype, z: ~dtype",
        "\n    ".join([f"with self.thread_group({begin}, {threads}):", *lines]),
        -(-(begin + threads) // 32),
        f"(cdiv(rows, {m}), cdiv(columns, {n}))",
        dtype=getattr(td, name),
        layouts=layouts,
    )
    x, y, z = np.random.default_rng(seed).integers(-9, 10, (3, rows, columns)).astype(HOST[name])
    run(kernel, rows, columns, x, y, z)
    padded = [np.pad(each.astype(np.int64), ((0, m), (0, n))) for each in (x, y, z)]
    for i in range(0, rows, m):
        for j in range(0, columns, n):
            scope = {
                "np": np,
                "rows": rows,
                "t0": padded[0][i : i + m, j : j + n],
                "t1": padded[1][i : i + m, j : j + n],
            }
            exec("\n".join(reference), scope)
            padded[2][i : i + m, j : j + n] = scope[f"t{count - 1}"]
    np.testing.assert_array_equal(z.astype(np.int64), padded[2][:rows, :columns], "\n".join(lines) + str(layouts))


def check_transfer(script, run, seed):
    """Global to shared to registers to global, through windows at run-time offsets, for elements of any width."""
    chance = random.Random(seed)
    nbits, warps = chance.choice([1, 2, 3, 4, 5, 6, 7, 8, 16, 16, 16, 32, 64]), chance.choice([1, 2])
    m, n = chance.choice([(8, 16), (16, 16), (16, 32), (4, 24), (8, 8)])
    rows, columns = chance.randint(m - 2, m + 2), chance.choice([n, n + 8, n - 3, 2 * n])
    row, column, shift = chance.choice([0, 0, 1, -2]), chance.choice([0, 0, 8, -8, 3]), chance.choice([n, 8, 1])
    fragments = [td.Script.cuda.atomic_mma_configs.m16n8k16_f16_f32.la, td.layout.column_spatial(4, 8).local(2, 1)]
    options = [
        td.layout.local(m // f.shape[0], n // f.shape[1]) * f
        for f in fragments
        if m % f.shape[0] == n % f.shape[1] == 0
    ]
    layouts = [chance.choice([random_layout(chance, (m, n), 32 * warps), *options]) for _ in range(2)]
    layouts.append(random_shared_layout(chance, (m, 2 * n)) if chance.random() < 0.6 else None)
    fill = chance.choice(
        [
            "self.copy_async(source, window, [row, column]); self.copy_async_wait_all()",
            "self.store_shared(window, self.load_global(source, offsets=[row, column], layout=layouts[0]))",
        ]
    )
    body = f"""
        source, result = (self.global_view(p, dtype=dtype, shape=[rows, columns]) for p in (x, y))
        box = self.shared_tensor(dtype=dtype, shape=[{m}, {2 * n}], layout=layouts[2])
        self.store_shared(box, self.register_tensor(dtype=dtype, shape=box.shape, init=0))
        self.sync()
        window = box[:, turn * {shift} : turn * {shift} + {n}]
        {fill}
        self.sync()
        self.store_global(result, self.load_shared(window, layout=layouts[1]), offsets=[0, 0])
    """
    dtype = getattr(td, f"u{nbits}")
    parameters = "rows: int32, columns: int32, row: int32, column: int32, turn: int32, x: void_p, y: void_p"
    kernel = script(parameters, body, warps, dtype=dtype, layouts=layouts)
    x, y = np.random.default_rng(seed).integers(0, 2**nbits, (2, rows, columns), np.uint64)
    packed = [np.pad(pack(each, nbits).view(np.uint8), (0, 4)) for each in (x, y)]
    run(kernel, rows, columns, row, column, 1, *packed)
    y[:m, :n] = np.pad(x, 64)[64 + row :, 64 + column :][: min(m, rows), : min(n, columns)]
    np.testing.assert_array_equal(unpack(packed[1], nbits, y.size).reshape(y.shape), y, body + str(layouts))


@settings(max_examples=30)
@given(SEEDS)
def test_random_programs(script, run, seed):
    check_program(script, run, seed)


@settings(max_examples=30)
@given(SEEDS)
def test_random_transfers(script, run, seed):
    check_transfer(script, run, seed)


@pytest.mark.full
@pytest.mark.parametrize("check", [check_program, check_transfer])
@pytest.mark.parametrize("seed", range(300))
def test_many_more(script, run, check, seed):
    check(script, run, seed)
