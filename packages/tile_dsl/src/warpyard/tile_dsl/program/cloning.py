"""Copies of statements, with variables and tiles of their own."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from ..layout import GlobalLayout, global_strides
from .builder import Program
from .scalar import Scalar, Var, substitute
from .statements import Assign, Loop, Statement
from .tensor import GlobalTensor, MemoryTensor, RegisterTensor

S = TypeVar("S", bound=Statement)


class Cloner:
    """A variable that a copied statement declares is new in the copy, and so is each of `tiles`. All else is shared.

    One cloner remembers its replacements, so that statements copied one after another still fit together.
    """

    def __init__(self, program: Program, tiles: Collection[RegisterTensor] = ()) -> None:
        self.program, self.private = program, set(tiles)
        self.scalars: dict[Scalar, Scalar] = {}
        self._tiles: dict[RegisterTensor, RegisterTensor] = {}
        self._roots: dict[tuple[int, ...], GlobalTensor] = {}

    def replace(self, old: Var | RegisterTensor, new: Any) -> None:
        """The copies that follow use `new` wherever the original has `old`."""
        if isinstance(old, RegisterTensor):
            self._tiles[old] = new
        else:
            self.scalars[old] = new

    def body(self, statements: Iterable[Statement]) -> list[Statement]:
        return [self.statement(each) for each in statements]

    def statement(self, original: S) -> S:
        if isinstance(original, Assign):
            return self._assignment(original)  # type: ignore[return-value]
        for var in original.defines:
            self._renew(var)
        made = copy.copy(original)
        vars(made).update({name: self.value(field) for name, field in vars(original).items()})
        return made

    def header(self, original: S) -> S:
        """A copy of a loop, a branch or a thread group with nothing in it."""
        hollow = copy.copy(original)
        emptied = [name for name, field in vars(original).items() if any(field is body for body in original.bodies)]
        vars(hollow).update({name: [] for name in emptied})
        return self.statement(hollow)

    def value(self, field: Any) -> Any:
        if isinstance(field, Scalar):
            return substitute(field, self.scalars)
        if isinstance(field, Statement):
            return self.statement(field)
        if isinstance(field, RegisterTensor):
            return self._tile(field)
        if isinstance(field, MemoryTensor):
            return self._view(field)
        return type(field)(map(self.value, field)) if type(field) in (list, tuple) else field

    def _renew(self, var: Var) -> Var:
        made = Var(var.name, var.dtype, fact=var.fact)
        made.span = self.value(var.span)
        self.program.variables.append(made)
        self.scalars[var] = made
        return made

    def _assignment(self, original: Assign) -> Assign:
        made = copy.copy(original)
        made.value = self.value(original.value)
        made.var = self._renew(original.var) if original.declares else self.value(original.var)
        made.var.values.append(made.value)
        return made

    def _tile(self, tile: RegisterTensor) -> RegisterTensor:
        if tile in self.private and tile not in self._tiles:
            made = self._tiles[tile] = copy.copy(tile)
            made.storage, made.users = self._tile(tile.storage), []
        return self._tiles.get(tile, tile)

    def _view(self, view: MemoryTensor) -> MemoryTensor:
        root = self._root(view.root) if isinstance(view, GlobalTensor) else view.root
        if view is view.root:
            return root
        made = copy.copy(view)
        made.root, made.offsets, made.shape = root, self.value(view.offsets), self.value(view.shape)
        return made

    def _root(self, root: GlobalTensor) -> GlobalTensor:
        replaced: dict[Scalar, Scalar] = {var: self.scalars[var] for var in root.variables if var in self.scalars}
        if not replaced:
            return root
        key = (id(root), *map(id, replaced.values()))
        if key not in self._roots:
            old = root.root_layout
            if old.strides is not None:
                layout = global_strides(self.value(old.shape), self.value(old.strides))
            else:
                offset = old.f_offset
                layout = GlobalLayout(
                    self.value(old.shape), self.value(old.size), lambda at: substitute(offset(at), replaced)
                )
            self._roots[key] = GlobalTensor(root.dtype, self.value(root.pointer), layout)
            self._roots[key].name = root.name
        return self._roots[key]


def local_tiles(program: Program, loop: Loop) -> set[RegisterTensor]:
    """The tiles that are first used within the loop, and so live no longer than one turn of it."""
    inside = set(loop.instructions)
    first = {tile: each for each in reversed(program.instructions) for tile in each.tiles}
    return {tile for tile, each in first.items() if each in inside}
