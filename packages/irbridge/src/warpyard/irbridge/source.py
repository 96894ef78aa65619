"""What the launcher needs to know of one kernel."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from warpyard.core import (
    Argument,
    CompileError,
    Config,
    Expr,
    Field,
    Guard,
    Launch,
    Param,
    Pointer,
    Scalar,
    Struct,
    Target,
    dim3,
    dtype,
    expr,
)
from warpyard.core.arrays import MAX_ALIGNMENT
from warpyard.core.operators import Value
from warpyard.launcher import Job, Source, Specialisation
from warpyard.launcher.frontends import remember, toolchain

from . import building
from .llvm.messages import Entry, Parameter
from .pragmas import Pragmas
from .program import NEWEST_PTX, Program

PROBE_TARGET = Target.parse("sm_90a")
"""A signature is needed before any device is known. This target refuses the fewest programs."""


class IrSource(Source):
    frontend = "irbridge"

    def __init__(self, name: str, program: Program, extra_directives: Sequence[str] = ()) -> None:
        self.name, self.program = name, program
        pragmas = Pragmas.of(program)
        # The file is compiled whole, so the tunables of its other kernels need values too.
        self._others = pragmas.all_defaults(PROBE_TARGET)
        own = pragmas.defaults(name, extra_directives, PROBE_TARGET)
        if fixed := sorted(own.keys() & program.constants.keys()):
            raise CompileError(f"{fixed[0]} is a tunable of {name}, not a constant; fix it with using(config=...)")
        (self.entry,) = _entries(program, [name], {**self._others, **own})
        parameters = self.entry.parameters
        self.parameters = [parameter.name for parameter in parameters]
        self.directives = pragmas.read(name, extra_directives, parameters)
        facts = [program.snapshot.roots[0], *(f"{key}={value}" for key, value in sorted(program.constants.items()))]
        self._specialisation = Specialisation(
            tuple(_argument(parameter, self.directives.buffers.get(parameter.name)) for parameter in parameters),
            self.directives.space,
            self.directives.tuning_key or f"{name}@{','.join(facts)}",
            self.directives.problem_size or 1,
            guards=(
                *_alignment_guards(parameters),
                *(Guard(c) for c in self.directives.conditions if not c.parameters()),
            ),
            revision=program.snapshot.digest(),
        )

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        return self._specialisation

    def build(self, specialisation: Specialisation, config: Config, target: Target) -> Job:
        given = self.directives
        launch = Launch(
            given.launch_grid(),
            given.launch_block(),
            given.cluster or dim3(1),
            expr.wrap(0) if given.shared is None else given.shared,
            params=tuple(map(_param, specialisation.signature)),
        )
        guards = tuple(Guard(condition.bind(config)) for condition in given.conditions if condition.parameters())
        tunables = {**self._others, **config}
        key = ascii((self.program.key(), toolchain.version(), self.entry, sorted(tunables.items()), launch, guards))
        return Job(key, partial(building.variant, self.program, self.entry, tunables, config, target, launch, guards))


def kernel_names(program: Program) -> list[str]:
    return [entry.name for entry in _entries(program, [], Pragmas.of(program).all_defaults(PROBE_TARGET))]


def _entries(program: Program, names: Sequence[str], tunables: Mapping[str, Value]) -> list[Entry]:
    def compile_and_describe() -> bytes:
        result = program.lower(names, tunables, PROBE_TARGET, "signatures", NEWEST_PTX)
        return json.dumps([dataclasses.astuple(entry) for entry in result.entries]).encode()

    key = ascii(("signatures", program.key(), names, sorted(tunables.items())))
    stored = _tuples(json.loads(remember(key, compile_and_describe)))
    return [Entry(name, symbol, tuple(Parameter(*row) for row in rows)) for name, symbol, rows in stored]


def _tuples(data: Any) -> Any:
    return tuple(map(_tuples, data)) if isinstance(data, list) else data


def _argument(parameter: Parameter, length: Expr | None) -> Argument:
    name, spelling = parameter.name, parameter.spelling
    if parameter.kind == "scalar":
        return Argument(name, "scalar", parameter.dtype, also=parameter.also, c_type=spelling)
    if parameter.kind == "struct":
        fields = tuple(Field(*member) for member in parameter.members)
        return Argument(name, "struct", size=parameter.size, fields=fields, c_type=spelling)
    if parameter.size and parameter.dtype:  # A reference, which the compiler may read whole at any time.
        promised = parameter.size // dtype(parameter.dtype).itemsize
        length = expr.wrap(promised) if length is None else expr.maximum(length, promised)
    return Argument(
        name,
        "array",
        parameter.dtype,
        access="rw" if parameter.writable else "r",
        also=parameter.also,
        raw=parameter.dtype is None and parameter.nullable,
        nullable=parameter.nullable,
        length=length,
        c_type=spelling,
    )


def _alignment_guards(parameters: Sequence[Parameter]) -> list[Guard]:
    """The launcher itself sees that an array is aligned for its elements."""
    return [
        Guard(
            expr.alignment(each.name) >= min(each.alignment, MAX_ALIGNMENT),
            f"{each.name} must be aligned to {each.alignment} bytes, as its type ({each.spelling}) promises",
        )
        for each in parameters
        if each.kind == "array" and each.alignment > (min(dtype(each.dtype).itemsize, 8) if each.dtype else 1)
    ]


def _param(argument: Argument) -> Param:
    if argument.kind == "scalar":
        return Scalar(str(argument.dtype), expr.argument(argument.name))
    return Pointer(argument.name) if argument.kind == "array" else Struct(argument.name)
