"""Rust, through rustc: for nvptx64 if its `core` is installed, else for this machine, to be retargeted."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from warpyard.core import DTYPES, CompileError, UnsupportedError, files
from warpyard.core.directive_scanner import SLASHES, statements
from warpyard.core.operators import Value

from ..llvm.messages import Unit
from .driver import LIBRARY, Compiler, Language, Translation, ask, on_path, set_declared, set_in_modules, type_name

TRIPLE = "nvptx64-nvidia-cuda"
ADD_TARGET = f"add the GPU target with `rustup target add {TRIPLE}`"
_TYPES = {
    **{name: f"{name[0]}{entry.bits}" for name, entry in DTYPES.items() if re.fullmatch(r"(u?int|float)\d+", name)},
    "float16": "crate::warpyard::F16",
    "bfloat16": "crate::warpyard::BF16",
}
# Compiled for this machine, each of these would describe the CPU, and most would do so silently.
_NEEDS_THE_TARGET = re.compile(
    r"\bcfg(?:_attr)?!?\s*\([^;{]*?\btarget_(?:arch|os|feature|vendor|family|env)\b"
    r'|\b(?:core|std)::arch\b|\b(?:global_)?asm!|"(?:ptx|gpu)-kernel"'
)
_VISIBILITY = r"(?:pub(?:\(\w+\))?\s+)?"
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//.*|/\*(?s:.*?)\*/')


class Rust(Language):
    name, suffixes, variable = "Rust", (".rs",), "WARPYARD_RUSTC"
    syntax, function = SLASHES, r"\bfn\s+(\w+)"

    def find(self, named: tuple[str, ...] | None) -> Compiler:
        command = named or on_path("rustc")
        if command is None:
            raise CompileError("Rust needs rustc; install it with rustup, or name one in WARPYARD_RUSTC")
        libraries = Path(ask(*command, "--print", "target-libdir", "--target", TRIPLE))
        cross = any(libraries.glob("libcore*.rlib"))
        route = "nvptx64 target" if cross else "host IR, retargeted"
        return Compiler(command, f"{ask(*command, '--version')}, {route}", cross)

    def references(self, code: str, stem: str) -> Iterable[str]:
        yield from re.findall(r'(?:\binclude\w*!\s*[([{]|\bpath\s*=)\s*"([^"\n]+)"', code)
        inline = re.findall(r"\bmod\s+(\w+)\s*\{", code)
        for module in re.findall(r"\bmod\s+(?:r#)?(\w+)\s*;", code):
            for parent in ("", stem, *inline, *(f"{stem}/{name}" for name in inline)):
                yield from (str(Path(parent, f"{module}.rs")), str(Path(parent, module, "mod.rs")))

    def translate(self, job: Translation) -> Unit:
        if not job.compiler.cross:
            _refuse_what_needs_the_target(job)
        code = files.read_text(job.path)
        for name, value in job.constants.items():
            code = _with_constant(_set_in_kernel(code, job.kernel, name, value), name, value)
        set_in_modules(job, _declaration)
        if not re.search(r"\bmod\s+warpyard\b", code) and any(
            "warpyard" in _uncommented(text) for text in (code, *(text for _, text in _modules(job)))
        ):
            code += "\nmod warpyard;"
        job.path.write_text(code, "utf-8")
        if not (library := job.path.with_name("warpyard.rs")).exists():
            shutil.copyfile(LIBRARY / "warpyard.rs", library)
        route = ["--target", TRIPLE, f"-Ctarget-cpu={job.processor}"] if job.compiler.cross else ["-Cpanic=abort"]
        edition = [] if any(option.startswith("--edition") for option in job.options) else ["--edition=2021"]
        arguments = [
            *("--crate-type=lib", f"--crate-name={job.output.stem}", "--color=never", *route, *edition),
            # Neither of rustc's optimisers may run: both copy a barrier into the arms of a branch.
            *("-Copt-level=3", "-Cno-prepopulate-passes", "-Zmir-enable-passes=-JumpThreading"),
            *("-Cdebuginfo=2", "-Ccodegen-units=1", "-Aimproper_ctypes_definitions"),
            *job.options,
            *(f"--emit=llvm-bc={job.output}", job.argument),
        ]
        return job.unit(job.run(arguments, RUSTC_BOOTSTRAP="1"))


def _modules(job: Translation) -> list[tuple[str, str]]:
    paths = [path for path in sorted(job.path.parent.rglob("*.rs")) if path.name != "warpyard.rs"]
    return [(str(Path(job.name).parent / path.relative_to(job.path.parent)), files.read_text(path)) for path in paths]


def _uncommented(code: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), code)


def _refuse_what_needs_the_target(job: Translation) -> None:
    for name, code in _modules(job):
        if found := _NEEDS_THE_TARGET.search(bare := _uncommented(code)):
            line = bare.count("\n", 0, found.start()) + 1
            raise UnsupportedError(
                f"{name}:{line}: `{found[0]}` would mean this machine's CPU, since rustc has no {TRIPLE} library here "
                f"and compiles for the host; {ADD_TARGET}"
            )


def _declaration(name: str) -> str:
    return rf"{_VISIBILITY}(?:const|static)\s+{name}\s*:[^=;]+"


def _set_in_kernel(code: str, kernel: str, name: str, value: Value) -> str:
    """A `const` inside the kernel would hide the crate's."""
    for statement in statements(code, "", SLASHES) if not isinstance(value, str) else ():
        words = statement.words
        if words[:2] == ["const", name] and "=" in words and any(kernel in s.words for s in statement.scopes):
            start, end = statement.tokens[words.index("=")].end(), statement.tokens[-1].end()
            return code[:start] + f" {str(value).lower()}" + "\n" * code.count("\n", start, end) + code[end:]
    return code


def _with_constant(code: str, name: str, value: Value) -> str:
    """Sets the crate's own `const` or `type` of that name, and so keeps its type; otherwise adds one at the end."""
    if isinstance(value, str):
        literal = type_name(name, value, _TYPES)
        pattern, added = rf"{_VISIBILITY}type\s+{name}", f"pub type {name} = {literal};"
    else:
        literal = str(value).lower()
        kind = {"bool": "bool", "float": "f32"}.get(type(value).__name__) or (
            "isize" if literal.startswith("-") else "usize"
        )
        pattern, added = _declaration(name), f"pub const {name}: {kind} = {literal};"
    if re.search(rf"^{_VISIBILITY}use\b[^;]*\b{name}\b", code, re.MULTILINE) and not isinstance(value, str):
        return code
    return set_declared(code, pattern, literal) or f"{code}\n#[allow(nonstandard_style, dead_code)] {added}"


RUST = Rust()
