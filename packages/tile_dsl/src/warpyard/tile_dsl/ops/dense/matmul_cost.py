"""An estimate of the time of the Hopper matrix product, by which a call that has no wisdom chooses its tiles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...utils import cdiv
from .matmul_split import piece_count


class Rates(NamedTuple):
    """Microseconds for each kind of work, which `benchmarks/matmul_costs.py` has fitted to an H200."""

    product: float = 0.283
    """A million multiply-adds on one multiprocessor."""
    step: float = 0.0389
    """A turn of the ring."""
    fetch: float = 2.56
    """A megabyte through one multiprocessor's TMA."""
    cold: float = 2.47
    """More for a megabyte that is on its way from device memory."""
    sharing: float = 11.9
    """When so many more blocks want the same bytes, half of them find them in L2."""
    arrival: float = 6.95
    """A megabyte into one multiprocessor, whoever fetched it."""
    cache: float = 0.0852
    """A megabyte out of L2."""
    latency: float = 0.721
    """From freeing a stage to having it filled."""
    memory: float = 0.23
    """A megabyte of device memory."""
    store: float = 11.0
    """A million results out of one multiprocessor."""
    join: float = 1.61
    """Handing partial sums to another block, however few."""
    partial: float = 53.7
    """A million partial sums into or out of one multiprocessor."""
    start: float = 1.8
    """A launch."""
    team: float = 0.206
    """Starting a cluster."""
    power: float = 0.26
    """By how much a busy device is slower than an idle one."""


FITTED = Rates()


def shortest_piece(rows: int, columns: int, depth: int) -> int:
    """The fewest steps that are worth a join."""
    return max(round((rows * columns / 8 + 600) / max(rows * columns / 2048, (rows + columns) / 31) / depth), 2)


def _overlapped(*times: float, sharpness: int) -> float:
    """Work that runs side by side takes a little longer than its longest part."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)


def microseconds(tile: Any, m: int, n: int, k: int, device: Mapping[str, int], rates: Rates = FITTED) -> float:
    """`tile` is the script, initialised for one configuration."""
    multiprocessors, rows, columns = device["MULTIPROCESSOR_COUNT"], tile.rows, tile.columns
    slots, steps = max(multiprocessors // tile.team, 1), max(cdiv(k, tile.depth), 1)
    tiles = max(cdiv(m, rows * tile.above) * cdiv(n, columns * tile.beside), 1)
    pieces = piece_count(tiles, steps, slots, tile.shortest) if tile.splits else 1
    rounds = cdiv(tiles * pieces, slots)
    blocks, row_megabytes = tiles * pieces * tile.team / rounds, 2e-6 * tile.depth
    missing = tile.halves * max(tile.run - m, 0) / tile.beside + max(columns - n, 0)
    fetched, megaproducts = rows / tile.beside + columns / tile.above, 1e-6 * rows * columns * tile.depth
    cold = columns / tile.above / (1 + (cdiv(m, rows * tile.above) - 1) / rates.sharing)
    step = _overlapped(
        rates.product * megaproducts * (1 + rates.power * (blocks / multiprocessors) ** 2),
        rates.step + rates.fetch * row_megabytes * (fetched + 10 * missing) + rates.cold * row_megabytes * cold,
        rates.arrival * row_megabytes * (rows + columns),
        rates.cache * row_megabytes * fetched * blocks,
        rates.latency / (tile.stages - 1),
        sharpness=8,
    )
    loop = _overlapped(rounds * cdiv(steps, pieces) * step, rates.memory * 2e-6 * (n + m) * k, sharpness=6)
    joining = (pieces > 1) * (rates.join + pieces * rates.partial * 1e-6 * rows * columns) + 0.1 * tile.splits
    return rates.start + (tile.team > 1) * rates.team + loop + rounds * rates.store * 1e-6 * rows * columns + joining
