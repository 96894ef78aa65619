"""One run of the compiler, as a value that can be hashed and sent to another process."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from warpyard.core import CompileError, Config, Launch, Scope, Target, Variant
from warpyard.core.directives import as_text
from warpyard.core.operators import Value

from .. import toolchain
from ..building import cache
from . import signature
from .definition import Definition
from .includes import Unit
from .signature import CType

# Kernel Launcher compiles as C++11, which still has `register`.
_ALWAYS = ("-DKERNEL_LAUNCHER=1", "-Dkernel_tuner=1", "-Dregister=", "--device-as-default-execution-space")

# A kernel that is generic over its element type has no reason to include these itself.
_TYPE_HEADERS = {
    r"\b(__)?half2?\b": "cuda_fp16.h",
    r"\b(__)?nv_bfloat162?\b": "cuda_bf16.h",
    r"\b__nv_fp8": "cuda_fp8.h",
    r"\bu?int\d+_t\b": "stdint.h",
}


def instantiation(definition: Definition, scope: Scope) -> str:
    """The kernel's name with its template arguments."""
    values = [_template_text(node.evaluate(scope), definition.name) for node in definition.template_args]
    return f"{definition.name}<{', '.join(values)}>" if values else definition.name


def _template_text(value: Value, kernel: str) -> str:
    if value is None or isinstance(value, float):
        raise CompileError(f"{kernel}: {value!r} cannot be a template argument; use an integer, a bool or a string")
    return value if isinstance(value, str) else f"({'bool' if isinstance(value, bool) else 'long'}){as_text(value)}"


def flags_and_macros(definition: Definition, scope: Scope) -> tuple[list[str], dict[str, str]]:
    flags = [text for node in definition.flags if (text := as_text(node.evaluate(scope)))]
    return flags, {name: as_text(node.evaluate(scope)) for name, node in definition.defines.items()}


@dataclass(frozen=True)
class Compilation:
    unit: Unit
    kernel: str
    flags: tuple[str, ...]
    macros: Mapping[str, str]
    target: Target

    @functools.cached_property
    def key(self) -> str:
        parts = [toolchain.version(), self.unit.digest, self.kernel, self.options, self.target.name]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @property
    def options(self) -> list[str]:
        named = " ".join([self.kernel.partition("<")[2], *self.macros.values()])
        first = [
            header
            for pattern, header in _TYPE_HEADERS.items()
            if (found := re.search(pattern, named)) and not self._defines(found[0])
        ]
        return [
            *_ALWAYS,
            *self.flags,
            *(f"--define-macro={name}={text}" for name, text in self.macros.items()),
            *(f"--pre-include={header}" for header in (*first, *self.unit.preincluded)),
        ]

    def _defines(self, name: str) -> bool:
        """Whether the user's files have a type of their own by that name."""
        pattern = rf"^[ \t]*((struct|class)\s+{name}\s*[{{:]|using\s+{name}\s*=|typedef\b[\w \t]*\b{name}\s*;)"
        return any(re.search(pattern, text, re.MULTILINE) for text in (self.unit.text, *self.unit.headers.values()))

    def types(self) -> tuple[CType, ...]:
        appendix = signature.probe(self.kernel)
        symbol = cache.remember(self.key + appendix, lambda: self._run(appendix, signature.PROBE_ENTRY).entry.encode())
        return signature.read_types(symbol.decode())

    def variant(self, types: tuple[CType, ...], config: Config, launch: Launch) -> Variant:
        compiled = self._run(signature.check(self.kernel, types), self.kernel)
        notes = (compiled.log,) if compiled.log else ()
        code = compiled.entry, compiled.ptx, compiled.cubin
        return Variant(self.target, config, *code, launch, (), compiled.resources, self.unit.text, notes)

    def _run(self, appendix: str, entry: str) -> toolchain.Compiled:
        unit = self.unit
        try:
            return toolchain.compile_cuda(
                unit.text + appendix,
                self.target,
                file_name=unit.file_name,
                entry=entry,
                options=self.options,
                headers=unit.headers,
            )
        except CompileError as error:
            raise CompileError(self._explained(str(error))) from None

    def _explained(self, message: str) -> str:
        """Errors in the appended text mostly follow from the user's own, or from each other; the first is enough."""
        paragraphs = message.split("\n\n")
        ours = [part for part in paragraphs if re.search(rf"({signature.LABEL}|__nv_name_map)\(\d+\): error", part)]
        if not ours:
            return message
        if any(re.search(r"\(\d+\): (catastrophic )?error", part) for part in paragraphs if part not in ours):
            return "\n\n".join(part for part in paragraphs if part not in ours and "errors detected" not in part)
        reason = re.search(r"\(\d+\): error: (.*)", ours[0])
        advice = "it must name one __global__ function, with all its template arguments and without overloads"
        detail = reason[1] if reason and "wy_" not in reason[1] else advice
        return f"{self.unit.file_name}: cannot instantiate {self.kernel}: {detail}"
