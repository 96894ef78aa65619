"""A set of source files with everything that decides how they compile."""

from __future__ import annotations

import hashlib
import math
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import llvmlite

from warpyard.core import CompileError, Target, WarpyardError, dtype, expr, files
from warpyard.core.operators import Value

from .languages import COMPILED, Compiler, Translation, language_of
from .languages.driver import command_of
from .llvm import client
from .llvm.lines import MIRROR
from .llvm.messages import Request, Result, Unit
from .snapshot import Code, Snapshot

NEWEST_PTX = 90
# LLVM's processors, each with the lowest PTX version that has it and all that the device library uses.
_PROCESSORS = {80: 80, 86: 80, 87: 80, 89: 80, 90: 80, 100: 86, 103: 88, 110: 90, 120: 87, 121: 88}

Command = files.PathLike | Sequence[str]


@dataclass(frozen=True)
class Program:
    """Plain data, so a worker process can compile it."""

    snapshot: Snapshot
    constants: Mapping[str, Value]
    options: Mapping[str, tuple[str, ...]]
    """Compiler flags, by the name of the language."""
    named_compilers: Mapping[str, tuple[str, ...]]
    stub_undefined: bool

    @staticmethod
    def read(
        inputs: Sequence[files.PathLike | Code],
        *,
        constants: Mapping[str, Any] | None = None,
        include_dirs: Sequence[files.PathLike] = (),
        options: Sequence[str] | Mapping[str, Sequence[str]] = (),
        compiler: Command | Mapping[str, Command] | None = None,
        stub_undefined: bool = False,
    ) -> Program:
        if isinstance(options, str) or isinstance(include_dirs, str | os.PathLike):
            raise CompileError("options and include_dirs are lists, with one flag or folder to an item")
        flags = {language: tuple(words) for language, words in _by_language(options).items()}
        # A folder given as a flag must be copied like any other, or an edit in it would go unnoticed.
        folders = list(include_dirs)
        for language in flags.keys() & {"C", "C++"}:
            flags[language] = _without_folders(flags[language], folders)
        snapshot = Snapshot.take(inputs, list(dict.fromkeys(folders)))
        commands = {language: command_of(command) for language, command in _by_language(compiler).items()}
        values = {name: _constant(name, value) for name, value in (constants or {}).items()}
        return Program(snapshot, values, flags, commands, stub_undefined)

    @property
    def label(self) -> str:
        return ", ".join(self.snapshot.roots)

    def compiler(self, name: str) -> Compiler:
        language = language_of(name)
        return language.compiler(self.named_compilers.get(language.name))

    def key(self) -> str:
        """Changes whenever the same request could give other PTX."""
        versions = [self.compiler(name).version for name in self.snapshot.roots]
        settings = (sorted(self.constants.items()), sorted(self.options.items()), self.stub_undefined)
        return ascii(("irbridge", _own_digest(), llvmlite.__version__, versions, self.snapshot.digest(), settings))

    def translate(
        self, kernel: str, constants: Mapping[str, Value], processor: str, ptx: int, notes: list[str]
    ) -> list[Unit]:
        units = []
        with tempfile.TemporaryDirectory(prefix="warpyard-") as scratch:
            root = Path(scratch).resolve()
            for at, name in enumerate(self.snapshot.roots):
                language = language_of(name)
                job = Translation(
                    name,
                    self.snapshot.write(Path(f"{root}/{at}{MIRROR}")),
                    root / f"unit{at}.bc",
                    self.compiler(name),
                    processor,
                    ptx,
                    constants,
                    self.options.get(language.name, ()),
                    self.snapshot.include_dirs,
                    [name, *(other for other in self.snapshot.contents if other not in self.snapshot.roots)],
                    kernel,
                    notes,
                )
                units.append(language.translate(job))
        return units

    def lower(
        self,
        names: Sequence[str],
        tunables: Mapping[str, Value],
        target: Target,
        stop_after: Literal["signatures", "ir", "ptx"] = "ptx",
        ptx_version: int = 0,
    ) -> Result:
        """Compiles the named kernels, or all. A target that LLVM does not know gets the PTX of the one before it."""
        client.start()
        number = max(known for known in _PROCESSORS if known <= target.number)
        processor, ptx_version = f"sm_{number}{target.suffix}", max(ptx_version, _PROCESSORS[number])
        constants = {name: _constant(name, value) for name, value in {**tunables, **self.constants}.items()}
        notes: list[str] = []
        kernel = names[0].rpartition("::")[2] if len(names) == 1 else ""
        units = tuple(self.translate(kernel, constants, processor, ptx_version, notes))
        device = None if stop_after == "signatures" else libdevice()
        result = client.ask(
            Request(units, tuple(names), constants, processor, ptx_version, device, self.stub_undefined, stop_after)
        )
        return replace(result, notes=(*notes, *result.notes))


def _by_language(setting: Any) -> dict[str, Any]:
    """One setting for all languages, or a mapping from `c`, `c++`, `rust` and `zig`."""
    names = {language.name.lower(): language.name for language in COMPILED}
    if not isinstance(setting, Mapping):
        return dict.fromkeys(names.values(), setting) if setting else {}
    if unknown := [key for key in setting if str(key).lower() not in names]:
        raise CompileError(f"unknown language {unknown[0]!r}; the languages are {', '.join(names)}")
    return {names[key.lower()]: value for key, value in setting.items()}


def _without_folders(flags: Sequence[str], folders: list[files.PathLike]) -> tuple[str, ...]:
    """Moves the folders of `-I` and `-isystem` from `flags` to `folders`."""
    kept, words = [], iter(flags)
    for word in words:
        if found := re.fullmatch(r"-(?:I|isystem|iquote)(.*)", word):
            folders.append(found[1] or next(words, ""))
        else:
            kept.append(word)
    return tuple(kept)


def _constant(name: str, value: Any) -> Value:
    """A number, a boolean, or the name of a type. Element types of NumPy and torch become their names."""
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise CompileError(f"{name!r} cannot be the name of a constant")
    try:
        plain = expr.wrap(value).value if not isinstance(value, type) else dtype(value).name
    except WarpyardError:
        try:
            return dtype(value).name
        except WarpyardError:
            plain = None
    if plain is None or (isinstance(plain, float) and not math.isfinite(plain)):
        raise CompileError(f"constant {name} is {value!r}; give a finite number, a boolean or a type")
    return plain


@cache
def libdevice() -> str | None:
    from cuda import pathfinder

    try:
        return str(pathfinder.find_bitcode_lib("device"))
    except pathfinder.BitcodeLibNotFoundError:
        return None


@cache
def _own_digest() -> str:
    """Of the code and the device library that shape the PTX."""
    package = Path(__file__).parent
    paths = sorted(
        path for part in ("languages/*.py", "llvm/*.py", "library/**/*.*", "*.py") for path in package.glob(part)
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
