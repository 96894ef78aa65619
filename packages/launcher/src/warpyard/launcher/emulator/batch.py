"""The shape of a launch, and of a batch of its blocks: which threads there are, and what reports call them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .addresses import SHARED_START, align
from .regions import HostMemory
from .syntax import Syntax, Variable
from .types import U32, Array

Dim3 = tuple[int, int, int]


@dataclass
class Launch:
    name: str
    syntax: Syntax
    grid: Dim3
    block: Dim3
    cluster: Dim3
    dynamic_shared: int
    shared_size: int
    addresses: dict[Variable, int]
    parameters: int
    """Where the kernel's parameters start."""
    host: HostMemory
    heap: dict[int, Array]
    step_limit: float
    grid_workspace: int
    attributes: Mapping[str, int]
    clock: int = 0
    started: int = 0
    """The blocks that have started or been cancelled."""
    output: list[tuple[int, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cluster_size = math.prod(self.cluster)
        self.block_size, self.blocks = math.prod(self.block), math.prod(self.grid)
        self.stride = align(self.block_size, 32)
        self.shared_stride = align(SHARED_START + self.shared_size, 1024)

    def block_index(self, numbers: Array) -> list[Array]:
        """Blocks are numbered cluster by cluster."""
        cluster, rank = np.divmod(numbers, self.cluster_size)
        clusters = [blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True)]
        return [
            cluster // math.prod(clusters[:axis]) % clusters[axis] * size
            + rank // math.prod(self.cluster[:axis]) % size
            for axis, size in enumerate(self.cluster)
        ]

    def block_name(self, number: int) -> str:
        return f"block ({', '.join(str(axis) for axis in self.block_index(np.array(number)))})"

    def thread_name(self, number: int) -> str:
        block, thread = divmod(int(number), self.stride)
        x, y, _ = self.block
        return f"thread ({thread % x}, {thread // x % y}, {thread // (x * y)}) of {self.block_name(block)}"


class Batch:
    """Whole clusters of blocks. Lane `b * stride + t` is thread t of block b; `stride` is padded to whole warps."""

    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch, self.first_block, self.blocks = launch, first_block, blocks
        self.stride = launch.stride
        self.size, self.first_lane = blocks * self.stride, first_block * self.stride
        self.threads = np.tile(np.arange(self.stride), blocks)
        self.block_index = launch.block_index(first_block + np.arange(blocks))
        self.running = self.threads < launch.block_size
        self.alive = np.full(blocks, launch.block_size)
        self._alive_masks: Array | None = None
        self.line = 0
        """Of the instruction that is running."""

    def each_lane(self, per_block: Array) -> Array:
        return per_block.repeat(self.stride)

    @property
    def alive_masks(self) -> Array:
        """For each warp, a bit for each lane that has not exited."""
        if self._alive_masks is None:
            self._alive_masks = np.packbits(self.running, bitorder="little").view(U32)
        return self._alive_masks

    def block_name(self, block: int) -> str:
        return self.launch.block_name(self.first_block + block)

    def thread_name(self, lane: int) -> str:
        return self.launch.thread_name(self.first_lane + lane)

    def where(self, line: int) -> str:
        return self.launch.syntax.where(line)
