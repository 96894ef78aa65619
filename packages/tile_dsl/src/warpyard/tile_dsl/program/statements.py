"""The statements of a program: control flow, and the base class of every instruction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from .effects import EVERYTHING, Effect, Proxy
from .errors import Where
from .facts import Facts
from .scalar import Scalar, Var, variables
from .tensor import GlobalTensor, MemoryTensor, RegisterTensor, SharedTensor, Tensor


class Group(NamedTuple):
    """Threads `begin` to `begin + size` of the block. An `elected` group is whichever one lane the hardware picks."""

    begin: int
    size: int
    elected: bool = False

    @property
    def whole_warps(self) -> bool:
        return self.begin % 32 == 0 and self.size % 32 == 0

    @property
    def within_a_warp(self) -> bool:
        return self.begin // 32 == (self.begin + self.size - 1) // 32

    def is_apart_from(self, other: Group) -> bool:
        return self.begin + self.size <= other.begin or other.begin + other.size <= self.begin

    def covers(self, inner: Group) -> bool:
        return self.begin <= inner.begin and inner.begin + inner.size <= self.begin + self.size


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

    @property
    def defines(self) -> Sequence[Var]:
        """The variables that it gives a value."""
        return ()

    @property
    def uses(self) -> list[Var]:
        """The variables that it reads, leaving out what is nested in it."""
        defined = set(self.defines)
        return [var for value in self.scalars for var in variables(value) if var not in defined]

    @property
    def effects(self) -> list[Effect]:
        """What it reads, writes and orders, leaving out what is nested in it."""
        read = [Effect("reads", "registers", var) for var in dict.fromkeys(self.uses)]
        return read + [Effect("writes", "registers", var) for var in self.defines]

    @property
    def instructions(self) -> list[Instruction]:
        """Itself if it is one, and those nested in it."""
        return [each for each in walk([self]) if isinstance(each, Instruction)]


@dataclass(eq=False)
class Assign(Statement):
    var: Var
    value: Scalar
    declares: bool = False

    @property
    def defines(self) -> Sequence[Var]:
        return (self.var,)

    @property
    def uses(self) -> list[Var]:
        return variables(self.value)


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
    stages: int | str | None = None
    """How far its loads should run ahead, or "auto"."""
    may_overflow: bool = False
    """Whether a whole step past the end could leave the type of `var`."""

    @property
    def bodies(self) -> Sequence[list[Statement]]:
        return (self.body,)

    @property
    def span(self) -> tuple[Scalar, ...]:
        """The start, the stop and the step; nothing for a `while`."""
        return () if self.var is None else self.var.span or ()

    @property
    def defines(self) -> Sequence[Var]:
        return () if self.var is None else (self.var,)

    @property
    def uses(self) -> list[Var]:
        return [var for bound in self.span for var in variables(bound)]


@dataclass(eq=False)
class Jump(Statement):
    keyword: str

    @property
    def effects(self) -> list[Effect]:
        return list(EVERYTHING)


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
    exactly the layouts that `follow` asked for. Its `effects` follow from those lists, `proxy` and `also`.
    """

    priority = 50
    """Lower goes first. Below 20, `seed` is asked before any tile takes a default."""
    uniform = False
    """Whether every thread does the same whatever the layout, so that it does not matter which group runs this."""
    has_result = True
    """False if the output tiles cannot be read straight afterwards, so that `debug_block` must not print them."""
    repeatable: ClassVar[bool] = True
    """False if a copy of it, run by other threads, would give another result."""
    proxy: ClassVar[Proxy] = "generic"
    """How it reaches its operands."""
    is_scripted = True
    """False if a pass added it."""
    facts: Facts

    def __init__(self, inputs: Sequence[Any] = (), outputs: Sequence[Any] = ()) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)

    @property
    def tiles(self) -> list[RegisterTensor]:
        return [tensor for tensor in self.inputs + self.outputs if isinstance(tensor, RegisterTensor)]

    @property
    def uses(self) -> list[Var]:
        views = [tensor for tensor in self.inputs + self.outputs if isinstance(tensor, MemoryTensor)]
        parts = [part for view in views for part in (*view.offsets, *view.shape) if isinstance(part, Scalar)]
        roots = [var for view in views if isinstance(view, GlobalTensor) for var in view.root.variables]
        return super().uses + [var for part in parts for var in variables(part)] + roots

    @property
    def also(self) -> Sequence[Effect]:
        """Its effects on anything but its operands, such as what it orders."""
        return ()

    @property
    def effects(self) -> list[Effect]:
        def accesses(kind: Any, tensors: Sequence[Tensor]) -> list[Effect]:
            return [Effect(kind, tensor.space, tensor, self.proxy) for tensor in tensors]

        return [*super().effects, *accesses("reads", self.inputs), *accesses("writes", self.outputs), *self.also]

    def creates(self, tensor: Tensor) -> bool:
        """Whether this is where the shared `tensor` begins to exist."""
        return False

    def scratch_bytes(self) -> int:
        """The shared memory through which `emit` passes data between threads. Asked when all layouts are known."""
        return 0

    def synchronises(self) -> bool:
        """Whether `emit` needs a barrier for its group, even with no scratch memory."""
        return False

    def request(self, program: Any) -> None:
        """Adds to the `Program` the parameters, guards and launch flags that `emit` relies on."""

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

    def emit(self, out: Any) -> None:
        """Prints the instruction with a `codegen.Emitter`."""
        raise NotImplementedError


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from walk(inner)
