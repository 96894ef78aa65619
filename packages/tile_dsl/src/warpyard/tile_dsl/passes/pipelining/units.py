"""The asynchronous matrix units. A target with none keeps its dots, which then read their operands by `ldmatrix`.

To add a unit, implement `ProductUnit` and have `driver._unit_of` give it. The feeds and the waits need no change.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ...instructions.ordering import Commit
from ...instructions.wgmma import Mma, ProductFence, WaitForProducts, multiplies
from ...layout.descriptors import K_BYTES
from ...program import Group, Instruction, RegisterTensor, add, current
from ...program.pressure import WARP_GROUP
from ...program.statements import Loop
from .loads import Load
from .loops import Obstacle, Pipeline


@dataclass(frozen=True, eq=False)
class Operand:
    """One side of a product, seen as (rows, K): the left operand, or the transpose of the right one."""

    tile: RegisterTensor
    """As the dot has it."""
    source: RegisterTensor
    """The tile that this is, but for transpositions."""
    k_axis: int
    """Of `source`."""
    load: Load | None
    """The staged load whose result `source` is, if any."""
    invariant: bool
    """Whether the loop leaves `source` as it is."""

    @property
    def rows(self) -> int:
        return self.source.shape[1 - self.k_axis]

    @property
    def depth(self) -> int:
        return self.source.shape[self.k_axis]

    @property
    def is_readable(self) -> bool:
        """Whether a unit can read it from its stage."""
        return self.load is not None and (self.load.order[-1] == self.k_axis or self.source.dtype.nbits == 16)

    @property
    def nbytes(self) -> int:
        return self.source.size * self.source.dtype.nbits // 8


@dataclass(frozen=True)
class Arrangement:
    """How a unit runs a dot. If `turned`, it computes the transposed product, so the operands change sides."""

    turned: bool
    in_shared: tuple[bool, bool]
    """For the unit's first and second operands. An invariant one is parked in shared memory before the loop."""


class ProductUnit(Protocol):
    name: str

    def arrangements(self, left: Operand, right: Operand, total: RegisterTensor, group: Group) -> list[Arrangement]:
        """The ways to run it, best first. Raises `Obstacle` if there is none."""

    def admit(self, loop: Loop, dot: Instruction, a: Operand, b: Operand, arrangement: Arrangement) -> None:
        """Sets aside what the dot needs in the chosen arrangement. Raises `Obstacle` if there is too little."""
        return

    def enter(self, pipeline: Pipeline) -> None:
        """Adds what goes before a loop. The calls that follow are for that loop."""
        return

    def leave(self) -> None:
        """Adds what goes after it."""
        return

    def finish(self) -> None:
        """Completes the kernel, when all its loops have been rewritten."""
        return

    def start(self, dot: Instruction, a: Any, b: Any, accumulate: bool, turned: bool) -> Instruction | None:
        """Adds the one instruction that starts the dot's result (+)= a b^T. Or does it all, and gives `None`."""

    def issue(self, started: Instruction) -> None:
        """Adds that instruction again, with the fences and commits around it."""

    def wait(self, finished: Sequence[Instruction], pending: int) -> None:
        """Adds a wait for the `finished` products, after which `pending` later ones may still run."""


class WarpGroups(ProductUnit):
    """Hopper's `wgmma`. The second operand comes from shared memory; the first may be in registers."""

    name = "wgmma"
    _MOST_KEPT = 32
    """Registers a thread for an operand that stays in them throughout the loop."""

    def arrangements(self, left: Operand, right: Operand, total: RegisterTensor, group: Group) -> list[Arrangement]:
        dtype, band = left.source.dtype, 64 * (group.size // WARP_GROUP)
        if group.begin % WARP_GROUP or group.size % WARP_GROUP:
            raise Obstacle("it needs a multiple of 4 warps")
        if not multiplies(dtype, dtype, total.dtype) or left.depth * dtype.nbytes % K_BYTES:
            raise Obstacle(f"it has no instruction for {left.depth} of {dtype} summed in {total.dtype}")
        sides = [(False, left, right), (True, right, left)]
        sides = [(turned, a, b) for turned, a, b in sides if a.rows % band == 0 and b.rows % 8 == 0]
        if not sides:
            raise Obstacle(f"on {group.size // 32} warps, it needs one side of the result to be a multiple of {band}")
        found = [
            Arrangement(turned, (a.is_readable or self._is_parked(a, group), True))
            for turned, a, b in sorted(sides, key=lambda side: side[2].invariant)
            if b.is_readable or b.invariant
        ]
        if not found:
            along_k = "" if dtype.nbits == 16 else ", and contiguous along K"
            raise Obstacle(f"it needs the operand that all warps share to be used as it was loaded{along_k}")
        return found

    def _is_parked(self, operand: Operand, group: Group) -> bool:
        is_crowded = group.size > 2 * WARP_GROUP or operand.nbytes > 4 * self._MOST_KEPT * group.size
        return operand.invariant and is_crowded

    def start(self, dot: Instruction, a: Any, b: Any, accumulate: bool, turned: bool) -> Instruction:
        return add(Mma(a, b, dot.outputs[0], accumulate, current().group.size // WARP_GROUP, turned))

    def issue(self, started: Instruction) -> None:
        add(ProductFence())
        add(started)
        add(Commit("products"))

    def wait(self, finished: Sequence[Instruction], pending: int) -> None:
        # The operands too, or the C++ compiler would think their registers free as soon as the product has started.
        add(WaitForProducts(pending)).pinned = [tile for each in finished for tile in each.tiles]
