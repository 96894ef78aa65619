"""From the pragmas above a kernel to its definition."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from warpyard.core import ArgumentError, Expr, dim3
from warpyard.core.directives import Directives, Line, parse_directives
from warpyard.core.recipe import ZERO

from .declarations import Declaration, Declared, without_pragmas
from .definition import DEDUCED, Definition

_MOST_PARAMETERS = 256


def describe(bare: Definition, kernel: Declaration, more: Sequence[str] = ()) -> Definition:
    """`bare` holds what the caller gave. `more` are directives after the kernel's own."""
    source, template_args = bare.source, bare.template_args
    where = f"{kernel.file}:{kernel.line}: {kernel.name}"
    is_pack = any("." in parameter.words for parameter in kernel.template)
    if len(template_args) > len(kernel.template) and not is_pack:
        raise ArgumentError(f"{where} has {len(kernel.template)} template parameters, but got {len(template_args)}")
    given = {
        entry.name: value.value for entry, value in zip(kernel.template, template_args, strict=False) if entry.name
    }
    lines = [*kernel.pragmas, *(Line(text) for text in more)]
    directives = parse_directives(lines, parameters=[entry.name or "" for entry in kernel.parameters], constants=given)
    template_names = {entry.name for entry in kernel.template}
    definition = Definition(
        kernel.name,
        dataclasses.replace(source, content=without_pragmas(source.content or "", source.file_name)),
        directives.space,
        directives.tuning_key or kernel.name,
        directives.problem_size or dim3((0, 0, 0)),
        directives.launch_block(),
        directives.launch_grid(),
        directives.cluster or dim3(1),
        ZERO if directives.shared is None else directives.shared,
        conditions=directives.conditions,
        buffers=directives.buffers,
        constants={key: node for key, node in directives.names.items() if key not in template_names},
    )
    bound = _bind_template(where, kernel, directives, template_args) if lines else tuple(template_args)
    return dataclasses.replace(
        definition, template_args=bound, defines=bare.defines, flags=bare.flags, compiler=bare.compiler
    )


def _bind_template(where: str, kernel: Declaration, directives: Directives, given: Sequence[Expr]) -> tuple[Expr, ...]:
    bound = []
    for at, parameter in enumerate(kernel.template):
        if parameter.name in directives.space.names:
            bound.append(directives.space[str(parameter.name)])
        elif at < len(given):
            bound.append(given[at])
        elif parameter.name in directives.names:
            bound.append(directives.names[str(parameter.name)])
        elif kernel.holders(parameter.name):
            bound.append(DEDUCED)
        else:
            raise ArgumentError(
                f"{where}: template parameter {parameter.name or at + 1} has no value; "
                "pass a template argument, or tune or set that name in a pragma"
            )
    return (*bound, *given[len(bound) :])


def describe_unseen(bare: Definition, more: Sequence[str]) -> Definition:
    """For a kernel that a macro declares. Directives know its parameters as `arg0`, `arg1` and so on."""
    parameters = tuple(Declared(f"arg{at}", (), ()) for at in range(_MOST_PARAMETERS))
    template = (Declared(None, (), ()),) * len(bare.template_args)
    return describe(bare, Declaration(bare.name, 1, template, parameters, (), bare.source.file_name, True), more)
