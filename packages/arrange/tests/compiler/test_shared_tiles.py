"""Elements that several programs share: plain updates are refused, and atomics make them."""

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make
from warpyard.core import ArgumentError, ArraySpec


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")


def run(arrangement, application, *arrays):
    placed = [launcher.to_device(np.asarray(array)) for array in arrays]
    make(arrangement, application, [Tensor(np.ndim(array)) for array in arrays])(*placed)
    return [array.numpy() for array in placed]


def by_rows(x, *outs):
    rows = x.tile((1, -1))
    return rows, *(out.unsqueeze(0).tile((1, -1)).expand((rows.shape[0], -1)) for out in outs)


def add_to(x, out):
    out += x


def add_through_a_variable(x, out):
    before = out
    out = ntl.maximum(before, x)


def add_in_a_helper(x, out):
    add_to(x, out)


def replace_if_larger(x, out):
    if ntl.sum(x) > ntl.sum(out):
        out = x


def add_if_data_says(x, out):
    if ntl.sum(x) == 3:
        out += x


def add_unless_first(x, out):
    if x.offsets(0) != 0:
        out += x


def add_through_the_source(x, out):
    out.source[x.offsets(1)] += ntl.sum(x, 0)


@pytest.mark.parametrize(
    "application",
    [
        add_to,
        add_through_a_variable,
        add_in_a_helper,
        replace_if_larger,
        add_if_data_says,
        add_unless_first,
        add_through_the_source,
    ],
)
def test_an_update_of_a_tile_that_programs_share_is_refused(application):
    with pytest.raises(ArgumentError, match=r"out is loaded.*test_shared_tiles.py:\d+.*ntl.atomic_add\(out, value\)"):
        run(by_rows, application, np.ones((8, 3), "f4"), np.zeros(3, "f4"))


def add_total(x, out):
    out += ntl.sum(x)


def average_of_neighbours(x, out):
    out[1] = (out[0] + out[2]) / 2


@pytest.mark.parametrize(
    "arrangement, application, x, out, why",
    [
        (lambda x, out: (x.tile((4,)), out), add_total, 8, (), "several programs"),
        (lambda x, out: (x.tile((4,)), out.tile((4,), strides=(2,))), add_to, 12, 8, "tiles overlap"),
        (lambda x, out: (x, out.tile((3,), strides=(1,))), average_of_neighbours, 6, 8, "tiles overlap"),
        (lambda x, out: (x.tile((8, 4)), out[None].expand(x.shape).tile((8, 4))), add_to, (8, 4), 4, "expand"),
        (
            lambda x, out: (x.flatten().tile((4,)), out[None].expand(x.shape).flatten().tile((4,))),
            add_to,
            (8, 4),
            4,
            "expand",
        ),
    ],
)
def test_other_ways_to_share_elements(arrangement, application, x, out, why):
    with pytest.raises(ArgumentError, match=why):
        run(arrangement, application, np.ones(x, "f4"), np.zeros(out, "f4"))


def add_total_atomically(x, out):
    ntl.atomic_add(out, ntl.sum(x))


@pytest.mark.parametrize("application", [add_total, add_total_atomically])
def test_a_sum_that_lacks_its_expand_is_refused(application):
    with pytest.raises(ArgumentError, match="only the first programs would update out"):
        run(lambda x, out: (x.tile((4,)), out.tile((1,))), application, np.ones(16, "f4"), np.zeros(1, "f4"))


@pytest.mark.emulator
def test_an_argument_with_a_stride_of_zero_is_shared_too():
    kernel = make(lambda x, out: (x.tile((1, 4)), out.tile((1, 4))), add_to, (Tensor(2), Tensor(2)))
    with pytest.raises(ArgumentError, match="dimension 0 has stride 0"):
        kernel(np.ones((8, 4), "f4"), np.lib.stride_tricks.as_strided(np.zeros(4, "f4"), (8, 4), (0, 4)))


def test_an_artifact_built_for_one_program_refuses_several():
    kernel = make(by_rows, add_to, (Tensor(2), Tensor(1)))
    loaded, out = launcher.load(kernel.build(ArraySpec((1, 4), "float32"), ArraySpec(4, "float32"))), launcher.zeros(4)
    loaded(launcher.to_device(np.ones((1, 4), "f4")), out)
    assert out.numpy().tolist() == [1] * 4
    with pytest.raises(ArgumentError, match="updates would be lost"):
        loaded(launcher.zeros((2, 4)), out)


def first_adds(x, out):
    if x.offsets(0) == 0:
        out += x


def others_leave(x, out):
    late = ntl.program_id(0) > 0
    if late:
        return
    out += x


@pytest.mark.parametrize("application", [first_adds, others_leave])
def test_one_chosen_program_may_update_a_shared_tile(application):
    x = np.arange(24, dtype="f4").reshape(8, 3)
    assert run(by_rows, application, x, np.ones(3, "f4"))[1].tolist() == [1, 2, 3]


def test_updates_that_meet_nowhere_are_made():
    def own_element(x, out):
        out.source[x.offsets(0)] += ntl.sum(x)

    def in_turn(x, out):
        for row in range(x.shape[0]):
            out[row] += x[row]

    def one_program(*tensors):
        x, out = tensors[0], tensors[1][None].expand(tensors[0].shape)
        tiles = [each.tile((1, 4)).tile((-1, 1)) for each in (x, out)]
        for each in tiles:
            each.dtype = each.dtype.squeeze(1)
        return tiles

    def interleaved(x, out):
        return x.tile((2,)), out.tile((2,), strides=(1,), dilation=(4,))

    x = np.arange(16, dtype="f4").reshape(4, 4)
    assert (run(by_rows, own_element, x, np.ones(4, "f4"))[1] == x.sum(1) + 1).all()
    assert (run(one_program, in_turn, x, np.ones(4, "f4"))[1] == x.sum(0) + 1).all()
    assert run(interleaved, add_to, x.ravel()[:8], np.ones(8, "f4"))[1].tolist() == [1, 3, 5, 7, 2, 4, 6, 8]


@pytest.mark.parametrize("element", ["float16", "float32", "float64", "int32", "int64"])
def test_atomic_add_sums_the_rows(element):
    def column_sum(x, out):
        ntl.atomic_add(out, x + 1)

    x = np.arange(24).reshape(8, 3).astype(element)
    assert (run(by_rows, column_sum, x, np.ones(3, element))[1] == x.sum(0) + 9).all()


def test_the_other_atomics():
    def fold(x, high, low, both, either, odd, some):
        ntl.atomic_max(high, x)
        ntl.atomic_min(low, val=x, sem="relaxed")
        ntl.atomic_and(both, x)
        either.atomic_or(x)
        ntl.atomic_xor(odd, x)
        ntl.atomic_add(some, x, mask=x > 0)

    x = np.random.default_rng(0).integers(-99, 99, (6, 5), "i4")
    results = run(by_rows, fold, x, *[x[0]] * 6)[1:]
    folds = np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor
    expected = [function.reduce([x[0], *x]) for function in folds] + [x[0] + np.maximum(x, 0).sum(0)]
    np.testing.assert_array_equal(results, expected)


def test_atomics_give_the_old_values_and_other_where_masked():
    def swap(x, y, seen):
        seen = ntl.atomic_cas(x, 0, 7) * 100 + ntl.atomic_xchg(y, 9)

    arrays = [launcher.to_device(np.int32(values)) for values in ([0, 5, 0, 1, 0], [1, 2, 3, 4, 5], [0] * 6)]
    tensors = Tensor(1, other=3), Tensor(1, other=4), Tensor(1)
    make(lambda *each: [tensor.tile((3,)) for tensor in each], swap, tensors)(*arrays)
    assert [each.numpy().tolist() for each in arrays] == [[7, 5, 7, 1, 7], [9] * 5, [1, 502, 3, 104, 5, 304]]


@pytest.mark.parametrize("shape", [(), (1,)])
def test_all_programs_add_to_one_element(shape):
    def total(x, out):
        ntl.atomic_add(out, ntl.sum(x))

    assert run(lambda x, out: (x.tile((4,)), out), total, np.arange(10.0), np.zeros(shape))[1].sum() == 45


def test_tuning_leaves_one_sum(monkeypatch):
    def total(x, out):
        ntl.atomic_add(out, x)

    monkeypatch.setenv("WARPYARD_TUNE", "1")
    kernel, out = make(by_rows, total, (Tensor(2), Tensor(1)), num_warps=(1, 2)), launcher.zeros(3)
    kernel(launcher.to_device(np.ones((8, 3), "f4")), out)
    assert out.numpy().tolist() == [8] * 3
