"""The laws of the register layout algebra, checked against tables of (thread, slot) per element."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.tile_dsl import dtypes
from warpyard.tile_dsl import layout as ops
from warpyard.tile_dsl.layout import LayoutOperationError, local, spatial
from warpyard.tile_dsl.layout.cuda import cuda

quick = settings(max_examples=60)


@st.composite
def layouts(draw, rank=2, factors=3):
    layout = local(*[1] * rank)
    for _ in range(draw(st.integers(1, factors))):
        shape = draw(st.lists(st.sampled_from([1, 1, 2, 3]), min_size=rank, max_size=rank))
        primitive = draw(st.sampled_from([local, spatial, None]))
        if primitive is None:
            layout = layout * ops.replicated(num_workers=2)
        else:
            layout = layout * primitive(*shape, ranks=draw(st.permutations(range(rank))))
    return layout


def elements(shape):
    return itertools.product(*map(range, shape))


def table(layout):
    return {index: (layout.get_spatial(index), layout.get_local(index)) for index in elements(layout.shape)}


@quick
@given(layouts())
def test_every_slot_of_every_thread_holds_the_element_that_names_it(layout):
    holders = {}
    for thread, slot in elements([layout.spatial_size, layout.local_size]):
        index = tuple(layout.get_global(spatial_index=thread, local_index=slot))
        holders.setdefault(index, ([], slot))[0].append(thread)
        assert (layout.replica_index(thread) == 0) == (thread == holders[index][0][0])
    assert holders == table(layout)


@quick
@given(layouts(factors=2), layouts(factors=2))
def test_composition_follows_its_definition(outer, inner):
    for index, (threads, slot) in table(outer * inner).items():
        o, i = zip(*map(divmod, index, inner.shape), strict=True)
        assert threads == [a * inner.spatial_size + b for a in outer.get_spatial(o) for b in inner.get_spatial(i)]
        assert slot == outer.get_local(o) * inner.local_size + inner.get_local(i)


@quick
@given(layouts(), layouts(rank=1), layouts())
def test_composition_is_associative(a, b, c):
    assert (a * b) * c == a * (b * c)


@quick
@given(layouts(), layouts())
def test_division_undoes_composition_from_either_side(a, b):
    assert (a * b) / b == a
    assert ops.left_divide(a * b, a) == b


@quick
@given(layouts(factors=2), layouts(factors=2))
def test_layouts_are_equal_exactly_when_they_place_elements_alike(a, b):
    assert (a * b == b * a) == (table(a * b) == table(b * a))


@quick
@given(layouts(), st.integers(0, 1))
def test_a_reduction_is_held_by_every_thread_that_shared_the_axis(layout, axis):
    reduced = ops.reduce(layout, [axis])
    for (kept,), (threads, _) in table(reduced).items():
        sharers = {t for index, (held, _) in table(layout).items() if index[1 - axis] == kept for t in held}
        assert threads == sorted(sharers)
    assert layout.reduce_to([1 if d == axis else n for d, n in enumerate(layout.shape)]) == ops.unsqueeze(
        reduced, [axis]
    )


@quick
@given(layouts(rank=3, factors=2), st.permutations(range(3)))
def test_reindexing_moves_no_element(layout, dims):
    before = table(layout)
    assert table(ops.permute(layout, dims)) == {tuple(i[d] for d in dims): place for i, place in before.items()}
    flat = ops.flatten(layout)
    assert flat.shape == (layout.size,)
    assert list(table(flat).values()) == list(before.values())
    assert ops.reshape(flat, layout.shape) == layout
    assert ops.squeeze(ops.unsqueeze(layout, [0, 2]), [0, 2]) == layout


@quick
@given(layouts(), st.integers(1, 12))
def test_a_reshape_is_right_or_refused(layout, rows):
    rows = math.gcd(rows, layout.size)
    try:
        reshaped = ops.reshape(layout, [rows, layout.size // rows])
    except LayoutOperationError:
        assert any(size % 3 == 0 for size in layout.mode_shape)
    else:
        assert list(table(reshaped).values()) == list(table(layout).values())


def test_worked_examples():
    assert table(spatial(4).local(2))[5,] == ([2], 1)
    assert table(local(2).spatial(4))[5,] == ([1], 1)
    c = local(2, 1).spatial(8, 4).local(1, 2)
    assert c == ops.register_layout([16, 8], [2, 8, 1, 4, 2], [1, 3], [0, 2, 4])
    assert (c.mode_shape, c.spatial_modes, c.local_modes, table(c)[9, 5]) == ((2, 8, 4, 2), (1, 2), (0, 3), ([6], 3))
    assert ops.reduce(spatial(2, 4), [0]).get_spatial([3]) == [3, 7]
    assert ops.reduce(spatial(2, 4), [1]).spatial_modes == (0, -4)
    assert table(ops.concat(spatial(2).local(2), spatial(3)))[3, 1] == ([4], 1)
    assert ops.auto_local_spatial(32, [16, 4]) == local(2, 1).spatial(8, 4)
    assert ops.auto_local_spatial(32, [8]).spatial_modes == (-4, 0)
    assert "3: 1" in spatial(4).local(2).visualize()


def test_layouts_evaluate_on_arrays():
    c = local(2, 1).spatial(8, 4).local(1, 2)
    rows, columns = c.get_global(spatial_index=np.arange(32), local_index=3)
    assert (rows.tolist(), columns.tolist()) == ([8 + t // 4 for t in range(32)], [1, 3, 5, 7] * 8)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ops.register_layout([4], [2, 3], [0], [1]),
        lambda: ops.register_layout([4], [2, 2], [0], [0]),
        lambda: spatial(4).local(2) / spatial(2),
        lambda: ops.left_divide(spatial(4).local(2), local(2)),
        lambda: spatial(2) / spatial(4),
        lambda: ops.reshape(spatial(2).local(3), [3, 2]),
        lambda: ops.squeeze(spatial(2, 2), [0]),
        lambda: ops.permute(spatial(2, 2), [0, 0]),
        lambda: ops.auto_local_spatial(32, [48]),
        lambda: spatial(0),
        lambda: spatial(4).reduce_to([2]),
        lambda: cuda.resolve_dot_config(dtypes.f16, dtypes.f32, m=16, n=8, k=16, num_warps=2),
        lambda: cuda.mma_dot_config(cuda.atomic_mma_configs.m16n8k16_f16_f32, (1, 1), (8, 8, 1)),
    ],
)
def test_impossible_operations_are_refused(build):
    with pytest.raises(LayoutOperationError):
        build()


@pytest.mark.parametrize(
    ("atom", "operand", "place"),
    [
        ("m16n8k16_f16_f32", "la", lambda r, c: (4 * (r % 8) + c % 8 // 2, 4 * (c // 8) + 2 * (r // 8) + c % 2)),
        ("m16n8k16_bf16_f32", "lb", lambda r, c: (4 * c + r % 8 // 2, 2 * (r // 8) + r % 2)),
        ("m16n8k32_i8_i32", "la", lambda r, c: (4 * (r % 8) + c % 16 // 4, 8 * (c // 16) + 4 * (r // 8) + c % 4)),
        ("m16n8k32_i8_i32", "lb", lambda r, c: (4 * c + r % 16 // 4, 4 * (r // 16) + r % 4)),
        ("m16n8k16_f16_f16", "lc", lambda r, c: (4 * (r % 8) + c // 2, 2 * (r // 8) + c % 2)),
    ],
)
def test_atoms_are_the_ptx_fragments(atom, operand, place):
    for index, ((lane,), slot) in table(getattr(getattr(cuda.atomic_mma_configs, atom), operand)).items():
        assert (lane, slot) == place(*index)


def test_each_warp_holds_the_operands_of_its_block():
    config = cuda.mma_dot_config(cuda.atomic_mma_configs.m16n8k16_f16_f32, (2, 3), (2, 1, 2))
    assert (config.m, config.n, config.k, config.num_warps) == (64, 24, 32, 6)
    assert [t // 32 for t in config.lc.get_spatial([40, 17])] == [5]
    assert [t // 32 for t in config.la.get_spatial([40, 0])] == [3, 4, 5]
    assert [t // 32 for t in config.lb.get_spatial([0, 17])] == [2, 5]
    assert config.la.get_local([16, 16]) == 3 * 8


def test_defaults():
    assert cuda.resolve_dot_config(dtypes.f16, dtypes.f32, m=64, n=64, k=16, num_warps=4).warp_spatial == (2, 2)
    assert cuda.resolve_dot_config(dtypes.f16, dtypes.f32, m=64, n=64, k=16, num_warps=2).warp_spatial == (1, 2)
    assert cuda.default_register_layout(1, dtypes.f16, [16, 32]) == local(2, 1).spatial(8, 4).local(1, 8)
