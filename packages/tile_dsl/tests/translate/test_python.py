"""Python means Python: the same text is run by the interpreter and compiled, and both must give the same numbers."""

import math
import textwrap

import numpy as np
import pytest

import warpyard.tile_dsl as td
from warpyard.tile_dsl import RegisterTensor, float32, int32, uint32

PROGRAMS = {
    "floor division": "out[0], out[1], out[2], out[3], out[4], out[5] = a // b, a % b, a // 4, a % 4, a // 3, a % -3",
    "divmod, powers and shifts": """
        out[0], out[1] = divmod(a, b)
        out[2], out[3], out[4], out[5] = a**2, a >> 1, ~a & 0xFF | 256, 2 ** abs(b)
    """,
    "two-argument range": """
        for i in range(a, b):
            out[0] += i
            out[1] = i
    """,
    "negative and run-time steps": """
        for i in range(a, -9, -2):
            out[0] += i % 3
        for i in range(a, 4 * b, b):
            out[1] += i // 2
    """,
    "bounds are read once": """
        n = abs(a)
        for i in range(n):
            n += 1
            i += 10
            out[0] += i
        out[1] = n
    """,
    "continue, break and else": """
        for i in range(10):
            if i % 2 == 0:
                continue
            if i == a:
                break
            out[0] += i
        else:
            out[1] = 1
        while a > 0:
            a -= 2
            if a == 3:
                break
        else:
            out[2] = 1
    """,
    "swaps": """
        a, b = b, a
        for _ in range(5):
            a, b = b, a + b
        first, *rest = a, b, a
        x = y = a
        if b > 0:
            x += 1
        out[0], out[1], out[2], out[3] = first, rest[0], x, y
    """,
    "lists keep old values": """
        kept = [a, b]
        for _ in range(3):
            a += 1
        out[0], out[1] = kept[0], kept[b % 2]
    """,
    "comparison chains and logic": """
        out[0], out[1], out[2] = -8 < a < 3, a < b < 5 != a, not a
        out[3], out[4], out[5] = a and b, a or b, a in (7, 0)
        out[6] = a != 0 and 100 // a > 3
        out[7] = (a if a > b else b) + min(a, b, 1) + max([a, 2])
    """,
    "short circuits guard loads": """
        far = 1 << 28
        out[0] = b == 0 and out[far].item() > 0
        out[1] = out[far].item() if b == 0 else 5
    """,
    "unrolled loops and comprehensions": """
        squares = [i * i for i in range(6) if i != 2]
        for at, (value, scale) in enumerate(zip(squares, (a, b, 1, 2, 3))):
            if at == 1:
                continue
            out[at] = value * scale
        out[7] = sum(x * y for x in (a, b) for y in range(3)) + {"k": 4}["k"] + (lambda p, q=2: p * q)(a)
    """,
    "maths": """
        out[0], out[1] = math.floor(a / 2.0), math.ceil(a / 2.0)
        out[2], out[3], out[4] = round(a * 0.5), int(a * 0.7), int(math.sqrt(a * a))
        out[5], out[6] = int(a * 1.0 // 2), int((a * 1.0) % 4)
    """,
    "early return": """
        out[0] = 1
        if a < 0:
            return
        out[1] = 1
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_kernel_computes_what_python_does(script, run, name):
    body = textwrap.dedent(PROGRAMS[name]).strip()
    view = "out = self.global_view(p, dtype=int32, shape=[8])\n"
    kernel = script(
        "a: int32, b: int32, p: ~int32", view + "with self.single_thread():\n" + textwrap.indent(body, "    ")
    )
    kernel.source.schedules.script.do_not_specialise = ("a", "b")
    scope = {"math": math}
    exec("def reference(a, b, out):\n" + textwrap.indent(body, "    "), scope)
    for a, b in [(7, 2), (-7, 2), (7, -2), (-7, -3), (0, 5), (5, 9)]:
        expected, out = [0] * 8, np.zeros(8, np.int32)
        scope["reference"](a, b, expected)
        run(kernel, a, b, out)
        assert out.tolist() == expected, (a, b)


@pytest.mark.parametrize(("a", "b"), [(-7, 2), (7, 2), (8, -3), (128, 16)])
def test_a_slash_between_integers_truncates_and_types_wrap(script, run, a, b):
    body = """
        out = self.global_view(p, dtype=int64, shape=[6])
        wide: int64 = a
        out[0], out[1], out[2] = a / b, int8(a * 40), uint32(a) >> 1
        out[3], out[4] = wide * 2**31, uint32(b) + a
        out[5] = self.fast_divmod(abs(a) * 1000003, abs(b) + 4)[0]
    """
    out = np.zeros(6, np.int64)
    run(script("a: int32, b: int32, p: ~int64", body), a, b, out)
    narrow = (a * 40 + 128) % 256 - 128
    assert out.tolist() == [
        int(a / b),
        narrow,
        a % 2**32 >> 1,
        a << 31,
        b % 2**32 + a,
        abs(a) * 1000003 // (abs(b) + 4),
    ]


class Counter(td.Class):
    def __init__(self, start: int32, limit: int = 3):
        self.value: int32 = start
        self.limit = limit
        self.phase: uint32 = 0
        self.total = self.register_tensor(dtype=int32, shape=[32], init=0)

    def step(self) -> int32:
        before = self.value
        self.value = (self.value + 1) % self.limit
        self.phase = self.phase ^ (self.value == 0)
        return before


class Summing(Counter):
    def __init__(self, start: int32):
        super().__init__(start, limit=4)

    def step(self):
        before = super().step()
        self.total += before
        return before


@td.inline
def clamp(value, high):
    if value > high:
        value = high
    return value


class Base(td.Script):
    def doubled(self, tile: RegisterTensor, factor: int = 2):
        if factor == 1:
            return tile, 0
        return tile * factor, factor


class Helpers(Base):
    def bump(self, value: int32):
        value += 100
        return value

    def __call__(self, n: "int32", p: "~int32"):
        self.attrs.warps, self.attrs.blocks = 1, 1
        out = self.global_view(p, dtype=int32, shape=[2, 32])
        counter = Summing(1)
        for _ in range(n):
            counter.step()
        tile, factor = self.doubled(counter.total)
        out[0] = self.doubled(tile, factor=1)[0]
        out[1, 0], out[1, 1], out[1, 2] = counter.value, counter.phase, self.bump(n) - n + factor
        out[1, 3], out[1, 4] = clamp(n, 3), counter.value + 10 * counter.step()


def test_helpers_classes_and_string_annotations(run):
    out = np.zeros((2, 32), np.int32)
    run(Helpers(), 5, out)
    assert out[0].tolist() == [2 * (1 + 2 + 3 + 0 + 1)] * 32
    assert out[1, :5].tolist() == [2, 1, 102, 3, 22]
    assert clamp(9, 4) == 4


class Branching(Base):
    def classify(self, value, tile):
        if value < 0:
            return -1, -tile
        value *= 2
        if value < 4:
            return value, tile
        return 9, Base.doubled(self, tile)[0]

    def __call__(self, p: ~int32):
        self.attrs.warps, self.attrs.blocks = 1, 1
        out = self.global_view(p, dtype=int32, shape=[5, 32])
        tile, corner = self.register_tensor(dtype=int32, shape=[32], init=lambda i: i), [self.blockIdx.x + 4]
        for step in range(4):
            kind, made = self.classify(step - 1, tile)
            same = corner
            out[step] = made + 100 * kind if step != same[0] - 3 else 7
        out[corner[0]] = tile


def test_a_helper_can_return_from_its_branches(run):
    out, tile = np.zeros((5, 32), np.int32), np.arange(32)
    run(Branching(), out)
    np.testing.assert_array_equal(out, [-tile - 100, [7] * 32, tile + 200, 2 * tile + 900, tile])


class Tiles(td.Script):
    def __call__(self, p: ~float32):
        self.attrs.warps, self.attrs.blocks = 1, 1
        out = self.global_view(p, dtype=float32, shape=[5, 32])
        a, b = (self.register_tensor(dtype=float32, shape=[32], init=value) for value in (0, 1))
        alias = a
        sums = [self.register_tensor(dtype=float32, shape=[32], init=0) for _ in range(2)]
        for _ in range(6):
            a, b = b, a + b
            for at in self.static_range(2):
                sums[at] += a * at
                sums[at] = sums[at] + 1
        a, b = b, a
        for at, tile in enumerate([a, b, alias, *sums]):
            out[at] = tile


def test_loops_carry_tiles_and_leave_their_aliases(run):
    out = np.zeros((5, 32), np.float32)
    run(Tiles(), out)
    np.testing.assert_array_equal(out, np.repeat([[13], [8], [0], [6], [26]], 32, 1))


@pytest.mark.parametrize(("begin", "size"), [(32, 64), (8, 16), (16, 48), (0, 128)])
def test_any_group_can_synchronise(script, run, begin, size):
    body = f"""
        out = self.global_view(p, dtype=int32, shape=[2, {size}])
        box = self.shared_tensor(dtype=int32, shape=[{size}])
        with self.thread_group({begin}, {size}):
            tile = self.register_tensor(dtype=int32, shape=[{size}], init=lambda i: i)
            for turn in range(2):
                self.store_shared(box, tile + turn)
                self.sync()
                out[turn] = tile + self.sum(tile) + box[{size - 1}].item() + self.current_thread_end
                self.sync()
    """
    out = np.zeros((2, size), np.int32)
    run(script("p: ~int32", body, warps=4), out)
    indices = np.arange(size)
    np.testing.assert_array_equal(out, indices + indices.sum() + size - 1 + np.c_[:2] + begin + size)


def test_groups_nest_and_keep_their_own_scalars(script, run):
    body = """
        out = self.global_view(p, dtype=int32, shape=[8])
        mine: int32 = 1
        made_outside = self.register_tensor(dtype=int32, shape=[64], init=lambda i: i)
        with self.warp_group(2, 2):
            mine = 10 + self.group_index(32)
            out[4] = self.sum(made_outside)
            with self.single_warp(1), self.single_thread(3):
                out[5] = self.current_thread_begin
        for warp in self.static_range(4):
            with self.single_warp(warp):
                out[warp] = mine
    """
    out = np.zeros(8, np.int32)
    run(script("p: ~int32", body, warps=4), out)
    assert out.tolist() == [1, 1, 10, 11, 2016, 99, 0, 0]


def test_a_long_unrolled_chain_of_assignments(script, run):
    body = """
        at = self.blockIdx.x
        for _ in self.static_range(1500):
            at += 2
        out = self.global_view(p, dtype=int32, shape=[3001])
        self.store_global(out, self.register_tensor(dtype=int32, shape=[2], init=1), offsets=[at])
    """
    out = np.zeros(3001, np.int32)
    run(script("p: ~int32", body, blocks="2"), out)
    assert np.flatnonzero(out).tolist() == [3000]
