"""Special registers, such as %tid.x."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .addresses import SHARED_START
from .batch import Batch
from .lanes import Lanes
from .signals import Reader
from .threads import FULL_WARP
from .types import U32, U64, Array

_TICKS_PER_READING = 1024
_Rule = Callable[[Batch], Array | int]


def _bit(wave: Batch) -> Array:
    return 1 << (wave.threads & 31)


def _along(axis: int) -> dict[str, _Rule]:
    return {
        "tid": lambda w: w.threads // math.prod(w.launch.block[:axis]) % w.launch.block[axis],
        "ntid": lambda w: w.launch.block[axis],
        "ctaid": lambda w: w.each_lane(w.block_index[axis]),
        "nctaid": lambda w: w.launch.grid[axis],
        "clusterid": lambda w: w.each_lane(w.block_index[axis] // w.launch.cluster[axis]),
        "nclusterid": lambda w: w.launch.grid[axis] // w.launch.cluster[axis],
        "cluster_ctaid": lambda w: w.each_lane(w.block_index[axis] % w.launch.cluster[axis]),
        "cluster_nctaid": lambda w: w.launch.cluster[axis],
    }


_FIXED: dict[str, _Rule] = {
    **{f"%{name}.{letter}": rule for axis, letter in enumerate("xyz") for name, rule in _along(axis).items()},
    "%laneid": lambda w: w.threads & 31,
    "%warpid": lambda w: w.threads >> 5,
    "%nwarpid": lambda w: 64,
    "%smid": lambda w: w.each_lane((w.first_block + np.arange(w.blocks)) % w.launch.attributes["MULTIPROCESSOR_COUNT"]),
    "%nsmid": lambda w: w.launch.attributes["MULTIPROCESSOR_COUNT"],
    "%gridid": lambda w: 1,
    "%lanemask_eq": _bit,
    "%lanemask_lt": lambda w: _bit(w) - 1,
    "%lanemask_le": lambda w: 2 * _bit(w) - 1,
    "%lanemask_ge": lambda w: FULL_WARP ^ (_bit(w) - 1),
    "%lanemask_gt": lambda w: FULL_WARP ^ (2 * _bit(w) - 1),
    "%cluster_ctarank": lambda w: w.each_lane(np.arange(w.blocks) % w.launch.cluster_size),
    "%cluster_nctarank": lambda w: w.launch.cluster_size,
    "%is_explicit_cluster": lambda w: int(w.launch.cluster_size > 1),
    "%dynamic_smem_size": lambda w: w.launch.dynamic_shared,
    "%total_smem_size": lambda w: w.launch.shared_size,
    "%aggr_smem_size": lambda w: SHARED_START + w.launch.shared_size,
    **dict.fromkeys(("%reserved_smem_offset_begin", "%reserved_smem_offset_0"), lambda w: 0),
    "%reserved_smem_offset_1": lambda w: 256,
    **dict.fromkeys(("%reserved_smem_offset_end", "%reserved_smem_offset_cap"), lambda w: SHARED_START),
    **{f"%envreg{number}": lambda w: 0 for number in range(32)},
    # Cooperative groups find the counter of their grid-wide barrier through these two.
    "%envreg1": lambda w: w.launch.grid_workspace >> 32,
    "%envreg2": lambda w: w.launch.grid_workspace & FULL_WARP,
}
_CLOCKS = {"%clock": 0, "%clock64": 0, "%clock_hi": 32, "%globaltimer": 0, "%globaltimer_lo": 0, "%globaltimer_hi": 32}


def special_register(name: str) -> Reader | None:
    if name in _CLOCKS:

        def clock(lanes: Lanes) -> Array:
            launch = lanes.wave.launch
            launch.clock += _TICKS_PER_READING
            return np.array([launch.clock >> _CLOCKS[name]], U64)

        return clock
    if name not in _FIXED:
        return None

    def read(lanes: Lanes) -> Array:
        known = lanes.wave.specials
        if name not in known:
            if name.startswith("%reserved_smem"):  # cooperative groups keep their scratch space there
                lanes.wave.shared.start = 0
            value = np.atleast_1d(_FIXED[name](lanes.wave)).astype(U32)
            known[name] = value[:1] if (value == value[0]).all() else value
        value = known[name]
        return value if len(value) in (1, lanes.count) else value.take(lanes.ids)

    return read
