"""Seeded random loops give the same bits with `stages` as without. Their data are small integers, so sums are exact."""

import random

import ml_dtypes
import numpy as np
import pytest

from warpyard import launcher

TYPES = {
    "float16": (np.float16, "float32", 16),
    "bfloat16": (ml_dtypes.bfloat16, "float32", 16),
    "int8": (np.int8, "int32", 32),
    "float8_e4m3": (ml_dtypes.float8_e4m3fn, "float32", 32),
    "tfloat32": (np.float32, "float32", 8),
    "float32": (np.float32, "float32", 8),
}


class RandomLoop:
    """The text of a kernel with a loop over K, and arguments for it."""

    def __init__(self, seed, target):
        self.pick = pick = random.Random(seed)
        self.rng, self.arrays, self.views = np.random.default_rng(seed), {}, []
        self.before, self.body, self.after = [], [], []
        self.dtype = pick.choice(
            [name for name in TYPES if name != "float8_e4m3" or target != "sm_80"] + ["float16"] * 6
        )
        self.warps = pick.choice([1, 2, 4, 4, 4, 4, 8, 8])
        self.rows = pick.choice([16 * max(self.warps, 4)] * 3 + [16, 32, 128])
        self.columns, self.depth = pick.choice([8, 16, 24, 32, 64, 128]), TYPES[self.dtype][2] * pick.choice([1, 2, 4])
        self.depth = min(self.depth, 16) if self.dtype == "float32" else self.depth
        self.stages, self.is_tidy = pick.choice([1, 2, 2, 3, 4, 5, "auto", "auto"]), pick.random() < 0.75
        self.turns = pick.choice([0, 1, 2, 3, 6, 7])
        self.m, self.n = self.extent(pick.choice([1, 1, 3]) * self.rows), self.extent(self.columns)
        self.k = self.extent(self.turns * self.depth)
        self.is_half = self.dtype in ("float16", "bfloat16")
        self.header = self.walk()
        self.products()

    def extent(self, whole):
        short = self.pick.choice([0, 16] if self.is_tidy else [0, 1, 2, 7])
        return whole - short if whole > short else whole

    def array(self, shape, sizes, dtype, values=None):
        name, skip = f"x{len(self.arrays)}", 0 if self.is_tidy else self.pick.choice([0, 0, 1, 2])
        values = self.rng.integers(-2, 3, sizes) if values is None else values
        held = TYPES[dtype][0] if dtype in TYPES else dtype
        self.arrays[name] = dtype, np.concatenate([np.zeros(skip), np.ravel(values)]).astype(held)
        self.views.append(f"{name} = self.global_view({name}_ptr + {skip}, dtype={dtype}, shape=[{shape}])")
        return name

    def walk(self):
        """Sets `at`, the place along K, in one of several ways."""
        way, depth = self.pick.choice(["range", "range", "backwards", "carried", "table", "stride"]), self.depth
        if way == "range":
            return f"for at in self.range(0, k, {depth}"
        if way == "backwards":
            return f"for at in self.range((cdiv(k, {depth}) - 1) * {depth}, -1, -{depth}"
        if way == "stride":
            return f"for at in self.range(0, k, {depth} * (1 + m % 2)"
        if way == "carried":
            self.before.append("reached = int32(0)")
            self.body += ["at = reached", f"reached += {depth} if step % 3 else {2 * depth}"]
        else:
            table = self.array(self.turns, None, "int32", self.rng.permutation(self.turns))
            self.body.append(f"at = {table}[step].item() * {depth}")
        return f"for step in self.range(cdiv(k, {depth})"

    def gathered(self, name, side, size, start, extent):
        """A tile of row numbers, some of them out of bounds."""
        rows, way = self.array(side, None, "int32", self.rng.integers(-1, size + 1, size)), self.pick.randrange(3)
        indices = f"{name} = self.load_global({rows}, offsets=[{start}], shape=[{extent}])"
        (self.before if way else self.body).append(indices)
        self.body += [f"{name} = ({name} + 5) % {side}"] * (way == 2)
        return name

    def operand(self, side):
        """Loads an operand as (rows, K), from either order of storage, and may then change it."""
        pick, name = self.pick, f"t{len(self.body)}"
        size, extent, start = (self.m, self.rows, "row") if side == "m" else (self.n, self.columns, "0")
        change = pick.choice([None, None, None, "doubled", "scaled", "widened"]) if self.is_half else None
        stored, order = "int8" if change == "widened" else self.dtype, pick.choice(["k", "k", "dims", "transpose"])
        if order == "k":
            rows = self.gathered(f"{name}_rows", side, size, start, extent) if pick.random() < 0.25 else start
            array = self.array(f"{side}, k", (size, self.k), stored)
            text = f"self.load_global({array}, offsets=[{rows}, at], shape=[{extent}, {self.depth}])"
        else:
            array = self.array(f"k, {side}", (self.k, size), stored)
            shape = f"[{extent}, {self.depth}], dims=[1, 0])" if order == "dims" else f"[{self.depth}, {extent}]).T"
            text = f"self.load_global({array}, offsets=[at, {start}], shape={shape}"
        if change == "scaled":
            scales = self.array(f"{side}, {self.turns + 1}", (size, self.turns + 1), self.dtype)
            text += f" * self.load_global({scales}, offsets=[{start}, at // {self.depth}], shape=[{extent}, 1])"
        self.body.append(f"{name} = {text}" + {"doubled": " * 2", "widened": f".to({self.dtype})"}.get(change, ""))
        return name

    def accumulate(self, a, b, columns, extent):
        pick, name, total = self.pick, f"acc{len(self.after)}", TYPES[self.dtype][1]
        self.before.append(f"{name} = self.register_tensor(dtype={total}, shape=[{self.rows}, {columns}], init=1)")
        forms = ["{c} = self.dot({a}, {b}, {c})"] * 3 + ["self.dot({a}, {b}, {c}, out={c})"]
        forms += ["{c} += self.dot({a}, {b}, acc_dtype={t})", "{c} = self.dot({a}, {b}, -{c})"]
        forms += [f"if at // {self.depth} % 2 == 0:\n    {forms[0]}", f"for _ in range(2):\n    {forms[0]}"]
        self.body += pick.choice(forms).format(a=a, b=b, c=name, t=total).splitlines()
        dtype = pick.choice([total, "float16"])
        if pick.random() < 0.75:
            result = self.array(f"m, {extent[0]}", (self.m, extent[1]), dtype)
            self.after.append(f"self.store_global({result}, {name}.to({dtype}), offsets=[row, 0])")
        else:
            result = self.array(f"{extent[0]}, m", (extent[1], self.m), dtype)
            self.after.append(f"self.store_global({result}, {name}.to({dtype}).T, offsets=[0, row])")

    def products(self):
        kind = self.pick.choice(["one", "one", "shared", "chained", "chained", "copied"])
        if kind == "chained" and self.is_half:
            queries, keys = (self.array(f"{x}, 32", (y, 32), self.dtype) for x, y in (("m", self.m), ("k", self.k)))
            self.before.append(f"q = self.load_global({queries}, offsets=[row, 0], shape=[{self.rows}, 32])")
            self.before += ["q = q * 2"] * self.pick.randrange(2)
            self.body.append(f"keys = self.load_global({keys}, offsets=[at, 0], shape=[{self.depth}, 32])")
            forms = ["self.dot(q, keys.T, acc_dtype=float32)", "self.dot(keys, q.T, acc_dtype=float32).T"]
            self.body.append(f"scores = {self.pick.choice(forms)}")
            self.body.append(f"a = self.maximum(scores - self.max(scores, dim=1, keepdim=True), -3.0).to({self.dtype})")
        else:
            self.body.append(f"a = {self.operand('m')}")
        for _ in range(1 + (kind == "shared")):
            self.accumulate("a", f"{self.operand('n')}.T", self.columns, ("n", self.n))
        if kind == "copied":
            self.body.append(
                f"self.store_global({self.array('m, k', (self.m, self.k), self.dtype)}, a, offsets=[row, at])"
            )

    def kernel(self, script, stages):
        loop = [f"{self.header}, stages={stages!r}):", *(f"    {line}" for line in self.body)]
        lines, tiles = [*self.before, *loop, *self.after], f"cdiv(m, {self.rows})"
        if persistent := self.m % 3 != 1 and self.m > self.rows:
            outer = f"for row in range(self.blockIdx.x * {self.rows}, m, self.gridDim.x * {self.rows}):"
            lines = [outer, *(f"    {line}" for line in lines)]
        else:
            lines = [f"row = self.blockIdx.x * {self.rows}", *lines]
        parameters = ["m: int32, n: int32, k: int32", *(f"{x}_ptr: ~{t}" for x, (t, _) in self.arrays.items())]
        self.text = "\n".join(self.views + lines)
        return script(", ".join(parameters), self.text, self.warps, "2" if persistent else tiles)

    def run(self, script, stages):
        kernel = self.kernel(script, stages)
        arrays = [launcher.to_device(values) for _, values in self.arrays.values()]
        kernel(self.m, self.n, self.k, *arrays)
        return [each.numpy().view(np.uint8) for each in arrays], kernel.variant(self.m, self.n, self.k, *arrays).notes


def compare(script, seed, target):
    loop = RandomLoop(seed, target)
    expected, _ = loop.run(script, None)
    found, notes = loop.run(script, loop.stages)
    assert any(": pipelined " in note for note in notes), (notes, loop.text)
    for name, ours, plain in zip(loop.arrays, found, expected, strict=True):
        np.testing.assert_array_equal(ours, plain, f"{name} in\n{loop.text}")


def seeds(quick, many):
    return [*quick, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(many) if seed not in quick)]


@pytest.mark.parametrize("seed", seeds([*range(20), 134], 300))
def test_on_hopper(script, seed):
    compare(script, seed, "sm_90a")


@pytest.mark.emulator
@pytest.mark.parametrize("seed", seeds(range(20, 28), 100))
def test_on_ampere(script, seed, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", "sm_80")
    compare(script, seed, "sm_80")


@pytest.mark.blackwell
@pytest.mark.parametrize("seed", seeds([33, 35, 65], 150))
def test_on_blackwell(script, seed, aim):
    compare(script, seed, aim())
