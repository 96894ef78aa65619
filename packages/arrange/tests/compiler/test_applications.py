"""The Python of applications: each runs, and is compared with what Python and NumPy make of the same thing."""

import enum
import functools
import math
import types

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.language import maximum, sqrt

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Symbol, Tensor, float16, make
from warpyard.arrange.language import libdevice
from warpyard.arrange.language.libdevice import nearbyint

SCALE = 3
X = np.array([1.5, -2, 3, 4, -5, 6, 7, 8, 9, -10], np.float32)
ROWS = np.arange(30, dtype=np.float32).reshape(3, 10) - 7


def run(application, tensors, *args, **constants):
    """Every array argument as it is afterwards."""
    placed = [launcher.to_device(value) if isinstance(value, np.ndarray) else value for value in args]
    make(lambda *arranged: arranged, application, tensors, num_warps=1)(*placed, **constants)
    return [value.numpy() for value in placed if isinstance(value, launcher.Array)]


def blocks(count, size=4, **options):
    return [Tensor(1, **options).tile((size,)) for _ in range(count)]


def chunks(**options):
    """A program for each row, which it sees as a sequence of tiles of four."""
    tensor = Tensor(2, **options).tile((1, 4)).tile((1, -1)).squeeze(1)
    tensor.dtype = tensor.dtype.squeeze(0)
    tensor.dtype.dtype = tensor.dtype.dtype.squeeze(0)
    return tensor


def double(value):
    return value * 2


def affine(value, gain=2, *, shift=0):
    return value * gain + shift


def both(value):
    return value + 1, value - 1


def write(target, value):
    target = value


def power(value, exponent):
    if exponent == 0:
        return 1
    return value * power(value, exponent - 1)


def signed(value):
    if ntl.sum(value) > 10:
        return -value
    value_squared = value * value
    return value_squared


@triton.jit
def jitted(value, AMOUNT: tl.constexpr):
    value += AMOUNT
    return value


library = types.ModuleType("library")
library.double, library.OFFSET = double, 0.5


def plus_equals(x, out):
    out = x
    out += x
    out *= 2


def swapped(x, out):
    out = 1
    x, out = out, x
    out: ntl.tensor = out + x


def chained(x, out):
    out = kept = x + 1
    out = out + kept


def constants(x, out):
    out = x * SCALE + library.OFFSET + math.sqrt(16)


def helper_arithmetic(x, out):
    total = double(x) + 1
    total += double(double(x))
    out = library.double(total)


def helper_keywords(x, out):
    out = affine(x) + affine(x, shift=1, gain=3)


def helper_tuple(x, out):
    above, below = both(x)
    out = above * below


def helper_stores(x, out):
    local = ntl.zeros(x.shape, ntl.float32)
    write(local, x * 2)
    write(out, local + 1)


def helper_recursion(x, out):
    out = power(x, 3)


def helper_early_return(x, out):
    out = signed(x) + 1


def overwrite(target):
    target = 100
    return 1


def left_to_right(x, out):
    local = x
    out = local + x + overwrite(x) + overwrite(local)


def triton_helper(x, out):
    kept = x
    out = jitted(kept, 2) + kept + tl.zeros(x.shape, tl.int32)


def inner_functions(x, out):
    gain = 2

    def scaled(value):
        return value * gain

    out = sum(scaled(x) * k for k in (1, 2)) + (lambda v: v + 1)(x)


def methods_and_builtins(x, out):
    max = abs(x.to(float16))
    out = min(max, 5) + x[None, :].reshape(x.shape) ** 2


def device_library(x, out):
    out = libdevice.pow(ntl.abs(x), 2.0) + ntl.extra.libdevice.nearbyint(x)


def _larger(a, b):
    return ntl.maximum(a, b)


def scan(x, out):
    out = ntl.associative_scan(x, 0, _larger)


def type_chosen_by_triton(x, out):
    block = x
    wide = ntl.float64 if block.dtype == ntl.float32 else ntl.int32
    size: ntl.constexpr = block.shape[0]
    out = block.to(wide) + ntl.arange(0, size)


def application_returns(x, out):
    out = 1
    if 0 < ntl.program_id(0) < 2:
        return
    out = x


def first_load_in_else(x, out):
    if ntl.program_id(0) == 0:
        value = ntl.zeros(x.shape, ntl.float32)
    else:
        value = x
    out = value


def unrolls_over_the_old_values(x, out):
    a, b = x, x * 10
    for value in (a, b):
        b += value
    out = b


SHIFT, WIDE = tl.constexpr(2), ntl.float64


def tritons_own_objects(x, out):
    size: tl.constexpr = triton.next_power_of_2(triton.cdiv(x.shape[0], 3))
    out = sqrt(x.to(WIDE) * x) + SHIFT + size + triton.language.math.floor(x) + nearbyint(x) + maximum(x, 0)


class Namespace:
    GAIN = 4

    @staticmethod
    def scaled(value):
        return value * Namespace.GAIN

    @staticmethod
    def application(x, out):
        out = Namespace.scaled(x)


def tenfold(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 10 * function(*args, **kwargs)

    return wrapper


def twice(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        function(*args, **kwargs)
        function(*args, **kwargs)

    return wrapper


decorated_affine = tenfold(affine)


@twice
def accumulate(total, value):
    total += value


def decorated_helpers(x, out):
    local = decorated_affine(x, shift=1)
    accumulate(value=1, total=local)
    out = local


@twice
def decorated_application(x, out):
    out += x


def three_times(step, total):
    for _ in range(3):
        total += step


def substitutes_an_expression(x, out):
    total = x
    three_times(total * 1, total)
    out = total


def unrolls_a_static_range(x, out):
    weights = (0.5, 2.0)
    for i in ntl.static_range(2):
        if i == 0:
            total = x * weights[i]
        else:
            total += x * weights[i] + ntl.sum(ntl.arange(0, 2**i))
    out = total


def uses_what_only_triton_knows(x, out):
    block = x
    if block.dtype == ntl.float32:
        count: ntl.constexpr = 4
        bits = ntl.uint32
    else:
        count: ntl.constexpr = 2
        bits = ntl.uint16
    sign = block.to(bits, bitcast=True) >> 31
    out = block * block.shape[0] ** -0.5 + ntl.sum(ntl.arange(0, count)) + sign + x.shape[len(block.shape) - 1]


def comprehends_in_order(x, out):
    local = x
    out = sum([local + overwrite(local) for _ in range(2)])


def per_block(function):
    return np.concatenate([function(block) for block in (X[:4], X[4:8], X[8:])])


@pytest.mark.parametrize(
    "application, expected",
    [
        (plus_equals, X * 4),
        (swapped, X + 1),
        (chained, 2 * X + 2),
        (constants, X * 3 + 4.5),
        (helper_arithmetic, 12 * X + 2),
        (helper_keywords, 5 * X + 1),
        (helper_tuple, X * X - 1),
        (helper_stores, 2 * X + 1),
        (helper_recursion, X**3),
        (helper_early_return, per_block(lambda block: -block if block.sum() > 10 else block**2) + 1),
        (left_to_right, 2 * X + 2),
        (triton_helper, 2 * X + 2),
        (inner_functions, 7 * X + 1),
        (methods_and_builtins, np.minimum(abs(X), 5) + X**2),
        (device_library, X**2 + X.round()),
        (first_load_in_else, np.where(np.arange(10) < 4, 0, X)),
        (unrolls_over_the_old_values, 21 * X),
        (tritons_own_objects, abs(X) + 4 + np.floor(X) + X.round() + np.maximum(X, 0)),
        (Namespace.application, 4 * X),
        (decorated_helpers, 20 * X + 12),
        (decorated_application, 2 * X),
        (substitutes_an_expression, 8 * X),
        (unrolls_a_static_range, 2.5 * X + 1),
        (uses_what_only_triton_knows, X / 2 + 10 + (X < 0)),
        (comprehends_in_order, X + 102),
        (scan, per_block(np.maximum.accumulate)),
        (type_chosen_by_triton, X + np.arange(10) % 4),
        (application_returns, np.where(np.arange(10) // 4 == 1, 1, X)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_elementwise(application, expected):
    np.testing.assert_allclose(run(application, blocks(2), X, np.zeros_like(X))[1], expected, rtol=1e-6)


def test_closures_and_partial_applications_keep_their_own_values():
    def scaled_by(factor):
        def application(x, out, shift=0):
            out = x * factor + shift

        return application

    assert run(scaled_by(2), blocks(2), X, X)[1].tolist() == (X * 2).tolist()
    assert run(functools.partial(scaled_by(5), shift=1), blocks(2), X, X)[1].tolist() == (X * 5 + 1).tolist()


def test_constants_keep_the_values_that_they_had_at_make():
    table, settings, kernels = {"gain": [0]}, types.SimpleNamespace(), []

    def application(x):
        x = x * table["gain"][0] + settings.shift

    for table["gain"][0], settings.shift in (2, 1), (3, 5):
        kernels.append(make(lambda x: x, application, blocks(1)))
    for kernel, expected in zip(kernels, (2 * X + 1, 3 * X + 5), strict=True):
        kernel(x := launcher.to_device(X))
        assert x.numpy().tolist() == expected.tolist()


def first_chunk_above(x, limit):
    for c in range(x.shape[0]):
        if ntl.max(x[c]) > limit:
            return c
    return -1


def add_into(total, block):
    total += block


def returns_from_a_loop(x, out):
    out = first_chunk_above(x, 7)


def breaks_and_continues(x, out):
    total = 0.0
    for c in range(x.shape[0]):
        if c == 0:
            continue
        total += ntl.sum(x[c])
        if total > 30:
            break
    else:
        total = -total
    out = total


def counts_through_a_helper(x, out):
    at = 0
    for _ in range(2):
        add_into(at, 1)
    out = x[at][1]


def loops_while(x, out):
    c = 0
    while c < x.shape[0] and ntl.max(x[c]) < 8:
        c += 1
    out = c


def loads_in_its_condition(x, out):
    while out < x[0][3]:
        out += 4


def indexes_freely(x, out):
    out = ntl.sum(x[x.shape[0] - 1]) + ntl.sum(x[-1]) + ntl.sum(x[3]) + x[0, 2]


def walks_backwards(x, out):
    total = 0.0
    for c in range(x.shape[0], -2, -1):
        total = total * 2 + x[c][0]
    out = total


def masks_by_offsets(x, out):
    total = ntl.zeros(x.dtype.shape, ntl.float32)
    for c in range(x.shape[0]):
        total += ntl.where(x[c].offsets(-1) < x.source.shape[-1], x[c] + 1, 0)
    out = ntl.sum(total)


@pytest.mark.parametrize(
    "application, expected",
    [
        (returns_from_a_loop, [-1, 1, 0]),
        (breaks_and_continues, [3, 34, 74]),
        (counts_through_a_helper, ROWS[:, 9]),
        (loops_while, [3, 1, 0]),
        (loads_in_its_condition, [0, 8, 16]),
        (indexes_freely, ROWS[:, 8:].sum(1) + ROWS[:, 2]),
        (walks_backwards, ROWS[:, [8, 4, 0]] @ [8, 4, 2]),
        (masks_by_offsets, ROWS.sum(1) + 10),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_rows(application, expected):
    out = run(application, (chunks(), Tensor(1)), ROWS, np.zeros(3, np.float32))[1]
    np.testing.assert_array_equal(out, expected)


def test_a_tile_of_33_sums_correctly():
    def application(x, out):
        total = ntl.zeros(x.shape, dtype=ntl.float32)
        total += x
        out = ntl.sum(total) + 1000 * x.shape[0]

    x = np.arange(99, dtype=np.float32)
    out = run(application, (*blocks(1, 33), Tensor(1)), x, np.zeros(3, np.float32))[1]
    np.testing.assert_array_equal(out, x.reshape(3, 33).sum(1) + 33000)


@pytest.mark.parametrize("k, size", [(15, Symbol("K", constexpr=True) // 3), (4, Symbol("K", constexpr=True) + 1)])
def test_a_tile_size_is_rounded_as_a_whole(k, size):
    def application(x, out):
        out = ntl.sum(x)

    out = run(application, (*blocks(1, size), Tensor(1)), X, np.zeros(2, np.float32), K=k)[1]
    np.testing.assert_array_equal(out, X.reshape(2, 5).sum(1))


def test_symbols_are_visible_and_may_affect_only_offsets():
    skip, gain = Symbol("SKIP", constexpr=True), Symbol("GAIN", constexpr=True)

    def application(x, out):
        out = x * gain

    tensors = Tensor(1)[skip : skip + 4].tile((4,)), *blocks(1)
    assert run(application, tensors, X, X[:4], 10, 3)[1].tolist() == (X[3:7] * 10).tolist()


def test_branches_on_constants_compile_only_what_is_chosen():
    class Mode(enum.IntEnum):
        COPY, NEGATE, BROKEN = range(3)

    def application(x, bias, mode, out):
        if mode == Mode.BROKEN:
            out = ntl.no_such_function(x)
        out = (-x if mode else x) + (0 if bias is None else bias)

    tensors = *blocks(2), Tensor(0, constexpr=True), *blocks(1)
    assert run(application, tensors, X, None, Mode.NEGATE, X)[-1].tolist() == (-X).tolist()
    assert run(application, tensors, X, X, Mode.COPY, X)[-1].tolist() == (2 * X).tolist()


def test_gather_and_scatter_are_checked_against_the_source():
    def application(indices, table, out, marks):
        out = table.source[indices, 1]
        marks.source[indices] = 1

    indices = np.array([2, -1, 0, 3, 127, 1, 0, 2], np.int8)
    tensors = *blocks(1), Tensor(2, other=-0.5), *blocks(1), Tensor(1)
    *_, out, marks = run(application, tensors, indices, ROWS, np.zeros(8, np.float32), np.zeros(5, np.int32))
    assert out.tolist() == [ROWS[i, 1] if 0 <= i < 3 else -0.5 for i in indices]
    assert marks.tolist() == [1, 1, 1, 1, 0]


def test_a_loaded_index_picks_a_tile():
    def application(x, picks, out):
        x[picks] += 100
        out = x[picks]

    tensors = chunks(other=-1), Tensor(1), *blocks(1)
    x, _, out = run(application, tensors, ROWS, np.array([2, 0, 7]), np.zeros(12, np.float32))
    assert out.tolist() == [101, 102, -1, -1, *(ROWS[1, :4] + 100), -1, -1, -1, -1]
    assert x.sum() == ROWS.sum() + 600


def test_offsets():
    def application(x, rows, columns, flat):
        rows, columns, flat = x.offsets(0)[:, None], x.offsets(-1)[None, :], x.offsets()

    tensors = Tensor(2).pad(((0, 0), (1, 0))).tile((2, 4)), *(Tensor(2).tile((2, 4)) for _ in range(3))
    _, *found = run(application, tensors, np.zeros((4, 7), np.float32), *[np.zeros((4, 8), np.int32)] * 3)
    rows, columns = np.indices((4, 8))
    np.testing.assert_array_equal(found, [rows, columns - 1, rows * 7 + columns - 1])


def test_a_stride_is_an_int32_whatever_its_value():
    def application(x, out):
        out = x * x.source.stride(0) + x

    assert run(application, blocks(2), np.int8([100]), np.zeros(1, np.int32))[1].tolist() == [200]


def test_pointers_and_arrays_of_rank_0():
    def application(x, gain, total, largest):
        ntl.atomic_add(total.source.data_ptr() + total.source.stride(0), ntl.sum(x * gain))
        ntl.atomic_max(largest, ntl.max(x))

    tensors = *blocks(1), Tensor(0), Tensor(1), Tensor(0)
    *_, total, largest = run(application, tensors, X, np.array(2, "f4"), np.zeros(2, "f4"), np.array(0, "f4"))
    assert (total.tolist(), largest) == ([0, 2 * X.sum()], 9)


def test_infinite_padding_of_integers_is_their_extreme():
    def application(x, out):
        out = ntl.max(x)

    tensors = *blocks(1, other=-math.inf), Tensor(1)
    assert run(application, tensors, np.array([-9, -8], np.int16), np.zeros(1, np.int16))[1].tolist() == [-8]
