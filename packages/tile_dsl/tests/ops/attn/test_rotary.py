import ml_dtypes
import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.tile_dsl import ops


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float16)


def angles(positions, pairs):
    turns = np.arange(positions)[:, None] * 100.0 ** (-np.arange(pairs) / pairs)
    return np.cos(turns).astype(np.float32), np.sin(turns).astype(np.float32)


def rotated(x, cos, sin, weight=None, interleaved=False):
    """By complex multiplication. `cos` and `sin` broadcast against the pairs of `x`."""
    x, pairs = x.astype(np.float64), cos.shape[-1]
    if weight is not None:
        x = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * weight
    real, imaginary = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    product = (x[..., real] + 1j * x[..., imaginary]) * (cos + 1j * sin)
    x[..., real], x[..., imaginary] = product.real, product.imag
    return x


def call(*arguments, **options):
    """The rotated queries and the caches."""
    placed = [
        launcher.to_device(each) if isinstance(each, np.ndarray) else each for each in (*arguments, *options.values())
    ]
    out = ops.rotate_and_append(*placed[: len(arguments)], **dict(zip(options, placed[len(arguments) :], strict=True)))
    return out.numpy(), placed[5].numpy(), placed[6].numpy()


def assert_rounded(found, expected):
    info = ml_dtypes.finfo(found.dtype)
    least = 1e-6 + float(info.smallest_subnormal)
    np.testing.assert_allclose(found.astype(np.float64), expected, rtol=0.501 * float(info.eps), atol=least)


@pytest.mark.parametrize(
    ("size", "pairs", "interleaved", "normed"),
    [(128, 64, False, False), (80, 10, False, True), (64, 32, True, False), (96, 24, True, True)],
)
def test_a_contiguous_cache(size, pairs, interleaved, normed, target):
    q, (k, v), caches = normal(3, 20, 4, size), normal(2, 3, 2, 4, size), normal(2, 3, 2, 12, size)
    (cos, sin), lengths, weights = angles(20, pairs), np.array([4, 11, 14]), normal(2, size)
    options = {"q_norm": weights[0], "k_norm": weights[1], "weight_offset": 1.0} if normed else {}
    out, keys, values = call(q, k, v, cos, sin, *caches, lengths, interleaved=interleaved, **options)
    q_weight, k_weight = weights.astype(np.float64) + 1 if normed else (None, None)
    expected = caches.astype(np.float64)
    for row, length in enumerate(lengths):
        slots, kept = slice(length - 4, length), min(4, 16 - length)
        assert_rounded(out[row], rotated(q[row], cos[slots], sin[slots], q_weight, interleaved))
        expected[0, row, :, slots] = rotated(k[row], cos[slots], sin[slots], k_weight, interleaved)[:, :kept]
        expected[1, row, :, slots] = v[row, :, :kept]
    assert_rounded(keys, expected[0])
    np.testing.assert_array_equal(values, expected[1])


@pytest.mark.parametrize("stored", [np.float16, ml_dtypes.float8_e4m3fn])
def test_pages_with_positions_scales_and_a_missing_page(stored, target):
    q, (k, v), caches = normal(24, 4, 64), normal(2, 24, 2, 64), normal(2, 6, 16, 2, 64).astype(stored)
    (cos, sin), positions = angles(50, 32), np.arange(24, dtype=np.int32) * 2
    table, lengths, starts = (
        np.array([[4, 1], [0, 0], [2, 6], [5, -1]]),
        np.array([25, 9, 18, 1]),
        np.array([0, 20, 20, 23, 24]),
    )
    k_scale, v[0, 0, 0] = np.array([0.5, 2], np.float32), 1000
    out, keys, values = call(
        q, k, v, cos, sin, *caches, lengths, table, starts, positions=positions, k_scale=k_scale, v_scale=0.25
    )
    assert_rounded(out, rotated(q, cos[positions, None], sin[positions, None]))
    expected, largest = caches.astype(np.float64), float(ml_dtypes.finfo(stored).max)
    new = np.clip([rotated(k, cos[positions, None], sin[positions, None]) / k_scale[:, None], v * 4], -largest, largest)
    expected[:, 4, 5:], expected[:, 1, :9] = new[:, :11], new[:, 11:20]
    expected[:, 2, 15], expected[:, 5, 0] = new[:, 20], new[:, 23]
    assert_rounded(keys, expected[0])
    assert_rounded(values, expected[1])


@pytest.mark.emulator
def test_slices_of_one_projection_in_place_with_the_angles_of_transformers():
    fused, caches, ranges = normal(2, 3, 8, 64), np.zeros((2, 2, 2, 9, 64), np.float16), np.array([[0, 7], [2, 7]])
    before = fused.transpose(0, 2, 1, 3).copy()
    q, k, v = np.split(fused.transpose(0, 2, 1, 3), [4, 6], 1)
    cos, sin = (np.tile(each[None, 5:], 2).astype(np.float16)[..., :32] for each in angles(8, 32))
    assert ops.rotate_and_append(q, k, v, cos, sin, *caches, ranges[:, 1], out=q) is q
    assert_rounded(q, rotated(before[:, :4], cos, sin))
    assert_rounded(caches[0, :, :, 4:7], rotated(before[:, 4:6], cos, sin))
    np.testing.assert_array_equal(caches[1, :, :, 4:7], before[:, 6:])


def test_no_rotation_and_one_token_each():
    q, (k, v), caches = normal(2, 2, 64), normal(2, 2, 1, 64), np.zeros((2, 2, 16, 1, 64), np.float16)
    out, keys, _ = call(q, k, v, None, None, *caches, np.array([3, 16]), np.array([[1], [0]]))
    assert np.array_equal(out, q) and np.array_equal(keys[[1, 0], [2, 15]], k) and np.count_nonzero(keys.any(-1)) == 2


def test_bad_arguments_are_refused():
    q, (k, v), (keys, values) = normal(1, 4, 3, 64), normal(2, 1, 2, 3, 64), normal(2, 1, 2, 9, 64)
    (cos, sin), lengths = angles(9, 32), np.array([5])
    for arguments, options, message in [
        ((q, k, v, cos, sin, keys, values[:, :1], lengths), {}, "both caches"),
        ((q, k, v, *angles(9, 64), keys, values, lengths), {}, "with 1 to 32 pairs"),
        ((q, k, v, cos, None, keys, values, lengths), {}, "sin must be an array"),
        ((q, k, v, cos, sin, keys, values, lengths, None, lengths), {}, "needs page_table"),
        ((q, keys[:, :, :3], v, cos, sin, keys, values, lengths), {}, "k_cache overlaps k"),
        ((q, k, v, cos, sin, keys, values, lengths), {"positions": lengths}, r"must have the shape \(1, 3\)"),
        ((q, k, v, cos, sin, keys, values, lengths), {"q_norm": cos[0]}, r"q_norm must have the shape \(64,\)"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ops.rotate_and_append(*arguments, **options)
