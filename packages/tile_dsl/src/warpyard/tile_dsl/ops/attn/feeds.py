"""What the Hopper kernels' warps use to hand blocks to one another."""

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
        """What is outside the array arrives as zeros."""
        with self.single_thread():
            self.copy(self.current(), [batch, head, row], self.ring.claim(self.current().nbytes))
        self.ring.advance()

    def fetch_pages(self, page: int32, head: int32, rows: list[Any]) -> None:
        """Fills a stage with equal runs of rows. Run i comes from the `page` of lane i."""
        stage, height = self.current(), self.stages.shape[1] // len(rows)
        barrier = self.ring.claim()
        with self.single_thread():
            self.mbarrier.arrive_and_expect_tx(barrier, stage.nbytes)
        for at, row in enumerate(rows):
            own = self.inline_ptx(f"shfl.sync.idx.b32 $0, $1, {at}, 31, -1;", [page], dtype=int32)
            self.copy(stage[at * height : (at + 1) * height], [own, head, row], barrier)
        self.ring.advance()

    def copy(self, part: Any, place: list[Any], barrier: Any) -> None:
        self.tma.global_to_shared(src=self.source, dst=part, offsets=[*place, 0], dims=[2, 3], mbarrier=barrier)

    def current(self) -> Any:
        return self.stages[self.ring.stage]

    def release(self) -> None:
        self.ring.free()
        self.ring.advance()
