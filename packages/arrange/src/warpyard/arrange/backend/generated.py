"""The slow part of a build: a generated module to PTX and a cubin."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import linecache
import sys
from dataclasses import dataclass, replace
from typing import Any

from warpyard.core import Config, Target, Variant, forks
from warpyard.launcher import Job
from warpyard.launcher.frontends import toolchain

from ..compiler.generate import Module
from ..errors import ApplicationError, ResourceError
from .lines import Origin, relocated
from .recipe import launch_of, shared_limit, too_much_shared
from .versions import all_versions, capability_of

_defining = forks.lock()


def parsing() -> contextlib.AbstractContextManager[Any]:
    """Goes around the generation of a module. Before 3.11.8, Python can fail if two threads parse at once."""
    return _defining if sys.version_info < (3, 11, 8) else contextlib.nullcontext()


@dataclass(frozen=True)
class Request:
    module: Module
    target: Target
    config: Config
    warps: int
    stages: int
    fit_stages: bool
    """Whether to use fewer stages if these do not fit in shared memory."""
    without_maps: Module | None = None
    """What to compile instead if the module's tensor maps need too much shared memory."""
    debug: bool = False
    """Whether assertions are compiled in."""


def job(request: Request) -> Job:
    return Job(f"{all_versions()}\n{request!r}", functools.partial(compile_variant, request))


def compile_variant(request: Request) -> Variant:
    module, stages, limit = request.module, request.stages, shared_limit(request.target)
    ptx, facts = _to_ptx(request, stages)
    while request.fit_stages and facts["shared"] > limit and stages > 1 and module.multiplies:
        stages -= 1
        ptx, facts = _to_ptx(request, stages)
    if facts["shared"] > limit and request.without_maps:
        variant = compile_variant(replace(request, module=request.without_maps, without_maps=None))
        return replace(variant, notes=(*variant.notes, "tensor maps would not fit in shared memory"))
    if facts["shared"] > limit:
        raise ResourceError(too_much_shared(module.entry, facts["shared"], request.target))
    compiled = toolchain.assemble(ptx, request.target, facts["name"])
    notes = [f"{stages} pipeline stages are as many as fit in shared memory"] * (stages != request.stages)
    return Variant(
        request.target,
        request.config,
        compiled.entry,
        compiled.ptx,
        compiled.cubin,
        launch_of(module.grid, [slot.param for slot in module.slots], facts),
        module.guards,
        compiled.resources,
        module.text,
        tuple(notes),
    )


def _to_ptx(request: Request, stages: int) -> tuple[str, dict[str, Any]]:
    from . import private  # A launch that is cached does not import Triton.

    module, target = request.module, request.target
    file = f"arrange-{hashlib.sha256(module.text.encode()).hexdigest()[:16]}.py"
    namespace: dict[str, Any] = {"__name__": "warpyard_arrange_kernel"}
    options = {"num_warps": request.warps, "num_stages": stages, "debug": request.debug, "sanitize_overflow": False}
    types = {slot.name: slot.type for slot in module.slots}
    multiples: Any = {(at,): slot.multiple for at, slot in enumerate(module.slots) if slot.multiple > 1}
    with _defining, private.compiling_for_real():
        linecache.cache[file] = (len(module.text), None, module.text.splitlines(keepends=True), file)
        try:
            exec(compile(module.text, file, "exec"), namespace)
            capability = capability_of(target)
            ptx, facts = private.compile_to_ptx(namespace[module.entry], types, {}, multiples, options, capability)
        except private.TritonError as error:
            raise _explained(
                error.reason, [place.line for place in error.places if place.file == file], module
            ) from None
        finally:
            linecache.cache.pop(file, None)

    def users(name: str, line: int) -> Origin | None:
        return module.origins[line - 1] if name.endswith(file) else None

    return relocated(ptx, module.origins[0], users), facts


def _explained(reason: str, lines: list[int], module: Module) -> ApplicationError:
    """Triton's complaint, at the user's line. That of a function of the prelude is the line of its call."""
    users = [line for line in lines if module.origins[line - 1] != module.origins[0]] or lines
    if not users:
        return ApplicationError(module.origins[0].quote(reason))
    generated = module.text.split("\n")[users[-1] - 1].partition("  # ")[0].strip()
    return ApplicationError(
        module.origins[users[-1] - 1].quote(reason) + f"\nwhich became this Triton:\n    {generated:.400}"
    )
