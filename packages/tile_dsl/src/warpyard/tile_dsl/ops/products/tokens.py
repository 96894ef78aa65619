"""The two tile maps, which say which tokens a tile has and which expert they meet."""

# mypy: disable-error-code="valid-type, operator"

from ...dtypes import DataType, int32, void_p
from ...program import GlobalTensor, RegisterTensor
from ...surface import Class
from ...utils import cdiv


class Place(Class):
    """Where a tile lies. Its tokens begin at `first`, and those from `own` to `end` are the ones that it stores."""

    def __init__(self, expert: int32, row_tile: int32, first: int32, own: int32, end: int32):
        self.expert, self.row_tile, self.first, self.own, self.end = expert, row_tile, first, own, end


class AllTokens(Class):
    """Every token meets the one matrix."""

    def __init__(self, m: int32, block_tokens: int):
        self.m, self.block_tokens, self.tiles = m, block_tokens, cdiv(m, block_tokens)

    def find(self, tile: int32) -> tuple[int32, int32, int32]:
        """The expert, the tile's first token, and the end of that expert's tokens."""
        return 0, tile * self.block_tokens, self.m


class Starts(Class):
    """Each expert's run of rows. A start is first brought into 0 to m, and then raised to the one before it."""

    def __init__(self, starts: void_p, dtype: DataType, experts: int, m: int32):
        self.given, self.m = self.global_view(starts, dtype=dtype, shape=[experts + 1]), m
        self.slots = max(1 << (experts - 1).bit_length(), 32)

    def runs(self) -> tuple[RegisterTensor, RegisterTensor]:
        """The firsts and the ends, with empty runs after the last expert's."""
        firsts, ends = [
            self.clip(self.load_global(self.given, offsets=[at], shape=[self.slots]), 0, self.m).to(int32)
            for at in (0, 1)
        ]
        rising = self.scan(firsts, dim=0, op="max")
        return rising, self.maximum(rising, ends)


class ExpertTokens(Class):
    """Each expert's tokens are cut into tiles of their own, so an expert without tokens has none."""

    def __init__(self, starts: Starts, block_tokens: int):
        self.block_tokens, self.slots = block_tokens, starts.slots
        self.passed, self.bases, self.ends = [self.shared_tensor(dtype=int32, shape=[self.slots]) for _ in range(3)]
        with self.single_warp():
            firsts, ends = starts.runs()
            counts = (ends - firsts + (block_tokens - 1)) // block_tokens
            passed = self.cumsum(counts, dim=0)
            self.store_shared(self.passed, passed)
            self.store_shared(self.bases, firsts - (passed - counts) * block_tokens)
            self.store_shared(self.ends, ends)
        self.sync()
        self.tiles = self.passed[self.slots - 1].item()

    def find(self, tile: int32) -> tuple[int32, int32, int32]:
        expert = int32(0)
        for step in [self.slots >> level for level in range(1, self.slots.bit_length())]:
            expert += step if self.passed[expert + (step - 1)].item() <= tile else 0
        return expert, self.bases[expert].item() + tile * self.block_tokens, self.ends[expert].item()

    def clear_others(self, out: GlobalTensor) -> None:
        """Rows that no expert has become zeros."""
        first, end = self.bases[0].item(), self.ends[self.slots - 1].item()
        zeros = self.register_tensor(dtype=out.dtype, shape=[1, 2 * self.current_num_threads], init=0.0)
        for other in self.range(self.blockIdx.x, out.shape[0] - (end - first), self.gridDim.x, unroll=1):
            for column in self.range(0, out.shape[1], zeros.shape[1], unroll=1):
                self.store_global(out, zeros, offsets=[other if other < first else other + (end - first), column])
