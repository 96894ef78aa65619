"""The user's files, read once.

Compilers see only this copy, so a file edited later can never be cached under the key of its earlier text.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from warpyard.core import CompileError, StorageError, files

from .languages import language_of

MAX_FILES = 4096
MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Code:
    """Source that is in no file: `Code("scale.c", text)`. The name gives the language, and appears in messages."""

    name: str
    content: str | bytes = field(repr=False)


@dataclass(frozen=True)
class Snapshot:
    """Every path is relative to the folder of the first file, so moving a project changes no key and no artifact."""

    roots: tuple[str, ...]
    """The files to compile."""
    contents: Mapping[str, bytes] = field(repr=False)
    """Those, and all that they include."""
    include_dirs: tuple[str, ...]

    @staticmethod
    def take(inputs: Sequence[files.PathLike | Code], include_dirs: Sequence[files.PathLike]) -> Snapshot:
        if not inputs:
            raise CompileError("name at least one source file")
        names = [item.name if isinstance(item, Code) else os.fspath(item) for item in inputs]
        home = os.path.dirname(os.path.abspath(names[0]))
        folders = [os.path.abspath(folder) for folder in include_dirs]
        for folder in folders:
            if not os.path.isdir(folder):
                raise StorageError(f"the include folder {folder} does not exist")
        roots = {os.path.abspath(name): _read_root(name, item) for name, item in zip(names, inputs, strict=True)}
        found = dict(roots)
        for root in roots:
            _add_references(root, found, folders)
        return Snapshot(
            tuple(os.path.relpath(path, home) for path in roots),
            {os.path.relpath(path, home): content for path, content in found.items()},
            tuple(os.path.relpath(folder, home) for folder in folders),
        )

    def text(self, name: str) -> str:
        return self.contents[name].decode()

    def listing(self) -> str | None:
        """The text of the files that were named, for `warpyard inspect`."""
        texts = [f"==> {name} <==\n{self.text(name)}" for name in self.roots if language_of(name).syntax]
        return "\n".join(texts) or None

    def digest(self) -> str:
        hashes = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in self.contents.items())
        return hashlib.sha256(ascii((self.roots, hashes, self.include_dirs)).encode()).hexdigest()

    def write(self, scratch: Path) -> Path:
        """Lays the files out under `scratch`, and returns the folder that their paths start from."""
        climbs = max(Path(name).parts.count("..") for name in (*self.contents, *self.include_dirs))
        home = scratch.joinpath(*["_"] * (climbs + 1))
        home.mkdir(parents=True)
        for name, content in self.contents.items():
            path = Path(os.path.normpath(home / name))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return home


def _read_root(name: str, item: files.PathLike | Code) -> bytes:
    binary = language_of(name).syntax is None
    if isinstance(item, Code):
        if isinstance(item.content, bytes) != binary:
            raise CompileError(f"the content of {name} must be {'bytes' if binary else 'text'}")
        if isinstance(item.content, bytes):
            return item.content
        return item.content.removeprefix("\ufeff").replace("\r\n", "\n").encode()
    return files.read_bytes(name, MAX_BYTES) if binary else files.read_text(name, MAX_BYTES).encode()


def _add_references(root: str, found: dict[str, bytes], folders: Sequence[str]) -> None:
    language, pending, seen = language_of(root), [root], {root}
    while pending:
        path = pending.pop()
        for name in language.references(found[path].decode("utf-8-sig", "replace"), Path(path).stem):
            for folder in (os.path.dirname(path), *folders):
                candidate = os.path.normpath(os.path.join(folder, name))
                if candidate in seen or not os.path.isfile(candidate):
                    continue
                seen.add(candidate)
                pending.append(candidate)
                if candidate not in found:
                    found[candidate] = files.read_bytes(candidate, MAX_BYTES)
                if len(found) > MAX_FILES or sum(map(len, found.values())) > MAX_BYTES:
                    raise CompileError(f"{root} includes more than {MAX_FILES} files or {MAX_BYTES >> 20} MiB")
