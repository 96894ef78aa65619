"""irbridge's part in `warpyard compile` and `warpyard doctor`."""

from __future__ import annotations

import ast
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import llvmlite

from warpyard.core import ArraySpec, CompileError, Scope, WarpyardError, dtype
from warpyard.launcher import Kernel
from warpyard.launcher.frontends import Finding, Frontend, Request

from . import api, program
from .languages import COMPILED, SUFFIXES, rust
from .source import PROBE_TARGET, IrSource, kernel_names

_OPTIONS = ("compiler", "flags", "stub_undefined")


def _settings(request: Request) -> api.Settings:
    if request.template_args:
        raise CompileError("irbridge has no template arguments; give types and numbers as definitions, with -D")
    if unknown := sorted(request.options.keys() - set(_OPTIONS)):
        raise CompileError(f"irbridge has no option {unknown[0]!r}; its options are {', '.join(_OPTIONS)}")
    stub = request.options.get("stub_undefined", "0").lower()
    if stub not in ("0", "1", "false", "true"):
        raise CompileError(f"stub_undefined is {stub!r}; set it to 0 or 1")
    try:
        flags = shlex.split(request.options.get("flags", ""))
    except ValueError as error:
        raise CompileError(f"cannot read the option flags: {error}") from None
    return {
        "constants": {name: _value(text) for name, text in request.defines.items()},
        "include_dirs": request.include_dirs,
        "options": flags,
        "compiler": request.options.get("compiler"),
        "stub_undefined": stub in ("1", "true"),
    }


def _value(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False", "": "1"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


def _open(request: Request) -> Kernel:
    sources = program.Program.read(request.paths, **_settings(request))
    names = [request.kernel] if request.kernel else kernel_names(sources)
    if len(names) > 1:
        raise CompileError(
            f"an artifact holds one kernel, and {sources.label} has {', '.join(names)}; choose with --kernel"
        )
    return Kernel(IrSource(names[0], sources, request.directives))


def _emit(form: Literal["ptx", "cubin", "ll", "bc"], request: Request) -> bytes:
    names = [request.kernel] if request.kernel else []
    output = api.translate(
        *request.paths, to=form, names=names, target=request.target, directives=request.directives, **_settings(request)
    )
    return output.encode() if isinstance(output, str) else output


def _example_arguments(kernel: Kernel) -> Sequence[Any]:
    """No build depends on them, but they must pass the kernel's own restrictions."""
    source = kernel.source
    assert isinstance(source, IrSource)
    config = source.directives.space.complete({}, PROBE_TARGET.attributes)
    for number in (1024, 64, 1, 0):
        values: dict[str, Any] = {}
        for each in source.entry.parameters:
            if each.kind == "scalar":
                element = dtype(each.dtype)
                values[each.name] = number if element.kind == "float" else min(number, element.limits[1])
            else:
                values[each.name] = (
                    bytes(each.size) if each.kind == "struct" else ArraySpec(1 << 50, each.dtype or "u8")
                )
        try:
            scope = Scope(config, values, PROBE_TARGET.attributes)
            if all(condition.evaluate(scope) for condition in source.directives.conditions):
                return list(values.values())
        except WarpyardError:
            continue
    raise CompileError(f"cannot guess arguments that pass the restrictions of {source.name}; give example arguments")


def _diagnose() -> Iterator[Finding]:
    try:
        api.translate(api.Code("empty.ll", "define void @kernel() {\nret void\n}"), to="ll")
        yield Finding("LLVM", True, f"llvmlite {llvmlite.__version__}", required=True)
    except WarpyardError as error:
        yield Finding("LLVM", False, str(error), "pip install 'llvmlite>=0.48'", required=True)
    path = program.libdevice()
    yield Finding(
        "libdevice", bool(path), path or "not found; maths calls will fail", "" if path else "pip install nvidia-nvvm"
    )
    for language in COMPILED:
        try:
            compiler = language.compiler()
        except WarpyardError as error:
            problem, _, remedy = str(error).partition("; ")
            yield Finding(language.name, False, problem, remedy)
        else:
            remedy = "" if compiler.cross else f"for inline PTX and `core::arch`, {rust.ADD_TARGET}"
            yield Finding(language.name, True, compiler.version, remedy)


FRONTEND = Frontend(
    "irbridge",
    tuple(SUFFIXES),
    _open,
    _example_arguments,
    {f".{form}": partial(_emit, form) for form in ("ptx", "cubin", "ll", "bc")},  # type: ignore[arg-type]
    _diagnose,
)
