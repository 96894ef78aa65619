"""The configurations of the attention kernels. An untuned call takes the cheapest, or else the first."""

from __future__ import annotations

from functools import cache
from typing import Any

from warpyard.launcher import Kernel

from ..tunables import tunable
from .decoding import DecodingAttention
from .form import Form
from .hopper import HopperAttention
from .portable import PortableAttention

HOPPER_NAMES = "queries, keys, takes_turns, overlaps"
HOPPER = {
    64: [(128, 128, True, True), (192, 128, True, True), (64, 128, False, True)],
    96: [(128, 128, True, True), (64, 128, False, True)],
    128: [(128, 128, False, False), (128, 128, True, True), (64, 128, False, True)],
    256: [(128, 64, False, False), (64, 64, False, True)],
}
"""For head sizes up to so many."""


@cache
def hopper(form: Form) -> Kernel:
    return tunable(HopperAttention, HOPPER_NAMES, HOPPER[min(each for each in HOPPER if each >= form.size)])(form)


@cache
def portable(form: Form) -> Kernel:
    candidates = [(64, 64, 4), (128, 64, 8), (128, 32, 4)] if form.width <= 128 else [(64, 32, 4), (128, 32, 8)]
    return tunable(PortableAttention, "queries, keys, warps", candidates)(form)


DECODING_NAMES = "keys, stages, warps, resident, early"


def decoding_candidates(form: Form, rows: int) -> list[tuple[Any, ...]]:
    """A step has up to 32 KiB of 16-bit keys and values. The last candidate fits GPUs with little shared memory."""
    keys = 128 if form.width <= 64 and rows <= 32 else 64 if form.width <= 128 else 32
    crowded = 3 if rows <= 16 and form.width <= 128 else 2
    warps = 8 if rows <= 16 and form.width in (64, 128) and not form.page else 4
    return [
        (keys, 3, 4, 2, 0),
        (keys, 3, 4, 2, 2),
        (keys, 3, warps, 1, 0),
        (keys, 3, 4, 1, 3),
        (keys, 6, 4, 1, 0),
        (keys, 2, 4, crowded, 0),
    ]


@cache
def decoding(form: Form, queries: int, fold: int, alike: bool) -> Kernel:
    return tunable(DecodingAttention, DECODING_NAMES, decoding_candidates(form, queries * fold))(
        form, queries, fold, alike
    )
