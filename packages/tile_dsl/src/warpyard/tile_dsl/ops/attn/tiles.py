"""The order in which the prompt kernels take their tiles of queries."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import int32
from ...surface import Class
from ...utils import cdiv
from .line import Line
from .problem import Tile

_CACHED_BYTES = 24 << 20
"""The keys and values that L2 is trusted to keep."""


def section_size(planes: int, group: int, keys: int, width: int) -> int:
    """The heads that are sorted together. Even of the longest there are several, which blocks go over side by side."""
    most = max(_CACHED_BYTES // (4 * width * max(keys, 1)) * group, 8 if width <= 128 else 4)
    return cdiv(planes, cdiv(planes, most))


class Tiles(Class):
    """Numbers the tiles. A persistent grid takes them forwards and backwards in alternate rounds.

    Causal tiles differ in length, so they are sorted, longest first, which makes those rounds cancel. Only a section
    of the heads is sorted at a time, so that its keys stay in L2; sections rise and fall in turn, and the last falls.
    """

    def __init__(self, problem: Any, queries: int):
        self.problem, self.queries = problem, queries
        sequences = problem.sequences
        self.per_head = max(cdiv(sequences.q_length, queries), 1)
        self.line = Line(sequences.count)
        if problem.form.starts:  # Each sequence that has more than `few` queries may end with a partial tile.
            prompts = min(sequences.count, sequences.q_length // (problem.few + 1))
            self.most = problem.heads * (self.per_head + prompts)
        else:
            self.most = problem.heads * sequences.count * self.per_head

    def of_sequence(self, sequence: Any) -> Any:
        count = self.problem.sequences.rows(sequence)[1]
        return self.where(count > self.problem.few, (count + (self.queries - 1)) // self.queries, 0)

    def rounds(self) -> int32:
        """How many tiles this block of a persistent grid has."""
        problem = self.problem
        count = self.line.measure(self.of_sequence)[0] * problem.heads if problem.form.starts else self.most
        whole, rest = self.fast_divmod(min(count, self.most), self.gridDim.x)
        return whole + int32(self.seat(whole) < rest)

    def seat(self, round_: int32) -> int32:
        return self.gridDim.x - 1 - self.blockIdx.x if round_ % 2 == 1 else self.blockIdx.x

    def dealt(self, round_: int32) -> Tile:
        return self.tile(*self.place(round_ * self.gridDim.x + self.seat(round_)))

    def place(self, number: int32) -> tuple[int32, int32, int32]:
        """A tile's sequence, head and first query. Past the last tile, the sequence is past the last one too."""
        problem = self.problem
        if problem.form.starts:
            sequence, within = self.line.locate(number, lambda each: self.of_sequence(each) * problem.heads)
            found = min(sequence, problem.sequences.count - 1)
            per_head = max(self.of_sequence(found), 1)
            head, query = self.sorted(within, problem.heads, per_head)
            return sequence, head, query
        plane, query = self.sorted(number, problem.heads * problem.sequences.count, self.per_head)
        sequence, head = self.fast_divmod(plane, problem.heads)
        return sequence, head, query

    def sorted(self, number: int32, planes: int32, per_head: int32) -> tuple[int32, int32]:
        """The plane and the first query of a tile, among planes that have `per_head` tiles each."""
        if not self.problem.form.causal:
            plane, step = self.fast_divmod(number, per_head)
            return plane, step * self.queries
        size = max(self.problem.section, 1)
        section, within = self.fast_divmod(number, size * per_head)
        left = max(planes - section * size, 1)
        step, plane = self.fast_divmod(within, min(left, size))
        falls = self.fast_divmod(left - 1, size)[0] % 2 == 0
        return section * size + plane, max(per_head - 1 - step if falls else step, 0) * self.queries

    def tile(self, sequence: int32, head: int32, query: int32) -> Tile:
        return Tile(self.problem, sequence, self.fast_divmod(head, self.problem.group)[0], head, query, 1)
