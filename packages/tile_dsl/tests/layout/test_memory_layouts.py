import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpyard.tile_dsl import layout as ops


def offsets(layout):
    return layout(*np.indices(layout.shape)) + np.zeros(layout.shape, int)


@given(st.lists(st.integers(1, 4), min_size=3, max_size=3), st.permutations(range(3)))
def test_plain_layouts_match_numpy(shape, dims):
    counting = np.arange(np.prod(shape))
    for row_major, column_major in [
        (ops.shared_row_major, ops.shared_column_major),
        (ops.global_row_major, ops.global_column_major),
    ]:
        assert np.array_equal(offsets(row_major(*shape)), counting.reshape(shape))
        assert np.array_equal(offsets(column_major(*shape)), counting.reshape(shape, order="F"))
    assert np.array_equal(offsets(ops.shared_row_major(*shape).permute(dims)), counting.reshape(shape).transpose(dims))


@pytest.mark.parametrize("nbytes", [1, 2, 4])
@pytest.mark.parametrize("row_bytes", [16, 32, 48, 64, 128, 256])
def test_swizzled_rows_of_a_chunk_column_fall_in_different_banks(nbytes, row_bytes):
    layout = ops.shared_row_major_swizzle([2, 16, row_bytes // nbytes], nbytes)
    places = offsets(layout)
    assert sorted(places.ravel()) == list(range(layout.count_size()))
    for column in range(0, layout.shape[2], 16 // nbytes):
        assert len(set(places[1, 8:, column] * nbytes // 16 % 8)) == 8


def test_shared_operations():
    swizzled = ops.shared_row_major_swizzle([8, 64], 2)
    assert (swizzled.offset(3, 10), swizzled(3, 10), swizzled.transpose()(10, 3)) == (202, 210, 210)
    assert np.array_equal(offsets(swizzled.prepend_dim(3))[2], offsets(swizzled) + 1024)
    assert np.array_equal(offsets(ops.shared_reshape(swizzled, [2, 16, 16])).ravel(), offsets(swizzled).ravel())
    assert swizzled.prepend_dim(3).slice([1, 2]) == swizzled
    assert swizzled.unsqueeze([1]).shape == (8, 1, 64)
    assert ops.shared_layout([4, 3], [4, 3], [5, 1]).count_size() == 18
    assert ops.shared_row_major(5).apply_swizzle(ops.Swizzle(0, 2, 2)).count_size() == 6
    with pytest.raises(ops.LayoutOperationError, match="already swizzled"):
        swizzled.apply_swizzle(ops.Swizzle(1, 1, 1))
    with pytest.raises(ops.LayoutOperationError, match="multiple of 8 rows"):
        ops.shared_row_major_swizzle([4, 64], 2)


def test_composition_stores_blocks_one_after_another():
    blocks = np.arange(24).reshape(2, 2, 2, 3).transpose(0, 2, 1, 3).reshape(4, 6)
    assert np.array_equal(offsets(ops.shared_compose(ops.shared_row_major(2, 2), ops.shared_row_major(2, 3))), blocks)
    assert np.array_equal(offsets(ops.global_compose(ops.global_row_major(2, 2), ops.global_row_major(2, 3))), blocks)


def test_global_windows_and_strides():
    window = ops.global_slice(ops.global_row_major(4, 5, 6), [1, 2, 3], [0, 2], [2, 3])
    assert np.array_equal(offsets(window), np.arange(120).reshape(4, 5, 6)[1:3, 2, 3:])
    strided = ops.global_strides([3, 2], [10, 2])
    assert (strided(2, 1), strided.size) == (22, 23)
