"""Questions about how register layouts spread a tile over threads, and layouts made to order.

A digit is (size, axis, step): a digit of the thread or slot number that moves `step` elements along `axis`. A thread
digit with no axis makes copies. Digits are listed most significant first.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from ..layout import RegisterLayout

Digit = tuple[int, Any, int]


@lru_cache(maxsize=4096)
def thread_digits(layout: RegisterLayout) -> tuple[Digit, ...]:
    """In one form for all layouts that give each thread the same elements. Leading copies are left implicit."""
    merged: list[Digit] = []
    for size, axis, step in layout.thread_digits:
        if axis is None and merged and merged[-1][1] is None:
            merged[-1] = (merged[-1][0] * size, None, 1)
        elif size > 1 and (axis is not None or merged):
            merged.append((size, axis, 1 if axis is None else step))
    return tuple(merged)


def slot_digits(layout: RegisterLayout) -> Sequence[Digit]:
    """Each of these has an axis."""
    return layout.slot_digits


def period(layout: RegisterLayout) -> int:
    """After how many threads the layout repeats."""
    return math.prod(size for size, _, _ in thread_digits(layout))


def same_threads(a: RegisterLayout, b: RegisterLayout) -> bool:
    return thread_digits(a) == thread_digits(b)


@lru_cache(maxsize=4096)
def slot_numbers(layout: RegisterLayout) -> dict[tuple[int, ...], int]:
    """The slot of each element that thread 0 holds."""
    return {tuple(position): slot for slot, position in enumerate(layout.slot_table)}


def position(layout: RegisterLayout, thread: Any) -> list[Any]:
    """The element in slot 0 of `thread`, which may be a number, an array or a scalar."""
    found: list[Any] = [0] * len(layout.shape)
    weight = 1
    for size, axis, step in reversed(thread_digits(layout)):
        if axis is not None:
            found[axis] = found[axis] + thread // weight % size * step
        weight *= size
    return found


def copy_number(layout: RegisterLayout, thread: Any, threads: int) -> Any:
    """Zero for exactly one of the threads that hold the same elements."""
    number, weight = 0, 1
    for size, axis, _ in reversed(thread_digits(layout)):
        if axis is None:
            number = number + thread // weight % size
        weight *= size
    return number + thread // weight if weight < threads else number


def complete(shape: Sequence[int], threads: Iterable[Digit], inner: Iterable[Digit] = ()) -> RegisterLayout:
    """The layout with these thread digits and innermost slot digits. Outer slots, row-major, cover the rest."""
    threads, inner = [d for d in threads if d[0] > 1], [d for d in inner if d[0] > 1]
    outer: list[Digit] = []
    for axis, extent in enumerate(shape):
        top = extent
        for step, size in sorted(((d[2], d[0]) for d in threads + inner if d[1] == axis), reverse=True):
            outer.append((top // (step * size), axis, step * size))
            top = step
        outer.append((top, axis, 1))
    return RegisterLayout.from_digits(tuple(shape), tuple(threads), tuple(d for d in outer + inner if d[0] > 1))


def replicated(shape: Sequence[int]) -> RegisterLayout:
    return complete(shape, ())


def spread(shape: Sequence[int], threads: int, axis: int = -1, run: int = 1) -> RegisterLayout:
    """Runs of at most `run` elements along `axis`, dealt to neighbouring threads: the layout that coalesces."""
    if not shape:
        return replicated(shape)
    axis %= len(shape)
    busy = math.gcd(math.prod(shape), threads)
    run = math.gcd(run, shape[axis], math.prod(shape) // busy)
    digits: list[Digit] = []
    for along in [axis, *(other for other in reversed(range(len(shape))) if other != axis)]:
        step = run if along == axis else 1
        taken = math.gcd(threads, shape[along] // step)
        digits.insert(0, (taken, along, step))
        threads //= taken
    return complete(shape, digits, [(run, axis, 1)])


def full_run(nbits: int) -> int:
    """The fewest elements that fill whole 16-byte accesses."""
    return math.lcm(128, nbits) // nbits


def remap(layout: RegisterLayout, shape: Sequence[int], axes: Sequence[int | None]) -> RegisterLayout:
    """Axis k becomes `axes[k]` of `shape`. Where that is `None` it goes, and its threads hold copies instead."""
    threads = [(n, None, 1) if a is None or axes[a] is None else (n, axes[a], s) for n, a, s in thread_digits(layout)]
    return complete(shape, threads, [(n, axes[a], s) for n, a, s in slot_digits(layout) if axes[a] is not None])


@lru_cache(maxsize=4096)
def broadcast_source(layout: RegisterLayout, shape: tuple[int, ...]) -> RegisterLayout:
    """The layout of an operand of `shape` that gives each thread what broadcasts to its elements."""
    if shape == tuple(layout.shape):
        return layout
    skip = len(layout.shape) - len(shape)
    return remap(
        layout, shape, [a - skip if a >= skip and shape[a - skip] > 1 else None for a in range(len(layout.shape))]
    )


def broadcast_result(layout: RegisterLayout, shape: Sequence[int], threads: int) -> RegisterLayout:
    """The reverse of `broadcast_source`: threads that held copies share out the new axes."""
    skip = len(shape) - len(layout.shape)
    steps = {a: 1 for a in reversed(range(len(shape))) if a < skip or layout.shape[a - skip] < shape[a]}
    digits: list[Digit] = []
    for size, axis, step in reversed([(max(threads // period(layout), 1), None, 1), *thread_digits(layout)]):
        for new in steps if axis is None else ():
            taken = math.gcd(size, shape[new] // steps[new])
            digits.insert(0, (taken, new, steps[new]))
            steps[new], size = steps[new] * taken, size // taken
        digits.insert(0, (size, None if axis is None else axis + skip, step))
    return complete(shape, digits, [(n, a + skip, s) for n, a, s in slot_digits(layout)])


def run_first(layout: RegisterLayout, axis: int) -> tuple[RegisterLayout, int]:
    """The same threads, with neighbours along `axis` in neighbouring slots; and how many neighbours a thread has."""
    run = min((step for _, a, step in thread_digits(layout) if a == axis), default=layout.shape[axis])
    others = [(n, a, step) for n, a, step in layout.slot_digits if a != axis or step >= run]
    return complete(layout.shape, thread_digits(layout), [*others, (run, axis, 1)]), run


def split(digits: Sequence[Digit], low: int) -> tuple[list[Digit], list[Digit]] | None:
    """The digits above and below the place value `low`, if the number divides there."""
    upper, lower = list(digits), []
    while upper and low > 1:
        size, axis, step = upper.pop()
        if size % low and low % size:
            return None
        if size > low:
            upper.append((size // low, axis, 1 if axis is None else step * low))
        lower.append((min(size, low), axis, step))
        low //= min(size, low)
    return upper, lower[::-1]
