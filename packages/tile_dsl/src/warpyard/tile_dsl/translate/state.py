"""What one translation of a kernel knows, beyond the program that it builds."""

from __future__ import annotations

import inspect
from collections import Counter
from typing import Any, Literal, NamedTuple

from ..instructions.elementwise import assign, cast
from ..program import Builder, Instruction, Program, RegisterTensor, ScriptError, Where, current
from ..program.statements import Statement
from .census import Census, Container, Slot, is_fixed
from .forms import Form, Lost

MAX_STEPS = 60_000
CALL_STEPS = 4
"""A call of a helper takes about as long to translate as this many turns of a loop."""
REGION_STEPS = 6
"""And a run-time branch or loop as long as this many."""
RECURSION_STEPS = 14
"""So that a helper can call itself about as often as a loop can be unrolled."""

Place = tuple[Where | None, int]
"""A loop, a branch or a group: its line, and how often that line was translated before."""
Hints = dict[Place, dict[Slot, Form | Lost]]
"""The slots that need storage of their own before a construct begins."""


class TooLongError(ScriptError):
    """Unrolling has gone past a limit, whatever is known of the arguments."""


class Copy(NamedTuple):
    """A copy between tiles, where Python would only have made a name refer to another tile."""

    purpose: Literal["enters", "carries", "hands back", "assigns"]
    name: str


class Exit(NamedTuple):
    """A `return` in a helper that ends the whole kernel."""

    where: Where | None
    looping: bool
    """Whether the helper was called in a loop."""
    skipped: list[tuple[list[Statement], int]]
    """Each body around the call, and where it goes on afterwards."""


class Translation(Builder):
    def __init__(self, program: Program, hints: Hints, checking: bool) -> None:
        super().__init__(program)
        self.hints, self.checking = hints, checking
        self.outdated = False
        """Whether a hint was added, so that the kernel must be translated again."""
        self.stack: list[Any] = []
        """The names of every running function, and the operands that they have yet to use."""
        self.outside: dict[int, tuple[str, Any]] = {}
        """The globals and class attributes that were read. They outlive the translation."""
        self.regions: list[Any] = []
        self.places: Counter[Where | None] = Counter()
        self.assigned_at: dict[tuple[int, Any], Where | None] = {}
        self.lost: dict[int, tuple[Any, Lost]] = {}
        """Lists and dicts whose length depends on the path taken."""
        self.entangled: list[tuple[Container, Where | None]] = []
        """Lists that may or may not be one and the same, and so must not change."""
        self.copies: dict[Instruction, Copy] = {}
        self.successors: list[tuple[RegisterTensor, RegisterTensor]] = []
        """Tiles that one name held in turn. An annotation of one holds for the other."""
        self.running: list[Any] = []
        """The helpers that are being inlined."""
        self.exits: list[Exit] = []
        self.steps = 0

    def step(self, count: int = 1) -> None:
        self.steps += count
        if self.steps > MAX_STEPS:
            raise TooLongError(
                f"the kernel unrolls to more than {MAX_STEPS} turns of loops and comprehensions, "
                f"{MAX_STEPS // REGION_STEPS} run-time branches, "
                f"{MAX_STEPS // CALL_STEPS} calls of helpers, or {MAX_STEPS // RECURSION_STEPS} recursive ones; "
                "use range for long loops"
            )

    def census(self) -> Census:
        return Census([*self.outside.values(), *((f"{at}|", value) for at, value in enumerate(self.stack))])

    def from_outside(self, name: str, value: Any) -> Any:
        if id(value) not in self.outside and not is_fixed(type(value)) and not callable(value):
            self.outside[id(value)] = f"|{name}", value
            for each in self.regions:
                each.fixed.append(Census([self.outside[id(value)]]))
        return value

    def check_plain_arguments(self, callee: Any, arguments: list[Any]) -> None:
        """Python code would not notice a lost list within the lists that it is given, nor the loop around it."""
        within = [each for each in self.regions if each.construct != "thread group"] if callee is next else []
        if within and arguments and within[-1].census.holders[id(arguments[0])]:
            raise ScriptError(
                f"an iterator exists only at compile time, so it cannot advance in a {within[-1].construct}"
            )
        if self.lost and not inspect.ismethod(callee):
            for container in Census(("", each) for each in arguments).containers.values():
                self.usable(container.live)

    def is_outer(self, container: Any) -> bool:
        """Whether the list or dict was there before the innermost loop, run-time branch or group."""
        return bool(self.regions) and id(container) in self.regions[-1].census.containers

    def usable(self, value: Any) -> Any:
        lost = value if isinstance(value, Lost) else self.lost.get(id(value), (None, None))[1]
        if lost is not None:
            raise ScriptError(lost.reason, *dict.fromkeys([lost.where, self.where]))
        return value

    def copy(self, target: RegisterTensor, value: Any, why: Copy) -> RegisterTensor:
        if value is not target:
            assign(target, value)
            written = self.scope.body[-1]
            assert isinstance(written, Instruction)
            self.copies[written] = why
        return target

    def is_shared(self, tile: RegisterTensor) -> bool:
        """Whether anything holds the value of the running assignment, besides that assignment."""
        return bool(tile.name) and self.census().holders[id(tile.owner)] > 1

    def copy_of(self, tile: RegisterTensor, name: str, dtype: Any = None) -> RegisterTensor:
        """A `dtype` counts only if it is wider than the tile's, as that of the tile times a number may be."""
        made = RegisterTensor(tile.dtype, tile.shape)
        made.name = tile.name
        if dtype is not None and dtype != tile.dtype and _widens(tile.dtype, dtype):
            made.dtype, made.former = dtype, tile.former or tile.dtype
            return self.copy(made, cast(tile, dtype), Copy("enters", name))
        self.successors.append((tile, made))
        return self.copy(made, tile, Copy("enters", name))


def _widens(own: Any, other: Any) -> bool:
    return (other.is_float(), other.nbits) > (own.is_float(), own.nbits)


def translation() -> Translation:
    builder = current()
    if not isinstance(builder, Translation):
        raise ScriptError("a helper can be called only while a script is being translated")
    return builder
