"""Gathers a source file and the user's headers that it reaches into one value.

The compiler then reads nothing of the user's from disk, so the cache key covers all that was compiled, and a job or a
capture can go to another machine.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpyard.core import StorageError, c_constants, files
from warpyard.core.directive_scanner import C_COMMENT, STRING
from warpyard.launcher.toolchain.headers import standard_headers
from warpyard.launcher.toolchain.libraries import Libraries, is_library, libraries_of

from .declarations import without_pragmas

MAX_SOURCE_BYTES = 64 << 20

_HEADER = r'"[^"\n]+"|<[^>\n]+>'
_MENTION = re.compile(
    rf"(?P<start>\#[ \t]*include[ \t]*)(?P<header>{_HEADER})|(?P<computed>\#[ \t]*include[ \t]+\w)"
    rf"|__has_include\s*\(\s*(?P<tested>{_HEADER})|\#[ \t]*define[ \t]+\w+[ \t]+(?P<defined>{_HEADER})"
    rf"|{C_COMMENT}|{STRING}"
)


@dataclass(frozen=True)
class KernelSource:
    """A file, or with `content`, text that stands for a file of that name."""

    file_name: str
    content: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "file_name", os.fspath(self.file_name))
        if self.content is not None:
            object.__setattr__(self, "content", self.content.removeprefix("\ufeff").replace("\r\n", "\n"))

    def read(self, directories: Sequence[str] = ()) -> KernelSource:
        """This source with its content, and with the name that it was found under."""
        if self.content is not None:
            return self
        searched = search_path(directories)
        path = _locate(self.file_name, searched)
        if path is None:
            places = "" if os.path.isabs(self.file_name) else f" in {', '.join(map(os.path.abspath, searched))}"
            raise MissingSourceError(f"there is no file {self.file_name}{places}")
        return KernelSource(path, files.read_text(path, MAX_SOURCE_BYTES))


class MissingSourceError(StorageError, FileNotFoundError):
    """A kernel's source file was not found."""


SourceLike = KernelSource | str | os.PathLike[str]


def as_source(source: SourceLike) -> KernelSource:
    return source if isinstance(source, KernelSource) else KernelSource(os.fspath(source))


@dataclass(frozen=True)
class Unit:
    """Everything that is compiled. `#include` lines name the keys of `headers`, and `preincluded` lists some."""

    file_name: str
    text: str
    headers: Mapping[str, str]
    preincluded: tuple[str, ...] = ()

    @functools.cached_property
    def digest(self) -> str:
        parts = [self.file_name, self.text, sorted(self.headers.items()), self.preincluded]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text, *self.headers.values())

    @property
    def files(self) -> dict[str, str]:
        return {self.file_name: self.text, **self.headers}

    @functools.cached_property
    def libraries(self) -> Libraries:
        return libraries_of(self.texts)

    def edited(self, edit: Callable[[str, str], str]) -> Unit:
        """`edit` is given each file's text and name."""
        headers = {name: edit(text, name) for name, text in self.headers.items()}
        return dataclasses.replace(self, text=edit(self.text, self.file_name), headers=headers)

    def with_constants(
        self, values: Mapping[str, str], asked: Iterable[str], kernel: str
    ) -> tuple[Unit, dict[str, str]]:
        """With `values` in place of the files' own, and the macros that remain to be defined."""
        texts, macros = c_constants.set_constants({**self.headers, "": self.text}, values, asked, kernel)
        return dataclasses.replace(self, text=texts.pop(""), headers=texts), macros


def search_path(directories: Sequence[str]) -> list[str]:
    from_environment = re.split("[:;,]", os.environ.get("KERNEL_LAUNCHER_INCLUDE", ""))
    return [*directories, *filter(None, from_environment), ""]


def _locate(name: str, directories: Iterable[str]) -> str | None:
    return next((path for place in directories if os.path.isfile(path := os.path.join(place, name))), None)


def split_include_flags(flags: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """The user's include directories, the headers to include first, and the flags that remain for the compiler."""
    directories, first, rest = [], [], []
    remaining = iter(flags)
    for flag in remaining:
        match = re.fullmatch(r"(?:(-I|--include-path|-isystem)|-include|--pre-include)[= ]?(.*)", flag, re.DOTALL)
        if match is None:
            rest.append(flag)
            continue
        value = match[2] or next(remaining, "")
        if not match[1]:
            first.append(value)
        elif is_library(value):
            rest.append(f"--include-path={value}")
        else:
            directories.append(value)
    return directories, first, rest


def gather(
    source: KernelSource, preincluded: Sequence[KernelSource], directories: Sequence[str], macros: Iterable[str]
) -> Unit:
    """`source` has been read. `macros` are the values of the macros that flags define, in case one names a header.

    A header that is not found is left to the compiler: it is CUDA's, or stands in a branch that is not taken.
    """
    home = os.path.dirname(source.file_name)
    searched = [*search_path(directories), home]
    headers: dict[str, str] = {}
    pending: list[tuple[str, str]] = []
    in_memory = {header.file_name for header in preincluded if header.content is not None}
    macro_headers = [(macro, home) for macro in macros if re.fullmatch(_HEADER, macro)]
    computed = False

    def add(spelling: str, beside: str) -> str | None:
        """The key of the header. It is the real path, so that `#pragma once` holds however the header is reached."""
        name, quoted = spelling[1:-1], spelling[0] == '"'
        if name in in_memory or (not quoted and name in standard_headers()):
            return None
        path = _locate(name, [beside] * quoted + searched)
        if path is None:
            return None
        key = os.path.realpath(path).replace('"', "'")
        if key not in headers:
            headers[key] = files.read_text(path, MAX_SOURCE_BYTES)
            pending.append((key, os.path.dirname(path)))
        return key

    def alias(spelling: str, beside: str) -> None:
        if (key := add(spelling, beside)) not in (None, spelling[1:-1]):
            headers.setdefault(spelling[1:-1], f'#include "{key}"\n')

    def rewrite(text: str, beside: str) -> str:
        def replace(match: re.Match[str]) -> str:
            nonlocal computed
            computed |= bool(match["computed"])
            if match["defined"]:
                macro_headers.append((match["defined"], beside))
            elif match["tested"]:
                alias(match["tested"], beside)
            elif match["header"] and (key := add(match["header"], beside)):
                return f'{match["start"]}"{key}"'
            return match[0]

        return _MENTION.sub(replace, text)

    first = []
    for header in preincluded:
        if header.content is None:
            first.append(add(f'"{header.file_name}"', home) or header.file_name)
        else:
            headers[header.file_name] = rewrite(header.content, home)
            first.append(header.file_name)
    text = rewrite(source.content or "", home)
    while pending or (computed and macro_headers):
        if pending:
            key, beside = pending.pop()
            headers[key] = rewrite(headers[key], beside)
        else:
            alias(*macro_headers.pop())
    return Unit(source.file_name, text, headers, tuple(first))


class Files:
    """A kernel's source and headers, each read once. A tunable flag or macro may bring other headers."""

    def __init__(
        self, source: KernelSource, headers: Sequence[KernelSource], stored: Unit | None, flags: Sequence[str]
    ) -> None:
        self._source = source if stored else source.read(split_include_flags(flags)[0])
        self._headers, self._stored = headers, stored
        self._gathered: dict[Any, Unit] = {}
        self._plain: dict[str, Unit] = {}

    def as_saved(self, flags: Sequence[str], macros: Sequence[str]) -> Unit:
        if self._stored is not None:
            return self._stored
        directories, first, rest = split_include_flags(flags)
        values = [*macros, *(flag.partition("=")[2] for flag in rest if flag.startswith("-D"))]
        named = tuple(value for value in values if value.startswith(('"', "<")))
        key = (tuple(directories), tuple(first), named)
        if key not in self._gathered:
            self._gathered[key] = gather(self._source, [*map(KernelSource, first), *self._headers], directories, named)
        return self._gathered[key]

    def unit(self, flags: Sequence[str], macros: Sequence[str]) -> Unit:
        """As it is compiled, with its pragmas inside comments."""
        saved = self.as_saved(flags, macros)
        if saved.digest not in self._plain:
            self._plain[saved.digest] = saved.edited(without_pragmas)
        return self._plain[saved.digest]
