"""The state of a launch, and of the batch of its blocks that runs together."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from .accumulators import Accumulators
from .barriers import Barriers
from .checker import Checker
from .copies import Copies
from .lanes import Lanes
from .mbarriers import MBarriers
from .meetings import Meeting
from .spaces import GlobalSpace, LocalSpace, SharedSpace, Space
from .syntax import Variable
from .types import U32, Array

if TYPE_CHECKING:
    from .module import Module
    from .program import Code

Dim3 = tuple[int, int, int]


@dataclass
class Launch:
    module: Module
    code: Code
    grid: Dim3
    block: Dim3
    cluster: Dim3
    dynamic_shared: int
    shared_size: int
    addresses: dict[Variable, int]
    parameters: int
    """Where the kernel's parameters start."""
    memory: GlobalSpace
    check: bool
    step_limit: float
    grid_workspace: int
    clock: int = 0
    cluster_size: int = field(init=False)
    block_size: int = field(init=False)
    output: list[tuple[int, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cluster_size = math.prod(self.cluster)
        self.block_size = math.prod(self.block)


class Wave:
    """Whole clusters of blocks. Lane `b * stride + t` is thread t of block b; `stride` is padded to whole warps."""

    launch: Launch
    first_block: int
    blocks: int
    threads: Array
    block_index: list[Array]

    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch, self.first_block, self.blocks = launch, first_block, blocks
        self.stride = -(-launch.block_size // 32) * 32
        self.size = blocks * self.stride
        self.threads = np.tile(np.arange(self.stride), blocks)
        cluster, rank = np.divmod(first_block + np.arange(blocks), launch.cluster_size)
        clusters = [blocks // size for blocks, size in zip(launch.grid, launch.cluster, strict=True)]
        self.block_index = [
            cluster // math.prod(clusters[:axis]) % clusters[axis] * size
            + rank // math.prod(launch.cluster[:axis]) % size
            for axis, size in enumerate(launch.cluster)
        ]
        self.running = self.threads < launch.block_size
        self.alive = np.full(blocks, launch.block_size)
        self._alive_masks: Array | None = None
        self.specials: dict[str, Array] = {}
        self.shared = SharedSpace(blocks, launch.shared_size, launch.cluster_size)
        self.local = LocalSpace(self.size)
        self.stack_top = 0
        self.line = 0
        self.polled = False
        """Set by an instruction that may be waiting for another thread's write, such as a volatile load."""
        self.polled_global = False
        self.timed_out = False
        """True for one round after the wave got stuck, in which waits that can give up do so."""
        self.meetings: dict[str, Meeting] = {}
        self.meetings_held = 0
        self.checker = Checker(self) if launch.check and launch.shared_size else None
        self.barriers = Barriers(self)
        self.mbarriers = MBarriers(self)
        self.copies = Copies(self)
        self.accumulators = Accumulators(self.size // 32)

    def each_lane(self, per_block: Array) -> Array:
        return per_block.repeat(self.stride)

    @property
    def alive_masks(self) -> Array:
        """For each warp, a bit for each lane that has not exited."""
        if self._alive_masks is None:
            self._alive_masks = np.packbits(self.running, bitorder="little").view(U32)
        return self._alive_masks

    def exit(self, lanes: Lanes) -> None:
        self.running[lanes.ids] = False
        self.alive = self.alive - lanes.block_counts
        self._alive_masks = None
        self.barriers.exit(lanes)

    def poll(self, space: Space | None = None) -> None:
        self.polled = True
        self.polled_global |= isinstance(space, GlobalSpace)

    def close(self) -> None:
        """The parts point back at the wave. Dropping them frees its memory now, not at the next collection."""
        self.copies.drain()
        self.mbarriers.objects.clear()
        vars(self).clear()

    def block_name(self, block: int) -> str:
        return f"block ({', '.join(str(axis[block]) for axis in self.block_index)})"

    def thread_name(self, lane: int) -> str:
        block, thread = divmod(int(lane), self.stride)
        x, y, _ = self.launch.block
        return f"thread ({thread % x}, {thread // x % y}, {thread // (x * y)}) of {self.block_name(block)}"

    def where(self, line: int) -> str:
        return self.launch.module.syntax.where(line)
