"""One specialisation of a Triton function, compiled: through memory, then the launcher's cache, then Triton."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import triton

from warpyard.core import CompileError, Config, Target, Variant, archive
from warpyard.launcher.frontends import remember, toolchain

from ..backend import private
from ..backend.lines import Origin, relocated
from ..backend.recipe import shared_limit, too_much_shared
from ..backend.versions import all_versions, capability_of
from . import forms

_FACTS = (
    *("name", "num_warps", "num_ctas", "num_stages", "shared", "global_scratch_size", "tensordesc_meta"),
    *("launch_cooperative_grid", "launch_pdl"),
)
_TRITON = os.path.dirname(triton.__file__) + os.sep


@dataclass
class Request:
    """Paths are a parameter's position, and further positions within a tuple."""

    types: dict[str, Any] = field(default_factory=dict)
    constants: dict[tuple[int, ...], Any] = field(default_factory=dict)
    multiples: dict[tuple[int, ...], int] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Code:
    variant: Variant
    """With no configuration, recipe or guards."""
    facts: Mapping[str, Any]


class Compiler:
    def __init__(self, function: Any) -> None:
        self.function, self.origin = function, private.origin_of(function)
        self._known: dict[str, Code] = {}

    def compile(self, request: Request, target: Target) -> Code:
        constants = {path: forms.constant(value) for path, value in request.constants.items()}
        parts = self.origin, target, request.types, constants, request.multiples, sorted(request.options.items())
        key = f"triton {all_versions()} {archive.VERSION} {private.identity_of(self.function)} {parts}"
        if key not in self._known:
            facts, _, packed = remember(key, lambda: self._compile(request, target)).partition(b"\n")
            self._known[key] = Code(archive.unpack(packed, Variant, "a cached build"), json.loads(facts))
        return self._known[key]

    def _compile(self, request: Request, target: Target) -> bytes:
        try:
            with private.driver_for(target):
                ptx, facts = private.compile_to_ptx(
                    self.function,
                    request.types,
                    request.constants,
                    request.multiples,
                    request.options,
                    capability_of(target),
                )
        except private.TritonError as error:
            *callers, place = [each for each in error.places if _users(each.file, each.line)] or [self.origin]
            message = "\n".join([place.quote(error.reason), *(each.quote("called here") for each in callers[::-1])])
            raise private.as_tritons(CompileError, error.kind, message, error_message=error.reason) from None
        if facts["shared"] > shared_limit(target):
            message = self.origin.quote(too_much_shared(self.function.__name__, facts["shared"], target))
            raise private.out_of_resources(message, facts["shared"], shared_limit(target))
        compiled = toolchain.assemble(relocated(ptx, self.origin, _users), target, facts["name"])
        variant = Variant(
            target,
            Config(),
            compiled.entry,
            compiled.ptx,
            compiled.cubin,
            resources=compiled.resources,
            source=self.function.src,
        )
        return json.dumps({name: facts.get(name) for name in _FACTS}).encode() + b"\n" + archive.pack(variant)


def _users(file: str, line: int) -> Origin | None:
    return None if file.startswith(_TRITON) else Origin(file, line)
