"""The tuning space of a kernel: its meta symbols, warps, pipeline stages and order of programs."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from warpyard.core import Space

from .compiler.generate import GROUP, MAPS
from .compiler.plan import Plan
from .errors import ArrangementError, ArrangementTypeError
from .symbolic.algebra import Variable

WARPS, STAGES = "num_warps", "num_stages"
DEFAULT_WARPS = 8
MAX_TILE_ELEMENTS = 32768
"""Half the registers of a block."""
MAX_COMBINATIONS = 100_000
FEW = 4
"""With no more rows of meta values than this, each is tried with every setting."""

# One pass over a row is fastest with 16 to 64 lanes for each thread.
_WARPS_BY_LANES = ((512, 1), (1024, 2), (4096, 4), (16384, 8))

Row = dict[str, int]


@dataclass(frozen=True)
class Work:
    """What a kernel does with the arguments of one family of calls, on one target."""

    multiplies: bool
    """Whether a loop holds a matrix product, which Triton pipelines through shared memory."""
    is_one_pass: bool
    has_maps: bool
    lanes: Callable[[Row], int]
    """Of the largest tile."""
    stages_that_fit: Callable[[Row], int]


def _candidates(value: Any, name: str) -> list[int] | None:
    if value is None:
        return None
    listed = list(value) if isinstance(value, Iterable) else [value]
    if not listed or not all(isinstance(each, numbers.Integral) for each in listed):
        raise ArrangementTypeError(f"{name} must be an integer or several, not {value!r}")
    if name == WARPS and not set(listed) <= {1, 2, 4, 8, 16, 32}:
        raise ArrangementError(f"num_warps must be a power of two up to 32, not {value!r}")
    if min(listed) < 0:
        raise ArrangementError(f"{name} cannot be negative, as in {value!r}")
    return [int(each) for each in listed]


class Choices:
    """What the user asked for. Where warps or stages are left open, `space` chooses what is worth trying."""

    def __init__(self, plan: Plan, num_warps: Any, num_stages: Any, max_num_configs: int | None) -> None:
        if max_num_configs is not None and not (isinstance(max_num_configs, numbers.Integral) and max_num_configs > 0):
            raise ArrangementError(f"max_num_configs must be a positive integer, not {max_num_configs!r}")
        if taken := {WARPS, STAGES, GROUP, MAPS} & set(plan.tunables):
            raise ArrangementError(f"{min(taken)} is a setting of every kernel, and cannot name a meta symbol")
        self.plan, self.limit = plan, max_num_configs
        self.warps, self.stages = _candidates(num_warps, WARPS), _candidates(num_stages, STAGES)
        self.rows = self._combinations()
        """The values of the meta symbols whose tiles fit."""
        self.usual = min(self.rows, key=self._unusualness)
        """The row to start from: tiles of a moderate size."""

    def _elements(self, row: Mapping[str, int], others: Mapping[Variable, int]) -> list[int]:
        values = {**others, **{symbol: row[name] for name, symbol in self.plan.tunables.items()}}
        return [size.evaluate(values) for size in self._tiles]

    def _combinations(self) -> list[Row]:
        plan = self.plan
        self._tiles = plan.tile_elements()
        others = {v for size in self._tiles for v in size.variables if v.kind != "meta"}
        self._at_most = {symbol: symbol.detail.upper or 1 for symbol in others}
        candidates = {name: symbol.detail.candidates() for name, symbol in plan.tunables.items()}
        if empty := [name for name, values in candidates.items() if not values]:
            raise ArrangementError(f"the bounds of {empty[0]} leave it no value; by default it is a power of two")
        if math.prod(map(len, candidates.values())) > MAX_COMBINATIONS:
            raise ArrangementError(f"the meta symbols may have {MAX_COMBINATIONS} combinations; narrow their bounds")
        rows = [dict(zip(candidates, values, strict=True)) for values in itertools.product(*candidates.values())]
        if candidates:
            rows = [row for row in rows if all(1 <= n <= MAX_TILE_ELEMENTS for n in self._elements(row, self._at_most))]
        if not rows:
            raise ArrangementError(
                f"no values of {', '.join(candidates)} keep every tile of {plan.name} within {MAX_TILE_ELEMENTS} "
                f"elements (the tiles have {', '.join(map(str, self._tiles))}); lower their bounds, or give each "
                "constexpr size an upper_bound, as it counts as 2**20 without one"
            )
        return rows

    def _unusualness(self, row: Row) -> tuple[float, int]:
        target = 4096 if self.plan.library.mentions & {"dot", "sum"} else 1024
        distance = sum(abs(math.log2(max(n, 1) / target)) for n in self._elements(row, self._at_most))
        return distance, max((row[name] for name in self.plan.tunables), default=0)

    def space(self, work: Work) -> Space:
        usual = {MAPS: int(work.has_maps)} if work.multiplies else {}
        others = [{MAPS: 0}] if usual.get(MAPS) else []
        if work.multiplies and self._reuses_tiles():
            usual, others = {GROUP: 8} | usual, [{GROUP: 1}, *others]
        rows = self.rows
        if work.multiplies and self.limit is None and self.stages is None:
            rows = [row for row in rows if work.stages_that_fit(row) >= 2] or rows
        table: list[Row] = []
        for row in rows:
            fitting = work.stages_that_fit(row)
            settings = itertools.product(self._warps(row, work), self._stages(work, fitting))
            candidates = [row | {WARPS: warps, STAGES: stages} | usual for warps, stages in settings]
            # The other order and the other way to load are tried with the likeliest stages alone.
            likeliest = [each for each in candidates if each[STAGES] == candidates[0][STAGES]]
            likeliest = likeliest if len(rows) <= FEW else likeliest[:1] if fitting >= 4 else []
            table += candidates + [each | other for other in others for each in likeliest if self.limit is None]
        if self.limit is not None and self.limit < len(table):
            table = [table[at * len(table) // self.limit] for at in range(self.limit)]
        table.insert(0, min(table, key=self._unusualness))
        space = Space()
        space.tune_together(list(table[0]), [list(entry.values()) for entry in table])
        return space

    def _warps(self, row: Row, work: Work) -> list[int]:
        """The likeliest first."""
        if self.warps:
            return self.warps
        lanes = work.lanes(row)
        if work.multiplies:
            if self.limit is not None or lanes >= MAX_TILE_ELEMENTS:
                return [DEFAULT_WARPS]
            return [4] if lanes <= 4096 and len(self.rows) > FEW else [DEFAULT_WARPS, 4]
        by_size = next((warps for most, warps in _WARPS_BY_LANES if lanes <= most), 16)
        warps = [by_size, DEFAULT_WARPS, 4] if work.is_one_pass else [DEFAULT_WARPS, 4, by_size]
        return list(dict.fromkeys(warps)) if self.limit is None and len(self.rows) > 1 else warps[:1]

    def _stages(self, work: Work, fitting: int) -> list[int]:
        """The likeliest first. Two leave room for more programs at once, and more of them hide a longer wait."""
        if self.stages or not work.multiplies:
            return self.stages or [3]
        further = [min(fitting, 5)] * (fitting > 3) + [2] * (fitting == 3 or (fitting > 3 and len(self.rows) <= FEW))
        return [min(3, fitting)] + (further if self.limit is None else [])

    def _reuses_tiles(self) -> bool:
        """Whether programs in one column of the grid share a parameter's tiles, and those in one row another's."""
        shared: set[int] = set()
        for parameter in self.plan.parameters:
            index_map = parameter.index_map
            spread = [axis for axis in index_map.levels[0] if axis.size != 1]
            used = {v for index in index_map.source_indices({}) for v in index.variables}
            if len(spread) >= 2 and len(index_map.levels) > 2:
                shared |= {at for at in (-2, -1) if spread[at].variable not in used}
        return len(shared) == 2
