"""An estimate of a product's time, by which a call that has no wisdom chooses its tiles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...utils import cdiv
from ..lowbit.packing import UNIT_COLUMNS, UNIT_ROWS
from .partials import fetched_together
from .recipe import Recipe
from .schedule import plan_cut


class Rates(NamedTuple):
    """Microseconds for each kind of work. `benchmarks/quantized_costs.py` fits them to measurements."""

    product: float = 0.204
    """A million multiply-adds of 16 bits on one multiprocessor."""
    narrow: float = 0.36
    """The share of that which 8 bits take."""
    issue: float = 0.0911
    """The tensor-core instructions for a unit, however few the tokens."""
    decode: float = 0.0358
    """A unit, for each instruction that a pair of its weights takes."""
    operands: float = 0.148
    """The warps reading a million elements of the tokens once."""
    scaling: float = 17.9
    """Scaling a million sums of groups."""
    idle: float = 0.122
    """By how much one warp group alone would be slower than many, which hide each other's waits."""
    waiting: float = 0.0
    """The pause of a warp group between two sums of groups, besides its own work."""
    step: float = 0.0069
    """A turn of the ring."""
    fetch: float = 13.2
    """A megabyte into one multiprocessor."""
    cache: float = 0.0826
    """A megabyte out of L2."""
    scattered: float = 0.0
    """A megabyte for blocks that have the same weights, but are at different places along K."""
    latency: float = 0.631
    """From freeing a stage to having it filled."""
    memory: float = 0.217
    """A megabyte of device memory."""
    tile: float = 0.11
    store: float = 30.3
    """A million results out of one multiprocessor."""
    join: float = 1.28
    mail: float = 0.7
    """In place of `join`, for each time that the owner collects sums which need no counter."""
    partial: float = 43.7
    """A million partial sums into or out of one multiprocessor."""
    start: float = 2.03
    warps: float = 0.0
    """Starting, for each warp group of a multiprocessor. Dependent launch hides it."""
    crowding: float = 1.2
    """Starting, for a block that has no room beside another kernel. This and `doubling` show only between unlike
    kernels, so they were read off chains of layers and are not fitted."""
    doubling: float = 0.12
    """Where two blocks fit and one is meant, the kernel before may leave some multiprocessors two and others none.
    That costs `wgmma` much, and `mma.sync` little."""
    power: float = 0.537
    """By how much a busy device is slower than an idle one."""


BYTE_RATES = Rates(
    product=0.276,
    narrow=0.402,
    issue=0.0755,
    decode=0.0522,
    operands=0.138,
    scaling=3.98,
    idle=0.0715,
    waiting=0.0995,
    step=0.00491,
    fetch=11.1,
    cache=0.0725,
    scattered=0.11,
    latency=1.22,
    memory=0.271,
    tile=0.342,
    store=33.6,
    join=1.23,
    partial=55.0,
    start=1.01,
    power=0.728,
)
"""For Hopper with 8-bit activations."""

PORTABLE_RATES = Rates(
    product=0.665,
    narrow=0.398,
    issue=0.0615,
    decode=0.0218,
    operands=14.3,
    scaling=1.64,
    idle=0.117,
    step=0.0964,
    fetch=7.75,
    cache=0.113,
    latency=0.61,
    memory=0.236,
    tile=0.49,
    store=156.0,
    join=0.666,
    mail=0.418,
    partial=64.7,
    start=1.25,
    warps=0.215,
    crowding=0.0,
    power=0.0,
)

LAGGING_RATES = Rates(
    product=0.476,
    issue=0.0359,
    decode=0.0169,
    operands=23.2,
    idle=0.155,
    step=0.0827,
    fetch=7.99,
    cache=0.25,
    latency=0.944,
    memory=0.28,
    tile=0.387,
    store=34.4,
    join=1.86,
    partial=42.1,
    start=0.851,
    power=0.0,
)
"""For the portable kernel's large tiles."""


def decoding_instructions(recipe: Recipe) -> float:
    """For a pair of weights, as counted in the machine code of the common formats."""
    encoding = recipe.encoding
    if encoding is None:
        return 0.5
    tables = encoding.groups * (0.17 + 0.12 * (len(encoding.tables) - 1))
    gathering = 0.0 if 8 % encoding.dtype.nbits == 0 else 1.0
    if recipe.quantises:
        return tables + gathering + (0.3 if encoding.dtype.nbits == 8 else 2.0)
    if encoding.values is not None:
        return tables + 6.5
    return tables + gathering + (3.3 if encoding.dtype.is_float() else 2.3 + encoding.has_zeros)


def expected_tiles(m: int, experts: int, block_tokens: int) -> tuple[float, float]:
    """How many tiles of tokens there are, and how many experts they use.

    The host cannot see how the tokens fall. It takes them to fall at random, on experts that differ a little.
    """
    if not experts:
        return cdiv(m, block_tokens), 1
    mean = m / experts
    used, spread = experts * (1 - (1 - 1 / experts) ** m), math.sqrt(mean + (0.05 * mean) ** 2)
    if spread > block_tokens:
        return m / block_tokens + used / 2, used
    sure = max(int((mean - 5 * spread) / block_tokens), 0)
    borders = range((sure + 1) * block_tokens, min(int(mean + 5 * spread) + 1, m), block_tokens)
    further = sure + sum(math.erfc((border + 0.5 - mean) / spread / math.sqrt(2)) / 2 for border in borders)
    return used + experts * further, used


def _overlapped(*times: float, sharpness: int) -> float:
    """Work that runs side by side takes a little longer than its longest part."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)


def microseconds(tile: Any, m: int, n: int, k: int, device: Mapping[str, int], rates: Rates) -> float:
    """`tile` is a `Product`."""
    recipe, multiprocessors, tokens = tile.recipe, device["MULTIPROCESSOR_COUNT"], tile.block_tokens
    token_tiles, used = expected_tiles(m, recipe.experts, tokens)
    rows, steps = tile.block_units * UNIT_ROWS, cdiv(k, tile.step_units * UNIT_COLUMNS)
    slots = multiprocessors * tile.residents
    tiles = max(round(token_tiles * cdiv(n, rows)), 1)
    rounds, left = divmod(tiles, slots)
    cut = plan_cut(tile, left, steps, slots, not recipe.experts and token_tiles > 1)
    blocks = slots if rounds else cut.sharers
    together = tile.residents if blocks > multiprocessors else 1  # Blocks need not land evenly.

    units, elements = together * tile.step_units * tile.block_units, 1e-6 * tokens * UNIT_COLUMNS
    product = rates.product * elements * UNIT_ROWS * (1 + rates.power * (blocks / together / multiprocessors) ** 2)
    groups = recipe.encoding.groups if recipe.scales_sums else 0
    others = rates.decode * decoding_instructions(recipe) + rates.scaling * groups * 1e-6 * tokens * UNIT_ROWS
    others += rates.operands * elements / tile.bands
    warp_groups = together * tile.depth * tile.row_groups
    multiplying = (rates.narrow if recipe.quantises else 1) * _overlapped(product, rates.issue, sharpness=4)
    weight_megabytes, token_megabytes = 1e-6 * tile.weight_bytes, 1e-6 * (tile.stage_bytes - tile.weight_bytes)
    step = _overlapped(
        units * _overlapped(multiplying, others * (1 + rates.idle / warp_groups), sharpness=2) + rates.step,
        tile.turn_units * (multiplying + others + rates.waiting * groups * tokens / tile.part_tokens) * (groups > 0),
        rates.fetch * together * (weight_megabytes + token_megabytes),
        rates.cache * blocks * (weight_megabytes + token_megabytes),
        rates.latency / (tile.stages - 1),
        sharpness=8,
    )
    reading = rates.memory * 1e-6 * used * n * k * recipe.unit_bytes / (UNIT_ROWS * UNIT_COLUMNS)
    scatters = cut.lined and token_tiles > used
    cut_step = _overlapped(step, scatters * rates.scattered * slots * 1e-6 * tile.stage_bytes, sharpness=6)
    cut_steps = cdiv(left * steps, slots) if cut.lined else cdiv(steps - cut.tail, cut.parts) * (left > 0)
    pieces = cut.parts + (cut.lined or cut.tail > 0) if left else 1
    has_room = tile.leaves_room or (together < tile.residents and not recipe.experts)
    doubled = 1 + rates.doubling * (has_room and tile.batch > 0)
    stepping = rounds * steps * step + cut_steps * cut_step
    loop = _overlapped(stepping * doubled, reading, sharpness=6)
    results = 1e-6 * tokens * rows
    ending = (rounds + (left > 0)) * (rates.tile + rates.store * results)
    meeting = rates.mail * cdiv(pieces - 1, fetched_together(tile)) if tile.mails else rates.join
    joining = meeting + rates.partial * results * pieces if pieces > 1 else 0.0
    crowding = rates.crowding * (not (tile.leaves_room or recipe.experts)) / tile.residents**2
    return rates.start + rates.warps * warp_groups + crowding + loop + ending + joining
