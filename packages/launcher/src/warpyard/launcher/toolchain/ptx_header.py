"""What the launcher reads from PTX text: its version, its target, and each entry's parameters."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from warpyard.core import CompileError

_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_VERSION = re.compile(r"^[ \t]*\.version\s+(\d+)\.(\d+)", re.MULTILINE)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?([^{]*)\{")
_PARAM = re.compile(r"\.([busf])(8|16|32|64|128)\b.*?([\w$%]+)\s*(?:\[\s*(\d+)\s*\])?\s*$", re.DOTALL)


@dataclass(frozen=True)
class PtxParam:
    name: str
    kind: str
    """`b`, `u`, `s` or `f`, as declared; `bytes` for an aggregate."""
    nbytes: int


@dataclass(frozen=True)
class PtxEntry:
    params: tuple[PtxParam, ...]
    block: tuple[int, ...] | None
    """The one block size that it may run with."""
    max_threads: tuple[int, ...] | None
    cluster: tuple[int, ...] | None


@dataclass(frozen=True)
class PtxHeader:
    version: tuple[int, int]
    target: str
    entries: dict[str, PtxEntry]


def without_comments(ptx: str) -> str:
    """Strings go too."""
    return _COMMENT.sub(" ", ptx)


def with_oldest_version(ptx: str) -> str:
    """The same code, labelled with a version that all of CUDA 13 reads. It assembles unless it uses a later feature.

    NVRTC labels all PTX with its own version, and an older driver or assembler refuses it for the label alone.
    """
    return _VERSION.sub(lambda line: ".version 9.0" if (int(line[1]), int(line[2])) > (9, 0) else line[0], ptx)


def _param(text: str) -> PtxParam:
    match = _PARAM.search(text)
    if match is None:
        raise CompileError(f"cannot read the PTX parameter {text.strip()!r}")
    kind, bits, name, count = match.groups()
    return PtxParam(name, "bytes" if count else kind, int(bits) // 8 * int(count or 1))


def _sizes(directive: str, text: str) -> tuple[int, ...] | None:
    match = re.search(rf"\.{directive}\s+(\d+(?:\s*,\s*\d+){{0,2}})", text)
    return (*map(int, match[1].split(",")), 1, 1)[:3] if match else None


@lru_cache(maxsize=512)
def read_header(ptx: str) -> PtxHeader:
    text = without_comments(ptx)
    version, target = re.search(r"\.version\s+(\d+)\.(\d+)", text), re.search(r"\.target\s+(\w+)", text)
    if version is None or target is None:
        raise CompileError("this is not PTX: it has no .version and .target lines")
    entries = {
        name: PtxEntry(
            tuple(_param(part) for part in params.split(",") if part.strip()),
            _sizes("reqntid", rest),
            _sizes("maxntid", rest),
            _sizes("reqnctapercluster", rest),
        )
        for name, params, rest in _ENTRY.findall(text)
    }
    return PtxHeader((int(version[1]), int(version[2])), target[1], entries)
