"""The slow part of a build: Triton text to PTX and a cubin. Only this module imports Triton, and only when it runs."""

from __future__ import annotations

import functools
import hashlib
import linecache
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any, Final

from warpyard.core import Config, Launch, Param, Scalar, Target, TensorMap, Variant, Workspace, __version__, expr, forks
from warpyard.launcher import Job
from warpyard.launcher.frontends import settings, toolchain

from .compiler.code import Origin
from .compiler.generate import Module
from .errors import ApplicationError, ResourceError

PTX_VERSION = 87
"""The lowest that serves every instruction that Triton emits for these targets."""

_SWIZZLES: Final = (0, 32, 64, 128)
_LOC = r"(?m)^[ \t]*\.loc\s.*"

_compiling = forks.lock()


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


@functools.cache
def triton_version() -> str:
    return metadata.version("triton")


def checks_assertions() -> bool:
    return settings.check() or os.environ.get("TRITON_DEBUG", "").lower() in ("1", "true", "on")


def is_hopper(target: Target) -> bool:
    """Triton makes Hopper-only code of capability 90 and up, so every other later target gets Ada's."""
    return target.name == "sm_90a"


def job(request: Request) -> Job:
    versions = (__version__, triton_version(), toolchain.version(), PTX_VERSION)
    return Job(f"{versions}\n{request!r}", functools.partial(compile_variant, request))


def compile_variant(request: Request) -> Variant:
    module, stages = request.module, request.stages
    limit = request.target.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
    with _compiling, forks.compiling():
        ptx, facts = _to_ptx(request, stages)
        while request.fit_stages and facts["shared"] > limit and stages > 1 and module.multiplies:
            stages -= 1
            ptx, facts = _to_ptx(request, stages)
    if facts["shared"] > limit and request.without_maps:
        variant = compile_variant(replace(request, module=request.without_maps, without_maps=None))
        return replace(variant, notes=(*variant.notes, "tensor maps would not fit in shared memory"))
    if facts["shared"] > limit:
        raise ResourceError(
            f"{module.entry} needs {facts['shared']} bytes of shared memory, and {request.target} has {limit}; "
            "use smaller tiles or fewer stages"
        )
    compiled = toolchain.assemble(_with_users_lines(ptx, module), request.target, facts["name"])
    # Triton adds two parameters: scratch memory for the kernel, and for its profiler.
    scratch = facts["global_scratch_size"]
    hidden = (Workspace(module.grid * scratch) if scratch else Scalar("uint64", 0), Scalar("uint64", 0))  # type: ignore[arg-type]
    params = (*_params(module, facts), *hidden)
    launch = Launch(module.grid, 32 * facts["num_warps"], shared=facts["shared"], params=params)  # type: ignore[arg-type]
    notes = [f"{stages} pipeline stages are as many as fit in shared memory"] * (stages != request.stages)
    return Variant(
        request.target,
        request.config,
        compiled.entry,
        compiled.ptx,
        compiled.cubin,
        launch,
        module.guards,
        compiled.resources,
        module.text,
        tuple(notes),
    )


def _params(module: Module, facts: dict[str, Any]) -> Iterator[Param]:
    """A tensor map takes Triton's box and swizzle, and is followed by its sizes and strides."""
    layouts = iter(facts.get("tensordesc_meta") or ())
    for param in (slot.param for slot in module.slots):
        if not isinstance(param, TensorMap):
            yield param
            continue
        layout = next(layouts)
        yield replace(param, box=tuple(layout["block_size"][::-1]), swizzle=_SWIZZLES[layout["swizzle"]])
        yield from (Scalar("int32", size) for size in param.sizes[::-1])
        yield from (Scalar("int64", stride // layout["elem_size"]) for stride in param.strides[::-1])
        yield Scalar("int64", expr.wrap(1))


def _file_name(module: Module) -> str:
    return f"arrange-{hashlib.sha256(module.text.encode()).hexdigest()[:16]}.py"


def _to_ptx(request: Request, stages: int) -> tuple[str, dict[str, Any]]:
    """Runs Triton's stages one by one. `triton.compile` would keep a cache of its own, and assemble as well."""
    import triton
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend

    module, target = request.module, request.target
    gpu = GPUTarget("cuda", 90 if is_hopper(target) else min(target.number, 89), 32)
    file, namespace = _file_name(module), {"__name__": "warpyard_arrange_kernel"}
    linecache.cache[file] = (len(module.text), None, module.text.splitlines(keepends=True), file)
    chosen = {"num_warps": request.warps, "num_stages": stages, "ptx_version": PTX_VERSION, "enable_fp_fusion": True}
    chosen |= {"debug": request.debug, "sanitize_overflow": False}
    try:
        with triton.knobs.runtime.scope(), triton.knobs.compilation.scope(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They name lines of the generated text.
            triton.knobs.runtime.interpret = triton.knobs.compilation.disable_line_info = False
            exec(compile(module.text, file, "exec"), namespace)
            promises = {(at,): [["tt.divisibility", s.multiple]] for at, s in enumerate(module.slots) if s.multiple > 1}
            unit = ASTSource(namespace[module.entry], {slot.name: slot.type for slot in module.slots}, {}, promises)
            backend = make_backend(gpu)
            options = backend.parse_options(chosen)
            facts, passes = {"target": gpu, **vars(options)}, dict[str, Any]()
            backend.add_stages(passes, options, unit.language)
            context = ir.context()
            ir.load_dialects(context)
            backend.load_dialects(context)
            code = unit.make_ir(
                gpu, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
            )
            for name in ("ttir", "ttgir", "llir", "ptx"):
                code = passes[name](code, facts)
            return code, facts
    except triton.CompilationError as error:
        raise _explained(error, module) from None
    except RuntimeError as error:
        raise ApplicationError(module.origins[0].quote(f"Triton cannot compile this application: {error}")) from None
    finally:
        del linecache.cache[file]


def _explained(error: Any, module: Module) -> ApplicationError:
    """Triton's complaint, at the user's line. Its errors nest, one for each call, with the reason innermost."""
    lines = module.text.split("\n")
    origin, generated, reason = module.origins[0], "", ""
    while error is not None:
        header = (getattr(error, "src", None) or "").partition("\n")[0]
        if header in lines[1:] and header.startswith("def ") and hasattr(error.node, "lineno"):
            at = lines.index(header) + error.node.lineno - 1
            origin, generated = module.origins[at], lines[at].partition("  # ")[0].strip()
        reason = (error.error_message if hasattr(error, "error_message") else str(error) or repr(error)) or reason
        error = error.__cause__
    reason = re.sub(r"""^\w+\((['"])(.*)\1\)$""", r"\2", reason, flags=re.DOTALL)
    return ApplicationError(
        origin.quote(reason) + f"\nwhich became this Triton:\n    {generated:.400}" * bool(generated)
    )


def _with_users_lines(ptx: str, module: Module) -> str:
    """Points the line information at the application. Triton's own library functions take the line of their call."""
    files = {name: int(number) for number, name in re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', ptx)}
    ours = next((number for name, number in files.items() if name.endswith(_file_name(module))), None)
    numbers: dict[str, int] = {}
    latest: Origin = module.origins[0]

    def relocate(match: re.Match[str]) -> str:
        nonlocal latest
        places = [
            (int(file), int(line)) for file, line in re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)", match[0])
        ]
        lines = [line for file, line in places if file == ours and line]
        lines += map(int, re.findall(re.escape(_file_name(module)) + r":([1-9]\d*)", match[0]))
        latest = module.origins[lines[0] - 1] if lines else latest
        return f"\t.loc\t{numbers.setdefault(latest.file, len(numbers) + 1)} {latest.line} 0"

    # The debug sections after the code describe the generated file.
    code = re.split(r"^\s*\.(?:file|section)\s", ptx, maxsplit=1, flags=re.MULTILINE)[0]
    # Newer LLVMs count the lines of inline assembly as lines of the source. Only the first of them is right.
    code = re.sub(r"(?s)(// begin inline asm\n(?:\s*\.loc[^\n]*)?)(.*?// end inline asm)", _without_later_lines, code)
    code = re.sub(_LOC, relocate, code)
    return code + "".join(f'\t.file\t{number} "{_quotable(file)}"\n' for file, number in numbers.items())


def _without_later_lines(assembly: re.Match[str]) -> str:
    return assembly[1] + re.sub(_LOC, "", assembly[2])


def _quotable(path: str) -> str:
    """PTX is ASCII, and its strings take C's octal escapes."""
    data = path.encode(errors="surrogateescape")
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in data)
