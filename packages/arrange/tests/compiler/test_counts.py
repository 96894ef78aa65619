"""Outermost levels with different numbers of elements."""

import numpy as np
import pytest

from warpyard import launcher
from warpyard.arrange import Tensor, block_size, make
from warpyard.core import ArgumentError, ArraySpec


def copy(x, out):
    out = x


def counting(*shape):
    return launcher.to_device(np.arange(1, np.prod(shape) + 1, dtype="f4").reshape(shape))


def test_shape_options_may_be_any_iterable():
    tensor = Tensor(2, shape_options=({"constexpr": True, "upper_bound": n} for n in (4, 8)))
    out = launcher.zeros((2, 3))
    make(lambda x, out: (x.tile(x.shape), out.tile(x.shape)), copy, (tensor, Tensor(2)))(counting(2, 3), out)
    assert out.numpy().tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_short_cache_is_written_beside_long_queries(rows):
    def application(queries, new, cache, out):
        held = new
        cache = held
        held = queries * 2
        out = held

    kernel = make(lambda *all_: [each.tile((2, 4)) for each in all_], application, [Tensor(2) for _ in range(4)])
    loaded = launcher.load(kernel.build(*[ArraySpec((8, 8), "float32")] * 4))
    for candidate in kernel, loaded:
        queries, new, cache, out = counting(9, 8), counting(rows, 6), launcher.zeros((rows, 6)), launcher.zeros((9, 8))
        candidate(queries, new, cache, out)
        assert (cache.numpy() == new.numpy()).all() and (out.numpy() == 2 * queries.numpy()).all()
        with pytest.raises(ArgumentError, match="outermost levels of new and cache"):
            candidate(queries, counting(5, 6), cache, out)


def test_a_surplus_program_loads_other_and_sees_offsets_past_the_end():
    def application(out, x):
        out = x + 100 * (x.offsets(0) < x.source.shape[0])

    def arrangement(out, x):
        return out.tile((2,)), x.tile((2,), strides=(4,))

    out = launcher.zeros(6)
    make(arrangement, application, (Tensor(1), Tensor(1, other=-1)))(out, counting(6))
    assert out.numpy().tolist() == [101, 102, 105, 106, -1, -1]


@pytest.mark.parametrize("length", [2, 4, 7])
def test_a_diagonal_is_taken_and_put(length):
    def diagonal(matrix):
        return matrix.tile((2,), strides=(22,), dilation=(11,))

    matrix, vector = counting(100), launcher.zeros(length)
    make(lambda x, out: (diagonal(x), out.tile((2,))), copy, (Tensor(1), Tensor(1)))(matrix, vector)
    assert (vector.numpy() == matrix.numpy()[::11][:length]).all()
    matrix = launcher.zeros(100)
    make(lambda x, out: (x.tile((2,)), diagonal(out)), copy, (Tensor(1), Tensor(1)))(vector, matrix)
    assert (matrix.numpy().reshape(10, 10) == np.diag(np.pad(vector.numpy(), (0, 10 - length)))).all()


def test_what_is_only_read_may_be_larger_than_the_grid():
    def application(out, x):
        out = x

    out = launcher.zeros(4)
    make(lambda out, x: (out.tile((2,)), x[::3].tile((2,))), application, (Tensor(1), Tensor(1)))(out, counting(40))
    assert out.numpy().tolist() == [1, 4, 7, 10]


@pytest.mark.parametrize("tune", ["0", "1"])
def test_a_configuration_that_would_leave_part_unwritten_is_dropped(tune, monkeypatch):
    def application(x, out):
        out = 5

    monkeypatch.setenv("WARPYARD_TUNE", tune)
    width = block_size(32, 2048)
    kernel = make(lambda x, out: (x, out.tile((width,))), application, (Tensor(1), Tensor(1)), num_warps=4)
    out = launcher.zeros(3000)
    kernel(counting(2), out)
    assert (out.numpy() == 5).all()
    with pytest.raises(ArgumentError, match="out would be left partly unwritten"):
        kernel(counting(1), out)


@pytest.mark.parametrize("sizes", [(8, 16, 8), (16, 8, 16), (16, 16, 8), (8, 8, 16)])
def test_element_wise_arguments_of_different_lengths_are_refused(sizes):
    def add(x, y, out):
        out = x + y

    tensors = Tensor(1), Tensor(2), Tensor(1)
    kernel = make(lambda *all_: [each.flatten().tile((4,)) for each in all_], add, tensors)
    with pytest.raises(ArgumentError, match="must have the same number of elements"):
        kernel(counting(sizes[0]), counting(2, sizes[1] // 2), counting(sizes[2]))
