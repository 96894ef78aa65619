"""A kernel from PTX that another tool made."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from warpyard.core import (
    Argument,
    ArgumentError,
    ArraySpec,
    CompileError,
    Config,
    Launch,
    Param,
    Pointer,
    Resources,
    Scalar,
    Struct,
    Target,
    Variant,
    dtype,
    expr,
    files,
)

from ..building.source import Job, Source, Specialisation
from ..kernel import Kernel
from ..toolchain.ptx_header import PtxParam, read_header

MAX_PTX_BYTES = 256 << 20


def _declared(name: str, text: str) -> Argument:
    element = text.replace("const", "").strip(" *")
    if "*" not in text:
        return Argument(name, "scalar", dtype(element).name)
    held = None if element == "void" else dtype(element).name
    return Argument(name, "array", held, access="r" if "const" in text else "rw", raw=held is None, nullable=True)


def _inferred(name: str, param: PtxParam, value: Any, is_address: bool) -> Argument:
    """PTX gives a parameter's size, and seldom more; the value says the rest."""
    bits = 8 * param.nbytes
    if param.kind == "bytes" or bits > 64:
        return Argument(name, "struct", size=param.nbytes)
    if bits == 64 and param.kind != "f" and (is_address or value is None or isinstance(value, ArraySpec)):
        return Argument(name, "array", raw=True)
    if param.kind == "f" or (param.kind == "b" and bits > 8 and isinstance(value, float)):
        return Argument(name, "scalar", f"float{bits}")
    return Argument(name, "scalar", f"int{bits}", also=() if param.kind == "s" else (f"uint{bits}",))


def _param(argument: Argument) -> Param:
    if argument.kind == "scalar":
        return Scalar(str(argument.dtype), expr.argument(argument.name))
    return Pointer(argument.name) if argument.kind == "array" else Struct(argument.name)


def _assemble(ptx: str, entry: str, target: Target, launch: Launch) -> Variant:
    from .. import toolchain

    try:
        compiled = toolchain.assemble(ptx, target, entry)
    except CompileError as error:
        if "Unsupported .version" not in str(error):
            raise
        return Variant(target, Config(), entry, ptx, None, launch, resources=Resources())  # A newer driver may read it.
    notes = tuple(compiled.log.splitlines())
    return Variant(target, Config(), entry, ptx, compiled.cubin, launch, resources=compiled.resources, notes=notes)


class PtxSource(Source):
    frontend = "ptx"

    def __init__(self, name: str | None, ptx: str, label: str, signature: Sequence[str] | None) -> None:
        try:
            self.header = read_header(ptx)
        except CompileError as error:
            raise CompileError(f"{label}: {error}") from None
        name = name or " or ".join(self.header.entries)  # That is an entry's name if there is only one.
        matches = [entry for entry in self.header.entries if f"{len(name)}{name}" in entry and entry.startswith("_Z")]
        if name not in self.header.entries and len(matches) != 1:
            raise CompileError(f"{label} has no one entry {name!r}; it has {', '.join(self.header.entries) or 'none'}")
        self.name, self.ptx = name, ptx
        self.entry = name if name in self.header.entries else matches[0]
        self.params = self.header.entries[self.entry].params
        self.parameters: list[str] = [param.name.removeprefix(self.entry + "_") for param in self.params]
        self.declared = None
        if signature is not None:
            if len(signature) != len(self.params):
                raise ArgumentError(f"{name} has {len(self.params)} parameters, but the signature has {len(signature)}")
            self.declared = tuple(map(_declared, self.parameters, signature))
        self._addresses = {param.name for param in self.params if self._is_address(param)}

    def _is_address(self, param: PtxParam) -> bool:
        load = re.search(rf"ld\.param\.[ub]64\s+([%\w]+),\s*\[{re.escape(param.name)}\]", self.ptx)
        body = self.ptx[load.end() :].split(".entry")[0] if load else ""
        return bool(load and re.search(rf"cvta\.to\.global\.u64\s+[%\w]+,\s*{re.escape(load[1])};", body))

    def specialise(self, values: Sequence[Any], target: Target, general: bool) -> Specialisation:
        signature = self.declared or tuple(
            _inferred(name, param, value, param.name in self._addresses)
            for name, param, value in zip(self.parameters, self.params, values, strict=True)
        )
        return Specialisation(signature)

    def build(self, specialisation: Specialisation, config: Config, target: Target) -> Job:
        from .. import toolchain

        launch = Launch(params=tuple(map(_param, specialisation.signature)))
        key = f"{toolchain.version()}\n{self.entry}\n{launch}\n{self.ptx}"
        return Job(key, partial(_assemble, self.ptx, self.entry, target, launch))


class PtxKernel(Kernel):
    """Entry `name` of a PTX file, launched with `using(grid=..., block=...)`.

    Without `signature`, such as `["const float32*", "float32*", "int32"]`, only sizes can be checked, and a
    parameter declared `.b32` or `.b64` is a float only if it is given one.
    """

    def __init__(
        self,
        name: str | None,
        path: files.PathLike = "",
        signature: Sequence[str] | None = None,
        *,
        text: str | None = None,
    ) -> None:
        ptx = files.read_text(path, MAX_PTX_BYTES) if text is None else text
        super().__init__(PtxSource(name, ptx, str(path) or "the PTX", signature))
