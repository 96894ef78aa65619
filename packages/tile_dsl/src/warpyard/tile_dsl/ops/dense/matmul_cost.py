"""An estimate of the time of the Hopper matrix product, by which a call that has no wisdom chooses its tiles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...utils import cdiv
from .matmul_split import piece_count


class Rates(NamedTuple):
    """Microseconds for each kind of work, which `benchmarks/matmul_costs.py` has fitted to an H200."""

    product: float = 0.261
    """A million multiply-adds on one multiprocessor."""
    step: float = 0.0325
    """A turn of the ring."""
    fetch: float = 1.16
    """A megabyte through one multiprocessor's TMA."""
    cold: float = 1.69
    """More for a megabyte that is on its way from device memory."""
    sharing: float = 8.92
    """When so many blocks want the same bytes, half of them find them in L2."""
    arrival: float = 6.6
    """A megabyte into one multiprocessor, whoever fetched it."""
    lockstep: float = 1.09
    """More in a team, whose blocks wait for each other."""
    cache: float = 0.03
    """A megabyte out of L2."""
    far: float = 1.38
    """By how much more a cold byte burdens L2."""
    latency: float = 0.889
    """From freeing a stage to having it filled."""
    memory: float = 0.245
    """A megabyte of device memory."""
    drift: float = 0.0309
    """The share by which that grows where several blocks want the same bytes, and do not keep in step."""
    thin: float = 0.0189
    """The same where a step takes only 64 x 64 of them, for each of the first three rounds of tiles."""
    store: float = 42.7
    """A million results out of one multiprocessor."""
    join: float = 1.49
    """Handing partial sums to another block, however few."""
    partial: float = 63.5
    """A million partial sums into or out of one multiprocessor."""
    start: float = 2.07
    """A launch."""
    team: float = 0.0196
    """Starting a cluster."""
    power: float = 0.0596
    """More for a million multiply-adds on a busy device, whose clocks fall."""
    traffic: float = 0.6
    """The same for a megabyte fetched. It is set above its fit, since a survey ends before the clocks have settled."""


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
    cold = columns / tile.above / (1 + (cdiv(m, rows) / rates.sharing) ** 3)
    busy = blocks / multiprocessors
    step = _overlapped(
        rates.product * megaproducts + (rates.power * megaproducts + rates.traffic * row_megabytes * fetched) * busy**2,
        rates.step + rates.fetch * row_megabytes * (fetched + 10 * missing) + rates.cold * row_megabytes * cold,
        (rates.arrival + rates.lockstep * (tile.team > 1)) * row_megabytes * (rows + columns),
        rates.cache * row_megabytes * (fetched + rates.far * cold) * blocks,
        rates.latency / (tile.stages - 1),
        sharpness=8,
    )
    waste = rates.drift * (m > rows * tile.above) + rates.thin * (columns == tile.depth == 64) * min(rounds, 3)
    reading = rates.memory * 2e-6 * (n + m) * k * (1 + waste)
    loop = _overlapped(rounds * cdiv(steps, pieces) * step, reading, sharpness=6)
    loop *= 1 + missing / 1000  # Even where memory is the limit, rows that TMA makes up are not quite hidden.
    joining = (pieces > 1) * (rates.join + pieces * rates.partial * 1e-6 * rows * columns) + 0.1 * tile.splits
    return rates.start + (tile.team > 1) * rates.team + loop + rounds * rates.store * 1e-6 * rows * columns + joining
