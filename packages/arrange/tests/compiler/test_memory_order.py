"""A program sees its own loads and stores in order, whichever of its threads make them.

The emulator runs a program's warps in step, so only a GPU can show a race. The barriers are checked anywhere.
"""

import itertools
import re
import runpy
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make
from warpyard.core import ArraySpec

PROGRAMS = [pytest.param(2, marks=pytest.mark.emulator), pytest.param(4096, marks=pytest.mark.gpu)]


def whole(tensor):
    """A program for each first index, which sees the rest as one tile."""
    tiles = tensor.tile((1, *[-1] * (tensor.ndim - 1))).flatten()
    tiles.dtype = tiles.dtype.squeeze(0)
    return tiles


def in_a_row(tensor, size, stride=-1):
    """A program for each first index, which sees a sequence of tiles along the second."""
    tiles = whole(tensor)
    rest = [-1] * (tensor.ndim - 2)
    tiles.dtype = tiles.dtype.tile((size, *rest), (stride, *rest)).flatten()
    return tiles


def run(application, tensors, *arrays, warps=8):
    placed = [launcher.to_device(array) for array in arrays]
    make(lambda *same: same, application, tensors, num_warps=warps)(*placed)
    return [array.numpy() for array in placed]


def integers(*shape):
    return np.random.default_rng(0).integers(1, 9, shape).astype(np.float32)


@pytest.mark.parametrize("programs", PROGRAMS)
def test_all_threads_load_what_one_has_stored(programs):
    def application(x, total, out):
        total = ntl.sum(x)
        out = x - total

    x = integers(programs, 1024)
    *_, out = run(application, (whole(Tensor(2)), Tensor(1), whole(Tensor(2))), x, x[:, 0] * 0, x * 0)
    np.testing.assert_array_equal(out, x - x.sum(1, keepdims=True))


@pytest.mark.parametrize("programs", PROGRAMS)
def test_all_threads_load_before_one_stores(programs):
    def application(counter, out):
        for i in range(out.shape[0]):
            out[i] = counter
            counter += 1

    tensors = Tensor(1), in_a_row(Tensor(2), 256)
    counter, out = run(application, tensors, np.zeros(programs, np.float32), integers(programs, 1024))
    assert (counter == 4).all() and (out == np.arange(1024) // 256).all()


@pytest.mark.parametrize("programs", PROGRAMS)
def test_the_later_of_two_stores_stays(programs):
    def application(x, out):
        out = x
        out[1000] = -1

    x = integers(programs, 1024)
    _, out = run(application, (whole(Tensor(2)), whole(Tensor(2))), x, x * 0)
    np.testing.assert_array_equal(out, np.where(np.arange(1024) == 1000, -1, x))


@pytest.mark.parametrize("programs", PROGRAMS)
def test_a_small_tile_is_transposed_in_place(programs):
    def application(x):
        x = ntl.trans(x)

    x = integers(programs, 16, 8)[:, :8].copy()
    np.testing.assert_array_equal(run(application, (whole(Tensor(3)),), x)[0], x.swapaxes(1, 2))


@pytest.mark.parametrize("programs", PROGRAMS)
def test_overlapping_windows_add_up(programs):
    def application(out):
        for i in range(out.shape[0]):
            out[i] += 1

    (out,) = run(application, (in_a_row(Tensor(2), 256, 64),), np.zeros((programs, 1024), np.float32))
    assert (out == np.convolve(np.arange(769) % 64 == 0, np.ones(256))).all()


@pytest.mark.parametrize("programs", PROGRAMS)
def test_a_product_is_not_loaded_ahead_of_its_store(programs):
    def application(states, step):
        for i in range(states.shape[0] - 1):
            states[i + 1] = ntl.dot(states[i], step)

    states = integers(programs, 5 * 64, 64).astype(np.float16)
    step = np.tile(np.roll(np.eye(64, dtype=np.float16), 1, 1), (programs, 1, 1))
    found, _ = run(application, (in_a_row(Tensor(3), 64), whole(Tensor(3))), states, step, warps=4)
    np.testing.assert_array_equal(found[:, -64:], np.roll(states[:, :64], 4, 2))


indices = st.sampled_from(["0", "1", "2", "i", "i", "i + 1", "i - 1", "s[0] & 3"])
tiles = st.builds("{}[{}]".format, st.sampled_from("ab"), indices)
numbers = st.sampled_from(["s[0]", "s[1]", "3"]) | st.builds("{}[{}]".format, tiles, st.sampled_from([0, 5, 31]))
blocks = tiles | st.just("v") | st.builds("ntl.{}({}, 0)".format, st.sampled_from(["flip", "cumsum"]), tiles)
values = st.builds("({} {} {}) & 63".format, blocks, st.sampled_from("+^"), blocks | numbers)
simple = st.one_of(
    st.builds("{} {} {}".format, tiles, st.sampled_from(["=", "+="]), values | numbers),
    st.builds("s[{}] = ntl.sum({}) & 63".format, st.integers(0, 1), blocks),
    st.builds("{}[7] = {}".format, tiles, numbers),
    st.builds("v = {}".format, values),
)
suites = st.lists(simple, min_size=1, max_size=3).map("; ".join)
lines = suites | st.builds("if {} & 1: {}".format, numbers, suites)
bodies = st.tuples(*[st.lists(lines, max_size=size, min_size=size - 2) for size in (2, 3, 2)])

PROGRAM = """
import warpyard.arrange.language as ntl
def application(a, b, s):
    i, v = 1, a[0]
    {}
    for step in range(3):
        {}
    {}
    b[0] += v
"""


class Tiles:
    """What an application sees of `in_a_row`, for Python to run it. Tiles that are not there are masked."""

    def __init__(self, row, size, stride):
        self.tiles = [row[at : at + size] for at in range(0, len(row) - size + 1, stride)]

    def __getitem__(self, key):
        tile, *lane = key if isinstance(key, tuple) else (key,)
        return (self.tiles[tile] if 0 <= tile < len(self.tiles) else 0 * self.tiles[0]).copy()[tuple(lane)]

    def __setitem__(self, key, value):
        tile, *lane = key if isinstance(key, tuple) else (key,)
        if 0 <= tile < len(self.tiles):
            self.tiles[tile][tuple(lane)] = value


@pytest.mark.parametrize("programs", PROGRAMS)
@pytest.mark.parametrize("examples", [10, pytest.param(150, marks=[pytest.mark.full, pytest.mark.timeout(1800)])])
def test_random_loads_and_stores_agree_with_python(programs, examples, tmp_path):
    paths = (tmp_path / f"program_{number}.py" for number in itertools.count())

    @settings(max_examples=examples)
    @given(bodies, st.sampled_from([32, 128, 512]), st.sampled_from([1, 2]), st.sampled_from([2, 8]))
    def agrees(program, size, overlap, warps):
        before, within, after = (part or ["pass"] for part in program)
        within = [re.sub(r"\bi\b", "step", line) for line in within]
        text = PROGRAM.format("\n    ".join(before), "\n        ".join(within), "\n    ".join(after))
        (path := next(paths)).write_text(re.sub(r"\]\[(\d+)\]", r", \1]", text))
        application = runpy.run_path(str(path))["application"]
        rows = [np.random.default_rng(n).integers(0, 64, n, np.int32) for n in (4 * size, 3 * size, 2)]
        tensors = in_a_row(Tensor(2), size), in_a_row(Tensor(2), size, size // overlap), whole(Tensor(2))
        found = run(application, tensors, *(np.tile(row, (programs, 1)) for row in rows), warps=warps)
        in_numpy = types.FunctionType(application.__code__, {"ntl": np})
        in_numpy(Tiles(rows[0], size, size), Tiles(rows[1], size, size // overlap), rows[2])
        assert all((array == row).all() for array, row in zip(found, rows, strict=True))

    agrees()


def copies(x, out):
    for i in range(x.shape[0]):
        out[i] = x[i] + x[0]


def fills_two(x, out):
    out[0], out[1] = x[0], x[1]


def counts(x, out):
    for i in range(x.shape[0]):
        ntl.atomic_add(out.source.data_ptr() + x[i].to(ntl.int32), 1.0)


def stores_in_either_branch(x, out):
    if ntl.sum(x[0]) > 0:
        out[0] = 1
    else:
        out[0] = 2


def scales_in_place(x, out):
    for i in range(x.shape[0]):
        x[i] *= 2


def stores_at_one_place(x, out):
    for i in range(x.shape[0]):
        out[0] = x[i]


def stores_twice_over(x, out):
    for _ in range(2):
        for i in range(x.shape[0]):
            out[i] = x[i]


def loads_after_a_branch(x, out):
    if ntl.sum(x[0]) > 0:
        out[0] = 1
    x[1] = out[0]


def clears_then_counts(x, out):
    out[0] = 0
    ntl.atomic_add(out.source.data_ptr(), ntl.sum(x[0]))


def exchanges_then_counts(x, out):
    ntl.atomic_xchg(out.source.data_ptr(), 0.0)
    ntl.atomic_add(out.source.data_ptr(), 1.0)


def counts_then_takes_a_ticket(x, out):
    ntl.atomic_add(out.source.data_ptr(), 1.0)
    x[0] = ntl.atomic_add(out.source.data_ptr(), 1.0)


@pytest.mark.parametrize(
    "application, stride, before",
    [
        (copies, -1, []),
        (fills_two, -1, []),
        (counts, -1, []),
        (stores_in_either_branch, -1, []),
        (copies, 2, ["store"]),
        (fills_two, 2, ["store"]),
        (scales_in_place, -1, ["store"]),
        (scales_in_place, 2, ["load", "store"]),
        (stores_at_one_place, -1, ["store"]),
        (stores_twice_over, -1, ["store"]),
        (loads_after_a_branch, -1, ["load"]),
        (clears_then_counts, -1, ["atomic_add"]),
        (exchanges_then_counts, -1, ["atomic_add"]),
        (counts_then_takes_a_ticket, -1, ["atomic_add"]),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_barriers_stand_where_accesses_may_meet_and_nowhere_else(application, stride, before):
    kernel = make(lambda *both: [in_a_row(each, 4, stride) for each in both], application, (Tensor(2), Tensor(2)))
    spec = ArraySpec((3, 16), "float32")
    after_barriers = kernel.triton_source(spec, spec).split("tl.debug_barrier()")[1:]
    assert [text.split("tl.")[1].partition("(")[0] for text in after_barriers] == before
