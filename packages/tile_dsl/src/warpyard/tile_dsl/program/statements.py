"""The statements of a program: control flow, and the base class of every instruction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from .errors import Where
from .scalar import Scalar, Var
from .tensor import MemoryTensor, RegisterTensor, SharedTensor

if TYPE_CHECKING:
    from ..codegen import Emitter
    from .facts import Facts


class Group(NamedTuple):
    """Threads `begin` to `begin + size` of the block. An `elected` group is whichever one lane the hardware picks."""

    begin: int
    size: int
    elected: bool = False

    @property
    def whole_warps(self) -> bool:
        return self.begin % 32 == 0 and self.size % 32 == 0

    def is_apart_from(self, other: Group) -> bool:
        return self.begin + self.size <= other.begin or other.begin + other.size <= self.begin


class Statement:
    where: Where | None = None
    group: Group = Group(0, 0)
    """The threads that reach this statement."""

    @property
    def bodies(self) -> Sequence[list[Statement]]:
        return ()

    @property
    def scalars(self) -> list[Scalar]:
        """Those among its fields, and the offsets of the views that it uses."""
        values = [x for value in vars(self).values() for x in (value if isinstance(value, list | tuple) else [value])]
        offsets = [offset for value in values if isinstance(value, MemoryTensor) for offset in value.offsets]
        return [value for value in values + offsets if isinstance(value, Scalar)]


@dataclass(eq=False)
class Assign(Statement):
    var: Var
    value: Scalar
    declares: bool = False


@dataclass(eq=False)
class If(Statement):
    condition: Scalar
    then: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)

    @property
    def bodies(self) -> Sequence[list[Statement]]:
        return self.then, self.otherwise


@dataclass(eq=False)
class Loop(Statement):
    """Runs `var` over its span; with no `var`, runs until a `break`."""

    var: Var | None = None
    unroll: int | str | None = None
    body: list[Statement] = field(default_factory=list)

    @property
    def bodies(self) -> Sequence[list[Statement]]:
        return (self.body,)


@dataclass(eq=False)
class Jump(Statement):
    keyword: str


@dataclass(eq=False)
class InGroup(Statement):
    inner: Group
    body: list[Statement] = field(default_factory=list)

    @property
    def bodies(self) -> Sequence[list[Statement]]:
        return (self.body,)


Layouts = Sequence[Any] | None
"""One register layout for each of an instruction's `tiles`; `None` where any will do."""


class Instruction(Statement):
    """One operation, with its rule for every later stage.

    `inputs` are the tensors read and `outputs` those written; one that is updated stands in both. Inference may put
    another tile in either list when it inserts a conversion, so `emit` must take its tiles from there. It then finds
    exactly the layouts that `follow` asked for.
    """

    priority = 50
    """Lower goes first. Below 20, `seed` is asked before any tile takes a default."""
    uniform = False
    """Whether every thread does the same whatever the layout, so that it does not matter which group runs this."""
    has_result = True
    """False if the output tiles cannot be read straight afterwards, so that `debug_block` must not print them."""
    proxy: str | None = "generic"
    """How it reaches its shared tensors: "generic", "deferred" (`cp.async`), "async" or not at all; or "fence"."""
    facts: Facts

    def __init__(self, inputs: Sequence[Any] = (), outputs: Sequence[Any] = ()) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)

    @property
    def tiles(self) -> list[RegisterTensor]:
        return [tensor for tensor in self.inputs + self.outputs if isinstance(tensor, RegisterTensor)]

    def follow(self) -> Layouts:
        """The layouts that those known so far imply, if any. Asked again when all are known."""
        return None

    def seed(self) -> Layouts:
        """The layouts to start from when nothing implies any."""
        return None

    def shared_candidates(self, tensor: SharedTensor) -> Sequence[Any]:
        """Layouts worth trying for `tensor.root`, beyond the row-major and swizzled ones."""
        return ()

    def shared_cost(self, tensor: SharedTensor) -> float:
        """Roughly the cycles that this takes with the `root_layout` being tried; infinite if it cannot work."""
        return 0

    def emit(self, out: Emitter) -> None:
        raise NotImplementedError


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from walk(inner)
