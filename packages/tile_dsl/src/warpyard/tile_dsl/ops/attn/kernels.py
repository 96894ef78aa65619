"""The configurations of the attention kernels, and their shipped wisdom. The first of each is the default."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import Any

from warpyard.launcher import Kernel

from ..wisdom import records, tunable
from .decoding import DecodingAttention
from .form import Form
from .hopper import HopperAttention
from .portable import PortableAttention

WISDOM = Path(__file__).with_name("sm_90a.json")

HOPPER_NAMES = "queries, keys, takes_turns, section, overlaps"
HOPPER = {
    64: [(128, 128, False, 16, True), (128, 128, False, 16, False), (64, 128, False, 16, True)],
    96: [(128, 128, False, 8, True), (64, 128, False, 8, True)],
    128: [(128, 128, False, 8, False), (128, 128, True, 8, True), (64, 128, False, 8, True)],
    256: [(128, 64, True, 4, True), (64, 64, False, 4, True)],
}
"""For head sizes up to so many."""


def size_class(size: int) -> int:
    return min(each for each in HOPPER if each >= size)


def table_name(size: int, causal: bool) -> str:
    return f"{'causal ' * causal}attention {size_class(size)}"


@cache
def hopper(form: Form) -> Kernel:
    shipped = partial(records, WISDOM, table_name(form.size, form.causal), HOPPER_NAMES)
    return tunable(HopperAttention, HOPPER_NAMES, HOPPER[size_class(form.size)], shipped)(form)


@cache
def portable(form: Form) -> Kernel:
    candidates = [(64, 64, 4), (128, 64, 8), (128, 32, 4)] if form.width <= 128 else [(64, 32, 4), (128, 32, 8)]
    return tunable(PortableAttention, "queries, keys, warps", candidates)(form)


DECODING_NAMES = "keys, stages, warps, resident, early"


def decoding_candidates(form: Form, rows: int) -> list[tuple[Any, ...]]:
    """A step has up to 32 KiB of 16-bit keys and values."""
    keys = 128 if form.width <= 64 and rows <= 32 else 64 if form.width <= 128 else 32
    return [(keys, 3, 4, 2, 2), (keys, 2, 4, 3, 2)]


@cache
def decoding(form: Form, queries: int, fold: int) -> Kernel:
    return tunable(DecodingAttention, DECODING_NAMES, decoding_candidates(form, queries * fold))(form, queries, fold)
