"""What the Hopper kernels' warps use to hand blocks, and the tensor cores, to one another."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import int32
from ...pipeline import Ring
from ...program import GlobalTensor
from ...surface import Class


def register_budgets(groups: int, busy_producers: bool = False) -> tuple[int, int]:
    """For a thread of the producers' warp group, and for one of the `groups` that consume."""
    return {1: (0, 255), 2: (40, 232) if busy_producers else (24, 240), 3: (32, 160)}[groups]


class Feed(Class):
    """Blocks of rows of a (batches, heads, rows, size) array on their way through a ring. One warp fetches."""

    def __init__(self, source: GlobalTensor, rows: int, width: int, stages: int, consumer_warps: int):
        self.source, self.ring = source, Ring(stages, consumer_warps)
        self.stages = self.shared_tensor(dtype=source.dtype, shape=[stages, rows, width])

    def fetch(self, batch: int32, head: int32, row: int32) -> None:
        self.fetch_pieces([batch], head, [row])

    def fetch_pieces(self, batches: list[Any], head: int32, rows: list[Any]) -> None:
        """Fills a stage with equal runs of rows, each from a batch of its own. What is outside arrives as zeros."""
        stage = self.current()
        height = stage.shape[0] // len(rows)
        with self.single_thread():
            barrier = self.ring.claim(stage.nbytes)
            for at, (batch, row) in enumerate(zip(batches, rows, strict=True)):
                piece = stage[at * height : (at + 1) * height]
                self.tma.global_to_shared(
                    src=self.source, dst=piece, offsets=[batch, head, row, 0], dims=[2, 3], mbarrier=barrier
                )
        self.ring.advance()

    def current(self) -> Any:
        return self.stages[self.ring.stage]

    def release(self) -> None:
        self.ring.free()
        self.ring.advance()


class Turns(Class):
    """Lets the warp groups through one after another, round and round."""

    def __init__(self, groups: int, enforced: bool):
        self.enforced = enforced
        self.barriers = self.mbarrier.alloc([4] * groups)
        self.own = self.group_index(128)
        self.following, self.phase = (self.own + 1) % groups, int32(self.own == 0)

    def take(self) -> None:
        if self.enforced:
            self.mbarrier.wait(self.barriers[self.own], self.phase)
            self.phase = self.phase ^ 1

    def pass_on(self) -> None:
        if self.enforced:
            self.mbarrier.arrive(self.barriers[self.following], per_warp=True)
