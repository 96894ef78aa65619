"""C and C++, through clang. Constants are macros."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from warpyard.core import DTYPES, CompileError, c_constants, directive_scanner
from warpyard.core.operators import Value

from ..llvm.messages import Unit
from .driver import GET_ZIG, LIBRARY, Compiler, Language, Translation, ask, on_path, type_name, zig_wheel

_TYPES = {
    **{name: entry.c_name for name, entry in DTYPES.items() if entry.c_name and entry.kind in ("int", "uint")},
    "float16": "_Float16",
    "bfloat16": "__bf16",
    "float32": "float",
    "float64": "double",
}
# Zig ships libc++'s headers without their configuration. This one leaves out all that needs an operating system.
_LIBCXX = [
    "ABI_VERSION=1",
    "ABI_NAMESPACE=__1",
    "DISABLE_VISIBILITY_ANNOTATIONS",
    "PSTL_BACKEND_SERIAL",
    "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
    "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
    *(
        f"HAS_{feature}=0"
        for feature in (
            "THREADS MONOTONIC_CLOCK TERMINAL MUSL_LIBC VENDOR_AVAILABILITY_ANNOTATIONS FILESYSTEM RANDOM_DEVICE "
            "LOCALIZATION UNICODE WIDE_CHARACTERS TIME_ZONE_DATABASE"
        ).split()
    ),
]


class Clang(Language):
    variable = "WARPYARD_CC"
    syntax = directive_scanner.C
    function = r"\bvoid\s+(?:__attribute__\s*\(\(.*?\)\)\s*)*(\w+)\s*\("

    def __init__(self, name: str, suffixes: tuple[str, ...]) -> None:
        self.name, self.suffixes = name, suffixes

    def find(self, named: tuple[str, ...] | None) -> Compiler:
        wheel = zig_wheel()
        # `zig clang` is clang as it comes; `zig cc` adds flags and a cache of its own.
        command = named or ((str(wheel / "zig"), "clang") if wheel else on_path("clang"))
        if command is None:
            raise CompileError(f"{self.name} needs clang, which Zig includes; {GET_ZIG}, or name one in WARPYARD_CC")
        version = ask(*command, "--version").partition("\n")[0]
        if "clang" not in version:
            raise CompileError(f"{command[0]} is {version!r}; {self.name} needs clang, which can emit LLVM IR")
        return Compiler(command, version)

    def references(self, code: str, stem: str) -> Iterable[str]:
        lines = re.findall(r"^[ \t]*#(?:\\\n|.)*", code, re.MULTILINE)
        return [a or b for line in lines for a, b in re.findall(r'"([^"\n]+)"|<([^<>\n]+)>', line)]

    def translate(self, job: Translation) -> Unit:
        arguments = [
            *("--target=nvptx64-nvidia-cuda", f"-march={job.processor}"),
            *("-Xclang", "-target-feature", "-Xclang", f"+ptx{job.ptx_version}"),
            *("-O2", "-Xclang", "-disable-llvm-passes", "-ffp-contract=fast", "-fno-math-errno"),
            *("-g", "-Xclang", "-debug-info-kind=standalone", "-fno-discard-value-names", "-fno-color-diagnostics"),
            *(f"-I{folder}" for folder in job.include_dirs),
            *self._system(job.compiler),
            *(f"-D{name}={value}" for name, value in _set_constants(job).items()),
            *job.options,
            *("-c", "-emit-llvm", job.argument, "-o", str(job.output)),
        ]
        return job.unit(job.run(arguments))

    def _system(self, compiler: Compiler) -> list[str]:
        """The language, and headers that need no host C library."""
        wheel, flags = zig_wheel(), ["-x", "c", "-nostdlibinc"]
        if self.name == "C++":
            flags = ["-x", "c++", "-nostdlibinc", "-std=gnu++20", "-fno-exceptions", "-fno-rtti"]
            flags += ["-fno-threadsafe-statics"]
            if wheel:
                flags += ["-isystem", str(wheel / "lib/libcxx/include"), *(f"-D_LIBCPP_{m}" for m in _LIBCXX)]
        flags += ["-isystem", str(LIBRARY / "include")]
        own_headers = Path(compiler.command[0]).parent / "lib/include"  # Zig's clang does not find them by itself.
        return [*flags, "-isystem", str(own_headers)] if own_headers.is_dir() else flags


def _set_constants(job: Translation) -> dict[str, str]:
    """Writes the constants over the files' own macros and constants, and returns those that `-D` must define."""
    values = {name: _literal(name, value) for name, value in job.constants.items()}
    texts = {name: (job.folder / name).read_text("utf-8-sig", "surrogateescape") for name in job.files}
    edited, flags = c_constants.set_constants(texts, values, values, job.kernel)
    for name, text in edited.items():
        (job.folder / name).write_text(text, "utf-8", "surrogateescape")
    return flags


def _literal(name: str, value: Value) -> str:
    if isinstance(value, str):
        return type_name(name, value, _TYPES)
    return str(int(value)) if isinstance(value, bool) else repr(value)


C, CPP = Clang("C", (".c",)), Clang("C++", (".cpp", ".cc", ".cxx"))
