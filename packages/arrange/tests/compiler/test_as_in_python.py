"""Corners where Triton's reading of Python is not Python's. Each function is compiled, and also simply called."""

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make

X = [-3, 0, 1, 2, 5, 9]


def run(application, *arrays, tile=None):
    placed = [launcher.to_device(np.array(array)) for array in arrays]
    tensors = [Tensor(1) if tile is None else Tensor(1).tile((tile,)) for _ in arrays]
    make(lambda *same: same, application, tensors, num_warps=1)(*placed)
    return [array.numpy().tolist() for array in placed]


def shifts_from_an_alias(x):
    a, c = x * 1, x + 5
    b = a
    for _ in range(2):
        a, b = b, c
    return a


def shifts_in_a_while(x):
    previous = current = x * 1
    count = 0
    while count < 3:
        previous = current
        current = current + 2
        count += 1
    return previous


def shifts_a_tuple(x):
    older = newer = (x * 1, x * 2)
    for i in range(3):
        older = newer
        newer = (newer[1], newer[0] + i)
    return older[0] + 100 * older[1]


def returns_to_where_it_started(x):
    start = x * 1
    a = b = start
    for i in range(3):
        if i < x:
            a = b
        b = b + 1
    return a


def copy_into(target, value):
    target = value


def counts_down_by_a_variable(x):
    step, total = -2, 0
    for i in range(x, -4, step):
        total = total * 3 + i
    return total


def steps_either_way(x):
    total = 0
    for i in range(0, 2 * x, 2 if x > 0 else -3):
        total = total * 2 + i + 20
    return total


def chooses_with_or(x):
    return (x or 7) + 100 * (x and 4) + 10000 * (x - 1 and x - 2 or x)


def negates_a_number(x):
    return 3 if not x else 4 if not x - 1.0 else 5


def counts_in_its_test(x):
    count = 0
    while (count := count + 2) < x:
        pass
    return count


def assigns_only_if_reached(x):
    seen = 0
    if x > 1 and (seen := x) > 3:
        seen += 100
    return seen


def compares_only_if_reached(x):
    seen = 0
    return (0 < x < (seen := 4)) * 10 + seen


def returns_a_variable_of_the_loop(x):
    for i in range(5):
        square = i * i
        if square > x:
            return square - x
    return -1


def returns_from_two_loops(x):
    for i in range(1, 4):
        for j in range(i):
            product = i * j
            if product >= x:
                return 10 * i + j, product
    return -1, x


def adds_both(x):
    first, second = returns_from_two_loops(x)
    return first * 100 + second


def returns_from_a_while(x):
    count = 0
    while True:
        twice = count * 2
        if twice > x:
            return twice
        count += 1


def has_returns_that_are_never_compiled(x, early=False):
    while True:
        if early:
            return None
        if x > 4:
            return x
        if early:
            return x, x
        x = x + 4


def returns_a_whole_number_or_a_fraction(x):
    if x == 0:
        return 0
    return 1.0 * x / 4


def chooses_a_whole_number_or_a_fraction(x):
    return x * 0.25 if x > 1 else 1


def truncates_a_clamped_number(x):
    return int(max(x * 0.75, 0)) * 4


def truncates_a_wide_number(x):
    wide = 2**40
    return int(x + wide) - wide


def keeps_a_counter_that_never_ran(x):
    i = 7
    for i in range(x):
        if i == 3:
            break
    return i


def slides_a_window(x):
    newest = x * 1
    window = (newest, newest)
    for _ in range(3):
        window = window[1:] + (newest,)
        newest += 1
    return sum(window)


def returns_from_an_unrolled_loop(x):
    for factor in 1, 2, 4:
        if x * factor > 3:
            return x * factor
    return -1


def keeps_the_range_that_it_made(x):
    turns, total = range(x), 0
    x += 3
    for _ in turns:
        total += 1
    return total


def reuses_a_name_in_one_branch(x):
    k, total = 7, 0
    if x > 1:
        for k in range(x):
            total += k
    else:
        total = k
    return total


def breaks_from_two_loops_of_one_name(x):
    total = 0
    if x > 1:
        for i in range(x):
            if i == 3:
                break
            total += 1
    for i in range(x):
        if i == 4:
            break
        total += 10
    return total


def trailing_zeros(value):
    count, rest = 0, value
    while rest % 2 == 0:
        rest, count = rest // 2, count + 1
    return count


def guards_a_loop(x):
    return 5 if x != 0 and trailing_zeros(x) > 0 else 6


def returns_infinity_or_a_number(x):
    for i in reversed(range(3)):
        for j in range(i):
            if x == j + 1:
                return float("inf")
    return x * 0.5


@pytest.mark.parametrize(
    "function",
    [
        shifts_from_an_alias,
        shifts_in_a_while,
        shifts_a_tuple,
        returns_to_where_it_started,
        counts_down_by_a_variable,
        steps_either_way,
        chooses_with_or,
        negates_a_number,
        counts_in_its_test,
        assigns_only_if_reached,
        compares_only_if_reached,
        returns_a_variable_of_the_loop,
        adds_both,
        returns_from_a_while,
        has_returns_that_are_never_compiled,
        returns_a_whole_number_or_a_fraction,
        chooses_a_whole_number_or_a_fraction,
        truncates_a_clamped_number,
        truncates_a_wide_number,
        keeps_a_counter_that_never_ran,
        slides_a_window,
        keeps_the_range_that_it_made,
        reuses_a_name_in_one_branch,
        guards_a_loop,
        breaks_from_two_loops_of_one_name,
        returns_infinity_or_a_number,
        returns_from_an_unrolled_loop,
    ],
    ids=lambda function: function.__name__,
)
def test_a_function_of_a_number(function):
    def application(x, out):
        out = function(x + 0)

    assert run(application, np.int32(X), np.zeros(6))[1] == [function(x) for x in X]


@pytest.mark.parametrize("element", ["uint8", "int16", "uint32", "int64"])
def test_a_range_over_loaded_bounds_of_any_type(element):
    def application(start, stop, step, out):
        last = 1000
        for last in range(start, stop, step):
            if last > 100:
                break
            out += 1
        out += 10 * last

    bounds = np.array([[9, 1, 90], [4, 8, 127], [2, 3, 7]], element)
    assert run(application, *bounds, np.zeros(3))[-1] == [10000, 73, 1042]


def test_a_step_may_be_a_keyword():
    def application(x, out):
        for i in ntl.static_range(8, step=2):
            out += i
        for i in ntl.range(x, -1, step=-3, num_stages=1):
            out += 100 * i

    assert run(application, np.int32(X), np.zeros(6))[1] == [12 + 100 * sum(range(x, -1, -3)) for x in X]


def test_types_and_constants_inside_loops_are_left_alone():
    def bump(value):
        value += 1

    def application(x, out):
        block, axis, count = x, 0, 0
        for _ in range(2):
            element = block.dtype
            bump(count)
            out += ntl.sum(block.to(element), axis)
        for _ in range(count):
            element = block.dtype
            size: ntl.constexpr = block.shape[0]
            out += ntl.arange(0, size).to(element)

    assert run(application, np.int32([1, 2]), np.zeros(2), tile=2)[1] == [6, 8]


def test_a_loop_may_return_a_pointer_or_nothing():
    def first_positive(x):
        for i in range(x.source.shape[0]):
            address = x.source.data_ptr() + i
            if ntl.load(address, volatile=True) > 0:
                return address
        return x.source.data_ptr()

    def mark_once(x, out):
        for i in range(3):
            if i == 1:
                return copy_into(out, out + ntl.load(first_positive(x)))

    def application(x, out):
        mark_once(x, out)

    assert run(application, np.int32([0, 0, 4, 5]), np.ones(4), tile=4)[1] == [5] * 4


def test_and_takes_every_lane_of_a_block_and_only_the_types_that_reach_it():
    def doubled_above(value, limit):
        value *= 2
        return value > limit

    def positive_logarithm(value):
        logarithm = ntl.log(value)
        return ntl.sum(logarithm) > 0

    def application(x, out):
        block = x
        out = block < 5 and doubled_above(block, 2)
        if block.dtype.is_floating() and positive_logarithm(block):
            out = 9

    assert run(application, np.int32([1, 2, 4, 5]), np.zeros(4), tile=4)[1] == [0, 1, 1, 0]


def test_a_helper_may_carry_a_value_between_aliases():
    def application(x, out):
        previous = current = x
        for _ in range(3):
            copy_into(previous, current.to(ntl.int32))
            current += 1
        out = previous

    assert run(application, np.int32(X), np.zeros(6), tile=4)[1] == [x + 2 for x in X]


def test_a_helper_may_return_a_number_or_a_block():
    def first_above(x, limit):
        for power in range(3):
            scaled = x << power
            if ntl.max(scaled) > limit:
                return scaled
        return 0

    def application(x, out):
        out = first_above(x, 7)

    assert run(application, np.int16(X), np.ones(6), tile=2)[1] == [0, 0, 4, 8, 5, 9]


def test_and_stores_only_if_it_gets_that_far():
    def mark(place):
        place = 1
        return True

    def application(x, first, second):
        x > 1 and mark(first)
        x > 1 or mark(second)

    assert run(application, np.int32(X), np.zeros(6), np.zeros(6))[1:] == [[0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0]]


def test_an_atomic_happens_once_wherever_it_stands():
    def application(counter):
        address = counter.source.data_ptr()
        for _ in range(ntl.atomic_add(address, 1)):
            pass
        0 <= ntl.atomic_add(address, 10) < 99  # noqa: B015
        ntl.atomic_add(address, 100) in (1, 2, 3)  # noqa: B015
        (ntl.atomic_add(address, 1000), 0)[1]

    assert run(application, np.int32([0])) == [[1111]]


def test_a_counter_that_a_helper_moves_is_still_masked():
    def read_further(x, at):
        at += 2
        return ntl.sum(x[at])

    def application(x, out):
        for i in range(x.shape[0]):
            out += read_further(x, i)

    x, out = launcher.to_device(np.arange(12, dtype=np.float32)), launcher.zeros(1)
    make(lambda x, out: (x[:8].tile((2,)).tile((-1,)), out), application, (Tensor(1), Tensor(1)))(x, out)
    assert out.numpy().tolist() == [4 + 5 + 6 + 7]


def test_a_comparison_of_clamped_numbers_is_not_taken_for_one_of_indices():
    def application(x, small, wrapped):
        small = ntl.maximum(ntl.minimum(x * 0.5, 3), 0) % 2 * 2 < 3
        wrapped = ntl.minimum(x.to(ntl.uint32), 3) - 5 < 0

    _, small, wrapped = run(application, np.int32([1, 3, 4, 9]), np.zeros(4), np.ones(4), tile=4)
    assert (small, wrapped) == ([1, 0, 1, 1], [0, 0, 0, 0])


def test_a_constant_reaches_a_float64_array_whole():
    def application(x, padded, stored):
        padded, stored = x, 0.1

    x, padded, stored = (launcher.zeros(size, "float64") for size in (1, 2, 2))
    make(lambda *three: [t.tile((2,)) for t in three], application, [Tensor(1, other=0.3) for _ in range(3)])(
        x, padded, stored
    )
    assert (padded.numpy().tolist(), stored.numpy().tolist()) == ([0, 0.3], [0.1, 0.1])


def test_negative_zero_keeps_its_sign():
    def application(x, zero, out):
        out = x * zero

    tensors = Tensor(1, other=-0.0).tile((2,)), Tensor(0, constexpr=True), Tensor(1).tile((2,))
    kernel, out = make(lambda *same: same, application, tensors), launcher.empty(2, "float16")
    for zero in 0.0, -0.0, 0.0:
        kernel(launcher.to_device(np.float16([2])), zero, out)
        assert np.signbit(out.numpy()).tolist() == np.signbit(np.float16([2, -0.0]) * zero).tolist()
