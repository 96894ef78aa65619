"""Joins the pieces into which the decoding kernel cuts a tile's keys.

The block that finishes last joins them, always in the order of their keys, so no block waits for another. One block
would take long over many pieces. They are then joined in groups, whose results are the pieces of the next level.
"""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import float32, int32, int64
from ...program import RegisterTensor
from ...surface import Class
from .online_softmax import OnlineSoftmax

_LEVELS = 8
"""A slot has a counter for each, in a 32-byte sector of its own. A level has about the root of the pieces before."""

_JOINED_FLOATS = 64
"""A thread fetches so many partial results at a time."""


class Pieces(Class):
    """A tile that begins in share w has the slots from 2 w + 1 on. The result of a group takes the group's first slot.

    If the tile ends in share x, its last slot is below 2 x + 1, where the next tile's may begin.
    """

    def __init__(self, blocks: int32, rows: int, width: int, threads: int):
        self.rows, self.width = rows, width
        self.together = min(1 << max(_JOINED_FLOATS * threads // (rows * width), 1).bit_length() - 1, 32)
        self.totals = self.global_tensor(float32, [2 * blocks, rows, width], requires_clean=False)
        self.rest = self.global_tensor(float32, [2 * blocks, rows, 2], requires_clean=False)
        self.arrivals = self.global_tensor(int32, [2 * blocks, _LEVELS], requires_clean=True)
        self.earlier = self.shared_tensor(dtype=int32, shape=[1])

    def contribute(
        self, owner: int32, count: int32, softmax: OnlineSoftmax, total: RegisterTensor, finish: Any
    ) -> None:
        """Adds this block's piece to the `count` of a tile. One block gives the whole to `finish`."""
        piece, left, stride = int32(self.blockIdx.x - owner), int32(count), int32(1)
        self.leave(2 * owner + 1 + piece, softmax, total)
        for level in self.range(_LEVELS, unroll=1):
            group, size, radix = int32(0), left, left
            if left > 3 * self.together:
                radix = (int32(self.sqrt(float32(left))) + self.together) // self.together * self.together
                group = self.fast_divmod(piece, radix)[0]
                size = min(radix, left - group * radix)
            first = max(2 * owner + 1 + group * radix * stride, 0)
            if not self.is_last(self.arrivals[first, level], size):
                break
            joined, sums = self.join(first, stride, size, softmax.scale)
            if size == left:
                finish(joined, sums)
                break
            self.sync()
            self.leave(first, joined, sums)
            piece, left, stride = group, self.fast_divmod(left + radix - 1, radix)[0], stride * radix

    def leave(self, slot: int32, softmax: OnlineSoftmax, total: RegisterTensor) -> None:
        self.store_global(self.totals[max(slot, 0)], total, offsets=[0, 0], cache="l2_only")
        self.store_global(self.rest[max(slot, 0)], softmax.peak, offsets=[0, 0], cache="l2_only")
        self.store_global(self.rest[max(slot, 0)], softmax.total(), offsets=[0, 1], cache="l2_only")

    def is_last(self, counter: Any, size: int32) -> Any:
        """Announces what this block has left. The last of `size` blocks finds all that the others left."""
        self.sync()
        with self.single_thread(0):
            word = self.global_view(counter.item_ptr(), dtype=int32, shape=[1])
            earlier = self.atomic.global_add(word, 1, sem="acq_rel")
            self.store_shared(self.earlier, earlier)
            if earlier.item() == size - 1:
                word[0] = 0
        self.sync()
        return self.earlier[0].item() == size - 1

    def join(self, first: int32, stride: int32, count: int32, scale: float32) -> tuple[OnlineSoftmax, RegisterTensor]:
        softmax = OnlineSoftmax(self.rows, scale, 1)
        total = self.register_tensor(dtype=float32, shape=[self.rows, self.width], init=0.0)
        spaced = [
            self.global_view(
                array[first, 0, 0].item_ptr(),
                dtype=float32,
                shape=[count, self.rows, pitch],
                strides=[int64(stride) * self.rows * pitch, pitch, 1],
            )
            for array, pitch in ((self.totals, self.width), (self.rest, 2))
        ]
        for piece in self.range(0, count, self.together, unroll=1):
            parts, peaks, sums = [
                self.load_global(
                    array, offsets=[piece, 0, at], shape=[self.together, self.rows, width], cache="l2_only"
                )
                for array, at, width in ((spaced[0], 0, self.width), (spaced[1], 0, 1), (spaced[1], 1, 1))
            ]
            weights = softmax.weigh_parts(peaks, sums)
            total = self.fma(total, softmax.fade, self.sum(parts * weights, dim=0))
        return softmax, total
