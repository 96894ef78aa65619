"""Translating a script's `__call__` into a program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from warpyard.core import Target

from ..program import Facts, Group, Program, ScriptError, Var, Where, checks, current, scalar
from ..program.statements import walk
from .bindings import bind
from .copies import settle_copies
from .functions import assigned_names, syntax_tree
from .helpers import Function
from .parts import warn_of_parts
from .quotients import divides_integers, warn_of_quotients
from .regions import check_entangled
from .state import Hints, TooLongError, Translation

MAX_ATTEMPTS = 24
_OPTIONAL = {
    "dependent_launch": (0, 1),
    "min_blocks_per_sm": (1, 32),
    "max_registers": (24, 255),
    "tensor_memory": (0, 1),
}


class Attributes:
    """`self.attrs`: how the kernel is launched."""

    def __getattr__(self, name: str) -> Any:
        program = current().program
        values = {"blocks": program.blocks, "warps": program.warps, "cluster_blocks": program.cluster}
        if name not in values and name not in _OPTIONAL:
            raise AttributeError(f"self.attrs has no {name}")
        return values.get(name, program.attributes.get(name))

    def __setattr__(self, name: str, value: Any) -> None:
        builder = current()
        program = builder.program
        if len(builder.scopes) > 1:
            raise ScriptError(
                f"self.attrs.{name} cannot be assigned inside a loop, a run-time branch or a thread group"
            )
        if name == "blocks":
            program.blocks = tuple(builder.snapshot(scalar.index(axis, "a grid size")) for axis in _three(name, value))
            program.blocks_at = builder.where
        elif name == "cluster_blocks":
            program.cluster = tuple(_within(name, axis, 1, 16) for axis in _three(name, value))
            if program.cluster != (1, 1, 1):
                checks.capability(90, "a cluster")
        elif name == "warps":
            if program.warps not in (None, value):
                raise ScriptError(f"self.attrs.warps is already {program.warps}")
            program.warps = _within(name, value, 1, 32)
        elif name in _OPTIONAL:
            program.attributes[name] = _within(name, value, *_OPTIONAL[name])
        else:
            raise ScriptError(f"self.attrs has no {name}; it has blocks, warps, cluster_blocks, {', '.join(_OPTIONAL)}")


def _three(name: str, value: Any) -> list[Any]:
    axes = list(value) if isinstance(value, list | tuple) else [value]
    if not 1 <= len(axes) <= 3:
        raise ScriptError(f"self.attrs.{name} has one to three axes, not {len(axes)}")
    return axes + [1] * (3 - len(axes))


def _within(name: str, value: Any, least: int, most: int) -> int:
    number = checks.integer(value, f"self.attrs.{name}")
    if not least <= number <= most:
        raise ScriptError(f"self.attrs.{name} must be from {least} to {most}, not {number}")
    return number


def _attempt(script: Any, arguments: Mapping[str, Any], state: Translation) -> None:
    function = inspect.unwrap(type(script).__call__)
    tree, program = syntax_tree(function), state.program
    state.where = program.where = Where(function.__code__.co_filename, tree.lineno, tree.col_offset)
    names = {(tree.args.posonlyargs + tree.args.args)[0].arg: script}
    with state.active():
        for name, value in arguments.items():
            if isinstance(value, Var):
                program.arguments[value] = name
            copied = isinstance(value, Var) and name in assigned_names(tree)
            names[name] = bind(name, value, value.dtype) if copied else value
        Function(function).run(names)
    check_entangled(state)


def _warn(state: Translation) -> None:
    program = state.program
    for where, looping, skipped in state.exits:
        if looping or any(statement.instructions for body, start in skipped for statement in body[start:]):
            program.warn(
                "this return ends the whole kernel, where Python's would only leave the helper; to leave the helper, "
                "write `return None` in an `if` outside loops and groups, and to end the kernel, return in __call__",
                where,
            )
    divides = divides_integers(program)
    if divides or program.doubts:
        facts = Facts(program.variables, program.wide)
        doubts, program.doubts = program.doubts, []
        for doubt in doubts:
            (_, low, high), (least, most) = facts.of(doubt.value), scalar.limits(doubt.dtype)
            if low < least or high > most:
                program.doubts.append(doubt)
        if divides:
            warn_of_quotients(program, facts)


def translate(
    begin: Callable[[], tuple[Any, Mapping[str, Any]]], target: Target, wide: bool, checking: bool = False
) -> Program:
    """`begin` gives a new script and its arguments: a `Var` for each run-time one, and the value of each constant.

    It is called again whenever a name turns out to need storage earlier than it was given any. With `checking`,
    assertions on run-time values are compiled.
    """
    hints: Hints = {}
    exact = False
    for _ in range(MAX_ATTEMPTS):
        script, arguments = begin()
        program = Program(type(script).__name__, target, debug_block=type(script).debug_block, wide=wide)
        state = Translation(program, hints, checking)
        state.exact = exact
        try:
            _attempt(script, arguments, state)
        except ScriptError as error:
            if not state.outdated or isinstance(error, TooLongError):
                raise
        if state.truncates and not exact:
            exact, hints = True, {}
        elif not state.outdated:
            break
    else:
        raise ScriptError("the types of the variables that loops change do not settle; annotate them", program.where)
    if program.blocks is None or program.warps is None:
        missing = "blocks" if program.blocks is None else "warps"
        raise ScriptError(f"{program.name} must assign self.attrs.{missing} in its __call__", program.where)
    for statement in walk(program.body):
        if not statement.group.size:
            statement.group = Group(0, 32 * program.warps)
    for var, count in zip(program.block_index, program.blocks, strict=True):
        var.span = None if wide else (scalar.wrap(0), count, scalar.wrap(1))
    _warn(state)
    warn_of_parts(state)
    settle_copies(state)
    return program
