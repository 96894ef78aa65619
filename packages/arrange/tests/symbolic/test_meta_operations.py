import copy

import numpy as np
import pytest

from warpyard import arrange
from warpyard.arrange import Symbol, Tensor
from warpyard.core import WarpyardError


def V(*shape):
    return Tensor(shape=shape)


@pytest.mark.parametrize(
    "tensor, expected",
    [
        (V(7).tile((3,)), [[0, 1, 2], [3, 4, 5], [6, -1, -1]]),
        (V(7).tile((3,), floor_mode=True), [[0, 1, 2], [3, 4, 5]]),
        (V(7).tile((4,), strides=(2,)), [[0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 6, -1]]),
        (V(7).tile((2,), strides=(3,)), [[0, 1], [3, 4], [6, -1]]),
        (V(7).tile((3,), dilation=(2,)), [[0, 2, 4], [3, 5, -1]]),
        (V(2).tile((5,)), [[0, 1, -1, -1, -1]]),
        (V(3).tile((-1,)), [[0, 1, 2]]),
        (V(5).tile((1,)).tile((3,)), [[[0], [1], [2]], [[3], [4], [-1]]]),
        (V(2, 1).expand((-1, 3)), [[0, 0, 0], [1, 1, 1]]),
        (V(1, 2).expand((2, 2)), [[0, 1], [0, 1]]),
        (V(1, 2, 1).squeeze((0, -1)), [0, 1]),
        (V(1, 2).squeeze([0]), [0, 1]),
        (V(2).unsqueeze(-1), [[0], [1]]),
        (V(2, 2).permute((-1, 0)).flatten(), [0, 2, 1, 3]),
        (V(2, 1, 2).flatten(end_dim=-1), [[0, 1], [2, 3]]),
        (V(3).tile((2,)).ravel().flatten(), [0, 1, 2, -1]),
        (V(2).pad(((2, 1),)), [-1, -1, 0, 1, -1]),
        (V(6).pad(((-2, -1),)), [2, 3, 4]),
        (V(6)[::-2], [5, 3, 1]),
        (V(6)[3:-1:-1], [3, 2, 1, 0]),
        (V(4)[2:6], [2, 3, -1, -1]),
        (V(4)[-1], 3),
        (V(4)[9], -1),
        (V(3, 2)[None, ..., 1], [[1, 3, 5]]),
        (V(6)[1:4].tile((2,)), [[1, 2], [3, -1]]),
        (Tensor(0), 0),
    ],
)
def test_positions(tensor, expected):
    found = tensor.eval()
    assert found.dtype == np.intp and found.tolist() == expected


@pytest.mark.parametrize(
    "tensor",
    [V(0).tile((2,)), V(0).tile((1,), strides=(2,)), V(3).tile((9,), strides=(1,)), V(5)[4:2], V(2).pad(((-3, 0),))],
)
def test_sizes_stop_at_zero(tensor):
    assert tensor.shape == (0,) and tensor.eval().size == 0


@pytest.mark.parametrize(
    "make, kind",
    [
        (lambda: Tensor(), AssertionError),
        (lambda: Tensor((2, 3)), TypeError),
        (lambda: Tensor(10**9), ValueError),
        (lambda: V(-1), ValueError),
        (lambda: Tensor(1, constexpr=True), ValueError),
        (lambda: Tensor(0, value=1), ValueError),
        (lambda: Tensor(1, other="0"), TypeError),
        (lambda: Tensor(1, name="x; import os"), ValueError),
        (lambda: Tensor(2, jagged_dim=0), ValueError),
        (lambda: Tensor(1, shape_options={"meta": True}), ValueError),
        (lambda: V(4).tile((2,), strides=(0,)), ValueError),
        (lambda: V(4).tile((0,)), ValueError),
        (lambda: V(4).tile((2.5,)), TypeError),
        (lambda: V(4).tile(2), TypeError),
        (lambda: V(4, 4).tile((2,)), ValueError),
        (lambda: V(2, 3).expand((4, 3)), ValueError),
        (lambda: V(2, 3).squeeze(0), ValueError),
        (lambda: V(2, 3).unsqueeze(3), IndexError),
        (lambda: V(2, 3).permute((0, 0)), ValueError),
        (lambda: V(2, 3).flatten(1, 1), IndexError),
        (lambda: V(2).pad((1, 1)), ValueError),
        (lambda: V(2)[0, 0], IndexError),
        (lambda: V(2, 2)[..., ...], ValueError),
        (lambda: V(2)[Symbol("i")], TypeError),
        (lambda: V(2)[::0], ValueError),
        (lambda: list(V(2)), TypeError),
        (lambda: Tensor(1).eval(), NameError),
        (lambda: V(2**40).eval(), ValueError),
    ],
)
def test_refusals(make, kind):
    with pytest.raises(kind) as caught:
        make()
    assert isinstance(caught.value, WarpyardError)


def test_a_short_tuple_of_shape_options_keeps_every_dimension():
    assert Tensor(3, shape_options=({"upper_bound": 9},)).ndim == 3


def test_inner_levels_are_changed_by_assignment():
    tiles = V(10).tile((5,))
    tiles.dtype = tiles.dtype[1:4].tile((2,))
    assert [level.shape for level in tiles.levels()] == [(2,), (2,), (2,)]
    assert tiles.innermost() is tiles.dtype.dtype
    assert tiles.eval().tolist() == [[[1, 2], [3, -1]], [[6, 7], [8, -1]]]


def test_branches_of_one_chain_leave_each_other_alone():
    trunk = V(2, 4).tile((1, 2)).tile((1, -1))
    left, right, twin = trunk.squeeze(1), trunk.permute((1, 0)), copy.deepcopy(trunk)
    left.dtype.dtype = left.dtype.dtype[:, ::-1]
    assert left.eval().ravel().tolist() == [1, 0, 3, 2, 5, 4, 7, 6]
    assert right.eval().ravel().tolist() == twin.eval().ravel().tolist() == list(range(8))


def test_levels_of_different_chains_cannot_be_mixed():
    source = V(8)
    tiles = source.tile((2,))
    tiles.dtype = source.tile((4,)).dtype
    with pytest.raises(WarpyardError, match="different chains"):
        tiles.eval()


def test_subs_gives_integer_sizes():
    rows, block = Tensor(2), Symbol("block", constexpr=True)
    tiles = rows.tile((1, block))
    assert tiles.source is not rows
    concrete = arrange.subs(tiles, {rows: {"shape": (1, 3)}, block: 2})
    assert (concrete.shape, concrete.dtype.shape, concrete.source.shape) == ((1, 2), (1, 2), (1, 3))
    assert (
        concrete.eval().tolist() == arrange.eval(tiles, {rows: V(1, 3), block: 2}).tolist() == [[[[0, 1]], [[2, -1]]]]
    )


def test_a_symbolic_size_is_squeezed_only_if_it_turns_out_to_be_one():
    rows = Tensor(2)
    assert rows.squeeze(0).eval({rows: V(1, 2)}).tolist() == [0, 1]
    with pytest.raises(WarpyardError, match=r"squeeze needs dimension 0 to have size 1 \(test_meta_operations.py:\d+"):
        rows.squeeze(0).eval({rows: V(2, 2)})


def test_the_last_size_can_be_pinned():
    tensor = Tensor(2)
    tensor.shape = tensor.shape[:-1] + (3,)
    assert tensor.tile((1, -1)).dtype.size(-1) == 3


def test_a_chain_that_explodes_is_refused():
    tensor = Tensor(1)
    with pytest.raises(WarpyardError, match="use fewer|shorter chain"):
        for _ in range(5000):
            tensor = tensor.tile((3,), strides=(2,)).ravel().flatten()
