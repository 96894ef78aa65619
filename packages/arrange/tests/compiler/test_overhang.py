"""Lanes that hang over the edge of a tile reach no scatter and no assertion."""

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make
from warpyard.core import ArraySpec, DeviceError

VALUES = np.arange(1, 8, dtype="f4")
PLACES = np.int32([9, 4, 7, 1, 12, 3, 5])


def scatter(values, places, out):
    out.source[places] = values


def computed(values, places, out):
    pair = (places.to(ntl.int64) * 2, 1)
    at = ntl.where(values > 100, 0, pair[0] + pair[1]) // 2
    out.source[at] = values


def carried(values, places, out):
    at = ntl.zeros(places.shape, ntl.int32)
    for turn in range(out.source.shape[0]):
        if turn == 2:
            at += places
    out.source[at] = values


def reshaped(values, places, out):
    column = ntl.trans(places[None, :])
    out.source[ntl.max(column + ntl.zeros((1, 2), ntl.int32), 1)] = values


def gathered(values, places, out):
    out.source[places.source[values.offsets(0)]] = values


def atomic(values, places, out):
    ntl.atomic_add(out.source[places], values + 1)


def through_a_pointer(values, places, out):
    ntl.store(out.source.data_ptr() + places, values)


def by_offsets(values, places, out):
    out.source[values.offsets(0) * 2] = values


def by_flat_offsets(values, places, out):
    out.source[values.offsets() * 2] = values


def run(application, size, loaded=False):
    kernel = make(lambda v, p, out: (v.tile((size,)), p.tile((size,)), out), application, [Tensor(1) for _ in "vpo"])
    if loaded:  # Built for whole tiles, so that the general variant runs.
        kernel = launcher.load(kernel.build(*(ArraySpec(16 * size, each) for each in ("float32", "int32", "float32"))))
    out = launcher.to_device(np.full(20, -1, "f4"))
    kernel(launcher.to_device(VALUES), launcher.to_device(PLACES), out)
    return out.numpy().tolist()


@pytest.mark.parametrize("size, loaded", [(3, False), (4, True)])
@pytest.mark.parametrize(
    "application",
    [scatter, computed, carried, reshaped, gathered, atomic, through_a_pointer, by_offsets, by_flat_offsets],
)
def test_a_scatter_stores_the_live_lanes_alone(application, size, loaded):
    expected = np.full(20, -1, "f4")
    expected[np.arange(7) * 2 if "offsets" in application.__name__ else PLACES] = VALUES
    assert run(application, size, loaded) == expected.tolist()


def test_a_rounded_arange_has_dead_lanes():
    def spaced(values, places, out):
        out.source[ntl.program_id(0) * 5 + ntl.arange(0, values.shape[0])] = 2

    assert run(spaced, 3) == [2, 2, 2, -1, -1] * 3 + [-1] * 5


@pytest.mark.parametrize("masked", [False, True])
def test_the_lanes_that_round_a_tile_up_are_never_stored(masked):
    def spaced(values, places, out):
        if masked:
            ntl.store(out.source.data_ptr() + values.offsets(0) + 2 * ntl.program_id(0), values, values >= 0)
        else:
            out.source[ntl.program_id(0) * 5 + ntl.arange(0, 4)] = values

    assert run(spaced, 3) == [1, 2, 3, -1, -1, 4, 5, 6, -1, -1, 7, 0, 0] + [-1] * 7


def test_what_an_index_loads_before_the_start_is_an_index_like_any_other():
    def after_the_previous(values, places, out):
        out.source[places.source[ntl.program_id(0) - 1]] = ntl.sum(values)

    expected = np.full(20, -1, "f4")
    expected[[0, *PLACES[:6]]] = VALUES
    assert run(after_the_previous, 1) == expected.tolist()


def test_an_index_summed_over_tiles_is_live_where_any_term_is():
    def arrangement(mine, others, out):
        mine = mine.tile((4,))
        return mine, others.tile((2,)).tile((8,)).expand(mine.shape), out

    def by_rank(mine, others, out):
        rank = ntl.zeros(mine.shape, ntl.int32)
        for j in range(others.shape[0]):  # The last four tiles lie wholly beyond the end.
            rank += ntl.sum((others[j][None, :] < mine[:, None]).to(ntl.int32), 1)
        out.source[rank] = mine

    x, out = launcher.to_device(PLACES), launcher.zeros(7, "int32")
    make(arrangement, by_rank, (Tensor(1), Tensor(1, other=99), Tensor(1)))(x, x, out)
    assert out.numpy().tolist() == sorted(PLACES)


def test_a_scatter_into_a_middle_level():
    def arrangement(values, rows, out):
        table = out.tile((1, -1)).tile((-1, -1))
        table.dtype = table.dtype.squeeze(1)
        return values.tile((1, -1)).tile((4, 1)), rows.tile((1,)).tile((4,)), table

    def move(values, rows, out):
        for i in range(4):
            out[rows[i, 0]] = values[i, 0]

    out = launcher.to_device(np.full((5, 2), -1, "f4"))
    arguments = launcher.to_device(VALUES[:6].reshape(3, 2)), launcher.to_device(np.int32([4, 1, 2])), out
    make(arrangement, move, (Tensor(2), Tensor(1), Tensor(2)))(*arguments)
    assert out.numpy().tolist() == [[-1, -1], [3, 4], [5, 6], [-1, -1], [1, 2]]


def by_function(x):
    ntl.device_assert(x > 0, "x is positive")
    x += 1


def by_statement(x):
    assert ntl.maximum(x, 0), "x is positive"
    x += 1


@pytest.mark.emulator
@pytest.mark.parametrize("switch", ["WARPYARD_CHECK", "TRITON_DEBUG"])
@pytest.mark.parametrize("application", [by_function, by_statement])
def test_assertions_hold_live_lanes_to_account_when_checking(application, switch, monkeypatch):
    monkeypatch.delenv("WARPYARD_CHECK", raising=False)
    kernel, x = make(lambda x: x.tile((3,)), application, [Tensor(1)]), np.int32([1, 2, 3, 2**31 - 1, 0])
    kernel(x)
    assert x.tolist() == [2, 3, 4, -(2**31), 1]
    monkeypatch.setenv(switch, "1")
    kernel(np.int32([1, 2, 3, 2**31 - 1, 5]))
    with pytest.raises(
        DeviceError, match=rf"x is positive \(test_overhang.py:{application.__code__.co_firstlineno + 1}"
    ):
        kernel(x)
