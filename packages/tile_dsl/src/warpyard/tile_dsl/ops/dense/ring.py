"""The stages through which a producer warp feeds consumer warps."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import DataType, int32
from ...program import RegisterTensor, SharedTensor
from ...surface import Class

SHARED_BYTES = 227 * 1024 - 256
"""What an sm_90 block may have, less room for its barriers."""


class Ring(Class):
    """The barriers of a ring, and this thread's place in it. Every thread keeps its own place."""

    def __init__(self, stages: int, consumer_warps: int, team: int = 1):
        """In a `team` of blocks that fill each other's stages, a stage is free once all of them have left it."""
        self.stages, self.everyone = stages, (1 << team) - 1 if team > 1 else None
        self.filled = self.mbarrier.alloc([1] * stages)
        self.freed = self.mbarrier.alloc([team * consumer_warps] * stages)
        self.stage, self.phase = int32(0), int32(0)

    def claim(self, nbytes: int) -> RegisterTensor:
        """The producer waits for its stage to be free, and gets the barrier on which so many bytes must land."""
        self.mbarrier.wait(self.freed[self.stage], self.phase ^ 1)
        self.mbarrier.arrive_and_expect_tx(self.filled[self.stage], nbytes)
        return self.filled[self.stage]

    def wait(self) -> None:
        self.mbarrier.wait(self.filled[self.stage], self.phase)

    def free(self, stage: int32, when: Any = True) -> None:
        self.mbarrier.arrive(self.freed[stage], per_warp=True, multicast_mask=self.everyone, when=when)

    def advance(self) -> None:
        wraps = self.stage == self.stages - 1
        self.stage = 0 if wraps else self.stage + 1
        self.phase = self.phase ^ int32(wraps)


class Outlet(Class):
    """Stores tiles through shared memory and TMA. Each warp group sends its own rows, and waits for no other."""

    def __init__(self, dtype: DataType, rows: int, columns: int, warp_groups: int, buffers: int):
        self.warp_groups, self.share, self.buffers = warp_groups, rows // warp_groups, buffers
        self.staging = self.shared_tensor(dtype=dtype, shape=[buffers, rows, columns])

    def store(self, tile: RegisterTensor, buffer: int, destination: Any, offsets: list[Any]) -> None:
        """The tile lies along the last two axes of `destination`. Buffers must be used in turn."""
        staged: SharedTensor = self.staging[buffer]
        for group in self.static_range(self.warp_groups):
            with self.thread_group(128 * group, 128):
                with self.single_thread(0):
                    self.tma.wait_group(self.buffers - 1, read=True)
                self.sync()
        self.store_shared(staged, tile)
        self.fence.proxy_async()
        for group in self.static_range(self.warp_groups):
            with self.thread_group(128 * group, 128):
                self.sync()
                with self.single_thread(0):
                    self.tma.shared_to_global(
                        staged[group * self.share : (group + 1) * self.share],
                        destination,
                        offsets=[*offsets[:-2], offsets[-2] + group * self.share, offsets[-1]],
                        dims=[len(offsets) - 2, len(offsets) - 1],
                    )
                    self.tma.commit_group()

    def drain(self) -> None:
        for group in self.static_range(self.warp_groups):
            with self.single_thread(128 * group):
                self.tma.wait_group(0)
