"""What every language's driver is given, and the running of its compiler."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from warpyard.core import CompileError, files
from warpyard.core.directive_scanner import Syntax
from warpyard.core.operators import Value

from ..llvm.messages import Unit

LIBRARY = Path(__file__).parent.parent / "library"
TIMEOUT_SECONDS = 600
GET_ZIG = "install it with `pip install 'ziglang>=0.17,<0.18'`"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    """Tells one compiler from another in cache keys, and is shown by `warpyard doctor`."""
    cross: bool = True
    """Whether it compiles for the GPU itself. If not, its output for this machine is retargeted."""


@dataclass(frozen=True)
class Translation:
    """One file to compile. `folder` holds a private copy of it and its neighbours, which the driver may edit."""

    name: str
    """The file's path from `folder`."""
    folder: Path
    output: Path
    compiler: Compiler
    processor: str
    ptx_version: int
    constants: Mapping[str, Value]
    options: Sequence[str]
    include_dirs: Sequence[str]
    files: Sequence[str]
    """This file and those that it includes."""
    kernel: str
    """The one kernel that is wanted, if there is just one."""
    notes: list[str] = field(default_factory=list)
    """Collects the compiler's warnings."""

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @property
    def argument(self) -> str:
        return f"./{self.name}" if self.name.startswith(("-", "@")) else self.name

    def run(self, arguments: Sequence[str], **environment: str) -> str:
        """Runs the compiler, and returns what it printed."""
        command = [*self.compiler.command, *arguments]
        try:
            done = subprocess.run(
                command,
                cwd=self.folder,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise CompileError(f"{self.name} did not compile within {TIMEOUT_SECONDS} seconds") from None
        except OSError as error:
            raise CompileError(f"cannot run {command[0]}: {error.strerror}") from None
        log = (done.stdout + done.stderr).replace(f"{self.folder}/", "").strip()
        if done.returncode or not self.output.exists():
            raise CompileError(f"{self.name} does not compile:\n{log or f'{command[0]} ended with {done.returncode}'}")
        return log

    def unit(self, warnings: str) -> Unit:
        if warnings:
            self.notes.append(warnings)
        return Unit(self.name, files.read_bytes(self.output), not self.compiler.cross, str(self.folder))


class Language:
    name: str
    suffixes: tuple[str, ...]
    variable: str | None = None
    """The environment variable that names its compiler."""
    syntax: Syntax | None = None
    """How its comments and directives are written; `None` if it is not text."""
    function: str = ""
    """A pattern for the start of a function; its group is the name."""

    def compiler(self, named: tuple[str, ...] | None = None) -> Compiler:
        """The compiler that the user named, or else the usual one. Raises `CompileError` if there is none."""
        if named is None and self.variable and os.environ.get(self.variable):
            named = command_of(os.environ[self.variable])
        return self.find(named)

    def find(self, named: tuple[str, ...] | None) -> Compiler:
        return Compiler((), "")

    def references(self, code: str, stem: str) -> Iterable[str]:
        """The paths that the file called `stem` may bring in. Naming one too many does no harm."""
        return ()

    def translate(self, job: Translation) -> Unit:
        raise NotImplementedError


def command_of(compiler: files.PathLike | Sequence[str]) -> tuple[str, ...]:
    """A path, a command line or a list of words. Compilers run in a scratch folder, so the program is made absolute."""
    if isinstance(compiler, os.PathLike) or (isinstance(compiler, str) and os.path.isfile(compiler)):
        words = [os.fspath(compiler)]
    else:
        try:
            words = shlex.split(compiler) if isinstance(compiler, str) else [os.fspath(word) for word in compiler]
        except ValueError as error:
            raise CompileError(f"cannot read the compiler command {compiler!r}: {error}") from None
    program = shutil.which(words[0]) if words else None
    if program is None:
        raise CompileError(f"the compiler {compiler!r} was not found, or cannot be run")
    return (os.path.abspath(program), *words[1:])


def on_path(program: str) -> tuple[str, ...] | None:
    return command_of([program]) if shutil.which(program) else None


def zig_wheel() -> Path | None:
    """The folder of the `ziglang` package, which holds Zig, clang and their headers."""
    spec = importlib.util.find_spec("ziglang")
    return Path(spec.origin).parent if spec and spec.origin else None


@cache
def ask(*command: str) -> str:
    """What a compiler prints about itself."""
    try:
        # Not in the caller's folder, where rustup may choose another toolchain than it will in a scratch folder.
        done = subprocess.run(
            command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise CompileError(f"cannot run {command[0]}: {error.strerror}") from None
    if done.returncode:
        raise CompileError(f"`{shlex.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def type_name(name: str, value: str, spellings: Mapping[str, str]) -> str:
    """A string constant names a type or another item. Anything more could change the code around it."""
    if value not in spellings and not re.fullmatch(r"[^\W\d][\w:. ]*", value):
        raise CompileError(f"constant {name} is {value!r}; a string must be the name of a type")
    return spellings.get(value, value)


def set_declared(code: str, pattern: str, value: str) -> str | None:
    """Replaces the value of a top-level constant, keeping line numbers; `None` if there is no such constant."""
    edited, count = re.subn(
        rf"^({pattern}\s*=)([^;]*);",
        lambda match: f"{match[1]} {value}{chr(10) * match[2].count(chr(10))};",
        code,
        flags=re.MULTILINE,
    )
    return edited if count else None


def set_in_modules(job: Translation, pattern: Callable[[str], str]) -> None:
    """Gives numbers to the top-level constants of the files that `job` brings in. `pattern` matches one by its name."""
    for path in (job.folder / name for name in job.files[1:] if Path(name).suffix == job.path.suffix):
        code = files.read_text(path)
        for name, value in job.constants.items():
            if not isinstance(value, str):
                code = set_declared(code, pattern(name), str(value).lower()) or code
        path.write_text(code, "utf-8")
