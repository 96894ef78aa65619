"""Register layout inference.

Known layouts spread through the instructions' `follow` rules. When nothing more follows, one is seeded: a tensor-core
operand's if there is one, else the largest tile's. Where an instruction is then left with a layout that it cannot
work with, a conversion is inserted.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable

from ..instructions.layouts import Convert
from ..program import Instruction, Layouts, Program, RegisterTensor, ScriptError, distribution
from ..program.errors import blaming
from ..program.rewriting import rewrite
from ..program.statements import Statement

EARLY = 20
MAX_SLOTS = 4096


def infer_register_layouts(program: Program) -> None:
    instructions = program.instructions
    for instruction in instructions:
        for tile in dict.fromkeys(instruction.tiles):
            tile.users.append(instruction)
    tiles = list(dict.fromkeys(tile for instruction in instructions for tile in instruction.tiles))
    for tile in tiles:
        _count_threads(tile)
    _Solver(instructions).solve(tiles)
    for tile in tiles:
        _check(tile)
    rewrite(program.body, _with_conversions)


def _count_threads(tile: RegisterTensor) -> None:
    """Each group numbers threads from its own first one, so groups that share a tile must start in step."""
    users = [user for user in tile.users if not user.uniform] or tile.users
    first = users[0].group
    tile.threads = math.gcd(*(math.gcd(user.group.size, user.group.begin - first.begin) for user in users))
    if tile.layout is not None and tile.threads % distribution.period(tile.layout):
        period = distribution.period(tile.layout)
        user = next(each for each in users if math.gcd(each.group.size, each.group.begin - first.begin) % period)
        raise ScriptError(
            f"the layout of {tile!r} spreads it over {period} threads, which does not fit its use by "
            f"{user.group.size} threads from thread {user.group.begin}",
            tile.pinned_at,
            user.where,
        )


def _check(tile: RegisterTensor) -> None:
    if tile.layout.local_size > MAX_SLOTS:
        raise ScriptError(
            f"{tile!r} gives each thread {tile.layout.local_size} elements, and the limit is {MAX_SLOTS}; "
            "use a smaller tile, whose size is a multiple of the number of threads",
            tile.users[0].where,
        )
    writer = None
    for user in tile.users if distribution.period(tile.layout) > 1 else ():
        if writer is not None and user.group.size > writer.group.size and any(each is tile for each in user.inputs):
            raise ScriptError(
                f"{tile!r} is written by {writer.group.size} threads, in their own registers, and then read by "
                f"{user.group.size}; pass it through shared memory",
                writer.where,
                user.where,
            )
        if any(each is tile for each in user.outputs):
            writer = user


def _ask(instruction: Instruction, rule: Callable[[], Layouts]) -> Layouts:
    with blaming(instruction.where):
        return rule()


class _Solver:
    def __init__(self, instructions: list[Instruction]) -> None:
        self.instructions = instructions
        self.order = {instruction: (instruction.priority, at) for at, instruction in enumerate(instructions)}
        self.pending = sorted(self.order.values())

    def solve(self, tiles: list[RegisterTensor]) -> None:
        self._spread()
        for instruction in sorted(self.instructions, key=self.order.__getitem__):
            if instruction.priority < EARLY and any(tile.layout is None for tile in instruction.tiles):
                self._adopt(instruction, _ask(instruction, instruction.seed))
                self._spread()
        for size in sorted({tile.size for tile in tiles}, reverse=True):
            peers = [tile for tile in tiles if tile.size == size]
            for user in sorted({user for tile in peers for user in tile.users}, key=self.order.__getitem__):
                if any(tile.layout is None and tile.size == size for tile in user.tiles):
                    self._adopt(user, _ask(user, user.seed))
                    self._spread()
            for tile in peers:
                if tile.layout is None:
                    run = distribution.full_run(tile.dtype.nbits)
                    self._set(tile, distribution.spread(tile.shape, tile.threads, run=run))
                    self._spread()

    def _spread(self) -> None:
        while self.pending:
            instruction = self.instructions[heapq.heappop(self.pending)[1]]
            if any(tile.layout is None for tile in instruction.tiles):
                self._adopt(instruction, _ask(instruction, instruction.follow))

    def _adopt(self, instruction: Instruction, layouts: Layouts) -> None:
        for tile, layout in zip(instruction.tiles, layouts or (), strict=False):
            if tile.layout is None and layout is not None and tile.threads % distribution.period(layout) == 0:
                self._set(tile, layout)

    def _set(self, tile: RegisterTensor, layout: object) -> None:
        tile.layout = layout
        for user in tile.users:
            heapq.heappush(self.pending, self.order[user])


def _with_conversions(instruction: Statement) -> list[Statement]:
    if not isinstance(instruction, Instruction):
        return [instruction]
    wanted = _ask(instruction, instruction.follow)
    if wanted is None:
        return [instruction]
    before: list[Statement] = []
    after: list[Statement] = []
    layouts, stand_ins = iter(wanted), {}
    for operands, conversions in ((instruction.inputs, before), (instruction.outputs, after)):
        for at, tile in enumerate(operands):
            layout = next(layouts) if isinstance(tile, RegisterTensor) else None
            if layout is None or _same(layout, tile.layout):
                continue
            known = (tile, layout) in stand_ins
            if not known:
                stand_ins[tile, layout] = RegisterTensor(tile.dtype, tile.shape, layout)
            operands[at] = stand_in = stand_ins[tile, layout]
            if conversions is after or not known:
                conversion = Convert(tile, stand_in) if conversions is before else Convert(stand_in, tile)
                conversion.where, conversion.group = instruction.where, instruction.group
                conversion.facts = instruction.facts
                conversions.append(conversion)
    return [*before, instruction, *after]


def _same(a: distribution.RegisterLayout, b: distribution.RegisterLayout) -> bool:
    return a is b or (distribution.same_threads(a, b) and a.slot_digits == b.slot_digits)
