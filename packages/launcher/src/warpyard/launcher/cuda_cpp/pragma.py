"""From the pragmas above a kernel to its definition."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from warpyard.core import ArgumentError, CompileError, Expr, dim3
from warpyard.core.directives import Directives, Line, parse_directives
from warpyard.core.recipe import ZERO

from .declarations import Declaration, scan
from .definition import Definition
from .includes import KernelSource


def read_definition(
    name: str | None, source: KernelSource, template_args: Sequence[Expr], more: Sequence[str] = ()
) -> Definition:
    """`source` has been read. A `name` of `None` asks for its only kernel. `more` are directives after its own."""
    found = scan(source.content or "", source.file_name)
    names = list(dict.fromkeys(kernel.name for kernel in found.kernels))
    kernel = found.find(name or names[0]) if name or len(names) == 1 else None
    if kernel is None:
        problem = f"has no kernel named {name!r}" if name else "does not hold exactly one kernel, so name one"
        raise CompileError(f"{source.file_name} {problem}; its kernels are: {', '.join(names) or 'none'}")
    where = f"{source.file_name}:{kernel.line}: {kernel.name}"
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
        dataclasses.replace(source, content=found.text),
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
    return dataclasses.replace(definition, template_args=bound)


def _bind_template(where: str, kernel: Declaration, directives: Directives, given: Sequence[Expr]) -> tuple[Expr, ...]:
    bound = []
    for at, parameter in enumerate(kernel.template):
        if parameter.name in directives.space.names:
            bound.append(directives.space[str(parameter.name)])
        elif at < len(given):
            bound.append(given[at])
        elif parameter.name in directives.names:
            bound.append(directives.names[str(parameter.name)])
        else:
            raise ArgumentError(
                f"{where}: template parameter {parameter.name or at + 1} has no value; "
                "pass a template argument, or tune or set that name in a pragma"
            )
    return (*bound, *given[len(bound) :])
