"""Finds a block's work among sequences whose lengths lie on the device."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import int32
from ...layout import replicated
from ...program import RegisterTensor
from ...surface import Class

CHUNK = 128


class Line(Class):
    """Sequences laid end to end, each as long as a function of a tile of their numbers says. Every warp looks alone.

    A thread's positions must not decrease, since it never looks back at the chunks of sequences that it has passed.
    """

    def __init__(self, count: int32):
        self.count, self.chunk, self.before = count, int32(0), int32(0)

    def lengths(self, chunk: int32, length_of: Any) -> RegisterTensor:
        layout = replicated(1, num_workers=self.current_num_threads // 32).spatial(32).local(CHUNK // 32)
        numbers = self.register_tensor(dtype=int32, layout=layout, init=lambda i: chunk + i)
        return self.where(numbers < self.count, length_of(numbers), 0)

    def measure(self, length_of: Any) -> tuple[int32, int32, int32]:
        """The sum of the lengths, the longest, and how many are not zero."""
        total, longest, present = int32(0), int32(0), int32(0)
        for chunk in self.range(0, self.count, CHUNK, unroll=1):
            lengths = self.lengths(chunk, length_of)
            total += self.sum(lengths).item()
            longest = max(longest, self.max(lengths).item())
            present += self.sum(lengths > 0).item()
        return self.uniform(total), self.uniform(longest), self.uniform(present)

    def locate(self, position: int32, length_of: Any) -> tuple[int32, int32]:
        """The sequence at a position, or `count` past the end, and the position within it."""
        sequence, start = int32(self.count), int32(0)
        while self.chunk < self.count:
            lengths = self.lengths(self.chunk, length_of)
            passed = self.cumsum(lengths, dim=0) <= position - self.before
            skipped, start = self.sum(passed).item(), self.before + self.sum(self.where(passed, lengths, 0)).item()
            if self.uniform(skipped) < CHUNK:
                sequence = self.chunk + skipped
                break
            self.chunk, self.before = self.chunk + CHUNK, start
        return self.uniform(sequence), self.uniform(position - start)

    def uniform(self, value: int32) -> int32:
        """The same value, which the assembler now knows to be a whole warp's. Else `wgmma` loops copy registers."""
        return self.inline_ptx("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", [value], dtype=int32)


class EvenLine(Class):
    """A `Line` whose sequences are known to have one length, which spares the search."""

    def __init__(self, count: int32):
        self.count = count

    def measure(self, length_of: Any) -> tuple[int32, int32, int32]:
        length = length_of(int32(0))
        return length * self.count, length, self.count if length else 0

    def locate(self, position: int32, length_of: Any) -> tuple[int32, int32]:
        length = length_of(int32(0))
        sequence, within = self.fast_divmod(position, max(length, 1))
        return sequence if length else self.count, within
