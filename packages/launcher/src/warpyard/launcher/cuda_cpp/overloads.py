"""Finds the kernels that a name may mean, and chooses among them by a call's arguments."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from warpyard.core import Argument, ArgumentError, ArraySpec, CompileError, WarpyardError, dtype

from ..arrays.views import instance_of
from ..building.source import Specialisation
from ..launching import binding
from . import declarations, pragma
from .definition import Definition
from .includes import Unit


class NoOverloadFits(ArgumentError):
    names: Sequence[str] = ()


def definitions_of(bare: Definition, unit: Unit, directives: Sequence[str] | None) -> list[Definition]:
    """One for each overload. With `directives`, each is described by its pragmas; without, `bare` says it all."""
    found = declarations.find(bare.name or None, unit.file_name, unit.files, exact=directives is None)
    if not found:
        if "(" in bare.name or (directives is not None and not _may_be_hidden(bare.name, unit)):
            raise no_such_kernel(bare.name, unit)
        return [bare if directives is None else pragma.describe_unseen(bare, directives)]
    name = bare.name.partition("(")[0].strip()
    made, errors = [], []
    for declaration in found:
        try:
            definition = dataclasses.replace(bare, name=name)
            if directives is not None:
                definition = _described(bare, declaration, found[0], directives)
            is_overloaded = len(found) > 1 or "(" in bare.name
            made.append(dataclasses.replace(definition, declaration=declaration, is_overloaded=is_overloaded))
        except WarpyardError as error:
            if declaration.pragmas and isinstance(error, CompileError):
                raise
            errors.append(error)
    if not made:
        raise errors[0]
    return made


def _described(
    bare: Definition, own: declarations.Declaration, first: declarations.Declaration, directives: Sequence[str]
) -> Definition:
    """An overload with no pragmas takes those of the first, if they fit it."""
    if not own.pragmas:
        with contextlib.suppress(WarpyardError):
            return pragma.describe(bare, dataclasses.replace(own, pragmas=first.pragmas), directives)
    return pragma.describe(bare, own, directives)


def _may_be_hidden(name: str, unit: Unit) -> bool:
    """Whether a macro could declare a kernel of that name."""
    return bool(name) and any(re.search(r"#[ \t]*define(\\\n|.)*__global__", text) for text in unit.texts)


def no_such_kernel(name: str, unit: Unit) -> CompileError:
    kernels = declarations.kernels_in(unit.files)
    names = dict.fromkeys(kernel.name + kernel.signature * ("(" in name) for kernel in kernels)
    problem = f"has no kernel named {name!r}" if name else "does not hold exactly one kernel, so name one"
    return CompileError(f"{unit.file_name} {problem}; its kernels are: {', '.join(names) or 'none'}")


def choose(name: str, candidates: Sequence[Specialisation], values: Sequence[Any]) -> Specialisation:
    """The one that takes the values with the least conversion."""
    distinct = list({each.payload.types: each for each in reversed(candidates)}.values())[::-1]
    if len(distinct) == 1:
        return distinct[0]
    costs, complaints = {}, []
    for at, candidate in enumerate(distinct):
        try:
            binding.check_arguments(_spelled(candidate), candidate.signature, values)
        except ArgumentError as refusal:
            complaints.append(f"\n  {refusal}")
        else:
            is_template = bool(candidate.payload.definition.template_args)
            costs[at] = sum(map(_cost, candidate.signature, values)), is_template
    if not costs:
        error = NoOverloadFits(f"no overload of {name} takes these arguments:{''.join(complaints)}")
        error.names = [f'"{_spelled(each)}"' for each in distinct]
        raise error
    best = [distinct[at] for at, cost in costs.items() if cost == min(costs.values())]
    if len(best) > 1:
        listed = " or ".join(f'"{_spelled(each)}"' for each in best)
        raise ArgumentError(f"these arguments fit several overloads of {name}; name the kernel as {listed}")
    return best[0]


def _spelled(candidate: Specialisation) -> str:
    definition = candidate.payload.definition
    return f"{definition.name}{definition.declaration.signature}"


def _cost(parameter: Argument, value: Any) -> int:
    """A Python `int` is C++'s `int` and a `float` is its `double`, as their literals are."""
    if isinstance(value, ArraySpec):
        return (0 if parameter.dtype == value.dtype.name else 2) + bool(
            re.search(r"\d( const)?\*", str(parameter.c_type))
        )
    if parameter.kind != "scalar":
        return 1
    usual = {bool: "bool", int: "int32", float: "float64"}
    given = dtype(value.dtype if instance_of(value, "numpy", "generic") else usual.get(type(value), "int32"))
    wanted = dtype(parameter.dtype)
    return 0 if wanted == given else 1 if wanted.kind == given.kind else 2 + (wanted.kind == "float")
