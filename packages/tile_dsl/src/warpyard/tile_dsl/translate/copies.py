"""The copies that stand in for Python's references to tiles: which are needed, and whether anyone can tell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..instructions.elementwise import Declare, Map
from ..instructions.layouts import View
from ..program import Instruction, RegisterTensor, ScriptError
from ..program.rewriting import rewrite
from ..program.statements import Statement
from .flow import Facts, backwards, forwards
from .state import Translation


def _owners(tensors: Iterable[Any]) -> list[RegisterTensor]:
    return [tensor.owner for tensor in tensors if isinstance(tensor, RegisterTensor)]


def accesses(instruction: Instruction) -> tuple[list[RegisterTensor], list[RegisterTensor]]:
    """The registers that it reads, and those that it writes."""
    if isinstance(instruction, View) and len(instruction.inputs) == 1:
        return [], []
    return _owners(instruction.inputs), _owners(instruction.outputs)


def first_users(instructions: Sequence[Instruction]) -> dict[RegisterTensor, Instruction]:
    """In the order in which the tiles are made."""
    first: dict[RegisterTensor, Instruction] = {}
    for instruction in instructions:
        for tile in _owners(instruction.tiles):
            first.setdefault(tile, instruction)
    return first


class _Copies:
    def __init__(self, state: Translation) -> None:
        self.program, self.instructions = state.program, state.program.instructions
        self.copies = {each: state.copies[each] for each in self.instructions if each in state.copies}
        self.tiles = {tile for each in self.copies for tile in _owners(each.tiles)}
        self.first = first_users(self.instructions)
        self.live: dict[Instruction, Facts] = {}
        """The tiles that may be read after each instruction, before they are written."""
        backwards(self.program.body, self._read_later)

    def _read_later(self, instruction: Instruction, live: Facts) -> Facts:
        self.live[instruction] = live
        if self.is_dead(instruction):
            return live
        read, written = accesses(instruction)
        return live.difference(written) | self.tiles.intersection(read)

    def is_dead(self, instruction: Instruction) -> bool:
        return instruction in self.copies and instruction.outputs[0].owner not in self.live[instruction]

    def _maybe_same(self, instruction: Instruction, pairs: Facts) -> Facts:
        """`pairs` has (a, b, copy) both ways round, where Python may have one tile for the two."""
        read, written = accesses(instruction)
        why = self.copies.get(instruction)
        if why is not None and why.purpose == "hands back":
            return pairs
        for tile in self.tiles.intersection(written):
            if why is None and self.first[tile] is not instruction:
                self._changes_one([c for a, b, c in pairs if a is tile and b in self.live[instruction]], instruction)
                continue
            pairs = frozenset(pair for pair in pairs if pair[0] is not tile and pair[1] is not tile)
            if why is not None:
                others = {b for a, b, _ in pairs if a in set(read)}.union(read) - {tile}
                pairs = pairs.union(*(((tile, b, instruction), (b, tile, instruction)) for b in others))
        live = self.live[instruction]
        return frozenset(pair for pair in pairs if pair[0] in live and pair[1] in live)

    def _changes_one(self, copies: list[Instruction], change: Instruction) -> None:
        """`change` would reach another name too in Python, if it were not for `copies`."""
        kept = [each for each in copies if self.copies[each].purpose != "enters"]
        if kept:
            self.program.warn(
                "this changes a tile in place, and in Python another name could see that, through an earlier "
                "assignment. Here that assignment made a copy. Write it as `a = b.copy()` to mean that, "
                "or assign the changed tile again",
                change.where,
            )
        elif copies:
            raise ScriptError(
                f"this changes a tile in place, but whether {self.copies[copies[0]].name} refers to the same tile "
                "as another name depends on run-time values; assign a .copy(), or write `x = x + y` for `x += y`",
                *dict.fromkeys([change.where, copies[0].where]),
            )

    def check(self) -> None:
        forwards(self.program.body, self._maybe_same)
        for each, (purpose, name) in self.copies.items():
            if purpose == "hands back" and not self.is_dead(each):
                self.program.warn(
                    f"assigning to the parameter {name} also changes the caller's tile, which is read again; in Python "
                    f"it would not. Write `self.assign({name}, ...)` to change it, or use a new name to leave it",
                    each.where,
                )

    def _rivals(self) -> dict[RegisterTensor, set[RegisterTensor]]:
        """The tiles that cannot share registers with each tile."""
        rivals = defaultdict(set)
        for each in self.instructions:
            read, written = accesses(each)
            for tile in () if self.is_dead(each) else self.tiles.intersection(written):
                others = self.live[each].difference(read) if each in self.copies else self.live[each]
                for other in others.union(() if isinstance(each, Map) else read) - {tile}:
                    rivals[tile].add(other)
                    rivals[other].add(tile)
        return rivals

    def mergers(self) -> dict[RegisterTensor, RegisterTensor]:
        """Tiles that can be one. That matters where `wgmma` may still be writing, and where groups differ."""
        in_flight = {tile for each in self.instructions if each.proxy == "async" for tile in _owners(each.outputs)}
        viewed = {tile.owner for each in self.instructions for tile in each.tiles if tile.storage is not tile}
        order, rivals = {tile: at for at, tile in enumerate(self.first)}, self._rivals()
        into: dict[RegisterTensor, RegisterTensor] = {}

        def final(tile: RegisterTensor) -> RegisterTensor:
            while tile in into:
                tile = into[tile]
            return tile

        for each, why in self.copies.items():
            if self.is_dead(each) or not each.inputs or viewed.intersection(_owners(each.tiles)):
                continue
            kept, gone = sorted(map(final, each.tiles), key=order.__getitem__)
            wanted = why.purpose != "carries" or in_flight.intersection([final(each.inputs[0])])
            agree = type(kept) is type(gone) and (not kept.layout or not gone.layout or kept.layout == gone.layout)
            if wanted and agree and kept is not gone and gone not in set(map(final, rivals[kept])):
                into[gone] = kept
                rivals[kept] |= rivals[gone]
                kept.layout, kept.pinned_at = kept.layout or gone.layout, kept.pinned_at or gone.pinned_at
                in_flight |= {kept} if gone in in_flight else set()
        return {tile: final(tile) for tile in into}

    def apply(self, into: dict[RegisterTensor, RegisterTensor]) -> None:
        def renamed(field: Any) -> Any:
            if type(field) in (list, tuple):
                return type(field)(map(renamed, field))
            return into.get(field, field) if isinstance(field, RegisterTensor) else field

        def replace(statement: Statement) -> list[Statement]:
            if not isinstance(statement, Instruction):
                return [statement]
            if self.is_dead(statement):
                tile = statement.outputs[0]
                if self.first.get(tile) is not statement or tile in into:
                    return []
                declare = Declare([], [tile])
                declare.where, declare.group = statement.where, statement.group
                return [declare]
            if into:
                vars(statement).update({name: renamed(field) for name, field in vars(statement).items()})
            same = statement in self.copies and any(tile is statement.outputs[0] for tile in statement.inputs)
            return [] if same else [statement]

        rewrite(self.program.body, replace)


def _share_annotations(successors: Sequence[tuple[RegisterTensor, RegisterTensor]]) -> None:
    """An annotation holds for the tiles that its name referred to before and after, unless they have their own."""
    for earlier, later in [*map(reversed, reversed(successors)), *successors]:
        if earlier.pinned_at is not None and later.layout is None:
            later.layout, later.pinned_at = earlier.layout, earlier.pinned_at


def settle_copies(state: Translation) -> None:
    _share_annotations(state.successors)
    if state.copies:
        copies = _Copies(state)
        copies.check()
        copies.apply(copies.mergers())
