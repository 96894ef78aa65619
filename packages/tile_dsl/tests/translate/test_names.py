"""Names, containers and types mean what they do in Python: each text is run on NumPy arrays, and compiled."""

import math
import textwrap
import types
import warnings

import numpy as np
import pytest

from warpyard.core import CompileError
from warpyard.tile_dsl import ScriptWarning

TEXT = """
class Counter(td.Class):
    def __init__(self, tile):
        self.n: int32 = 0
        self.tile = tile

    def next(self):
        self.n += 1
        return self.n

    def double(self, when):
        if when:
            self.tile = self.tile * 2
        return 1

class Plain:
    n = 0

SEEN = [0]

def bump(box):
    box[0] += 1

CALLS = 0

def count():
    global CALLS
    CALLS += 1
    return 1

class Kernel(td.Script):
    def twice(self, x):
        x = x * 2  # doubles
        return x

    def scaled(self, x: int32):
        return x * 2

    def leave(self, o, n):
        if n > 0:
            return None
        o[0] = 1

    def stop(self, o, n):
        if n > 0:
            return  # stops
        o[2] = 1

    def fade(self, m, d, z):
        before = m
        m = m + z
        d = d * (m - before)
        return m, d

    def __call__(self, n: int32, p: ~float64):
        self.attrs.warps = self.attrs.blocks = 1
        o = self.global_view(p, dtype=float64, shape=[4])
        i = self.arange(4)
        t = i * 1.5
{}
"""
AGREED = {
    "previous value": "for k in range(n):\n    before = t\n    t = t + 1\n    u = t - before\n    o[k % 4] = u[0]",
    "first value": "first = t\nfor _ in range(n):\n    t = t * 2\nt = t + first",
    "one zero for two sums": "sums = [t] * 2\nfor k in range(n):\n    sums[0] = sums[0] + k\nt = sums[0] * sums[1]",
    "in place through an alias": "u = t\nfor _ in range(n):\n    u += 1",
    "double buffering": "u = t + 1\nfor _ in range(n):\n    t += u\n    t, u = u, t",
    "plus copies": "u = +t\nu += 1",
    "a sum from zero": "total = 0\nfor k in range(n):\n    total = total + t * k\nt = total",
    "a field that came from a name": "c = Counter(t)\nt = t + c.double(n > 2) * c.tile",
    "an operand that is changed meanwhile": "c = Counter(t + 1)\nt = c.tile + c.double(n > 2)",
    "a name reused for another type": "u = i\nfor k in range(n):\n    u = t + k\n    o[k % 4] = u[1]",
    "a helper that returns its parameters": "d = t + 1\nfor _ in range(n):\n    t, d = self.fade(t, d, 1)\nt = t + d",
    "a parameter that is not read again": "t = self.twice(t) + self.twice(i * 0.5)",
    "a part that is put back": "row = t[1:3]\nrow += 5\nt[1:3] = row\nt[2:] *= 2\nlow = t[:2]\nt[2:] = low",
    "integer tiles and floats": "t = i * 0.5 + (i > 1) * 3 + i**0.5 * 0 + 1 / (i * 0 + 4) + (i > 2) * (n * 0.25)",
    "an integer tile that a branch makes a float": "if n > 2:\n    i = t\nt = i",
    "wide constants": "t = (i * 2**40) // 2**39 + i.to(int8) // 300 if KERNEL else i * 2",
    "a constant that a loop changes": "x = 0\nfor k in range(n):\n    x += k * 0.5\no[0] = x",
    "a scalar from every arm": "if n > 9:\n    x = 1\nelif n > 4:\n    x = 2.5\nelse:\n    x = n\no[0] = x",
    "a tile from both arms": """
        for k in range(n):
            if k % 2:
                u, x = t, k
            else:
                u, x = 0, 5000000000
            t = t + u + x % 7
    """,
    "an arm that jumps away": """
        for k in range(n):
            if k % 2:
                continue
            else:
                x = k * 1.5
            o[0] += x
    """,
    "arms that only share a name": "if n > 9:\n    u = i\n    o[0] = u[1]\nelse:\n    u = t[:2]\n    o[1] = u[1]",
    "run-time indices from the end": """
        u = t + 1
        u[n - 6] = 9
        u[n - 9 : n - 7] = t[n - 8 : n - 6]
        o[0], o[1], o[2], o[3] = u[n - 6], u[n - 8], i[n - 7], u[uint32(n - 3)]
    """,
    "items": """
        c = [[0], {"k": 1}]
        for _ in range(n):
            bump(c[0])
            c[1]["k"] *= 2
        o[0], o[1] = c[0][0], c[1]["k"]
    """,
    "a plain object": "c = Plain()\nc.n = 0\nif n > 9:\n    c.n = 4\no[0] = c.n",
    "an alias of a list": "a = [1]\nb = a\nb += [n]\no[0], o[1] = len(a), a[-1]",
    "a list that only its branch reads": "a = []\nif n > 0:\n    a.append(n)\n    o[0] = a[0]",
    "a queue": "a = [1, 2, 3]\nfor k in range(n):\n    a.append(a.pop(0) + k)\no[0], o[1] = a[0], a[2]",
    "scalars read earlier": """
        x = n
        kept, pair, get = {"x": x}, slice(x, x + 1), lambda x=x: x
        for _ in range(n):
            x += 1
        o[0], o[1], o[2], o[3] = kept["x"], pair.stop, get(), x
    """,
    "operands in order": """
        c = Counter(t)
        for _ in range(2):
            o[0], o[1] = c.n * 10 + c.next(), max(c.n, 0) - (1 + c.next())
            c.n += c.next()
            o[2] = c.n < c.next()
    """,
    "items of an unrolled loop": "x = n\nfor y in (x, x):\n    if n > 0:\n        x += 1\n    o[0] += y",
    "loop variables": """
        k = j = m = -1
        for k in range(n):
            if k == 3:
                break
        for j in range(n - 9):
            pass
        for m in (4, 7):
            pass
        o[0], o[1], o[2] = k, j, m
    """,
    "types change": """
        x, wide, flag = n, n, n > 0
        x = x * 0.5
        if n > 0:
            wide = int64(wide) * 10**9
            flag = flag + 2
        o[0], o[1], o[2], o[3] = x, wide, flag, self.scaled(n * 0.25)
    """,
    "an integer keeps its digits": "x = n + 2**24\nif n > 9:\n    x = 0.5\no[0], o[1] = x, x if n > 0 else 0.5",
    "declared types wrap as NumPy's": """
        h, b = uint32(7), uint8(250)
        for k in range(n):
            h = (h * 1664525 + 1013904223) ^ k
            b += 3
        o[0], o[1] = h >> 8, b
    """,
    "rounded quotients": """
        q = -n / 2
        o[0], o[1], o[2], o[3] = math.ceil(n / 4), math.floor(q), round(n / 2) + round(q), int(q) * 0.5 + 1 / (n - 1)
    """,
    "the last step of a range": """
        top = 2**31 - 1 - (5 - n)
        for k in range(top - 9, top, 4):
            o[0] += 1
        for k in range(9 - top, -top - 1, -7):
            o[1] += 1
        for k in range(0, top, n * 300_000_000):
            o[2] += 1
        for k in range(2**63 - 9, 2**63 - 1, 5 * int(o[3].item() + 1)):
            o[3] += 1
    """,
    "a swap in memory": "o[0], o[1] = 1, n\no[0], o[1] = o[1], o[0]\nfirst = o[0]\no[2] = 3\no[3] = first",
    "a helper that leaves": "self.leave(o, n)\no[1] = 2\nself.stop(o, n)",
    "a lambda sees the last turn": "fs = []\nfor k in (1, 2, 3):\n    fs.append(lambda: k)\no[0] = fs[0]()",
    "is on booleans": "o[0], o[1], o[2] = (n > 2) is True, (n > 9) is not False, n is True",
    "negative powers": "o[0], o[1], o[2] = 2**-n, (n - 1) ** -2, 2**n * 0.5",
    "reversed ranges": """
        for k in reversed(range(n)):
            o[0] = o[0].item() * 10 + k
        for k in reversed(range(1, n + 3, 3)):
            o[1] = o[1].item() * 10 + k
        for k in reversed(range(n + 4, 1, 2 - n)):
            o[2] = o[2].item() * 10 + k
        for k in reversed(range(n, 5, 2)):
            o[3] = 1
    """,
    "a name for a tile that is then replaced": "u = t + 1\nfor _ in range(n):\n    u = t\n    t = t * 2\nt += u",
    "long sums": f"o[0] = {' + '.join(f'n * {k}' for k in range(500))}\no[1] = sum(n - k for k in range(500))",
}
WARNED = {
    "u = self.twice(t)\nt = t + u": ("doubles", "self.assign(x, ...)", 6 * np.arange(4)),
    "for _ in range(2):\n    self.twice(t)": ("doubles", "caller's tile", 6 * np.arange(4)),
    "self.stop(o, n)\no[1] = 2": ("stops", "return None", [0] * 4),
    "old = o[n - 5]\no[0] = 7\no[1] = old  # here": ("here", ".item()", [7, 7, 0, 0]),
    "t = t * 0 + self.sum(i.to(int8) * 40).to(float32)  # here": ("here", "wraps around", [-16] * 4),
    "t = t + n / 2  # here": ("here", "a // b", 1.5 * np.arange(4) + 2),
    "half = n / 2  # here\nif half > 2:\n    t = t * 0": ("here", "truncates", 1.5 * np.arange(4)),
    "t = (i / 2).to(float32)  # here": ("here", "truncates", [0, 0, 1, 1]),
    "t = self.ceil(i / 2)  # here": ("here", "truncates", [0, 0, 1, 1]),
    "t = i * 0 + int(n / 2 * 2)  # here": ("here", "truncates", [4] * 4),
    "part = t[:2]\npart += 1  # here": ("here", ".copy()", 1.5 * np.arange(4)),
    "part = t[:2]\nt += 1  # here\nt = self.repeat(part, [2])": ("here", ".copy()", [0, 1.5] * 2),
    "t = i.to(int8) + n * 60  # here": ("here", "may not hold", np.arange(4) + 44),
    "u = uint32(0)\nu = 1 - n  # here\nt = i * 0 + int32(u >> 31)": ("here", "wrap", [1] * 4),
    "u = t + 1\nfor _ in range(n):\n    u = t\n    t += 2  # here\nt = t - u": ("here", ".copy()", [2] * 4),
    "u = t + 1\nif n > 2:\n    u = t\nu += 1  # here": ("here", "made a copy", 1.5 * np.arange(4)),
    "u = t if n > 2 else t + 1\nu[0] = 1  # here": ("here", "made a copy", 1.5 * np.arange(4)),
    "t = t + 2 ** (n - 7)  # here": ("here", "2.0 ** n", 1.5 * np.arange(4)),
    "for _ in range(n):\n    o[0] += count()  # here": ("here", "changes CALLS", [5, 0, 0, 0]),
    "t = self.cumsum(i.to(int8) * 40, 0).to(float32)  # here": ("here", "wraps around", [0, 40, 120, -16]),
    "t = i + self.sum(i.to(int8) * 40, keepdim=True)[0]  # here": ("here", "wraps around", np.arange(4) - 16),
}
REFUSED = {
    "a = []\nfor k in range(n):\n    a.append(k)": "a cannot change its size inside a loop",
    "a = {}\nif n > 9:\n    a['k'] = 1\no[0] = len(a)": "a cannot change its size",
    "a = [[1]]\nif n > 9:\n    a[0].pop()\no[0] = sum(map(len, a))": "cannot change its size",
    "a = set()\nif n > 9:\n    a.add(1)": "a exists only at compile time",
    "a = iter([1, 2])\nfor _ in range(n):\n    o[0] += next(a)": "exists only at compile time",
    "if n > 9:\n    bump(SEEN)": "SEEN exists only at compile time",
    "if n > 9:\n    x = 1\nelif n > 4:\n    pass\nelse:\n    x = n\no[0] = x": "x ended with",
    "c = Plain()\nif n > 9:\n    c.n = 4\no[0] = c.n": "n ended with",
    "c = Plain()\nfor _ in range(n):\n    c.n += 1\n    o[0] = c.n": "n ended with",
    "a = (lambda: map(abs, [1, 2]))()\nif n > 9:\n    next(a)": "exists only at compile time",
    "a, b = [1], [2]\nif n > 9:\n    a = b\nb[0] = 3": "depends on run-time values",
    "u = t\nfor k in range(n):\n    t += 1\n    t = t * 2\nt = t + u": "depends on run-time values",
    "if n > 9:\n    i = i.to(float32)\nt = i": "cannot become",
    "i *= 0.5": "cannot hold",
    "o[0] = {5: 1}.get(n, 0)": "cannot be a key",
    "a = [k for k in range(10**9)]": "unrolls to more than",
    "a = [j for k in range(3000) for j in range(3000)]": "unrolls to more than",
    "a = list(range(10**9))": "would be unrolled",
}


def text_of(body):
    body = textwrap.dedent(body).strip()
    ending = "" if "o[" in body else "\no[:] = t.to(float64) if KERNEL else t"
    return TEXT.format(textwrap.indent(body + ending, " " * 8))


def compiled(load, run, body):
    out = np.zeros(4)
    run(load(text_of(body), KERNEL=True)["Kernel"](), 5, out)
    return out


class PlainScript:
    attrs, arange = types.SimpleNamespace(), staticmethod(np.arange)

    def global_view(self, pointer, **_):
        return pointer


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("name", AGREED)
def test_a_kernel_agrees_with_python_and_draws_no_warning(load, run, name):
    scope = {"td": types.SimpleNamespace(Script=PlainScript, Class=object), "math": math, "KERNEL": False}
    scope |= {each: getattr(np, each) for each in ("int64", "uint32", "uint8", "float64")}
    exec("from __future__ import annotations\n" + text_of(AGREED[name]), scope)
    scope["Kernel"]()(5, expected := np.zeros(4))
    with warnings.catch_warnings(action="error", category=ScriptWarning):
        np.testing.assert_array_equal(compiled(load, run, AGREED[name]), expected)


@pytest.mark.parametrize("body", WARNED)
def test_where_the_meaning_of_tilus_is_kept_its_line_draws_a_warning(load, run, body):
    mark, advice, expected = WARNED[body]
    with pytest.warns(ScriptWarning) as caught:
        np.testing.assert_array_equal(compiled(load, run, body), expected)
    (warning,) = caught
    with open(warning.filename) as file:
        assert advice in str(warning.message) and f"# {mark}" in file.readlines()[warning.lineno - 1]


@pytest.mark.filterwarnings("error")
def test_a_quotient_that_serves_as_an_integer_draws_no_warning(script, run):
    body = """
        o = self.global_view(p, dtype=int32, shape=[8])
        o[n / 2] = n / 2
        self.store_global(o, self.arange(2) * 0 + int32(n / 3) * 7, offsets=[(n / 2) * 2 + 1])
        for k in range(n / 4):
            o[k] = int(n * 4 / 2 * 1.5)
    """
    out = np.zeros(8, np.int32)
    run(script("n: int32, p: ~int32", body), 5, out)
    assert out.tolist() == [15, 0, 2, 0, 0, 7, 7, 0]


def test_a_scalar_that_follows_from_the_arguments_draws_a_warning_only_if_it_does_not_fit(script, run):
    body = "self.global_view(p, dtype=uint8, shape=[4])[:] = (self.arange(4, dtype=uint8) + 9) % (n + 1)"
    kernel, out = script("n: int32, p: ~uint8", body), np.zeros(4, np.uint8)
    with warnings.catch_warnings(action="error", category=ScriptWarning):
        run(kernel, 9, out)
    assert out.tolist() == [9, 0, 1, 2]
    with pytest.warns(ScriptWarning, match="may not hold"):
        run(kernel, 265, out)


def test_a_scalar_that_only_the_device_knows_draws_a_warning_if_it_may_not_fit(script, run):
    body = (
        "o = self.global_view(p, dtype=uint8, shape=[4])\no[:] = self.arange(4, dtype=uint8) + int32(o[0].item()) * 2"
    )
    with pytest.warns(ScriptWarning, match="may not hold"):
        run(script("p: ~uint8", body), np.zeros(4, np.uint8))


@pytest.mark.parametrize("body", REFUSED)
def test_what_depends_on_the_path_and_cannot_be_held_is_refused(load, run, body):
    with pytest.raises(CompileError, match=REFUSED[body]):
        compiled(load, run, body)


def test_a_branching_helper_meets_the_limit(load):
    text = """
        class Kernel(td.Script):
            def tree(self, depth):
                return 1 if depth == 0 else self.tree(depth - 1) + self.tree(depth - 1)

            def __call__(self, depth: int):
                self.attrs.warps = self.attrs.blocks = 1
                self.static_assert(self.tree(depth) == 2**depth)
    """
    kernel = load(text)["Kernel"]()
    assert kernel.compile(8).valid_programs
    with pytest.raises(CompileError, match="recursive"):
        kernel.compile(30)


def test_a_layout_keeps_the_scalars_that_it_was_made_with(script, run):
    body = """
        pitch = n
        rows = self.global_view(p, dtype=int32, layout=global_strides([2, 2], [pitch, 1]))
        spaced = self.global_view(p, dtype=int32, layout=GlobalLayout.create([2], 9, lambda at: at[0] * pitch + 2))
        for _ in range(n):
            pitch += 1
        rows[1], spaced[:] = 1, 2
    """
    out = np.zeros(9, np.int32)
    run(script("n: int32, p: ~int32", body), 3, out)
    assert out.tolist() == [0, 0, 2, 1, 1, 2, 0, 0, 0]


def test_a_file_that_was_edited_since_its_import_is_refused(load):
    script = load(text_of("o[0] = 1"), KERNEL=True)["Kernel"]
    with open(script.__call__.__code__.co_filename, "r+") as file:
        text = file.read()
        file.seek(0)
        file.write(text.replace("o[0] = 1", "o[0] = 22"))
    with pytest.raises(CompileError, match="has changed in its file"):
        script().compile(5, np.zeros(4))
