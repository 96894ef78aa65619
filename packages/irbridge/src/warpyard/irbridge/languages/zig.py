"""Zig. Constants are declarations of the root file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from warpyard.core import DTYPES, CompileError, files
from warpyard.core.directive_scanner import SLASHES
from warpyard.core.operators import Value
from warpyard.launcher.frontends import settings

from ..llvm.messages import Unit
from .driver import (
    GET_ZIG,
    LIBRARY,
    Compiler,
    Language,
    Translation,
    ask,
    on_path,
    set_declared,
    set_in_modules,
    type_name,
    zig_wheel,
)
from .zig_spellings import modernised

_TYPES = {
    **{name: f"{name[0]}{entry.bits}" for name, entry in DTYPES.items() if re.fullmatch(r"(u?int|float)\d+", name)},
    "bfloat16": '@import("warpyard").BF16',
}


class Zig(Language):
    name, suffixes, variable = "Zig", (".zig",), "WARPYARD_ZIG"
    syntax, function = SLASHES, r"\bfn\s+(\w+)"

    def find(self, named: tuple[str, ...] | None) -> Compiler:
        wheel = zig_wheel()
        command = named or ((str(wheel / "zig"),) if wheel else on_path("zig"))
        if command is None:
            raise CompileError(f"Zig's compiler was not found; {GET_ZIG}, or name one in WARPYARD_ZIG")
        return Compiler(command, f"zig {ask(*command, 'version')}")

    def references(self, code: str, stem: str) -> Iterable[str]:
        return re.findall(r'@(?:import|embedFile)\(\s*"([^"\n]+)"', code)

    def translate(self, job: Translation) -> Unit:
        code = files.read_text(job.path)
        for name, value in job.constants.items():
            code = _with_constant(code, name, value)
        set_in_modules(job, _declaration)
        early = tuple(map(int, re.findall(r"\d+", job.compiler.version)[:2])) < (0, 14)
        code = code if early else modernised(code)
        # The usual handler formats a message that nobody sees.
        if not early and not re.search(r"\b(const|fn)\s+panic\b", code):
            code += '\npub const panic = @import("std").debug.no_panic;\n'
        job.path.write_text(code, "utf-8")
        mode = [] if any(option.startswith("-O") for option in job.options) else ["-OReleaseFast"]
        arguments = [
            *("build-obj", *mode, "-fno-strip", "-fno-emit-bin", "--name", job.output.stem, "--color", "off"),
            # Zig keeps its parsed standard library in the global cache; without it each run takes seconds.
            *("--cache-dir", str(job.output.parent / "zig"), "--global-cache-dir", str(_global_cache())),
            *("-target", "nvptx64-cuda", *job.options),
        ]
        # The bitcode that Zig means for users has been through its optimiser, which copies barriers. The `verbose`
        # output is from before it, and is made only if the other is asked for too.
        if early:  # Such as the one that cutransform's users have. It prints the IR, and cannot read warpyard.zig.
            printed = job.run([*arguments, f"-femit-llvm-bc={job.output}", "--verbose-llvm-ir", job.argument])
            return Unit(job.name, printed, folder=str(job.folder))
        arguments += [
            *("-mcpu", f"{job.processor}+ptx{job.ptx_version}"),
            *(f"-femit-llvm-bc={job.output.with_suffix('.unused')}", f"--verbose-llvm-bc={job.output}"),
            *("--dep", "warpyard", f"-Mroot={job.name}", f"-Mwarpyard={LIBRARY / 'warpyard.zig'}"),
        ]
        return job.unit(job.run(arguments))


def _global_cache() -> Path:
    return settings.cache_dir().absolute() / "zig"


def _declaration(name: str) -> str:
    return rf"(?:pub\s+)?const\s+{name}(?:\s*:[^=;]+)?"


def _with_constant(code: str, name: str, value: Value) -> str:
    """Sets the file's own `const` of that name, and so keeps its type; otherwise adds one at the end."""
    literal = type_name(name, value, _TYPES) if isinstance(value, str) else str(value).lower()
    return set_declared(code, _declaration(name), literal) or f"{code}\npub const {name} = {literal};\n"


ZIG = Zig()
