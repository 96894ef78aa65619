"""The `kernel` and `config_space` of a CUDA C++ capture, to and from Kernel Launcher's JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from warpyard.core import Expr, Space, Variant, dim3, expr
from warpyard.core.expr import ARGUMENT_LEAVES

from ..cuda_cpp.definition import Definition
from ..cuda_cpp.includes import KernelSource, Unit
from ..cuda_cpp.source import CudaSource
from ..launching.call import Call


def _plainer(node: Expr) -> Expr:
    """With the operators that Kernel Launcher lacks spelled in those that it has. Bit operators have no such form."""
    if node.is_constant or node.is_leaf:
        return node
    a, *rest = map(_plainer, node.operands)
    if node.operator == "div_ceil":
        return a / rest[0] + (a % rest[0] != 0 if a.operator == "problem_size" else a % rest[0] > 0)
    if node.operator in ("min", "max"):
        return expr.select(a < rest[0] if node.operator == "min" else a > rest[0], rest[0], a)
    return a * 1.0 if node.operator == "float" else expr.apply(node.operator, a, *rest)


def describe(call: Call, source: CudaSource, variant: Variant) -> dict[str, Any]:
    definition: Definition = call.specialisation.payload.definition
    scope, options = call.scope(variant.config), call.options

    def encode(nodes: Iterable[Expr]) -> list[Any]:
        """Arguments have no node in this format, so their values stand in."""
        fixed = (
            node.substitute(lambda at: at.evaluate(scope) if at.operator in ARGUMENT_LEAVES else at) for node in nodes
        )
        return [_plainer(node).to_json() for node in fixed]

    plan, unit = call.plan(variant), source.compilation(definition, variant.config, call.target).unit
    text = definition.source
    kernel = {
        **({"file": text.file_name} if text.content is None else {"source": text.content}),
        "name": definition.name,
        "compile_flags": encode(definition.flags),
        "shared_memory": encode([definition.shared if options.shared is None else options.shared])[0],
        "template_args": encode(definition.template_args),
        "headers": [{"file": header.file_name, "content": header.content} for header in definition.headers],
        "defines": dict(zip(definition.defines, encode(definition.defines.values()), strict=True)),
        "constants": dict(zip(definition.constants, encode(definition.constants.values()), strict=True)),
        "block_size": encode(options.block or definition.block or dim3(plan.block)),
        "grid_size": encode(options.grid or definition.grid or dim3(plan.grid)),
        "cluster_size": encode(options.cluster or definition.cluster),
        "compiler": definition.compiler,
        "overload": definition.declaration.signature if definition.declaration and definition.is_overloaded else "",
        "unit": dataclasses.asdict(unit),
    }
    restrictions = encode([*call.space.all_restrictions(), *definition.conditions, *definition.assertions])
    return {"config_space": {**call.space.to_json(), "restrictions": restrictions}, "kernel": kernel}


def read_definition(data: Mapping[str, Any], problem_size: Sequence[int], directories: Sequence[Path]) -> Definition:
    """Files that the capture names and does not hold are looked for in `directories` first."""
    kernel = data["kernel"]

    def decode(name: str) -> tuple[Expr, ...]:
        return tuple(map(expr.from_json, kernel.get(name) or ()))

    unit = None
    if (stored := kernel.get("unit")) is not None:
        headers = {name: _text(content) for name, content in stored["headers"].items()}
        unit = Unit(
            _text(stored["file_name"]), _text(stored["text"]), headers, tuple(map(_text, stored["preincluded"]))
        )
        source = KernelSource(unit.file_name, unit.text)
    elif kernel.get("source") is not None:
        source = KernelSource("captured.cu", _text(kernel["source"]))
    else:
        source = KernelSource(_text(kernel["file"]))
    return Definition(
        _text(kernel["name"]) + _text(kernel.get("overload", "")),
        source,
        Space.from_json(data["config_space"]),
        data["key"],
        dim3(problem_size),
        dim3(decode("block_size")),
        dim3(decode("grid_size")),
        dim3(decode("cluster_size") or 1),
        expr.from_json(kernel.get("shared_memory", 0)),
        decode("template_args"),
        {name: expr.from_json(value) for name, value in (kernel.get("defines") or {}).items()},
        (*decode("compile_flags"), *(expr.wrap(f"-I{directory.absolute()}") for directory in directories)),
        tuple(KernelSource(header["file"], header.get("content")) for header in kernel.get("headers") or ()),
        unit=unit,
        compiler=kernel.get("compiler"),
        constants={name: expr.from_json(value) for name, value in kernel.get("constants", {}).items()},
    )


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text, not {value!r:.40}")
    return value
