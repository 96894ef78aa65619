"""How the workers that share a tile hand their sums to its owner, which adds them in the order of the workers."""

# mypy: disable-error-code="valid-type, operator"

from typing import Any

from ...dtypes import float32, int32
from ...instructions.mail import collect, post
from ...layout import RegisterLayout, local
from ...program import RegisterTensor
from ...surface import Class
from .schedule import Schedule

_FLAG_WORDS = 8
"""Each counter has a 32-byte sector to itself."""


def by_thread(product: Any) -> RegisterLayout:
    """The sums of a band, in the order in which neighbouring threads store them side by side."""
    return local(product.block_tokens // 8, 1, 1).spatial(1, product.threads, 1).local(1, 1, 4)


def fetched_together(product: Any) -> int:
    """From so many workers at a time, which takes a thread up to 32 registers."""
    return max(64 // (product.bands * product.block_tokens), 1)


class Partials(Class):
    """Through a workspace, with a counter for each tile that says how many have arrived."""

    def __init__(self, product: Any, schedule: Schedule, places: int32, tiles: int32):
        """At most so many `tiles` are cut, and their sums take at most so many `places`."""
        self.schedule, self.by_thread, self.together = schedule, by_thread(product), fetched_together(product)
        shape = [max(places, 1), product.bands, *self.by_thread.shape]
        self.sums = self.global_tensor(float32, shape, requires_clean=False)
        self.arrivals = self.global_tensor(int32, [max(tiles, 1), _FLAG_WORDS], requires_clean=True)

    def spill(self, sums: list[RegisterTensor], tile: int32) -> None:
        for band, each in enumerate(sums):
            place = [self.schedule.place_of_sums(tile), band, 0, 0, 0]
            flat = self.view(each, layout=self.by_thread)
            self.store_global(self.sums, flat, offsets=place, dims=[2, 3, 4], cache="l2_only")
        self.sync()
        self.signal_semaphore(self.arrivals[tile, 0])

    def join(self, sums: list[RegisterTensor], tile: int32) -> None:
        worker, others = self.schedule.worker, self.schedule.others(tile)
        self.lock_semaphore(self.arrivals[tile, 0], others)
        self.arrivals[tile, 0] = 0
        written = self.sums[: worker + others + 1]  # Those past the last read as zero.
        for first in self.range(worker + 1, worker + others + 1, self.together, unroll=1):
            for band, each in enumerate(sums):
                flat = self.view(each, layout=self.by_thread)
                places = [[first + other, band, 0, 0, 0] for other in range(self.together)]
                loaded = [
                    self.load_global(written, offsets=place, dims=[2, 3, 4], layout=self.by_thread, cache="l2_only")
                    for place in places
                ]
                for partial in loaded:
                    flat += partial


class MailedPartials(Class):
    """With no counter, which is quicker for narrow tiles. Wider ones gain nothing, as they have more to clear."""

    def __init__(self, product: Any, schedule: Schedule, places: int32):
        self.schedule, self.by_thread, self.together = schedule, by_thread(product), fetched_together(product)
        self.whole = local(1, product.bands, 1, 1, 1) * self.by_thread
        self.sums = self.global_tensor(float32, [max(places, 1), *self.whole.shape[1:]], requires_clean=True)

    def spill(self, sums: list[RegisterTensor], tile: int32) -> None:
        post(self.sums, self.view(sums, layout=self.whole), [self.schedule.place_of_sums(tile), 0, 0, 0, 0], self.whole)

    def join(self, sums: list[RegisterTensor], tile: int32) -> None:
        start = self.schedule.worker + 1
        stop, several = start + self.schedule.others(tile), local(self.together, 1, 1, 1, 1) * self.whole
        for first in self.range(start, stop, self.together, unroll=1):
            arrived = collect(self.sums[:stop], [max(first, 0), 0, 0, 0, 0], several)
            for other in self.static_range(self.together):
                for band, each in enumerate(sums):
                    flat = self.view(each, layout=self.by_thread)
                    flat += arrived[other, band]
