"""One run of the compiler, as a value that can be hashed and sent to another process."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from warpyard.core import CompileError, Config, Launch, Resources, Scope, Target, Variable, Variant
from warpyard.core.directives import as_text
from warpyard.core.operators import Value

from .. import toolchain
from ..building import cache
from ..toolchain import nvcc
from ..toolchain.headers import IMPLICIT
from ..toolchain.libraries import advice_on_header
from ..toolchain.ptx_symbols import reach_of
from . import signature, variables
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

_UNDECLARED = re.compile(r"is undefined|has no member|must be a class or namespace|is not a template")
_HOST_CODE = re.compile(r"<<<|\bmain\s*\(|\bcuda(Malloc|Memcpy|Launch|DeviceSynchronize|GetLastError)")


class NameNotUsable(CompileError):
    """The file compiles, but the kernel's name does not give one function."""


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
    compiler: str | None = None
    """`None` is NVRTC, or nvcc should that refuse."""
    alias: str = ""
    """For an overloaded name, C++ that declares which one is meant."""
    spare: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Macros to define only if the code lacks them."""

    @property
    def address(self) -> str:
        name, bracket, arguments = self.kernel.partition("<")
        scope = name.removesuffix(name.rpartition("::")[2])
        return f"({scope}wy_overload{bracket}{arguments}){self.kernel}" if self.alias else f"&{self.kernel}"

    @functools.cached_property
    def key(self) -> str:
        parts: list[object] = [toolchain.version(), self.unit.digest, self.kernel, self.options, self.target.name]
        parts += [self.alias, self.spare, self.unit.libraries.identity, self.compiler == "nvcc" and nvcc.identity()]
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
            *self.unit.libraries.options(self.compiler == "nvcc", self.flags),
            *(f"--define-macro={name}={text}" for name, text in self.macros.items()),
            *(f"--pre-include={header}" for header in (*first, *self.unit.preincluded)),
        ]

    def _defines(self, name: str) -> bool:
        """Whether the user's files have a type of their own by that name."""
        pattern = rf"^[ \t]*((struct|class)\s+{name}\s*[{{:]|using\s+{name}\s*=|typedef\b[\w \t]*\b{name}\s*;)"
        return any(re.search(pattern, text, re.MULTILINE) for text in self.unit.texts)

    def settled(self) -> tuple[Compilation, tuple[CType, ...]]:
        """With nvcc for its compiler if the file needs that, and the types of the kernel's parameters."""
        by_nvcc, verdict = dataclasses.replace(self, compiler="nvcc"), f"needs nvcc {self.key}"
        if self.compiler == "nvcc" or (self.compiler is None and cache.read(verdict)):
            return by_nvcc, by_nvcc.types()
        try:
            return self, self.types()
        except NameNotUsable:
            raise
        except CompileError as refusal:
            absent = re.search(r'(?:cannot|could not) open source file "(.*?)"', str(refusal))
            is_program = bool(absent or any(map(_HOST_CODE.search, self.unit.texts)))
            if problem := "the compiler was fixed to NVRTC" if self.compiler else nvcc.missing():
                advice = (
                    [advice_on_header(absent[1])]
                    if absent and "." in absent[1] and not self.unit.libraries.torch
                    else []
                )
                advice += [f"Host code and the host's headers need nvcc, but {problem}."] * is_program
                raise CompileError("\n".join([str(refusal), *advice])) from None
            try:
                types = by_nvcc.types()
            except CompileError as error:
                # Each compiler also trips over what only the other allows, so the shorter list is the user's own.
                is_shorter = str(error).count("): error") < str(refusal).count("): error")
                raise error if is_program or is_shorter or isinstance(error, NameNotUsable) else refusal from None
        cache.write(verdict, b"yes")
        return by_nvcc, types

    def types(self) -> tuple[CType, ...]:
        if self.compiler == "nvcc":
            return self._by_nvcc(self.alias, self.address, self.address)[1]
        return self._probe(self.alias, self.address)

    def _probe(self, alias: str, address: str) -> tuple[CType, ...]:
        """The parameter types of the function at `address`."""
        if self.compiler == "nvcc":
            return self._by_nvcc(alias, address, f"&{signature.PROBE_ENTRY}")[1]
        appendix = signature.probe(alias, address)
        symbol = cache.remember(
            self.key + appendix, lambda: self._by_nvrtc(appendix, signature.PROBE_ENTRY).entry.encode()
        )
        return signature.read_types(symbol.decode())

    def variant(self, types: tuple[CType, ...], config: Config, launch: Launch) -> Variant:
        compiled = self._kernel(types)
        notes = (compiled.log,) if compiled.log else ()
        code = compiled.entry, compiled.ptx, compiled.cubin
        return Variant(
            self.target, config, *code, launch, (), compiled.resources, self.unit.text, notes, self._variables(compiled)
        )

    def _kernel(self, types: tuple[CType, ...]) -> toolchain.Compiled:
        if self.compiler == "nvcc":
            compiled, found = self._by_nvcc(self.alias, self.address, self.address)
            if [each.passing for each in found] != [each.passing for each in types]:
                raise CompileError(f"{self.unit.file_name}: cannot instantiate {self.kernel}: {signature.SAME_TYPES}")
            return compiled
        try:
            appendix = signature.check(self.alias, self.address, types)
            return self._by_nvrtc(appendix, self.address if self.alias else self.kernel)
        except CompileError as refusal:
            # The body of a template is not read until now, and may be what needs the host's library.
            if self.compiler is None and _UNDECLARED.search(str(refusal)) and not nvcc.missing():
                with contextlib.suppress(CompileError):
                    return dataclasses.replace(self, compiler="nvcc")._kernel(types)
            raise

    def _with_missing_macros(self, error: CompileError) -> Compilation | None:
        names = set(re.findall(r'identifier "(\w+)" is undefined', str(error))) - set(self.macros)
        missing = {name: value for name, value in self.spare.items() if name in names}
        return dataclasses.replace(self, macros={**self.macros, **missing}) if missing else None

    def _variables(self, compiled: toolchain.Compiled) -> tuple[Variable, ...]:
        symbols = reach_of(compiled.ptx, compiled.entry).used
        types: Sequence[CType | None] = [None] * len(symbols)
        if symbols:
            with contextlib.suppress(CompileError):  # One of them has no name that C++ lets an outsider use.
                types = self._probe(variables.alias(symbols), variables.ADDRESS)
        return tuple(variables.described(*pair, self.unit.texts) for pair in zip(symbols, types, strict=True))

    def _by_nvrtc(self, appendix: str, entry: str, implicit: bool = False) -> toolchain.Compiled:
        """What nvcc includes by itself is added only when it is missed, as the file may have its own `uint`."""
        unit = self.unit
        try:
            return toolchain.compile_cuda(
                unit.text + appendix,
                self.target,
                file_name=unit.file_name,
                entry=entry,
                options=[f"--pre-include={IMPLICIT}"] * implicit + self.options,
                headers=unit.headers,
            )
        except CompileError as error:
            failure = self._explained(str(error))
        if mended := self._with_missing_macros(failure):
            return mended._by_nvrtc(appendix, entry, implicit)
        if not implicit and _UNDECLARED.search(str(failure)):
            try:
                return self._by_nvrtc(appendix, entry, implicit=True)
            except CompileError as error:
                failure = min(error, failure, key=lambda each: str(each).count("): error"))
        raise failure from None

    def _by_nvcc(self, alias: str, address: str, kernel: str) -> tuple[toolchain.Compiled, tuple[CType, ...]]:
        """A run may take a minute, so one gives the code of `kernel` and the types of the function at `address`."""
        appendix = signature.probe(alias, address)

        def run(compilation: Compilation = self) -> bytes:
            try:
                compiled, symbols = nvcc.compile_program(
                    self.unit.text + appendix,
                    self.target,
                    file_name=self.unit.file_name,
                    addresses=[kernel, f"&{signature.PROBE_ENTRY}"],
                    options=compilation.options,
                    headers=self.unit.headers,
                )
            except CompileError as error:
                if mended := compilation._with_missing_macros(error):
                    return run(mended)
                raise self._explained(str(error)) from None
            return json.dumps([dataclasses.asdict(compiled) | {"cubin": compiled.cubin.hex()}, symbols[1]]).encode()

        stored, probe = json.loads(cache.remember(self.key + appendix, run))
        stored |= {"cubin": bytes.fromhex(stored["cubin"]), "resources": Resources(**stored["resources"])}
        return toolchain.Compiled(**stored), signature.read_types(probe)

    def _explained(self, message: str) -> CompileError:
        """Errors in the appended text mostly follow from the user's own, or from each other; the first is enough."""
        paragraphs = message.split("\n\n")
        ours = [part for part in paragraphs if re.search(rf"({signature.LABEL}|__nv_name_map)\(\d+\): error", part)]
        if not ours:
            return CompileError(message)
        theirs = [part for part in paragraphs if part not in ours and "errors detected" not in part]
        if any(re.search(r"\(\d+\): (catastrophic )?error", part) for part in theirs):
            return CompileError("\n\n".join(theirs))
        reason = re.search(r"\(\d+\): error: (.*)", ours[0])
        advice = "it must name one __global__ function, with all its template arguments"
        detail = reason[1] if reason and "wy_" not in reason[1] else advice
        return NameNotUsable(f"{self.unit.file_name}: cannot instantiate {self.kernel}: {detail}")
