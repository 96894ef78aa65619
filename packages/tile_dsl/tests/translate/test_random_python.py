"""Random kernel bodies, run by Python on NumPy arrays and compiled. A kernel agrees, or is warned about, or is refused.

They draw on aliases, containers, helpers, classes and changes of type. Every value is a small multiple of 1/64, so
that all types compute it exactly.
"""

import random
import textwrap
import types
import warnings

import numpy as np
import pytest

from warpyard.core import CompileError
from warpyard.tile_dsl import ScriptWarning

TEXT = """
class Box(td.Class):
    def __init__(self, number, tile):
        self.number, self.tile = number, tile

    def next(self):
        self.number = (self.number + 1) % 8
        return self.number

    def swap(self, tile, when):
        old = self.tile
        if when:
            self.tile = tile
        return old

    def grow(self, turns):
        for turn in range(turns):
            self.tile = (self.tile + turn) % 8

@td.inline
def bump(items, by):
    items[0] = (items[0] + by) % 8

@td.inline
def pick(first, second, when):
    if when:
        return first
    return second

def rotate(items):
    items.append(items.pop(0))

class Kernel(td.Script):
    def halved(self, tile, turns):
        before = tile
        for _ in range(turns):
            tile = (tile + before) % 8
        return tile

    def raise_(self, tile):
        tile += 1

    def __call__(self, a: int32, b: int32, p: ~float64):
        self.attrs.warps = self.attrs.blocks = 1
        out = self.global_view(p, dtype=float64, shape=[24, 4])
        t, u, v = [self.register_tensor(dtype=float32, shape=[4], init=lambda j: j + 2 * k) for k in range(3)]
        whole = self.register_tensor(dtype=int32, shape=[4], init=lambda j: j)
        x, y, z, i = a, b + 1, 2, 0
        numbers, tiles, table, box = [1, a], [t + 1, u + 1], {{"k": b}}, Box(a, v + 1)
{body}
{results}
"""
NUMBERS = ["x", "y", "z", "numbers[0]", "numbers[-1]", "table['k']", "box.number"]
TILES = ["t", "u", "v", "tiles[0]", "tiles[1]", "box.tile"]


class Author:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.halvings = 0

    def number(self):
        return self.chance.choice([*NUMBERS, *NUMBERS, "a", "i", "3", "box.next()"])

    def condition(self):
        simple = f"{self.number()} {self.chance.choice('<>')} {self.chance.choice(['a', 'b'])}"
        return self.chance.choice([simple, simple, f"a > 1 and {simple}", f"b > 2 or {simple}"])

    def simple(self, looping):
        one, (x, y), (t, u) = self.chance.choice, self.chance.sample(NUMBERS, 2), self.chance.sample(TILES, 2)
        n, m, c, w = self.number(), self.number(), self.condition(), one(TILES)
        options = [
            f"{x} = ({n} + {m}) % 8",
            f"{x} = {n}",
            f"{x} += 1",
            f"{x}, {y} = {y}, {x}",
            f"{x} = {n} if {c} else {m}",
            f"{x} = ({n} > 2) + {m} % 4",
            f"{x} = {n} % 4 + 0.5",
            f"numbers = [{n}, numbers[0]]",
            f"bump(numbers, {n})",
            f"rotate({one(['numbers', 'tiles'])})",
            f"kept = [{x} + 1, {y}]; {x} = 1; {y} = kept[0] % 8",
            f"same = numbers; same[1] = {n}",
            f"{t} = {u}",
            f"{t} = ({u} + {w}) % 8",
            f"{t} = (whole * 0.5 + {u}) % 8",
            f"{t}, {u} = {u}, {t}",
            f"{t}, {u} = {u}, ({t} + {u}) % 8",
            f"old = {t}; {t} = ({t} + 1) % 8; {u} = (old * 2 + {t}) % 8",
            f"{t} = {u}.copy(); {t} += 1",
            one([f"{t} += 1", f"{t}[1] = 5", f"self.raise_({t})"]),
            one([f"{t} = {u} if {c} else {w}", f"{t} = pick({u}, {w}, {c})"]),
            f"{t} = ({u} + box.swap({w}, {c})) % 8",
            f"tiles = [{t}, {u} + 0]",
            "box.grow(b)",
            one([f"{t} = self.halved({t}, b)", f"{t} = self.halved({u} + 0, a)"]),
        ]
        if looping:
            options += [f"if {c}: break", f"if {c}: continue"]
        return [one(options)]

    def statement(self, depth, looping):
        kind = (
            self.chance.choice(["if", "else", "for", "while", "unrolled"]) if self.chance.random() < depth / 4 else None
        )
        if kind is None:
            return self.simple(looping)
        if kind in ("if", "else"):
            lines = [f"if {self.condition()}:", *self.body(depth - 1, looping)]
            return lines + (["else:", *self.body(depth - 1, looping)] if kind == "else" else [])
        if kind == "while":
            name = f"left{depth}"
            return [f"{name} = b", f"while {name} > 0:", f"    {name} -= 1", *self.body(depth - 1, True)]
        head = f"for i in range({self.chance.choice('ab')}):" if kind == "for" else "for i in (1, 2):"
        return [head, *self.body(depth - 1, kind == "for")]

    def body(self, depth, looping, most=3):
        count = self.chance.randint(1, most)
        return [f"    {line}" for _ in range(count) for line in self.statement(depth, looping)]

    def text(self):
        body = textwrap.indent("\n".join(self.body(3, False, 4)), " " * 4)
        shown = self.chance.sample([*NUMBERS, "i"], 6) + self.chance.sample(TILES, 4)
        stores = [
            f"out[{at}] = {name}.to(float64)" if name in TILES else f"out[{at}, 0] = {name}"
            for at, name in enumerate(shown)
        ]
        return TEXT.format(body=body, results=textwrap.indent("\n".join(stores), " " * 8))


class Array(np.ndarray):
    def to(self, dtype):
        return self.astype(dtype)


class PlainScript:
    attrs = types.SimpleNamespace()

    def global_view(self, pointer, dtype, shape):
        return pointer

    def register_tensor(self, dtype, shape, init):
        return np.fromfunction(init, shape).astype(dtype).view(Array)


def plain(text):
    stand_in = types.SimpleNamespace(Script=PlainScript, Class=object, inline=lambda function: function)
    scope = {"td": stand_in, "int32": np.int32, "float32": np.float32, "float64": np.float64}
    exec("from __future__ import annotations\n" + text, scope)
    return scope["Kernel"]()


def outcome(load, run, seed):
    text = Author(seed).text()
    script = load(text)["Kernel"]
    script.do_not_specialise = ("a", "b")
    for a, b in [(0, 0), (1, 3), (3, 2), (4, 1)]:
        expected, found = np.zeros((2, 24, 4))
        plain(text)(a, b, expected)
        with warnings.catch_warnings(action="error", category=ScriptWarning):
            try:
                run(script(), a, b, found)
            except ScriptWarning:
                return "warned"
            except CompileError as error:
                assert "depends on run-time values" in str(error), text
                return "refused"
        np.testing.assert_array_equal(found, expected, f"a = {a}, b = {b}\n{text}")
    return "agreed"


@pytest.mark.parametrize("batch", [0, 1, *(pytest.param(batch, marks=pytest.mark.full) for batch in range(2, 30))])
def test_a_kernel_agrees_with_python(load, run, batch):
    outcomes = [outcome(load, run, seed) for seed in range(25 * batch, 25 * batch + 25)]
    assert outcomes.count("agreed") >= 15, outcomes
