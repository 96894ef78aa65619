"""Launch directives: the language of `#pragma kernel`, read into a tuning space and expressions.

    tune(threads = 128, 256) problem_size(n) block_size(threads) buffers(x[n], y[n])

Nothing here knows the language of the kernel: its frontend finds the lines and names the parameters.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import expr
from .directive_syntax import DirectiveError, Line, Parser, Token
from .errors import ExpressionError, SpaceError
from .expr import Expr, Scope
from .operators import Value
from .recipe import ONE, Dim3, dim3
from .space import Space
from .targets import DEVICE_ATTRIBUTES

__all__ = ["DirectiveError", "Directives", "Line", "as_text", "default_block", "default_grid", "parse_directives"]

_LITERALS = {"null": None, "true": True, "false": False}
_ALIASES = {
    "buffer": "buffers",
    "problem_dim": "problem_size",
    "block_dim": "block_size",
    "grid_dim": "grid_size",
    "grid_divisors": "grid_divisor",
    "restrictions": "restriction",
    "cluster_dim": "cluster_size",
}
_SIZES = {"problem_size": "problem_size", "block_size": "block", "grid_size": "grid", "cluster_size": "cluster"}
_DIRECTIVES = ("tune", "set", "buffers", "tuning_key", "restriction", "grid_divisor", "shared_memory", *_SIZES)


@dataclass(frozen=True)
class Directives:
    """What one kernel's directives say. `None` stands for a directive that was not given."""

    space: Space = field(default_factory=Space)
    conditions: tuple[Expr, ...] = ()
    """The restrictions that use arguments. A space cannot hold them, so they are guards of each variant."""
    names: Mapping[str, Expr] = field(default_factory=dict)
    """What `set` defined."""
    buffers: Mapping[str, Expr] = field(default_factory=dict)
    """Lengths in elements, by parameter."""
    tuning_key: str | None = None
    problem_size: Dim3 | None = None
    block: Dim3 | None = None
    grid: Dim3 | None = None
    cluster: Dim3 | None = None
    shared: Expr | None = None

    def launch_block(self) -> Dim3 | None:
        """The block size, or `None` if it is left to the caller."""
        block = self.block or default_block(self.space)
        return dim3(1) if block is None and (self.problem_size or self.grid) else block

    def launch_grid(self) -> Dim3 | None:
        """The grid, or `None` if it is left to the caller."""
        return self.grid or default_grid(self.space, self.launch_block(), self.problem_size is not None)


def as_text(value: Value) -> str:
    """A value as it appears in tuning keys, macros and compiler flags."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:f}" if isinstance(value, float) else str(value)


def _by_convention(space: Space, stems: Sequence[str], axis: int) -> Expr | None:
    """The tunable called STEM_x, STEM_y or STEM_z, in any case. The x axis may go without its suffix."""
    tunables = {name.lower(): name for name in reversed(space.names)}
    wanted = [f"{stem}_{'xyz'[axis]}" for stem in stems] + ([] if axis else list(stems))
    return next((space[tunables[name]] for name in wanted if name in tunables), None)


def default_block(space: Space) -> Dim3 | None:
    """The block size that tunables such as `block_size_x` imply, if there are any."""
    axes = [_by_convention(space, ("block_size", "block_dim"), axis) for axis in range(3)]
    return None if all(axis is None for axis in axes) else dim3([ONE if axis is None else axis for axis in axes])


def default_grid(space: Space, block: Dim3 | None, has_problem_size: bool) -> Dim3 | None:
    """Per axis a tunable such as `grid_size_x`, or else the problem size over `grid_div_x` or over the block size."""
    given = [_by_convention(space, ("grid_size", "grid_dim", "grid")[: 3 if axis else 2], axis) for axis in range(3)]
    if not has_problem_size:
        return None if all(size is None for size in given) else dim3([ONE if size is None else size for size in given])
    divisors = [_by_convention(space, ("grid_div", "grid_divisor"), axis) for axis in range(3)]
    covering = grid_from_divisors([b if d is None else d for d, b in zip(divisors, block or dim3(1), strict=True)])
    return dim3([cover if size is None else size for size, cover in zip(given, covering, strict=True)])


def grid_from_divisors(divisors: Sequence[Any]) -> Dim3:
    return dim3([expr.apply("div_ceil", expr.problem_size(axis), by) for axis, by in enumerate(dim3(divisors))])


def parse_directives(
    lines: Iterable[Line | str],
    *,
    parameters: Collection[str] | None = None,
    pointers: Collection[str] | None = None,
    constants: Mapping[str, Value] | None = None,
) -> Directives:
    """Reads the directives of one kernel, in order.

    `parameters` names all of the kernel's parameters and `pointers` those that are pointers; without them, any name
    passes for one. `constants` are the template arguments that the caller chose.
    """
    reader = _Reader(parameters, pointers, constants or {})
    for line in lines:
        parser = Parser(Line(line) if isinstance(line, str) else line, reader.resolve)
        while parser.token.kind != "end":
            reader.read(parser)
    return Directives(reader.space, tuple(reader.conditions), reader.names, reader.buffers, **reader.slots)


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), 1)
    return f"; did you mean {close[0]!r}?" if close else ""


class _Reader:
    def __init__(
        self, parameters: Collection[str] | None, pointers: Collection[str] | None, constants: Mapping[str, Value]
    ) -> None:
        self.parameters, self.pointers, self.constants = parameters, pointers, constants
        self.space = Space()
        self.conditions: list[Expr] = []
        self.names: dict[str, Expr] = {}
        self.buffers: dict[str, Expr] = {}
        self.slots: dict[str, Any] = {}

    def resolve(self, name: str) -> Expr:
        if name in _LITERALS:
            return expr.wrap(_LITERALS[name])
        if name in self.space.names:
            return self.space[name]
        if name in self.constants:
            return expr.wrap(self.constants[name])
        if name in self.names:
            return self.names[name]
        if name in (self.pointers or ()):
            raise ExpressionError(f"{name} is a pointer; only numeric parameters can stand in an expression")
        if name in (self.parameters or ()):
            return expr.argument(name)
        if name.startswith("DEVICE_"):
            return expr.device_attribute(name.removeprefix("DEVICE_"))
        if self.parameters is None:
            return expr.argument(name)
        known = [*self.space.names, *self.constants, *self.names, *self.parameters]
        hint = _suggestion(name, known + [f"DEVICE_{attribute}" for attribute in DEVICE_ATTRIBUTES])
        raise ExpressionError(f"unknown name {name!r}{hint or '; tune or set it first, since macros are not expanded'}")

    def read(self, parser: Parser) -> None:
        token = parser.name()
        name = _ALIASES.get(token.text, token.text)
        if name not in _DIRECTIVES:
            hint = _suggestion(name, _DIRECTIVES) or f"; the directives are {', '.join(_DIRECTIVES)}"
            raise parser.error(f"unknown directive {token}{hint}", token)
        parser.expect("(")
        if name == "tune":
            self._tune(parser)
        elif name == "set":
            parser.separated(lambda: self._set(parser))
        elif name == "buffers":
            parser.separated(lambda: self._buffer(parser))
        elif name == "tuning_key":
            self.slots[name] = "".join(map(as_text, parser.separated(lambda: _constant(parser, "a tuning key"))))
        elif name == "restriction":
            for rule in parser.separated(parser.expression):
                (self.conditions if rule.arguments() else self.space.restrictions).append(rule)
        elif name == "shared_memory":
            self.slots["shared"] = parser.expression()
            parser.expect(")")
        else:
            self._size(parser, token, name)

    def _tune(self, parser: Parser) -> None:
        name = parser.name()
        parser.expect("=")
        values = parser.separated(lambda: _constant(parser, "a tunable's value"))
        default = values[0]
        if parser.accept("default"):
            parser.expect("(")
            default = _constant(parser, "a default")
            parser.expect(")")
        try:
            self.space.tune(name.text, values, default=default)
        except SpaceError as error:
            raise parser.error(str(error), name) from None

    def _set(self, parser: Parser) -> None:
        name = parser.name()
        if name.text in self.constants:
            raise parser.error(f"{name.text} is already given as a template argument", name)
        parser.expect("=")
        self.names.setdefault(name.text, parser.expression())

    def _buffer(self, parser: Parser) -> None:
        name = parser.name()
        allowed = self.parameters if self.pointers is None else self.pointers
        if allowed is not None and name.text not in allowed:
            raise parser.error(f"{name.text} is not a pointer parameter{_suggestion(name.text, allowed)}", name)
        parser.expect("[")
        self.buffers[name.text] = parser.expression()
        parser.expect("]")

    def _size(self, parser: Parser, token: Token, name: str) -> None:
        axes = parser.separated(parser.expression)
        if len(axes) > 3:
            raise parser.error(f"{token.text} takes at most three expressions, not {len(axes)}", token)
        if name == "problem_size" and any(axis.parameters() for axis in axes):
            raise parser.error("the problem size chooses the configuration, so it cannot use a tunable", token)
        if name == "grid_divisor":
            self.slots["grid"] = grid_from_divisors(axes)
        else:
            self.slots[_SIZES[name]] = dim3(axes)


def _constant(parser: Parser, what: str) -> Value:
    first = parser.token
    node = parser.expression()
    if (leaf := next(node.leaves(), None)) is not None:
        raise parser.error(f"{what} must be constant, but {leaf} is not", first)
    try:
        value: Value = node.evaluate(Scope())
    except ExpressionError as error:
        raise parser.error(str(error), first) from None
    return value
