"""The program of one schedule, and the builder that instructions are added to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from warpyard.core import Expr, Guard, Param, Target

from ..dtypes import int32
from .errors import ScriptError, Where
from .facts import Facts
from .scalar import Const, Fact, Scalar, Var, cast, variables, wrap
from .statements import Assign, Group, Instruction, Statement, walk
from .tensor import Dim3, RegisterTensor, SharedTensor, Tensor

S = TypeVar("S", bound=Statement)

MAX_STATEMENTS = 50_000
MAX_NESTING = 60
_GRID_LIMITS = (2**31 - 1, 65535, 65535)


def _axes(name: str, least: int) -> Dim3:
    axes = zip("xyz", _GRID_LIMITS, strict=True)
    return Dim3(*(Var(f"{name}.{axis}", int32, fact=Fact(1, least, most - 1 + least)) for axis, most in axes))


class Scratch(NamedTuple):
    """Shared memory for one instruction's exchanges. Unless it is `private`, the whole group takes turns with it."""

    start: int
    nbytes: int
    private: bool


class GroupBarrier(NamedTuple):
    """One of the hardware's barriers, or else the place in shared memory of a counter."""

    number: int | None
    counter: int = 0


class Doubt(NamedTuple):
    """A warning that is due only if the integer `value` lies outside `dtype`."""

    value: Scalar
    dtype: Any
    warning: str
    where: Where | None


@dataclass(eq=False)
class Program:
    name: str
    target: Target
    where: Where | None = None
    body: list[Statement] = field(default_factory=list)
    arguments: dict[Var, str] = field(default_factory=dict)
    """The run-time parameters, each with its name in the signature."""
    computed: dict[Var, Expr] = field(default_factory=dict)
    """Further parameters, which the launcher works out."""
    variables: list[Var] = field(default_factory=list)
    block_index: Dim3 = field(default_factory=lambda: _axes("blockIdx", 0))
    grid_size: Dim3 = field(default_factory=lambda: _axes("gridDim", 1))
    warps: int | None = None
    blocks: tuple[Scalar, ...] | None = None
    blocks_at: Where | None = None
    cluster: tuple[int, ...] = (1, 1, 1)
    attributes: dict[str, Any] = field(default_factory=dict)
    """The optional members of `self.attrs` that were assigned."""
    guards: list[Guard] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[tuple[str, Where | None]] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    """After translation, those that the facts leave open."""
    written: list[Scalar] = field(default_factory=list)
    """Pointers that are written through other than by an instruction's global output."""
    strided: list[Scalar] = field(default_factory=list)
    """Pointers that are viewed with explicit strides."""
    unseen: list[Scalar] = field(default_factory=list)
    """Pointers within reach of code that this schedule skips, and that another may run."""
    definitions: dict[tuple[str, str], str] = field(default_factory=dict)
    """Device functions that scalars call: (result type, parameters and body) -> name."""
    wide: bool = False
    """Whether int32 sums and products that end in a global address or bound are redone in 64 bits."""
    shared_bytes: int = 0
    auto_stages: int | None = None
    """The most that `stages="auto"` may give a loop; once the loops are pipelined, the most that it did."""
    consumers: Group | None = None
    """The script's own threads, if the block has been given a producer warp besides."""
    debug_block: tuple[int, ...] | None = None
    facts: Facts = field(default_factory=Facts)
    parameters: dict[Var, Param] = field(default_factory=dict)
    """Those that instructions asked for: tensor maps, workspaces and values that the launcher works out."""
    flags: set[str] = field(default_factory=set)
    """Launch flags: `dependent`, `cooperative`."""
    scratch: dict[Instruction, Scratch] = field(default_factory=dict)
    group_barriers: dict[Group, GroupBarrier] = field(default_factory=dict)

    @property
    def block_group(self) -> Group:
        assert self.warps is not None
        return Group(0, 32 * self.warps)

    @property
    def shared_limit(self) -> int:
        return self.target.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]

    def reserve(self, nbytes: int, alignment: int) -> int:
        """The start of shared memory that nothing else ever uses."""
        start = -(-self.shared_bytes // alignment) * alignment
        self.shared_bytes = start + nbytes
        return start

    def note(self, text: str, where: Where | None) -> None:
        """Tells the user, through `warpyard inspect`, of something done on their behalf."""
        note = f"{where.file}:{where.line}: {text}" if where else text
        if note not in self.notes:
            self.notes.append(note)

    def warn(self, text: str, where: Where | None) -> None:
        """A note that also becomes a `ScriptWarning` when the program is built."""
        if (text, where) not in self.warnings:
            self.warnings.append((text, where))
            self.note(text, where)

    @property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in walk(self.body) if isinstance(statement, Instruction)]


@dataclass(eq=False)
class Scope:
    """A body that runs conditionally, repeatedly or in fewer threads."""

    body: list[Statement]
    group: Group | None
    open: bool = True


_CURRENT: ContextVar[Builder | None] = ContextVar("builder", default=None)


class Builder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.where = program.where
        self.scopes = [Scope(program.body, None)]
        self.polling = False
        """Whether this is inside a `while`, where a read of memory may be waiting for another thread's write."""
        self.truncates = False
        """Whether a float32 tile with a `former` type went back to integers, which may have had more digits."""
        self.exact = False
        """Whether an integer tile and a float are therefore computed in float64, as in NumPy."""
        self._count = 0

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = _CURRENT.set(self)
        try:
            yield self
        finally:
            _CURRENT.reset(token)

    @property
    def target(self) -> Target:
        return self.program.target

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def group(self) -> Group:
        if self.scope.group is not None:
            return self.scope.group
        if self.program.warps is None:
            raise ScriptError("assign self.attrs.warps before this line, which depends on the number of threads")
        return Group(0, 32 * self.program.warps)

    @contextmanager
    def nested(self, body: list[Statement], group: Group | None = None) -> Iterator[None]:
        if len(self.scopes) > MAX_NESTING:
            raise ScriptError(f"loops, branches and thread groups are nested more than {MAX_NESTING} deep")
        self.scopes.append(Scope(body, group or self.scope.group))
        try:
            yield
        finally:
            self.scopes.pop().open = False

    def add(self, statement: S) -> S:
        self._count += 1
        if self._count > MAX_STATEMENTS:
            raise ScriptError(f"the kernel unrolls to more than {MAX_STATEMENTS} statements; use range for long loops")
        statement.where = self.where
        if self.scope.group is not None:
            statement.group = self.scope.group
        if isinstance(statement, Instruction):
            _inherit(statement)
        self.check(statement)
        self.scope.body.append(statement)
        return statement

    def check(self, statement: Statement) -> None:
        if isinstance(statement, Instruction):
            for tensor in statement.inputs + statement.outputs:
                self._check_alive(tensor)
        for var in (var for value in statement.scalars for var in variables(value)):
            if var.scope is not None and not var.scope.open:
                raise ScriptError(f"{var.name or 'a scalar'} is used after the block that made it; assign it before")

    def _check_alive(self, tensor: Tensor) -> None:
        if isinstance(tensor, RegisterTensor):
            tensor.scope = tensor.scope or self.scope
            if not tensor.scope.open:
                raise ScriptError(f"{tensor!r} is used after the block that made it; create it before that block")
        elif isinstance(tensor, SharedTensor) and tensor.root.freed_in is not None and tensor.root.freed_in.open:
            raise ScriptError(f"{tensor.root!r} is used after it was freed", tensor.root.freed_at, self.where)

    def variable(self, name: str, dtype: Any, value: Scalar | None = None) -> Var:
        var = Var(name, dtype, value)
        var.scope = self.scope
        self.program.variables.append(var)
        return var

    def declare(self, name: str, value: Any, dtype: Any = None) -> Var:
        scalar = wrap(value) if dtype is None else cast(value, dtype)
        var = self.variable(name, scalar.dtype, scalar)
        self.add(Assign(var, scalar, declares=True))
        return var

    def assign(self, var: Var, value: Any) -> None:
        var.values.append(cast(value, var.dtype))
        self.add(Assign(var, var.values[-1]))

    def doubt(self, value: Scalar, dtype: Any, warning: str) -> None:
        """The warning is given unless the facts, or a launch's arguments, show that the integer `value` fits."""
        self.program.doubts.append(Doubt(value, dtype, warning, self.where))

    def snapshot(self, value: Any) -> Any:
        """`value` as it is now, whatever is later assigned to the variables in it."""
        if not isinstance(value, Scalar) or isinstance(value, Const):
            return value
        if isinstance(value, Var) and not (value.name and value.values):  # Nothing can assign to it.
            return value
        return self.declare("", value)


def _inherit(instruction: Instruction) -> None:
    """A new tile has the history of those of its type that it is made from."""
    for tile in instruction.outputs:
        if isinstance(tile, RegisterTensor) and tile.scope is None:
            alike = [x for x in instruction.inputs if isinstance(x, RegisterTensor) and x.dtype == tile.dtype]
            tile.former = tile.former or next((x.former for x in alike if x.former), None)
            tile.wrapped_at = tile.wrapped_at or next((x.wrapped_at for x in alike if x.wrapped_at), None)


def building() -> bool:
    return _CURRENT.get() is not None


def current() -> Builder:
    builder = _CURRENT.get()
    if builder is None:
        raise ScriptError("instructions work only in a script's __call__ and the helpers that it calls")
    return builder


def add(statement: S) -> S:
    return current().add(statement)
