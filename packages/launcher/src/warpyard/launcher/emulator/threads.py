"""A set of threads of one wave, and how they fall into warps and blocks."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .batch import Batch
from .errors import Fault
from .types import U32, Array, spread

FULL_WARP = 0xFFFFFFFF
PAUSE = "pause"
"""An instruction's signal to go on to the next step, after the other strands have had their turn."""


class Wait(NamedTuple):
    """The `blocked` lanes (None: all) try this step again later, and the others at once.

    `reason` says what one lane waits for. A wait that `times_out` is allowed to give up, as `mbarrier.try_wait` is.
    """

    blocked: Array | None
    reason: Callable[[int], str]
    times_out: bool = False


class Threads:
    """`ids` numbers the lanes within their wave, ascending."""

    def __init__(self, wave: Batch, ids: Array) -> None:
        self.wave, self.ids, self.count = wave, ids, len(ids)

    def fault(self, kind: str, message: str, position: int | np.integer = 0) -> Fault:
        return Fault(kind, message, self.ids[position])

    @cached_property
    def blocks(self) -> Array:
        return self.ids // self.wave.stride

    @cached_property
    def warps(self) -> Array:
        return self.ids >> 5

    @cached_property
    def lane_numbers(self) -> Array:
        return self.ids & 31

    @cached_property
    def warp_starts(self) -> Array:
        """The position of the first lane of each warp that has one here."""
        return run_starts(self.warps)

    @cached_property
    def warp_list(self) -> Array:
        return self.warps.take(self.warp_starts)

    @cached_property
    def warp_index(self) -> Array:
        """For each lane, the place of its warp in `warp_list`."""
        return np.searchsorted(self.warp_list, self.warps)

    @cached_property
    def whole_warps(self) -> bool:
        return self.count == 32 * len(self.warp_starts)

    @cached_property
    def lane_bits(self) -> Array:
        return np.uint32(1) << self.lane_numbers.astype(U32)

    @cached_property
    def block_counts(self) -> Array:
        return np.bincount(self.blocks, minlength=self.wave.blocks)

    @cached_property
    def shared_bases(self) -> Array:
        return self.blocks * self.wave.launch.shared_stride

    def per_warp(self, reduction: np.ufunc, value: Array) -> Array:
        """Reduces over the lanes of each warp, and gives the result to each of them."""
        return reduction.reduceat(spread(value, self.count), self.warp_starts, dtype=value.dtype).take(self.warp_index)

    @cached_property
    def active_mask(self) -> Array:
        return self.per_warp(np.bitwise_or, self.lane_bits)


def run_starts(values: Array) -> Array:
    """The positions at which a run of equal values begins."""
    changes = np.empty(len(values), bool)
    changes[0] = True
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return np.flatnonzero(changes)
